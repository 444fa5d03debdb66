"""What each workload computes: its data, and its check against plain NumPy.

Data is seeded, so any process can make it for itself.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from benchmarks import perceptron
from benchmarks.perceptron import Array

WORKERS = 2
LARGE_SHAPE = (4096, 4096)  # 64 MiB of float32.

Feed = tuple[Array, ...]


@dataclass(frozen=True)
class Program:
    """A workload, set up on one system."""

    step: Callable[..., Any]
    """Take the arrays of one feed, and return only when the whole step is done."""

    variables: Callable[[], list[Array]] = list
    """Read the variables that steps update. Never timed."""


class DisagreementError(Exception):
    """A system's result is not what NumPy computes."""


@dataclass(frozen=True)
class Relay:
    """Feed 4 floats, apply `tanh` once for each hop on alternating workers, and fetch them."""

    hops: int
    width: int = 4

    def feeds(self) -> list[Feed]:
        rng = np.random.default_rng(1)
        return [(rng.standard_normal(self.width, np.float32),) for _ in range(16)]

    def check(self, program: Program) -> None:
        for (value,) in self.feeds()[:4]:
            expected = value
            for _ in range(self.hops):
                expected = np.tanh(expected)
            require_close("the relayed value", program.step(value), expected, 1e-4)


@dataclass(frozen=True)
class Move:
    """Worker 1 takes the maximum of a large variable that lives on worker 0."""

    transport: Literal["auto", "tcp"] = "auto"

    def feeds(self) -> list[Feed]:
        return [()]

    def check(self, program: Program) -> None:
        expected = large_value().max()
        for _ in range(2):
            require_close("the maximum", program.step(), expected, 0)


@dataclass(frozen=True)
class Fetch:
    """The client gets its own writable copy of a large variable that lives on worker 0."""

    def feeds(self) -> list[Feed]:
        return [()]

    def check(self, program: Program) -> None:
        expected = large_value()
        first = program.step()
        require_close("the fetched array", first, expected, 0)
        if not first.flags.writeable:
            raise DisagreementError("the fetched array is read-only")
        first.fill(0)
        require_close("the array fetched after a write to the last", program.step(), expected, 0)
        if first.any():
            raise DisagreementError("a later step changed the fetched array")


@dataclass(frozen=True)
class Train:
    """One SGD step on ps, with the sum of the gradients that the workers compute.

    A feed is the rows and then the labels of each worker in turn.
    """

    rows: int = 128
    learning_rate: float = 0.02
    checked_steps: int = 10

    def initial_weights(self) -> Array:
        return perceptron.initial_weights(np.random.default_rng(2))

    def feeds(self) -> list[Feed]:
        rng = np.random.default_rng(3)
        features, *_, classes = perceptron.WIDTHS

        def batch() -> Feed:
            rows = rng.standard_normal((self.rows, features), np.float32)
            return rows, rng.integers(classes, size=self.rows, dtype=np.int32)

        return [tuple(array for _ in range(WORKERS) for array in batch()) for _ in range(16)]

    def check(self, program: Program) -> None:
        """`program` must not have run a step yet."""
        initial = self.initial_weights()
        expected = initial.copy()
        for feed in self.feeds()[: self.checked_steps]:
            program.step(*feed)
            expected -= self.learning_rate * sum(
                perceptron.gradient(expected, rows, labels, np.empty_like(expected))
                for rows, labels in batches(feed)
            )
        # The weights move little, so compare how far they moved. Rounding can tip a ReLU over,
        # which changes a gradient by far more than rounding does.
        variables = zip(
            program.variables(),
            perceptron.unpack(expected),
            perceptron.unpack(initial),
            strict=True,
        )
        for index, (got, want, start) in enumerate(variables):
            require_close(f"the change in variable {index}", got - start, want - start, 1e-2)


@dataclass(frozen=True)
class Embed:
    """One SGD step on some rows of a table on ps. Worker 0 computes the loss: their sum of squares.

    Element `[i, j]` starts as `(i % period + j) / period`, so each system builds its own table.
    """

    table_rows: int = 4_000_000
    width: int = 64
    rows: int = 512
    period: int = 1000
    learning_rate: float = 0.01
    checked_steps: int = 10

    def feeds(self) -> list[Feed]:
        """So many that the rows of a large table are in no cache when their turn comes again."""
        ids = np.random.default_rng(6).integers(self.table_rows, size=(4096, self.rows))
        ids[0, 1] = ids[1, 0] = ids[0, 0]  # For the check: an id twice in a step, and in two steps.
        return [(batch,) for batch in ids.astype(np.int32)]

    def checked_ids(self) -> Array:
        """The rows that `Program.variables` reads: those of the checked steps, and of one more."""
        return np.unique(self.feeds()[: self.checked_steps + 1])

    def check(self, program: Program) -> None:
        """`program` must not have run a step yet."""
        ids = self.checked_ids()
        initial = np.add.outer(ids % self.period, np.arange(self.width)).astype(np.float32)
        initial /= self.period
        expected = initial.copy()
        for (batch,) in self.feeds()[: self.checked_steps]:
            program.step(batch)
            places = np.searchsorted(ids, batch)
            np.subtract.at(expected, places, self.learning_rate * 2 * expected[places])
        [rows] = program.variables()
        require_close("the change in the rows", rows - initial, expected - initial, 1e-4)


Workload = Relay | Move | Fetch | Train | Embed


def large_value() -> Array:
    return np.random.default_rng(4).standard_normal(LARGE_SHAPE, np.float32)


def batches(feed: Feed) -> list[tuple[Array, Array]]:
    """Split a feed of `Train` into each worker's rows and labels."""
    return list(zip(feed[::2], feed[1::2], strict=True))


def require_close(what: str, result: Any, expected: Array, tolerance: float) -> None:
    """Raise unless dtype and shape match, and the error's relative norm is within `tolerance`."""
    actual = np.asarray(result)
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        raise DisagreementError(
            f"{what} is {actual.dtype}{list(actual.shape)}; "
            f"NumPy gives {expected.dtype}{list(expected.shape)}"
        )
    if np.array_equal(actual, expected):
        return
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    if not error <= tolerance:  # Also catches NaN.
        raise DisagreementError(f"{what} is off by {error:.2g} of its norm; {tolerance:g} allowed")

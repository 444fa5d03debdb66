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


Workload = Relay | Move | Fetch | Train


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

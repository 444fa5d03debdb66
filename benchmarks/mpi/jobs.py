"""The loops, as plain NumPy source, and their data.

- `hop`: an iteration is one process's `tanh` and one message, so there and back counts as two.
- `all_reduce`: each process multiplies its vector by its weight, and both get the sum.
- `cg`: conjugate gradients for the 5-point Laplacian, with half of the rows on each process.

Each system's module has a function of each name, which takes the data and returns a `Program`.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

Array = np.ndarray[Any, Any]

# Their sum is just above 1, so that every iteration changes the result, and none overflows.
WEIGHTS = np.array([0.25, 0.75 + 2**-11], np.float32)


class Program(NamedTuple):
    run: Callable[[int], object]
    """Start from the data, and block for so many iterations. The count is even."""
    result: Callable[[], Array]
    """That of the last run. The parts of two processes are joined along the first axis."""


@dataclass(frozen=True)
class Workload:
    loop: str
    shape: tuple[int, ...]
    dtype: type
    iterations: int
    """The most in a timed run: enough to hide the cost of starting it."""
    tolerance: float
    """For the error after a timed run, relative to the largest element."""

    def data(self) -> Array:
        return (np.random.default_rng(0).random(self.shape) + 0.5).astype(self.dtype)


WORKLOADS = {
    "hop": Workload("hop", (4,), np.float32, 10_000, 1e-2),
    "sum-small": Workload("all_reduce", (2, 4), np.float32, 10_000, 1e-3),
    "sum-16MiB": Workload("all_reduce", (2, 2**22), np.float32, 30, 1e-5),
    # The squared residual falls to about 1e-60, which is far from the denormal numbers.
    "cg-128": Workload("cg", (128, 128), np.float64, 1000, 1e-9),
    "cg-1024": Workload("cg", (1024, 1024), np.float64, 40, 1e-9),
}


def laplacian(u: Any) -> Any:
    padded = np.pad(u, 1)
    return 4 * u - padded[:-2, 1:-1] - padded[2:, 1:-1] - padded[1:-1, :-2] - padded[1:-1, 2:]


def cg_start(b: Any) -> tuple[Any, ...]:
    return np.zeros_like(b), b, b, np.vdot(b, b)


def cg_step(x: Any, r: Any, p: Any, rr: Any) -> tuple[Any, ...]:
    q = laplacian(p)
    alpha = rr / np.vdot(p, q)
    x = x + alpha * p
    r = r - alpha * q
    next_rr = np.vdot(r, r)
    return x, r, r + next_rr / rr * p, next_rr


def _hop(x: Array, count: int) -> Array:
    return functools.reduce(lambda x, _: np.tanh(x), range(count), x)


def _all_reduce(vectors: Array, count: int) -> Array:
    first, second = vectors
    for _ in range(count):
        first = second = first * WEIGHTS[0] + second * WEIGHTS[1]
    return np.concatenate([first, second])


def _cg(b: Array, count: int) -> Array:
    return functools.reduce(lambda state, _: cg_step(*state), range(count), cg_start(b))[0]


# The result for some data and a count of iterations.
EXPECTED: dict[str, Callable[[Array, int], Array]] = {
    "hop": _hop,
    "all_reduce": _all_reduce,
    "cg": _cg,
}

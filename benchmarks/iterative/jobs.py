"""The two jobs in NumPy: their data, one worker's share, and the result in one process.

Both split in two halves that swap one message in each iteration.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from examples import heat

Array = NDArray[np.floating]

# Sized so that an iteration of a half takes NumPy about 1 ms.
POINTS, FEATURES, CENTRES = 2 * 8192, 32, 16
HEIGHT, WIDTH = 2 * 512, 1024


class Half(Protocol):
    """Messages are raw bytes: to pickle a small array costs more than to send it."""

    def message(self) -> bytes:
        """What the other half needs for its next iteration."""

    def step(self, message: bytes) -> bytes:
        """Take the other half's message, do an iteration, and return the next message."""

    def result(self) -> Array: ...


class Program(NamedTuple):
    """A job on a system, with its data on the workers."""

    # Goes on for this many iterations, and returns when they are done.
    iterate: Callable[[int], object]
    results: Callable[[], list[Array]]


def points(index: int) -> Array:
    """One half's points."""
    blobs = np.random.default_rng(2).normal(scale=2, size=(CENTRES, FEATURES))
    rng = np.random.default_rng(index)
    rows = blobs[rng.integers(CENTRES, size=POINTS // 2)]
    return (rows + rng.normal(size=rows.shape)).astype(np.float32)


def first_centres() -> Array:
    return points(0)[:CENTRES].copy()


class KMeans:
    """It sums by a product with a one-hot matrix, which is NumPy's quickest way at this size."""

    def __init__(self, index: int) -> None:
        self._points, self._centres = points(index), first_centres()
        self._scratch = np.empty((len(self._points), CENTRES), np.float32)
        self._eye = np.eye(CENTRES, dtype=np.float32)
        self._totals = np.empty((CENTRES, FEATURES + 1), np.float32)
        self._assign()

    def _assign(self) -> None:
        scores = np.matmul(self._points, -2 * self._centres.T, out=self._scratch)
        scores += (self._centres**2).sum(1)
        labels = scores.argmin(1)
        self._totals[:, :-1] = self._eye.take(labels, 0, self._scratch, "clip").T @ self._points
        self._totals[:, -1] = np.bincount(labels, minlength=CENTRES)

    def message(self) -> bytes:
        return self._totals.tobytes()

    def step(self, message: bytes) -> bytes:
        totals = self._totals + np.frombuffer(message, np.float32).reshape(self._totals.shape)
        counts = totals[:, -1:]
        np.divide(totals[:, :-1], counts, out=self._centres, where=counts > 0)
        self._assign()
        return self.message()

    def result(self) -> Array:
        return self._centres


class Heat:
    """Two buffers with room for the halo, and contiguous passes that allocate nothing."""

    def __init__(self, index: int) -> None:
        rows = np.split(heat.initial_plate(HEIGHT, WIDTH), 2)[index]
        self._now = np.pad(rows, [(1, 1), (0, 0)])
        self._next = self._now.copy()
        self._is_upper = index == 0

    def message(self) -> bytes:
        return self._now[-2 if self._is_upper else 1].tobytes()

    def step(self, message: bytes) -> bytes:
        now, halo = self._now, np.frombuffer(message)
        now[0], now[-1] = (now[1], halo) if self._is_upper else (halo, now[-2])
        cells, out = now.reshape(-1), self._next.reshape(-1)[WIDTH:-WIDTH]
        sides = now[:, :: WIDTH - 1].copy()
        np.add(cells[: -2 * WIDTH], cells[2 * WIDTH :], out=out)
        out += cells[WIDTH - 1 : -WIDTH - 1]
        out += cells[WIDTH + 1 : -WIDTH + 1]
        out *= heat.RATE
        cells *= 1 - 4 * heat.RATE
        out += cells[WIDTH:-WIDTH]
        self._next[:, :: WIDTH - 1] = sides
        self._now, self._next = self._next, now
        return self.message()

    def result(self) -> Array:
        return self._now[1:-1]


HALVES: dict[str, Callable[[int], Half]] = {"k-means": KMeans, "heat": Heat}


def expected(job: str, iterations: int) -> list[Array]:
    """Each half's result, from the undivided problem."""
    if job == "heat":
        return np.split(diffuse(heat.initial_plate(HEIGHT, WIDTH), iterations), 2)
    return [lloyd(np.concatenate([points(0), points(1)]), first_centres(), iterations)] * 2


def diffuse(plate: Array, steps: int) -> Array:
    """The heat example, as a textbook has it."""
    plate = plate.copy()
    for _ in range(steps):
        u = np.pad(plate, [(1, 1), (0, 0)], "edge")
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        plate[:, 1:-1] += heat.RATE * (around - 4 * u[1:-1, 1:-1])
    return plate


def lloyd(data: Array, centres: Array, iterations: int) -> Array:
    """The k-means example, as a textbook has it."""
    data, centres = data.astype(np.float64), centres.astype(np.float64)
    for _ in range(iterations):
        labels = np.argmin([((data - centre) ** 2).sum(1) for centre in centres], 0)
        for label in np.unique(labels):
            centres[label] = data[labels == label].mean(0)
    return centres

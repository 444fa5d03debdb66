"""One NumPy process, which updates in place and sends nothing. Its BLAS has both cores."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks.mpi import jobs


class Rows:
    """Conjugate gradients on some rows of the grid, in buffers that are allocated once.

    Each row ends in a zero, which borders it and the next row, so every pass is contiguous.
    """

    def __init__(self, b: jobs.Array) -> None:
        self.b = np.pad(b, [(0, 0), (0, 1)])
        self.x, self.r, self.q = (np.zeros(self.b.size) for _ in range(3))
        # The direction, between a row for each neighbour's edge.
        self.framed = np.zeros((len(b) + 2, self.b.shape[1]))

    def solve(
        self,
        count: int,
        dot: Callable[[jobs.Array, jobs.Array], float],
        exchange_edges: Callable[[], object],
    ) -> None:
        x, r, q, width = self.x, self.r, self.q, self.b.shape[1]
        p, *neighbours = (
            self.framed.ravel()[width + shift :][: x.size] for shift in (0, -width, width, -1, 1)
        )
        borders = q[width - 1 :: width]
        x[:] = 0
        r[:] = p[:] = self.b.ravel()
        rr = dot(r, r)
        for _ in range(count):
            exchange_edges()
            np.multiply(p, 4.0, q)
            for neighbour in neighbours:
                q -= neighbour
            borders.fill(0.0)
            alpha = rr / dot(p, q)
            q *= alpha
            r -= q
            x += np.multiply(p, alpha, q)
            last_rr, rr = rr, dot(r, r)
            p *= rr / last_rr
            p += r

    def solution(self) -> jobs.Array:
        return self.x.reshape(self.b.shape)[:, :-1]


def hop(data: jobs.Array) -> jobs.Program:
    x, tanh = np.empty_like(data), np.tanh

    def run(count: int) -> None:
        x[:] = data
        for _ in range(count):
            tanh(x, x)

    return jobs.Program(run, lambda: x)


def all_reduce(data: jobs.Array) -> jobs.Program:
    vectors = np.empty_like(data)
    (first, second), weights = vectors, [np.array(weight) for weight in jobs.WEIGHTS]

    def run(count: int) -> None:
        vectors[:] = data
        for _ in range(count):
            np.multiply(first, weights[0], first)
            np.multiply(second, weights[1], second)
            second[:] = np.add(first, second, first)

    return jobs.Program(run, vectors.ravel)


def cg(b: jobs.Array) -> jobs.Program:
    rows = Rows(b)
    return jobs.Program(lambda count: rows.solve(count, np.dot, lambda: None), rows.solution)


@contextmanager
def start(job: str, variant: str, scratch: Path) -> Iterator[jobs.Program]:
    workload = jobs.WORKLOADS[job]
    yield {"hop": hop, "all_reduce": all_reduce, "cg": cg}[workload.loop](workload.data())

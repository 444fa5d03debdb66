"""Arrays on a `LocalCluster` of two workers, with the default options."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import graphspan as gs
from benchmarks.arrays import jobs


@contextmanager
def two_workers() -> Iterator[gs.Session]:
    with gs.LocalCluster({"worker": 2}) as cluster, gs.Session(cluster.target) as session:
        yield session


def python_loop(u: gs.Array) -> None:
    for _ in range(jobs.ITERATIONS):
        jobs.step(u)


def while_loop(u: gs.Array) -> None:
    def body(i: Any, u: gs.Array) -> tuple[Any, gs.Array]:
        jobs.step(u)
        return i + 1, u

    gs.while_loop(lambda i, u: i < jobs.ITERATIONS, body, (0, u))


@contextmanager
def plain_loop(variant: str, scratch: Path) -> Iterator[Callable[[], float]]:
    iterate = {"": python_loop, "jit": gs.jit(python_loop), "jit while_loop": gs.jit(while_loop)}
    with two_workers() as session:
        u = session.put(jobs.plate())

        def run() -> float:
            iterate[variant](u)
            return float(u.mean())

        yield run


@contextmanager
def pca(variant: str, scratch: Path, path: Path) -> Iterator[Callable[[], Any]]:
    with two_workers() as session:
        yield lambda: jobs.pca(session.load(path))

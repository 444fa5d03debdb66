"""One NumPy process. Its BLAS has all the cores."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.arrays import jobs


@contextmanager
def plain_loop(variant: str, scratch: Path) -> Iterator[Callable[[], float]]:
    u = jobs.plate()

    def run() -> float:
        for _ in range(jobs.ITERATIONS):
            jobs.step(u)
        return float(u.mean())

    yield run


@contextmanager
def pca(variant: str, scratch: Path, path: Path) -> Iterator[Callable[[], Any]]:
    yield lambda: jobs.pca(np.load(path, mmap_mode="r"))

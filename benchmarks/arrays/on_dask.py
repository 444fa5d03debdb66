"""`dask.array` on two worker processes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np

from benchmarks.arrays import jobs
from benchmarks.systems.dask import private_dask

# A longer graph takes longer for each iteration to optimise.
ITERATIONS_IN_A_GRAPH = 20


def stepped(block: Any) -> Any:
    block = block.copy()
    jobs.step(block)
    return block


@contextmanager
def plain_loop(variant: str, scratch: Path) -> Iterator[Callable[[], float]]:
    """The variant "overlap" gives each block a halo, and runs the step on it in NumPy."""
    with private_dask(scratch, 2):
        u = da.from_array(jobs.plate(), chunks=(jobs.SIDE // 2, -1)).persist()

        def run() -> float:
            nonlocal u
            for count in range(1, jobs.ITERATIONS + 1):
                if variant == "overlap":
                    u = u.map_overlap(stepped, {0: 1, 1: 0}, boundary="none", meta=u._meta)
                else:
                    jobs.step(u)
                u = u if count % ITERATIONS_IN_A_GRAPH else u.persist()
            return float(u.mean())

        yield run


def mapped_rows(path: Path, block_info: Any) -> Any:
    return np.asarray(np.load(path, mmap_mode="r")[slice(*block_info[None]["array-location"][0])])


@contextmanager
def pca(variant: str, scratch: Path, path: Path) -> Iterator[Callable[[], Any]]:
    """The variant is the number of chunks. Each is mapped from the file, and not copied."""
    shape = jobs.ROWS, jobs.COLUMNS
    chunks = da.core.normalize_chunks((-(-jobs.ROWS // int(variant)), -1), shape)

    def run() -> Any:
        # A name of its own, so that nothing is taken from an earlier run.
        name = f"table-{np.random.default_rng().integers(1 << 62)}"
        meta = np.empty((0, 0))
        return jobs.pca(da.map_blocks(mapped_rows, path, chunks=chunks, meta=meta, name=name))

    with private_dask(scratch, 2):
        yield run

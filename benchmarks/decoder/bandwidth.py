"""How fast the cores can read memory, which bounds decoding: a token reads every weight once."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.decoder.jobs import CORES

# For each core, and far more than any cache holds.
_BYTES = 512 << 20
_REPEATS = 4


def read_bytes_per_s() -> float:
    """The best of two ways to read: one stream, and the several of a matrix-vector product."""
    row = np.ones(4096, np.float32)
    parts = [np.ones((_BYTES // row.nbytes, row.size), np.float32) for _ in range(CORES)]
    times_s = []
    with threadpool_limits(1), ThreadPoolExecutor(CORES) as threads:
        for read in [lambda part: part.view(np.int32).max(), lambda part: part @ row] * _REPEATS:
            start = time.perf_counter()
            list(threads.map(read, parts))
            times_s.append(time.perf_counter() - start)
    return CORES * _BYTES / min(times_s)

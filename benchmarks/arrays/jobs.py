"""The programs, which never mention the system that runs them, and their data."""

from pathlib import Path
from typing import Any

import numpy as np

SIDE = 1024
# In one timed run of the loop.
ITERATIONS = 200
ROWS, COLUMNS, COMPONENTS = 1_000_000_000 // (8 * 256), 256, 10


def step(u: Any) -> None:
    u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])


def plate() -> Any:
    return np.random.default_rng(0).random((SIDE, SIDE))


def pca(x: Any) -> tuple[Any, Any]:
    """The largest variances, and their directions."""
    centred = x - x.mean(0)
    variances, directions = np.linalg.eigh(np.asarray(centred.T @ centred) / (len(x) - 1))
    return variances[-COMPONENTS:], directions[:, -COMPONENTS:]


def write_table(path: Path) -> None:
    """1 GB, whose columns have different variances."""
    table = np.lib.format.open_memmap(path, "w+", np.float64, (ROWS, COLUMNS))
    rng, scales = np.random.default_rng(0), np.linspace(1, 8, COLUMNS)
    for rows in np.array_split(table, 64):
        rows[...] = rng.random(rows.shape) * scales
    table.flush()

"""The process that checks and times one job on one system."""

import importlib
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.arrays import jobs
from benchmarks.results import Timing
from benchmarks.trial import attempt, write_outcome
from benchmarks.workloads import DisagreementError

# For every system. Our workers compile their loops in this time.
WARM_UP_S = 2.0
MIN_RUNS = 3


def durations_s(run: Callable[[], Any], seconds: float, min_runs: int) -> list[float]:
    found: list[float] = []
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline or len(found) < min_runs:
        start = time.perf_counter()
        run()
        found.append(time.perf_counter() - start)
    return found


def plain_loop(system: Any, variant: str, scratch: Path, seconds: float) -> Timing:
    """A run is some iterations and then the mean, and goes on from the run before it."""
    expected = jobs.plate()
    with system.plain_loop(variant, scratch) as run:
        for _ in range(2):
            for _ in range(jobs.ITERATIONS):
                jobs.step(expected)
            if not np.isclose(run(), expected.mean(), rtol=1e-12, atol=0):
                raise DisagreementError("the plate's mean differs from NumPy's")
        durations_s(run, WARM_UP_S, 1)
        return Timing.of([own / jobs.ITERATIONS for own in durations_s(run, seconds, MIN_RUNS)])


def pca(system: Any, variant: str, scratch: Path, seconds: float) -> Timing:
    """A run begins with the file, which is in the page cache."""
    path = scratch / "table.npy"
    jobs.write_table(path)
    variances, directions = jobs.pca(np.load(path))
    with system.pca(variant, scratch, path) as run:
        own_variances, own = run()
        agrees = np.allclose(abs((own * directions).sum(0)), 1, atol=1e-6)
        if not (agrees and np.allclose(own_variances, variances, rtol=1e-9)):
            raise DisagreementError("the components differ from NumPy's")
        durations_s(run, WARM_UP_S, 1)
        return Timing.of(durations_s(run, seconds, MIN_RUNS))


def main(job: str, entrant: str, seconds: float, outcome_path: Path) -> None:
    name, _, variant = entrant.partition(" ")
    system = importlib.import_module(f"{__package__}.on_{name}")
    measure = pca if job == "pca" else plain_loop
    write_outcome(
        outcome_path, attempt(lambda: measure(system, variant, outcome_path.parent, seconds))
    )


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], float(sys.argv[3]), Path(sys.argv[4]))

"""The process that checks and times one job on one system."""

import importlib
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.iterative import jobs
from benchmarks.results import Timing
from benchmarks.trial import attempt, write_outcome
from benchmarks.workloads import DisagreementError

CHECKED_ITERATIONS = 20
# In one call from the client.
ITERATIONS = 100
# For every system. Our workers compile their loops in this time.
WARM_UP_S = 2.0
MIN_CALLS = 3
# In float32, a point that is midway between two centres can go to either.
TOLERANCES = {"k-means": 0.05, "heat": 1e-9}


def check(job: str, program: jobs.Program) -> None:
    for _ in range(2):  # The second call has to go on from the first.
        program.iterate(CHECKED_ITERATIONS // 2)
    for got, want in zip(program.results(), jobs.expected(job, CHECKED_ITERATIONS), strict=True):
        if got.shape != want.shape or not np.allclose(got, want, rtol=0, atol=TOLERANCES[job]):
            raise DisagreementError(f"{job} differs after {CHECKED_ITERATIONS} iterations")


def time_iterations(program: jobs.Program, seconds: float) -> list[float]:
    durations_s: list[float] = []
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline or len(durations_s) < MIN_CALLS:
        start = time.perf_counter()
        program.iterate(ITERATIONS)
        durations_s.append((time.perf_counter() - start) / ITERATIONS)
    return durations_s


@contextmanager
def arithmetic(job: str, variant: str, scratch: Path) -> Iterator[jobs.Program]:
    """One half, which is given the same message again and again: a worker's share of the work."""
    half, message = jobs.HALVES[job](0), jobs.HALVES[job](1).message()
    with threadpool_limits(1):
        yield jobs.Program(lambda count: [half.step(message) for _ in range(count)], list)


def main(job: str, entrant: str, seconds: float, outcome_path: Path) -> None:
    system, _, variant = entrant.partition(" ")
    alone = system == "arithmetic"
    start = arithmetic if alone else importlib.import_module(f"{__package__}.on_{system}").start
    with start(job, variant, outcome_path.parent) as program:

        def measure() -> Timing:
            if not alone:
                check(job, program)
                time_iterations(program, WARM_UP_S)
            return Timing.of(time_iterations(program, seconds))

        write_outcome(outcome_path, attempt(measure))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], float(sys.argv[3]), Path(sys.argv[4]))

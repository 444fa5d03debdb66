"""The process that checks and times one job on one system."""

import importlib
import os
import sys
from pathlib import Path

from benchmarks.arrays.trial import MIN_RUNS, WARM_UP_S, durations_s
from benchmarks.mpi import jobs
from benchmarks.results import Timing
from benchmarks.trial import attempt, write_outcome
from benchmarks.workloads import DisagreementError

# After so few, one iteration too many or too few is far outside the tolerance.
CHECKED_ITERATIONS = 6
TOLERANCE = 1e-5
# A slow entrant does fewer iterations in a run, so that a run takes about this long at most.
LONGEST_RUN_S = 0.5


def check(workload: jobs.Workload, result: jobs.Array, count: int, tolerance: float) -> None:
    want = jobs.EXPECTED[workload.loop](workload.data(), count)
    is_alike = (result.shape, result.dtype) == (want.shape, want.dtype)
    if not (is_alike and abs(result - want).max() <= tolerance * abs(want).max()):
        raise DisagreementError(f"the result differs after {count} iterations")


def warm_up(workload: jobs.Workload, program: jobs.Program) -> int:
    """Return the count of iterations for a timed run."""
    few = max(CHECKED_ITERATIONS, workload.iterations // 100 * 2)
    iteration_s = min(durations_s(lambda: program.run(few), WARM_UP_S, 1)) / few
    return min(workload.iterations, max(few, int(LONGEST_RUN_S / iteration_s) // 2 * 2))


def measure(workload: jobs.Workload, program: jobs.Program, seconds: float) -> Timing:
    program.run(CHECKED_ITERATIONS)
    check(workload, program.result(), CHECKED_ITERATIONS, min(TOLERANCE, workload.tolerance))
    count = warm_up(workload, program)
    runs_s = durations_s(lambda: program.run(count), seconds, MIN_RUNS)
    check(workload, program.result(), count, workload.tolerance)
    return Timing.of([run_s / count for run_s in runs_s])


def main(job: str, entrant: str, seconds: float, outcome_path: Path) -> None:
    # Every process of the trial inherits these two cores.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    name, _, variant = entrant.partition(" ")
    system = importlib.import_module(f"{__package__}.on_{name}")
    with system.start(job, variant, outcome_path.parent) as program:
        write_outcome(outcome_path, attempt(lambda: measure(jobs.WORKLOADS[job], program, seconds)))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], float(sys.argv[3]), Path(sys.argv[4]))

"""The process of one trial: the client that checks and times one workload on one system."""

import itertools
import json
import sys
import time
import traceback
from dataclasses import asdict
from pathlib import Path

import numpy as np

from benchmarks.results import Failure, Outcome, Timing
from benchmarks.suite import SUITE
from benchmarks.systems import SYSTEMS
from benchmarks.workloads import DisagreementError, Feed, Program

WARM_UP_S = 1.0
WARM_UP_STEPS = 5
MIN_STEPS = 10


def time_steps(program: Program, feeds: list[Feed], seconds: float, min_steps: int) -> list[float]:
    """Return the duration of each step, which includes dropping its result."""
    durations_s: list[float] = []
    deadline = time.perf_counter() + seconds
    for feed in itertools.cycle(feeds):
        start = time.perf_counter()
        program.step(*feed)
        end = time.perf_counter()
        durations_s.append(end - start)
        if end >= deadline and len(durations_s) >= min_steps:
            break
    return durations_s


def measure(program: Program, feeds: list[Feed], seconds: float) -> Timing:
    time_steps(program, feeds, WARM_UP_S, WARM_UP_STEPS)
    durations_s = time_steps(program, feeds, seconds, MIN_STEPS)
    median_s, p99_s = np.percentile(durations_s, [50, 99])
    return Timing(len(durations_s), float(median_s), float(p99_s))


def write_outcome(path: Path, outcome: Outcome) -> None:
    """Make the file appear whole: the runner takes its existence as the end of the trial."""
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(asdict(outcome)))
    partial.replace(path)


def read_outcome(path: Path) -> Outcome:
    fields = json.loads(path.read_text())
    return Failure(**fields) if "reason" in fields else Timing(**fields)


def main(benchmark: str, system: str, seconds: float, outcome_path: Path) -> None:
    workload = SUITE[benchmark].workload
    with SYSTEMS[system].start(workload, outcome_path.parent) as program:
        outcome: Outcome
        try:
            workload.check(program)
            outcome = measure(program, workload.feeds(), seconds)
        except DisagreementError as error:
            outcome = Failure(f"disagrees with NumPy: {error}")
        except Exception as error:
            traceback.print_exc()
            outcome = Failure(f"a step raised {type(error).__name__}")
        # Before the teardown, which can hang.
        write_outcome(outcome_path, outcome)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], float(sys.argv[3]), Path(sys.argv[4]))

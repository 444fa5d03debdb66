"""The process of one trial: the client that checks and times one workload on one system."""

import functools
import json
import sys
import traceback
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from benchmarks.comparisons import COMPARISONS
from benchmarks.results import Failure, Outcome, Timing
from benchmarks.suite import SUITE
from benchmarks.systems import SYSTEMS
from benchmarks.timing import measure
from benchmarks.workloads import DisagreementError, Program, Workload


def write_outcome(path: Path, outcome: Outcome) -> None:
    """Make the file appear whole: the runner takes its existence as the end of the trial."""
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(asdict(outcome)))
    partial.replace(path)


def read_outcome(path: Path) -> Outcome:
    fields = json.loads(path.read_text())
    return Failure(**fields) if "reason" in fields else Timing(**fields)


def attempt(run: Callable[[], Timing]) -> Outcome:
    try:
        return run()
    except DisagreementError as error:
        return Failure(f"disagrees with NumPy: {error}")
    except Exception as error:
        traceback.print_exc()
        return Failure(f"it raised {type(error).__name__}")


def check_and_measure(workload: Workload, program: Program, seconds: float) -> Timing:
    workload.check(program)
    return measure(program, workload.feeds(), seconds)


def main(benchmark: str, entrant: str, seconds: float, outcome_path: Path) -> None:
    """`entrant` is a system, or for a comparison one of its variants."""
    if benchmark in COMPARISONS:
        run = functools.partial(COMPARISONS[benchmark].measure, entrant, seconds)
        write_outcome(outcome_path, attempt(run))
        return
    workload = SUITE[benchmark].workload
    with SYSTEMS[entrant].start(workload, outcome_path.parent) as program:
        # Before the teardown, which can hang.
        write_outcome(outcome_path, attempt(lambda: check_and_measure(workload, program, seconds)))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], float(sys.argv[3]), Path(sys.argv[4]))

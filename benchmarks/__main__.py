"""Run the reference workloads on graphspan and on its peers, one after the other.

Some compare graphspan with itself instead: with an option on and off.
The exit status is 1 if a trial fails or disagrees with NumPy. A missed target does not change it.
"""

import argparse
import json
import math
import sys
import time
from pathlib import Path

from rich.console import Console

from benchmarks import isolation, machine
from benchmarks.comparisons import COMPARISONS
from benchmarks.report import Report, show, to_json
from benchmarks.results import Failure, Outcome
from benchmarks.runner import Settings, exit_on_signals, run_trial
from benchmarks.suite import SUITE
from benchmarks.systems import GRAPHSPAN, SYSTEMS

WORKLOADS = (*SUITE, *COMPARISONS)


def duration(text: str) -> float:
    seconds = float(text)
    if not 0 < seconds < math.inf:
        raise ValueError(text)
    return seconds


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "workloads",
        nargs="*",
        metavar="workload",
        help=f"any of {', '.join(WORKLOADS)} (default: all)",
    )
    parser.add_argument(
        "--systems",
        nargs="+",
        choices=SYSTEMS,
        default=list(SYSTEMS),
        metavar="SYSTEM",
        help=f"any of {', '.join(SYSTEMS)} (default: all)",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    parser.add_argument(
        "--seconds",
        type=duration,
        default=3.0,
        help="how long to time each system on each workload (default: %(default)g)",
    )
    parser.add_argument(
        "--allowance",
        type=duration,
        default=180.0,
        metavar="SECONDS",
        help="how much longer a trial may take before it is ended (default: %(default)g)",
    )
    parser.add_argument(
        "--rounds",
        type=int,
        choices=range(1, 10),
        default=1,
        metavar="N",
        help="repeat every trial, and keep each system's best median (default: %(default)d)",
    )
    return parser


def better(kept: Outcome, new: Outcome) -> Outcome:
    """The quicker of two rounds. A failure in either is never dropped."""
    if isinstance(kept, Failure) or isinstance(new, Failure):
        return kept if isinstance(kept, Failure) else new
    return min(kept, new, key=lambda timing: timing.median_s)


def entrants(workload: str, systems: list[str]) -> list[str]:
    """Those of `systems` that run the workload, or the variants of graphspan that it compares."""
    if workload in COMPARISONS:
        return list(COMPARISONS[workload].variants) if GRAPHSPAN in systems else []
    return [system for system in SUITE[workload].systems if system in systems]


def main() -> int:
    parser = make_parser()
    options = parser.parse_args()
    if unknown := [name for name in options.workloads if name not in WORKLOADS]:
        parser.error(f"no workload named {', '.join(unknown)}; choose from {', '.join(WORKLOADS)}")
    if options.json and (options.json.is_dir() or not options.json.parent.is_dir()):
        parser.error(f"--json needs a file in a folder that exists; got {options.json}")
    trials = [
        (name, entrant)
        for name in dict.fromkeys(options.workloads or WORKLOADS)
        for _ in range(options.rounds)
        for entrant in entrants(name, options.systems)
    ]
    if not trials:
        parser.error("none of these systems can express any of these workloads")

    exit_on_signals()
    settings = Settings(options.seconds, options.allowance, isolate=isolation.can_isolate())
    systems = [GRAPHSPAN if name in COMPARISONS else entrant for name, entrant in trials]
    packages = [package for system in systems for package in SYSTEMS[system].packages]
    report = Report(machine.hardware(), machine.versions(packages), settings)
    for index, (name, entrant) in enumerate(trials, start=1):
        print(f"[{index}/{len(trials)}] {name}, {entrant}: ", end="", file=sys.stderr, flush=True)
        start = time.monotonic()
        outcome = run_trial(name, entrant, settings)
        state = "failed" if isinstance(outcome, Failure) else "done"
        print(f"{state} after {time.monotonic() - start:.0f} s", file=sys.stderr)
        outcomes = report.outcomes.setdefault(name, {})
        outcomes[entrant] = better(outcomes.get(entrant, outcome), outcome)

    show(report, Console())
    if options.json:
        options.json.write_text(json.dumps(to_json(report), indent=2) + "\n")
    return 1 if report.failures() else 0


if __name__ == "__main__":
    sys.exit(main())

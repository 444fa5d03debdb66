"""The command of a package whose `trial` module times a job on one entrant.

An entrant is the name of a system, and after that any words that name a variant of it.
"""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from benchmarks import isolation
from benchmarks.__main__ import better, duration
from benchmarks.results import Failure, Outcome, Outcomes, Timing
from benchmarks.runner import Settings, exit_on_signals, run_module
from benchmarks.systems import GRAPHSPAN

ALLOWANCE_S = 300.0
PER_SECOND = {"ms": 1e3, "µs": 1e6}
EXIT_STATUS = (
    "The exit status is 1 if a trial fails or disagrees with NumPy. "
    "A missed target does not change it."
)


@dataclass(frozen=True)
class Target:
    peers: Sequence[str]
    """The entrants whose quickest one graphspan is compared with."""
    must: float | None = None


@dataclass(frozen=True)
class Job:
    entrants: Sequence[str]
    targets: Sequence[Target]
    timed: str = "an iteration"
    unit: str = "ms"


def system_of(entrant: str) -> str:
    return entrant.split()[0]


def _environment_of(entrant: str) -> str:
    """The one of `SYSTEMS` whose environment it gets. Every peer has the tuned malloc."""
    return {GRAPHSPAN: GRAPHSPAN, "ray": "ray-actors"}.get(system_of(entrant), "dask")


def _print_ratio(target: Target, outcomes: Outcomes) -> None:
    times_s = {name: own.median_s for name, own in outcomes.items() if isinstance(own, Timing)}
    timed = [peer for peer in target.peers if peer in times_s]
    if not timed or GRAPHSPAN not in times_s:
        return
    best = min(timed, key=times_s.__getitem__)
    ratio = times_s[best] / times_s[GRAPHSPAN]
    notes = []
    if target.must is not None:
        notes.append(f"must reach {target.must:g}x: {'met' if ratio >= target.must else 'missed'}")
    if absent := [peer for peer in target.peers if peer not in timed]:
        notes.append(f"no time for {', '.join(absent)}")
    remark = f" ({'; '.join(notes)})" if notes else ""
    print(f"  graphspan is {ratio:.2f}x as fast as {best}{remark}")


def _compare(module: str, name: str, job: Job, entrants: list[str], settings: Settings) -> bool:
    """Run a trial for each item of `entrants`, and print it. Return whether all had a result."""
    print(f"{name}: the median time of {job.timed}", flush=True)
    outcomes: dict[str, Outcome] = {}
    for entrant in entrants:
        outcome = run_module(module, name, entrant, _environment_of(entrant), settings)
        outcomes[entrant] = better(outcomes.get(entrant, outcome), outcome)
        if isinstance(outcome, Failure):
            print(f"  {entrant:26} failed: {outcome.reason}\n{outcome.output}", flush=True)
        else:
            median = outcome.median_s * PER_SECOND[job.unit]
            print(f"  {entrant:26} {median:9.2f} {job.unit}", flush=True)
    for target in job.targets:
        _print_ratio(target, outcomes)
    return all(isinstance(outcome, Timing) for outcome in outcomes.values())


def main(package: str, description: str, jobs: Mapping[str, Job]) -> int:
    """Run the jobs that the command line selects, and return the exit status."""
    systems = list(dict.fromkeys(system_of(own) for job in jobs.values() for own in job.entrants))
    parser = argparse.ArgumentParser(
        prog=f"python -m {package}", description=description, epilog=EXIT_STATUS
    )
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=list(jobs))
    parser.add_argument("--systems", nargs="+", choices=systems, default=systems)
    parser.add_argument(
        "--rounds",
        type=int,
        choices=range(1, 10),
        metavar="N",
        help="each entrant's best one counts (default: 2, or 1 for a single entrant)",
    )
    parser.add_argument("--seconds", type=duration, default=2.0, help="how long to time each")
    options = parser.parse_args()
    exit_on_signals()
    settings = Settings(options.seconds, ALLOWANCE_S, isolate=isolation.can_isolate())
    complete = []
    for name in dict.fromkeys(options.jobs):
        entrants = [own for own in jobs[name].entrants if system_of(own) in options.systems]
        entrants *= options.rounds or min(len(entrants), 2)
        complete.append(_compare(f"{package}.trial", name, jobs[name], entrants, settings))
    return 0 if all(complete) else 1

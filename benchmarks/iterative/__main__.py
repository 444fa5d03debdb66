"""Time an iteration of the k-means and heat examples, and of the same on Dask and Ray actors.

The exit status is 1 if a trial fails or disagrees with NumPy. A missed target does not change it.
"""

import argparse
import signal
import sys

from benchmarks import isolation
from benchmarks.__main__ import duration
from benchmarks.iterative.jobs import HALVES
from benchmarks.results import Failure
from benchmarks.runner import Settings, run_module
from benchmarks.systems import GRAPHSPAN

TARGET = 2.0
# Each with the system whose environment it gets. A second word is a variant.
PEERS = {"ray direct": "ray-actors", "ray chained": "ray-actors", "dask": "dask"}
ENTRANTS = {"arithmetic": "dask", GRAPHSPAN: GRAPHSPAN, **PEERS}


def compare(job: str, entrants: list[str], settings: Settings) -> bool:
    """Print the job's times and ratios. Return whether all trials had a result."""
    print(f"{job}: the median time of an iteration")
    times_s = {}
    for entrant in entrants:
        outcome = run_module(f"{__package__}.trial", job, entrant, ENTRANTS[entrant], settings)
        if isinstance(outcome, Failure):
            print(f"  {entrant:18} failed: {outcome.reason}\n{outcome.output}", flush=True)
        else:
            times_s[entrant] = outcome.median_s
            print(f"  {entrant:18} {1000 * outcome.median_s:6.2f} ms", flush=True)
    if {GRAPHSPAN, *PEERS} <= times_s.keys():
        best = min(PEERS, key=times_s.__getitem__)
        ratio = times_s[best] / times_s[GRAPHSPAN]
        verdict = "met" if ratio >= TARGET else "missed"
        print(f"  graphspan is {ratio:.2f}x as fast as {best} (must reach {TARGET:g}x: {verdict})")
    return len(times_s) == len(entrants)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.iterative", description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=HALVES, default=list(HALVES))
    parser.add_argument("--entrants", nargs="+", choices=ENTRANTS, default=list(ENTRANTS))
    parser.add_argument("--seconds", type=duration, default=2.0, help="how long to time each")
    options = parser.parse_args()
    # Trials are in sessions of their own, so only an orderly exit of this process ends them.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    settings = Settings(options.seconds, 180.0, isolate=isolation.can_isolate())
    complete = [
        compare(job, list(dict.fromkeys(options.entrants)), settings) for job in options.jobs
    ]
    return 0 if all(complete) else 1


if __name__ == "__main__":
    sys.exit(main())

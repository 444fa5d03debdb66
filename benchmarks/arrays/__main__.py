"""Time the README's stencil in a plain Python loop, and a PCA of a 1 GB file, against the peers.

The exit status is 1 if a trial fails or disagrees with NumPy. A missed target does not change it.
"""

import argparse
import signal
import sys

from benchmarks import isolation
from benchmarks.__main__ import duration
from benchmarks.results import Failure
from benchmarks.runner import Settings, run_module
from benchmarks.systems import GRAPHSPAN

# Words after the first are a variant.
ENTRANTS = {
    "plain-loop": [
        *[GRAPHSPAN, "numpy", "dask", "dask overlap"],
        *[f"{GRAPHSPAN} jit", f"{GRAPHSPAN} jit while_loop"],
    ],
    "pca": [GRAPHSPAN, "numpy", "dask 2", "dask 8", "dask 32", "dask 128"],
}
# What graphspan must reach against the best entrant whose name begins so; None for no target.
TARGETS: dict[str, dict[str, float | None]] = {
    "plain-loop": {"numpy": 2.0, "dask": 5.0, f"{GRAPHSPAN} jit": None},
    "pca": {"dask": 1.5, "numpy": None},
}


def compare(job: str, systems: list[str], rounds: int, settings: Settings) -> bool:
    """Print the job's times and ratios. Return whether all trials had a result."""
    print(f"{job}: the median time of {'a run' if job == 'pca' else 'an iteration'}")
    entrants = [entrant for entrant in ENTRANTS[job] if entrant.split()[0] in systems]
    times_s: dict[str, float] = {}
    for entrant in entrants * rounds:
        # NumPy gets the peers' setting of malloc.
        system = GRAPHSPAN if entrant.startswith(GRAPHSPAN) else "dask"
        outcome = run_module(f"{__package__}.trial", job, entrant, system, settings)
        if isinstance(outcome, Failure):
            print(f"  {entrant:26} failed: {outcome.reason}\n{outcome.output}", flush=True)
        else:
            times_s[entrant] = min(outcome.median_s, times_s.get(entrant, outcome.median_s))
            print(f"  {entrant:26} {1000 * outcome.median_s:8.2f} ms", flush=True)
    for peer, target in TARGETS[job].items():
        timed = [entrant for entrant in times_s if entrant.startswith(peer)]
        if timed and GRAPHSPAN in times_s:
            best = min(timed, key=times_s.__getitem__)
            ratio = times_s[best] / times_s[GRAPHSPAN]
            verdict = (
                target and f" (must reach {target:g}x: {'met' if ratio >= target else 'missed'})"
            )
            print(f"  graphspan is {ratio:.2f}x as fast as {best}{verdict or ''}")
    return len(times_s) == len(entrants)


def main() -> int:
    systems = [GRAPHSPAN, "numpy", "dask"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.arrays", description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=ENTRANTS, default=list(ENTRANTS))
    parser.add_argument("--systems", nargs="+", choices=systems, default=systems)
    parser.add_argument("--rounds", type=int, default=2, help="each entrant's best one counts")
    parser.add_argument("--seconds", type=duration, default=2.0, help="how long to time each")
    options = parser.parse_args()
    # Trials are in sessions of their own, so only an orderly exit of this process ends them.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    settings = Settings(options.seconds, 300.0, isolate=isolation.can_isolate())
    complete = [compare(job, options.systems, options.rounds, settings) for job in options.jobs]
    return 0 if all(complete) else 1


if __name__ == "__main__":
    sys.exit(main())

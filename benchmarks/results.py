"""What a trial (one workload on one system) found, and how trials compare."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from benchmarks.suite import Benchmark
from benchmarks.systems import GRAPHSPAN


@dataclass(frozen=True)
class Timing:
    steps: int
    median_s: float
    p99_s: float
    growth_mib: float | None = None
    """How far the receiver's memory rose at its peak, where that is measured."""

    @classmethod
    def of(cls, durations_s: Sequence[float], growth_mib: float | None = None) -> Self:
        median_s, p99_s = np.percentile(durations_s, [50, 99])
        return cls(len(durations_s), float(median_s), float(p99_s), growth_mib)


@dataclass(frozen=True)
class Failure:
    reason: str
    output: str = ""
    """The last lines that the trial's processes printed."""


Outcome = Timing | Failure
Outcomes = Mapping[str, Outcome]
"""One benchmark's outcomes, by system; or one comparison's, by variant."""


@dataclass(frozen=True)
class Verdict:
    best_peer: str
    ratio: float
    absent_peers: list[str]
    """Peers that failed or were not run. Any of them might have been the best."""


def ratios(outcomes: Outcomes) -> dict[str, float]:
    """Return each timed peer's median over graphspan's: above 1, graphspan is the faster."""
    ours = outcomes.get(GRAPHSPAN)
    if not isinstance(ours, Timing):
        return {}
    return {
        system: outcome.median_s / ours.median_s
        for system, outcome in outcomes.items()
        if system != GRAPHSPAN and isinstance(outcome, Timing)
    }


def judge(benchmark: Benchmark, outcomes: Outcomes) -> Verdict | None:
    """Return None unless graphspan and at least one peer were timed."""
    ratio_to = ratios(outcomes)
    timed = [peer for peer in benchmark.peers if peer in ratio_to]
    if not timed:
        return None
    best = min(timed, key=ratio_to.__getitem__)
    return Verdict(best, ratio_to[best], [peer for peer in benchmark.peers if peer not in timed])

"""The workloads that compare graphspan with itself. Each has a module here, for its trials only.

A module provides `measure(seconds, **arguments)`, which starts a cluster, checks results against
NumPy and returns a `Timing`. Each variant is a trial of its own, so none inherits warm buffers.
"""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from benchmarks.results import Outcomes, Timing


@dataclass(frozen=True)
class Target:
    """Bounds on the time of `variant` over that of `over`; without `over`, on its growth."""

    label: str
    variant: str
    over: str | None
    must_reach: float
    aim: float
    at_most: bool = True

    @property
    def unit(self) -> str:
        return "x" if self.over else " MiB"

    def value(self, outcomes: Outcomes) -> float | None:
        """Return None if a trial that it needs failed."""
        subject = outcomes.get(self.variant)
        if not isinstance(subject, Timing):
            return None
        if self.over is None:
            return subject.growth_mib
        other = outcomes.get(self.over)
        return subject.median_s / other.median_s if isinstance(other, Timing) else None

    def reaches(self, value: float, bound: float) -> bool:
        return value <= bound if self.at_most else value >= bound


@dataclass(frozen=True)
class Finding:
    target: Target
    value: float
    must_reach_met: bool
    aim_met: bool


@dataclass(frozen=True)
class Comparison:
    module: str
    variants: Mapping[str, Mapping[str, Any]]
    """The arguments of each."""
    targets: tuple[Target, ...]

    def measure(self, variant: str, seconds: float) -> Timing:
        module = importlib.import_module(f"{__name__}.{self.module}")
        timing: Timing = module.measure(seconds, **self.variants[variant])
        return timing

    def judge(self, outcomes: Outcomes) -> list[Finding]:
        """Return a finding for each target whose trials succeeded."""
        return [
            Finding(t, value, t.reaches(value, t.must_reach), t.reaches(value, t.aim))
            for t in self.targets
            if (value := t.value(outcomes)) is not None
        ]


def _cost_of_tls(name: str) -> Comparison:
    variants = {"plain": {"name": name, "encrypts": False}, "TLS": {"name": name, "encrypts": True}}
    return Comparison("tls", variants, ())


COMPARISONS = {
    "embed-size": Comparison(
        "table_size",
        {"10 MB": {"table_rows": 40_000}, "1 GB": {"table_rows": 4_000_000}},
        (Target("1 GB over 10 MB", "1 GB", "10 MB", 1.3, 1.0),),
    ),
    "slow-link": Comparison(
        "slow_link",
        {"float32": {"bfloat16": False}, "bfloat16": {"bfloat16": True}},
        (Target("bfloat16 speed-up", "float32", "bfloat16", 1.85, 1.98, at_most=False),),
    ),
    "tls-move": _cost_of_tls("move-tcp"),
    "tls-relay": _cost_of_tls("relay-32"),
    "stream": Comparison(
        "stream",
        {"unscheduled": {"schedule": False}, "scheduled": {"schedule": True}},
        (
            Target("scheduled growth", "scheduled", None, 48, 32),
            Target("scheduled time", "scheduled", "unscheduled", 1.1, 1.0),
        ),
    ),
}

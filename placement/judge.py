"""Telling the better of two placements, by simulating them."""

from collections.abc import Sequence
from typing import NamedTuple

from graphspan.placement.memory import usage
from graphspan.placement.problem import Problem
from graphspan.placement.simulator import Run, simulate, urgent_first

# Beside the slowest stage, a pipeline is charged a little for its cuts and for its length.
_CUT_WEIGHT, _LENGTH_WEIGHT = 0.25, 0.01


class Outcome(NamedTuple):
    """A placement, with the order to run its jobs in."""

    where: list[int]
    order: Sequence[int]
    run: Run
    # By memory, the bytes above its limit.
    excess: list[float]
    # The objective itself, and what the search minimises.
    seconds: float
    score: float

    @property
    def rank(self) -> tuple[float, float]:
        """Lower is better: first it has to fit."""
        return sum(self.excess), self.score


class Judge:
    """For one objective and one set of limits."""

    def __init__(self, problem: Problem, objective: str, limits: Sequence[float]) -> None:
        self.problem = problem
        self.pipelined = objective == "throughput"
        self.limits = limits

    def outcome(self, where: list[int], rival: Outcome | None = None) -> Outcome:
        """Try the urgent jobs first, and the user's order, which tends to need less memory.

        A placement that is slower than a `rival` that fits cannot win, so its memory is not judged.
        """
        work, hardware = self.problem.work, self.problem.hardware
        plain = self._in_order(where, range(len(where)), rival)
        if self.pipelined or len(set(where)) < 2:
            return plain
        urgent = self._in_order(where, urgent_first(work, hardware, where), rival)
        return urgent if urgent.rank < plain.rank else plain

    def _in_order(self, where: list[int], order: Sequence[int], rival: Outcome | None) -> Outcome:
        work, hardware = self.problem.work, self.problem.hardware
        run = simulate(work, hardware, where, order)
        seconds = score = run.step_s
        if self.pipelined:
            extra_s = _CUT_WEIGHT * run.transfer_s + _LENGTH_WEIGHT * run.step_s
            seconds, score = run.interval_s, run.interval_s + extra_s / len(hardware.names)
        excess = [0.0] * len(self.limits)
        if hardware.limited and (rival is None or (0, score) < rival.rank):
            used = usage(work, hardware, where, order, run.starts, self.problem.resident)
            excess = [max(u.peak_bytes - top, 0) for u, top in zip(used, self.limits, strict=True)]
        return Outcome(where, order, run, excess, seconds, score)

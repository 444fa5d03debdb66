"""Telling the better of two placements, by simulating them."""

from collections.abc import Sequence
from typing import NamedTuple

from graphspan.placement.model.memory import usage
from graphspan.placement.model.simulator import Run, simulate, urgent_first
from graphspan.placement.search.problem import Problem

# Beside the slowest stage, a pipeline is charged a little for its cuts and for its length.
_CUT_WEIGHT, _LENGTH_WEIGHT = 0.25, 0.01
# Stages that wait for each other within a step stall more than their loads show.
_TWO_WAY_FACTOR = 1.05


class Outcome(NamedTuple):
    """A placement, with the order to run its units in."""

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


class Evaluator:
    """For one objective and one set of limits."""

    def __init__(self, problem: Problem, objective: str, limits: Sequence[float]) -> None:
        self.problem = problem
        self.pipelined = objective == "throughput"
        self.limits = limits
        held = (*problem.weights, *problem.resident.values())
        weights = {key: weight.nbytes for own in held for key, weight in own.items()}
        tensors = sum(value.max_bytes for value in problem.work.values)
        self.weight_bytes = sum(weights.values())
        # Whether any placement could pass a limit.
        self.tight = self.weight_bytes + 2 * tensors > min(limits)

    def outcome(self, where: list[int], rival: Outcome | None = None) -> Outcome:
        """Try the urgent units first, and the user's order, which tends to need less memory.

        A placement that is slower than a `rival` that fits cannot win, so its memory is skipped.
        """
        work, hardware = self.problem.work, self.problem.hardware
        orders: list[Sequence[int]] = [range(len(where))]
        if not self.pipelined and len(set(where)) > 1:
            orders.append(urgent_first(work, hardware, where))
        evaluated = []
        for outcome in sorted((self._timed(where, o) for o in orders), key=lambda o: o.score):
            if self.tight and (rival is None or outcome.rank < rival.rank):
                starts = outcome.run.starts
                used = usage(work, hardware, where, outcome.order, starts, self.problem.resident)
                pairs = zip(used, self.limits, strict=True)
                outcome = outcome._replace(excess=[max(u.peak_bytes - top, 0) for u, top in pairs])
            if not any(outcome.excess):
                return outcome
            evaluated.append(outcome)
        return min(evaluated, key=lambda outcome: outcome.rank)

    def _timed(self, where: list[int], order: Sequence[int]) -> Outcome:
        hardware = self.problem.hardware
        run = simulate(self.problem.work, hardware, where, order)
        seconds = score = run.step_s
        if self.pipelined:
            extra_s = _CUT_WEIGHT * run.transfer_s + _LENGTH_WEIGHT * run.step_s
            seconds, score = run.interval_s, run.interval_s + extra_s / len(hardware.names)
            score *= _TWO_WAY_FACTOR if run.two_way else 1
        return Outcome(where, order, run, [0.0] * len(self.limits), seconds, score)

"""Choosing a placement: several algorithms propose, and the simulator decides."""

import itertools
from collections.abc import Callable, Iterable, Sequence

from graphspan.placement.model.hardware import STEP_S
from graphspan.placement.search.evaluator import Evaluator, Outcome
from graphspan.placement.search.lines import lines
from graphspan.placement.search.list_scheduling import list_schedule
from graphspan.placement.search.problem import Problem, with_sources_tied
from graphspan.placement.search.refine import refine
from graphspan.placement.search.stages import Stages, device_orders

# Estimates are rough, so a split has to promise this share of the time, and these seconds.
_LEAST_GAIN, _LEAST_GAIN_S = 0.04, 1e-4
# A split fills no more of a memory than this unless it must: kernels need scratch space.
_COMFORTABLE = 0.9
# With less of the work free to move, stages have nothing to balance.
_LEAST_MOVABLE = 0.25
# A hint comes from stages for the whole graph. With more units, they are not worked out again.
_MANY_JOBS = 2000
_ATTEMPTS = 3
_WHOLE_TRIES = 4

# Given the memory limits, placements of each group.
Proposer = Callable[[Sequence[float]], Iterable[list[int]]]


def search(problem: Problem, objective: str, hint: list[int] | None = None) -> Outcome:
    """The best placement found. If its `excess` is not all zero, nothing that was tried fits.

    `hint` is one more placement to try, with a device for each unit.
    """
    evaluator = Evaluator(problem, objective, problem.limits())
    whole = _unsplit(evaluator)
    worth_s = min((1 - _LEAST_GAIN) * whole.seconds, whole.seconds - _LEAST_GAIN_S)
    too_quick = worth_s < STEP_S and not any(whole.excess)
    if too_quick or all(len(allowed) == 1 for allowed in problem.allowed):
        return whole
    tied = with_sources_tied(problem)
    rounds = [(tied, _COMFORTABLE)]
    if problem.hardware.limited:
        rounds += [(tied, 1.0), (problem, 1.0)]
        roomy = [
            each for each in rounds if evaluator.weight_bytes <= each[1] * sum(evaluator.limits)
        ]
        rounds = roomy or [(tied, 1.0)]
    best = whole
    for variant, share in rounds:
        trial = Evaluator(variant, objective, variant.limits(share))
        found = _split(trial, whole.where, hint)
        outcome = evaluator.outcome(found.where) if trial.tight else found
        best = outcome if outcome.rank < best.rank else best
        if not any(found.excess):
            break
    return best if best.seconds < worth_s or any(whole.excess) else whole


def _unsplit(evaluator: Evaluator) -> Outcome:
    """All that can move on one device: the preferred one, unless another is clearly better."""
    problem, hardware = evaluator.problem, evaluator.problem.hardware
    pinned = [allowed[0] for allowed in problem.allowed if len(allowed) == 1]
    sorts: dict[object, int] = {}
    for device, memory in enumerate(hardware.memory_of):
        sorts.setdefault((hardware.sort_of(device), memory in problem.resident), device)
    best = evaluator.outcome(problem.where([allowed[0] for allowed in problem.allowed]))
    for device in [*list(dict.fromkeys(pinned))[:_WHOLE_TRIES], *sorts.values()]:
        where = problem.where([device if device in a else a[0] for a in problem.allowed])
        if where != best.where:
            outcome = evaluator.outcome(where, best)
            if outcome.rank < (best.rank[0], (1 - _LEAST_GAIN) * best.score):
                best = outcome
    return best


def _split(evaluator: Evaluator, whole: list[int], hint: list[int] | None) -> Outcome:
    problem = evaluator.problem
    pool = _Pool(evaluator)
    for where in filter(None, (whole, hint)):
        pool.add(where)
    pool.ask(lambda limits: [list_schedule(problem, limits, cautious=True)])
    if not evaluator.pipelined:
        pool.ask(lambda limits: [list_schedule(problem, limits, cautious=False)])
    settled = _movable_share(problem) < _LEAST_MOVABLE or len(hint or ()) > _MANY_JOBS
    orders = [] if settled and pool.fits() else device_orders(problem)
    for positions, devices in itertools.product(lines(problem), orders):
        stages = Stages(problem, positions, devices)
        if evaluator.pipelined or devices is orders[0]:
            pool.ask(stages.balanced)
        if not evaluator.pipelined and evaluator.tight:
            pool.ask(stages.quickest)
        if not pool.fits():
            pool.ask(stages.roomiest)
    return refine(evaluator, pool.ranked())


def _movable_share(problem: Problem) -> float:
    seconds = [unit.seconds[0] for unit in problem.work.units]
    free = (len(problem.allowed[group]) > 1 for group in problem.group_of)
    return sum(itertools.compress(seconds, free)) / (sum(seconds) or 1)


class _Pool:
    """The placements so far."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self._outcomes: dict[tuple[int, ...], Outcome] = {}

    def ranked(self) -> list[Outcome]:
        return sorted(self._outcomes.values(), key=lambda outcome: outcome.rank)

    def fits(self) -> bool:
        return not any(self.ranked()[0].excess)

    def add(self, where: list[int]) -> Outcome:
        if (key := tuple(where)) not in self._outcomes:
            self._outcomes[key] = self._evaluator.outcome(where, next(iter(self.ranked()), None))
        return self._outcomes[key]

    def ask(self, propose: Proposer) -> None:
        """The algorithms count memory roughly. Where they were wrong, they try again with less."""
        limits = self._evaluator.limits
        for _ in range(_ATTEMPTS):
            tried = [self.add(self._evaluator.problem.where(homes)) for homes in propose(limits)]
            excess = min((outcome.excess for outcome in tried), key=sum, default=[])
            if not any(excess):
                return
            limits = [limit - over for limit, over in zip(limits, excess, strict=True)]

"""Deciding which steps to trace, and keeping their timelines and cost models."""

import collections
import functools
import itertools
from collections.abc import Callable, Hashable
from typing import NamedTuple

from graphspan.session.options.config import GraphOptions
from graphspan.timeline import Timeline
from graphspan.tracing.assemble import assemble
from graphspan.tracing.cost_model import CostModel
from graphspan.tracing.costs import build_cost_model
from graphspan.tracing.measurements import Measurements
from graphspan.tracing.step_stats import StepStats

MAX_TIMELINES = 16
# A cost model is built from this many of the latest measured steps.
MAX_MEASURED_STEPS = 16
_MAX_HISTORIES = 1024


class History:
    """The steps of one set of feeds and fetches."""

    def __init__(self) -> None:
        self.numbers = itertools.count(1)
        self.measured: collections.deque[StepStats] = collections.deque(maxlen=MAX_MEASURED_STEPS)


class Wanted(NamedTuple):
    """What one step is traced for."""

    timeline: bool
    # It is measured for a cost model, and is the one with which that is built.
    costs: bool
    cost_model: bool


class Observer:
    """One session's."""

    def __init__(self, options: GraphOptions) -> None:
        self._timeline_step = options.timeline_step
        self._model_every = options.build_cost_model
        self._model_after = options.build_cost_model_after
        self._histories: dict[Hashable, History] = {}
        # Whether a step without RunOptions can be traced.
        self.active = bool(self._timeline_step or self._model_every)
        self.timelines: collections.deque[Timeline] = collections.deque(maxlen=MAX_TIMELINES)
        self.cost_model: Callable[[], CostModel] | None = None

    def history(self, key: Hashable) -> History:
        """The one history for all steps with this key."""
        if key not in self._histories and len(self._histories) >= _MAX_HISTORIES:
            self._histories.pop(next(iter(self._histories)), None)
        return self._histories.setdefault(key, History())

    def wanted(self, number: int, asked: bool) -> Wanted:
        """`asked` is whether the step's own options ask for a trace."""
        timeline = asked or bool(self._timeline_step and number % self._timeline_step == 0)
        if not self._model_every or number <= self._model_after:
            return Wanted(timeline, False, False)
        steps_to_go = (self._model_after - number) % self._model_every
        return Wanted(timeline, steps_to_go < MAX_MEASURED_STEPS, steps_to_go == 0)

    def take(
        self, measured: Measurements, history: History, wanted: Wanted
    ) -> tuple[StepStats, Callable[[], CostModel] | None]:
        """Keep a traced step. Return what it reports; nothing is worked out until it is read."""
        stats = StepStats(functools.partial(assemble, measured))
        model = None
        if wanted.timeline:
            self.timelines.append(Timeline(stats))
        if wanted.costs:
            history.measured.append(stats)
        if wanted.cost_model:
            partitions = [p for plan in measured.plans.values() for p in plan.partitions]
            steps = list(history.measured)
            model = self.cost_model = functools.cache(
                lambda: build_cost_model(partitions, [step._recording for step in steps])
            )
        return stats if wanted.timeline else StepStats(), model

"""Taking the client's own measurements of a traced step, and relating the clocks."""

import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from graphspan.graph.graph import Graph
from graphspan.protocol import messages
from graphspan.protocol.client import MasterClient
from graphspan.protocol.codec import decode_task_plan
from graphspan.protocol.partition import TaskPlan
from graphspan.protocol.trace import CLOCK_SAMPLES, MasterTimes, estimate_offset
from graphspan.tracing.measurements import ClientTimes, Measurements
from graphspan.tracing.records import MASTER
from graphspan.wire.memory.buffers import bytes_held

# Clocks drift apart by up to about 0.1 ms in this time.
_OFFSETS_LAST_S = 2.0


class TracedPlan(NamedTuple):
    """What a session keeps of a plan that traces, from one of its steps to the next."""

    plan_id: int
    tasks: Mapping[str, TaskPlan]
    offsets: Mapping[str, float]
    offsets_taken: float


def refresh(
    known: TracedPlan | None, plan_id: messages.PlanId, client: MasterClient, deadline: float | None
) -> TracedPlan | None:
    """Return the plan's partitions and current clock offsets, or None if it is stale."""
    if known is not None and known.plan_id != plan_id:
        known = None
    if known is not None and time.perf_counter() - known.offsets_taken < _OFFSETS_LAST_S:
        return known
    plans = client.ask(messages.Clocks(plan_id, with_plans=known is None), deadline)
    if plans is None:
        return None
    encoded, to_master = plans
    tasks = (
        known.tasks if known else dict(zip(to_master, map(decode_task_plan, encoded), strict=True))
    )
    samples = [
        (time.perf_counter(), client.ask(messages.Clock(), deadline), time.perf_counter())
        for _ in range(CLOCK_SAMPLES)
    ]
    master = estimate_offset(samples)
    offsets = {MASTER: master} | {task: offset + master for task, offset in to_master.items()}
    return TracedPlan(plan_id, tasks, offsets, time.perf_counter())


class Probe:
    """One traced step. `RemoteSession.run` fills it in."""

    plan: TracedPlan
    fed: float
    # Whether the step had to wait for the master before it could be sent.
    planned: bool
    sent: float
    answered: float
    master: MasterTimes

    def __init__(self) -> None:
        self._epoch_s = time.time()
        self._began = time.perf_counter()

    def take(self, step: int, graph: Graph, feeds: list[Any], arrays: list[Any]) -> Measurements:
        """Return all the measurements, and leave only the fetches in `arrays`."""
        fetched = len(arrays) - len(self.plan.tasks)
        traces, arrays[fetched:] = arrays[fetched:], []
        fed = self.fed if self.planned else self.sent
        return Measurements(
            step,
            graph,
            self.plan.tasks,
            traces,
            self.plan.offsets,
            ClientTimes(self._epoch_s, self._began, fed, self.sent, self.answered),
            self.master,
            sum(map(bytes_held, feeds)),
            sum(map(bytes_held, arrays)),
        )

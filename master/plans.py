"""Sessions, and the plans that they have registered with the tasks."""

import collections
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from graphspan import errors
from graphspan.graph.node import Node
from graphspan.master.planning.admission import window_for
from graphspan.master.planning.locks import claims_of
from graphspan.master.planning.planner import Planner
from graphspan.master.planning.routes import Route
from graphspan.master.planning.trees import FAN_OUT, Trees, arrange
from graphspan.master.tasks import RemoteTask
from graphspan.ops.state.variable_ops import Assign, is_private
from graphspan.protocol.messages import PlanId, Printed
from graphspan.protocol.one_shots import one_shot_iterators
from graphspan.protocol.partition import LargeConst
from graphspan.protocol.relays import Branch
from graphspan.protocol.settings import PlanKey, SessionSettings
from graphspan.wire.memory.pool import SMALL_BYTES


def _unique_id() -> int:
    # Random, so that nothing from before a restart of the master is mistaken for something new.
    return secrets.randbits(63)


def _variable_devices(routes: Iterable[Route]) -> list[tuple[int, str]]:
    return [
        (node.id, device)
        for route in routes
        for device, nodes in route.plan.partitions
        for node in nodes
        if node.op.is_variable
    ]


def _assigned_variables(routes: Iterable[Route]) -> list[Node]:
    variables = []
    for route in routes:
        for _, nodes in route.plan.partitions:
            if assigned := {node.inputs[0][0] for node in nodes if isinstance(node.op, Assign)}:
                variables += [
                    node for node in nodes if node.id in assigned and not is_private(node.op)
                ]
    return variables


def _initializers_with_constants(routes: Iterable[Route]) -> list[int]:
    """The ids of a plan's initializers, if it also makes its tasks keep a large constant."""
    nodes = [node for route in routes for _, own in route.plan.partitions for node in own]
    initializers = [n.id for n in nodes if isinstance(n.op, Assign) and n.op.initializes]
    large = (
        isinstance(n.op, LargeConst) or (n.outputs[0].nbytes or 0) > SMALL_BYTES
        for n in nodes
        if n.op.is_constant
    )
    return initializers if initializers and any(large) else []


class MasterSession:
    """One client's graph and plans."""

    def __init__(
        self, settings: SessionSettings, planner: Planner, former_id: int | None = None
    ) -> None:
        """One that is opened again keeps its id, so that the tasks can tell what it has lost."""
        self.id = _unique_id() if former_id is None else former_id
        self.settings = settings
        self.planner = planner
        self.plans: dict[PlanKey, RegisteredPlan] = {}
        # Once it is closed, what its steps fail with.
        self.closed: errors.OpError | None = None
        self._opened_s = time.monotonic()
        # How often a plan has been dropped after it ran this initializer, by node id.
        self.initialized: collections.Counter[int] = collections.Counter()
        self.printed: list[Printed] = []  # While no step was open.

    @property
    def label(self) -> str:
        """What operators know it by."""
        return f"{self.id:016x}"[-8:]

    @property
    def age_s(self) -> float:
        return time.monotonic() - self._opened_s

    def __str__(self) -> str:
        return f"session {self.label} ({self.settings.client})"


class RegisteredPlan:
    """One signature, in the form that starting and finishing one needs."""

    def __init__(
        self,
        session: MasterSession,
        key: PlanKey,
        routes: dict[RemoteTask, Route],
        encoded: dict[RemoteTask, NDArray[Any]],
    ) -> None:
        self.id = PlanId(_unique_id())
        # The wall clock, which the next master shares, since it runs on the same node.
        self.planned_ns = time.time_ns()
        self.session = session
        self.key = key
        self.parts = parts = next((route.parts for route in routes.values()), None)
        self.feed_count = len(parts.feeds if parts else key.signature.feeds)
        self.result_count = parts.fetch_count if parts else len(key.signature.fetches)
        self.share = session.settings.share_memory
        self.encoded = encoded
        self.tasks = list(routes)
        self.peers = {task: set(route.peers) for task, route in routes.items()}
        self.starts = [(t, r.feeds) for t, r in routes.items() if not r.plan.starts_on_tensor]
        self.reports = {t: r.fetches for t, r in routes.items() if not r.plan.ends_silently}
        if key.traced:
            for task in self.tasks:
                self.reports[task] += (self.result_count,)
                self.result_count += 1
        named, tasks = {t.name: r for t, r in routes.items()}, {t.name: t for t in routes}
        # If there are too many tasks to start one by one: the roots, and each task's branch.
        self.roots: list[tuple[RemoteTask, Sequence[int]]] = []
        self.branches: Mapping[str, Branch] = {}
        if max(len(self.starts), len(self.reports)) > FAN_OUT and not key.traced:
            roots, _, self.branches = arrange(named, FAN_OUT)
            self.roots = [(tasks[name], feeds) for name, feeds in roots]
            for name, branch in self.branches.items():
                self.peers[tasks[name]].update(branch.peers)
        # The large constants that tasks still lack, by digest.
        self.missing: dict[bytes, list[RemoteTask]] = {}
        self.one_shots = [
            (node.id, task.name)
            for task, r in routes.items()
            for node in one_shot_iterators(r.plan)
        ]
        # The device of each shared variable that the master was free to choose, by node id.
        chosen = session.settings.auto_placement is not None and not session.settings.isolate
        self.locations = _variable_devices(routes.values()) if chosen else []
        self.assigned = [] if session.settings.isolate else _assigned_variables(routes.values())
        self.initializers = _initializers_with_constants(routes.values())
        self.claims = claims_of(routes.values(), session.id, session.settings.isolate)
        self.last_step = -1
        self.window = window_for(routes.values())
        # For a client that starts the steps itself, unless each needs something of the master.
        self.leased_trees: Trees | None = None
        needs_master = key.traced or self.initializers or self.claims is not None
        if routes and not (needs_master or any(r.prints or r.max_steps for r in routes.values())):
            self.leased_trees = arrange(named, 1)

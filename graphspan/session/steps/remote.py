"""A session's counterpart on the master, kept in step with the graph."""

import contextlib
import functools
import math
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from graphspan import errors
from graphspan.graph.graph import Graph
from graphspan.protocol import messages
from graphspan.protocol.client import Connector, MasterClient, Watch
from graphspan.protocol.codec import encode_nodes
from graphspan.protocol.collector import collector_paused
from graphspan.protocol.messages import OK, RUN
from graphspan.protocol.one_shots import lost_place
from graphspan.protocol.settings import Optimizations, SessionSettings
from graphspan.session.steps.constants import HeldConstant, for_master
from graphspan.session.steps.probe import Probe, refresh
from graphspan.session.steps.progress import upload_progress
from graphspan.session.steps.signature import Variant
from graphspan.tracing.measurements import MasterTimes
from graphspan.wire.framing.frames import Message
from graphspan.wire.framing.link import Channel

_T = TypeVar("_T")

_NODES_IN_ONE_MESSAGE = 4096
# The master enforces a step's deadline. The client gives up this much later, if it hears nothing.
_GRACE_S = 2.0
_CLOSE_TIMEOUT_S = 5.0
_PREPARE_ATTEMPTS = 4


class RemoteSession:
    """Opens on first use, and again if the master has restarted. Safe on any number of threads."""

    def __init__(self, connector: Connector, graph: Graph, settings: SessionSettings) -> None:
        self._client = MasterClient(connector)
        self._graph = graph
        self._settings = settings
        rewrites = Optimizations(*settings.optimizations)
        self._max_folded_bytes = rewrites.max_folded_bytes if rewrites.fold_constants else 0
        self._lock = threading.RLock()
        self._id: int | None = None
        # Lets a restarted master tell what this session had on the tasks.
        self._former_id: int | None = None
        # Where the master of this incarnation has put shared variables, by node id.
        self._master: int | None = None
        self._locations: dict[int, str] = {}
        # The master ends the session when this channel closes, so no step ever runs on it.
        self._lifeline: list[Channel] = []
        self._closing = False
        self._sent_nodes = 0
        # The one-shot iterators of its plans, and those from before it was opened again. If the
        # master and a task both restart, nobody else knows of these.
        self._one_shots: set[int] = set()
        self._lost_one_shots: set[int] = set()
        self._large_constants: dict[bytes, HeldConstant] = {}

    def run(
        self,
        variant: Variant,
        feeds: list[Any],
        timeout_s: float | None,
        probe: Probe | None = None,
        watch: Watch | None = None,
    ) -> list[Any]:
        """Run one step, and return its arrays. A traced variant needs a `probe`."""
        deadline = None if timeout_s is None else time.monotonic() + timeout_s
        grown = self._sent_nodes != len(self._graph._nodes)
        if probe is not None:
            probe.fed, probe.planned = time.perf_counter(), grown
        if grown:
            self._in_session(self._send_new_nodes, deadline)
        for _ in range(_PREPARE_ATTEMPTS):
            plan_id = variant.plan_id
            if plan_id is None:
                prepare = functools.partial(self._prepare, variant, [feed.shape for feed in feeds])
                plan_id = variant.plan_id = self._in_session(prepare, deadline)
            if probe is None:
                reply, arrays = self._start(plan_id, feeds, deadline, watch)
            else:
                reply, arrays = self._trace(variant, plan_id, feeds, deadline, probe, watch)
            if reply[0] == OK:
                return arrays
            variant.plan_id = None  # The step did not start, so trying again repeats nothing.
        raise errors.UnavailableError(
            message="the step could not start: its tasks keep losing their connections"
        )

    def _start(
        self, plan_id: int, feeds: list[Any], deadline: float | None, watch: Watch | None
    ) -> tuple[Message, list[Any]]:
        if deadline is None:
            return self._client.call((RUN, plan_id, None), feeds, watch=watch)
        message = RUN, plan_id, deadline - time.monotonic()
        return self._client.call(message, feeds, deadline + _GRACE_S, watch=watch)

    def _trace(
        self,
        variant: Variant,
        plan_id: int,
        feeds: list[Any],
        deadline: float | None,
        probe: Probe,
        watch: Watch | None,
    ) -> tuple[Message, list[Any]]:
        call = functools.partial(self._client.call, deadline=deadline)
        plan = refresh(variant.tracing, plan_id, call)
        probe.planned |= plan is not variant.tracing
        variant.tracing = plan
        if plan is None:
            return (messages.STALE,), []
        probe.plan, probe.sent = plan, time.perf_counter()
        reply, arrays = self._start(plan_id, feeds, deadline, watch)
        probe.answered = time.perf_counter()
        if reply[0] == OK:
            probe.master = MasterTimes(*reply[1:])
        return reply, arrays

    def check_open(self) -> None:
        """Raise the error for a session that is closed, or that a fork has inherited."""
        self._client.check_open()

    def request(self, kind: int, *args: Any) -> tuple[Message, list[Any]]:
        """Make a request that takes the session's id first. Return its results and arrays."""

        def ask(deadline: float | None) -> tuple[Message, list[Any]]:
            if kind in (messages.EXPLAIN, messages.DESCRIBE):
                self._send_new_nodes(deadline)
            return self._client.call((kind, self._id, *args), (), deadline)

        reply, arrays = self._in_session(ask, None)
        return reply[1:], arrays

    def _in_session(self, action: Callable[[float | None], _T], deadline: float | None) -> _T:
        self._client.check_open()
        wait_s = -1 if deadline is None else max(deadline - time.monotonic(), 0)
        # Ctrl-C can land right after `acquire`, so that is inside the `try`. An RLock knows
        # whether this thread got it.
        try:
            if not self._lock.acquire(timeout=wait_s):
                raise errors.DeadlineExceededError(
                    message="the timeout passed while this session was planning another step"
                )
            return self._open_and(action, deadline)
        except errors.AbortedError:
            if self._closing:
                raise errors.CancelledError(message="the session was closed") from None
            raise
        finally:
            try:  # noqa: SIM105 - `suppress` would be one more place for Ctrl-C to land.
                self._lock.release()
            except RuntimeError:
                pass

    def _open_and(self, action: Callable[[float | None], _T], deadline: float | None) -> _T:
        if self._id is not None:
            # AbortedError: the master has restarted, and no longer knows this id.
            with contextlib.suppress(errors.AbortedError):
                return action(deadline)
        self._former_id = self._id or self._former_id
        self._lost_one_shots |= self._one_shots
        self._id, self._sent_nodes = None, 0
        self._cut_lifeline()
        message = (
            messages.OPEN,
            self._settings,
            self._former_id,
            self._master,
            [*self._locations.items()],
        )
        (_, session_id, master), _ = self._client.call(message, (), deadline, keep=self._lifeline)
        if master == self._master:
            self._locations.clear()  # It has not restarted, and so has not taken them.
        self._id, self._master = session_id, master
        return action(deadline)

    def _send_new_nodes(self, deadline: float | None) -> None:
        # A batch counts as sent only once it is placed, so a node that cannot be is tried again,
        # and fails, at every step.
        total = self._graph.version
        while (start := self._sent_nodes) < total:
            end = min(start + _NODES_IN_ONE_MESSAGE, total)
            operations = self._graph._nodes[start:end]
            with collector_paused():
                data = encode_nodes(
                    for_master(op, self._max_folded_bytes, self._large_constants)
                    for op in operations
                )
            message = messages.EXTEND, self._id, end == total
            self._client.call(message, [data], deadline)
            self._sent_nodes = end

    def _prepare(self, variant: Variant, shapes: list[Any], deadline: float | None) -> int:
        self._send_new_nodes(deadline)
        reply, _ = self._client.call(
            (messages.PREPARE, self._id, variant.key, shapes), (), deadline
        )
        _, plan_id, missing, one_shots, locations = reply
        self._locations.update(locations)
        for node_id, task in one_shots:
            if node_id in self._lost_one_shots:
                raise lost_place(node_id, "the master lost this session", task)
        self._one_shots.update(node_id for node_id, _ in one_shots)
        self._upload(plan_id, [self._large_constants[digest] for digest in missing], deadline)
        return int(plan_id)

    def _upload(self, plan_id: int, constants: list[HeldConstant], deadline: float | None) -> None:
        with upload_progress(sum(constant.nbytes for constant in constants)) as advance:
            for constant in constants:
                digest, shape = constant.reference.digest, constant.reference.shape
                for start, part in constant.parts():
                    last = start + part.size == math.prod(shape)
                    message = messages.UPLOAD, plan_id, digest, shape, start, last
                    self._client.call(message, [part], deadline)
                    advance(part.nbytes)

    def _cut_lifeline(self) -> None:
        while self._lifeline:
            self._client.discard(self._lifeline.pop())

    def close(self) -> None:
        """End the session, and wait until the master has cancelled its steps."""
        self._closing = True
        try:
            if self._id is not None:
                with contextlib.suppress(errors.OpError):
                    deadline = time.monotonic() + _CLOSE_TIMEOUT_S
                    self._client.call((messages.CLOSE, self._id), (), deadline)
        finally:
            self.abandon()

    def abandon(self) -> None:
        """End the session without waiting, as a finaliser must."""
        if not self._client.closed:
            self._client.close()
            self._cut_lifeline()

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
from graphspan.protocol.messages import OK, RUN, Ok, PlanId, Run
from graphspan.protocol.one_shots import lost_place
from graphspan.protocol.requests import Answer, Request
from graphspan.protocol.settings import SessionSettings
from graphspan.protocol.trace import MasterTimes
from graphspan.protocol.typed import decode
from graphspan.session.steps.constants import HeldConstant, for_master
from graphspan.session.steps.probe import Probe, refresh
from graphspan.session.steps.progress import upload_progress
from graphspan.session.steps.signature import Variant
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
        rewrites = settings.optimizations
        self._max_folded_bytes = rewrites.max_folded_bytes if rewrites.fold_constants else 0
        self._lock = threading.RLock()
        self._id = 0  # While it is not open.
        # The latest opening. It lets a restarted master tell what this session had on the tasks.
        self._opened: messages.Opened | None = None
        # Where the master of that incarnation has put shared variables, by node id.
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
            if isinstance(failure := decode(reply), Answer) and failure.error is not None:
                raise failure.error.exception()
            variant.plan_id = None  # The step did not start, so trying again repeats nothing.
        raise errors.UnavailableError(
            message="the step could not start: its tasks keep losing their connections"
        )

    def _start(
        self, plan_id: PlanId, feeds: list[Any], deadline: float | None, watch: Watch | None
    ) -> tuple[Message, list[Any]]:
        message: Run = RUN, plan_id, None
        if deadline is None:
            return self._client.call(message, feeds, watch=watch)
        message = RUN, plan_id, deadline - time.monotonic()
        return self._client.call(message, feeds, deadline + _GRACE_S, watch=watch)

    def _trace(
        self,
        variant: Variant,
        plan_id: PlanId,
        feeds: list[Any],
        deadline: float | None,
        probe: Probe,
        watch: Watch | None,
    ) -> tuple[Message, list[Any]]:
        plan = refresh(variant.tracing, plan_id, self._client, deadline)
        probe.planned |= plan is not variant.tracing
        variant.tracing = plan
        if plan is None:
            return messages.Stale().encode(), []
        probe.plan, probe.sent = plan, time.perf_counter()
        reply, arrays = self._start(plan_id, feeds, deadline, watch)
        probe.answered = time.perf_counter()
        if reply[0] == OK:
            ok: Ok = reply
            assert ok[1] is not None
            probe.master = MasterTimes(*ok[1])
        return reply, arrays

    def check_open(self) -> None:
        """Raise the error for a session that is closed, or that a fork has inherited."""
        self._client.check_open()

    def ask(self, make: Callable[[int], Request[_T]]) -> _T:
        """Return the result of the request that `make` makes from the session's id."""

        def ask(deadline: float | None) -> _T:
            if isinstance(request := make(self._id), messages.Explain | messages.Describe):
                self._send_new_nodes(deadline)
            return self._client.ask(request, deadline)

        return self._in_session(ask, None)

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
        if self._id:
            # AbortedError: the master has restarted, and no longer knows this id.
            with contextlib.suppress(errors.AbortedError):
                return action(deadline)
        self._lost_one_shots |= self._one_shots
        self._id, self._sent_nodes = 0, 0
        self._cut_lifeline()
        request = messages.Open(self._settings, self._opened, [*self._locations.items()])
        opened = self._client.ask(request, deadline, keep=self._lifeline)
        if self._opened and opened.master_incarnation == self._opened.master_incarnation:
            self._locations.clear()  # It has not restarted, and so has not taken them.
        self._opened, self._id = opened, opened.session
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
            self._client.ask(messages.Extend(self._id, end == total, arrays=[data]), deadline)
            self._sent_nodes = end

    def _prepare(self, variant: Variant, shapes: list[Any], deadline: float | None) -> PlanId:
        self._send_new_nodes(deadline)
        request = messages.Prepare(self._id, variant.key, tuple(shapes))
        plan_id, missing, one_shots, locations = self._client.ask(request, deadline)
        self._locations.update(locations)
        for node_id, task in one_shots:
            if node_id in self._lost_one_shots:
                raise lost_place(node_id, "the master lost this session", task)
        self._one_shots.update(node_id for node_id, _ in one_shots)
        self._upload(plan_id, [self._large_constants[digest] for digest in missing], deadline)
        return plan_id

    def _upload(
        self, plan_id: PlanId, constants: list[HeldConstant], deadline: float | None
    ) -> None:
        with upload_progress(sum(constant.nbytes for constant in constants)) as advance:
            for constant in constants:
                digest, shape = constant.reference.digest, constant.reference.shape
                for start, part in constant.parts():
                    last = start + part.size == math.prod(shape)
                    upload = messages.Upload(plan_id, digest, shape, start, last, arrays=[part])
                    self._client.ask(upload, deadline)
                    advance(part.nbytes)

    def _cut_lifeline(self) -> None:
        while self._lifeline:
            self._client.discard(self._lifeline.pop())

    def close(self) -> None:
        """End the session, and wait until the master has cancelled its steps."""
        self._closing = True
        try:
            if self._id:
                with contextlib.suppress(errors.OpError):
                    self._client.ask(messages.Close(self._id), time.monotonic() + _CLOSE_TIMEOUT_S)
        finally:
            self.abandon()

    def abandon(self) -> None:
        """End the session without waiting, as a finaliser must."""
        if not self._client.closed:
            self._client.close()
            self._cut_lifeline()

"""A session's counterpart on the master, kept in step with the graph."""

import contextlib
import dataclasses
import functools
import logging
import math
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

from graphspan import errors
from graphspan.graph.graph import Graph
from graphspan.protocol import messages
from graphspan.protocol.client import GRACE_S, ClusterConnector, Connector, MasterClient, Watch
from graphspan.protocol.codec import encode_nodes
from graphspan.protocol.collector import collector_paused
from graphspan.protocol.messages import OK, RUN, Ok, PlanId, Run
from graphspan.protocol.one_shots import lost_place
from graphspan.protocol.parts import StepParts
from graphspan.protocol.placement import FeedShapes
from graphspan.protocol.requests import Answer, Request
from graphspan.protocol.settings import SessionSettings
from graphspan.protocol.trace import MasterTimes
from graphspan.protocol.typed import decode
from graphspan.session.steps.constants import HeldConstant, for_master, held_as
from graphspan.session.steps.leases import Leases
from graphspan.session.steps.probe import Probe, refresh
from graphspan.session.steps.progress import upload_progress
from graphspan.session.steps.signature import Variant
from graphspan.wire.framing.frames import Message
from graphspan.wire.framing.link import Channel
from graphspan.wire.memory.buffers import bytes_held
from graphspan.wire.transports.socket_channel import SocketChannel

logger = logging.getLogger(__name__)

_T = TypeVar("_T")

_NODES_IN_ONE_MESSAGE = 4096
_CLOSE_TIMEOUT_S = 5.0
_PREPARE_ATTEMPTS = 4
# A handler of SIGTERM has little time, and the step that it interrupted may never end.
_INTERRUPTED_STEP_WAIT_S = 5.0
_POLL_S = 0.005


@dataclasses.dataclass
class _Opening:
    """What holds from one `Open` until the master loses the session."""

    # None before the first. It lets a restarted master tell what the session had on the tasks.
    opened: messages.Opened | None = None
    # The master ends the session when this channel closes, so no step ever runs on it.
    lifeline: list[Channel] = dataclasses.field(default_factory=list)
    # Where that master has put shared variables, by node id.
    locations: dict[int, str] = dataclasses.field(default_factory=dict)
    # The one-shot iterators of earlier openings, and of this one's plans. If the master and a task
    # both restart, nobody else knows of these.
    lost_one_shots: set[int] = dataclasses.field(default_factory=set)
    one_shots: set[int] = dataclasses.field(default_factory=set)
    sent_nodes: int = 0
    # A resize from before it was opened is not announced on `lifeline`.
    is_new: bool = True
    # Several callers may open the session again at once. The first to get here counts.
    successors: list["_Opening"] = dataclasses.field(default_factory=list)

    @property
    def id(self) -> int:
        assert self.opened is not None
        return self.opened.session


# Given the opening and a deadline.
_Action = Callable[[_Opening, float | None], _T]


class RemoteSession:
    """Opens on first use, and again if the master has restarted.

    It is safe on any number of threads, and in a signal handler that interrupts one of its calls.
    """

    def __init__(self, connector: Connector, graph: Graph, settings: SessionSettings) -> None:
        self._client = MasterClient(connector)
        self._leases = Leases(self._client) if isinstance(connector, ClusterConnector) else None
        self._graph = graph
        self._settings = settings
        rewrites = settings.optimizations
        self._max_folded_bytes = rewrites.max_folded_bytes if rewrites.fold_constants else 0
        # Only saves threads from planning and uploading the same things side by side.
        self._lock = threading.RLock()
        self._opening = _Opening()
        self._closing = False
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
        grown = self._opening.sent_nodes != len(self._graph._nodes) and not variant.program
        if probe is not None:
            probe.fed, probe.planned = time.perf_counter(), grown
        if grown:
            self._in_session(self._send_new_nodes, deadline)
        for _ in range(_PREPARE_ATTEMPTS):
            plan_id, parts, sent = variant.plan_id, None, feeds
            if plan_id is None:
                shapes = tuple([feed.shape for feed in feeds])
                prepare = functools.partial(self._prepare, variant, shapes)
                plan_id, parts = variant.sharded.get(shapes) or self._in_session(prepare, deadline)
                sent = feeds if parts is None else parts.cut(feeds)
            if probe is None:
                leases = self._leases if watch is None else None
                reply, arrays = self._start(plan_id, sent, deadline, watch, leases)
            else:
                reply, arrays = self._trace(variant, plan_id, sent, deadline, probe, watch)
            if reply[0] == OK:
                return arrays if parts is None else parts.joined(arrays)
            if isinstance(failure := decode(reply), Answer) and failure.error is not None:
                raise failure.error.exception()
            variant.plan_id = None  # The step did not start, so trying again repeats nothing.
            variant.sharded.clear()
        raise errors.UnavailableError(
            message="the step could not start: its tasks keep losing their connections"
        )

    def _start(
        self,
        plan_id: PlanId,
        feeds: list[Any],
        deadline: float | None,
        watch: Watch | None,
        leases: Leases | None = None,
    ) -> tuple[Message, list[Any]]:
        try:
            if leases is not None and (results := leases.run(plan_id, feeds, deadline)) is not None:
                return (OK, None), results
            message: Run = RUN, plan_id, None
            if deadline is not None:
                message, deadline = (RUN, plan_id, deadline - time.monotonic()), deadline + GRACE_S
            reply = self._client.call(message, feeds, deadline, watch=watch)
        except BaseException as error:
            if self._leases is not None and not isinstance(error, errors.OpError):
                # Ctrl-C. A step under another lease could overtake the master's abort of this one.
                self._leases.close()
            raise
        if leases is not None:
            leases.note_results(plan_id, reply[1])
        return reply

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

    def was_resized(self) -> bool:
        """Whether the cluster's devices may have changed since the last call. Never waits."""
        opening = self._opening
        resized, opening.is_new = opening.is_new, False
        for channel in opening.lifeline[:1]:
            try:
                while isinstance(channel, SocketChannel):
                    channel.receive(deadline=0)  # The master sends only `Resized` here.
                    resized = True
            except TimeoutError:
                pass
            except (OSError, ValueError):
                return True
        return resized

    def ask(self, make: Callable[[int], Request[_T]]) -> _T:
        """Return the result of the request that `make` makes from the session's id."""

        def ask(opening: _Opening, deadline: float | None) -> _T:
            if isinstance(request := make(opening.id), messages.Explain | messages.Describe):
                self._send_new_nodes(opening, deadline)
            return self._client.ask(request, deadline)

        return self._in_session(ask, None)

    def await_interrupted_step(self) -> None:
        """In a signal handler that has interrupted a step, give that step time to end."""
        start = RemoteSession._start.__code__
        if not any(frame.f_code is start for frame, _ in traceback.walk_stack(None)):
            return
        deadline = time.monotonic() + _INTERRUPTED_STEP_WAIT_S
        running = set(self.ask(messages.OpenSteps))
        while running and time.monotonic() < deadline:
            time.sleep(_POLL_S)
            running.intersection_update(self.ask(messages.OpenSteps))
        if running:
            logger.warning(
                "the interrupted step is still running after %.0f s; "
                "the variables may hold only some of its updates",
                _INTERRUPTED_STEP_WAIT_S,
            )

    def _in_session(self, action: _Action[_T], deadline: float | None) -> _T:
        self._client.check_open()
        try:
            # Signal handlers run on the main thread, and may wait for others. So it takes no lock.
            if threading.get_ident() == threading.main_thread().ident:
                return self._open_and(action, deadline)
            return self._in_turn(action, deadline)
        except errors.AbortedError:
            if self._closing:
                raise errors.CancelledError(message="the session was closed") from None
            raise

    def _in_turn(self, action: _Action[_T], deadline: float | None) -> _T:
        wait_s = -1 if deadline is None else max(deadline - time.monotonic(), 0)
        if not self._lock.acquire(timeout=wait_s):
            raise errors.DeadlineExceededError(
                message="the timeout passed while this session was planning another step"
            )
        try:
            return self._open_and(action, deadline)
        finally:
            self._lock.release()

    def _open_and(self, action: _Action[_T], deadline: float | None) -> _T:
        opening = self._opening
        if opening.opened is not None:
            # AbortedError: the master has restarted, and no longer knows this id.
            with contextlib.suppress(errors.AbortedError):
                return action(opening, deadline)
        if not opening.successors:
            self._open_after(opening, deadline)
        self._opening = opening = opening.successors[0]
        return action(opening, deadline)

    def _open_after(self, former: _Opening, deadline: float | None) -> None:
        self._cut_lifeline(former)
        new = _Opening(lost_one_shots=former.lost_one_shots | former.one_shots)
        locations = former.locations.copy()
        request = messages.Open(self._settings, former.opened, [*locations.items()])
        new.opened = self._client.ask(request, deadline, keep=new.lifeline)
        # A master that has not restarted does not take them.
        if former.opened and new.opened.master_incarnation != former.opened.master_incarnation:
            new.locations = locations
        former.successors.append(new)
        if former.successors[0] is not new:
            self._cut_lifeline(new)

    def _send_new_nodes(self, opening: _Opening, deadline: float | None) -> None:
        # A batch counts as sent only once it is placed, so a node that cannot be is tried again,
        # and fails, at every step. The master skips the nodes that it has.
        total = self._graph.version
        while (start := opening.sent_nodes) < total:
            end = min(start + _NODES_IN_ONE_MESSAGE, total)
            operations = self._graph._nodes[start:end]
            with collector_paused():
                data = encode_nodes(
                    for_master(op, self._max_folded_bytes, self._large_constants)
                    for op in operations
                )
            self._client.ask(messages.Extend(opening.id, end == total, arrays=[data]), deadline)
            opening.sent_nodes = end

    def _prepare(
        self, variant: Variant, shapes: FeedShapes, opening: _Opening, deadline: float | None
    ) -> tuple[PlanId, StepParts | None]:
        if not variant.program:
            self._send_new_nodes(opening, deadline)
        request = messages.Prepare(opening.id, variant.key, shapes, arrays=variant.program)
        plan_id, missing, one_shots, locations, parts = self._client.ask(request, deadline)
        opening.locations.update(locations)
        for node_id, task in one_shots:
            if node_id in opening.lost_one_shots:
                raise lost_place(node_id, "the master lost this session", task)
        opening.one_shots.update(node_id for node_id, _ in one_shots)
        self._upload(plan_id, [held_as(self._large_constants, d) for d in missing], deadline)
        variant.keep(shapes, plan_id, parts)
        return plan_id, parts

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
                    advance(bytes_held(part))

    def _cut_lifeline(self, opening: _Opening) -> None:
        while opening.lifeline:
            self._client.discard(opening.lifeline.pop())

    def close(self) -> None:
        """End the session, and wait until the master has cancelled its steps."""
        self._closing = True
        try:
            if (opened := self._opening.opened) is not None:
                deadline = time.monotonic() + _CLOSE_TIMEOUT_S
                with contextlib.suppress(errors.OpError):
                    self._client.ask(messages.Close(opened.session), deadline)
        finally:
            self.abandon()

    def abandon(self) -> None:
        """End the session without waiting, as a finaliser must."""
        if not self._client.closed:
            self._client.close()
            if self._leases is not None:
                self._leases.close()
            self._cut_lifeline(self._opening)

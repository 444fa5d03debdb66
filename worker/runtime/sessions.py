"""What each session has on a task, and what it had there and has lost."""

from typing import NamedTuple

from graphspan.graph.node import Node
from graphspan.protocol import messages
from graphspan.protocol.one_shots import lost_place
from graphspan.wire.framing.link import Link
from graphspan.wire.limits import MAX_SESSIONS
from graphspan.wire.memory.pool import BufferPool
from graphspan.worker.memory.budget import Budget
from graphspan.worker.memory.stored import ArrayStore
from graphspan.worker.memory.variables import VariableStore
from graphspan.worker.pyfunc.output import Output
from graphspan.worker.runtime.hosted import HostedNodes, TaskServices
from graphspan.worker.runtime.plan import SessionState

_RESTARTED = "the task restarted"
_MASTER_RESTARTED = "the master restarted"
_DISCONNECTED = "the session lost its connection to the master"


class _Loss(NamedTuple):
    cause: str
    # These have no initializer, and would quietly begin again at their first element.
    one_shots: frozenset[int]


class Sessions:
    """Used only on the loop. A session's state outlasts a cut link, but not its master."""

    def __init__(
        self, task: str, pool: BufferPool, host: TaskServices, budget: Budget | None, restarts: int
    ) -> None:
        self.shared_variables = VariableStore(task, pool)
        self.states: dict[int, SessionState] = {}
        self._task = task
        self._pool = pool
        self._host = host
        self._budget = budget
        self._master: Link | None = None
        self._master_incarnation: int | None = None
        self._one_shots: dict[int, frozenset[int]] = {}
        self._losses: dict[int, _Loss] = {}  # Oldest first.
        self._note_restarts(restarts)

    def rejoin(self, master: Link, joined: messages.Joined) -> None:
        """Catch up with what has happened while the task had no master."""
        same_master = joined.master_incarnation == self._master_incarnation
        self._master, self._master_incarnation = master, joined.master_incarnation
        self._note_restarts(joined.restarts)
        expected = dict(joined.sessions)
        for session_id in self.states.keys() - expected.keys():
            self.drop(session_id, None if same_master else _MASTER_RESTARTED)
        for session_id in expected.keys() - self.states.keys():
            self._remember(session_id, _Loss(_RESTARTED, frozenset(expected[session_id])))

    def _note_restarts(self, restarts: int) -> None:
        self.restarts = restarts
        if restarts:
            self.shared_variables.loss = self._describe(_RESTARTED)

    def _describe(self, cause: str) -> str:
        return f": {cause}, so the state on {self._task} is gone and must be restored"

    def _remember(self, session_id: int, loss: _Loss) -> None:
        self._losses[session_id] = loss
        if len(self._losses) > MAX_SESSIONS:
            del self._losses[next(iter(self._losses))]

    def open(self, session_id: int, isolate: bool) -> SessionState:
        """Return the session's state, which is made on first use."""
        if session_id not in self.states:
            assert self._master is not None
            private = VariableStore(self._task, self._pool).used_by(session_id)
            remote = self._master.transport != "in process"
            output = Output(lambda *text: self._print(session_id, *text)) if remote else None
            hosted = HostedNodes(self._host, output)
            arrays = ArrayStore(self._task, self._pool, self.budget_of(session_id))
            loss = self._losses.get(session_id)
            if loss is not None:
                private.loss = hosted.loss = self._describe(loss.cause)
                arrays.loss = loss.cause
            variables = private if isolate else self.shared_variables.used_by(session_id)
            self.states[session_id] = SessionState(variables, private, {}, hosted, arrays)
            self._hold(session_id, frozenset() if loss is None else loss.one_shots)
        return self.states[session_id]

    def budget_of(self, session_id: int) -> Budget | None:
        """None if nothing limits its memory here."""
        return self._budget and self._budget.for_session(session_id)

    def _print(self, session_id: int, stream: str, text: str) -> None:
        assert self._master is not None
        messages.Printed(session_id, stream, text).send(self._master)

    def admit(self, session_id: int, one_shots: list[Node]) -> None:
        """Note the one-shot iterators of a new plan. Raises FailedPreconditionError if lost."""
        loss = self._losses.get(session_id)
        for node in one_shots:
            if loss is not None and node.id in loss.one_shots:
                raise lost_place(node.id, loss.cause, self._task)
        held, wanted = self._one_shots.get(session_id), {node.id for node in one_shots}
        if held is not None and not wanted <= held:
            self._hold(session_id, held | wanted)

    def _hold(self, session_id: int, one_shots: frozenset[int]) -> None:
        assert self._master is not None
        self._one_shots[session_id] = one_shots
        messages.Holds(session_id, tuple(one_shots)).send(self._master)

    def drop(self, session_id: int, cause: str | None = None) -> bool:
        """Free a session's state, and return whether it had any. Its client may yet reopen it."""
        state = self.states.pop(session_id, None)
        loss = self._losses.pop(session_id, None)
        one_shots = self._one_shots.pop(session_id, loss.one_shots if loss else frozenset())
        if one_shots or cause is not None:
            self._remember(session_id, _Loss(cause or _DISCONNECTED, one_shots))
        if state is not None:
            state.hosted.close(master_lost=cause == _MASTER_RESTARTED)
        return state is not None

    def stores(self) -> set[VariableStore]:
        """Every store of variables on the task."""
        return {self.shared_variables, *(state.private for state in self.states.values())}

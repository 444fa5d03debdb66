"""Showing an operator the open sessions, and stopping them."""

import time
from collections.abc import Mapping, Sequence

from graphspan import errors
from graphspan._wording import counted
from graphspan.master.admin.memory import bytes_by_session
from graphspan.master.leases import Leases
from graphspan.master.plans import MasterSession
from graphspan.master.sessions import Sessions
from graphspan.master.steps import Steps
from graphspan.master.tasks import RemoteTask, answers
from graphspan.protocol import admin
from graphspan.protocol.events import log
from graphspan.wire.framing.link import Link
from graphspan.wire.loop.event_loop import Coroutine


class Oversight:
    """Used only on the loop."""

    def __init__(
        self, tasks: Mapping[str, RemoteTask], sessions: Sessions, steps: Steps, leases: Leases
    ) -> None:
        self._tasks = tasks
        self._sessions = sessions
        self._steps = steps
        self._leases = leases

    def list_sessions(
        self, client: Link, request: admin.ListSessions
    ) -> Coroutine[Sequence[admin.OpenSession]]:
        """A task that is down or stuck counts as holding nothing, and is named."""
        holdings = yield from answers(self._tasks.values(), admin.Holdings(), briefly=True)
        silent = [task for name, task in self._tasks.items() if name not in holdings]
        memory = {task: bytes_by_session(own) for task, own in holdings.items()}
        listed = []
        for session, opener in list(self._sessions.openers.items()):
            running = yield from self._leases.running_steps(session)
            now = time.perf_counter()
            steps = [
                admin.RunningStep(
                    step_id,
                    now - step.started_s if step_id in self._steps.open else None,
                    [task.name for task in step.plan.tasks],
                )
                for step_id, step in running.items()
            ]
            held = {task: own[session.id] for task, own in memory.items() if own[session.id]}
            unknown = [task.name for task in silent if session.id in task.sessions]
            who = session.label, session.settings.client, opener.peer_host, session.age_s
            listed.append(admin.OpenSession(*who, session.settings.isolate, held, unknown, steps))
        return listed

    def adopt(self, client: Link, request: admin.Adopt) -> Coroutine[None]:
        """See `Adopt`."""
        yield from answers(self._tasks.values(), request, briefly=True)

    def cancel_steps(self, client: Link, request: admin.CancelSteps) -> Coroutine[int]:
        """Raises NotFoundError."""
        step = self._steps.find(int(request.which)) if request.which.isdecimal() else None
        if step is None:
            session = self._labelled(request.which, "running step and no open session")
        else:
            session = step.plan.session
        # A lease is found even between two of its steps, when there is nothing to cancel.
        running = (yield from self._leases.running_steps(session)).values()
        doomed = [own for own in running if step in (None, own)]
        log.info("%s cancels %s", request.by, counted(len(doomed), "step"))
        error = errors.CancelledError(message=f"the step was cancelled by {request.by}.")
        self._steps.abort_where(doomed.__contains__, error)
        return len(doomed)

    def close_session(self, client: Link, request: admin.CloseSession) -> None:
        """Raises NotFoundError."""
        self._sessions.evict(self._labelled(request.label, "open session"), str(request.by))

    def _labelled(self, label: str, kinds: str) -> MasterSession:
        for session in self._sessions.by_id.values():
            if session.label == label:
                return session
        raise errors.NotFoundError(
            message=f"the cluster has no {kinds} {label!r}; it may have ended.",
            remedy="run `graphspan sessions` to see those that there are.",
        )

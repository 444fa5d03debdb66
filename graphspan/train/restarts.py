"""Telling an error that a lost task caused from a fault of the program's."""

from collections.abc import Sequence

from graphspan import errors
from graphspan.ops.distributed.replicas import Arrive
from graphspan.protocol import messages
from graphspan.protocol.client import ask_once

_STATUS_TIMEOUT_S = 30.0


def processes(target: str) -> Sequence[messages.Process]:
    """The master, and then each task. Raises UnavailableError."""
    try:
        return ask_once(target, messages.Status(), _STATUS_TIMEOUT_S)
    except errors.DeadlineExceededError as error:
        raise errors.UnavailableError(message=error._problem, remedy=error.remedy) from None


class RestartWatch:
    """Notices that a process of a cluster has been lost since now.

    One that restarts between two steps fails neither as unavailable: its state is just gone.
    """

    def __init__(self, target: str) -> None:
        """The empty target is this process. Raises UnavailableError."""
        self._target = target
        self._before = processes(target) if target else ()

    def saw_loss(self) -> bool:
        """Whether the master or a task is not the process that it was."""
        try:
            now = processes(self._target) if self._before else ()
        except errors.UnavailableError:
            return True
        return any(process not in now for process in self._before)


def is_outage(error: BaseException) -> bool:
    """Whether the error says that a task or the master is down, which the cluster will mend.

    Nothing restarts the client of a lost replica.
    """
    return isinstance(error, errors.UnavailableError | errors.AbortedError) and not (
        error.op is not None and isinstance(error.op._op, Arrive)
    )

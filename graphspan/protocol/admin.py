"""The messages by which a cluster is looked after: its size, its sessions and its log."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphspan import errors
from graphspan.protocol.requests import Request
from graphspan.protocol.settings import Client
from graphspan.protocol.typed import TypedMessage

MAX_TASKS_IN_A_JOB = 10_000


def check_counts(jobs: Mapping[str, int]) -> None:
    """Raise InvalidArgumentError unless each job can have so many tasks."""
    for job, count in jobs.items():
        if not 1 <= count <= MAX_TASKS_IN_A_JOB:
            raise errors.InvalidArgumentError(
                message=f"the job {job!r} can have 1 to {MAX_TASKS_IN_A_JOB:,} tasks; got {count}"
            )


class Resize(Request[Mapping[str, int]], kind=50):
    """Give these jobs so many tasks. The result counts those of every job. Hanging up cancels."""

    jobs: Mapping[str, int]
    force: bool
    timeout_s: float | None
    by: Client


class Resized(TypedMessage, kind=51):
    """Master to client, on the connection that opened a session: the devices have changed."""


class Holding(NamedTuple):
    """Memory on a task."""

    # One of the kinds below.
    kind: str
    # A shared variable's is the one that assigned it last, which may have closed.
    session: int
    # A variable's or a queue's.
    name: str
    nbytes: int


SHARED_VARIABLE, OWN_VARIABLE, QUEUE, ARRAYS, CONSTANTS, STEPS = (
    "shared variable",
    "variable",
    "queue",
    "Arrays",
    "constants",
    "running steps",
)


class Holdings(Request[Sequence[Holding]], kind=52):
    """Master to worker."""


class Adopt(Request[None], kind=59):
    """Count these shared variables, each a container and a name, as this session's from now on."""

    session: int
    variables: Sequence[tuple[str, str]]


class RunningStep(NamedTuple):
    id: int
    # None if its client started it, under a lease.
    age_s: float | None
    tasks: Sequence[str]


class OpenSession(NamedTuple):
    label: str
    client: Client
    # Where the master sees its connection come from.
    address: str
    age_s: float
    isolated: bool
    # By task.
    memory_bytes: Mapping[str, int]
    # Those that it has used, but that are down or stuck, and so missing from `memory_bytes`.
    silent_tasks: Sequence[str]
    steps: Sequence[RunningStep]


class ListSessions(Request[Sequence[OpenSession]], kind=53):
    """Oldest first."""


class CancelSteps(Request[int], kind=54):
    """Cancel the step with this id, or all of the session with this label. Counts them."""

    which: str
    by: Client


class CloseSession(Request[None], kind=55):
    label: str
    by: Client


class LogLine(NamedTuple):
    time_s: float
    level: str
    # "master", or a task.
    source: str
    # The task that a line of the master's tells of, if any.
    about: str
    text: str


class Logged(TypedMessage, kind=56):
    """Worker to master."""

    line: LogLine


class LogPosition(NamedTuple):
    master_incarnation: int
    lines: int


class LogPage(NamedTuple):
    lines: Sequence[LogLine]
    end: LogPosition


class ReadLog(Request[LogPage], kind=57):
    """Get the lines of one process, or of all, that the master still has."""

    source: str | None
    after: LogPosition | None


class Timed(TypedMessage, kind=58):
    """Client to master: how long one of a lease's steps took."""

    seconds: float

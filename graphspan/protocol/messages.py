"""The messages that run steps. `admin.py` has the others.

A change to either, or to the codec, needs a new `wire.auth.handshake.VERSION`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Final, Literal, NamedTuple, NewType

from graphspan import errors
from graphspan.protocol import placement
from graphspan.protocol.locations import VariableLocation
from graphspan.protocol.parts import StepParts, StoredFeed
from graphspan.protocol.relays import Branch
from graphspan.protocol.requests import ErrorRecord, Request
from graphspan.protocol.settings import PlanKey, SessionSettings, Signature
from graphspan.protocol.trace import MasterTimes
from graphspan.protocol.typed import TypedMessage
from graphspan.wire.address import Address
from graphspan.wire.framing.frames import Arrays

PlanId = NewType("PlanId", int)
StepId = int
TimeoutSeconds = float | None
TransferKey = Any  # An edge, with the iteration of each loop around it.

# The messages of a small step are bare tuples, since making an object at both ends would add
# to every hop. Both ends annotate them, so mypy checks their fields at no cost.
RUN: Final = 0
Run = tuple[Literal[0], PlanId, TimeoutSeconds]  # Client to master, with the feeds.
START: Final = 30
Start = tuple[Literal[30], PlanId, StepId]  # Master to worker, with its feeds.
TENSOR: Final = 40
Tensor = tuple[Literal[40], PlanId, StepId, TransferKey]  # With no array for a control edge.
DONE: Final = 21
Done = tuple[Literal[21], StepId]  # Worker to master, with its fetches.
OK: Final = 17
Ok = tuple[Literal[17], MasterTimes | None]  # With the fetches, and then any traces.
# In place of `Start`, from anyone to a worker, which passes it on. See `Branch`.
SPREAD: Final = 34
Spread = tuple[Literal[34], PlanId, StepId]
# In place of `Done`: how many tasks have finished, and which results its arrays are.
GATHERED: Final = 26
Gathered = tuple[Literal[26], PlanId, StepId, int, Sequence[int]]


class Stale(TypedMessage, kind=19):
    """In place of `Ok`: the plan is gone and the step did not start, so prepare it again."""


# Client to master.
class Opened(NamedTuple):
    session: int
    master_incarnation: int


class Open(Request[Opened], kind=1):
    """Begin a session, which ends with this connection."""

    settings: SessionSettings
    # For one that is opened again: what it was, and all the locations that `Prepared` has told it.
    former: Opened | None = None
    locations: Sequence[tuple[int, str]] = ()


class Close(Request[None], kind=2):
    session: int


class Extend(Request[None], kind=3):
    session: int
    last: bool  # Whether the nodes in the one array complete the graph.


class Prepared(NamedTuple):
    plan: PlanId
    missing: Sequence[bytes]  # The digests of the constants to upload.
    one_shots: Sequence[tuple[int, str]]  # (node id, task)
    locations: Sequence[tuple[int, str]]  # (node id of a variable, device)
    parts: StepParts | None  # For a sharded plan.


class Prepare(Request[Prepared], kind=4):
    """If the key names a program, the one array holds its nodes."""

    session: int
    key: PlanKey
    shapes: placement.FeedShapes


class TaskPlans(NamedTuple):
    arrays: Arrays  # Each task's encoded plan.
    offsets: Mapping[str, float]  # What to add to each task's clock to get the master's.


class Describe(Request[TaskPlans], kind=6):
    session: int
    key: PlanKey
    shapes: placement.FeedShapes


class Clocks(Request[TaskPlans | None], kind=11):
    plan: PlanId  # If it is gone, the result is None.
    with_plans: bool


class Explain(Request[placement.Preview], kind=10):
    session: int
    signature: Signature
    shapes: placement.FeedShapes
    profile: placement.Profile
    stored: Sequence[StoredFeed] = ()


class ListDevices(Request[Sequence[str]], kind=7):
    session: int | None = None


class IsIsolated(Request[bool], kind=48):
    """Whether the session has variables of its own, which a cluster can insist on."""

    session: int


class OpenSteps(Request[Sequence[StepId]], kind=14):
    """List the session's steps that are running."""

    session: int


class LeaseTerms(NamedTuple):
    """A client starts each step at the entry task, and hears of its end from the exit task."""

    first_step: StepId
    entry: str
    entry_address: Address
    exit: str
    exit_address: Address
    feeds: Sequence[int]  # The step's feeds that go with its start.
    origin: tuple[str, int] | None  # Where the master sees the client's connection come from.


class TakeLease(Request[LeaseTerms | None], kind=16):
    """Ask to run the plan's steps without the master. The lease ends with this connection.

    If the master ends it, `Revoked` comes, and then the error once every task has stopped.
    """

    plan: PlanId


class EndLease(TypedMessage, kind=18):
    """Its step was revoked, or has timed out, or the client has lost its connection to a task."""

    lease: StepId
    lost: tuple[str, str] | None = None  # (task, cause)


class Revoked(TypedMessage, kind=27):
    """Master to client: start no more steps under this connection's lease."""


class Attach(TypedMessage, kind=45):
    """The first message from a client to a task. It gets an `Answer`, or the task hangs up."""

    plan: PlanId
    lease: StepId


class Process(NamedTuple):
    """The master or a task. One that is down has the address and pid that it last had."""

    name: str
    address: Address | None
    pid: int | None
    up: bool
    restarts: int | None
    counts: Mapping[str, int]


class Status(Request[Sequence[Process]], kind=9):
    with_counts: bool = False


# Client to master, and from there to workers.
class Upload(Request[None], kind=5):
    """Store the one array, which is a large constant's elements from `start` on."""

    plan: PlanId
    digest: bytes
    shape: placement.Dims
    start: int
    last: bool


class Reset(Request[None], kind=8):
    containers: Sequence[str]


class Clock(Request[float], kind=12):
    """Get the receiver's `time.perf_counter`."""


class HeldVariable(NamedTuple):
    name: str
    task: str
    container: str
    dtype: str
    shape: placement.Dims
    nbytes: int
    # For a part of a sharded variable, a name that `Variables` takes for that part alone.
    part: str | None
    # When the step that last assigned it was planned.
    planned_ns: int


class Variables(Request[Sequence[HeldVariable]], kind=13):
    session: int | None  # Whose own variables count too.
    names: Sequence[str] | None = None
    free: bool = False
    shared: bool = True  # The master clears it for an isolated session.
    container: str | None = None


class FreeArrays(Request[None], kind=15):
    session: int
    keys: Sequence[int]
    abandoned: Sequence[int]  # Those of a step that may still be running.
    trims: bool  # Whether to give the memory back to the system.


# Worker to master, and from there to a client. A negative kind is a notice ahead of the reply.
class Printed(TypedMessage, kind=-1):
    session: int
    stream: str
    text: str


class Warned(TypedMessage, kind=-2):
    text: str


# Worker to master.
class Join(TypedMessage, kind=20):
    task: str
    pid: int
    address: Address | None
    traits: placement.TaskTraits
    incarnation: int
    known_restarts: int
    variables: Sequence[VariableLocation]  # Those that it holds, and those that it has heard of.


class StepFailed(TypedMessage, kind=22):
    step: StepId
    error: ErrorRecord


class PeerLost(TypedMessage, kind=24):
    peer: str
    cause: str | None


class Holds(TypedMessage, kind=25):
    session: int
    one_shots: Sequence[int]  # The node ids of the one-shot iterators that it has on the task.


# Master to worker.
class Joined(TypedMessage, kind=29):
    master_incarnation: int
    restarts: int
    sessions: Sequence[tuple[int, Sequence[int]]]  # What `Holds` said of each open session.


class Assigned(TypedMessage, kind=36):
    """Copies of variables that other tasks hold too. Only one may outlast the master."""

    locations: Sequence[VariableLocation]


class DropPlan(TypedMessage, kind=31):
    plan: PlanId


class DropSession(TypedMessage, kind=32):
    session: int


class Register(Request[Sequence[bytes]], kind=33):
    """Compile the task plan in the one array. The result is the digests of missing constants."""

    plan: PlanId
    planned_ns: int
    session: int
    settings: SessionSettings
    peers: Mapping[str, tuple[str, int] | None]
    traced: bool
    branch: Branch | None = None  # If the plan has too many tasks for the master to start.


class Grant(Request[None], kind=38):
    """Serve the steps of a lease."""

    plan: PlanId
    lease: StepId
    branch: Branch
    peers: Mapping[str, tuple[str, int] | None]


class Revoke(Request[None], kind=39):
    """Abort the steps of a lease, and start no more."""

    plan: PlanId
    lease: StepId


class Progress(Request[tuple[StepId, StepId]], kind=46):
    """Get the last step of the plan's lease that the task began, and the last that it reported."""

    plan: PlanId


class Abort(Request[None], kind=35):
    step: StepId
    horizon: StepId  # Every step below it has ended, but for those that are still open.
    still_open: Sequence[StepId]


class Count(Request[Mapping[str, int]], kind=37):
    """Count what the task holds."""


# Worker to worker. The answer to `Pull` or `Apply` has only arrays, and none at a stream's end.
class Streams(TypedMessage, kind=41):
    """The first message of a link that serves input pipelines, in place of tensors."""


class OpenFifo(TypedMessage, kind=47):
    """The only message of a link whose socket then serves a FIFO from `task`."""

    task: str
    share: bool  # Whether it is for the sessions that may use shared memory.


class Pull(Request[None], kind=42):
    export: int
    stream: int
    share: bool


class Apply(Request[None], kind=43):
    """Run the node in the first array on exported variables, and on the other arrays."""

    exports: Sequence[int]
    share: bool


class EndStream(TypedMessage, kind=44):
    stream: int


def node_error(
    kind: type[errors.OpError], node_id: int, message: str, remedy: str | None = None
) -> errors.OpError:
    """An error that blames a node of the user's graph. The session adds the user's line."""
    error = kind(message=message, remedy=remedy)
    error._node_id = node_id
    return error

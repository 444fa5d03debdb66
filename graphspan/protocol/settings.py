"""What a master and its workers are told about a session, and about each other."""

import functools
import getpass
import os
import socket
from collections.abc import Collection, Sequence
from typing import NamedTuple

from graphspan._wording import clipped, one_line
from graphspan.graph.device_spec import DeviceSpec
from graphspan.graph.node import Ref
from graphspan.protocol.parts import StoredFeed
from graphspan.protocol.placement import FeedShapes, Goal, Profile


class Optimizations(NamedTuple):
    """The rewrites that the master applies to each step's graph."""

    merge_duplicates: bool = False
    fold_constants: bool = False
    max_folded_bytes: int = 10 << 20
    simplify_arithmetic: bool = False
    simplify_shapes: bool = False
    simplify_dependencies: bool = False
    inline_functions: bool = False


class Client(NamedTuple):
    """Who a client says it is. Any holder of the token can claim to be anyone."""

    user: str = ""
    host: str = ""
    pid: int = 0

    @classmethod
    def here(cls) -> "Client":
        """This process."""
        try:
            user = getpass.getuser()
        except (KeyError, OSError):  # A container may run under an id that has no name.
            user = str(os.getuid())
        return cls(one_line(user), one_line(socket.gethostname()), os.getpid())

    def __str__(self) -> str:
        return clipped(one_line(f"{self.user}@{self.host}"))


class SessionSettings(NamedTuple):
    """The part of a `ConfigProto` that acts outside the client."""

    isolate: bool = False
    share_memory: bool = True
    soft_placement: bool = False
    place_pruned_graph: bool = False
    device_filters: tuple[str, ...] = ()
    bfloat16: bool = False
    schedule_recvs: bool = False
    optimizations: Optimizations = Optimizations()
    # In place of the cluster's.
    default_task: str = ""
    auto_placement: Goal | None = None
    # A `global_jit_level`, with DEFAULT resolved: 0 for none, 1 or 2.
    jit_level: int = 0
    client: Client = Client()


class Signature(NamedTuple):
    """One signature. `targets` are nodes that run for their effect. No fetch is also fed."""

    feeds: tuple[Ref, ...]
    fetches: tuple[Ref, ...]
    targets: tuple[int, ...]


class PlanKey(NamedTuple):
    """A signature, and which variant of its plan."""

    signature: Signature
    traced: bool
    costs: Profile
    # A sharded plan serves only for feeds of these shapes.
    shapes: FeedShapes | None = None
    # The feeds that are the values of Arrays.
    stored: Sequence[StoredFeed] = ()
    # Unless it is 0, it numbers a graph of Array work, which takes the place of the session's.
    program: int = 0


def task_name(job: str, index: int) -> str:
    """The name by which users, errors and messages know a task."""
    return f"/job:{job}/task:{index}"


def job_of(task: str) -> str:
    """The reverse of `task_name`, for the job."""
    return task.removeprefix("/job:").partition("/")[0]


def default_task(tasks: Collection[str]) -> str:
    """The task for nodes that name none: task 0 of `worker`, or else of the first job."""
    preferred = task_name("worker", 0)
    return preferred if preferred in tasks else next(iter(tasks))


@functools.lru_cache(4096)
def task_of(device: str) -> str:
    """The name of the task that owns a fully named device."""
    spec = DeviceSpec.from_string(device)
    assert spec.job is not None and spec.task is not None
    return task_name(spec.job, spec.task)


def is_cpu(device: str) -> bool:
    """Whether a fully named device is a CPU."""
    return "/device:CPU:" in device


def device_name(task: str, device_type: str, index: int) -> str:
    """The full name of one of a task's devices."""
    spec = DeviceSpec.from_string(task)
    return spec.replace(replica=0, device_type=device_type, device_index=index).to_string()

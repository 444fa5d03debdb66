"""What a launcher is asked, what it tells the actors, and what it answers."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from graphspan.cluster.spec.jobs import TaskSpec
from graphspan.cluster.spec.settings import ClusterSettings
from graphspan.wire.address import Address
from graphspan.wire.auth.certificates import Tls

# The second line of a launcher's input, if the cluster is to stay.
DETACH = "detach\n"


class Crashed(Exception):
    """A process ended while the cluster was starting. Only its log can say why."""


class Caller(NamedTuple):
    """What the actors of a local cluster take over from the process that started it."""

    home: str
    import_path: list[str]


class Setup(NamedTuple):
    """What all the actors of a cluster are told."""

    token: str
    # Where the master listens, and where the tasks dial it.
    bind: str
    master: Address
    worker_ports: Sequence[int]
    heartbeat_timeout_s: float
    allow_py_func: bool
    op_modules: Sequence[str]
    caller: Caller | None
    tls: Tls | None
    # What tells its metrics from another cluster's.
    label: str
    timeout_s: float
    isolate_sessions: bool
    session_memory_limit: int | None

    def __repr__(self) -> str:
        return f"Setup(master={self.master})"  # Without the token.


@dataclasses.dataclass(frozen=True)
class Request:
    """The first line of a launcher's input."""

    action: Literal["start", "find", "remove"] = "start"
    # The address of a running Ray, or None for a private one.
    ray: str | None = None
    # On a running Ray, a cluster with a name outlives its launcher.
    name: str | None = None
    tasks: Sequence[TaskSpec] = ()
    settings: ClusterSettings = dataclasses.field(default_factory=ClusterSettings)
    token: str = dataclasses.field(default="", repr=False)
    # The runtime environment of the Ray job that the caller is part of.
    inherited_env: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    # For a private Ray.
    caller: Caller | None = None
    host_gpus: int = 0
    # Remove the cluster only if it has this `Started.claim`.
    claim: str | None = None
    # What comes of `settings.tls` and the caller's environment.
    tls: Tls | None = None

    @property
    def description(self) -> dict[str, Any]:
        """What tells this cluster from another, as it comes back from JSON."""
        # Threads depend on the host, and the timeout only matters to the start.
        tasks = [task._replace(threads=0)._asdict() for task in self.tasks]
        fields = {"jobs": tasks, **vars(self.settings)}
        del fields["timeout_s"]
        return dict(json.loads(json.dumps(fields)))

    def setup(self, bind: str, master: Address) -> Setup:
        """For the actors, once the master has a place."""
        settings = self.settings
        return Setup(
            self.token,
            bind,
            master,
            settings.ports_for_workers(),
            settings.heartbeat_timeout_s,
            settings.allow_py_func,
            settings.op_module_names(),
            self.caller,
            self.tls,
            self.name or settings.target(master),
            settings.timeout_s,
            settings.isolate_sessions,
            None if (limit := settings.session_memory_limit) is None else int(limit),
        )

    def to_json(self) -> str:
        """One line."""
        return json.dumps(vars(self) | {"settings": vars(self.settings)})

    @classmethod
    def from_json(cls, line: bytes) -> "Request":
        """The reverse of `to_json`."""
        fields = json.loads(line)
        fields["tasks"] = [TaskSpec(*task) for task in fields["tasks"]]
        fields["settings"] = ClusterSettings(**fields["settings"])
        fields["caller"] = fields["caller"] and Caller(*fields["caller"])
        fields["tls"] = fields["tls"] and Tls(*fields["tls"])
        return cls(**fields)


class Started(NamedTuple):
    """A running cluster."""

    target: str
    # Where the master is reached from inside the cluster, which the target need not say.
    master: Address
    # The address of its Ray, or None for a private one.
    ray: str | None
    description: Mapping[str, Any]
    # It was running before the request.
    existed: bool = False
    # On a running Ray, what tells it from any earlier or later cluster of its name.
    claim: str | None = None

    @property
    def addresses(self) -> set[Address]:
        """All that its master is dialled by."""
        return {self.master, Address.from_target(self.target)}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Started":
        """From the result of `_asdict`, after it has been through JSON."""
        return cls(**{**fields, "master": Address(*fields["master"])})

"""`LocalCluster` and `Cluster`: clusters that last as long as their object."""

import collections
import dataclasses
import html
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from graphspan import errors
from graphspan.cluster import admin, status
from graphspan.cluster.launch.launching import Launcher
from graphspan.cluster.launch.preflight import start_request
from graphspan.cluster.spec.changes import job_differences
from graphspan.cluster.spec.jobs import JobSpec, job_specs, task_specs
from graphspan.cluster.spec.request import Request
from graphspan.cluster.spec.settings import ClusterSettings, OpModule, checked_ray_address
from graphspan.cluster.status import TaskInfo
from graphspan.protocol.inventory import VariableInfo, cluster_variables
from graphspan.protocol.settings import job_of
from graphspan.wire.address import Address
from graphspan.wire.auth.tls_choice import TlsSetting
from graphspan.wire.transports.heartbeat import DEFAULT_TIMEOUT_S


class _OwnedCluster:
    def __init__(self, request: Request) -> None:
        self._jobs: Mapping[str, int] = collections.Counter(job_of(t.name) for t in request.tasks)
        launcher = Launcher()
        self._finalizer = weakref.finalize(self, launcher.stop)
        try:
            self._started = launcher.start(request)
        except BaseException:
            self.close()
            raise

    @property
    def target(self) -> str:
        """What to pass to `Session`."""
        return self._started.target

    @property
    def master_pid(self) -> int:
        """The master's process id. Raises UnavailableError while it is down."""
        return status.master_pid(self._master())

    def tasks(self) -> list[TaskInfo]:
        """Every task, as the master sees it now."""
        return status.list_tasks(self._master())

    def variables(self) -> list[VariableInfo]:
        """The shared variables that the tasks hold, with their bytes, largest first."""
        return cluster_variables(str(self._master()))

    def free_variables(self, names: Iterable[Any] | None = None) -> list[VariableInfo]:
        """Free these shared variables, or all, and return those that were freed.

        `names` are variables or their names. Each must be initialised again before its next use.
        """
        return cluster_variables(str(self._master()), names, free=True)

    def resize(
        self,
        jobs: Mapping[str, int | JobSpec],
        *,
        force: bool = False,
        timeout_s: float | None = None,
    ) -> None:
        """Add or remove tasks, as in `resize({"worker": 4})`. Other jobs stay as they are.

        Sessions stay open, and steps on the other tasks go on. A job loses its last tasks first.
        If it fails, or is interrupted before the new tasks are up, nothing has changed.

        force: remove tasks even if they hold variables or Arrays, which are then lost.
        timeout_s: how long Ray may take to provide resources; by default the cluster's own.

        Raises FailedPreconditionError if data would be lost, ResourceExhaustedError at the
        timeout, and InvalidArgumentError for any other change than of a job's number of tasks.
        """
        master = self._master()
        given = {job: spec for job, spec in job_specs(jobs).items() if spec is jobs[job]}
        specs = {job: dataclasses.replace(spec, tasks=1) for job, spec in given.items()}
        wanted = Request(tasks=task_specs(specs, 1) if specs else ()).description
        if changes := job_differences(self._started.description, wanted, partial=True):
            raise errors.InvalidArgumentError(
                message=f"a resize only changes how many tasks a job has, but {'; '.join(changes)}"
            )
        self._jobs = admin.resize(master, jobs, force, timeout_s)

    def _master(self) -> Address:
        if not self._finalizer.alive:
            raise RuntimeError(f"this {type(self).__name__} is closed")
        return self._started.master

    def close(self) -> None:
        """Stop every process of the cluster. Its variables are lost. Safe to call twice."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        jobs = ", ".join(f"{count} {job}" for job, count in self._jobs.items())
        place = self.target if self._finalizer.alive else "closed"
        return f"<{type(self).__name__} {place}: {jobs}>"

    def _repr_html_(self) -> str:
        title = repr(self)[1:-1]
        if not self._finalizer.alive:
            return f"<p>{html.escape(title)}</p>"
        try:
            return status.html_table(title, status.fetch_status(self._master()))
        except errors.OpError as error:
            return f"<p>{html.escape(title)}</p><p>{html.escape(str(error))}</p>"


class LocalCluster(_OwnedCluster):
    """Starts a master and the tasks of `jobs`, such as `{"ps": 1, "worker": 2}`, on this host.

    A job is a number of tasks or a `JobSpec`. The cluster ends, leaving nothing behind, at `close`,
    at the end of a `with` block, when this object is dropped, or when this process dies.

    It has a Ray of its own, and listens only on loopback unless `bind` says otherwise. The settings
    are those of `Cluster`.
    """

    def __init__(
        self,
        jobs: Mapping[str, int | JobSpec],
        *,
        bind: str | None = None,
        port: int | None = None,
        advertise: str | None = None,
        worker_ports: Sequence[int] | str | None = None,
        heartbeat_timeout_s: float = DEFAULT_TIMEOUT_S,
        allow_py_func: bool = True,
        op_modules: Sequence[OpModule] = (),
        runtime_env: Mapping[str, Any] | None = None,
        tls: TlsSetting = None,
        isolate_sessions: bool = False,
        session_memory_limit: int | str | None = None,
    ) -> None:
        settings = ClusterSettings(
            bind=bind,
            port=port,
            advertise=advertise,
            worker_ports=worker_ports,
            heartbeat_timeout_s=heartbeat_timeout_s,
            allow_py_func=allow_py_func,
            op_modules=op_modules,
            runtime_env=runtime_env,
            tls=tls,
            isolate_sessions=isolate_sessions,
            session_memory_limit=session_memory_limit,
        )
        super().__init__(start_request(jobs, settings))


class Cluster(_OwnedCluster):
    """Starts a master and the tasks of `jobs` on a running Ray, from one of its nodes.

    It is used, and ends, like a `LocalCluster`. `graphspan up` starts one that stays.

    address: Ray's "host:port". "auto" is the Ray that this process has joined or is a job of, else
        the one on this host. The tasks inherit such a job's runtime environment.
    pack: put the tasks on as few nodes as possible, instead of spreading them.
    timeout_s: how long Ray may take to provide the tasks' resources.
    bind, port: where the master listens; by default on the head's address and a free port.
    advertise: the "host" or "host:port" in `target`, where clients know the head by another.
    worker_ports: the first and the last port that tasks may listen on.
    heartbeat_timeout_s: a frozen or cut-off process fails its steps within this time.
    allow_py_func: let every holder of the token run Python code on the tasks.
    op_modules: modules that call `register_op`. A path is shipped to the nodes; a name must be
        importable there.
    runtime_env: Ray's runtime environment for the master and the tasks.
    tls: encrypt every TCP link, with `{"cert": ..., "key": ..., "ca": ...}`: the paths of PEM files
        on every node. By default, those of GRAPHSPAN_TLS_* or of Ray's TLS variables, if any.
    isolate_sessions: let no session share variables, as if each set `isolate_session_state`.
    session_memory_limit: the size of the tensors that one session may hold on each task.

    Raises ResourceExhaustedError at the timeout, FailedPreconditionError if a node has another
    graphspan or none, and UnavailableError if there is no such Ray. Nothing then stays reserved.
    """

    def __init__(
        self,
        jobs: Mapping[str, int | JobSpec],
        address: str = "auto",
        *,
        pack: bool = False,
        timeout_s: float = 60.0,
        bind: str | None = None,
        port: int | None = None,
        advertise: str | None = None,
        worker_ports: Sequence[int] | str | None = None,
        heartbeat_timeout_s: float = DEFAULT_TIMEOUT_S,
        allow_py_func: bool = False,
        op_modules: Sequence[OpModule] = (),
        runtime_env: Mapping[str, Any] | None = None,
        tls: TlsSetting = None,
        isolate_sessions: bool = False,
        session_memory_limit: int | str | None = None,
    ) -> None:
        settings = ClusterSettings(
            pack=pack,
            timeout_s=timeout_s,
            bind=bind,
            port=port,
            advertise=advertise,
            worker_ports=worker_ports,
            heartbeat_timeout_s=heartbeat_timeout_s,
            allow_py_func=allow_py_func,
            op_modules=op_modules,
            runtime_env=runtime_env,
            tls=tls,
            isolate_sessions=isolate_sessions,
            session_memory_limit=session_memory_limit,
        )
        super().__init__(start_request(jobs, settings, checked_ray_address(address)))

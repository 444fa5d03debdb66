"""`Server`: one client process's place in a cluster that is already running."""

import collections
import contextlib
import os
import time
from collections.abc import Mapping
from typing import Any, Self

from graphspan import errors
from graphspan.cluster.clusters import LocalCluster
from graphspan.graph.device_spec import DeviceSpec
from graphspan.graph.user_code import warn, warn_ignored
from graphspan.protocol.client import split_target
from graphspan.protocol.settings import task_name
from graphspan.train.replicas.cluster_spec import ClusterSpec
from graphspan.train.restarts import processes

_POLL_S = 1.0
# A master that is only restarting is back by then.
_GONE_AFTER_S = 10.0

# As in TensorFlow, a local server lasts as long as the process.
_local_clusters: list[LocalCluster] = []


class Server:
    """Attaches to the running cluster that the environment variable GRAPHSPAN_TARGET names.

    It starts nothing, since the cluster's tasks are processes of their own. `job_name` and
    `task_index` may be left out where the spec has only one. Raises InvalidArgumentError if the
    spec lacks that task, ValueError if the cluster lacks a task of the spec or is not named, and
    UnavailableError if it cannot be reached.
    """

    def __init__(
        self,
        server_or_cluster_def: ClusterSpec | Mapping[str, Any],
        job_name: str | None = None,
        task_index: int | None = None,
        protocol: str | None = None,
        config: Any = None,
        start: bool = True,
    ) -> None:
        spec = ClusterSpec(server_or_cluster_def)
        task = _own_task(spec, job_name, task_index)
        warn_ignored("graphspan has its own transport", protocol=protocol not in (None, "grpc"))
        warn_ignored("give it to the session instead", config=config is not None)
        master = split_target(os.environ.get("GRAPHSPAN_TARGET", "").strip())[0]
        if not master:
            raise ValueError(
                "train.Server attaches to a running cluster, but GRAPHSPAN_TARGET is not set.\n"
                f"  fix:        start a cluster with {_summary(spec)}, by `graphspan up` or "
                "LocalCluster, and set GRAPHSPAN_TARGET to its target."
            )
        _check_against(master, spec)
        self._target = master + task

    @classmethod
    def create_local_server(cls, config: Any = None, start: bool = True) -> Self:
        """Start a cluster of one task, whose sessions share variables. It ends with the process."""
        warn_ignored("give it to the session instead", config=config is not None)
        _local_clusters.append(LocalCluster({"localhost": 1}))
        server = cls.__new__(cls)
        server._target = _local_clusters[-1].target
        return server

    @property
    def target(self) -> str:
        """What to pass to a session. Nodes that name no task run on this server's."""
        return self._target

    def start(self) -> None:
        """Return at once: the task is running already."""

    def join(self) -> None:
        """Block until the cluster has been shut down. The task does not depend on this process."""
        last_seen = time.monotonic()
        while time.monotonic() - last_seen < _GONE_AFTER_S:
            time.sleep(_POLL_S)
            with contextlib.suppress(errors.OpError):
                processes(self._target)
                last_seen = time.monotonic()


def _own_task(spec: ClusterSpec, job: str | None, index: int | None) -> str:
    if job is None:
        if len(spec.jobs) != 1:
            raise ValueError(f"pass job_name, one of {spec.jobs}")
        [job] = spec.jobs
    indices = spec.task_indices(job) if job in spec.jobs else []
    if index is None and indices:
        if len(indices) > 1:
            raise ValueError(f"pass task_index, one of {indices}")
        [index] = indices
    if index is None or index not in indices:
        raise errors.InvalidArgumentError(
            message=f"the ClusterSpec has no task {index!r} in a job {job!r}: it has "
            f"{_summary(spec)}.",
            remedy="check job_name and task_index.",
        )
    return task_name(job, index)


def _check_against(master: str, spec: ClusterSpec) -> None:
    running = [task.name for task in processes(master)[1:]]
    counts = collections.Counter(DeviceSpec.from_string(name).job for name in running)
    wanted = (task_name(job, index) for job in spec.jobs for index in spec.task_indices(job))
    if missing := [name for name in wanted if name not in running]:
        raise ValueError(
            f"the ClusterSpec does not match the cluster at {master}, which has {dict(counts)} and "
            f"so lacks {', '.join(missing)}.\n"
            f"  fix:        change the spec, or start a cluster with {_summary(spec)}."
        )
    for job, tasks in spec.as_dict().items():
        if isinstance(tasks, list) and len(tasks) < counts[job]:
            warn(f"the ClusterSpec uses {len(tasks)} of the {counts[job]} tasks of {job!r}")


def _summary(spec: ClusterSpec) -> dict[str, int]:
    return {job: len(spec.job_tasks(job)) for job in spec.jobs}

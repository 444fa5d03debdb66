"""A device function that deals variables out to parameter servers."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sized
from typing import Any

from graphspan.graph.device_spec import DeviceSpec
from graphspan.graph.tensor import Operation
from graphspan.ops.state.variable_ops import VariableOp
from graphspan.train.replicas.cluster_spec import ClusterSpec


def replica_device_setter(
    ps_tasks: int = 0,
    ps_device: str = "/job:ps",
    worker_device: str = "/job:worker",
    merge_devices: bool = True,
    cluster: ClusterSpec | Mapping[str, Any] | None = None,
    ps_ops: Collection[str] | None = None,
    ps_strategy: Callable[[Operation], int] | None = None,
) -> Callable[[Operation], str] | None:
    """Return a function for `device` that puts variables on `ps_device`, the rest on the worker.

    Variables, or the op types in `ps_ops`, go to the `ps_tasks` tasks in turn, or to the task that
    `ps_strategy(operation)` returns. `cluster` gives the number of tasks instead: a `ClusterSpec`,
    or a dict that it or `LocalCluster` takes. Inner device scopes override single fields, or
    everything if `merge_devices` is False. With no such tasks the result is None.
    """
    ps_spec = DeviceSpec.from_string(ps_device or "")
    worker_spec = DeviceSpec.from_string(worker_device or "")
    if cluster is not None:
        ps_tasks = _count_tasks(cluster, ps_spec.job)
    if not isinstance(ps_tasks, int) or ps_tasks < 0:
        raise ValueError(f"ps_tasks must be a number of tasks; got {ps_tasks!r}")
    if ps_strategy is not None and not callable(ps_strategy):
        raise TypeError(f"ps_strategy must be a function of an operation; got {ps_strategy!r}")
    if ps_tasks == 0:
        return None
    ps_types = {VariableOp.type} if ps_ops is None else set(ps_ops)
    turns = itertools.cycle(range(ps_tasks))

    def choose_device(operation: Operation) -> str:
        if operation.device and not merge_devices:
            return operation.device
        requested = DeviceSpec.from_string(operation.device)
        on_ps = bool(ps_device) and operation.type in ps_types
        default = ps_spec if on_ps else worker_spec
        if on_ps and ps_spec.job and requested.job in (None, ps_spec.job):
            task = next(turns) if ps_strategy is None else ps_strategy(operation)
            default = ps_spec.replace(task=task)
        return default.make_merged_spec(requested).to_string()

    return choose_device


def _count_tasks(cluster: ClusterSpec | Mapping[str, Any], job: str | None) -> Any:
    if isinstance(cluster, ClusterSpec):
        cluster = cluster.as_dict()
    if not isinstance(cluster, Mapping):
        raise TypeError(f"cluster must be a ClusterSpec, or a dict of jobs; got {cluster!r}")
    tasks = cluster.get(job or "") or 0
    return len(tasks) if isinstance(tasks, Sized) else getattr(tasks, "tasks", tasks)

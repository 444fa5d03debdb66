"""Describing the jobs of a cluster."""

import dataclasses
import math
import numbers
import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from graphspan.cluster.spec.sizes import parse_size
from graphspan.graph.device_spec import DeviceSpec
from graphspan.protocol.settings import device_name, task_name
from graphspan.worker.gpu.driver.spec import task_gpus

_MIB = 1 << 20


@dataclasses.dataclass(frozen=True)
class JobSpec:
    """A job: a number of like tasks, each a process.

    cpus: the threads that one task's kernels may use; by default an even share of the host.
        A `Cluster` reserves this many of Ray's CPUs for each task, and one by default.
    gpus: the GPUs that each task reserves: a whole number, or a fraction of one and of its memory.
    cpu_devices: each task's logical CPU devices, which compute in parallel.
    gpu_memory_limits: splits each of a task's GPUs into logical ones of these sizes. A number
        too small to be bytes (under 2**20) is MiB, as in `LogicalDeviceConfiguration`.
    memory_limit: the size of the tensors that one task may hold.
    resources: custom Ray resources that each task reserves.

    A size is a number of bytes, or text such as "2GB", "2 GiB" or "2g".
    """

    tasks: int = 1
    cpus: int | None = None
    gpus: float = 0
    cpu_devices: int = 1
    gpu_memory_limits: Sequence[int | str] | None = None
    memory_limit: int | str | None = None
    resources: Mapping[str, float] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in JOB_FIELDS:
            object.__setattr__(self, name, checked_field(name, getattr(self, name)))
        task_gpus(self.gpus, _gpu_limits(self.gpu_memory_limits or ()))


def checked_field(name: str, value: Any) -> Any:
    """Return the plain form of one of `JobSpec`'s fields. Raises TypeError or ValueError."""
    if value is None and name in ("cpus", "gpu_memory_limits", "memory_limit"):
        return None
    try:
        return JOB_FIELDS[name](value)
    except (TypeError, ValueError) as error:
        raise type(error)(f"a job's {name}: {error}") from None


def _count(value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"must be a whole number; got {value!r}")
    if value < 1:
        raise ValueError(f"must be at least 1; got {value}")
    return operator.index(value)


def _amount(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"must be a number; got {value!r}")
    amount = float(value)
    if not 0 <= amount < math.inf or (amount > 1 and not amount.is_integer()):
        raise ValueError(f"must be a whole number, or a fraction between 0 and 1; got {value}")
    return int(amount) if amount.is_integer() else amount


def size_limit(value: Any) -> int:
    """Its bytes. Raises TypeError or ValueError."""
    if (size := parse_size(value)) < 1:
        raise ValueError(f"must be more than 0 bytes; got {value!r}")
    return size


def _gpu_limits(value: Any) -> tuple[int, ...]:
    if isinstance(value, str) or not isinstance(value, Sequence):
        raise TypeError(f"must be a list of sizes, such as ['2GB', '2GB']; got {value!r}")
    return tuple(map(_gpu_limit, value))


def _gpu_limit(value: Any) -> int:
    if (size := size_limit(value)) >= _MIB:
        return size
    if not str(value).rstrip()[-1].isdigit():
        raise ValueError(f"each must be 1 MiB or more; got {value!r}")
    return size * _MIB


def _resources(value: Any) -> dict[str, float]:
    if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in value):
        raise TypeError(f"must map names to amounts, as {{'ssd': 1}} does; got {value!r}")
    for name, field in (("CPU", "cpus"), ("GPU", "gpus"), ("memory", "memory_limit")):
        if name in value:
            raise ValueError(f"{name!r} is not a custom resource; use {field}")
    return {name: _amount(amount) for name, amount in value.items()}


JOB_FIELDS = {
    "tasks": _count,
    "cpus": _count,
    "gpus": _amount,
    "cpu_devices": _count,
    "gpu_memory_limits": _gpu_limits,
    "memory_limit": size_limit,
    "resources": _resources,
}


class TaskSpec(NamedTuple):
    """What one worker is started with. Sizes are bytes. `devices` has the CPUs, then the GPUs."""

    name: str
    devices: list[str]
    threads: int
    resources: dict[str, float]
    gpus: float = 0
    gpu_memory_limits: Sequence[int] = ()
    memory_limit: int | None = None
    cpus: int | None = None  # As asked for. `threads` is what the task gets.


def job_specs(jobs: Mapping[str, int | JobSpec]) -> dict[str, JobSpec]:
    """Check `jobs`, and spell out each count. Raises TypeError or ValueError."""
    if not isinstance(jobs, Mapping) or not jobs:
        kind = ValueError if isinstance(jobs, Mapping) else TypeError
        raise kind(
            f"jobs must name at least one job, as {{'ps': 1, 'worker': 2}} does; got {jobs!r}"
        )
    specs = {}
    for job, spec in jobs.items():
        if not isinstance(job, str) or not re.fullmatch(r"[A-Za-z][\w-]*", job):
            raise ValueError(f"a job's name is a letter, then letters, digits, _ or -; got {job!r}")
        specs[job] = spec if isinstance(spec, JobSpec) else JobSpec(tasks=spec)
    return specs


def task_specs(jobs: Mapping[str, int | JobSpec], cores: int) -> list[TaskSpec]:
    """The tasks of `jobs` on one host. Raises TypeError or ValueError."""
    specs = job_specs(jobs)
    share = max(1, cores // sum(spec.tasks for spec in specs.values()))
    return [
        _task_spec(task_name(job, index), spec, share)
        for job, spec in specs.items()
        for index in range(spec.tasks)
    ]


def renamed(task: TaskSpec, name: str) -> TaskSpec:
    """Another task of the same job."""
    specs = map(DeviceSpec.from_string, task.devices)
    devices = [device_name(name, str(own.device_type), own.device_index or 0) for own in specs]
    return task._replace(name=name, devices=devices)


def _task_spec(name: str, job: JobSpec, share: int) -> TaskSpec:
    limits = _gpu_limits(job.gpu_memory_limits or ())
    counts = {"CPU": job.cpu_devices, "GPU": len(task_gpus(job.gpus, limits))}
    return TaskSpec(
        name,
        [device_name(name, kind, n) for kind, count in counts.items() for n in range(count)],
        job.cpus or share,
        {resource: amount for resource, amount in job.resources.items() if amount},
        job.gpus,
        limits,
        None if job.memory_limit is None else parse_size(job.memory_limit),
        job.cpus,
    )

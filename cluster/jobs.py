"""Describing the jobs of a cluster."""

import dataclasses
import operator
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphspan.protocol.settings import device_name, task_name


@dataclasses.dataclass(frozen=True)
class JobSpec:
    """A job: a number of like tasks, each a process.

    cpus: the threads that one task's kernels may use; by default an even share of the host.
    cpu_devices: each task's logical CPU devices, which compute in parallel.
    resources: custom Ray resources that each task reserves.

    `gpus`, `gpu_memory_limits` and `memory_limit` are not supported yet, and warn.
    """

    tasks: int = 1
    cpus: int | None = None
    gpus: float = 0
    cpu_devices: int = 1
    gpu_memory_limits: Sequence[int] | None = None
    memory_limit: int | None = None
    resources: Mapping[str, float] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("tasks", "cpu_devices", *["cpus"] * (self.cpus is not None)):
            value = getattr(self, name)
            if isinstance(value, bool) or not hasattr(value, "__index__"):
                raise TypeError(f"a job's {name} must be a whole number; got {value!r}")
            if value < 1:
                raise ValueError(f"a job's {name} must be at least 1; got {value}")
        for name in ("gpus", "gpu_memory_limits", "memory_limit"):
            if getattr(self, name):
                warnings.warn(
                    f"JobSpec.{name} is not supported yet, and has no effect", stacklevel=3
                )


class TaskSpec(NamedTuple):
    """What one worker is started with."""

    name: str
    devices: list[str]
    threads: int
    resources: dict[str, float]


def task_specs(jobs: Mapping[str, int | JobSpec], cores: int) -> list[TaskSpec]:
    """The tasks of `jobs` on one host. Raises TypeError or ValueError."""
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
    share = max(1, cores // sum(spec.tasks for spec in specs.values()))
    return [
        TaskSpec(
            task_name(job, index),
            [device_name(task_name(job, index), "CPU", n) for n in range(spec.cpu_devices)],
            operator.index(spec.cpus or share),
            dict(spec.resources),
        )
        for job, spec in specs.items()
        for index in range(spec.tasks)
    ]

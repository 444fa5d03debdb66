"""`ClusterSpec`: the jobs and tasks that a program expects."""

from collections.abc import Mapping
from typing import Any


class ClusterSpec:
    """Maps each job to the addresses of its tasks: a list, or a dict by task index.

    Only the jobs and the indices matter. Nothing listens at the addresses, or dials them.
    """

    def __init__(self, cluster: "Mapping[str, Any] | ClusterSpec") -> None:
        if isinstance(cluster, ClusterSpec):
            cluster = cluster.as_dict()
        if not isinstance(cluster, Mapping):
            raise TypeError(f"cluster must be a dict from jobs to addresses; got {cluster!r}")
        self._jobs: dict[str, dict[int, str]] = {}
        for job, tasks in cluster.items():
            tasks = dict(enumerate(tasks)) if isinstance(tasks, list | tuple) else tasks
            if not (
                isinstance(job, str)
                and isinstance(tasks, Mapping)
                and all(isinstance(i, int) and isinstance(a, str | bytes) for i, a in tasks.items())
            ):
                raise TypeError(
                    f"the job {job!r} needs a list of addresses, such as ['host:2222'], or a dict "
                    f"from task indices to addresses; got {tasks!r}"
                )
            self._jobs[job] = dict(sorted(tasks.items()))

    @property
    def jobs(self) -> list[str]:
        """The names of the jobs."""
        return list(self._jobs)

    def num_tasks(self, job_name: str) -> int:
        """How many tasks a job has. Raises ValueError for an unknown job."""
        return len(self._tasks(job_name))

    def task_indices(self, job_name: str) -> list[int]:
        """The indices of a job's tasks, in order. Raises ValueError for an unknown job."""
        return list(self._tasks(job_name))

    def task_address(self, job_name: str, task_index: int) -> str:
        """The address that was given for a task. Raises ValueError for an unknown one."""
        if task_index not in self._tasks(job_name):
            raise ValueError(f"the job {job_name!r} has no task {task_index!r}")
        return self._jobs[job_name][task_index]

    def job_tasks(self, job_name: str) -> list[str | None]:
        """A job's addresses by index, with None for a gap. Raises ValueError for an unknown job."""
        tasks = self._tasks(job_name)
        return [tasks.get(index) for index in range(max(tasks, default=-1) + 1)]

    def as_dict(self) -> dict[str, Any]:
        """Each job's addresses: a list, or a dict if its indices have gaps or it has no task."""
        return {
            job: list(tasks.values()) if max(tasks, default=0) == len(tasks) - 1 else dict(tasks)
            for job, tasks in self._jobs.items()
        }

    def as_cluster_def(self) -> "ClusterSpec":
        """A copy, to pass to `Server` or `ClusterSpec` where TensorFlow takes a `ClusterDef`."""
        return ClusterSpec(self)

    def _tasks(self, job_name: str) -> dict[int, str]:
        if job_name not in self._jobs:
            raise ValueError(f"the cluster has no job {job_name!r}; it has {self.jobs}")
        return self._jobs[job_name]

    def __bool__(self) -> bool:
        return bool(self._jobs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ClusterSpec) and self._jobs == other._jobs

    def __repr__(self) -> str:
        return f"ClusterSpec({self.as_dict()})"

"""Where a command works: in its own process, on local workers or on a running cluster."""

import contextlib
from collections.abc import Iterator

from graphspan.cluster import status
from graphspan.cluster.clusters import LocalCluster
from graphspan.cluster.launch import detached, records
from graphspan.cluster.spec.jobs import JobSpec, checked_field
from graphspan.protocol.client import split_target
from graphspan.wire.address import Address


class WorkerChoice:
    """`--target`, `--workers` and `--memory-limit`, checked. Nothing starts before `started`."""

    def __init__(self, target: str | None, workers: int | None, memory_limit: str | None) -> None:
        try:
            self.limit: int | None = checked_field("memory_limit", memory_limit)
        except ValueError as error:
            raise ValueError(f"--memory-limit:{str(error).partition(':')[2]}") from None
        self.target = target if not target or "://" in target else _target_of(target)
        # Only a worker process can be held to a limit.
        self.count = workers or (1 if self.limit and not target else None)
        # The chosen ones of a running cluster; none stands for all.
        self.tasks = _first_tasks(self.target, workers) if self.target and workers else []

    @property
    def distributed(self) -> bool:
        """Whether the work is done outside this process."""
        return bool(self.target or self.count)

    @contextlib.contextmanager
    def started(self) -> Iterator[str]:
        """Yield the target for a session. Local workers end with the block."""
        if self.target or not self.count:
            yield self.target or ""
            return
        jobs = {"worker": JobSpec(self.count, memory_limit=self.limit)}
        with LocalCluster(jobs, allow_py_func=False, tls=False) as cluster:
            yield cluster.target


def _target_of(name: str) -> str:
    if name not in records.names():
        raise ValueError(
            f"--target {name} is neither a cluster that `graphspan up` started from this account, "
            "nor a target such as graphspan://host:7470"
        )
    return detached.find(name, None).target


def _first_tasks(target: str, count: int) -> list[str]:
    """The default task is always among a session's, so it comes first; then other workers."""
    master, default = split_target(target)
    tasks = [task.name for task in status.list_tasks(Address.from_target(master))]
    if count > len(tasks):
        raise ValueError(f"--workers is {count}, but the cluster has only {', '.join(tasks)}")
    tasks.sort(key=lambda name: (name != default, not name.startswith("/job:worker/")))
    return tasks[:count]

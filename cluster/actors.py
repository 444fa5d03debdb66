"""The Ray actors. Ray gives them processes and restarts them; no step calls them."""

import os
from collections.abc import Sequence
from typing import Any

import ray

from graphspan.cluster.jobs import TaskSpec
from graphspan.cluster.servers import WorkerServer, serve_master
from graphspan.wire.address import Address


class _Actor:
    def __init__(self, home: str) -> None:
        os.environ["HOME"] = home  # Ray itself runs under a private one.

    def pid(self) -> int:
        """Returns once the actor has started, or raises what stopped it."""
        return os.getpid()


class MasterActor(_Actor):
    """The master's process."""

    def __init__(self, home: str, address: Address, token: str, tasks: Sequence[TaskSpec]) -> None:
        super().__init__(home)
        serve_master(address, token, tasks)


class WorkerActor(_Actor):
    """One task's process."""

    def __init__(
        self, home: str, master: Address, token: str, task: TaskSpec, allow_py_func: bool
    ) -> None:
        super().__init__(home)
        self._server = WorkerServer(task, master.host, master, token, allow_py_func=allow_py_func)


def start_actors(
    home: str, master: Address, token: str, tasks: Sequence[TaskSpec], *, allow_py_func: bool
) -> list[Any]:
    """Start the master and every task, and return the handles that keep them alive.

    `allow_py_func` lets every holder of the token run code on the tasks. A launcher for a shared
    cluster must pass False unless its user has asked for that.
    """
    # A call that failed may have run, so Ray must not repeat one.
    policy: dict[str, Any] = {"num_cpus": 1, "max_restarts": -1, "max_task_retries": 0}
    actors: list[Any] = [
        ray.remote(MasterActor).options(**policy).remote(home, master, token, tasks)
    ]
    worker = ray.remote(WorkerActor)
    for task in tasks:
        options = worker.options(resources=task.resources, **policy)
        actors.append(options.remote(home, master, token, task, allow_py_func))
    ray.get([actor.pid.remote() for actor in actors])
    return actors

"""The Ray actors. Ray gives them processes and restarts them; no step calls them."""

import os
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import ray

from graphspan.cluster.jobs import TaskSpec
from graphspan.cluster.servers import WorkerServer, serve_master
from graphspan.wire.address import Address


class Caller(NamedTuple):
    """What the actors take over from the process that started the cluster."""

    home: str
    import_path: list[str]


class _Actor:
    def __init__(self, caller: Caller) -> None:
        os.environ["HOME"] = caller.home  # Ray itself runs under a private one.
        # For the modules of a `py_func`. Last, so that none of them hides one that we import.
        sys.path += [entry for entry in caller.import_path if entry not in sys.path]

    def pid(self) -> int:
        """Returns once the actor has started, or raises what stopped it."""
        return os.getpid()


class MasterActor(_Actor):
    """The master's process."""

    def __init__(
        self, caller: Caller, address: Address, token: str, tasks: Sequence[TaskSpec]
    ) -> None:
        super().__init__(caller)
        serve_master(address, token, tasks)


class WorkerActor(_Actor):
    """One task's process."""

    def __init__(
        self, caller: Caller, master: Address, token: str, task: TaskSpec, allow_py_func: bool
    ) -> None:
        super().__init__(caller)
        self._server = WorkerServer(task, master.host, master, token, allow_py_func=allow_py_func)


def start_actors(
    caller: Caller, master: Address, token: str, tasks: Sequence[TaskSpec], *, allow_py_func: bool
) -> list[Any]:
    """Start the master and every task, and return the handles that keep them alive.

    `allow_py_func` lets every holder of the token run code on the tasks. A launcher for a shared
    cluster must pass False unless its user has asked for that.
    """
    # A call that failed may have run, so Ray must not repeat one.
    policy: dict[str, Any] = {"num_cpus": 1, "max_restarts": -1, "max_task_retries": 0}
    actors: list[Any] = [
        ray.remote(MasterActor).options(**policy).remote(caller, master, token, tasks)
    ]
    worker = ray.remote(WorkerActor)
    for task in tasks:
        options = worker.options(num_gpus=task.gpus, resources=task.resources, **policy)
        actors.append(options.remote(caller, master, token, task, allow_py_func))
    ray.get([actor.pid.remote() for actor in actors])
    return actors

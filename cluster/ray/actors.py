"""The Ray actors. Ray gives them processes and restarts them; no step calls them."""

import functools
import importlib
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ray

from graphspan import errors
from graphspan.cluster.servers import WorkerServer, serve_master
from graphspan.cluster.spec.jobs import TaskSpec
from graphspan.cluster.spec.request import Crashed, Setup
from graphspan.cluster.spec.settings import LOOPBACK
from graphspan.ops.catalogue import load_all_ops
from graphspan.wire.address import Address
from graphspan.wire.auth.certificates import check_own
from graphspan.wire.auth.tls_choice import blaming, tls_on_node

_CRASH_POLL_S = 0.5
_MOST_CRASHES = 2


class _Actor:
    def __init__(
        self, setup: Setup, name: str, host: str, gpus: float, serve: Callable[..., Any]
    ) -> None:
        """`host` is what the others dial it by."""
        self._name = name
        self._failure: errors.OpError | None = None
        with warnings.catch_warnings(action="ignore"):  # Ray warns of its own deprecated call.
            restarted = ray.get_runtime_context().was_current_actor_reconstructed
        if not gpus:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Ray leaves them all visible.
        if (caller := setup.caller) is not None:
            os.environ["HOME"] = caller.home  # Ray itself runs under a private one.
            # For the modules of a `py_func`. Last, so that none of them hides one that we import.
            sys.path += [entry for entry in caller.import_path if entry not in sys.path]
        load_all_ops()  # First, so that a name which is taken is blamed on the user's module.
        try:
            for module in setup.op_modules:
                self._import_ops(module)
            if (tls := tls_on_node(setup.tls)) is not None:
                with blaming(f"{name} on {host}", tls):
                    check_own(tls, host)
            self._server = serve(
                heartbeat_timeout_s=setup.heartbeat_timeout_s, restarted=restarted, tls=tls
            )
        except errors.OpError as error:
            if restarted:
                raise
            self._failure = error  # Of what a constructor raises, Ray keeps only a traceback.

    def _import_ops(self, module: str) -> None:
        try:
            importlib.import_module(module)
        except Exception as error:
            cause = "\n" + "".join(traceback.format_exception(error, limit=-1)).rstrip()
            remedy = None
            if isinstance(error, ModuleNotFoundError):
                cause = f"{error}."
                remedy = (
                    "give op_modules the path of the module's file or folder, and name what it "
                    "imports in runtime_env."
                )
            raise errors.FailedPreconditionError(
                message=f"{self._name} cannot import the op module {module!r}: {cause}",
                remedy=remedy,
            ) from None

    def failure(self) -> errors.OpError | None:
        """What kept the actor from starting, if anything did."""
        return self._failure


class MasterActor(_Actor):
    """The master's process."""

    def __init__(self, setup: Setup, tasks: Sequence[TaskSpec], record: Mapping[str, Any]) -> None:
        self._record = record
        address = Address(setup.bind, setup.master.port)
        serve = functools.partial(serve_master, address, setup.token, tasks)
        super().__init__(setup, "the master", setup.master.host, 0, serve)

    def record(self) -> Mapping[str, Any]:
        """What the launcher answered, for another that finds this cluster by its name."""
        return self._record


class WorkerActor(_Actor):
    """One task's process."""

    def __init__(self, setup: Setup, task: TaskSpec) -> None:
        host = LOOPBACK if setup.caller else ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
        serve = functools.partial(
            WorkerServer,
            task,
            host,
            setup.master,
            setup.token,
            ports=[port for port in setup.worker_ports if port != setup.master.port],
            allow_py_func=setup.allow_py_func,
        )
        super().__init__(setup, task.name, host, task.gpus, serve)


def demand(task: TaskSpec) -> dict[str, float]:
    """What a task reserves, under Ray's names."""
    return {"CPU": task.cpus or 1, **({"GPU": task.gpus} if task.gpus else {}), **task.resources}


# A call that failed may have run, so Ray must not repeat one.
_POLICY = {"max_restarts": -1, "max_task_retries": 0}


def create_master(
    setup: Setup, tasks: Sequence[TaskSpec], record: Mapping[str, Any], **options: Any
) -> Any:
    """Return the handle that keeps it alive. `options` are Ray's."""
    master = ray.remote(MasterActor).options(num_cpus=0, **_POLICY, **options)
    return master.remote(setup, tasks, record)


_worker_class: Any = ray.remote(WorkerActor)


def create_worker(setup: Setup, task: TaskSpec, **options: Any) -> Any:
    """Return the handle that keeps it alive. `options` are Ray's."""
    needs = {"num_cpus": task.cpus or 1, "num_gpus": task.gpus, "resources": task.resources}
    return _worker_class.options(**needs, **_POLICY, **options).remote(setup, task)


def wait_until_started(actors: Sequence[Any], tasks: Sequence[TaskSpec]) -> None:
    """Raise the error of the first actor that fails to start. The master's handle comes first."""
    names = ["the master", *(task.name for task in tasks)]
    waiting = {a.failure.remote(): (name, a) for name, a in zip(names, actors, strict=True)}
    while waiting:
        ready, _ = ray.wait(list(waiting), timeout=_CRASH_POLL_S)
        for reply in ready:
            del waiting[reply]
            if (failure := ray.get(reply)) is not None:
                raise failure
        # Ray would restart one that crashes for ever, and not say so.
        for name, actor in () if ready else waiting.values():
            if _restarts(actor) >= _MOST_CRASHES:
                raise Crashed(f"the process of {name} keeps crashing as it starts.")


def _restarts(actor: Any) -> int:
    try:
        from ray._private.state import actors

        return int(actors(actor._actor_id.hex())["NumRestarts"])
    except (ImportError, AttributeError, KeyError):
        return 0  # Ray's public way to ask needs its dashboard.

"""The tasks' actors, and what the master's shares with them.

Ray gives them processes and restarts them; no step calls them.
"""

import contextlib
import functools
import importlib
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import ray

from graphspan import errors
from graphspan.cluster.ray.metrics import Publisher
from graphspan.cluster.servers import WorkerServer
from graphspan.cluster.spec.jobs import TaskSpec
from graphspan.cluster.spec.request import Crashed, Setup
from graphspan.cluster.spec.settings import LOOPBACK
from graphspan.ops.catalogue import load_common_ops
from graphspan.wire.auth.certificates import check_own
from graphspan.wire.auth.tls_choice import blaming, tls_on_node

_CRASH_POLL_S = 0.5
_MOST_CRASHES = 2


class Actor:
    """`serve` starts the process's threads, and returns its `Readings`."""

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
        load_common_ops()  # First, so that a name which is taken is blamed on the user's module.
        try:
            for module in setup.op_modules:
                self._import_ops(module)
            if (tls := tls_on_node(setup.tls)) is not None:
                with blaming(f"{name} on {host}", tls):
                    check_own(tls, host)
            readings = serve(
                heartbeat_timeout_s=setup.heartbeat_timeout_s, restarted=restarted, tls=tls
            )
            Publisher(setup.label).follow(readings)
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


class WorkerActor(Actor):
    """One task's process."""

    def __init__(self, setup: Setup, task: TaskSpec) -> None:
        host = LOOPBACK if setup.caller else ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
        server = functools.partial(
            WorkerServer,
            task,
            host,
            setup.master,
            setup.token,
            ports=[port for port in setup.worker_ports if port != setup.master.port],
            allow_py_func=setup.allow_py_func,
            session_memory_limit=setup.session_memory_limit,
        )
        super().__init__(setup, task.name, host, task.gpus, lambda **own: server(**own).readings)


# A call that failed may have run, so Ray must not repeat one.
POLICY = {"max_restarts": -1, "max_task_retries": 0}


_worker_class: Any = ray.remote(WorkerActor)


def create_worker(setup: Setup, task: TaskSpec, **options: Any) -> Any:
    """Return the handle that keeps it alive. `options` are Ray's."""
    needs = {"num_cpus": task.cpus or 1, "num_gpus": task.gpus, "resources": task.resources}
    return _worker_class.options(name=task.name, **needs | POLICY | options).remote(setup, task)


def kill(names: Iterable[str]) -> None:
    """End for good those of these actors that there are."""
    for name in names:
        with contextlib.suppress(ValueError):
            ray.kill(ray.get_actor(name))


def wait_until_started(
    actors: Mapping[str, Any],
    guard: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext,
) -> None:
    """Raise the error of the first that fails to start. `guard` is entered at each poll."""
    waiting = {actor.failure.remote(): (name, actor) for name, actor in actors.items()}
    while waiting:
        with guard():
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

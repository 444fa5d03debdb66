"""The master's actor, which also starts and ends the tasks of a resize.

Ray's list of named actors is the record of which tasks there are, so it outlasts the master.
During a resize, a key in Ray's store names those of them that do not count: first the new tasks,
and once it is sure to succeed, the ones that are leaving.
"""

import contextlib
import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import ray
from ray.experimental import internal_kv

from graphspan import errors
from graphspan.cluster.ray import actors
from graphspan.cluster.ray.nodes import check_installations, check_reach, live_nodes
from graphspan.cluster.ray.reservations import POLL_S, Reservations, shortage
from graphspan.cluster.servers import Readings, serve_master
from graphspan.cluster.spec.jobs import TaskSpec, renamed
from graphspan.cluster.spec.request import Crashed, Setup
from graphspan.protocol.settings import job_of, task_name
from graphspan.wire.address import Address

# Ray may have to install a runtime environment on a new node.
_START_TIMEOUT_S = 600.0
_GPU_WAIT_S = 2.0


class MasterActor(actors.Actor):
    """The master's process."""

    def __init__(
        self,
        setup: Setup,
        tasks: Sequence[TaskSpec],
        record: Mapping[str, Any],
        reservations: Reservations | None,
    ) -> None:
        self._record = record
        provider = _RayProvider(setup, tasks, reservations)

        def serve(restarted: bool, **common: Any) -> Readings:
            now = (provider.recover() if restarted else None) or tasks
            common |= {"isolate": setup.isolate_sessions, "provider": provider}
            address = Address(setup.bind, setup.master.port)
            return serve_master(address, setup.token, now, restarted=restarted, **common)

        super().__init__(setup, "the master", setup.master.host, 0, serve)

    def record(self) -> Mapping[str, Any]:
        """What the launcher answered, for another that finds this cluster by its name."""
        return self._record


def create_master(
    setup: Setup,
    tasks: Sequence[TaskSpec],
    record: Mapping[str, Any],
    reservations: Reservations | None = None,
    **options: Any,
) -> Any:
    """Return the handle that keeps it alive. A private Ray has no `reservations`."""
    master = ray.remote(MasterActor).options(num_cpus=0, **actors.POLICY, **options)
    return master.remote(setup, tasks, record, reservations)


class _RayProvider:
    """See `Provider`."""

    def __init__(
        self, setup: Setup, tasks: Sequence[TaskSpec], reservations: Reservations | None
    ) -> None:
        self._setup = setup
        self._examples = {job_of(task.name): task for task in tasks}
        self._reservations = reservations
        self._spare_key = f"graphspan-spare-{ray.get_runtime_context().get_actor_id()}"

    def _spec(self, task: str) -> TaskSpec:
        return renamed(self._examples[job_of(task)], task)

    def devices_of(self, task: str) -> Sequence[str]:
        return self._spec(task).devices

    def _members(self) -> list[str]:
        named = {str(name) for name in ray.util.list_named_actors()}
        candidates = (task_name(job, n) for job in self._examples for n in range(len(named)))
        return [name for name in candidates if name in named]

    def recover(self) -> list[TaskSpec]:
        """The tasks that an earlier master left. A resize that it had begun is wound up."""
        spare = (internal_kv._internal_kv_get(self._spare_key) or b"").decode().split()
        members = [name for name in self._members() if name not in spare]
        if spare:
            self.stop(spare)
        return list(map(self._spec, members))

    def start(
        self, tasks: Sequence[str], timeout_s: float | None, cancelled: threading.Event
    ) -> None:
        timeout_s = timeout_s or self._setup.timeout_s
        deadline = time.monotonic() + timeout_s + _START_TIMEOUT_S

        @contextlib.contextmanager
        def guard() -> Iterator[None]:
            if cancelled.is_set():
                raise errors.CancelledError(message="its client has gone")
            if time.monotonic() > deadline:
                raise errors.DeadlineExceededError(message="Ray did not start the tasks in time")
            yield

        specs = list(map(self._spec, tasks))
        self._mark_spare(tasks)
        try:
            if self._reservations is None:
                handles = self._start_here(specs)
            else:
                self._reservations.reserve(specs, timeout_s, guard)
                handles = self._start_on(self._reservations, specs)
            actors.wait_until_started(handles, guard)
        except (Crashed, ray.exceptions.RayError) as error:
            raise errors.UnavailableError(
                message=f"the new tasks did not start: {error}", remedy="see Ray's logs."
            ) from None
        except ValueError as error:
            raise errors.FailedPreconditionError(message=str(error)) from None

    def _start_on(self, reservations: Reservations, tasks: Sequence[TaskSpec]) -> dict[str, Any]:
        nodes, homes = live_nodes(), reservations.homes()
        used = {task.name: node for task in tasks for node in nodes if node.id == homes[task.name]}
        check_reach(self._setup.master, nodes[0], used)
        cores = check_installations(list({node.id: node for node in used.values()}.values()))
        return {
            task.name: self._create(task, scheduling_strategy=reservations.strategy_for(task.name))
            for task in reservations.with_threads(tasks, cores)
        }

    def _start_here(self, tasks: Sequence[TaskSpec]) -> dict[str, Any]:
        """A private Ray has just the CPUs and resources of its first tasks, so these take none."""
        wanted = {task.name: {"GPU": task.gpus} for task in tasks if task.gpus}
        deadline = time.monotonic() + _GPU_WAIT_S
        while wanted and sum(t.gpus for t in tasks) > ray.available_resources().get("GPU", 0):
            if time.monotonic() > deadline:
                raise shortage(wanted, _GPU_WAIT_S)
            time.sleep(POLL_S)
        share = max(1, len(os.sched_getaffinity(0)) // (len(self._members()) + len(tasks)))
        return {
            task.name: self._create(
                task._replace(threads=task.cpus or share), num_cpus=0, resources={}
            )
            for task in tasks
        }

    def _create(self, task: TaskSpec, **options: Any) -> Any:
        # Otherwise it would end with this process. It still ends with its group, or its Ray.
        return actors.create_worker(self._setup, task, lifetime="detached", **options)

    def _mark_spare(self, tasks: Sequence[str]) -> None:
        internal_kv._internal_kv_put(self._spare_key, " ".join(tasks), overwrite=True)

    def commit(self, leaving: Sequence[str]) -> None:
        self._mark_spare(leaving)

    def stop(self, tasks: Sequence[str]) -> None:
        actors.kill(tasks)
        if self._reservations is not None:
            self._reservations.release(keep=set(self._members()) - set(tasks))
        internal_kv._internal_kv_del(self._spare_key)

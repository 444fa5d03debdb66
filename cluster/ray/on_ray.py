"""Putting a cluster on a running Ray, finding it there, and taking it off. Runs in the launcher.

A cluster is a Ray namespace that holds one placement group, with a bundle for each task, and the
master, which is pinned to the head. Ray admits one group of a name, so that is the claim on the
cluster's name.
"""

import collections
import contextlib
import ipaddress
import logging
import socket
import time
import uuid
from collections.abc import Sequence
from typing import Any

import ray
from ray._private.state import available_resources_per_node
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from graphspan import errors
from graphspan.cluster.ray import actors
from graphspan.cluster.ray.nodes import RayNode, check_installations, choose_master_port, live_nodes
from graphspan.cluster.shortage import explain_shortage
from graphspan.cluster.spec.jobs import TaskSpec
from graphspan.cluster.spec.request import Request, Started
from graphspan.cluster.spec.settings import WILDCARD, ClusterSettings
from graphspan.wire.address import Address

_GROUP, _MASTER = "tasks", "master"
_CONNECT_TIMEOUT_S = 10.0
_RELEASE_TIMEOUT_S = 10.0
_POLL_S = 0.05


def connect(request: Request) -> None:
    """Join Ray as a driver in the cluster's namespace. Raises UnavailableError."""
    assert request.ray is not None
    try:
        if request.ray != "auto":
            # Ray itself would keep trying for minutes.
            host, _, port = request.ray.removeprefix("ray://").rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_TIMEOUT_S).close()
        ray.init(
            address=request.ray,
            namespace=f"graphspan-{request.name or uuid.uuid4().hex}",
            runtime_env=request.settings.runtime_env_over(request.inherited_env) or None,
            logging_level=logging.WARNING,
            log_to_driver=False,
        )
    except ray.exceptions.AuthenticationError as error:
        guess = (
            " If you started no Ray here, 'auto' has found the private one of a local cluster; "
            "start yours with `ray start --head`, and give its address."
        )
        raise errors.UnauthenticatedError(
            message=f"Ray at {request.ray!r} wants its own token: {error}"
            + (f"\n  note:      {guess}" if request.ray == "auto" else "")
        ) from None
    except OSError as error:
        raise errors.UnavailableError(
            message=f"cannot reach Ray at {request.ray!r}: {error}",
            remedy="run this on a node of a running Ray (`ray status` shows one), or use "
            "a local cluster.",
        ) from None


def find(timeout_s: float) -> Started | None:
    """The cluster of this name, if there is one. Waits for one that is still starting."""
    deadline = time.monotonic() + timeout_s
    while _group() is not None:
        with contextlib.suppress(ValueError, ray.exceptions.RayError):
            master = ray.get_actor(_MASTER)
            record: Any = ray.get(
                master.record.remote(), timeout=max(1, deadline - time.monotonic())
            )
            return Started.from_json(record)._replace(existed=True)
        if time.monotonic() > deadline:
            raise errors.UnavailableError(
                message="Ray holds a cluster of this name, but its master does not answer. If it "
                "is not still starting, remove it with `graphspan down --ray ADDRESS`."
            )
        time.sleep(_POLL_S)
    return None


def _group() -> PlacementGroup | None:
    try:
        group: PlacementGroup = ray.util.get_placement_group(_GROUP)
    except ValueError:
        return None
    return group


class Deployment:
    """One cluster that this process starts."""

    def __init__(self, request: Request, guard: contextlib.AbstractContextManager[Any]) -> None:
        """`guard` is held while anything is made in Ray, and blocks once the launcher is ending."""
        self._request = request
        self._guard = guard
        self._lifetime = "detached" if request.name else None
        self._claim: str | None = None
        self._handles: list[Any] = []

    def start(self) -> Started:
        """Return once every actor has started. A named cluster that exists is left as it is."""
        request, settings = self._request, self._request.settings
        if request.name and (found := find(settings.timeout_s)):
            return found
        group = self._reserve(request.tasks, settings)
        nodes = live_nodes()
        cores = check_installations(nodes)
        head, bind = nodes[0], settings.bind or nodes[0].host
        port = choose_master_port(head, bind, settings.port)
        master = Address(head.host if bind == WILDCARD else bind, port)
        homes = ray.util.placement_group_table(group)["bundles_to_node_id"]
        task_nodes = [next(n for n in nodes if n.id == homes[i]) for i in range(len(request.tasks))]
        _check_reach(master, head, request.tasks, task_nodes)
        tasks = _share_cores(request.tasks, task_nodes, cores)
        started = Started(
            settings.target(master),
            master,
            ray.get_runtime_context().gcs_address,
            request.description,
            claim=self._claim,
        )
        setup = request.setup(bind, master)
        with self._guard:
            pinned = {"name": _MASTER, "scheduling_strategy": head.pin, "lifetime": self._lifetime}
            self._handles.append(actors.create_master(setup, tasks, started._asdict(), **pinned))
            for index, task in enumerate(tasks):
                bundle = PlacementGroupSchedulingStrategy(group, index)
                options = {"name": task.name, "lifetime": self._lifetime}
                self._handles.append(
                    actors.create_worker(setup, task, scheduling_strategy=bundle, **options)
                )
        actors.wait_until_started(self._handles, tasks)
        return started

    def _reserve(self, tasks: Sequence[TaskSpec], settings: ClusterSettings) -> PlacementGroup:
        demands = {task.name: actors.demand(task) for task in tasks}
        strategy = "PACK" if settings.pack else "SPREAD"
        with self._guard:
            try:
                group: PlacementGroup = ray.util.placement_group(
                    list(demands.values()), strategy, _GROUP, self._lifetime
                )
            except ray.exceptions.RaySystemError:
                if _group() is None:
                    raise
                raise errors.AlreadyExistsError(
                    message="somebody else is starting a cluster of this name on this Ray"
                ) from None
            self._claim = group.id.hex()
        deadline = time.monotonic() + settings.timeout_s
        while ray.util.placement_group_table(group)["state"] != "CREATED":
            if time.monotonic() > deadline:
                free = list(available_resources_per_node().values())  # type: ignore[no-untyped-call]
                lines = explain_shortage(demands, free) or [
                    f"{', '.join(demands)} seem to fit, but Ray has not placed them together"
                ]
                raise errors.ResourceExhaustedError(
                    message=f"Ray could not provide the tasks within {settings.timeout_s:g} s:"
                    + "".join(f"\n  {line}" for line in lines),
                    remedy="ask for less, free or add nodes, or raise the timeout if "
                    "nodes are on their way. Nothing stays reserved.",
                )
            time.sleep(_POLL_S)
        return group

    def undo(self) -> None:
        """Remove whatever `start` has made so far."""
        if self._claim is not None:
            with contextlib.suppress(errors.AlreadyExistsError):
                remove(self._claim)


def _check_reach(
    master: Address, head: RayNode, tasks: Sequence[TaskSpec], homes: Sequence[RayNode]
) -> None:
    with contextlib.suppress(OSError):
        if ipaddress.ip_address(socket.gethostbyname(master.host)).is_loopback:
            for task, node in zip(tasks, homes, strict=True):
                if node.host != head.host:
                    raise ValueError(
                        f"bind: {task.name} is on {node.host}, and could not reach a master that "
                        f"listens only on {master.host}. Leave bind out, or use {WILDCARD}."
                    )


def _share_cores(
    tasks: Sequence[TaskSpec], homes: Sequence[RayNode], cores: dict[str, int]
) -> list[TaskSpec]:
    """Give each task that names no `cpus` an even share of its node, for its kernels."""
    counts = collections.Counter(node.id for node in homes)
    shares = (min(cores[n.id], int(n.resources.get("CPU", 1))) // counts[n.id] for n in homes)
    return [
        task._replace(threads=task.cpus or max(1, share))
        for task, share in zip(tasks, shares, strict=True)
    ]


def remove(claim: str | None) -> bool:
    """Take this namespace's cluster off Ray, and return whether there was one.

    Raises AlreadyExistsError, and removes nothing, if it is another than the one with `claim`.
    """
    group = _group()
    if group is not None and claim not in (None, group.id.hex()):
        raise errors.AlreadyExistsError(message="another cluster has this name now")
    names = ray.util.list_named_actors()
    for name in names:
        with contextlib.suppress(ValueError):
            ray.kill(ray.get_actor(name))
    if group is None:
        return bool(names)
    ray.util.remove_placement_group(group)
    # A node lists resources named after the group until it has given the bundles back.
    deadline = time.monotonic() + _RELEASE_TIMEOUT_S
    while time.monotonic() < deadline:
        if not any(group.id.hex() in name for name in ray.cluster_resources()):
            break
        time.sleep(_POLL_S)
    return True

"""Putting a cluster on a running Ray, finding it there, and taking it off. Runs in the launcher.

A cluster is a Ray namespace that holds its tasks with their reservations, the master, which is
pinned to the head, and a placement group of next to nothing. Ray admits one group of a name, so
that is the claim on the cluster's name.
"""

import contextlib
import logging
import socket
import time
import uuid
from typing import Any

import ray
from ray.util.placement_group import PlacementGroup

from graphspan import errors
from graphspan.cluster.ray import actors
from graphspan.cluster.ray.master_actor import create_master
from graphspan.cluster.ray.nodes import (
    HEAD_RESOURCE,
    check_installations,
    check_reach,
    choose_master_port,
    live_nodes,
)
from graphspan.cluster.ray.reservations import POLL_S, Reservations, remove_groups
from graphspan.cluster.spec.request import Request, Started
from graphspan.cluster.spec.settings import WILDCARD
from graphspan.wire.address import Address

_GROUP, _MASTER = "tasks", "master"
_CONNECT_TIMEOUT_S = 10.0
# A group must ask for something.
_TOKEN_BUNDLE = {HEAD_RESOURCE: 0.0001}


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
        time.sleep(POLL_S)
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
        self._handles: dict[str, Any] = {}

    def start(self) -> Started:
        """Return once every actor has started. A named cluster that exists is left as it is."""
        request, settings = self._request, self._request.settings
        if request.name and (found := find(settings.timeout_s)):
            return found
        reservations = Reservations(self._claim_name(), settings.pack, self._lifetime)
        reservations.reserve(request.tasks, settings.timeout_s, lambda: self._guard)
        nodes = live_nodes()
        cores = check_installations(nodes)
        head, bind = nodes[0], settings.bind or nodes[0].host
        port = choose_master_port(head, bind, settings.port)
        master = Address(head.host if bind == WILDCARD else bind, port)
        by_id = {node.id: node for node in nodes}
        check_reach(master, head, {task: by_id[at] for task, at in reservations.homes().items()})
        tasks = reservations.with_threads(request.tasks, cores)
        started = Started(
            settings.target(master),
            master,
            ray.get_runtime_context().gcs_address,
            request.description,
            claim=self._claim,
        )
        setup, lifetime = request.setup(bind, master), self._lifetime
        with self._guard:
            pinned = {"name": _MASTER, "scheduling_strategy": head.pin, "lifetime": lifetime}
            record = started._asdict()
            self._handles["the master"] = create_master(
                setup, tasks, record, reservations, **pinned
            )
            for task in tasks:
                bundle = reservations.strategy_for(task.name)
                self._handles[task.name] = actors.create_worker(
                    setup, task, scheduling_strategy=bundle, lifetime=lifetime
                )
        actors.wait_until_started(self._handles)
        return started

    def _claim_name(self) -> str:
        with self._guard:
            try:
                group = ray.util.placement_group([_TOKEN_BUNDLE], "PACK", _GROUP, self._lifetime)
            except ray.exceptions.RaySystemError:
                if _group() is None:
                    raise
                raise errors.AlreadyExistsError(
                    message="somebody else is starting a cluster of this name on this Ray"
                ) from None
            self._claim = claim = str(group.id.hex())
        return claim

    def undo(self) -> None:
        """Remove whatever `start` has made so far."""
        if self._claim is not None:
            with contextlib.suppress(errors.AlreadyExistsError):
                remove(self._claim)


def remove(claim: str | None) -> bool:
    """Take this namespace's cluster off Ray, and return whether there was one.

    Raises AlreadyExistsError, and removes nothing, if it is another than the one with `claim`.
    """
    group = _group()
    if group is not None and claim not in (None, group.id.hex()):
        raise errors.AlreadyExistsError(message="another cluster has this name now")
    found = group is not None or bool(ray.util.list_named_actors())
    actors.kill([_MASTER])  # First, since it may be adding tasks.
    actors.kill(map(str, ray.util.list_named_actors()))
    if group is not None:
        Reservations(group.id.hex()).release()
        remove_groups([group])
    return found

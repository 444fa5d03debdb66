"""Looking at the nodes of a running Ray before anything is started on them."""

import contextlib
import errno
import ipaddress
import os
import random
import socket
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from graphspan import errors
from graphspan.cluster.ports import listening_error
from graphspan.cluster.spec.settings import WILDCARD
from graphspan.wire.address import Address

HEAD_RESOURCE = "node:__internal_head__"

# Between Ray's workers and the ports of outgoing connections, so that nothing takes the master's
# by chance while it restarts.
_MASTER_PORTS = range(20000, 30000)
_PORT_TRIES = 100


class RayNode(NamedTuple):
    """A live node."""

    id: str
    host: str
    resources: Mapping[str, float]

    @property
    def pin(self) -> NodeAffinitySchedulingStrategy:
        """The scheduling strategy for what must run here."""
        return NodeAffinitySchedulingStrategy(self.id, soft=False)


def live_nodes() -> list[RayNode]:
    """The head comes first."""
    nodes = [
        RayNode(node["NodeID"], node["NodeManagerAddress"], node["Resources"])
        for node in ray.nodes()  # type: ignore[no-untyped-call]
        if node["Alive"]
    ]
    return sorted(nodes, key=lambda node: HEAD_RESOURCE not in node.resources)


def _on(node: RayNode, function: Callable[..., Any], *args: Any) -> Any:
    return ray.remote(function).options(num_cpus=0, scheduling_strategy=node.pin).remote(*args)


def check_installations(nodes: Sequence[RayNode]) -> dict[str, int]:
    """Return each node's usable cores, by id.

    Raises FailedPreconditionError for another graphspan.
    """

    # Nested, so that it travels as code and runs where graphspan is missing.
    def inspect() -> dict[str, Any]:
        import hashlib
        import importlib
        import os
        import sys

        found: dict[str, Any] = {"python": sys.executable, "cores": len(os.sched_getaffinity(0))}
        try:
            graphspan = importlib.import_module("graphspan")
        except Exception as error:
            return found | {"error": f"{type(error).__name__}: {error}"}
        root = next(iter(graphspan.__path__))
        digest = hashlib.sha256()
        for folder, _, names in sorted(os.walk(root, followlinks=True)):
            for name in sorted(names):
                if name.endswith(".py") and name[0] != "." and "." not in folder[len(root) :]:
                    with open(os.path.join(folder, name), "rb") as source:
                        digest.update(source.read())
        version = getattr(graphspan, "__version__", "of unknown version")
        return found | {"root": root, "build": f"{version} (sources {digest.hexdigest()[:8]})"}

    ours = inspect()
    theirs = ray.get([_on(node, inspect) for node in nodes])
    problems = [
        f"node {node.host} has {found['build']} in {found['root']}, for {found['python']}"
        if "build" in found
        else f"node {node.host} cannot import it in {found['python']}: {found['error']}"
        for node, found in zip(nodes, theirs, strict=True)
        if found.get("build") != ours["build"]
    ]
    if problems:
        raise errors.FailedPreconditionError(
            message=f"every node needs the same graphspan as this process, which has "
            f"{ours['build']} in {ours['root']}:"
            + "".join(f"\n  {problem}" for problem in problems),
            remedy="on those nodes, run `python -m pip install --force-reinstall X` with "
            "that Python, where X is the wheel or the checkout that this graphspan came from. Or "
            "let Ray ship the wheel: runtime_env={'py_modules': [X]}.",
        )
    return {
        node.id: min(found["cores"], int(node.resources.get("CPU", 1)))
        for node, found in zip(nodes, theirs, strict=True)
    }


def check_reach(master: Address, head: RayNode, homes: Mapping[str, RayNode]) -> None:
    """Raise ValueError if one of these tasks could not dial the master from its node."""
    with contextlib.suppress(OSError):
        if ipaddress.ip_address(socket.gethostbyname(master.host)).is_loopback:
            for task, node in homes.items():
                if node.host != head.host:
                    raise ValueError(
                        f"bind: {task} is on {node.host}, and could not reach a master that "
                        f"listens only on {master.host}. Leave bind out, or use {WILDCARD}."
                    )


def choose_master_port(node: RayNode, bind: str, port: int | None) -> int:
    """Return `port`, or another if it is None, once `node` has shown that it can listen there."""
    ports = [port] if port else random.sample(_MASTER_PORTS, _PORT_TRIES)
    chosen: int | errors.OpError = ray.get(_on(node, _first_free, bind, ports))
    if isinstance(chosen, errors.OpError):
        raise chosen
    return chosen


def _first_free(host: str, ports: Sequence[int]) -> int | errors.OpError:
    problem = OSError(errno.EADDRINUSE, os.strerror(errno.EADDRINUSE))
    for port in ports:
        try:
            socket.create_server((host, port)).close()
        except OSError as error:
            problem = error
        else:
            return port
    return listening_error(Address(host, ports[-1]), problem)

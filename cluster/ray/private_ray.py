"""Starting a cluster on a Ray of its own. Runs in the launcher."""

import collections
import contextlib
import logging
import math
import socket
from pathlib import Path

import ray

from graphspan.cluster.ports import listening_error
from graphspan.cluster.ray import actors
from graphspan.cluster.ray.master_actor import create_master
from graphspan.cluster.ray.reservations import demand
from graphspan.cluster.shortage import starting_order
from graphspan.cluster.spec.request import Request, Started
from graphspan.cluster.spec.settings import LOOPBACK, WILDCARD
from graphspan.wire.address import Address

# The least that Ray accepts. Tensors never go through its object store.
_OBJECT_STORE_BYTES = 80 << 20


def start(request: Request, folder: Path, held: contextlib.ExitStack) -> Started:
    """Return once every actor has started. They live as long as what is put in `held`."""
    settings, tasks = request.settings, request.tasks
    wanted = Address(settings.bind or LOOPBACK, settings.port or 0)
    # Bound but not listening: this holds the port for the master, also while that restarts.
    reservation = held.enter_context(socket.socket())
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        reservation.bind(wanted)
    except OSError as error:
        raise listening_error(wanted, error) from None
    port = reservation.getsockname()[1]
    master = Address(LOOPBACK if wanted.host == WILDCARD else wanted.host, port)
    public = Address(socket.gethostname(), port) if wanted.host == WILDCARD else master
    started = Started(settings.target(public), master, None, request.description)

    resources: collections.Counter[str] = collections.Counter()
    for task in tasks:
        resources.update(demand(task))
    resources.pop("GPU", None)
    ray.init(
        address="local",
        # Logical CPUs, enough for every task however few cores there are.
        num_cpus=resources.pop("CPU"),
        num_gpus=request.host_gpus,
        # Ray refuses a fraction here.
        resources={name: math.ceil(amount) for name, amount in resources.items()},
        runtime_env=settings.runtime_env_over({}) or None,
        object_store_memory=_OBJECT_STORE_BYTES,
        include_dashboard=False,
        log_to_driver=False,
        logging_level=logging.WARNING,
        _temp_dir=str(folder / "ray"),
    )
    setup = request.setup(wanted.host, master)
    handles = {"the master": create_master(setup, tasks, started._asdict())}
    held.callback(handles.clear)
    by_name = {task.name: task for task in tasks}
    for batch in starting_order({task.name: task.gpus for task in tasks}, request.host_gpus):
        handles |= {name: actors.create_worker(setup, by_name[name]) for name in batch}
        actors.wait_until_started(handles)
    return started

"""The child process that owns a `LocalCluster`'s Ray, so that the caller never imports Ray.

It reads one JSON line from standard input, and answers with one on the pipe that this names. When
its input ends or its parent dies, at any moment, it kills all its descendants and removes its
folder.
"""

import collections
import contextlib
import ctypes
import json
import logging
import os
import select
import shutil
import signal
import socket
import sys
import threading
import traceback
from pathlib import Path
from typing import Any, NoReturn

import psutil

from graphspan.cluster.jobs import TaskSpec
from graphspan.wire.address import Address

_PR_SET_CHILD_SUBREAPER = 36
_PARENT_POLL_S = 0.5
# The least that Ray accepts. Tensors never go through its object store.
_OBJECT_STORE_BYTES = 80 << 20


def main() -> NoReturn:
    """Run the cluster until told to stop."""
    folder, parent = Path(sys.argv[1]), int(sys.argv[2])
    # Orphans of Ray's processes become our children, so that none escapes the clean-up.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # Unbuffered, so that what follows the request is left for `_wait_for_end` to see.
    with open(0, "rb", buffering=0, closefd=False) as requests:
        line = requests.readline()
    threading.Thread(target=_wait_for_end, args=(folder, parent), daemon=True).start()
    if line:
        request = json.loads(line)
        os.set_inheritable(request["reply"], False)
        with contextlib.ExitStack() as held:
            try:
                reply = {"target": str(_start(folder, request, held))}
            except Exception:
                reply = {"error": traceback.format_exc()}
            with contextlib.suppress(OSError), open(request["reply"], "w") as pipe:
                pipe.write(json.dumps(reply) + "\n")
            signal.signal(signal.SIGTERM, lambda *_: _clean_up(folder))
            threading.Event().wait()
    _clean_up(folder)


def _start(folder: Path, request: dict[str, Any], held: contextlib.ExitStack) -> Address:
    import ray

    from graphspan.cluster.actors import Caller, start_actors

    tasks = [TaskSpec(*fields) for fields in request["tasks"]]
    resources: collections.Counter[str] = collections.Counter()
    for task in tasks:
        resources.update(task.resources)
    ray.init(
        address="local",
        # Logical CPUs, one for each actor, however few cores there are.
        num_cpus=len(tasks) + 1,
        num_gpus=None if any(task.gpus for task in tasks) else 0,
        resources=dict(resources),
        object_store_memory=_OBJECT_STORE_BYTES,
        include_dashboard=False,
        logging_level=logging.WARNING,
        _temp_dir=str(folder / "ray"),
    )
    wanted, found = sum(task.gpus for task in tasks), ray.cluster_resources().get("GPU", 0)
    if wanted > found + 1e-6:
        raise ValueError(f"the jobs ask for {wanted:g} GPUs, and this host has {found:g}")
    # Bound but not listening: this holds the port for the master, also while that restarts.
    reservation = held.enter_context(socket.socket())
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    address = Address(*reservation.getsockname())
    actors = start_actors(
        Caller(*request["caller"]), address, request["token"], tasks, allow_py_func=True
    )
    held.callback(actors.clear)
    return address


def _wait_for_end(folder: Path, parent: int) -> None:
    # A fork of the caller can keep the pipe open, so watch the caller as well.
    while not select.select([0], [], [], _PARENT_POLL_S)[0] and os.getppid() == parent:
        pass
    _clean_up(folder)


def _clean_up(folder: Path) -> NoReturn:
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with contextlib.suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(descendants, timeout=1)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main()

"""Two processes, or ranks, that run their parts of a `Program` when the trial tells them to.

The trial is thus a client that sleeps during a run, as graphspan's is.
"""

import os
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Client, Connection
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import isolation
from benchmarks.mpi import jobs

_SOCKET = "GRAPHSPAN_BENCHMARK_SOCKET"
_POLL_S = 0.2


def take_core(rank: int) -> None:
    """Call this before any library counts the cores or starts a thread."""
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[rank % len(cores)]])


def serve(rank: int, program: jobs.Program) -> None:
    """Block until the trial is over."""
    with Client(os.environ[_SOCKET]) as trial:
        trial.send(rank)
        while request := trial.recv():
            name, *arguments = request
            trial.send(getattr(program, name)(*arguments))


@contextmanager
def start(
    commands: Sequence[list[str]], settings: dict[str, str], scratch: Path
) -> Iterator[jobs.Program]:
    """Run commands that between them start both ranks, with `settings` in their environment."""
    if not isolation.has_only_loopback():
        raise RuntimeError(
            "this peer listens without authentication, and no private network could be made for "
            "it. Run where `unshare --map-root-user --net --mount true` succeeds, or in a "
            "container started with `--network none`."
        )
    path = str(scratch / "ranks")
    environment = os.environ | settings | {_SOCKET: path, "OPENBLAS_NUM_THREADS": "1"}
    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(path, family=socket.AF_UNIX))
        processes = [subprocess.Popen(command, env=environment) for command in commands]
        links = [stack.enter_context(_accept(listener, processes)) for _ in range(2)]
        links.sort(key=Connection.recv)

        def ask(*request: Any) -> list[Any]:
            for link in links:
                link.send(request)
            return [link.recv() for link in links]

        yield jobs.Program(lambda count: ask("run", count), lambda: np.concatenate(ask("result")))
        for link in links:
            link.send(())
        for process in processes:
            process.wait()


def _accept(listener: socket.socket, processes: list[subprocess.Popen[bytes]]) -> Connection:
    listener.settimeout(_POLL_S)
    while all(process.poll() is None for process in processes):
        try:
            return Connection(listener.accept()[0].detach())
        except TimeoutError:
            continue
    raise RuntimeError("a rank exited before it was ready")

"""Finding and ending the processes of a recorded cluster that has a private Ray."""

import contextlib
import os
import shutil
import socket
import time

import psutil

from graphspan import errors
from graphspan.cluster.launch.launching import (
    FOLDER_PREFIX,
    STOP_TIMEOUT_S,
)
from graphspan.cluster.launch.records import Record


def are_running(record: Record) -> bool:
    """Whether the launcher and its Ray are both still there."""
    launcher = _launcher_of(record)
    return launcher is not None and _has_its_ray(launcher)


def _launcher_of(record: Record) -> psutil.Process | None:
    """The process id may have gone to another process since, but the folder is only this one's."""
    with contextlib.suppress(psutil.Error):
        if record.folder in (process := psutil.Process(record.pid)).cmdline():
            return process
    if record.host != socket.gethostname():
        raise errors.FailedPreconditionError(
            message=f"the cluster {record.name!r} was started on the host {record.host}; run this "
            f"there, or choose another --name. If that host is gone, delete its record in "
            "~/.graphspan/clusters."
        )
    return None


def _has_its_ray(launcher: psutil.Process) -> bool:
    """Nothing restarts the node's own process, and all the actors end with it."""
    with contextlib.suppress(psutil.NoSuchProcess):
        for child in launcher.children():
            with contextlib.suppress(psutil.NoSuchProcess):
                if child.name() == "raylet" and _is_alive(child):
                    return True
    return False


def stop(record: Record) -> bool:
    """End every process of the cluster, and return whether there was one."""
    if record.folder is None or not os.path.basename(record.folder).startswith(FOLDER_PREFIX):
        return False  # No launcher has made it.
    if (launcher := _launcher_of(record)) is not None:
        with contextlib.suppress(psutil.NoSuchProcess):
            launcher.terminate()
        _wait_for_end([launcher])
    # What a launcher that was killed, or is stuck, has left: its session, working in its folder.
    folder = os.path.realpath(record.folder) + os.sep
    killed = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if os.getsid(process.pid) == record.pid and process.cwd().startswith(folder):
                process.kill()
                killed.append(process)
    _wait_for_end(killed)  # Until then they have their ports, and write to the folder.
    shutil.rmtree(record.folder, ignore_errors=True)
    return launcher is not None or bool(killed)


def _wait_for_end(processes: list[psutil.Process]) -> None:
    deadline = time.monotonic() + STOP_TIMEOUT_S
    while any(map(_is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.02)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False

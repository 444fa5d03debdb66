"""Named clusters that outlive the process that starts them."""

import contextlib
import dataclasses
import os
import shutil
import socket
import time
from collections.abc import Mapping
from typing import Any

import psutil

from graphspan import errors
from graphspan.cluster import records, status
from graphspan.cluster.jobs import JobSpec
from graphspan.cluster.launching import (
    FOLDER_PREFIX,
    STOP_TIMEOUT_S,
    Launcher,
    resolve_ray,
    start_request,
)
from graphspan.cluster.records import Record
from graphspan.cluster.request import Request, Started
from graphspan.cluster.settings import ClusterSettings

_FIND_TIMEOUT_S = 10.0


def up(
    name: str, jobs: Mapping[str, JobSpec], settings: ClusterSettings, ray: str | None
) -> Started:
    """Start the cluster unless it is running. One that differs is left alone, and is an error."""
    request = start_request(jobs, settings, ray, name)
    with records.locked(name):
        record = records.load(name)
        if record is not None and _is_running(record):
            _check_same_ray(record, request)
            started = record.started._replace(existed=True)
        else:
            if record is not None:
                _stop_private_ray(record)
            started = _start(name, request)
    if differences := _differences(started.description, request.description):
        raise errors.AlreadyExistsError(
            message=f"the cluster {name!r} is running at {started.target} with other "
            f"{', '.join(differences)}, and was left as it is.\n  fix:        run "
            f"`graphspan down {name}` first, which loses its variables, or choose another --name."
        )
    return started


def _start(name: str, request: Request) -> Started:
    launcher = Launcher()
    try:
        started = launcher.start(request)
        private = request.ray is None
        owner = (launcher.pid, str(launcher.folder)) if private else (None, None)
        _forget_others_at(started)
        records.save(Record.here(name, started, *owner))
    except BaseException:
        launcher.stop()
        raise
    launcher.detach(wait=not private)
    return started


def _forget_others_at(started: Started) -> None:
    """A cluster that went with its Ray must not be taken for the one that now has its address."""
    for name in records.names():
        with contextlib.suppress(errors.DataLossError, ValueError):
            old = records.load(name)
            if old is None or old.started.ray is None or old.host != socket.gethostname():
                continue
            if old.started.master == started.master:
                records.forget(name)


def _differences(running: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    return [key for key, value in wanted.items() if running.get(key) != value]


def _check_same_ray(record: Record, request: Request) -> None:
    running = record.started.ray
    if running is not None and request.ray not in (None, "auto", running):
        # It may be another spelling of the same Ray.
        found = _find_on(str(request.ray), record.name)
        if found is not None and found.master == record.started.master:
            return
    elif (running is None) == (request.ray is None):
        return
    place = "a private Ray" if running is None else f"the Ray at {running}"
    raise errors.AlreadyExistsError(
        message=f"a cluster named {record.name!r} is running on {place}, at "
        f"{record.started.target}; choose another --name"
    )


def _is_running(record: Record) -> bool:
    if record.started.ray is None:
        launcher = _launcher_of(record)
        return launcher is not None and _has_its_ray(launcher)
    try:
        status.master_pid(record.started.master)
    except (errors.UnavailableError, errors.UnauthenticatedError):
        # Its port may be somebody else's by now. If it is there, the launcher will find it in Ray.
        return False
    return True


def find(name: str, ray: str | None) -> Started:
    """Look in the Ray at `ray`, or else among this user's records. Raises NotFoundError."""
    if ray is not None:
        if (started := _find_on(ray, name)) is None:
            raise errors.NotFoundError(message=f"the Ray at {ray!r} has no cluster named {name!r}")
        return started
    if (record := records.load(name)) is None:
        raise errors.NotFoundError(message=not_recorded(name))
    if record.started.ray is None and not _is_running(record):
        raise errors.NotFoundError(
            message=f"the cluster {name!r} has stopped, perhaps with its host; "
            "`graphspan up` starts it afresh"
        )
    return record.started


def not_recorded(name: str) -> str:
    """What to say about a name that this user has no record of."""
    others = f" (there are: {', '.join(known)})" if (known := records.names()) else ""
    return (
        f"no cluster named {name!r} was started from this account{others}. "
        "For one that was started elsewhere, add --ray ADDRESS."
    )


def _find_on(ray: str, name: str) -> Started | None:
    settings = ClusterSettings(timeout_s=_FIND_TIMEOUT_S)
    found = _ask(Request("find", ray, name, settings=settings))
    return Started.from_json(found) if found else None


def _ask(request: Request) -> Any:
    launcher = Launcher()
    try:
        return launcher.ask(dataclasses.replace(request, ray=resolve_ray(str(request.ray))))
    finally:
        launcher.stop()


def down(name: str, ray: str | None) -> bool:
    """Remove the cluster, and return whether there was one."""
    with records.locked(name):
        record = records.load(name)
        if ray is not None:
            removed = bool(_ask(Request("remove", ray, name)))
            # The record may be of another cluster, on another Ray.
            if record is None or record.started.ray is None or _is_running(record):
                return removed
        elif record is None:
            return False
        elif record.started.ray is None:
            removed = _stop_private_ray(record)
        else:
            removed = _remove_recorded(record)
        records.forget(name)
        return removed


def _remove_recorded(record: Record) -> bool:
    name, started = record.name, record.started
    try:
        return bool(_ask(Request("remove", started.ray, name, claim=started.claim)))
    except errors.AlreadyExistsError:
        records.forget(name)
        raise errors.FailedPreconditionError(
            message=f"the cluster {name!r} that was started from here is gone. Its Ray now has "
            "another of that name, which was left as it is.\n  fix:        if that is to go too, "
            f"run `graphspan down {name} --ray {started.ray}`."
        ) from None
    except errors.UnavailableError:
        if _is_running(record) or record.host != socket.gethostname():
            raise
        # From the host that started it, neither its Ray nor its master is there any more.
        return False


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


def _stop_private_ray(record: Record) -> bool:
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

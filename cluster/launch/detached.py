"""Named clusters that outlive the process that starts them."""

import contextlib
import dataclasses
import socket
from collections.abc import Mapping
from typing import Any

from graphspan import errors
from graphspan.cluster import admin, status
from graphspan.cluster.launch import private_processes, records
from graphspan.cluster.launch.launching import (
    Launcher,
)
from graphspan.cluster.launch.preflight import resolve_ray, start_request
from graphspan.cluster.launch.records import Record
from graphspan.cluster.spec.changes import differences
from graphspan.cluster.spec.jobs import JobSpec
from graphspan.cluster.spec.request import Request, Started
from graphspan.cluster.spec.settings import ClusterSettings
from graphspan.wire.auth import tls_choice

_FIND_TIMEOUT_S = 10.0


def up(
    name: str,
    jobs: Mapping[str, JobSpec],
    settings: ClusterSettings,
    ray: str | None,
    force: bool = False,
) -> tuple[Started, bool]:
    """Start the cluster, or give the running one these counts. Also returns whether it did that.

    One that differs in any other way is left alone, and is an error.
    """
    request = start_request(jobs, settings, ray, name)
    with records.locked(name):
        record = records.load(name)
        if record is not None and _is_running(record):
            _check_same_ray(record, request)
            started = record.started._replace(existed=True)
        else:
            if record is not None:
                private_processes.stop(record)
            started = _start(name, request)
        if changes := differences(started.description, request.description):
            raise errors.AlreadyExistsError(
                message=f"the cluster {name!r} is running at {started.target} with other jobs or "
                "settings, and was left as it is:" + "".join(f"\n  {line}" for line in changes),
                remedy=f"only the number of a job's tasks can change. Run `graphspan down {name}` "
                "first, which loses its variables, or choose another --name.",
            )
        if not started.existed:
            return started, False
        before = status.list_tasks(started.master)
        if {task.name for task in before} == {task.name for task in request.tasks}:
            return started, False
        admin.resize(started.master, jobs, force, settings.timeout_s)
        return started, True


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
        return private_processes.are_running(record)
    try:
        status.master_pid(record.started.master)
    except (errors.UnavailableError, errors.UnauthenticatedError):
        # Its port may be somebody else's by now. If it is there, the launcher will find it in Ray.
        return False
    except errors.FailedPreconditionError:
        pass  # Another version of graphspan has started it.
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
            removed = private_processes.stop(record)
        else:
            removed = _remove_recorded(record)
        tls_choice.forget(record.started.addresses)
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
            "another of that name, which was left as it is.",
            remedy=f"if that is to go too, run `graphspan down {name} --ray {started.ray}`.",
        ) from None
    except errors.UnavailableError:
        if _is_running(record) or record.host != socket.gethostname():
            raise
        # From the host that started it, neither its Ray nor its master is there any more.
        return False

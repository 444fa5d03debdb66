"""Asking a master about its cluster, and laying the answer out as a table."""

import html
from typing import Any, NamedTuple

from graphspan._wording import size
from graphspan.protocol import messages
from graphspan.protocol.client import ask_once
from graphspan.wire.address import Address

# Long enough for the master to give up on a frozen task.
_TIMEOUT_S = 30.0

HEADINGS = ("task", "host", "pid", "state", "restarts", "memory", "variables", "sessions")
TEXT_HEADINGS = ("task", "host", "state")


class TaskInfo(NamedTuple):
    """One task. `state` is "alive", or "down" while it restarts; `pid` is then its last one."""

    name: str
    host: str
    pid: int
    state: str


class ProcessStatus(NamedTuple):
    """The master or one task. What is not known, as of a task that is down, is None."""

    name: str
    host: str
    port: int | None
    pid: int
    state: str
    restarts: int | None
    memory_bytes: int | None
    variable_bytes: int | None
    sessions: int | None


def master_pid(master: Address) -> int:
    """Raises UnavailableError while it is down."""
    return int(ask_once(str(master), (messages.STATUS, False), _TIMEOUT_S)[0])


def list_tasks(master: Address) -> list[TaskInfo]:
    """What the master knows without asking the tasks."""
    tasks = fetch_status(master, ask_tasks=False)[1:]
    return [TaskInfo(task.name, task.host, task.pid, task.state) for task in tasks]


def list_devices(master: Address) -> list[str]:
    """The full name of every device."""
    return list(ask_once(str(master), (messages.LIST_DEVICES, None), _TIMEOUT_S)[0])


def fetch_status(master: Address, *, ask_tasks: bool = True) -> list[ProcessStatus]:
    """The master, and then each task."""
    pid, tasks, held = ask_once(str(master), (messages.STATUS, ask_tasks), _TIMEOUT_S)
    return [_process(held, *row) for row in [("master", master, pid, True), *tasks]]


def _process(
    held: dict[str, Any], name: str, address: tuple[str, int] | None, pid: int | None, up: bool
) -> ProcessStatus:
    own = held.get(name, {})
    host, port = address or ("", None)
    return ProcessStatus(
        name,
        host,
        port,
        pid or 0,
        "alive" if up else "down",
        held["restarts"].get(name),
        own.get("memory_bytes"),
        own.get("variable_bytes"),
        own.get("sessions"),
    )


def cells(process: ProcessStatus) -> list[str]:
    """One row under `HEADINGS`."""
    sizes = (process.memory_bytes, process.variable_bytes)
    row = (
        *(process.name, process.host or None, process.pid or None, process.state, process.restarts),
        *(None if nbytes is None else size(nbytes) for nbytes in sizes),
        process.sessions,
    )
    return ["-" if value is None else str(value) for value in row]


def html_table(title: str, processes: list[ProcessStatus]) -> str:
    """For a notebook, whose own style colours it."""

    def row(tag: str, texts: list[str]) -> str:
        sides = ("left" if heading in TEXT_HEADINGS else "right" for heading in HEADINGS)
        return "".join(
            f'<{tag} style="text-align:{side}">{html.escape(text)}</{tag}>'
            for side, text in zip(sides, texts, strict=True)
        )

    body = "".join(f"<tr>{row('td', cells(process))}</tr>" for process in processes)
    return (
        f'<table><caption style="caption-side:top;text-align:left">{html.escape(title)}</caption>'
        f"<thead><tr>{row('th', list(HEADINGS))}</tr></thead><tbody>{body}</tbody></table>"
    )

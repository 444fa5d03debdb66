"""Asking a master about its cluster, and laying the answer out as a table."""

import html
from typing import NamedTuple

from graphspan._wording import size
from graphspan.protocol import messages
from graphspan.protocol.client import ask_once
from graphspan.wire.address import Address

# Long enough for the master to give up on a frozen task.
TIMEOUT_S = 30.0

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
    return fetch_status(master, ask_tasks=False)[0].pid


def list_tasks(master: Address, timeout_s: float = TIMEOUT_S) -> list[TaskInfo]:
    """What the master knows without asking the tasks."""
    tasks = fetch_status(master, ask_tasks=False, timeout_s=timeout_s)[1:]
    return [TaskInfo(task.name, task.host, task.pid, task.state) for task in tasks]


def list_devices(master: Address) -> list[str]:
    """The full name of every device."""
    return list(ask_once(str(master), messages.ListDevices(), TIMEOUT_S))


def fetch_status(
    master: Address, *, ask_tasks: bool = True, timeout_s: float = TIMEOUT_S
) -> list[ProcessStatus]:
    """The master, and then each task."""
    first, *tasks = ask_once(str(master), messages.Status(with_counts=ask_tasks), timeout_s)
    return [_status_of(process) for process in (first._replace(address=master), *tasks)]


def _status_of(process: messages.Process) -> ProcessStatus:
    host, port = process.address or ("", None)
    state = "alive" if process.up else "down"
    held = map(process.counts.get, ("memory_bytes", "variable_bytes", "sessions"))
    return ProcessStatus(process.name, host, port, process.pid or 0, state, process.restarts, *held)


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

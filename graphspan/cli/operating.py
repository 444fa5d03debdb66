"""`resize`, `sessions`, `logs` and `list`: looking after clusters that are running."""

import collections
import re
from typing import Annotated, Any

import typer

from graphspan import errors
from graphspan._wording import clipped, counted, one_line, size
from graphspan.cli.clusters import (
    JSON_VERSION,
    Force,
    FoundOn,
    JsonOption,
    Name,
    Which,
    locate,
    print_processes,
    status_document,
)
from graphspan.cli.flags import option
from graphspan.cli.output import print_json, print_table
from graphspan.cluster import admin
from graphspan.cluster import status as master_status
from graphspan.cluster.launch import detached, records
from graphspan.cluster.logs import format_line
from graphspan.cluster.spec.description import parse_job_flags
from graphspan.protocol.admin import OpenSession, RunningStep
from graphspan.protocol.settings import job_of, task_name

_TASK = re.compile(r"/?(?:job:)?([A-Za-z][\w-]*)(?:/replica:0)?[/:](?:task:)?(\d+)")
_LIST_TIMEOUT_S = 5.0
_LONGEST_NAME = 64


def resize(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[CLUSTER] JOB=TASKS...",
            help="Its name, file or target, and counts such as worker=4.",
            show_default=False,
        ),
    ] = None,
    job: Annotated[list[str] | None, option("JOB=TASKS", "A count, as `up` takes it.")] = None,
    name: Name = None,
    ray: FoundOn = None,
    force: Force = False,
    timeout: Annotated[
        float | None,
        option("SECONDS", "How long Ray may take to find resources; by default as for `up`."),
    ] = None,
    json: JsonOption = False,
) -> None:
    """Add or remove tasks while sessions stay open. Jobs that are not named stay as they are."""
    given = [word for word in words or () if "=" in word] + (job or [])
    if not given:
        raise ValueError("say how many tasks a job is to have, as in `graphspan resize worker=4`")
    cluster = _at_most_one([word for word in words or () if "=" not in word], "cluster")
    counts = {job: spec.tasks for job, spec in parse_job_flags(given).items()}
    for flag in given:
        if "," in flag:
            counted_job, field = flag.partition("=")[0], flag.split(",")[1].partition("=")[0]
            raise ValueError(
                f"a resize cannot change {field} of the job {counted_job!r}; give only its count"
            )
    name, target, master = locate(cluster, name, ray)
    counts = admin.resize(master, counts, force, timeout)
    processes = master_status.fetch_status(master)
    if json:
        print_json(status_document(name, target, processes))
        return
    print(f"The cluster at {target} has {_jobs_text(counts)}.\n")
    print_processes(processes)


def _at_most_one(words: list[str], what: str) -> str | None:
    if len(words) > 1:
        raise ValueError(f"name one {what}; got {' and '.join(map(repr, words))}")
    return words[0] if words else None


def _jobs_text(counts: dict[str, int]) -> str:
    return " ".join(f"{job}={count}" for job, count in counts.items())


def sessions(
    cluster: Which = None,
    name: Name = None,
    ray: FoundOn = None,
    cancel: Annotated[
        str | None, option("STEP", "Cancel this step, or given a session, all its running steps.")
    ] = None,
    close: Annotated[
        str | None, option("SESSION", "Close this session, and free what only it holds.")
    ] = None,
    json: JsonOption = False,
) -> None:
    """List the open sessions, with their users, memory and running steps; or stop one."""
    name, target, master = locate(cluster, name, ray)
    done = []
    if cancel is not None:
        done.append(f"Cancelled {counted(admin.cancel_steps(master, cancel.strip()), 'step')}.")
    if close is not None:
        admin.close_session(master, close.strip())
        done.append(f"Closed the session {close}.")
    if json:
        rows = list(map(_session_document, admin.list_sessions(master)))
        print_json({"version": JSON_VERSION, "name": name, "target": target, "sessions": rows})
    elif done:
        print("\n".join(done))
    elif found := admin.list_sessions(master):
        headings = "session", "user", "host", ">pid", ">age", ">memory", "running steps"
        print_table(headings, map(_session_cells, found))
        if silent := sorted({task for session in found for task in session.silent_tasks}):
            print(f"\n? leaves out the memory on {', '.join(silent)}, from which no answer came.")
    else:
        print(f"The cluster at {target} has no open session.")


def _session_document(session: OpenSession) -> dict[str, Any]:
    return {
        "id": session.label,
        **session.client._asdict(),
        "address": session.address,
        "age_s": session.age_s,
        "isolated": session.isolated,
        "memory_bytes": sum(session.memory_bytes.values()),
        "memory_bytes_by_task": session.memory_bytes,
        "silent_tasks": list(session.silent_tasks),
        # Text, since a JSON reader may round a number of this size.
        "steps": [step._asdict() | {"id": str(step.id)} for step in session.steps],
    }


def _session_cells(session: OpenSession) -> list[object]:
    user, host, pid = (clipped(one_line(str(field)), _LONGEST_NAME) for field in session.client)
    steps = ", ".join(map(_step_text, session.steps)) or "-"
    memory = size(sum(session.memory_bytes.values())) + "?" * bool(session.silent_tasks)
    return [session.label, user, host, pid, _age(session.age_s), memory, steps]


def _step_text(step: RunningStep) -> str:
    return str(step.id) if step.age_s is None else f"{step.id} ({_age(step.age_s)})"


def _age(seconds: float) -> str:
    for unit, length_s in ("d", 86400), ("h", 3600), ("min", 60):
        if seconds >= 2 * length_s:
            return f"{seconds // length_s:.0f} {unit}"
    return f"{seconds:.0f} s"


def logs(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[CLUSTER] [TASK]",
            help="Its name, file or target; and master, or a task such as worker:0.",
            show_default=False,
        ),
    ] = None,
    name: Name = None,
    ray: FoundOn = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Wait for new lines.")] = False,
) -> None:
    """Print the log of the master and the tasks, or of one of them."""
    sources = {word: source for word in words or () if (source := _source_named(word))}
    others = [word for word in words or () if word not in sources]
    cluster = _at_most_one(others, "cluster, and a task as in worker:0")
    source = _at_most_one(list(sources.values()), "task")
    for line in admin.read_log(locate(cluster, name, ray)[2], source, follow):
        print(format_line(line), flush=True)


def _source_named(word: str) -> str | None:
    if match := _TASK.fullmatch(word):
        return task_name(match[1], int(match[2]))
    return word if word == "master" else None


def list_clusters(json: JsonOption = False) -> None:
    """List the clusters that `up` has started from this account, and whether they answer."""
    rows = list(map(_cluster_document, records.names()))
    if json:
        print_json({"version": JSON_VERSION, "clusters": rows})
    elif not rows:
        print("No cluster was started from this account. `graphspan up` starts one.")
    else:
        cells = (
            [
                *(row["name"], row["state"], row["target"] or "-"),
                row["ray"] or ("private" if row["target"] else "-"),
                _jobs_text(row["jobs"] or {}) or "-",
                row["problem"] or "",
            ]
            for row in rows
        )
        print_table(("name", "state", "target", "ray", "jobs", ""), cells)


def _cluster_document(name: str) -> dict[str, Any]:
    row: dict[str, Any] = {"name": name, "state": "up"}
    row |= dict.fromkeys(("target", "ray", "jobs", "problem"))
    try:
        if (record := records.load(name)) is not None:
            row |= {"target": record.started.target, "ray": record.started.ray}
        tasks = master_status.list_tasks(detached.find(name, None).master, _LIST_TIMEOUT_S)
        row["jobs"] = collections.Counter(job_of(task.name) for task in tasks)
    except errors.NotFoundError:
        row["state"] = "stopped"
    except (errors.OpError, ValueError) as error:
        row |= {"state": "unreachable", "problem": str(error).splitlines()[0]}
    return row

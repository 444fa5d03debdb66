"""`up`, `status`, `devices` and `down`."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from graphspan.cli.flags import option
from graphspan.cli.output import print_json, print_table
from graphspan.cluster import status as master_status
from graphspan.cluster.launch import detached, records
from graphspan.cluster.spec.cluster_file import read_cluster_file
from graphspan.cluster.spec.description import (
    DEFAULT_NAME,
    Description,
    checked_name,
    parse_job_flags,
)
from graphspan.cluster.spec.request import Started
from graphspan.cluster.spec.settings import ClusterSettings
from graphspan.graph.device_spec import DeviceSpec
from graphspan.protocol.settings import Client, task_of
from graphspan.wire.address import Address
from graphspan.wire.auth.tls_choice import VARIABLES, overridden, tls_for_client
from graphspan.wire.auth.token import token_path

# Of the documents that --json prints.
JSON_VERSION = 1


Name = Annotated[str | None, option("NAME", f"The cluster's name; by default {DEFAULT_NAME!r}.")]
FoundOn = Annotated[
    str | None, option("ADDRESS", "Look in this Ray, for a cluster that was started elsewhere.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
Force = Annotated[
    bool, typer.Option("--force", help="Remove tasks even if they hold variables or Arrays.")
]
Which = Annotated[
    str | None,
    typer.Argument(metavar="[CLUSTER]", help="Its name, its YAML file or its graphspan:// target."),
]


def up(
    file: Annotated[Path | None, typer.Argument(help="A YAML file. Flags override it.")] = None,
    job: Annotated[
        list[str] | None,
        option(
            "JOB=TASKS", "Such as worker=2, or worker=2,gpus=1 (any field of JobSpec). Repeatable."
        ),
    ] = None,
    name: Name = None,
    ray: Annotated[
        str | None,
        option("ADDRESS", "A running Ray: host:port or auto. Without it, a private local Ray."),
    ] = None,
    pack: Annotated[
        bool | None,
        typer.Option(
            "--pack/--spread", help="Use few nodes, or (by default) as many as there are."
        ),
    ] = None,
    timeout: Annotated[
        float | None, option("SECONDS", "How long Ray may take to find resources; by default 60.")
    ] = None,
    bind: Annotated[
        str | None,
        option("HOST", "Where the master listens; by default loopback, or Ray's head address."),
    ] = None,
    port: Annotated[int | None, option("PORT", "The master's; by default a free one.")] = None,
    advertise: Annotated[
        str | None, option("HOST[:PORT]", "What clients dial, if that differs.")
    ] = None,
    worker_ports: Annotated[
        str | None, option("FIRST-LAST", "The ports that tasks may listen on.")
    ] = None,
    heartbeat_timeout: Annotated[
        float | None, option("SECONDS", "When a silent process counts as lost; by default 10.")
    ] = None,
    allow_py_func: Annotated[
        bool | None,
        typer.Option(help="Let holders of the token run Python on the tasks; by default not."),
    ] = None,
    op_module: Annotated[
        list[str] | None, option("MODULE", "A path or a name that registers ops. Repeatable.")
    ] = None,
    tls: Annotated[
        bool | None,
        typer.Option(help="Insist on TLS, or do without; by default as the environment says."),
    ] = None,
    tls_cert: Annotated[str | None, option("FILE", "Use TLS, with this certificate.")] = None,
    tls_key: Annotated[str | None, option("FILE", "The certificate's private key.")] = None,
    tls_ca: Annotated[str | None, option("FILE", "The CA that signs all certificates.")] = None,
    isolate_sessions: Annotated[
        bool | None, typer.Option(help="Let no session share variables; by default they may.")
    ] = None,
    session_memory_limit: Annotated[
        str | None, option("SIZE", "What one session may hold on each task, such as 2GB.")
    ] = None,
    force: Force = False,
    json: JsonOption = False,
) -> None:
    """Start a named cluster that outlives this command. One that is running gets these counts."""
    described = Description() if file is None else read_cluster_file(file)
    flags: dict[str, Any] = {
        "pack": pack,
        "timeout_s": timeout,
        "bind": bind,
        "port": port,
        "advertise": advertise,
        "worker_ports": worker_ports,
        "heartbeat_timeout_s": heartbeat_timeout,
        "allow_py_func": allow_py_func,
        "op_modules": op_module or None,
        "tls": overridden(described.settings.get("tls"), tls, tls_cert, tls_key, tls_ca),
        "isolate_sessions": isolate_sessions,
        "session_memory_limit": session_memory_limit,
    }
    given = {key: value for key, value in flags.items() if value is not None}
    settings = ClusterSettings(**described.settings | given)
    jobs = described.jobs | parse_job_flags(job or [])
    if not jobs:
        where = f"{file} has no `jobs`" if file else "no jobs are given"
        raise ValueError(f"{where}; add some, as in `graphspan up --job ps=1 --job worker=2`")
    name = checked_name(name or described.name or DEFAULT_NAME)
    if sys.stderr.isatty():
        print(f"Starting the cluster {name!r} ...", file=sys.stderr)
    started, resized = detached.up(name, jobs, settings, ray or described.ray, force)
    processes = master_status.fetch_status(started.master)
    if json:
        print_json(status_document(name, started.target, processes))
        return
    state = "was resized" if resized else "was already up" if started.existed else "is up"
    print(f"The cluster {name!r} {state} at {started.target}\n")
    print_processes(processes)
    print(_directions(name, started))


def _directions(name: str, started: Started) -> str:
    master = started.master
    if os.environ.get("GRAPHSPAN_TOKEN", "").strip():
        token = "The token is in GRAPHSPAN_TOKEN here. Set that to the same value there."
    else:
        token = (
            f"The token is in {token_path()}. Copy it to ~/.graphspan/token there,\n"
            "  with mode 600, or put it in GRAPHSPAN_TOKEN."
        )
    reason = "To encrypt the link, or if that address is out of reach,"
    if tls_for_client(master) is not None:
        token += (
            f"\n  It takes only TLS. Set {', '.join(VARIABLES)}\n"
            "  to a certificate that its CA has signed, that one's key, and the CA."
        )
        reason = "If that address is out of reach, and the master's certificate lists localhost,"
    return (
        f'\nConnect with gs.Session("{started.target}").\n\n'
        f"From another machine:\n  {token}\n"
        f"  {reason} forward the port:\n"
        f"    ssh -N -L {master.port}:{master.host}:{master.port} {Client.here()}\n"
        f'  and use gs.Session("{Address("localhost", master.port)}").\n\n'
        f"Stop it with: graphspan down {name}"
    )


def status(
    cluster: Which = None, name: Name = None, ray: FoundOn = None, json: JsonOption = False
) -> None:
    """Show a cluster's tasks: hosts, state, restarts, memory and open sessions."""
    name, target, master = locate(cluster, name, ray)
    processes = master_status.fetch_status(master)
    if json:
        print_json(status_document(name, target, processes))
        return
    print(f"The cluster {name!r} at {target}\n" if name else f"The cluster at {target}\n")
    print_processes(processes)


def status_document(
    name: str | None, target: str, processes: list[master_status.ProcessStatus]
) -> dict[str, Any]:
    """What `status --json` prints."""
    master, *tasks = processes
    return {
        "version": JSON_VERSION,
        "name": name,
        "target": target,
        "sessions": master.sessions,
        "master": {k: getattr(master, k) for k in ("host", "port", "pid", "memory_bytes")},
        "tasks": [task._asdict() for task in tasks],
    }


def print_processes(processes: list[master_status.ProcessStatus]) -> None:
    """The table of `status`."""
    headings = [h if h in master_status.TEXT_HEADINGS else f">{h}" for h in master_status.HEADINGS]
    print_table(headings, map(master_status.cells, processes))


def devices(
    cluster: Which = None, name: Name = None, ray: FoundOn = None, json: JsonOption = False
) -> None:
    """List a cluster's logical devices."""
    name, target, master = locate(cluster, name, ray)
    tasks = {task.name: task for task in master_status.list_tasks(master)}
    rows = [
        {
            "name": device,
            "type": DeviceSpec.from_string(device).device_type,
            "task": (task := tasks[task_of(device)]).name,
            "host": task.host,
            "state": task.state,
        }
        for device in master_status.list_devices(master)
    ]
    if json:
        print_json({"version": JSON_VERSION, "name": name, "target": target, "devices": rows})
    else:
        shown = ([row[key] for key in ("name", "type", "host", "state")] for row in rows)
        print_table(("device", "type", "host", "state"), shown)


def down(
    cluster: Annotated[
        str | None, typer.Argument(metavar="[CLUSTER]", help="Its name or its YAML file.")
    ] = None,
    name: Name = None,
    ray: FoundOn = None,
) -> None:
    """Remove a cluster, and nothing else. Its variables are lost."""
    if cluster and "://" in cluster:
        raise ValueError("a cluster is removed by its name, not by its target")
    name, ray = _named(cluster, name, ray)
    name = name or DEFAULT_NAME
    known = ray is not None or name in records.names()
    if detached.down(name, ray):
        print(f"The cluster {name!r} is down.")
    else:
        why = f"no cluster named {name!r} is running." if known else detached.not_recorded(name)
        print(f"Nothing to remove: {why}")


def _named(cluster: str | None, name: str | None, ray: str | None) -> tuple[str | None, str | None]:
    if cluster and (cluster.lower().endswith((".yaml", ".yml")) or os.sep in cluster):
        described = read_cluster_file(Path(cluster))
        return name or described.name or DEFAULT_NAME, ray or described.ray
    if cluster and name and cluster != name:
        raise ValueError(f"name one cluster, not both {cluster!r} and --name {name}")
    chosen = cluster or name
    return chosen and checked_name(chosen), ray


def locate(
    cluster: str | None, name: str | None, ray: str | None
) -> tuple[str | None, str, Address]:
    """The cluster's name if that is known, its target, and where to ask about it."""
    if cluster and "://" in cluster:
        if name or ray:
            raise ValueError("a target is enough; leave out --name and --ray")
        return None, cluster, Address.from_target(cluster)
    name, ray = _named(cluster, name, ray)
    if name is None:
        known = [] if ray else records.names()
        name = known[0] if len(known) == 1 else DEFAULT_NAME
    started = detached.find(name, ray)
    return name, started.target, started.master

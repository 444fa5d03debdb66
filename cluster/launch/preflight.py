"""Making the request to start a cluster, in the caller: its checks, its Ray and its token."""

import contextlib
import functools
import json
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from graphspan import errors
from graphspan.cluster.shortage import explain_shortage
from graphspan.cluster.spec.jobs import JobSpec, task_specs
from graphspan.cluster.spec.request import Caller, Request
from graphspan.cluster.spec.settings import ClusterSettings, checked_ray_address
from graphspan.wire.auth.certificates import context_for
from graphspan.wire.auth.tls_choice import blaming, tls_for_cluster
from graphspan.wire.auth.token import load_or_create_token
from graphspan.worker.gpu.driver.discovery import count_visible_gpus

# Ray's job server tells a job its runtime environment through this.
JOB_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"


def start_request(
    jobs: Mapping[str, int | JobSpec],
    settings: ClusterSettings,
    ray: str | None = None,
    name: str | None = None,
) -> Request:
    """Check all that can be checked before a process starts. Without `ray`, Ray is private."""
    if sys.platform != "linux":
        raise errors.UnimplementedError(
            message="a cluster needs Linux; here, use Session() or a cluster on another host"
        )
    tasks = task_specs(jobs, len(os.sched_getaffinity(0)))
    if (tls := tls_for_cluster(settings.tls)) is not None:
        with blaming("the cluster", tls):
            context_for(tls, server=False)
    start = functools.partial(Request, "start", tls=tls)
    if ray is not None:
        address, environment = resolve_ray(ray), _enclosing_runtime_env()
        return start(address, name, tasks, settings, load_or_create_token(), environment)
    demands = {task.name: {"GPU": task.gpus} for task in tasks if task.gpus}
    gpus = count_visible_gpus() if demands else 0
    if lines := explain_shortage(demands, [{"GPU": gpus}]):
        raise ValueError(
            f"this host has {gpus} GPUs, which is too few for the jobs:\n  " + "\n  ".join(lines)
        )
    caller = Caller(str(Path.home()), absolute_paths(sys.path))
    return start(None, name, tasks, settings, load_or_create_token(), {}, caller, gpus)


def absolute_paths(entries: Iterable[str]) -> list[str]:
    """An import path for other processes, less the entries in a deleted working directory."""
    paths = []
    for entry in entries:
        with contextlib.suppress(FileNotFoundError):
            paths.append(os.path.abspath(entry))
    return paths


def resolve_ray(address: str) -> str:
    """For "auto", prefer the Ray that this process has joined, then the one in RAY_ADDRESS."""
    if checked_ray_address(address) != "auto":
        return address
    if (context := _ray_context()) is not None:
        return str(context.gcs_address)
    return checked_ray_address(os.environ.get("RAY_ADDRESS") or address)


def _ray_context() -> Any:
    ray = sys.modules.get("ray")
    return ray.get_runtime_context() if ray is not None and ray.is_initialized() else None


def _enclosing_runtime_env() -> dict[str, Any]:
    if (context := _ray_context()) is not None:
        return dict(context.runtime_env)
    return dict(json.loads(os.environ.get(JOB_CONFIG, "{}")).get("runtime_env") or {})

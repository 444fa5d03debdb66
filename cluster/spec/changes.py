"""How a cluster that is asked for differs from one that is running, apart from its size."""

import json
from collections.abc import Mapping
from typing import Any

from graphspan.cluster.spec.request import Request
from graphspan.protocol.settings import job_of

# What it can hold, credentials among them, is not for an error's text.
_UNQUOTED = ("runtime_env",)


def differences(running: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    """Takes two of `Request.description`. A setting that came after the first has its default."""
    running = {**Request().description, **running}
    found = job_differences(running, wanted, partial=False)
    for key, value in wanted.items():
        if key != "jobs" and running[key] != value:
            found.append(
                f"{key} differs" if key in _UNQUOTED else _change(key, running[key], value)
            )
    return found


def job_differences(
    running: Mapping[str, Any], wanted: Mapping[str, Any], *, partial: bool
) -> list[str]:
    """With `partial`, the jobs that `wanted` leaves out are to stay as they are."""
    before, after = _jobs(running), _jobs(wanted)
    found = [f"the job {job!r} is new" for job in after if job not in before]
    found += [f"the job {job!r} is left out" for job in before if not (partial or job in after)]
    for job in (job for job in after if job in before):
        found += [
            _change(f"{field} of the job {job!r}", before[job][field], value)
            for field, value in after[job].items()
            if before[job][field] != value
        ]
    return found


def _jobs(description: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Each job's fields, under `JobSpec`'s names."""
    fields = "cpus", "gpus", "gpu_memory_limits", "memory_limit", "resources"
    return {
        job_of(task["name"]): {field: task[field] for field in fields}
        | {"cpu_devices": sum("/device:CPU:" in device for device in task["devices"])}
        for task in description["jobs"]
    }


def _change(what: str, before: Any, after: Any) -> str:
    old, new = ("not set" if value is None else json.dumps(value) for value in (before, after))
    return f"{what} is {old}, and would be {new}"

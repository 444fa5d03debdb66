"""A cluster as an operator writes it: in `--job` flags, or in a YAML file. Values are text."""

import dataclasses
import difflib
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from graphspan.cluster.spec.jobs import JOB_FIELDS, JobSpec, checked_field, job_specs

DEFAULT_NAME = "default"

_FLAG_FORM = "write it like worker=2, or worker=2,cpus=4,gpus=1,memory_limit=2GB"


@dataclasses.dataclass
class Description:
    """What was said. `settings` holds the fields of `ClusterSettings` that were given."""

    name: str | None = None
    ray: str | None = None
    jobs: dict[str, JobSpec] = dataclasses.field(default_factory=dict)
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)


def checked_name(name: str) -> str:
    """Raise ValueError unless `name` can name a cluster, and so a file."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name):
        raise ValueError(f"a cluster's name is up to 64 of a-z, A-Z, 0-9, _, . and -; got {name!r}")
    return name


def number(text: str) -> int | float | str:
    """The number that `text` spells, or else the text, for the field's own check to refuse."""
    try:
        value = float(text)
    except ValueError:
        return text
    return int(value) if value.is_integer() else value


def known_key(key: str, known: Collection[str]) -> str:
    """Return the key that `key` spells, with - for _ or in capitals. Raises ValueError."""
    plain = key.strip().lower().replace("-", "_")
    if plain in known:
        return plain
    close = difflib.get_close_matches(plain, known, n=1)
    hint = f"did you mean {close[0]!r}?" if close else f"the keys are {', '.join(known)}"
    raise ValueError(f"unknown key {key!r}; {hint}")


def job_field(name: str, written: Any) -> Any:
    """Check one field of a job, given as text or as a list or mapping of texts."""
    if name == "resources" and isinstance(written, Mapping):
        written = {k: number(v) if isinstance(v, str) else v for k, v in written.items()}
    elif name == "gpu_memory_limits" and isinstance(written, str):
        written = written.split("+")
    elif isinstance(written, str) and name != "memory_limit":
        written = number(written)
    return checked_field(name, written)


def parse_job_flags(flags: Iterable[str]) -> dict[str, JobSpec]:
    """Read values of `--job`, such as "worker=2,gpus=1,resources.ssd=1". Raises ValueError."""
    jobs: dict[str, JobSpec] = {}
    for flag in flags:
        try:
            name, spec = _parse_job_flag(flag)
            if name in jobs:
                raise ValueError(f"the job {name!r} is given twice")
            jobs |= job_specs({name: spec})
        except (TypeError, ValueError) as error:
            raise ValueError(f"--job {flag}: {error}") from None
    return jobs


def _parse_job_flag(flag: str) -> tuple[str, JobSpec]:
    pairs = [[side.strip() for side in part.split("=")] for part in flag.split(",")]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError(_FLAG_FORM)
    (name, count), *rest = pairs
    fields: dict[str, Any] = {"tasks": count}
    resources: dict[str, str] = {}
    for key, value in rest:
        prefix, dot, resource = key.partition(".")
        try:
            field = known_key(prefix, JOB_FIELDS)
        except ValueError as error:
            raise ValueError(f"{error} (each job has a --job of its own)") from None
        if bool(dot) != (field == "resources"):
            raise ValueError("write a custom resource like resources.ssd=1")
        if field in fields or resource in resources:
            raise ValueError(f"{key} is given twice")
        (resources if dot else fields)[resource or field] = value
    fields["resources"] = resources
    return name, JobSpec(**{key: job_field(key, value) for key, value in fields.items()})

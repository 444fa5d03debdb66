"""Reading a cluster's YAML file. Every mistake is reported with its line and key.

Scalars are read as the text that was written, by the key's own rule, so that YAML's guesses (`010`
is 8, `no` is false, `1:30` is 90) never apply.
"""

import contextlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import yaml

from graphspan.cluster.spec.description import (
    Description,
    checked_name,
    job_field,
    known_key,
    number,
)
from graphspan.cluster.spec.jobs import JOB_FIELDS, JobSpec, job_specs
from graphspan.cluster.spec.settings import SETTINGS, checked_ray_address, checked_setting

VERSION = 1

_KEYS = ("version", "name", "ray", "jobs", *SETTINGS)
_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"
_TEXT_SETTINGS = ("bind", "advertise", "op_modules", "session_memory_limit")
_DEEPEST = 20

# (the key's node, the value's node), by key
_Entries = dict[str, tuple[yaml.Node, yaml.Node]]


class _Located(ValueError):
    """It already says where."""


def read_cluster_file(path: Path) -> Description:
    """Raises ValueError for a mistake, and OSError. Paths in the file are relative to it."""
    content = path.read_bytes()
    try:
        documents = [d for d in yaml.compose_all(content, yaml.SafeLoader) if d.tag != _NULL]
    except yaml.MarkedYAMLError as error:
        raise ValueError(_syntax_error(path, error)) from None
    except yaml.reader.ReaderError as error:
        line = content[: error.position].count(b"\n") + 1
        raise ValueError(
            f"{path}, line {line}: this is not plain text ({error.reason}); save it as UTF-8"
        ) from None
    except RecursionError:
        raise ValueError(f"{path} is nested too deeply to be a cluster file") from None
    if not documents:
        raise ValueError(f"{path} is empty; the least that it needs is `jobs: {{worker: 2}}`")
    reader = _Reader(path)
    if len(documents) > 1:
        with reader.at(documents[1], ""):
            raise ValueError("a second document starts here, and a file describes one cluster")
    folder = path.absolute().parent
    with contextlib.chdir(folder):
        return reader.description(documents[0])


def _syntax_error(path: Path, error: yaml.MarkedYAMLError) -> str:
    mark = error.problem_mark or error.context_mark
    assert mark is not None
    text = f"{path}, line {mark.line + 1}: this is not valid YAML: {error.problem}"
    if error.context_mark is not None and error.context_mark.line != mark.line:
        text += f" ({error.context} at line {error.context_mark.line + 1})"
    if "'\\t'" in text:
        text += "; use spaces, not tabs"
    if "\N{NO-BREAK SPACE}" in (mark.buffer or ""):
        text += "; the file has no-break spaces, as text copied from a web page does"
    return f"{text}\n{mark.get_snippet() or ''}".rstrip()


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path = path

    @contextlib.contextmanager
    def at(self, node: yaml.Node, key: str) -> Iterator[None]:
        try:
            yield
        except _Located:
            raise
        except (TypeError, ValueError) as error:
            # The checks name their field, which `key` has just done.
            leaf = key.rpartition(".")[2]
            problem = str(error).removeprefix(f"a job's {leaf}: ").removeprefix(f"{leaf}: ")
            problem = problem.replace("a job's tasks: ", "tasks ")
            place = f"{self._path}, line {node.start_mark.line + 1}"
            raise _Located(": ".join(filter(None, (place, key, problem)))) from None

    def description(self, root: yaml.Node) -> Description:
        with self.at(root, ""):
            written = self._entries(root, "")
        # First, since a later version may have other keys.
        if "version" in written and written["version"][1].tag != _NULL:
            with self.at(written["version"][0], "version"):
                if number(text := self._text(written["version"][1])) != VERSION:
                    raise ValueError(f"this graphspan reads version {VERSION}, and not {text!r}")
        described = Description()
        for key, (place, value) in self._known(written, "", _KEYS).items():
            with self.at(place, key):
                if key == "name":
                    described.name = checked_name(self._text(value))
                elif key == "ray":
                    described.ray = checked_ray_address(self._text(value))
                elif key == "jobs":
                    described.jobs = self._jobs(value)
                elif key != "version":
                    described.settings[key] = checked_setting(key, self._setting(key, value))
        return described

    def _jobs(self, node: yaml.Node) -> dict[str, JobSpec]:
        jobs: dict[str, JobSpec] = {}
        for name, (place, value) in self._entries(node, "jobs.").items():
            with self.at(place, f"jobs.{name}"):
                jobs |= job_specs({name: self._job(value, f"jobs.{name}.")})
        return jobs

    def _job(self, node: yaml.Node, prefix: str) -> JobSpec:
        if not isinstance(node, yaml.MappingNode):
            return JobSpec(tasks=job_field("tasks", self._plain(node, prefix)))
        fields = {}
        entries = self._known(self._entries(node, prefix), prefix, JOB_FIELDS)
        for key, (place, value) in entries.items():
            with self.at(place, prefix + key):
                fields[key] = job_field(key, self._plain(value, f"{prefix}{key}."))
        return JobSpec(**fields)

    def _setting(self, key: str, node: yaml.Node) -> Any:
        value = self._plain(node, f"{key}.")
        if key == "runtime_env" and isinstance(value, dict):
            # These are Ray's keys, so YAML's types apply, except that variables are always text.
            typed = yaml.constructor.SafeConstructor()
            try:
                built = typed.construct_object(node, deep=True)
            except yaml.YAMLError as error:
                raise ValueError(getattr(error, "problem", error)) from None
            return built | ({"env_vars": value["env_vars"]} if "env_vars" in value else {})
        if key == "worker_ports":
            return [number(str(end)) for end in value] if isinstance(value, list) else value
        if not isinstance(value, str) or key in _TEXT_SETTINGS:
            return value
        return yaml.SafeLoader.bool_values.get(value.lower(), number(value))

    def _known(self, entries: _Entries, prefix: str, known: Collection[str]) -> _Entries:
        """Check the keys, and leave out those with no value."""
        found: _Entries = {}
        for written, (place, value) in entries.items():
            with self.at(place, prefix.rstrip(".")):
                if (key := known_key(written, known)) in found:
                    raise ValueError(f"{key} is given twice")
            found[key] = place, value
        return {key: entry for key, entry in found.items() if entry[1].tag != _NULL}

    def _entries(self, node: yaml.Node, prefix: str, depth: int = 0) -> _Entries:
        if not isinstance(node, yaml.MappingNode):
            written = repr(node.value) if isinstance(node, yaml.ScalarNode) else "a list"
            raise ValueError(f"must be lines of `key: value`; got {written}")
        own: _Entries = {}
        merged: _Entries = {}
        for place, value in node.value:
            with self.at(place, prefix.rstrip(".")):
                if place.tag == _MERGE:
                    for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                        merged = self._entries(source, prefix, _deeper(depth)) | merged
                elif (key := self._text(place)) in own:
                    first = own[key][0].start_mark.line + 1
                    raise ValueError(f"{key} is given twice; the first is on line {first}")
                else:
                    own[key] = place, value
        return merged | own

    def _plain(self, node: yaml.Node, prefix: str, depth: int = 0) -> Any:
        """Text, or lists and mappings of it."""
        if isinstance(node, yaml.SequenceNode):
            return [self._plain(item, prefix, _deeper(depth)) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            entries = self._entries(node, prefix).items()
            return {key: self._plain(value, prefix, _deeper(depth)) for key, (_, value) in entries}
        return node.value if prefix.startswith("runtime_env") else self._text(node)

    def _text(self, node: yaml.Node) -> str:
        if not isinstance(node, yaml.ScalarNode):
            raise ValueError("must be a single value, not a list or a mapping")
        return str(node.value).strip()


def _deeper(depth: int) -> int:
    if depth >= _DEEPEST:
        raise ValueError("is nested too deeply, or contains itself")
    return depth + 1

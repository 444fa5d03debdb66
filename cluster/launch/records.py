"""What this user's home remembers of the clusters that `graphspan up` started."""

import contextlib
import fcntl
import json
import os
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from graphspan import errors
from graphspan.cluster.spec.description import checked_name
from graphspan.cluster.spec.request import Started

VERSION = 1


class Record(NamedTuple):
    """One named cluster."""

    name: str
    started: Started
    # Hosts may share a home, and a process id means something on only one of them.
    host: str
    # The launcher of a private Ray.
    pid: int | None = None
    folder: str | None = None

    @classmethod
    def here(
        cls, name: str, started: Started, pid: int | None = None, folder: str | None = None
    ) -> "Record":
        """A record made on this host."""
        return cls(name, started._replace(existed=False), socket.gethostname(), pid, folder)


def _folder() -> Path:
    return Path.home() / ".graphspan" / "clusters"


def _path(name: str) -> Path:
    return _folder() / f"{checked_name(name)}.json"


def names() -> list[str]:
    """Of all the recorded clusters."""
    return sorted(path.stem for path in _folder().glob("*.json"))


def load(name: str) -> Record | None:
    """Raises DataLossError for a file that this graphspan cannot read."""
    path = _path(name)
    try:
        fields = json.loads(path.read_bytes())
        if (version := fields.pop("version")) != VERSION:
            raise ValueError(f"it has version {version}, and this graphspan reads {VERSION}")
        return Record(**fields | {"started": Started.from_json(fields["started"])})
    except FileNotFoundError:
        return None
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise errors.DataLossError(
            message=f"cannot read the record {path}: {error}.",
            remedy="use the graphspan that wrote it, or delete it if that cluster is gone.",
        ) from None


def save(record: Record) -> None:
    """Write it whole or not at all. The caller holds `locked`."""
    fields = {"version": VERSION, **record._asdict(), "started": record.started._asdict()}
    draft = _path(record.name).with_suffix(".draft")
    draft.touch(mode=0o600)  # A runtime environment can hold credentials.
    draft.write_text(json.dumps(fields, indent=2) + "\n")
    draft.replace(_path(record.name))


def forget(name: str) -> None:
    """Remove the record, if there is one."""
    _path(name).unlink(missing_ok=True)


@contextlib.contextmanager
def locked(name: str) -> Iterator[None]:
    """Keep any other `up` or `down` of this name waiting."""
    path = _path(name).with_suffix(".lock")
    for folder in (path.parent.parent, path.parent):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    while True:
        with open(path, "w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                current = path.stat().st_ino == os.fstat(file.fileno()).st_ino
            except FileNotFoundError:
                current = False
            if current:  # Otherwise its holder has removed it.
                try:
                    yield
                finally:
                    path.unlink()
                return

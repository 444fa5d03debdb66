"""TensorFlow's checkpoints in a folder that graphspan saves to. No save destroys one."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from graphspan import errors
from graphspan.checkpoint import files
from graphspan.checkpoint.manifest import is_tensorflows
from graphspan.graph.user_code import warn

_SUFFIX = re.compile(r"\.data-\d+-of-\d+|\.meta")


def is_foreign(path: str) -> bool:
    """Whether TensorFlow wrote the checkpoint at this path."""
    with contextlib.suppress(errors.NotFoundError):
        return is_tensorflows(files.read_index(path))
    return False


def _suffixes(path: str) -> list[str]:
    """Of the files that TensorFlow has at this path, apart from the index."""
    folder, own = os.path.split(path)
    found = (name[len(own) :] for name in os.listdir(folder or ".") if name.startswith(own))
    return list(filter(_SUFFIX.fullmatch, found))


@contextlib.contextmanager
def moved_aside(path: str) -> Iterator[None]:
    """Rename TensorFlow's checkpoint, if the block replaces its index. Raises OSError."""
    if not is_foreign(path):
        yield
        return
    names = (f"{path}.tensorflow{f'-{count}' if count else ''}" for count in itertools.count())
    aside = next(name for name in names if not os.path.lexists(files.manifest_path(name)))
    # Until the block has ended well, the checkpoint stays whole where it is.
    files.replace_file(files.manifest_path(aside), files.read_index(path))
    try:
        yield
    finally:
        if is_foreign(path):
            os.unlink(files.manifest_path(aside))
        else:
            for suffix in _suffixes(path):
                os.rename(path + suffix, aside + suffix)
    warn(f"TensorFlow's checkpoint {path!r} is now {aside!r}, as this save has taken its path")


def remove_foreign(path: str) -> None:
    """Delete TensorFlow's checkpoint, its index first."""
    with files.file_errors(f"cannot delete the checkpoint {path!r}"):
        for name in (files.manifest_path(path), *(path + suffix for suffix in _suffixes(path))):
            Path(name).unlink(missing_ok=True)

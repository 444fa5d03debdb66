"""Local files, as in `tf.gfile`. A failure is an `errors.OpError`, as it is there."""

import contextlib
import glob
import os
import shutil
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING, Any

from graphspan import errors
from graphspan._absent import explainer
from graphspan.wire.limits import descriptor_shortage

__all__ = [
    "Copy",
    "DeleteRecursively",
    "Exists",
    "FastGFile",
    "GFile",
    "Glob",
    "IsDirectory",
    "ListDirectory",
    "MakeDirs",
    "MkDir",
    "Open",
    "Remove",
    "Rename",
]

_Path = str | bytes | os.PathLike[str]

_ERRORS: dict[type[OSError], type[errors.OpError]] = {
    FileNotFoundError: errors.NotFoundError,
    FileExistsError: errors.AlreadyExistsError,
    PermissionError: errors.PermissionDeniedError,
}


@contextlib.contextmanager
def _local(path: _Path) -> Iterator[str]:
    """Yield the path as text, and translate the errors of what is done with it."""
    text = os.fsdecode(path).removeprefix("file://")
    if "://" in text:
        message = f"gfile has only local files; mount or copy {text!r} first"
        raise errors.UnimplementedError(None, None, message)
    try:
        yield text
    except OSError as error:
        kind = _ERRORS.get(type(error), errors.FailedPreconditionError)
        other = kind(None, None, str(error))
        raise descriptor_shortage(f"cannot use {text!r}", error) or other from None


def GFile(name: _Path, mode: str = "r") -> IO[Any]:
    """Open a file, as `open` does. Text is UTF-8, and reading it skips a BOM."""
    encoding = "utf-8-sig" if mode in ("r", "rt") else "utf-8"
    with _local(name) as path:
        return open(path, mode, encoding=None if "b" in mode else encoding)


Open = FastGFile = GFile


def Exists(filename: _Path) -> bool:
    """Whether there is such a file or directory."""
    with _local(filename) as path:
        return os.path.exists(path)


def IsDirectory(dirname: _Path) -> bool:
    """Whether there is such a directory."""
    with _local(dirname) as path:
        return os.path.isdir(path)


def ListDirectory(dirname: _Path) -> list[str]:
    """The names in a directory."""
    with _local(dirname) as path:
        return os.listdir(path)


def Glob(filename: _Path | list[_Path]) -> list[str]:
    """The paths that match a pattern, or any of a list of them."""
    if isinstance(filename, list | tuple):
        return [match for pattern in filename for match in Glob(pattern)]
    with _local(filename) as path:
        return sorted(glob.glob(path, include_hidden=True))


def MkDir(dirname: _Path) -> None:
    """Make a directory, unless it exists. Its parent must."""
    with _local(dirname) as path:
        if not os.path.isdir(path):
            os.mkdir(path)


def MakeDirs(dirname: _Path) -> None:
    """Make a directory and its parents, unless they exist."""
    with _local(dirname) as path:
        os.makedirs(path, exist_ok=True)


def Remove(filename: _Path) -> None:
    """Delete a file."""
    with _local(filename) as path:
        os.remove(path)


def DeleteRecursively(dirname: _Path) -> None:
    """Delete a directory and all that is in it."""
    with _local(dirname) as path:
        shutil.rmtree(path)


def Copy(oldpath: _Path, newpath: _Path, overwrite: bool = False) -> None:
    """Copy a file. Without `overwrite`, an existing `newpath` is an AlreadyExistsError."""
    with _local(oldpath) as old, _local(newpath) as new:
        shutil.copyfile(old, _vacant(new, overwrite))


def Rename(oldname: _Path, newname: _Path, overwrite: bool = False) -> None:
    """Move a file or a directory. `overwrite` is as for `Copy`."""
    with _local(oldname) as old, _local(newname) as new:
        os.replace(old, _vacant(new, overwrite))


def _vacant(path: str, overwrite: bool) -> str:
    if not overwrite and os.path.lexists(path):
        raise FileExistsError(f"{path!r} exists; pass overwrite=True to replace it")
    return path


if not TYPE_CHECKING:
    __getattr__ = explainer(__name__)

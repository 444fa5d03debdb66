"""The names of a checkpoint's files, and the order in which they appear and go."""

import contextlib
import errno
import fcntl
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Self

from graphspan import errors
from graphspan.checkpoint.manifest import ID_PATTERN, Manifest, is_tensorflows, parse_manifest
from graphspan.wire.limits import descriptor_shortage

_SHARD = re.compile(rf"(.*)\.data-({ID_PATTERN})-\d+-of-\d+\.safetensors", re.DOTALL)
_DRAFT = re.compile(rf"(.*)\.index-({ID_PATTERN})\.tmp", re.DOTALL)

_SPACE = errors.ResourceExhaustedError, "free some space, or lower max_to_keep"
_ACCESS = errors.PermissionDeniedError, "give the client and every task access to that folder"
_PATH = errors.FailedPreconditionError, "give a path like 'folder/model'"
_MEANINGS: dict[int | None, tuple[type[errors.OpError], str]] = {
    **dict.fromkeys([errno.ENOSPC, errno.EDQUOT, errno.EFBIG], _SPACE),
    **dict.fromkeys([errno.EACCES, errno.EPERM, errno.EROFS], _ACCESS),
    **dict.fromkeys([errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENAMETOOLONG], _PATH),
    errno.ENOENT: (errors.NotFoundError, "a checkpoint needs its .index and all its .data files"),
}


@contextlib.contextmanager
def file_errors(action: str, remedy: str | None = None) -> Iterator[None]:
    """Turn an OSError into the `OpError` for it. The default remedies are for checkpoints."""
    try:
        yield
    except OSError as error:
        kind, fix = _MEANINGS.get(error.errno, (errors.UnknownError, "check the file system"))
        other = kind(message=f"{action}: {error}.", remedy=f"{remedy or fix}.")
        raise descriptor_shortage(action, error) or other from None


def unseen(who: str, path: str) -> errors.OpError:
    """The error for a checkpoint that is not on a shared file system."""
    return errors.NotFoundError(
        message=f"{who} cannot see the files of the checkpoint {path!r}: the path is not shared "
        "by the client and all the tasks.",
        remedy="use a folder on a shared file system that every host mounts at the same path.",
    )


def absolute(path: str) -> str:
    """The path from the root, as it is spelled. Raises NotFoundError if that cannot be told."""
    try:
        return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
    except FileNotFoundError:
        raise errors.NotFoundError(
            message=f"cannot use the relative path {path!r}: the working directory was deleted.",
            remedy="give an absolute path.",
        ) from None


def manifest_path(path: str) -> str:
    """The file whose presence makes `path` a checkpoint."""
    return f"{path}.index"


def draft_path(path: str, save_id: str) -> str:
    """The file that exists while a save is under way, and then becomes the manifest."""
    return f"{path}.index-{save_id}.tmp"


def shard_path(path: str, save_id: str, index: int, count: int) -> str:
    """The file of one task."""
    return f"{path}.data-{save_id}-{index:05d}-of-{count:05d}.safetensors"


def read_index(path: str) -> bytes:
    """The content of a checkpoint's `.index`. Raises NotFoundError."""
    with file_errors(f"cannot read the checkpoint {path!r}"):
        return Path(manifest_path(path)).read_bytes()


def read_manifest(path: str) -> Manifest:
    """The manifest of a checkpoint. Raises NotFoundError, and what `parse_manifest` does."""
    return parse_manifest(read_index(path), path)


class Draft:
    """A save under way. As a context manager it removes its files, unless it was committed.

    Its file is locked for as long as this process works on it. That is how a later save tells the
    remains of a crash from the files of another client.
    """

    def __init__(self, path: str) -> None:
        """Raises OSError."""
        self._path = path
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        _sweep(path)
        self.id, self._file = _new_draft(path)

    def commit(self, manifest: Manifest) -> None:
        """Make this save the checkpoint at its path, in one atomic step. Raises OSError."""
        _sync_folder(self._file.name)  # The names of the shards must outlast a power cut first.
        _commit(self._file, manifest.encode(), manifest_path(self._path))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with contextlib.suppress(OSError), self._file:
            Path(self._file.name).unlink(missing_ok=True)
        _sweep(self._path)


def replace_file(path: str, data: bytes) -> None:
    """Give a file new content, atomically and durably. Raises OSError."""
    _, draft = _new_draft(path)
    with draft:
        try:
            _commit(draft, data, path)
        finally:
            Path(draft.name).unlink(missing_ok=True)


def _new_draft(path: str) -> tuple[str, BinaryIO]:
    while True:
        save_id = os.urandom(8).hex()
        file = open(draft_path(path, save_id), "xb", buffering=0)  # noqa: SIM115
        with contextlib.suppress(OSError):  # Without locks, nobody takes it for dead either.
            fcntl.flock(file, fcntl.LOCK_EX)
        if os.path.exists(file.name):  # Or another client swept it before the lock.
            return save_id, file
        file.close()


def _commit(file: BinaryIO, data: bytes, path: str) -> None:
    while data:
        data = data[file.write(data) :]
    os.fsync(file.fileno())
    os.replace(file.name, path)
    _sync_folder(path)


def _sync_folder(member: str) -> None:
    folder = os.open(os.path.dirname(member) or ".", os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # Some network file systems cannot.
            os.fsync(folder)
    finally:
        os.close(folder)


def remove(path: str) -> None:
    """Delete a checkpoint, its manifest first, so that no reader finds half of it."""
    with file_errors(f"cannot delete the checkpoint {path!r}"):
        Path(manifest_path(path)).unlink(missing_ok=True)
    _sweep(path)


def _sweep(path: str) -> None:
    """Delete what crashed saves left in the folder, and the shards of `path` that are not in use.

    It only tidies, so what cannot be deleted stays.
    """
    folder, own = os.path.split(path)
    names: list[str] = []
    with contextlib.suppress(OSError):
        names = os.listdir(folder or ".")
    shards: dict[tuple[str, ...], list[str]] = {}
    for match in filter(None, map(_SHARD.fullmatch, names)):
        shards.setdefault(match.groups(), []).append(match.string)
    drafts = {match.groups() for match in filter(None, map(_DRAFT.fullmatch, names))}
    for prefix, save_id in drafts | {save for save in shards if save[0] == own}:
        with contextlib.suppress(OSError, errors.OpError):
            if _abandoned(os.path.join(folder, prefix), save_id):
                for name in shards.get((prefix, save_id), ()):
                    Path(folder, name).unlink(missing_ok=True)
                Path(draft_path(os.path.join(folder, prefix), save_id)).unlink(missing_ok=True)


def _abandoned(path: str, save_id: str) -> bool:
    # The draft is looked at first: it turns into the manifest, and never back.
    with contextlib.suppress(FileNotFoundError), open(draft_path(path, save_id), "rb") as draft:
        try:
            fcntl.flock(draft, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError:
            return False
    try:
        index = read_index(path)
    except errors.NotFoundError:
        return True
    return is_tensorflows(index) or parse_manifest(index, path).id != save_id

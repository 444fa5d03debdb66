"""The file `checkpoint`, which lists the checkpoints that a folder keeps and names the latest."""

import codecs
import contextlib
import dataclasses
import json
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path

from graphspan import errors
from graphspan.checkpoint import files
from graphspan.checkpoint.foreign import is_foreign, remove_foreign

logger = logging.getLogger(__name__)

StrPath = str | os.PathLike[str]

_VERSION_LINE = "# graphspan checkpoint state, version 1"
_LATEST, _KEPT = "model_checkpoint_path", "all_model_checkpoint_paths"
# A string of protobuf's text form, in which TensorFlow escapes bytes as C does.
_C_STRING = re.compile(r""""((?:[^"\\]|\\[abfnrtv'"\\0-3]|\\x[0-9a-fA-F]{2})*)"\s*(#.*)?""")


@dataclasses.dataclass
class CheckpointState:
    """The path of a folder's latest checkpoint, and of all that it keeps, oldest first."""

    model_checkpoint_path: str
    all_model_checkpoint_paths: list[str]


def state_path(folder: StrPath, latest_filename: str | None) -> str:
    """Where the folder's state is."""
    return os.path.join(folder, latest_filename or "checkpoint")


def get_checkpoint_state(
    checkpoint_dir: StrPath, latest_filename: str | None = None
) -> CheckpointState | None:
    """What `Saver.save`, or TensorFlow, recorded in a folder. None if there is no record.

    Raises DataLossError if the record is damaged, so that training never starts over by mistake.
    """
    path = state_path(checkpoint_dir, latest_filename)
    with files.file_errors(f"cannot read {path!r}"):
        try:
            lines = Path(path).read_text("utf-8-sig", errors="replace").splitlines()
        except (FileNotFoundError, NotADirectoryError):
            return None
    found: dict[str, list[str]] = {_LATEST: [], _KEPT: []}
    try:
        for key, _, value in (line.partition(":") for line in lines):
            if (paths := found.get(key.strip())) is not None:
                paths.append(os.path.join(checkpoint_dir, _quoted(value.strip())))
        [latest] = found[_LATEST]
    except (TypeError, ValueError, RecursionError):
        raise errors.DataLossError(
            message=f"{path!r} is damaged: it does not name the latest checkpoint.",
            remedy=f'replace its content with one line of UTF-8, such as {_LATEST}: "model-100"',
        ) from None
    if _VERSION_LINE in lines:
        return CheckpointState(latest, found[_KEPT])
    return CheckpointState(
        _followed(latest, checkpoint_dir), [_followed(own, checkpoint_dir) for own in found[_KEPT]]
    )


def _followed(path: str, folder: StrPath) -> str:
    """TensorFlow records absolute paths, which go stale when their folder is moved."""
    moved = os.path.join(folder, os.path.basename(path))
    return moved if not checkpoint_exists(path) and checkpoint_exists(moved) else path


def foreign_checkpoints(folder: StrPath, latest_filename: str | None) -> list[str]:
    """TensorFlow's checkpoints among those that a folder lists, if its list can be read."""
    with contextlib.suppress(errors.OpError):
        if state := get_checkpoint_state(folder, latest_filename):
            listed = dict.fromkeys([*state.all_model_checkpoint_paths, state.model_checkpoint_path])
            return [path for path in listed if checkpoint_exists(path) and is_foreign(path)]
    return []


def _quoted(text: str) -> str:
    """The string in double quotes, which only a comment may follow. Raises ValueError."""
    if match := _C_STRING.fullmatch(text):
        unescaped = codecs.decode(match[1].encode(), "unicode_escape")
        return os.fsdecode(unescaped.encode("latin-1"))
    value, end = json.JSONDecoder().raw_decode(text)
    if not isinstance(value, str) or text[end:].partition("#")[0].strip():
        raise ValueError(text)
    return value


def update_checkpoint_state(
    save_dir: StrPath,
    model_checkpoint_path: StrPath,
    all_model_checkpoint_paths: Sequence[StrPath] | None = None,
    latest_filename: str | None = None,
) -> None:
    """Record a folder's latest checkpoint, and the earlier ones that it keeps. It is atomic."""

    def name(path: StrPath) -> str:
        # Relative, so that the folder can be moved.
        folder, own = os.path.split(path)
        folder = os.path.abspath(folder)
        return json.dumps(own if folder == os.path.abspath(save_dir) else os.path.join(folder, own))

    latest = name(model_checkpoint_path)
    kept = [own for own in map(name, all_model_checkpoint_paths or ()) if own != latest]
    lines = [_VERSION_LINE, f"{_LATEST}: {latest}", *(f"{_KEPT}: {p}" for p in [*kept, latest]), ""]
    path = state_path(save_dir, latest_filename)
    with files.file_errors(f"cannot write {path!r}"):
        files.replace_file(path, "\n".join(lines).encode())


def latest_checkpoint(checkpoint_dir: StrPath, latest_filename: str | None = None) -> str | None:
    """The path to pass to `Saver.restore` for a folder's latest checkpoint, or None."""
    state = get_checkpoint_state(checkpoint_dir, latest_filename)
    if state is not None and not checkpoint_exists(state.model_checkpoint_path):
        # A save may have replaced it just now.
        state = get_checkpoint_state(checkpoint_dir, latest_filename)
    if state is None:
        return None
    if checkpoint_exists(state.model_checkpoint_path):
        return state.model_checkpoint_path
    logger.warning("the latest checkpoint, %r, has been deleted", state.model_checkpoint_path)
    return None


def checkpoint_exists(checkpoint_prefix: StrPath) -> bool:
    """Whether a save to this path has been completed."""
    return os.path.isfile(files.manifest_path(os.fspath(checkpoint_prefix)))


def remove_checkpoint(checkpoint_prefix: StrPath) -> None:
    """Delete the files of a checkpoint, if there are any."""
    path = os.fspath(checkpoint_prefix)
    if is_foreign(path):
        remove_foreign(path)
    files.remove(path)

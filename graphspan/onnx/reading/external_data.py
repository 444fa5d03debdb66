"""Finding the bytes of a tensor that a model keeps outside its messages."""

import math
import os
from pathlib import Path, PurePosixPath

from onnx import TensorProto

from graphspan.onnx.reading.element_types import bits
from graphspan.onnx.reading.files import IN_MODEL_FILE, LFS_POINTER


def external_range(tensor: TensorProto, file: Path | None) -> tuple[Path, int, int]:
    """The file, offset and length of external data, checked against the folder and the file."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    if file is None:
        raise ValueError("it is external data, so the model must be imported from its file")
    own = IN_MODEL_FILE in entries
    path = file if own else _external_file(entries.get("location", ""), file)
    size = path.stat().st_size
    numbers = entries.get("offset") or "0", entries.get("length") or "0"
    if not all(number.isdecimal() for number in numbers) or min(tensor.dims, default=0) < 0:
        raise ValueError(f"its external data has a bad offset, length or shape: {entries}")
    offset, length = map(int, numbers)
    if tensor.data_type == TensorProto.STRING:
        raise ValueError("strings cannot be external data")
    needed = (math.prod(tensor.dims) * bits(tensor) + 7) // 8
    if length not in (0, needed):
        raise ValueError(f"shape {list(tensor.dims)} takes {needed:,} bytes, but it has {length:,}")
    if offset + needed > size:
        with path.open("rb") as stream:
            pointer = stream.read(64).startswith(LFS_POINTER)
        raise ValueError(
            f"{path} is a Git LFS pointer, not the weights; run `git lfs pull` in its repository"
            if pointer
            else f"{path} is truncated: it has {size:,} bytes, and this tensor ends at byte "
            f"{offset + needed:,}; download it again"
        )
    return path, offset, needed


def _external_file(location: str, file: Path) -> Path:
    folder = file.parent
    written = PurePosixPath(os.path.normpath(location.replace("\\", "/")))
    path, home = Path(os.path.realpath(folder / written)), Path(os.path.realpath(folder))
    escapes = written.is_absolute() or ".." in written.parts
    beside = path.parent == Path(os.path.realpath(file)).parent
    if escapes or not (beside or path.is_relative_to(home) or _is_cached_blob(path, home)):
        raise ValueError(
            f"its external data, {location!r}, is outside the model's folder {folder}, and is "
            "refused; put the weights beside the model"
        )
    if not path.is_file():
        raise FileNotFoundError(
            f"the model keeps weights in {folder / written}, and there is no such file; "
            "download it too, into the model's folder"
        )
    return path


def _is_cached_blob(path: Path, folder: Path) -> bool:
    """Whether `folder` is in a Hugging Face cache, and `path` is where that cache's links lead.

    From `cache/repository/snapshots/...` they lead to `cache/repository/blobs/hash`, and for a file
    that repositories share, on to `cache/blobs/prefix/hash`.
    """
    repositories = [parent.parent for parent in folder.parents if parent.name == "snapshots"]
    return any(
        path.parent == home / "blobs" or path.parent == home.parent / "blobs" / path.name[:2]
        for home in repositories
    )

"""Parsing a model's file, which is binary or text whatever its name."""

import re
from pathlib import Path
from typing import Any

from graphspan import errors
from graphspan.onnx.reading.files import LFS_POINTER, other_format
from graphspan.tensorflow import schemas
from graphspan.tensorflow.graphs.reading.faults import DamagedModelError

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")

# A field's name and what follows it, after any comments. No binary message starts like that.
_TEXT = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s|#[^\n\0]*+\n)*+[a-z_]{3,}\s*[:{<]\s*[\s\w{<}\"\[#]")
_BINARY = re.compile(rb"[\0-\x08\x0e-\x1f]")
_SNIFFED_BYTES = 1 << 16


def parse(kind: Any, data: bytes, source: str) -> Any:
    """The message of this class. Raises DataLossError."""
    head = data[:_SNIFFED_BYTES]
    if head.startswith(LFS_POINTER):
        raise DamagedModelError(
            message=f"{source} is a Git LFS pointer, not the model.", remedy="run `git lfs pull`."
        )
    if (other := other_format(head)) is not None:
        raise DamagedModelError(
            message=f"{source} is {other}, not a TensorFlow {kind.DESCRIPTOR.name}.",
            remedy="give a frozen graph or a SavedModel, such as Keras's model.export() writes.",
        )
    text = _TEXT.match(head)
    is_text = text is not None and not _BINARY.search(head, 0, text.end() + 16)
    try:
        return (schemas.parse_text if is_text else schemas.parse_binary)(kind, data, source)
    except errors.DataLossError as error:
        raise DamagedModelError(message=error._problem, remedy=error.remedy) from None


def read(kind: Any, file: Path) -> Any:
    """`parse` for a file. Also raises OSError."""
    return parse(kind, file.read_bytes(), repr(str(file)))


def saved_model_file(path: Path) -> Path | None:
    """The file with the graphs, if `path` is a SavedModel's folder or that file itself."""
    if not path.is_dir():
        return path if path.name in SAVED_MODEL_FILES else None
    for name in SAVED_MODEL_FILES:
        if (path / name).is_file():
            return path / name
    inner = sorted(found.parent.name for found in path.glob("*/saved_model.pb*"))
    raise ValueError(
        f"the folder {str(path)!r} is no SavedModel: it has no saved_model.pb"
        + (f"; give one of its folders, such as {inner[-1]!r}" if inner else "")
    )

"""Reading a model's file, and saying what is wrong with one that is no model."""

import mmap
import os
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from graphspan.onnx.reading.protobuf import BYTES, Bytes, fields, varint
from graphspan.wire.memory.pool import SMALL_BYTES

# The key that external data has in place of a location, if it lies in the model's own file.
IN_MODEL_FILE = "graphspan.in_model_file"
LFS_POINTER = b"version https://git-lfs"

# A smaller file is read whole, and can then be moved or changed.
_STREAMED_FILE_BYTES = 16 << 20

# For each kind of message, the fields that can lead to a tensor, and their kinds.
_PATHS_TO_TENSORS = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
}
_MAX_DEPTH = 100

_SIGNATURES = {
    b"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint",
    b"\x1f\x8b": "a gzip archive",
    b"\x93NUMPY": "a NumPy array",
    b"\x89HDF": "an HDF5 file",
    b"GGUF": "a GGUF file",
    b"<!doctype": "a web page",
    b"<html": "a web page",
}


def read_model(file: Path) -> onnx.ModelProto:
    """Parse the model. The large weights of a large file stay there, as external data."""
    with file.open("rb") as stream:
        if os.fstat(stream.fileno()).st_size < _STREAMED_FILE_BYTES:
            return _parse(stream.read(), file)
        with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _parse(data, file)


def _parse(data: Bytes, file: Path) -> onnx.ModelProto:
    head = data[:64]
    if head.startswith(LFS_POINTER):
        raise ValueError(
            f"{file} is a Git LFS pointer, not the model itself; run `git lfs pull` in its "
            "repository, or download the file"
        )
    if not head:
        raise ValueError(f"{file} is empty, not an ONNX model; download or export it again")
    # Every writer puts the IR version first: field 1, a small number.
    starts_like_a_model = head[0] == 8 and head[1:2] < b"\x40"
    truncated = ValueError(
        f"{file} is truncated: the ONNX model breaks off after {len(data):,} bytes; "
        "download or export it again"
    )
    model = onnx.ModelProto()
    try:
        if isinstance(data, bytes):
            list(fields(data, 0, len(data)))
        else:
            data = _without_weights(data, 0, len(data), "model")
        model.ParseFromString(data)
    except EOFError:
        raise truncated if starts_like_a_model else _not_onnx(file, head) from None
    except DecodeError:
        raise _not_onnx(file, head) from None
    if model.HasField("graph") and model.opset_import:
        return model
    # These fields come last. So a model without foreign fields was cut between two of its own.
    model.DiscardUnknownFields()
    raise (
        truncated
        if starts_like_a_model and model.ByteSize() == len(data)
        else _not_onnx(file, head)
    )


def other_format(head: bytes) -> str | None:
    """What a file that starts so is, if it is of a kind that is often taken for a model."""
    head = head.lstrip().lower()
    return next(
        (kind for start, kind in _SIGNATURES.items() if head.startswith(start.lower())), None
    )


def _not_onnx(file: Path, head: bytes) -> ValueError:
    kind = other_format(head)
    what = f"it looks like {kind}" if kind else "it has another format, or is corrupt"
    return ValueError(f"{file} is not an ONNX model: {what}; export the model as a .onnx file")


def _without_weights(data: Bytes, start: int, end: int, kind: str, depth: int = 0) -> bytes:
    """Return a message in which each large tensor only says where in the file its bytes are."""
    if depth > _MAX_DEPTH:
        raise DecodeError
    parts = []
    for field in fields(data, start, end):
        large = field.wire_type == BYTES and field.end - field.payload > SMALL_BYTES
        inner = _PATHS_TO_TENSORS.get(kind, {}).get(field.number)
        if large and inner:
            message = _without_weights(data, field.payload, field.end, inner, depth + 1)
            parts += [varint(field.number * 8 + BYTES), varint(len(message)), message]
        elif large and kind == "tensor" and field.number == onnx.TensorProto.RAW_DATA_FIELD_NUMBER:
            where = onnx.TensorProto(data_location=onnx.TensorProto.EXTERNAL)
            where.external_data.add(key=IN_MODEL_FILE)
            where.external_data.add(key="offset", value=str(field.payload))
            where.external_data.add(key="length", value=str(field.end - field.payload))
            # Of a field that is given twice the last counts, and some writers spell out defaults.
            return b"".join([*parts, data[field.end : end], where.SerializeToString()])
        else:
            parts.append(data[field.start : field.end])
    return b"".join(parts)

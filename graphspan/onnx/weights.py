"""ONNX's element types, and turning its stored tensors into constants.

`file` is the model's file, beside which its external data lies, or None if it has none.
"""

import math
import os
import re
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper

from graphspan.graph import dtypes
from graphspan.graph.defaults import name_scope
from graphspan.graph.tensor import Tensor
from graphspan.onnx.files import IN_MODEL_FILE, LFS_POINTER
from graphspan.ops.casting import cast
from graphspan.ops.core import constant
from graphspan.ops.external import external_constant
from graphspan.ops.gathering import gather
from graphspan.ops.shapes import reshape
from graphspan.wire.pool import SMALL_BYTES

_DTYPES: dict[int, dtypes.DType] = {
    onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy): dtype for dtype in dtypes.ALL
}


def type_name(element_type: int) -> str:
    """ONNX's name for an element type, in lower case."""
    known = element_type in TensorProto.DataType.values()
    return TensorProto.DataType.Name(element_type).lower() if known else f"type {element_type}"


def has_dtype(element_type: int) -> bool:
    """Whether graphspan has tensors of this ONNX element type."""
    return element_type in _DTYPES


def dtype_of(element_type: int) -> dtypes.DType:
    """The dtype for an ONNX element type. Raises ValueError if there is none."""
    if not has_dtype(element_type):
        raise ValueError(
            f"graphspan has no {type_name(element_type)} tensors; "
            "export the model with float32, float16 or 8-bit integers"
        )
    return _DTYPES[element_type]


def is_narrow(tensor: TensorProto) -> bool:
    """Whether the elements have a type that graphspan lacks, such as bfloat16 or int4."""
    return not has_dtype(tensor.data_type)


def stored_array(tensor: TensorProto, file: Path | None) -> NDArray[Any]:
    """The tensor's elements. Those of a narrow type are widened to float32, int8 or uint8."""
    kind = type_name(tensor.data_type)
    _bits(tensor)  # Refuses a type that cannot be widened.
    if tensor.data_location == TensorProto.EXTERNAL:
        path, offset, length = _external_range(tensor, file)
        with path.open("rb") as stream:
            stream.seek(offset)
            data = stream.read(length)
        tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data)
    if tensor.data_type == TensorProto.STRING:
        return np.array(list(tensor.string_data), object).reshape(tuple(tensor.dims))
    array = numpy_helper.to_array(tensor)
    if is_narrow(tensor):
        with np.errstate(invalid="ignore"):  # A signalling NaN.
            return array.astype({"i": np.int8, "u": np.uint8}.get(kind[0], np.float32))
    return array


def sparse_array(sparse: onnx.SparseTensorProto, file: Path | None) -> NDArray[Any]:
    """The dense form of a sparse tensor."""
    values, indices = stored_array(sparse.values, file), stored_array(sparse.indices, file)
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    if indices.ndim == 1:
        dense.reshape(-1)[indices] = values
    else:
        dense[tuple(indices.T)] = values
    return dense


def stored_constant(tensor: TensorProto, file: Path | None, name: str) -> Tensor:
    """A constant with the tensor's elements. Large external data stays in its file."""
    if tensor.data_location == TensorProto.EXTERNAL:
        path, offset, length = _external_range(tensor, file)
        if not is_narrow(tensor):
            return external_constant(path, offset, dtype_of(tensor.data_type), tensor.dims, name)
        # A model that is one file is small enough to be widened once, here.
        if path != file and length > SMALL_BYTES and _bits(tensor) in (2, 4, 8, 16):
            return _widened_by_each_step(tensor, path, offset, length, name)
    return constant(stored_array(tensor, file), name=name)


def _bits(tensor: TensorProto) -> int:
    """The width of an element. Those of the narrow types are packed."""
    if not is_narrow(tensor):
        return 8 * dtype_of(tensor.data_type).size
    match = re.match(r"(?:b?float|u?int)(\d+)", type_name(tensor.data_type))
    return int(match[1]) if match else dtype_of(tensor.data_type).size


def _widened_by_each_step(
    tensor: TensorProto, path: Path, offset: int, length: int, name: str
) -> Tensor:
    """The stored words go to the task as they are, and index a table of what each one means."""
    word = dtypes.uint16 if _bits(tensor) == 16 else dtypes.uint8
    every_word = np.arange(word.max + 1).astype(word.numpy.newbyteorder("<"))
    dims = len(every_word), 8 * word.size // _bits(tensor)
    meanings = TensorProto(dims=dims, data_type=tensor.data_type, raw_data=every_word.tobytes())
    with name_scope(name) as scope:
        words = external_constant(path, offset, word, [length // word.size], "packed")
        elements = gather(constant(stored_array(meanings, None)), cast(words, dtypes.int32))
        return reshape(reshape(elements, [-1])[: math.prod(tensor.dims)], list(tensor.dims), scope)


def _external_range(tensor: TensorProto, file: Path | None) -> tuple[Path, int, int]:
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
    needed = (math.prod(tensor.dims) * _bits(tensor) + 7) // 8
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

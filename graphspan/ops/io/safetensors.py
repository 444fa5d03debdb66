"""Reading a tensor of a safetensors file on a task, so that it never passes through the client."""

import functools
import json
import math
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphspan import errors
from graphspan.checkpoint.shards import dtype_code
from graphspan.graph.op import Array, register_op
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec, format_shape
from graphspan.ops.base.core import emit
from graphspan.ops.base.waiting import Waiter, Waiting, WaitingOp
from graphspan.ops.io.npy import file_error
from graphspan.sharding.boxes import Selection, read_box, selected, selected_shape, shape_of
from graphspan.sharding.rules import Part, Rule, Shard, Specs, numbered

# The format's own bound.
_MAX_HEADER_BYTES = 100_000_000
_BLOCK_BYTES = 4 << 20
_FLOATS = "bfloat16", "float16", "float32", "float64", "complex64"
_NAMES = "bool", *_FLOATS, *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
_BY_CODE = {dtype_code(own): own for own in map(dtypes.as_dtype, _NAMES)}


class _Entry(NamedTuple):
    dtype: dtypes.DType
    shape: tuple[int, ...]
    offset: int


@register_op("gs.LoadSafetensor")
class LoadSafetensor(WaitingOp):
    """Gives `selection` of the tensor, which the file has to hold with this dtype and shape."""

    path: bytes
    key: str
    dtype: dtypes.DType
    shape: tuple[int, ...]
    selection: Selection = ()

    cpu_only = True
    is_movable = True
    steps_awaited = 0

    def infer(self) -> Spec:
        return Spec(self.dtype, selected_shape(self.selection, self.shape))

    def run(self, waiter: Waiter) -> Waiting[Sequence[Array]]:
        return [(yield from waiter.call(self._read, waiter))]

    def _read(self, waiter: Waiter) -> Array:
        path, size = os.fsdecode(self.path), self.dtype.size
        try:
            dtype, shape, offset = _entry(path, self.key)
            if (dtype, shape) != (self.dtype, self.shape):
                raise ValueError(f"{path} now holds {Spec(dtype, shape)} as {self.key!r}")
            box = tuple(span or (0, 0) for span in selected(self.selection, shape))
            out = waiter.empty(shape_of(box), dtype.numpy)
            with open(path, "rb") as file:

                def read(start: int, stop: int) -> Array:
                    waiter.check_alive()
                    file.seek(offset + start * size)
                    return np.frombuffer(
                        file.read((stop - start) * size), dtype.numpy, stop - start
                    )

                read_box(read, shape, box, out, _BLOCK_BYTES // size)
            return out
        except OSError as error:
            remedy = "put the file where this task's host can read it, under the same path."
            raise file_error(f"cannot read {path}", error, remedy) from None
        except ValueError as error:
            raise errors.DataLossError(
                message=f"{error}.",
                remedy="give every host the file that the graph was built from.",
            ) from None

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule:
        def local(shard: Shard) -> Part:
            fields = self.path, self.key, self.dtype, self.shape
            return shard.emit(LoadSafetensor(*fields, shard.selection()))

        return Rule([], [numbered(outputs[0])], local=local)


class _Header(NamedTuple):
    described: dict[str, Any]
    # Where the tensors' bytes begin, and where the file ends.
    start: int
    end: int


def _header(path: str) -> _Header:
    status = os.stat(path)
    return _read_header(path, status.st_size, status.st_mtime_ns)


@functools.lru_cache(8)
def _read_header(path: str, size: int, changed_ns: int) -> _Header:
    with open(path, "rb") as file:
        if (start := file.read(8)) == b"version ":
            raise ValueError(f"{path} is a Git LFS pointer; fetch the file with `git lfs pull`")
        length = int.from_bytes(start, "little")
        try:
            if length > min(size - 8, _MAX_HEADER_BYTES):
                raise ValueError(f"its header would be {length:,} bytes long")
            if not isinstance(described := json.loads(file.read(length)), dict):
                raise ValueError("its header names no tensors")
        except (ValueError, RecursionError) as error:
            raise ValueError(
                f"{path} is not a safetensors file, or is cut short: {error}"
            ) from None
    described.pop("__metadata__", None)
    return _Header(described, 8 + length, size)


def _entry(path: str, key: str) -> _Entry:
    """Raises OSError and ValueError."""
    described, data, end = _header(path)
    match described.get(key):
        case None:
            raise ValueError(f"{path} has no tensor {key!r}")
        case {"dtype": str(code)} if code not in _BY_CODE:
            raise ValueError(f"{key!r} in {path} is {code}, and graphspan has no such dtype")
        case {"dtype": str(code), "shape": [*shape], "data_offsets": [start, stop]} if (
            all(type(n) is int and n >= 0 for n in (*shape, start, stop))
            and stop - start == math.prod(shape) * _BY_CODE[code].size
        ):
            if data + stop > end:
                raise ValueError(
                    f"{path} is truncated: it has {end:,} bytes, but {key!r} of shape "
                    f"{format_shape(tuple(shape))} ends at byte {data + stop:,}"
                )
            return _Entry(_BY_CODE[code], tuple(shape), data + start)
    raise ValueError(f"{path} is damaged: its header gives {key!r} no dtype, shape and place")


def list_safetensors(path: str | os.PathLike[str]) -> list[str]:
    """The keys of the tensors in a safetensors file. Raises OSError and ValueError."""
    return list(_header(os.path.abspath(os.path.expanduser(path))).described)


def load_safetensor(path: str | os.PathLike[str], key: str, name: str | None = None) -> Tensor:
    """The tensor `key` of a safetensors file, read by this node's task each time that it runs.

    If the tensor is sharded, each device reads only its own part. So every host needs the file
    under the same path. This process reads the dtype and the shape at once, and raises OSError if
    it cannot, or ValueError if the file is damaged or lacks the tensor.
    """
    path = os.path.abspath(os.path.expanduser(path))
    dtype, shape, _ = _entry(path, key)
    return emit(LoadSafetensor(os.fsencode(path), key, dtype, shape), name=name or "LoadSafetensor")

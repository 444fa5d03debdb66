"""Constants whose bytes stay in a file of the client's until a task needs them."""

import math
import os
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from graphspan import errors
from graphspan.graph.op import Op, register_op
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.ops.base.core import constant, emit
from graphspan.wire.limits import descriptor_shortage

# Smaller ones are read at once, so that shape rules and the optimiser can see their values.
_MAX_READ_BYTES = 32 * 1024


@register_op("ExternalConst")
class ExternalConst(Op):
    """Exists only on the client. The master gets a reference to a large constant instead."""

    path: str
    offset: int
    dtype: dtypes.DType
    shape: tuple[int, ...]
    # Tells the file as it was from any other, and from itself once it has changed.
    file_id: tuple[int, ...]

    constant_time = True
    is_constant = True

    def infer(self) -> Spec:
        return Spec(self.dtype, self.shape)

    def read(self, start: int, stop: int) -> NDArray[Any]:
        """Return these elements of the flattened value. Raises DataLossError."""
        stored = np.empty(stop - start, self.dtype.numpy.newbyteorder("<"))
        try:
            with open(self.path, "rb") as file:
                file.seek(self.offset + start * stored.itemsize)
                file.readinto(stored.view(np.uint8).data)
                if _file_id(file) == self.file_id:
                    return stored.astype(self.dtype.numpy, copy=False)
            problem = "has changed since the graph was built"
        except OSError as error:
            if shortage := descriptor_shortage(f"cannot read {self.path}", error):
                raise shortage from None
            problem = f"can no longer be read ({error.strerror})"
        raise errors.DataLossError(
            message=f"{self.path}, which holds weights of this graph, {problem}.",
            remedy="import the model again, and keep its files while it is in use.",
        )


def _file_id(file: BinaryIO) -> tuple[int, ...]:
    status = os.fstat(file.fileno())
    return status.st_size, status.st_dev, status.st_ino, status.st_mtime_ns


def external_constant(
    path: str | os.PathLike[str], offset: int, dtype: Any, shape: Any, name: str | None = None
) -> Tensor:
    """A constant that lies at `offset` of a file, little-endian and in row-major order.

    Raises OSError if the file cannot be read, and ValueError if it is too short.
    """
    dtype, shape = dtypes.as_dtype(dtype), tuple(map(int, shape))
    if dtype is dtypes.string or offset < 0 or min(shape, default=0) < 0:
        raise ValueError(f"no {dtype.name} tensor of shape {shape} can lie at offset {offset}")
    with open(path, "rb") as file:
        op = ExternalConst(os.path.realpath(path), int(offset), dtype, shape, _file_id(file))
    size, file_bytes = math.prod(shape), op.file_id[0]
    if (end := offset + size * dtype.size) > file_bytes:
        raise ValueError(
            f"{path} is truncated: it has {file_bytes:,} bytes, but a tensor ends at byte {end:,}"
        )
    if size * dtype.size <= _MAX_READ_BYTES:
        return constant(op.read(0, size).reshape(shape), name=name or "Const")
    return emit(op, name=name or "Const")

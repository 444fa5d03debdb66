"""Reading rows of a `.npy` file on a task, so that the data never passes through the client."""

import errno
import mmap
import operator
import os
import tokenize
import zipfile
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphspan import errors
from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, register_op
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Shape, Spec, compatible, format_shape
from graphspan.graph.types.tensor_shape import as_shape
from graphspan.ops.base.core import convert_to_tensor, emit
from graphspan.ops.base.rules import NOT_STRING, STRING, check_kind
from graphspan.ops.base.waiting import Waiter, Waiting, WaitingOp
from graphspan.sharding.boxes import Selection, blocks, key_of, selected, selected_shape
from graphspan.sharding.rules import Part, Rule, Shard, Specs, numbered
from graphspan.wire.limits import descriptor_shortage

_BLOCK_BYTES = 16 << 20
_ERRORS: dict[int | None, type[errors.OpError]] = {
    **dict.fromkeys([errno.EACCES, errno.EPERM, errno.EROFS], errors.PermissionDeniedError),
    **dict.fromkeys([errno.ENOSPC, errno.EDQUOT, errno.EFBIG], errors.ResourceExhaustedError),
    errno.EIO: errors.DataLossError,
}


@register_op("LoadNpy")
class LoadNpy(WaitingOp):
    dtype: dtypes.DType
    shape: Shape
    rows: tuple[int | None, int | None, int | None] | None
    shard: tuple[int, int] | None

    cpu_only = True
    steps_awaited = 0

    def infer(self, path: Spec) -> Spec:
        check_kind(STRING, path.dtype, "the path")
        if path.shape:
            raise ValueError(f"the path must be one string; got {path}")
        return Spec(check_kind(NOT_STRING, self.dtype, "the result"), self.shape)

    def run(self, waiter: Waiter, *inputs: Array) -> Waiting[Sequence[Array]]:
        return [(yield from waiter.call(self._read, waiter, *inputs))]

    def _read(self, waiter: Waiter, path: Array) -> Array:
        name = os.fsdecode(path.item())
        stored = whole = map_npy(name)
        if self.rows is not None or self.shard is not None:
            if not stored.ndim:
                raise ValueError(f"{name} holds one number, and so has no rows")
            stored = stored[slice(*self.rows or (None,))]
        if self.shard is not None:
            (index, count), total = self.shard, len(stored)
            stored = stored[total * index // count : total * (index + 1) // count]
        kinds = "iufc" if self.dtype.is_complex else "iuf"
        only_rounds = stored.dtype.kind in kinds and self.dtype.is_inexact
        if not (only_rounds or np.can_cast(stored.dtype, self.dtype.numpy)):
            raise TypeError(f"{name} holds {stored.dtype}, which {self.dtype.name} cannot hold")
        if not compatible(stored.shape, self.shape):
            raise ValueError(
                f"{name} gives the shape {format_shape(stored.shape)}, "
                f"not {format_shape(self.shape)}"
            )
        stored = self._own(stored)
        result = waiter.empty(stored.shape, self.dtype.numpy)
        target = result
        if not whole.flags.c_contiguous:
            stored, target = stored.T, result.T
        for _, box in blocks(stored.shape, _BLOCK_BYTES // stored.itemsize):
            waiter.check_alive()
            target[key_of(box)] = stored[key_of(box)]
            whole.base.madvise(mmap.MADV_DONTNEED)  # Mapped pages would count as a second copy.
        return result

    def _own(self, stored: Array) -> Array:
        return stored

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        def local(shard: Shard) -> Part:
            fields = self.dtype, self.shape, self.rows, self.shard
            return shard.emit(LoadNpyPart(*fields, shard.selection()), *shard.inputs)

        return Rule([], [numbered(outputs[0])], local=local)


@register_op("_LoadNpyPart")
class LoadNpyPart(LoadNpy):
    """Reads only a selection of what the `LoadNpy` with its other fields gives."""

    selection: Selection

    def infer(self, path: Spec) -> Spec:
        return Spec(self.dtype, selected_shape(self.selection, self.shape or ()))

    def _own(self, stored: Array) -> Array:
        return stored[key_of(selected(self.selection, stored.shape))]


def map_npy(path: str) -> Array:
    """The file's array, of which nothing has been read yet. Raises OpError."""
    try:
        return np.lib.format.open_memmap(os.path.expanduser(path), "r")  # Never unpickles.
    except OSError as error:
        remedy = "put the file where this task's host can read it."
        raise file_error(f"cannot open {path}", error, remedy) from None
    except (ValueError, EOFError, OverflowError, SyntaxError, tokenize.TokenError) as error:
        is_archive = "magic string" in str(error) and zipfile.is_zipfile(os.path.expanduser(path))
        raise errors.DataLossError(
            message=f"{path} is not a whole .npy file of numbers "
            f"({'it is a .npz archive' if is_archive else error}).",
            remedy=f"write {'each of its arrays' if is_archive else 'it'} with numpy.save.",
        ) from None


def file_error(problem: str, error: OSError, remedy: str) -> errors.OpError:
    """What a step raises in place of an OSError."""
    kind = _ERRORS.get(error.errno, errors.NotFoundError)
    text = f"{problem} ({error.strerror or error})."
    return descriptor_shortage(problem, error) or kind(message=text, remedy=remedy)


def load_npy(
    path: Any,
    dtype: Any,
    rows: slice | range | None = None,
    *,
    shard: tuple[int, int] | None = None,
    shape: Any = None,
    name: str | None = None,
) -> Tensor:
    """The array in a `.npy` file, read by the task that this node is on, each time that it runs.

    `path` is a file name, or a string tensor; a relative name starts at the current folder of this
    process. Only `rows` are read, or with `shard=(i, n)` the i-th of n even parts of them. The
    values become `dtype` if it can hold them, floats rounded. `shape` is what you know of the
    result's, such as `[None, 3]`; it is checked. A variable with an initial value whose shape is
    not fully known needs `validate_shape=False`.
    """
    if not isinstance(rows, slice | range | None):
        raise TypeError(f"rows must be a slice or a range, such as slice(0, 1000); got {rows!r}")
    bounds = None if rows is None else tuple(map(_bound, (rows.start, rows.stop, rows.step)))
    if shard is not None:
        index, count = shard = operator.index(shard[0]), operator.index(shard[1])
        if not 0 <= index < count:
            raise ValueError(f"shard must be (i, n) with 0 <= i < n; got {shard}")
    if isinstance(path, str | bytes | os.PathLike):
        path = os.fsdecode(path)
        path = os.fsencode(path if path.startswith("~") else os.path.abspath(path))
    op = LoadNpy(dtypes.as_dtype(dtype), as_shape(shape), bounds, shard)  # type: ignore[arg-type]
    with name_scope(name, "LoadNpy", [path]) as scope:
        return emit(op, convert_to_tensor(path, dtypes.string, "path"), name=scope)


def _bound(value: Any) -> int | None:
    return None if value is None else operator.index(value)

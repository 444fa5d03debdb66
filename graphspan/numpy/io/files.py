"""Loading and saving Arrays. Each worker reads or writes its own part of the file."""

import contextlib
import functools
import itertools
import math
import operator
import os
import secrets
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from graphspan import errors
from graphspan._bfloat16 import is_bfloat16
from graphspan.graph import hooks
from graphspan.graph.op import Op
from graphspan.graph.tensor import Tensor
from graphspan.graph.types.dtypes import as_dtype
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import implements
from graphspan.numpy.core.operands import (
    UnsupportedError,
    as_array,
    block_bounds,
    in_order,
    placed,
)
from graphspan.numpy.core.placing import destination, put
from graphspan.numpy.core.reshaping import as_shape
from graphspan.numpy.deferred.programs import kind_of, primitive_of
from graphspan.numpy.deferred.recording import default_session, evaluate, fetch, record, untraced
from graphspan.numpy.deferred.traces import current, leave_replays, using, working_in
from graphspan.numpy.deferred.values import Dims, Value, also, on_client
from graphspan.ops.base.core import emit
from graphspan.ops.io.formats import Header, format_of, read_header
from graphspan.ops.io.npy import LoadNpy
from graphspan.ops.numpy.files import (
    BeginFile,
    EndFile,
    LoadZarr,
    ReadHeader,
    WriteFile,
    draft_name,
)
from graphspan.session.session import Session
from graphspan.sharding.boxes import Box, key_of, whole_box
from graphspan.sharding.mesh import Sharding

__all__ = ["load", "save", "save_zarr"]

_Path = str | bytes | os.PathLike[Any]
_PATHS = str, bytes, os.PathLike
# What programs written for NumPy catch.
_BUILTIN_ERRORS: dict[type[errors.OpError], Any] = {
    errors.NotFoundError: FileNotFoundError,
    errors.PermissionDeniedError: PermissionError,
    errors.DataLossError: ValueError,
    errors.UnimplementedError: TypeError,
}
# To write shorter runs than this, one call each, takes longer than to exchange them first.
_MIN_RUN_BYTES = 16 << 10
_CHUNK_BYTES = 4 << 20


@contextlib.contextmanager
def _at_once(session: Session | None) -> Iterator[None]:
    """Work outside any trace, and raise errors that are also of NumPy's classes."""
    try:
        with using(None), working_in(session):
            yield
    except errors.OpError as error:
        ours: Any = type(error)
        if ours not in _BUILTIN_ERRORS:
            raise
        raise also(ours, _BUILTIN_ERRORS[ours])(
            message=error._problem, remedy=error.remedy
        ) from None


def _call(op: Op | functools.partial[Any], *inputs: str | Value) -> list[Value]:
    """Names are fed, so that one plan serves all files that are alike."""
    values = [
        on_client(np.array(os.fsencode(x), object)) if isinstance(x, str) else x for x in inputs
    ]
    return record(primitive_of(op), tuple(values))


def _run(results: Sequence[Value]) -> None:
    for result in results:  # The first takes all that are queued with it.
        evaluate(result)


def _absolute(path: _Path) -> str:
    name = os.fsdecode(path)
    if "://" in name:
        raise ValueError(f"Arrays are loaded from files and saved to files; got the URL {name}")
    return os.path.abspath(os.path.expanduser(name))


def _load(session: Session, path: _Path, sharding: Sharding | None) -> Array:
    """`Session.load`."""
    with _at_once(session):
        if os.path.exists(name := _absolute(path)):
            header = read_header(name)
        else:
            given = os.fsdecode(path)
            name = given if given.startswith("~") else name  # The workers may have another home.
            header = ReadHeader.decoded(fetch(_call(ReadHeader(), name)[0], keeps=False))
        dtype, shape = as_dtype(header.dtype), header.shape
        op: Op = LoadNpy(dtype, shape, None, None)
        if header.is_zarr:
            op = LoadZarr(dtype, shape, whole_box(shape))
        value = evaluate(placed(_call(op, name)[0], sharding), alone=True)
    result = in_order(Array._of(value), range(len(shape))[:: -1 if header.is_fortran else 1])
    result._is_scalar = False
    return result


def load(
    file: Any,
    mmap_mode: str | None = None,
    allow_pickle: bool = False,
    *,
    device: Any = None,
) -> Array:
    """As `numpy.load`, for a `.npy` file or a Zarr array. It reads at once, and never unpickles."""
    if mmap_mode not in (None, "r", "c"):
        raise ValueError(
            f"writes to an Array do not reach {file}, so mmap_mode must be None, 'r' or 'c'; got "
            f"{mmap_mode!r}"
        )
    session, sharding = destination(device)
    if isinstance(file, _PATHS):
        result = _load(session, file, sharding)
    else:
        result = put(session, np.lib.format.read_array(file, allow_pickle=False), sharding)
    result._is_writeable = mmap_mode != "r"
    return result


@implements(np.save)
def save(file: Any, arr: Any, allow_pickle: bool = True) -> None:
    """As `numpy.save`. An older file stays as it is until the new one is whole."""
    leave_replays()
    if not isinstance(file, _PATHS) or not isinstance(arr, Array):
        raise UnsupportedError("only an Array is saved by the workers, and only to a path")
    name = _absolute(os.fsdecode(file).removesuffix(".npy") + ".npy")
    is_fortran = arr.flags.f_contiguous and not arr.flags.c_contiguous
    rows = arr.T if is_fortran else arr
    runs = [math.prod(rows.shape[axis:]) for axis in range(rows.ndim)]
    chunks = tuple(
        1 if run == rows.size or run * rows.itemsize >= _MIN_RUN_BYTES else length
        for run, length in zip(runs, rows.shape, strict=True)
    )
    _save(name, Header(False, arr.dtype, is_fortran, arr.shape), chunks, rows)


def save_zarr(path: _Path, array: Any, chunks: Any = None) -> None:
    """Save as a Zarr array with chunks of this shape, in place of any older one at that path.

    By default a chunk has a few megabytes, and chunks are cut along the axes that are split.
    """
    leave_replays()
    x = as_array(array)
    lengths = _default_chunks(x) if chunks is None else as_shape(chunks)
    if hasattr(chunks, "__index__") and not np.ndim(chunks):
        lengths = (operator.index(chunks),) * x.ndim
    if len(lengths) != x.ndim or min(lengths, default=1) < 1:
        raise ValueError(
            f"chunks must have a positive length for each axis of {x.shape}; got {chunks!r}"
        )
    _save(_absolute(path), Header(True, x.dtype, False, x.shape), lengths, x)


def _cuts(array: Array) -> dict[int, Dims]:
    """The `block_bounds` of each axis that is split. It computes the Array's base."""
    base = evaluate(untraced(current(array._buffer).value))
    cuts = () if base.is_on_client else base.data.place.cuts
    axes = [*range(array.ndim)][: len(cuts[:1])] if array._view else [cut.axis for cut in cuts]
    return {axis: block_bounds(array, axis) for axis in axes}


def _default_chunks(array: Array) -> Dims:
    """A part is a whole number of them, or nearly so, so that little has to move."""
    lengths = [max(length, 1) for length in array.shape]
    for axis, bounds in _cuts(array).items():
        lengths[axis] = max(int(np.diff(bounds).max()), 1)
    for axis, length in enumerate(lengths):
        pieces = -(-math.prod(lengths) * array.itemsize // _CHUNK_BYTES)
        lengths[axis] = -(-length // pieces)
    return tuple(lengths)


def _boxes(array: Array, chunks: Dims) -> tuple[Box, ...]:
    """Set apart the chunks that two devices share, since completing one would copy a part."""
    box = whole_box(array.shape)
    for axis, bounds in _cuts(array).items():
        chunk = chunks[axis]
        seams = [at - at % chunk for at in bounds[1:-1] if at % chunk]
        if seams and np.diff(bounds).min() >= 2 * chunk:
            edges = 0, *[at for seam in seams for at in (seam, seam + chunk)], bounds[-1]
            return tuple((*box[:axis], own, *box[axis + 1 :]) for own in itertools.pairwise(edges))
    return (box,)


def _write(
    is_zarr: bool, chunks: Dims, boxes: Sequence[Box], path: Tensor, token: Tensor, x: Tensor
) -> list[Tensor]:
    shape = kind_of(x.spec)[1]
    pieces = [x if box == whole_box(shape) else x[key_of(box)[:-1]] for box in boxes]
    return [
        emit(WriteFile(is_zarr, shape, chunks, box), path, token, piece)
        for box, piece in zip(boxes, pieces, strict=True)
    ]


def _save(name: str, header: Header, chunks: Dims, array: Array) -> None:
    if is_bfloat16(header.dtype):
        raise TypeError(
            "a .npy or Zarr file cannot say that it holds bfloat16; save astype(float32), or "
            "view(uint16)"
        )
    is_zarr, token = header.is_zarr, secrets.token_hex(8)
    begin = BeginFile(is_zarr, as_dtype(header.dtype), header.is_fortran, header.shape, chunks)
    boxes = _boxes(array, chunks)
    # Within one step, a shared chunk and the part beside it would be joined into one copy.
    writes = [functools.partial(_write, is_zarr, chunks, boxes[at::2]) for at in (0, 1)]
    writes = writes[: len(boxes)]
    # Nothing else may hold a view's value, which the workers would then store.
    values = [untraced(array._read()) for _ in writes]
    with _at_once(array._session or default_session()):
        try:
            _run(_call(begin, name, token))
            for write in writes:
                _run(_call(write, name, token, values.pop()))
            _run(_call(EndFile(is_zarr, True), name, token))
        except BaseException:
            with contextlib.suppress(OSError):  # Here too, since the workers may be gone.
                format_of(is_zarr).discard(draft_name(name, token))
            with contextlib.suppress(errors.OpError, RuntimeError):
                _run(_call(EndFile(is_zarr, False), name, token))
            raise


hooks.arrays["load"] = _load

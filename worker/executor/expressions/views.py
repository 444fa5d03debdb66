"""Slices, transposes, broadcasts and reshapes of values. NumPy works them out, on idle memory."""

from collections.abc import Callable

import numpy as np

from graphspan.graph.op import Array
from graphspan.sharding.boxes import dense_strides
from graphspan.worker.executor.expressions import positions
from graphspan.worker.executor.expressions.positions import Cut, Dims, Indices, Ranges, same_place
from graphspan.worker.executor.expressions.values import (
    Indexed,
    Mapped,
    Patched,
    Reshaped,
    Undefined,
    Value,
)
from graphspan.worker.fusion.symbols import UnsuitableError

Take = Callable[[Array], Array]
# An offset, a shape and strides, in elements.
_Layout = tuple[int, Dims, Dims]


def patched(base: Value, ranges: Ranges, part: Value) -> Value:
    """`base`, with `part` in those ranges."""
    if part.shape == base.shape:
        return part
    return Patched(base.shape, base.dtype, (base, part), ranges) if part.size else base


def underlying(value: Value) -> Value:
    """What has to be stored for the value to be a view of memory."""
    while isinstance(value, Indexed):
        value = value.operands[0]
    return value.operands[0] if isinstance(value, Reshaped) else value


def unshaped(value: Value) -> Value:
    """The value that this one only gives another shape, or else itself."""
    while isinstance(value, Indexed | Reshaped) and value.size == value.operands[0].size:
        [source] = value.operands
        if isinstance(value, Reshaped):
            in_order = positions.is_dense(value.shape, value.strides)
        else:
            moving = [own for own, n in zip(value.index, source.shape, strict=True) if n > 1]
            in_order = moving == [own for own in same_place(value.shape) if own.step]
        if not in_order:
            break
        value = source
    return value


def broadcast(value: Value, shape: Dims) -> Value:
    """Like `numpy.broadcast_to`."""
    return value if value.shape == shape else viewed(value, lambda x: np.broadcast_to(x, shape))


def viewed(value: Value, take: Take) -> Value:
    """The view that `take` makes of an array."""
    layout = _taken(value.size, (0, value.shape, dense_strides(value.shape)), take)
    if layout is None:
        raise UnsuitableError("it is not a view")
    offset, shape, strides = layout
    if 0 in shape:
        return Undefined(shape, value.dtype, ())
    index = positions.index_of(value.shape, *layout)
    if index is not None and not isinstance(index, Cut):
        return _indexed(value, index, shape)
    source = underlying(value)
    if direct := _taken(source.size, _layout_of(value), take):
        is_computed = isinstance(source, Mapped | Patched)
        if is_computed and (pieces := _in_pieces(source, direct)) is not None:
            return pieces
        # A small part of what is not in memory yet is better stored alone.
        if not is_computed or 2 * value.size > source.size:
            value, (offset, shape, strides) = source, direct
    return Reshaped(shape, value.dtype, (unshaped(value),), offset, strides)


def _taken(size: int, layout: _Layout, take: Take) -> _Layout | None:
    """That of a view of an array which has this layout, within so many elements."""
    memory, (offset, shape, strides) = np.empty(size, np.uint8), layout
    view = take(np.ndarray(shape, np.uint8, memory, offset, strides))
    if view.size and not np.may_share_memory(view, memory):
        return None
    offset = view.__array_interface__["data"][0] - memory.__array_interface__["data"][0]
    return offset, view.shape, view.strides


def _layout_of(value: Value) -> _Layout:
    """Within what underlies it."""
    if isinstance(value, Reshaped):
        return value.offset, value.shape, value.strides
    if not isinstance(value, Indexed):
        return 0, value.shape, dense_strides(value.shape)
    offset, _, strides = _layout_of(value.operands[0])
    offset, strides = positions.through_memory(value.index, offset, strides, len(value.shape))
    return offset, value.shape, strides


def _in_pieces(source: Value, layout: _Layout) -> Value | None:
    """The view as slices that are joined, for which the source need not be in memory."""
    index, (offset, shape, strides) = positions.index_of(source.shape, *layout), layout
    if not isinstance(index, Cut):
        return None if index is None else _indexed(source, index, shape)
    axis, whole = index.axis, tuple(map(range, shape))
    joined: Value = Undefined(shape, source.dtype, ())
    for piece in index.pieces:
        ranges = *whole[:axis], piece, *whole[axis + 1 :]
        own = offset + piece.start * strides[axis], tuple(map(len, ranges)), strides
        if (part := _in_pieces(source, own)) is None:
            return None
        joined = patched(joined, ranges, part)
    return joined


def _indexed(value: Value, index: Indices, shape: Dims) -> Value:
    """It depends only on what it shows."""
    while isinstance(value, Indexed | Patched):
        if isinstance(value, Indexed):
            index, value = tuple([own.through(index) for own in value.index]), value.operands[0]
        elif (inner := positions.in_patch(value.ranges, index, shape)) is None:
            value = value.operands[0]
        elif isinstance(inner, Cut):
            break
        else:
            index, value = inner, value.operands[1]
    if shape == value.shape and index == same_place(shape):
        return value
    return Indexed(shape, value.dtype, (value,), index)

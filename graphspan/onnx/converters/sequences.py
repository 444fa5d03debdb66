"""Sequences and optionals. An optional is its element, or None."""

import dataclasses
import functools
from typing import Any

from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Shape, common_shape
from graphspan.graph.types.tensor_shape import TensorShape
from graphspan.onnx.converting import Call, converts
from graphspan.onnx.reading.element_types import dtype_of
from graphspan.onnx.values import (
    Dim,
    as_tensor,
    axis_of,
    counting,
    dim,
    flat,
    is_static,
    item,
    moved,
    rank,
    shape,
    wrapped,
)
from graphspan.ops.array import joining, shapes
from graphspan.ops.array.casting import cast
from graphspan.ops.array.creation import zeros
from graphspan.ops.control.control_flow import while_loop
from graphspan.ops.indexing.rows import append_rows
from graphspan.ops.math.elementwise import arithmetic
from graphspan.ops.math.reductions import reduce_prod, reduce_sum


@dataclasses.dataclass(frozen=True)
class Listed:
    """A sequence whose length is known at import."""

    dtype: dtypes.DType
    elements: tuple[Tensor, ...]


@dataclasses.dataclass(frozen=True)
class Packed:
    """Any sequence: the flattened elements end to end, and a row with the shape of each.

    `common` holds what is known of every element's shape, or nothing while there is no element.
    """

    data: Tensor
    shapes: Tensor
    common: tuple[Shape, ...]

    def start(self, position: Dim) -> Tensor:
        """Where an element begins in `data`."""
        return reduce_sum(reduce_prod(self.shapes[:position], 1))

    def at(self, position: Dim) -> Tensor:
        """One element."""
        lengths, start = self.shapes[position], self.start(position)
        element = shapes.reshape(self.data[start : start + reduce_prod(lengths)], lengths)
        element.set_shape(self.common[0] if self.common else None)
        return element

    def appended(self, x: Tensor) -> "Packed":
        """The sequence with `x` at its end."""
        rows = append_rows(self.shapes, shape(x)[None])
        return Packed(append_rows(self.data, flat(x)), rows, joined(*self.common, x.spec.shape))


def joined(*shapes: Shape) -> tuple[Shape, ...]:
    """`Packed.common` for elements of these shapes."""
    return (functools.reduce(common_shape, shapes),) if shapes else ()


def packed(sequence: Listed | Packed) -> Packed:
    """The form of a sequence that can pass through a branch or a loop."""
    if isinstance(sequence, Packed):
        return sequence
    empty = Packed(zeros([0], sequence.dtype), zeros([0, 0], dtypes.int64), ())
    return functools.reduce(Packed.appended, sequence.elements, empty)


def _length(sequence: Listed | Packed) -> Dim:
    return len(sequence.elements) if isinstance(sequence, Listed) else dim(sequence.shapes, 0)


def _position(sequence: Listed | Packed, position: Tensor) -> Dim:
    return item(wrapped(cast(position, dtypes.int64), lambda: _length(sequence)))


@converts("SequenceEmpty")
def _empty(call: Call) -> Listed:
    return Listed(dtype_of(call["dtype"]) if call.get("dtype") else dtypes.float32, ())


@converts("SequenceConstruct")
def _construct(call: Call, *elements: Tensor) -> Listed:
    return Listed(elements[0].dtype, elements)


@converts("SequenceLength")
def _count(call: Call, sequence: Listed | Packed) -> Tensor:
    return as_tensor(_length(sequence))


@converts("SequenceAt")
def _at(call: Call, sequence: Listed | Packed, position: Tensor) -> Tensor:
    index = _position(sequence, position)
    if isinstance(sequence, Listed) and isinstance(index, int):
        return sequence.elements[index]
    return packed(sequence).at(index)


@converts("SequenceInsert")
def _insert(call: Call, sequence: Any, x: Tensor, position: Any = None) -> Listed | Packed:
    if position is None and isinstance(sequence, Packed):
        return sequence.appended(x)
    index = _length(sequence) if position is None else _position(sequence, position)
    return _spliced(sequence, index, index, (x,))


@converts("SequenceErase")
def _erase(call: Call, sequence: Any, position: Any = None) -> Listed | Packed:
    index = _length(sequence) - 1 if position is None else _position(sequence, position)
    return _spliced(sequence, index, index + 1, ())


def _spliced(sequence: Any, start: Dim, stop: Dim, new: tuple[Tensor, ...]) -> Listed | Packed:
    if isinstance(sequence, Listed) and is_static([start, stop]):
        old = sequence.elements
        if not 0 <= start <= stop <= len(old):
            raise ValueError(f"position {start} is out of range for {len(old)} elements")
        return Listed(sequence.dtype, (*old[:start], *new, *old[stop:]))
    whole = packed(sequence)
    front = Packed(whole.data[: whole.start(start)], whole.shapes[:start], whole.common)
    front = functools.reduce(Packed.appended, new, front)
    # With the width of the rows in front, in case there were none before.
    rest = shapes.reshape(whole.shapes[stop:], [dim(whole.shapes, 0) - stop, dim(front.shapes, 1)])
    data = joining.concat([front.data, whole.data[whole.start(stop) :]], 0)
    return Packed(data, joining.concat([front.shapes, rest], 0), front.common)


@converts("SplitToSequence")
def _split(call: Call, x: Tensor, split: Tensor | None = None) -> Listed | Packed:
    axis = axis_of(x, call["axis"])
    total, keep = dim(x, axis), split is not None or call["keepdims"]
    sizes = split
    if sizes is None or rank(sizes, (0, 1)) == 0:
        each = 1 if sizes is None else item(sizes)
        sizes = arithmetic.minimum(total - counting((total + each - 1) // each) * each, each)
    count, lengths = sizes.spec.size, cast(sizes, dtypes.int64)
    if count is not None:
        parts = joining.split(x, lengths, axis) if count else []
        return Listed(x.dtype, tuple(p if keep else shapes.squeeze(p, axis) for p in parts))

    def cut(index: Tensor, start: Tensor, data: Tensor, rows: Tensor) -> list[Tensor]:
        stop = start + lengths[index]
        part = x[(*[slice(None)] * axis, slice(start, stop) if keep else start)]
        longer = Packed(data, rows, ()).appended(part)
        common.extend(longer.common)
        return [index + 1, stop, longer.data, longer.shapes]

    common: list[Shape] = []
    empty, count = packed(Listed(x.dtype, ())), dim(lengths, 0)
    first = [as_tensor(0), as_tensor(0), empty.data, empty.shapes]
    loose = [TensorShape([None] * n) for n in (0, 0, 1, 2)]
    data, rows = while_loop(lambda index, *_: index < count, cut, first, loose)[2:]
    return Packed(data, rows, tuple(common))


@converts("ConcatFromSequence")
def _concat(call: Call, sequence: Listed | Packed) -> Tensor:
    axis = call["axis"]
    if isinstance(sequence, Listed):
        return (joining.stack if call["new_axis"] else joining.concat)(sequence.elements, axis)
    first, count = sequence.at(0), _length(sequence)
    if call["new_axis"]:
        lengths = joining.concat([as_tensor([count]), shape(first)], 0)
        return moved(shapes.reshape(sequence.data, lengths), 0, axis)

    def extend(index: Tensor, rows: Tensor) -> list[Tensor]:
        return [index + 1, append_rows(rows, moved(sequence.at(index), axis, 0))]

    rows = moved(first, axis, 0)
    loose = [TensorShape([]), TensorShape(rows.spec.shape and (None, *rows.spec.shape[1:]))]
    rows = while_loop(lambda index, _: index < count, extend, [as_tensor(1), rows], loose)[1]
    return moved(rows, 0, axis)


@converts("Optional")
def _optional(call: Call, element: Any = None) -> list[Any]:
    return [element]


@converts("OptionalHasElement")
def _has_element(call: Call, optional: Any = None) -> Tensor:
    return as_tensor(optional is not None, dtypes.bool)


@converts("OptionalGetElement")
def _element(call: Call, optional: Any) -> Any:
    if optional is None:
        raise ValueError("the optional is empty")
    return optional

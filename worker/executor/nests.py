"""One pass, as boxes of its domain in each of which every operand has one source."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphspan.graph.op import Array
from graphspan.sharding.boxes import Box, dense_strides, shape_of, whole_box
from graphspan.worker.executor.expressions.values import (
    Dims,
    Function,
    Index,
    Indexed,
    Mapped,
    Patched,
    Reduced,
    Reshaped,
    Undefined,
    Value,
    same_place,
)
from graphspan.worker.fusion.symbols import UnsuitableError

_MAX_BOXES = 1024


@dataclasses.dataclass(eq=False)
class Buffer:
    """Memory for one value, in C order."""

    nbytes: int
    # Something else than the program says where it is, and the program never writes to it.
    is_foreign: bool = False
    constant: Array | None = None


class Place(NamedTuple):
    """Elements in a buffer. `offset` and `strides` are in bytes."""

    buffer: Buffer
    offset: int
    strides: Dims
    dtype: np.dtype[Any]


class Step(NamedTuple):
    """A function of places, and of the results of earlier steps, which go by their positions."""

    function: Function
    inputs: tuple[Place | int, ...]
    dtype: np.dtype[Any]


class Store(NamedTuple):
    """A step's result goes to `target`, or is joined with what is there by `function`."""

    step: int
    target: Place
    function: Function | None = None


class Nest(NamedTuple):
    """Steps for each element of a box of this `shape`. All read before any is stored."""

    shape: Dims
    steps: Sequence[Step]
    stores: Sequence[Store]
    # So many such boxes follow each other along the first axis. Each has its own totals.
    parts: int = 1

    @property
    def size(self) -> int:
        """The elements of all its parts."""
        return self.parts * math.prod(self.shape)

    def reads(self) -> Iterator[Place]:
        """Where its steps' inputs lie."""
        return (x for step in self.steps for x in step.inputs if isinstance(x, Place))


class _StraddlesError(Exception):
    """An operand changes its source within the box, at this position along this axis."""

    def __init__(self, axis: int, position: int) -> None:
        self.axis, self.position = axis, position


def nests_of(
    shape: Dims, targets: Mapping[Value, Buffer], stored: Mapping[Value, Buffer]
) -> list[Nest]:
    """What fills the `targets`, which have this shape or reduce it, from what is `stored`."""
    nests: list[Nest] = []
    boxes = [whole_box(shape)] if math.prod(shape) else []
    while boxes:
        box = boxes.pop()
        try:
            nests.append(_Tracer(box, stored).nest(shape, targets))
        except _StraddlesError as cut:
            start, stop = box[cut.axis]
            for span in (cut.position, stop), (start, cut.position):
                boxes.append((*box[: cut.axis], span, *box[cut.axis + 1 :]))
        if len(nests) > _MAX_BOXES:
            raise UnsuitableError("a pass has too many pieces")
    return nests


def place_of(value: Value, stored: Mapping[Value, Buffer]) -> Place:
    """For a value that is stored, or is a view of one."""
    place = _Tracer(whole_box(value.shape), stored).operand(value, same_place(value.shape))
    assert isinstance(place, Place)
    return place


class _Tracer:
    """Follows values down to memory. An index says where a value is read, for each of the box."""

    def __init__(self, box: Box, stored: Mapping[Value, Buffer]) -> None:
        self._box, self._stored = box, stored
        self._steps: list[Step] = []
        self._found: dict[tuple[Value, tuple[Index, ...]], Place | int] = {}

    def nest(self, shape: Dims, targets: Mapping[Value, Buffer]) -> Nest:
        stores, index = [], same_place(shape)
        for value, buffer in targets.items():
            source, function = value, None
            if isinstance(value, Reduced):
                [source], name = value.operands, value.function.__name__
                function = f"total_{name}" if value.in_lanes else value.function
            at = (Index(0),) if isinstance(function, str) else same_place(value.shape)
            if isinstance(step := self.operand(source, index), Place):
                step = self._add(Step("copy", (step,), source.dtype))
            stores.append(Store(step, self._place(buffer, value, at), function))
        return Nest(shape_of(self._box), self._steps, stores)

    def operand(self, value: Value, index: tuple[Index, ...]) -> Place | int:
        while value not in self._stored and isinstance(value, Indexed | Patched):
            if isinstance(value, Indexed):
                index = tuple([own.through(index) for own in value.index])
                value = value.operands[0]
            elif self._lies_in(value.box, index):
                moved = zip(index, value.box, strict=True)
                index = tuple([own._replace(start=own.start - start) for own, (start, _) in moved])
                value = value.operands[1]
            else:
                value = value.operands[0]
        if (value, index) not in self._found:
            self._found[value, index] = self._compute(value, index)
        return self._found[value, index]

    def _compute(self, value: Value, index: tuple[Index, ...]) -> Place | int:
        if value in self._stored:
            return self._place(self._stored[value], value, index)
        if isinstance(value, Reshaped):
            return self._place(self._stored[value.operands[0]], value, index, value)
        if isinstance(value, Undefined):
            zero = Buffer(value.dtype.itemsize, True, np.zeros((), value.dtype))
            return Place(zero, 0, (0,) * len(self._box), value.dtype)
        assert isinstance(value, Mapped)
        inputs = tuple([self.operand(operand, index) for operand in value.operands])
        if value.function == "copy" and isinstance(inputs[0], int):
            return inputs[0]
        return self._add(Step(value.function, inputs, value.dtype))

    def _add(self, step: Step) -> int:
        self._steps.append(step)
        return len(self._steps) - 1

    def _place(
        self, buffer: Buffer, value: Value, index: Sequence[Index], view: Reshaped | None = None
    ) -> Place:
        offset, own = (view.offset, view.strides) if view else (0, dense_strides(value.shape))
        strides, size = [0] * len(self._box), value.dtype.itemsize
        for (start, step, axis), stride in zip(index, own, strict=True):
            offset += stride * start
            if step:
                first, stop = self._box[axis]
                offset += stride * step * first
                strides[axis] += stride * step * size * (stop - first > 1)
        return Place(buffer, offset * size, tuple(strides), value.dtype)

    def _lies_in(self, patch: Box, index: Sequence[Index]) -> bool:
        """Whether all that is read is in the patch, or else none. Raises if neither."""
        cut = None
        for (start, step, axis), (low, high) in zip(index, patch, strict=True):
            if not step:
                if not low <= start < high:
                    return False
                continue
            near, far = (low, high - 1) if step > 0 else (high - 1, low)
            begin, end = self._box[axis]
            first, stop = max(-((start - near) // step), begin), min((far - start) // step + 1, end)
            if first >= stop:
                return False
            if cut is None and (first, stop) != (begin, end):
                cut = axis, first if first > begin else stop
        if cut is not None:
            raise _StraddlesError(*cut)
        return True

"""One pass, as boxes of its domain in each of which every operand has one source."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphspan.graph.op import Array
from graphspan.sharding.boxes import dense_strides
from graphspan.worker.executor.expressions import positions
from graphspan.worker.executor.expressions.positions import (
    Cut,
    Dims,
    Index,
    Indices,
    Ranges,
    same_place,
)
from graphspan.worker.executor.expressions.values import (
    Function,
    Indexed,
    Mapped,
    Patched,
    Reduced,
    Reshaped,
    Undefined,
    Value,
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
    """An operand changes its source within the box."""

    def __init__(self, cut: Cut) -> None:
        self.cut = cut


def nests_of(
    shape: Dims, targets: Mapping[Value, Buffer], stored: Mapping[Value, Buffer]
) -> list[Nest]:
    """What fills the `targets`, which have this shape or reduce it, from what is `stored`."""
    nests: list[Nest] = []
    boxes = [tuple(map(range, shape))] if math.prod(shape) else []
    while boxes:
        box = boxes.pop()
        try:
            nests.append(_Tracer(box, stored).nest(targets))
        except _StraddlesError as error:
            axis, pieces = error.cut
            parts = [box[axis][own.start : own.stop : own.step] for own in reversed(pieces) if own]
            boxes += [(*box[:axis], part, *box[axis + 1 :]) for part in parts]
        if len(nests) > _MAX_BOXES:
            raise UnsuitableError("a pass has too many pieces")
    return nests


def place_of(value: Value, stored: Mapping[Value, Buffer]) -> Place:
    """For a value that is stored, or is a view of one."""
    place = _Tracer(tuple(map(range, value.shape)), stored).operand(value, same_place(value.shape))
    assert isinstance(place, Place)
    return place


class _Tracer:
    """Follows values down to memory. An index says where a value is read, for each of the box."""

    def __init__(self, box: Ranges, stored: Mapping[Value, Buffer]) -> None:
        self._shape, self._index = tuple(map(len, box)), positions.positions_of(box)
        self._stored = stored
        self._steps: list[Step] = []
        self._found: dict[tuple[Value, Indices], Place | int] = {}

    def nest(self, targets: Mapping[Value, Buffer]) -> Nest:
        stores = []
        for value, buffer in targets.items():
            source, function = value, None
            if isinstance(value, Reduced):
                [source], name = value.operands, value.function.__name__
                function = f"total_{name}" if value.in_lanes else value.function
            own = (Index(0),) if isinstance(function, str) else same_place(value.shape)
            if isinstance(step := self.operand(source, self._index), Place):
                step = self._add(Step("copy", (step,), source.dtype))
            at = tuple([along.through(self._index) for along in own])
            stores.append(Store(step, self._place(buffer, value, at), function))
        return Nest(self._shape, self._steps, stores)

    def operand(self, value: Value, index: Indices) -> Place | int:
        while value not in self._stored and isinstance(value, Indexed | Patched):
            if isinstance(value, Indexed):
                index = tuple([own.through(index) for own in value.index])
                value = value.operands[0]
            elif (inner := positions.in_patch(value.ranges, index, self._shape)) is None:
                value = value.operands[0]
            elif isinstance(inner, Cut):
                raise _StraddlesError(inner)
            else:
                index, value = inner, value.operands[1]
        if (value, index) not in self._found:
            self._found[value, index] = self._compute(value, index)
        return self._found[value, index]

    def _compute(self, value: Value, index: Indices) -> Place | int:
        if value in self._stored:
            return self._place(self._stored[value], value, index)
        if isinstance(value, Reshaped):
            return self._place(self._stored[value.operands[0]], value, index, value)
        if isinstance(value, Undefined):
            zero = Buffer(value.dtype.itemsize, True, np.zeros((), value.dtype))
            return Place(zero, 0, (0,) * len(self._shape), value.dtype)
        assert isinstance(value, Mapped)
        inputs = tuple([self.operand(operand, index) for operand in value.operands])
        if value.function == "copy" and isinstance(inputs[0], int):
            return inputs[0]
        return self._add(Step(value.function, inputs, value.dtype))

    def _add(self, step: Step) -> int:
        self._steps.append(step)
        return len(self._steps) - 1

    def _place(
        self, buffer: Buffer, value: Value, index: Indices, view: Reshaped | None = None
    ) -> Place:
        offset, own = (view.offset, view.strides) if view else (0, dense_strides(value.shape))
        offset, strides = positions.through_memory(index, offset, own, len(self._shape))
        size = value.dtype.itemsize
        return Place(buffer, offset * size, tuple([n * size for n in strides]), value.dtype)

"""The values of one iteration, as expressions. Whether one is ever in memory is decided later."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphspan.graph.op import Array
from graphspan.sharding.boxes import Box, dense_strides, whole_box
from graphspan.worker.fusion.symbols import UnsuitableError

Dims = tuple[int, ...]
# A ufunc, or one of the core's own: "copy", "cast" or "where".
Function = np.ufunc | str


class Index(NamedTuple):
    """A position along one axis: `start + step * i`, where another's is `i` along `axis`."""

    start: int
    step: int = 0
    axis: int = -1

    def through(self, outer: Sequence["Index"]) -> "Index":
        """The same, in terms of what the other's positions follow from."""
        if not self.step:
            return self
        start, step, axis = outer[self.axis]
        return Index(self.start + self.step * start, self.step * step, axis)


def same_place(shape: Dims) -> tuple[Index, ...]:
    """Each element at its own position."""
    return tuple([Index(0, 1, axis) if n != 1 else Index(0) for axis, n in enumerate(shape)])


@dataclasses.dataclass(eq=False, repr=False)
class Value:
    """A tensor. Values never change, and are told apart by identity."""

    shape: Dims
    dtype: np.dtype[Any]
    operands: tuple["Value", ...]

    def __post_init__(self) -> None:
        self.size = math.prod(self.shape)
        self.nbytes = self.size * self.dtype.itemsize
        # The longest chain of values that computing it may have to go down.
        self.depth: int = 1 + max([operand.depth for operand in self.operands], default=0)


class Given(Value):
    """It is put in memory by something other than a pass: the caller, a kernel or a Recv."""


class Undefined(Value):
    """Like `numpy.empty`."""


@dataclasses.dataclass(eq=False, repr=False)
class Constant(Value):
    """It is known when the loop is lowered."""

    array: Array


@dataclasses.dataclass(eq=False, repr=False)
class Mapped(Value):
    """An elementwise function of operands of its own shape."""

    function: Function


@dataclasses.dataclass(eq=False, repr=False)
class Indexed(Value):
    """A slice, transpose or broadcast of its operand, with an `Index` for each axis of that."""

    index: tuple[Index, ...]

    @property
    def repeats(self) -> bool:
        """Whether an element of the operand is in it more than once."""
        followed = {axis for _, _, axis in self.index}
        return any(n > 1 and axis not in followed for axis, n in enumerate(self.shape))


@dataclasses.dataclass(eq=False, repr=False)
class Reshaped(Value):
    """Any other view. Its operand has to be in memory, where these count elements."""

    offset: int
    strides: Dims


@dataclasses.dataclass(eq=False, repr=False)
class Patched(Value):
    """Its first operand, with the second in a `box`. Pads and concats are chains of these."""

    box: Box


@dataclasses.dataclass(eq=False, repr=False)
class Reduced(Value):
    """Its operand's elements, joined along the axes where it has length 1.

    If `in_lanes`, it is instead the core's running results for all of them.
    """

    function: np.ufunc
    initial: Any
    in_lanes: bool = False


def constant(array: Array) -> Constant:
    """The array must not change."""
    array = np.require(array, requirements=["C", "A"])
    return Constant(array.shape, array.dtype, (), array)


def copy_of(value: Value) -> Mapped:
    """The same elements, which can be given a buffer of their own."""
    return Mapped(value.shape, value.dtype, (value,), "copy")


def patched(base: Value, box: Box, part: Value) -> Value:
    """`base`, with `part` in the box."""
    if box == whole_box(base.shape):
        return part
    return Patched(base.shape, base.dtype, (base, part), box) if part.size else base


def is_dense(shape: Dims, strides: Dims, itemsize: int = 1) -> bool:
    """Whether these strides are those of C order."""
    dense = zip(shape, strides, dense_strides(shape), strict=True)
    return all(n == 1 or stride == step * itemsize for n, stride, step in dense)


def unshaped(value: Value) -> Value:
    """The value that this one only gives another shape, or else itself."""
    while isinstance(value, Indexed | Reshaped) and value.size == value.operands[0].size:
        [source] = value.operands
        if isinstance(value, Reshaped):
            in_order = is_dense(value.shape, value.strides)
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


def viewed(value: Value, take: Callable[[Array], Array]) -> Value:
    """The view that `take` makes of an array. NumPy works it out, on memory that nobody touches."""
    probe = np.empty(value.shape, np.uint8)
    view = take(probe)
    if not view.size:
        return Undefined(view.shape, value.dtype, ())
    if view is not probe and view.base is not probe:
        raise UnsuitableError("it is not a view")
    offset = view.__array_interface__["data"][0] - probe.__array_interface__["data"][0]
    index = _index_of(value.shape, offset, view.shape, view.strides)
    if index is None:
        return Reshaped(view.shape, value.dtype, (unshaped(value),), offset, view.strides)
    if isinstance(value, Indexed):
        index, value = tuple([own.through(index) for own in value.index]), value.operands[0]
    if view.shape == value.shape and index == same_place(value.shape):
        return value
    return Indexed(view.shape, value.dtype, (value,), index)


def _index_of(source: Dims, offset: int, shape: Dims, strides: Dims) -> tuple[Index, ...] | None:
    """None unless each axis of the view moves along an axis of the source, and stays within it."""
    steps = dense_strides(source)
    index = [Index(offset // step % n) for step, n in zip(steps, source, strict=True)]
    for axis, (length, stride) in enumerate(zip(shape, strides, strict=True)):
        if length == 1 or not stride:
            continue
        for at, (start, taken, _) in enumerate(index):
            step, rest = divmod(stride, steps[at])
            if not taken and not rest and 0 <= start + step * (length - 1) < source[at]:
                index[at] = Index(start, step, axis)
                break
        else:
            return None
    return tuple(index)

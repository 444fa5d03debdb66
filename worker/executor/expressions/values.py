"""The values of one iteration, as expressions. Whether one is ever in memory is decided later."""

import dataclasses
import math
from typing import Any

import numpy as np

from graphspan.graph.op import Array
from graphspan.worker.executor.expressions.positions import Dims, Indices, Ranges

# A ufunc, or one of the core's own: "copy", "cast", "imag" or "where".
Function = np.ufunc | str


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

    index: Indices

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
    """Its first operand, with the second in `ranges`. Pads and concats are chains of these."""

    ranges: Ranges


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

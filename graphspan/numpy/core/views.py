"""A view is a buffer and some steps. Each reads a part of a value, and can write it back."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from graphspan.graph.tensor import Tensor
from graphspan.graph.types.dtypes import as_dtype
from graphspan.numpy.deferred.programs import primitive_of
from graphspan.numpy.deferred.recording import record
from graphspan.numpy.deferred.values import Dims, Value
from graphspan.ops.array.broadcast import BroadcastTo
from graphspan.ops.array.shapes import Reshape
from graphspan.ops.base.core import emit
from graphspan.ops.math.elementwise.bits import Bitcast
from graphspan.ops.math.elementwise.complex_numbers import Complex, Imag, Real
from graphspan.ops.numpy.index_arrays import Put, Take
from graphspan.ops.numpy.slices import Moving, SetSlice, SliceAt, slice_shape

# An array of elements without bytes. It has a shape and strides, and takes no memory.
Ghost = NDArray[Any]


class Step(Protocol):
    """One step of a view."""

    def read(self, base: Value) -> Value:
        """What the view shows of the value."""

    def write(self, base: Value, new: Value) -> Value:
        """The value, with `new` broadcast over what the view shows."""

    def follow(self, ghost: Ghost) -> Ghost:
        """NumPy's view of the same."""


def ghost_of(shape: Dims, strides: Dims | None) -> Ghost:
    """With row-major strides by default."""
    if strides is None:
        strides = tuple(math.prod(n or 1 for n in shape[axis + 1 :]) for axis in range(len(shape)))
    return np.lib.stride_tricks.as_strided(np.empty(1, np.dtype([])), shape, strides)


def read_through(base: Value, steps: Sequence[Step]) -> Value:
    """What a view shows."""
    for step in steps:
        base = step.read(base)
    return base


def written_through(base: Value, steps: Sequence[Step], new: Value) -> Value:
    """The buffer's value after a write to a view, which has at least one step."""
    if len(steps) > 1:
        new = written_through(steps[0].read(base), steps[1:], new)
    return steps[0].write(base, new)


def _one(op: Any, *inputs: Value) -> Value:
    return record(primitive_of(op), inputs)[0]


def stretched(value: Value, shape: Dims) -> Value:
    """The value, broadcast."""
    return value if value.kind[1] == shape else _one(BroadcastTo(shape), value)


def with_rank(value: Value, rank: int) -> Value:
    """The value, with more leading axes of length 1."""
    shape = value.kind[1]
    return value if len(shape) == rank else _one(Reshape((1,) * (rank - len(shape)) + shape), value)


class Reshaped(NamedTuple):
    """The same elements in row-major order."""

    shape: Dims

    def read(self, base: Value) -> Value:
        return _one(Reshape(self.shape), base)

    def write(self, base: Value, new: Value) -> Value:
        return _one(Reshape(base.kind[1]), stretched(new, self.shape))

    def follow(self, ghost: Ghost) -> Ghost:
        """Raises ValueError where NumPy would copy."""
        if not ghost.size:
            return ghost_of(self.shape, None)
        return ghost.reshape(self.shape, copy=False)


class Component(NamedTuple):
    """The real or the imaginary parts of complex numbers."""

    is_real: bool

    def read(self, base: Value) -> Value:
        return _one(Real() if self.is_real else Imag(), base)

    def write(self, base: Value, new: Value) -> Value:
        return _one(functools.partial(_with_component, self.is_real), base, new)

    def follow(self, ghost: Ghost) -> Ghost:
        return ghost_of(ghost.shape, tuple(2 * stride for stride in ghost.strides))


def _with_component(is_real: bool, z: Tensor, new: Tensor) -> Tensor:
    parts = (new, emit(Imag(), z)) if is_real else (emit(Real(), z), new)
    return emit(Complex(), *parts)


class Reinterpreted(NamedTuple):
    """The same bits, as another dtype of the same width."""

    dtype: np.dtype[Any]

    def read(self, base: Value) -> Value:
        return _one(Bitcast(as_dtype(self.dtype)), base)

    def write(self, base: Value, new: Value) -> Value:
        return _one(Bitcast(as_dtype(base.kind[0])), stretched(new, base.kind[1]))

    def follow(self, ghost: Ghost) -> Ghost:
        return ghost


class Shifted(NamedTuple):
    """A slice that begins at traced indices."""

    moving: tuple[Moving, ...]
    starts: Value

    def read(self, base: Value) -> Value:
        return _one(SliceAt(self.moving), base, self.starts)

    def write(self, base: Value, new: Value) -> Value:
        spans = tuple((0, length, 1) for length in slice_shape(self.moving, base.kind[1]))
        return _one(SetSlice(spans, self.moving), base, with_rank(new, len(spans)), self.starts)

    def follow(self, ghost: Ghost) -> Ghost:
        return ghost_of(slice_shape(self.moving, ghost.shape), ghost.strides)


class Picked(NamedTuple):
    """Any elements at all, by an array of indices for each axis. They have these `strides`."""

    indices: tuple[Value, ...]
    shape: Dims
    strides: Dims

    def read(self, base: Value) -> Value:
        return _one(Take(0, base.kind[1], (0,) * len(self.indices), True), base, *self.indices)

    def write(self, base: Value, new: Value) -> Value:
        op = Put(0, base.kind[1], (0,) * len(self.indices), True)
        return _one(op, base, with_rank(new, len(self.shape)), *self.indices)

    def follow(self, ghost: Ghost) -> Ghost:
        return ghost_of(self.shape, self.strides)

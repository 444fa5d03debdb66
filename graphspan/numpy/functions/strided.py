"""The views that no subscript gives, and whether two views overlap."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import as_strided

from graphspan.graph.tensor import Tensor
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import implements
from graphspan.numpy.core.operands import UnsupportedError, as_array
from graphspan.numpy.core.reshaping import as_shape
from graphspan.numpy.core.views import Component, Ghost, Reinterpreted, Reshaped, ghost_of
from graphspan.numpy.core.windows import Window
from graphspan.numpy.deferred.programs import kind_of, primitive_of
from graphspan.numpy.deferred.recording import record
from graphspan.numpy.deferred.values import Value
from graphspan.numpy.functions.arguments import known, shaped
from graphspan.ops.base.core import emit
from graphspan.ops.math.elementwise.logic import equal
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.numpy.index_arrays import Take
from graphspan.ops.numpy.iota import Iota
from graphspan.ops.numpy.repeats import SlidingWindows

__all__ = ["diagonal", "may_share_memory", "shares_memory"]


class _Diagonal(NamedTuple):
    """That of the last two axes. Only `einsum` lets it be written to."""

    def read(self, base: Value) -> Value:
        return record(primitive_of(functools.partial(_diagonal)), (base,))[0]

    def write(self, base: Value, new: Value) -> Value:
        return record(primitive_of(functools.partial(_with_diagonal)), (base, new))[0]

    def follow(self, ghost: Ghost) -> Ghost:
        *others, down, across = ghost.strides
        return ghost_of((*ghost.shape[:-2], min(ghost.shape[-2:])), (*others, down + across))


def _diagonal(x: Tensor) -> Tensor:
    *others, rows, columns = kind_of(x.spec)[1]
    index = emit(Iota(0, min(rows, columns)))
    return emit(Take(len(others), (rows, columns), (0, 0), True), x, index, index)


def _with_diagonal(x: Tensor, new: Tensor) -> Tensor:
    rows, columns = (emit(Iota(0, length)) for length in kind_of(x.spec)[1][-2:])
    return where_v2(equal(rows[:, None], columns), new[..., None], x)


class _Sliding(NamedTuple):
    """Windows along one axis."""

    axis: int
    length: int

    def read(self, base: Value) -> Value:
        return record(primitive_of(SlidingWindows(self.axis, self.length)), (base,))[0]

    def write(self, base: Value, new: Value) -> Value:
        raise ValueError("assignment destination is read-only")

    def follow(self, ghost: Ghost) -> Ghost:
        shape = [*ghost.shape, self.length]
        shape[self.axis] -= self.length - 1
        return ghost_of(tuple(shape), (*ghost.strides, ghost.strides[self.axis]))


def _read_only(x: Array, step: _Diagonal | _Sliding) -> Array:
    view = x._then(step, step.follow(x._ghost).shape)
    view._is_writeable, view._is_permuted = False, True
    return view


@implements(np.diagonal)
def diagonal(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """As `numpy.diagonal`: a view that cannot be written to."""
    x, offset = as_array(a), known(offset)
    shaped(x.shape).diagonal(offset, axis1, axis2)
    pair = [normalize_axis_index(axis, x.ndim) for axis in (axis1, axis2)]
    x = x._transposed([*[axis for axis in range(x.ndim) if axis not in pair], *pair])
    return _read_only(x[..., max(-int(offset), 0) :, max(int(offset), 0) :], _Diagonal())


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Array:
    """As `numpy.lib.stride_tricks.sliding_window_view`."""
    view, lengths = as_array(x), as_shape(known(window_shape))
    np.lib.stride_tricks.sliding_window_view(np.broadcast_to(False, view.shape), lengths, axis)
    if writeable or not lengths or 0 in lengths:
        raise UnsupportedError("windows on the workers cannot be written to, or be empty")
    axes = range(view.ndim) if axis is None else normalize_axis_tuple(axis, view.ndim, None, True)
    for own, length in zip(axes, lengths, strict=True):
        view = _read_only(view, _Sliding(own, length))
    return view


def _bytes_of(x: Array, memory: Any) -> Any:
    """Where in the memory NumPy would have its bytes. None if only the workers know."""
    dtype, shape = x._buffer.value.kind
    ghost, size, offset = ghost_of(shape, x._buffer.strides), dtype.itemsize, 0
    for step in x._view:
        if isinstance(step, Window):
            starts = [entry.start if type(entry) is range else entry for entry in step.entries]
            offset += size * int(np.dot(starts, ghost.strides))
        elif isinstance(step, Component):
            size //= 2
            offset += 0 if step.is_real else size
        elif not isinstance(step, Reshaped | Reinterpreted | _Diagonal | _Sliding):
            return None
        ghost = step.follow(ghost)
    return as_strided(memory[offset:], (*x.shape, size), (*x.strides, 1))


def _overlap(a: Any, b: Any, compare: Any, max_work: Any) -> bool | None:
    if not (isinstance(a, Array) or isinstance(b, Array)):
        return bool(compare(a, b))
    if getattr(a, "_buffer", None) is not getattr(b, "_buffer", None) or not (a.size and b.size):
        return False
    # Only the addresses are compared, so one byte stands for them all.
    memory = as_strided(np.empty(1, np.int8), (1 << 56,), (1,))
    first, second = _bytes_of(a, memory), _bytes_of(b, memory)
    if first is None or second is None:
        return None
    return bool(compare(first, second, *[] if max_work is None else [max_work]))


@implements(np.may_share_memory)
def may_share_memory(a: Any, b: Any, /, max_work: Any = None) -> bool:
    """As `numpy.may_share_memory`."""
    return _overlap(a, b, np.may_share_memory, max_work) is not False


@implements(np.shares_memory)
def shares_memory(a: Any, b: Any, /, max_work: Any = None) -> bool:
    """As `numpy.shares_memory`: whether a write to one would be seen in the other."""
    if (found := _overlap(a, b, np.shares_memory, max_work)) is None:
        raise NotImplementedError(
            "only the workers know which elements these views have; use may_share_memory"
        )
    return found

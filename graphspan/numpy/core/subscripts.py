"""Reading a subscript: its integers and slices give a view, and its arrays then pick from that."""

import operator
from typing import Any, NamedTuple

import numpy as np

from graphspan.numpy.core.array import Array
from graphspan.numpy.core.masks import nonzero
from graphspan.numpy.core.operands import UnsupportedError, apply, as_array, cast
from graphspan.numpy.core.views import Shifted
from graphspan.numpy.deferred.traces import Mark, NeedsValues, context
from graphspan.ops.base.core import Pack
from graphspan.ops.numpy.index_arrays import check_bounds
from graphspan.ops.numpy.slices import Moving, slice_shape

_ALL, _INDEX = slice(None), np.dtype(np.int64)
_INVALID = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or boolean "
    "arrays are valid indices"
)


class Subscript(NamedTuple):
    """The `arrays` are one mask or any indices, for neighbouring axes of `view` from `axis` on."""

    view: Array
    is_element: bool = False
    axis: int = 0
    arrays: tuple[Array, ...] = ()

    @property
    def mask(self) -> Array | None:
        """The mask, if there is one."""
        return self.arrays[0] if self.arrays[0].dtype.kind == "b" else None


def read_subscript(array: Array, key: Any) -> Subscript:
    """Raises IndexError where NumPy does."""
    items = list(key) if isinstance(key, tuple) else [key]
    used, ellipses, is_basic = 0, 0, True
    for at, item in enumerate(items):
        kind = type(item)
        if kind is slice or kind is int:
            used += 1
        elif item is ...:
            ellipses += 1
        elif item is not None:
            item = items[at] = _as_index(item)
            is_basic &= type(item) is int
            used += item.ndim if type(item) is Array and item.dtype.kind == "b" else 1
    if ellipses > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if used > (rank := len(array._shape)):
        raise IndexError(
            f"too many indices for array: array is {rank}-dimensional, but {used} were indexed"
        )
    # Even an ellipsis that stands for no axis sets arrays apart.
    picking = [] if is_basic else [i for i, x in enumerate(items) if type(x) in (int, Array)]
    is_apart = bool(picking) and picking[-1] - picking[0] >= len(picking)
    at = next(i for i, item in enumerate(items) if item is ...) if ellipses else len(items)
    items[at : at + 1] = [_ALL] * (rank - used)
    if context.trace is not None:
        array, is_basic = _with_traced_starts(array, items)
    if is_basic:
        view = array._through(array._window.indexed(items))
        return Subscript(view, not view._shape and not ellipses)
    return _with_arrays(array, items, is_apart)


def _as_index(item: Any) -> int | Array:
    """An Array here is a mask, has a rank, or is traced."""
    if not isinstance(item, Array | np.ndarray | bool | np.bool_) and hasattr(item, "__index__"):
        return operator.index(item)
    try:
        index = as_array(item)
    except UnsupportedError:
        raise IndexError(_INVALID) from None
    if not index.size and isinstance(item, list | tuple):
        index = cast(index, _INDEX)
    if index.dtype.kind not in "biu":
        has_dtype = isinstance(item, Array | np.ndarray)
        wrong_dtype = "arrays used as indices must be of integer (or boolean) type"
        raise IndexError(wrong_dtype if has_dtype else _INVALID)
    if index.dtype.kind == "b":
        return index
    return (
        operator.index(index) if not index.ndim and not _is_traced(index) else cast(index, _INDEX)
    )


def _is_traced(item: Any) -> bool:
    return type(item) is Array and not item.ndim and type(item._read().data) is Mark


def _with_traced_starts(array: Array, items: list[Any]) -> tuple[Array, bool]:
    """A view that begins at the traced indices, which it takes out of `items`."""
    moving, starts, axis = [], [], 0
    for at, item in enumerate(items):
        if type(item) is Array and item.dtype.kind == "b":
            axis += item.ndim
            continue
        if _is_traced(item):
            moving.append(Moving(axis, 1, array.shape[axis]))
            starts.append(item)
            items[at] = 0
        elif type(item) is slice and (length := _traced_length(item)) is not None:
            moving.append(Moving(axis, length, array.shape[axis], is_slice=True))
            starts.append(cast(item.start, _INDEX))
            items[at] = slice(None, None, item.step)
        axis += item is not None
    if moving:
        step = Shifted(tuple(moving), apply(Pack(0), *starts)._read())
        array = array._then(step, slice_shape(moving, array.shape))
    return array, not any(type(item) is Array for item in items)


def _traced_length(item: slice) -> int | None:
    """For `i : i + 3` and the like. Any other traced bound makes the shape depend on the data."""
    bounds = item.start, item.stop, item.step
    if not any(map(_is_traced, bounds)) or (context.trace and context.trace.outer is not None):
        return None
    if _is_traced(item.start) and _is_traced(item.stop) and not _is_traced(item.step):
        (first, start), (second, stop) = (offset_of(bound) for bound in bounds[:2])
        if first is second and stop > start and (item.step is None or item.step > 0):
            return stop - start
    raise NeedsValues


def offset_of(index: Array) -> tuple[Any, int]:
    """A traced integer as another value plus a constant."""
    value = index._read()
    known: tuple[Any, int] = (value.facts or {}).get("offset", (value, 0))
    return known


def _with_arrays(array: Array, items: list[Any], is_apart: bool) -> Subscript:
    is_lone_mask = sum(type(item) is Array for item in items) == 1
    basic: list[Any] = []
    arrays: list[Array] = []
    axes: list[int] = []
    axis = 0  # Of `array`.
    for item in items:
        at = sum(type(own) is not int for own in basic)  # Of the view.
        if type(item) is not Array:
            basic.append(item)
            axis += item is not None
        elif item.dtype.kind != "b":
            _check_known(item, axis, array.shape[axis])
            basic.append(_ALL)
            arrays.append(item)
            axes.append(at)
            axis += 1
        else:
            _check_mask(item, array.shape, axis)
            mask = item if item.ndim else item[None]
            basic += [_ALL] * item.ndim or [None]
            arrays += [mask] if is_lone_mask else nonzero(mask)
            axes += range(at, at + mask.ndim)
            axis += item.ndim
    try:
        np.broadcast_shapes(*[own.shape for own in arrays])
    except ValueError:
        shapes = " ".join(str(own.shape).replace(" ", "") for own in arrays)
        raise IndexError(
            f"shape mismatch: indexing arrays could not be broadcast together with shapes {shapes}"
        ) from None
    view = array._through(array._window.indexed(basic))
    if is_apart:
        view = view._transposed([*axes, *[a for a in range(view.ndim) if a not in axes]])
    return Subscript(view, False, 0 if is_apart else axes[0], tuple(arrays))


def _check_known(index: Array, axis: int, length: int) -> None:
    if not index._view and (value := index._read()).is_on_client and index.size:
        check_bounds(int(value.data.min()), int(value.data.max()), axis, length)


def _check_mask(mask: Array, shape: tuple[int, ...], first: int) -> None:
    for axis, length in enumerate(mask.shape, first):
        if length != shape[axis]:
            raise IndexError(
                f"boolean index did not match indexed array along axis {axis}; size of axis is "
                f"{shape[axis]} but size of corresponding boolean axis is {length}"
            )

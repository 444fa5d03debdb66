"""The views that are no subscripts: reshapes, broadcasts, components and other dtypes."""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from graphspan.graph import hooks
from graphspan.numpy.core import memory_order
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.operands import UnsupportedError, as_array, checked_dtype
from graphspan.numpy.core.views import Component, Reinterpreted, Reshaped, ghost_of
from graphspan.numpy.core.windows import Window
from graphspan.numpy.deferred.values import Dims


def as_shape(shape: Any) -> Dims:
    """A shape as NumPy takes one: an integer or a sequence of them."""
    is_many = isinstance(shape, Iterable) and getattr(shape, "ndim", None) != 0
    return tuple(map(operator.index, shape if is_many else [shape]))


def reshape(array: Array, shape: Any, order: str = "C", copy: bool | None = None) -> Array:
    """`Array.reshape`. It is a view where NumPy's would be."""
    dims = np.empty(array.shape, np.dtype([])).reshape(as_shape(shape), order=order).shape  # type: ignore[call-overload]
    if order == "A":
        order = "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"
    if order == "F":
        return reshape(array.T, dims[::-1], "C", copy).T
    if copy:
        array = array.copy()
    elif array._view or array._is_permuted:
        try:
            Reshaped(dims).follow(array._ghost)
        except ValueError:
            if copy is not None:
                raise
            array = array.copy()
    if [n for n in dims if n != 1] == [n for n in array.shape if n != 1]:
        squeezed = array._window.indexed([0 if n == 1 else slice(None) for n in array.shape])
        return array._through(squeezed.indexed([None if n == 1 else slice(None) for n in dims]))
    view = array._view
    # So that a loop which reshapes back and forth does not pile up steps.
    if [*map(type, view[-2:])] == [Reshaped, Window]:
        steps: Any = view[-2:]
        view = view[:-1] if steps[1].keeps_order(steps[0].shape) else view
    if view and type(view[-1]) is Reshaped:
        view = view[:-1]
    return array._viewed((*view, Reshaped(dims)), dims)


def broadcast_to(array: Array, shape: Any) -> Array:
    """A view that cannot be written to."""
    dims = np.broadcast_to(np.empty(array.shape, np.dtype([])), as_shape(shape)).shape
    view = array._through(array._window.broadcast(dims))
    view._is_writeable = False
    return view


def component(array: Array, is_real: bool) -> Array:
    """`Array.real` or `Array.imag`."""
    if array.dtype.kind != "c":
        return array if is_real else broadcast_to(as_array(0, array.dtype), array.shape)
    part = array._then(Component(is_real), array.shape, np.finfo(array.dtype).dtype)
    return Array._of(part._read()) if array._is_scalar else part


def view(array: Array, dtype: Any) -> Array:
    """`Array.view`."""
    if dtype is None or (dtype := checked_dtype(dtype)) == array.dtype:
        return array._viewed(array._view, array.shape)
    if dtype.itemsize != array.itemsize:
        raise UnsupportedError(
            f"an Array of {array.dtype} can be viewed only as a dtype of the same width, not as "
            f"{dtype}; use .real and .imag for complex numbers, or view np.asarray(array)"
        )
    return array._then(Reinterpreted(dtype), array.shape, dtype)


def ravel(array: Array, order: str = "C") -> Array:
    """Unlike a reshape, it copies all that is not contiguous."""
    if order != "C":
        array = array._transposed(memory_order.axes_like(array._ghost, order))
    is_contiguous = not (array._view or array._is_permuted) or array.flags.c_contiguous
    return reshape(array if is_contiguous else array.copy(), array.size)


def _comparison(compare: Callable[[Any, Any], Any]) -> Any:
    return lambda flat, other: compare(flat._elements(), other)


class Flat:
    """`Array.flat`."""

    def __init__(self, array: Array) -> None:
        self._array, self.index = array, 0

    def _elements(self) -> Array:
        """A view, even where NumPy's reshape would copy."""
        array, size = self._array, (self._array.size,)
        return array._then(_Flattened(size), size)

    def __len__(self) -> int:
        return self._array.size

    def __iter__(self) -> "Flat":
        return self

    def __next__(self) -> Array:
        if self.index >= len(self):
            raise StopIteration
        self.index += 1
        return self._array[np.unravel_index(self.index - 1, self._array.shape)]

    def copy(self) -> Array:
        """As `numpy.flatiter.copy`."""
        return self._elements().copy()

    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self._elements(), dtype)

    def __getitem__(self, key: Any) -> Array:
        return self._elements()[key].copy()

    def __setitem__(self, key: Any, value: Any) -> None:
        """As in NumPy, too few values are repeated."""
        elements, values = self._elements(), as_array(value, self._array.dtype)
        if values.size > 1:
            shape = elements[key].shape
            count = math.prod(shape)
            repeated = broadcast_to(ravel(values), (-(-count // values.size), values.size))
            values = reshape(ravel(repeated)[:count], shape)
        if values.size:
            elements[key] = values if values.size > 1 else reshape(values, ())


class _Flattened(Reshaped):
    def follow(self, ghost: Any) -> Any:
        return ghost_of(self.shape, None)


hooks.arrays.update(reshape=reshape, component=component, view=view, flat=Flat)

"""Sorting, and searching what is sorted."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from graphspan._bfloat16 import kind_of
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import implements
from graphspan.numpy.core.operands import (
    UnsupportedError,
    apply,
    apply_all,
    as_array,
    cast,
    laid_out,
)
from graphspan.numpy.core.reshaping import reshape
from graphspan.numpy.functions.arguments import xp
from graphspan.ops.indexing.searching import SearchSorted
from graphspan.ops.numpy.sorting import SortAlong

__all__ = [
    "argpartition",
    "argsort",
    "digitize",
    "lexsort",
    "partition",
    "searchsorted",
    "sort",
    "sort_complex",
]

# A search copies the smaller of its two arrays to every device, unless that has more bytes.
_MAX_COPIED_BYTES = 32 << 20


def with_order(x: Array, axis: int = 0) -> list[Array]:
    """The sorted elements, and where each one was. Equal elements keep their order."""
    return apply_all(SortAlong(axis, True, 0), x)


def sorted_by(keys: Array, x: Array, axis: int = 0) -> Array:
    """`x` in the order that sorts the keys. With the order of a sort for keys, it undoes that."""
    return apply_all(SortAlong(axis), keys, x)[1]


def _along(a: Any, axis: Any) -> tuple[Array, int]:
    x = as_array(a)
    return (reshape(x, x.size), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))


def _opposite(x: Array) -> Array:
    """It reverses the order of all but NaN, and undoes itself."""
    return -x if kind_of(x.dtype) in "fc" else ~x


def _is_stable(kind: Any, order: Any, stable: Any) -> bool:
    np.empty(0).sort(kind=kind, order=order, stable=stable)
    return bool(stable) or str(kind)[0] in "sm"


@implements(np.sort)
def sort(
    a: Any,
    axis: Any = -1,
    kind: Any = None,
    order: Any = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> Array:
    """As `numpy.sort`. NaN comes last, also if `descending`."""
    x, axis = _along(a, axis)
    op = SortAlong(axis, _is_stable(kind, order, stable) and kind_of(x.dtype) in "fc")
    return laid_out(_opposite(apply(op, _opposite(x))) if descending else apply(op, x), x)


@implements(np.argsort)
def argsort(
    a: Any,
    axis: Any = -1,
    kind: Any = None,
    order: Any = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> Array:
    """As `numpy.argsort`, and always stable. NaN comes last, also if `descending`."""
    _is_stable(kind, order, stable)
    x = as_array(a)
    x, axis = _along(x if x.ndim else x[None], axis)
    return with_order(_opposite(x) if descending else x, axis)[1]


@implements(np.sort_complex)
def sort_complex(a: Any) -> Array:
    """As `numpy.sort_complex`."""
    x = as_array(a)
    return cast(sort(x), np.sort_complex(np.empty(0, x.dtype)).dtype)


def _check_partition(x: Array, axis: int, kth: Any, kind: Any, order: Any) -> None:
    places, length = np.asarray(kth), x.shape[axis]
    np.zeros(1).partition(np.zeros_like(places), kind=kind, order=order)
    if x.size and (outside := places[(places < -length) | (places >= length)]).size:
        raise ValueError(f"kth(={outside[0]}) out of bounds ({length})")


@implements(np.partition)
def partition(
    a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None
) -> Array:
    """As `numpy.partition`. Where NumPy leaves the order open, it is sorted too."""
    _check_partition(*_along(a, axis), kth, kind, order)
    return sort(a, axis)


@implements(np.argpartition)
def argpartition(
    a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None
) -> Array:
    """As `numpy.argpartition`. Where NumPy leaves the order open, it is that of `argsort`."""
    x = as_array(a)
    _check_partition(*_along(x if x.ndim else x[None], axis), kth, kind, order)
    return argsort(x, axis)


@implements(np.lexsort)
def lexsort(keys: Any, axis: Any = -1) -> Array:
    """As `numpy.lexsort`."""
    columns = [as_array(key) for key in keys]
    if not columns or not columns[0].ndim:
        raise UnsupportedError("there is nothing to sort")
    if len({column.shape for column in columns}) > 1:
        raise ValueError("all keys need to be the same shape")
    axis = normalize_axis_index(operator.index(axis), columns[0].ndim)
    columns = apply_all(SortAlong(axis, True, 0), *columns)[1:]
    while len(columns) > 1:
        columns = apply_all(SortAlong(axis), *columns)[1:]
    return columns[0]


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Array:
    """As `numpy.searchsorted`."""
    keys, wanted = as_array(a), as_array(v)
    np.searchsorted(np.empty((0,) * keys.ndim), 0, side)
    if sorter is not None:
        if (sorter := as_array(sorter)).dtype.kind not in "iu":
            raise TypeError("sorter must only contain integers")
        if sorter.shape != keys.shape:
            raise ValueError("sorter.size must equal a.size")
        keys = keys[sorter]
    dtype = np.promote_types(keys.dtype, wanted.dtype)
    keys, wanted = cast(keys, dtype), cast(wanted, dtype)
    if min(keys.nbytes, wanted.nbytes) > _MAX_COPIED_BYTES:
        ranks = _ranks_among(keys, reshape(wanted, wanted.size), side == "right")
        return reshape(ranks, wanted.shape).copy()
    return apply(SearchSorted(side == "right"), keys, wanted)


def _ranks_among(keys: Array, wanted: Array, inclusive: bool) -> Array:
    """A search by sorting both together. Whichever comes first goes before its equals."""
    _, order = with_order(xp.concatenate([keys, wanted] if inclusive else [wanted, keys]))
    is_key = order < keys.size if inclusive else order >= wanted.size
    counts = sorted_by(order, is_key.cumsum())
    return counts[keys.size :] if inclusive else counts[: wanted.size]


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Array:
    """As `numpy.digitize`. It fetches the bins."""
    values, edges = as_array(x), as_array(bins)
    if values.dtype.kind == "c":
        raise TypeError("x may not be complex")
    if np.isnan(fetched := edges._fetch()).any():
        raise UnsupportedError("bins with NaN have no order")
    # NumPy checks the bins, and puts minus infinity after them all only if they descend.
    descends = np.digitize(-np.inf, fetched, True) > 0
    side = "left" if right else "right"
    return (
        edges.size - searchsorted(edges[::-1], values, side)
        if descends
        else searchsorted(edges, values, side)
    )

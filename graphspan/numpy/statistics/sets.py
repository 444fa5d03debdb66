"""Distinct elements, and sets of them. The data decides their number, so counts are fetched."""

from typing import Any, NamedTuple

import numpy as np

from graphspan._bfloat16 import kind_of
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import implements
from graphspan.numpy.core.operands import UnsupportedError, as_array, iota
from graphspan.numpy.core.reshaping import broadcast_to, reshape
from graphspan.numpy.functions.arguments import xp
from graphspan.numpy.statistics.sorting import searchsorted, sort, sorted_by, with_order

__all__ = [
    "intersect1d",
    "isin",
    "setdiff1d",
    "setxor1d",
    "union1d",
    "unique",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
]


class UniqueAllResult(NamedTuple):
    """What `unique_all` returns."""

    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCountsResult(NamedTuple):
    """What `unique_counts` returns."""

    values: Array
    counts: Array


class UniqueInverseResult(NamedTuple):
    """What `unique_inverse` returns."""

    values: Array
    inverse_indices: Array


def _flat(value: Any) -> Array:
    x = as_array(value)
    return reshape(x, x.size)


def _is_first(ordered: Array, equal_nan: bool) -> Array:
    """Whether each element differs from the one before it."""
    differs = ordered[1:] != ordered[:-1]
    if equal_nan and kind_of(ordered.dtype) in "fc":
        differs &= ~np.isnan(ordered[:-1])
    first: Array = xp.concatenate([broadcast_to(as_array(True), min(ordered.size, 1)), differs])
    return first


@implements(np.unique)
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """As `numpy.unique`, of the flattened array. The result is always sorted."""
    x = as_array(ar)
    if axis is not None and (x.ndim != 1 or axis not in (0, -1)):
        raise UnsupportedError("distinct rows")
    if return_index or return_inverse:
        ordered, order = with_order(_flat(x))
    else:
        ordered = sort(x, None)
    is_first = _is_first(ordered, equal_nan)
    results = [ordered[is_first]]
    if return_index:
        results.append(order[is_first])
    if return_inverse:
        results.append(reshape(sorted_by(order, is_first.cumsum() - 1), x.shape))
    if return_counts:
        bounds = xp.concatenate([iota(0, x.size)[is_first], as_array([x.size])])
        results.append(bounds[1:] - bounds[:-1])
    return tuple(results) if len(results) > 1 else results[0]


@implements(np.unique_all)
def unique_all(x: Any) -> UniqueAllResult:
    """As `numpy.unique_all`."""
    return UniqueAllResult(*unique(x, True, True, True, equal_nan=False))


@implements(np.unique_counts)
def unique_counts(x: Any) -> UniqueCountsResult:
    """As `numpy.unique_counts`."""
    return UniqueCountsResult(*unique(x, return_counts=True, equal_nan=False))


@implements(np.unique_inverse)
def unique_inverse(x: Any) -> UniqueInverseResult:
    """As `numpy.unique_inverse`."""
    return UniqueInverseResult(*unique(x, return_inverse=True, equal_nan=False))


@implements(np.unique_values)
def unique_values(x: Any) -> Any:
    """As `numpy.unique_values`, and sorted."""
    return unique(x, equal_nan=False)


@implements(np.isin)
def isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> Array:
    """As `numpy.isin`."""
    if isinstance(test_elements, set | frozenset) or kind not in (None, "sort"):
        raise UnsupportedError("a Python set, or a table")
    x, keys = as_array(element), _flat(test_elements)
    is_possible: Array = x == x
    if {x.dtype.kind, keys.dtype.kind} == {"i", "u"}:
        # Their common dtype may be a float, which would round them.
        info = np.iinfo(x.dtype), np.iinfo(keys.dtype)
        is_possible = (x >= info[1].min) & (x <= info[1].max)
        x = x.astype(keys.dtype)
    keys = sort(keys)
    found = (searchsorted(keys, x, "right") > searchsorted(keys, x)) & is_possible
    return ~found if invert else found


def _as_set(value: Any, assume_unique: bool) -> Any:
    return _flat(value) if assume_unique else unique(value)


@implements(np.union1d)
def union1d(ar1: Any, ar2: Any) -> Any:
    """As `numpy.union1d`."""
    return unique(xp.concatenate([_flat(ar1), _flat(ar2)]))


@implements(np.intersect1d)
def intersect1d(
    ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    """As `numpy.intersect1d`."""
    if not return_indices:
        both = sort(xp.concatenate([_as_set(x, assume_unique) for x in (ar1, ar2)]))
        return both[:-1][both[:-1] == both[1:]]
    values, firsts = zip(*[unique(x, return_index=True) for x in (ar1, ar2)], strict=True)
    joined = xp.concatenate(values)
    both, places = sort(joined), sorted_by(joined, xp.concatenate(firsts))
    is_shared = both[:-1] == both[1:]
    return both[:-1][is_shared], places[:-1][is_shared], places[1:][is_shared]


@implements(np.setxor1d)
def setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Array:
    """As `numpy.setxor1d`."""
    both = sort(xp.concatenate([_as_set(x, assume_unique) for x in (ar1, ar2)]))
    is_bound = xp.concatenate([_is_first(both, False), as_array([True])])
    return both[is_bound[1:] & is_bound[:-1]]


@implements(np.setdiff1d)
def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    """As `numpy.setdiff1d`."""
    values = _as_set(ar1, assume_unique)
    return values[isin(values, ar2, invert=True)]

"""Counting by bins. Each device counts its own part, and the client works out the edges."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import implements
from graphspan.numpy.core.operands import UnsupportedError, apply, as_array, cast
from graphspan.numpy.core.reshaping import reshape
from graphspan.numpy.functions.arguments import known, xp
from graphspan.numpy.statistics.sorting import searchsorted
from graphspan.ops.indexing import counting
from graphspan.ops.numpy.signals import Histogram

__all__ = ["bincount", "histogram", "histogram2d", "histogram_bin_edges", "histogramdd"]

_DOUBLE, _INDEX = np.dtype(np.float64), np.dtype(np.int64)


def _count(length: int, places: Tensor, weights: Tensor | None = None) -> Tensor:
    return counting.bincount(places, weights, length, length, dtypes.int64)


def _totals(places: Array, weights: Array | None, length: int) -> Array:
    """The count or the weight of each place. Those from `length` on are left out."""
    if weights is not None and weights.dtype.kind == "c":
        total = cast(_totals(places, weights.real, length), weights.dtype)
        total.imag = _totals(places, weights.imag, length)
        return total
    inputs = [places] if weights is None else [places, weights]
    return apply(functools.partial(_count, length), *inputs)


def _extremes(x: Array) -> NDArray[Any]:
    """An array with the same dtype, and the same lowest and highest elements."""
    return as_array([x.min(), x.max()])._fetch() if x.size else np.empty(0, x.dtype)


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Array:
    """As `numpy.bincount`."""
    places, minlength = as_array(x), operator.index(known(minlength))
    w = None if weights is None else as_array(weights)
    tiny = None if w is None else np.zeros((1,) * w.ndim, w.dtype)
    np.bincount(np.zeros((1,) * places.ndim, places.dtype), tiny, min(minlength, 0))
    if w is not None and w.shape != places.shape:
        raise ValueError("The weights and list don't have the same length.")
    places = cast(places, _INDEX)
    low, high = _extremes(places).tolist() or (0, -1)
    if low < 0:
        raise ValueError("'list' argument must have no negative elements")
    w = cast(w, _DOUBLE) if w is not None and w.size else None
    return _totals(places, w, max(high + 1, minlength))


def _samples(a: Any, weights: Any) -> tuple[Array, Array | None]:
    x, w = as_array(a), None if weights is None else as_array(weights)
    if w is not None and w.shape != x.shape:
        raise ValueError("weights should have the same shape as a.")
    if x.dtype.kind in "bc" or (w is not None and w.dtype.kind == "b"):
        raise UnsupportedError("a histogram of bools or of complex numbers")
    return x, w


def _edges(x: Array, bins: Any, limits: Any) -> NDArray[Any]:
    if isinstance(bins, str):
        raise UnsupportedError("a rule for the number of bins")
    bins = known(bins)
    depends_on_data = limits is None and not np.ndim(bins)
    sample = _extremes(x) if depends_on_data else np.empty(0, x.dtype)
    return np.histogram_bin_edges(sample, bins, known(limits))


def _bin_of(x: Array, edges: NDArray[Any]) -> Any:
    """From -1 for what is below the edges, to the number of bins for NaN and what is above."""
    return searchsorted(edges, x, "right") - 1 - (x == edges[-1])


@implements(np.histogram_bin_edges)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Array:
    """As `numpy.histogram_bin_edges`."""
    return as_array(_edges(_samples(a, weights)[0], bins, range))


@implements(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Array, Array]:
    """As `numpy.histogram`."""
    x, w = _samples(a, weights)
    edges = _edges(x, bins, range)
    if len(edges) < 2:
        raise UnsupportedError("there are no bins")
    if w is None:
        counts = apply(Histogram(), x, as_array(edges))
    else:
        places, length = _bin_of(x, edges), len(edges) - 1
        counts = _totals(xp.where(places < 0, length, places), w, length)
    if density:
        counts = counts / np.diff(edges).astype(float) / counts.sum()
    return counts, as_array(edges)


@implements(np.histogramdd)
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Array, list[Array]]:
    """As `numpy.histogramdd`."""
    if getattr(sample, "ndim", None) != 2:
        sample = as_array(sample)
        if sample.ndim > 2:
            raise ValueError(f"the sample must have one or two axes; got {sample.shape}")
        sample = sample.T if sample.ndim > 1 else reshape(sample, (sample.size, 1))
    columns: Sequence[Array] = list(as_array(sample).T)
    _, w = _samples(columns[0], weights)
    w = None if w is None else w.astype(_DOUBLE, casting="safe")
    bins, limits = known(bins), known(range)
    is_given = limits is not None and all(own is not None for own in limits)
    corners = [np.empty(0, x.dtype) if is_given else _extremes(x) for x in columns]
    _, edges = np.histogramdd(np.stack(corners, 1), bins, limits)
    shape = [len(own) - 1 for own in edges]
    places, is_inside = as_array(0), as_array(True)
    for x, own, length in zip(columns, edges, shape, strict=True):
        at = _bin_of(x, own)
        places, is_inside = places * length + at, is_inside & (at >= 0) & (at < length)
    size = math.prod(shape)
    counts = cast(reshape(_totals(xp.where(is_inside, places, size), w, size), shape), _DOUBLE)
    if density:
        counts = counts / functools.reduce(np.multiply.outer, map(np.diff, edges)) / counts.sum()
    return counts, [as_array(own) for own in edges]


@implements(np.histogram2d)
def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Array, ...]:
    """As `numpy.histogram2d`."""
    if len(x) != len(y):
        raise ValueError("x and y must have the same length.")
    bins = known(bins)
    is_shared = xp.iterable(bins) and len(bins) not in (1, 2)
    counts, edges = histogramdd(
        [x, y], [bins, bins] if is_shared else bins, range, density, weights
    )
    return counts, *edges

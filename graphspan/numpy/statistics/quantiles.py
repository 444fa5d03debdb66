"""Medians and quantiles, which pick from sorted elements."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphspan._bfloat16 import kind_of
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import implements
from graphspan.numpy.core.operands import UnsupportedError, as_array, cast, iota
from graphspan.numpy.core.reshaping import reshape
from graphspan.numpy.deferred.traces import context
from graphspan.numpy.functions.arguments import xp
from graphspan.numpy.statistics.moments import mean
from graphspan.numpy.statistics.results import axes_of, finished, kept_shape, unless
from graphspan.numpy.statistics.sorting import sort

__all__ = ["median", "nanmedian", "nanpercentile", "nanquantile", "percentile", "quantile"]

# Given the number of elements and the quantiles, which are NumPy's or Arrays.
_Place = Callable[[Any, Any], Any]


def _plotting(alpha: float, beta: float) -> _Place:
    """Hyndman and Fan's continuous definitions."""
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


def _between(place: Any) -> Any:
    return (np.floor(place) + np.ceil(place)) / 2


def _averaged(n: Any, q: Any) -> Any:
    """On a step of the distribution, halfway to the next element."""
    place = n * q - 1
    return np.ceil(place) + (place == np.floor(place)) * np.asarray(0.5, place.dtype)


# By method: the place among the sorted elements, counted from 0. These give whole numbers.
_PICKING: dict[str, _Place] = {
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "closest_observation": lambda n, q: np.rint(n * q) - 1,
}
_INTERPOLATING: dict[str, _Place] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: _between((n - 1) * q),
    "averaged_inverted_cdf": _averaged,
    "interpolated_inverted_cdf": _plotting(0, 1),
    "hazen": _plotting(0.5, 0.5),
    "weibull": _plotting(0, 0),
    "median_unbiased": _plotting(1 / 3, 1 / 3),
    "normal_unbiased": _plotting(3 / 8, 3 / 8),
}


class _Ranked:
    """The elements that go into each result of a reduction, sorted along the last axis."""

    def __init__(self, x: Array, axis: Any, keepdims: Any, skips_nan: bool) -> None:
        if not x.size:
            raise UnsupportedError("NumPy's answer for no elements depends on the function")
        axes = tuple(sorted(axes_of(x, axis)))
        self.shape, self._lanes = kept_shape(x, axes, keepdims), kept_shape(x, axes, False)
        order = [at for at in range(x.ndim) if at not in axes] + [*axes]
        self.count: Any = math.prod(x.shape[at] for at in axes)
        self._rows = sort(reshape(x._transposed(order), (*self._lanes, self.count)))
        self._spoils = kind_of(x.dtype) in "fc" and not skips_nan
        if kind_of(x.dtype) in "fc" and skips_nan:
            # Where all are NaN, the first stands for them.
            self.count = np.maximum((~np.isnan(self._rows)).sum(-1, keepdims=True), 1)

    def at(self, places: Any) -> Array:
        """The elements at whole numbers along the last axis, or at the end that is nearest."""
        places = np.minimum(np.maximum(places.astype(np.intp), 0), self.count - 1)
        if places.ndim == 1:
            return self._rows[..., places]
        rank = self._rows.ndim
        lanes = [reshape(iota(0, n), (n, *[1] * (rank - a - 1))) for a, n in enumerate(self._lanes)]
        return self._rows[(*lanes, places)]

    def finish(self, found: Array, leading: tuple[int, ...], out: Any) -> Any:
        """The function's result, from values along the last axis."""
        if self._spoils:
            last = self.at(np.array([self.count - 1]))
            found = xp.where(np.isnan(last), cast(last, found.dtype), found)
        moved = found._transposed([found.ndim - 1, *range(found.ndim - 1)])
        return finished(reshape(moved, (*leading, *self.shape)), out)


def _median(a: Any, axis: Any, out: Any, keepdims: Any, skips_nan: bool) -> Any:
    ranked = _Ranked(as_array(a), axis, keepdims, skips_nan)
    count = ranked.count
    if isinstance(count, int):
        middle = ranked.at(np.arange((count - 1) // 2, count // 2 + 1))
        return ranked.finish(mean(middle, -1, keepdims=True), (), out)
    middle = ranked.at((count - np.array([1, 0])) // 2)
    found = xp.where(count % 2 == 1, middle[..., :1], mean(middle, -1, keepdims=True))
    return ranked.finish(found, (), out)


def _quantile(
    a: Any, q: Any, whole: int, axis: Any, out: Any, method: str, keepdims: Any, skips_nan: bool
) -> Any:
    x, given = as_array(a), as_array(q)
    ranked = _Ranked(x, axis, keepdims, skips_nan)
    is_traced = context.trace is not None and not given._read().is_on_client
    is_weak = type(q) in (int, float) or given._python_type is not None
    # NumPy checks the arguments, and says what the result's dtype is.
    seen = np.zeros(given.shape, given.dtype) if is_traced else given._fetch()
    original = np.percentile if whole > 1 else np.quantile
    dtype = original(np.ones(2, x.dtype), seen.item() if is_weak else seen, method=method).dtype  # type: ignore[call-overload]
    shares: Any = (given if is_traced else seen).reshape(-1)
    picks = method in _PICKING or (
        method == "linear" and whole == 1 and kind_of(shares.dtype) != "f"
    )
    shares = shares / whole
    if is_traced:
        problem = ValueError(f"q must be in the range [0, {whole}]")
        shares = unless(~((shares >= 0) & (shares <= 1)), problem, shares)
    count = ranked.count if isinstance(ranked.count, int) else cast(ranked.count, shares.dtype)
    places = (_PICKING | _INTERPOLATING)[method](count, shares)
    below = np.floor(places)
    found = ranked.at(below)
    if not picks:
        found = _interpolated(found, ranked.at(below.astype(np.intp) + 1), places - below, dtype)
    return ranked.finish(found, given.shape, out)


def _interpolated(low: Array, high: Array, share: Any, dtype: np.dtype[Any]) -> Any:
    """From the nearer end, so that both ends are exact."""
    gap, is_near_high = high - low, share >= 0.5
    step = (share - is_near_high).astype(dtype)
    return cast(xp.where(is_near_high, high, low) + gap * step, dtype)


@implements(np.median)
def median(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: bool = False, keepdims: bool = False
) -> Any:
    """As `numpy.median`."""
    return _median(a, axis, out, keepdims, False)


@implements(np.nanmedian)
def nanmedian(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: bool = False, keepdims: bool = False
) -> Any:
    """As `numpy.nanmedian`."""
    return _median(a, axis, out, keepdims, True)


def _function(original: Any, whole: int, skips_nan: bool) -> Callable[..., Any]:
    def function(
        a: Any,
        q: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
    ) -> Any:
        return _quantile(a, q, whole, axis, out, method, keepdims, skips_nan)

    function.__name__ = function.__qualname__ = original.__name__
    function.__doc__ = f"As `numpy.{original.__name__}`."
    return implements(original)(function)


quantile = _function(np.quantile, 1, False)
percentile = _function(np.percentile, 100, False)
nanquantile = _function(np.nanquantile, 1, True)
nanpercentile = _function(np.nanpercentile, 100, True)

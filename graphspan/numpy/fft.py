"""`numpy.fft` for Arrays."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from graphspan.numpy import functions
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import implements
from graphspan.numpy.core.operands import (
    UnsupportedError,
    apply,
    as_array,
    cast,
    iota,
    laid_out,
)
from graphspan.numpy.core.placing import destination
from graphspan.numpy.deferred.traces import working_in
from graphspan.numpy.products.matrices import into
from graphspan.ops.numpy.algebra.fourier import Fourier, resized

__all__ = [
    *["fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift"],
    *["ihfft", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn"],
]

_OPPOSITE = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": "backward"}


def _transformed(a: Any, n: Any, axis: int, norm: Any, is_inverse: bool, is_real: bool) -> Array:
    given = x = as_array(a)
    axis, is_half = normalize_axis_index(axis, x.ndim), is_real and is_inverse
    length = operator.index((x.shape[axis] - is_half) * (1 + is_half) if n is None else n)
    if length < 1:
        raise ValueError(f"Invalid number of FFT data points ({length}) specified.")
    # NumPy checks the norm and the dtype, and says what the result's is.
    pair: Any = (np.fft.rfft, np.fft.irfft) if is_real else (np.fft.fft, np.fft.ifft)
    dtype = pair[is_inverse](np.zeros(2, x.dtype), norm=norm).dtype
    wide = np.promote_types(dtype, np.complex64)
    x = cast(x, wide if is_half or x.dtype.kind == "c" else np.finfo(wide).dtype)
    if (needed := length // 2 + 1 if is_half else length) != x.shape[axis]:
        x = apply(functools.partial(resized, axis, needed), x)
    result = apply(Fourier(is_inverse, is_real, axis, length, norm or "backward"), x)
    return laid_out(cast(result, dtype), given)


def _along_one(original: Any, is_inverse: bool, is_real: bool) -> Callable[..., Any]:
    def transform(a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None) -> Any:
        return into(out, _transformed(a, n, axis, norm, is_inverse, is_real))

    return _as(original, transform)


def _lengths(x: Array, s: Any, axes: Any) -> list[tuple[Any, int]]:
    """The length, if one is given, and the axis of each transform."""
    if axes is None and s is not None:
        np.fft.fftn(np.zeros(1), [1])  # NumPy has deprecated this, and warns.
    axes = list(range(-(x.ndim if s is None else len(s)), 0) if axes is None else axes)
    if s is not None and len(s) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    lengths = [None] * len(axes) if s is None else s
    return [(x.shape[axis] if n == -1 else n, axis) for n, axis in zip(lengths, axes, strict=True)]


def _along_many(original: Any, is_inverse: bool, is_real: bool, usual: Any) -> Callable[..., Any]:
    def transform(
        a: Any, s: Any = None, axes: Any = usual, norm: Any = None, out: Any = None
    ) -> Any:
        x = as_array(a)
        pairs = _lengths(x, s, axes)
        if not pairs or len({axis % (x.ndim or 1) for _, axis in pairs}) < len(pairs):
            raise UnsupportedError("the workers transform one or more axes, each once")
        # An array that is split by rows changes its split once, and the inverse changes it back.
        steps = list(enumerate(pairs, 1))
        for count, (n, axis) in steps if is_inverse else steps[::-1]:
            x = _transformed(x, n, axis, norm, is_inverse, is_real and count == len(pairs))
        return into(out, x)

    return _as(original, transform)


def _as(original: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = original.__name__
    function.__doc__ = f"As `numpy.fft.{original.__name__}`."
    return implements(original)(function)


fft = _along_one(np.fft.fft, is_inverse=False, is_real=False)
ifft = _along_one(np.fft.ifft, is_inverse=True, is_real=False)
rfft = _along_one(np.fft.rfft, is_inverse=False, is_real=True)
irfft = _along_one(np.fft.irfft, is_inverse=True, is_real=True)
fft2 = _along_many(np.fft.fft2, is_inverse=False, is_real=False, usual=(-2, -1))
ifft2 = _along_many(np.fft.ifft2, is_inverse=True, is_real=False, usual=(-2, -1))
rfft2 = _along_many(np.fft.rfft2, is_inverse=False, is_real=True, usual=(-2, -1))
irfft2 = _along_many(np.fft.irfft2, is_inverse=True, is_real=True, usual=(-2, -1))
fftn = _along_many(np.fft.fftn, is_inverse=False, is_real=False, usual=None)
ifftn = _along_many(np.fft.ifftn, is_inverse=True, is_real=False, usual=None)
rfftn = _along_many(np.fft.rfftn, is_inverse=False, is_real=True, usual=None)
irfftn = _along_many(np.fft.irfftn, is_inverse=True, is_real=True, usual=None)


@implements(np.fft.hfft)
def hfft(a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None) -> Any:
    """As `numpy.fft.hfft`."""
    return irfft(np.conjugate(as_array(a)), n, axis, _OPPOSITE.get(norm, norm), out)


@implements(np.fft.ihfft)
def ihfft(a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None) -> Any:
    """As `numpy.fft.ihfft`."""
    return into(out, rfft(a, n, axis, _OPPOSITE.get(norm, norm)).conj())


def _frequencies(n: Any, d: Any, dtype: Any, device: Any, is_real: bool) -> Array:
    if not isinstance(n, int | np.integer):
        raise ValueError("n should be an integer")
    if n < 0:
        raise ValueError("negative dimensions are not allowed")
    with working_in(destination(device)[0]):
        bins = iota(0, int(n) // 2 + 1 if is_real else int(n))
        result = (bins if is_real else bins - n * (2 * bins >= n)) * (1.0 / (n * d))
        return functions.asarray(result, dtype, device=device)


@implements(np.fft.fftfreq)
def fftfreq(n: Any, d: Any = 1.0, device: Any = None, *, dtype: Any = None) -> Array:
    """As `numpy.fft.fftfreq`."""
    return _frequencies(n, d, dtype, device, is_real=False)


@implements(np.fft.rfftfreq)
def rfftfreq(n: Any, d: Any = 1.0, device: Any = None, *, dtype: Any = None) -> Array:
    """As `numpy.fft.rfftfreq`."""
    return _frequencies(n, d, dtype, device, is_real=True)


def _shifted(x: Array, axes: Any, sign: int) -> Array:
    axes = range(x.ndim) if axes is None else np.atleast_1d(axes).tolist()
    return as_array(np.roll(x, [sign * (x.shape[axis] // 2) for axis in axes], tuple(axes)))


@implements(np.fft.fftshift)
def fftshift(x: Any, axes: Any = None) -> Array:
    """As `numpy.fft.fftshift`."""
    return _shifted(as_array(x), axes, 1)


@implements(np.fft.ifftshift)
def ifftshift(x: Any, axes: Any = None) -> Array:
    """As `numpy.fft.ifftshift`."""
    return _shifted(as_array(x), axes, -1)

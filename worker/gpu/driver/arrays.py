"""The `xp` of GPU kernels: CuPy, mended where it quietly differs from NumPy."""

import functools
import math
import types
import weakref
from typing import Any

import numpy as np

from graphspan._bfloat16 import kind_of
from graphspan.graph.op import Array

# CuPy would keep over 10 MB for each generator on a large card, and its values would depend on the
# card. It launches blocks of 256 threads with no bounds check, so this must be a multiple of that.
_RANDOM_STATES = 1 << 16


class DeviceArrays:
    """Every name that is not defined here is CuPy's own."""

    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy
        self.add = _Scattering(cupy.add)
        self.maximum = _Extreme(cupy, cupy.maximum)
        self.minimum = _Extreme(cupy, cupy.minimum)
        self.random = types.SimpleNamespace(default_rng=functools.partial(_Generator, cupy))
        stride_tricks = types.SimpleNamespace(as_strided=self._as_strided)
        self.lib = types.SimpleNamespace(stride_tricks=stride_tricks)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._cupy, name)
        setattr(self, name, value)
        return value

    def _as_strided(self, x: Array, shape: Any, strides: Any) -> Array:
        """CuPy's view holds only the memory. But `x` may be overwritten once nothing holds it."""
        view = self._cupy.lib.stride_tricks.as_strided(x, shape, strides)
        weakref.finalize(view, id, x).atexit = False
        return view

    def fmod(self, x: Array, y: Array, out: Array = None) -> Array:
        """CuPy takes integers through float64, which has too few bits for the widest."""
        cupy = self._cupy
        if kind_of(x.dtype) == "f" or x.itemsize < 8:
            return cupy.fmod(x, y, out=out)
        rest = cupy.remainder(x, y)
        too_far = (rest != 0) & ((x < 0) != (y < 0))
        return cupy.subtract(rest, too_far.astype(x.dtype) * y, out=out)

    def remainder(self, x: Array, y: Array, out: Array = None) -> Array:
        """CuPy takes `x - floor(x / y) * y`, which makes 1.0 % 0.1 zero."""
        cupy = self._cupy
        if kind_of(x.dtype) != "f":
            return cupy.remainder(x, y, out=out)
        rest = cupy.fmod(x, y)
        rest = cupy.where((rest != 0) & ((rest < 0) != (y < 0)), rest + y, rest)
        return cupy.copysign(rest, y, out=out)

    mod = remainder

    def power(self, x: Array, y: Array, out: Array = None) -> Array:
        """CuPy lets integers have negative powers."""
        result = self._cupy.power(x, y, out=out)
        if result.dtype.kind == "i" and result.size:
            negative = y < 0
            if negative.any() if isinstance(negative, self._cupy.ndarray) else negative:
                raise ValueError("Integers to negative integer powers are not allowed.")
        return result


class _Scattering:
    """A ufunc whose `at` also takes narrow and complex dtypes, which have no atomic operation."""

    def __init__(self, ufunc: Any) -> None:
        self._ufunc = ufunc

    def __call__(self, *args: Any, **kwargs: Any) -> Array:
        return self._ufunc(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ufunc, name)

    def at(self, target: Array, indices: Any, values: Array) -> None:
        if target.dtype.kind == "c":  # Only sums get here.
            for part, own in (target.real, values.real), (target.imag, values.imag):
                self._ufunc.at(total := part.copy(), indices, own)
                part[...] = total
            return
        if target.itemsize >= 4:
            self._ufunc.at(target, indices, values)
            return
        wide = target.astype(np.float32 if kind_of(target.dtype) == "f" else np.int32)
        self._ufunc.at(wide, indices, values)
        target[...] = wide.astype(target.dtype)


class _Extreme(_Scattering):
    """`maximum` or `minimum`, whose `at` passes NaN on. CUDA's atomic operations drop it."""

    def __init__(self, cupy: Any, ufunc: Any) -> None:
        super().__init__(ufunc)
        self._cupy = cupy

    def at(self, target: Array, indices: Any, values: Array) -> None:
        if kind_of(target.dtype) != "f":
            super().at(target, indices, values)
            return
        cupy = self._cupy
        nans = cupy.isnan(target).astype(np.int32)
        cupy.maximum.at(nans, indices, cupy.isnan(values).astype(np.int32))
        super().at(target, indices, values)
        target[...] = cupy.where(nans != 0, np.nan, target)


class _Generator:
    """As much of NumPy's `Generator` as kernels use. Its state is made by the first draw."""

    def __init__(self, cupy: Any, seed: Any = None) -> None:
        self._cupy = cupy
        self._seed = seed

    @functools.cached_property
    def _own(self) -> Any:
        random = self._cupy.random
        return random.Generator(random.XORWOW(self._seed, size=_RANDOM_STATES))

    def random(self, size: Any, dtype: Any = np.float64) -> Array:
        return self._own.random(size, dtype)

    def standard_normal(self, size: Any, dtype: Any = np.float64) -> Array:
        return self._own.standard_normal(size, dtype)

    def integers(self, low: int, high: int, size: tuple[int, ...], dtype: Any = np.int64) -> Array:
        if not math.prod(size):
            return self._cupy.empty(size, dtype)
        return self._own.integers(low, high, size, dtype)

    def permutation(self, count: int) -> Array:
        return self._own.integers(0, 1 << 62, (count,), np.int64).argsort()

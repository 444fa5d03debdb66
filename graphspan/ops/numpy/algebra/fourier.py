"""The discrete Fourier transform along one axis.

Where the other axes are long enough, those are split and this one is whole. Otherwise the axis is
folded into a matrix, whose columns and then rows are transformed: the four-step algorithm.
"""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types.dtypes import as_dtype
from graphspan.graph.types.spec import Spec
from graphspan.ops.array.casting import cast
from graphspan.ops.array.padding import pad
from graphspan.ops.array.shapes import reshape, transpose
from graphspan.ops.base.arguments import Gradients
from graphspan.ops.base.core import constant, emit
from graphspan.ops.math.elementwise.complex_numbers import real
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.numpy.iota import Iota
from graphspan.sharding import rules
from graphspan.sharding.rules import Rule, Specs

# A shorter axis is not worth splitting.
_MIN_SIDE = 16


@register_op("gs.Fourier")
class Fourier(Op):
    """NumPy's `fft`, `ifft`, `rfft` or `irfft`. `length` is that of the signal.

    Only for a step may the input be shorter than that length needs.
    """

    is_inverse: bool
    is_real: bool
    axis: int
    length: int
    norm: str
    # It is one of the four steps, and is not folded again.
    is_step: bool = False

    cpu_only = True
    certain_shape = True

    @property
    def _bins(self) -> int:
        return self.length // 2 + 1 if self.is_real else self.length

    def infer(self, x: Spec) -> Spec:
        shape, dtype = list(x.shape or ()), np.promote_types(x.dtype.numpy, np.complex64)
        shape[self.axis] = self.length if self.is_inverse else self._bins
        is_real = self.is_real and self.is_inverse
        return Spec(as_dtype(np.finfo(dtype).dtype if is_real else dtype), tuple(shape))

    def work(self, x: Array) -> int:
        return int(x.size * self.length.bit_length())

    def kernel(self, xp: ArrayModule, x: Array) -> Array:
        pair = (xp.fft.rfft, xp.fft.irfft) if self.is_real else (xp.fft.fft, xp.fft.ifft)
        return pair[self.is_inverse](x, self.length, self.axis, self.norm)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        # The matrix of the complex transform is its own transpose.
        full = dataclasses.replace(self, is_real=False)
        if self.is_real and self.is_inverse:
            return [self._doubled(resized(self.axis, self._bins, emit(full, dy)))]
        dx = emit(full, resized(self.axis, self.length, dy))
        return [dx if node.inputs[0].dtype.is_complex else cast(real(dx), node.inputs[0].dtype)]

    def _doubled(self, half: Tensor) -> Tensor:
        """Half a spectrum, in which each bin counts for its mirror image too."""
        bins = _indices(self._bins, len(half.shape) - 1 - self.axis)
        return where_v2((bins > 0) & (2 * bins < self.length), half + half, half)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        others = [n or 0 for axis, n in enumerate(inputs[0].shape or ()) if axis != self.axis]
        has_others = max(others, default=0) >= _MIN_SIDE or 0 in others
        if self.is_step or self.length < _MIN_SIDE**2 or has_others:
            labels = rules.numbered(inputs[0], [self.axis])
            return Rule([labels], [labels])
        return rules.along([self.axis], inputs, outputs, self._in_steps)

    def _in_steps(self, x: Tensor) -> Tensor:
        z = cast(x, as_dtype(np.promote_types(x.dtype.numpy, np.complex64)))
        method = _four_step if _short_side(self.length) >= _MIN_SIDE else _bluestein
        full = dataclasses.replace(self, is_real=False)
        if self.is_real and self.is_inverse:
            return real(method(self._doubled(z), full, self.length))
        return method(z, full, self._bins)


@register_op("gs.Twiddle")
class Twiddle(Op):
    """`z * exp(2πi * j * k / period)`. The period may be negative."""

    period: int

    cpu_only = True

    def infer(self, z: Spec, j: Spec, k: Spec) -> Spec:
        return Spec(z.dtype, z.shape)

    def kernel(self, xp: ArrayModule, z: Array, j: Array, k: Array) -> Array:
        # Two short tables of roots are far quicker than an exponential for each element.
        count = abs(self.period)
        turns, bits = j * k % count, count.bit_length() // 2
        low, high = (
            np.exp(2j * np.pi / self.period * steps).astype(z.dtype)
            for steps in (np.arange(1 << bits), np.arange(0, count, 1 << bits))
        )
        roots = high[turns >> bits]
        roots *= low[turns & (len(low) - 1)]
        return z * roots

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        return rules.elementwise(inputs, outputs)


def resized(axis: int, length: int, x: Tensor) -> Tensor:
    """Cut to this length along an axis, or padded with zeros."""
    shape: Any = x.spec.shape
    if length <= shape[axis]:
        return x if length == shape[axis] else x[(*[slice(None)] * axis, slice(length))]
    return pad(x, [[0, (length - n) * (at == axis)] for at, n in enumerate(shape)])


def _indices(count: int, axes_after: int) -> Tensor:
    return reshape(emit(Iota(0, count)), [count, *[1] * axes_after])


@functools.lru_cache(64)
def _short_side(length: int) -> int:
    return next(side for side in range(math.isqrt(length), 0, -1) if length % side == 0)


def _four_step(z: Tensor, op: Fourier, count: int) -> Tensor:
    """The first `count` bins of a complex transform.

    Padding and cutting are done to the matrix, so that all devices keep equal shares.
    """
    shape: Any = z.spec.shape
    axis, before, after = op.axis, shape[: op.axis], shape[op.axis + 1 :]
    columns, step = _short_side(op.length), dataclasses.replace(op, is_step=True)
    rows, given = op.length // columns, -(-shape[axis] // columns)
    z = reshape(resized(axis, given * columns, z), [*before, given, columns, *after])
    z = emit(dataclasses.replace(step, length=rows), z)
    turns = _indices(rows, len(after) + 1), _indices(columns, len(after))
    z = emit(Twiddle(op.length if op.is_inverse else -op.length), z, *turns)
    z = emit(dataclasses.replace(step, axis=axis + 1, length=columns), z)
    order = [*range(axis), axis + 1, axis, *range(axis + 2, len(shape) + 1)]
    z = resized(axis, -(-count // rows), transpose(z, order))
    return resized(axis, count, reshape(z, [*before, -1, *after]))


def _bluestein(z: Tensor, op: Fourier, count: int) -> Tensor:
    """The same where the length does not fold: a convolution with a chirp, at one that does."""
    shape: Any = z.spec.shape
    length, after = op.length, len(shape) - 1 - op.axis
    side = 1 << (2 * length).bit_length() // 2
    size, period = -(-2 * length // side) * side, 2 * length * (1 if op.is_inverse else -1)
    times, bins, lags = (_indices(n, after) for n in (shape[op.axis], count, size))
    lags = where_v2(lags < length, lags, size - lags)
    power = 0.5 if op.norm == "ortho" else float((op.norm == "backward") == op.is_inverse)
    forward, inverse = (Fourier(own, False, op.axis, size, "backward") for own in (False, True))
    z = _four_step(emit(Twiddle(period), z, times, times), forward, size)
    chirp = cast(lags < length, z.dtype) * constant(length**-power, z.dtype)
    # This picks nothing of `z`. The chirp takes on its split, and is not made on one device.
    line = z[tuple(slice(None if at == op.axis else 1) for at in range(len(shape)))]
    chirp = emit(Twiddle(-period), where_v2(lags < 0, line, chirp), lags, lags)
    z = _four_step(z * _four_step(chirp, forward, size), inverse, count)
    return emit(Twiddle(period), z, bins, bins)

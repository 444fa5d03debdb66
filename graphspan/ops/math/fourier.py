"""The discrete Fourier transform."""

import numpy as np

from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types.spec import Spec
from graphspan.ops.base.arguments import Gradients
from graphspan.ops.base.core import emit
from graphspan.ops.base.rules import FLOAT, check_kind, check_min_rank
from graphspan.sharding.rules import Specs


@register_op("Fourier")
class Fourier(Op):
    """The input is `[..., length, 2]`: real and imaginary parts. Neither direction scales."""

    inverse: bool

    def infer(self, x: Spec) -> Spec:
        check_min_rank(x.shape, 2, "the signal")
        return Spec(check_kind(FLOAT, x.dtype), x.shape)

    def kernel(self, xp: ArrayModule, x: Array) -> Array:
        real, pair = (
            (np.float64, np.complex128) if x.dtype.char == "d" else (np.float32, np.complex64)
        )
        signal = xp.ascontiguousarray(x, real).view(pair)[..., 0]
        y = xp.fft.ifft(signal, norm="forward") if self.inverse else xp.fft.fft(signal)
        return xp.stack([y.real, y.imag], -1).astype(x.dtype, copy=False)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [fourier(dy, not self.inverse)]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> str:
        return "... _ _ -> ... _ _"


def fourier(x: Tensor, inverse: bool = False) -> Tensor:
    """The transform along the last axis but one. See `Fourier`."""
    return emit(Fourier(inverse), x)

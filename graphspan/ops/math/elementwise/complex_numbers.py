"""Making complex numbers, and taking them apart.

The gradient `g` of a complex `z` is such that the loss changes by `real(g * dz)`; see `gradients`.
"""

from typing import Any

from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, ArrayModule, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.ops.array.casting import cast
from graphspan.ops.array.creation import zeros_like
from graphspan.ops.base.arguments import Gradients, apply
from graphspan.ops.base.core import convert_to_tensor, emit
from graphspan.ops.base.rewrites import undoes_itself
from graphspan.ops.base.rules import (
    COMPLEX,
    FLOAT,
    NUMBER,
    broadcast_shape,
    check_kind,
    common_dtype,
)
from graphspan.ops.math.elementwise.base import Binary, Unary, unbroadcast_pair
from graphspan.ops.math.elementwise.no_nan import div_no_nan

_OF_PARTS = {dtype.real_dtype: dtype for dtype in dtypes.ALL if dtype.is_complex}


@register_op("gs.Complex")
class Complex(Binary):
    in_place = False
    is_linear = True

    def infer(self, real: Spec, imag: Spec) -> Spec:
        part = common_dtype(FLOAT, real, imag)
        if part not in _OF_PARTS:
            raise TypeError(f"the parts must be float32 or float64, not {part.name}")
        return Spec(_OF_PARTS[part], broadcast_shape(real.shape, imag.shape))

    def kernel(self, xp: ArrayModule, real: Array, imag: Array, *, out: Array = None) -> Array:
        if out is None:
            dtype = _OF_PARTS[dtypes.as_dtype(real.dtype)]
            out = xp.empty(self.result_shape(real, imag), dtype.numpy)
        # `real + 1j * imag` would turn an infinite part into NaN, and lose the sign of a zero.
        out.real[...], out.imag[...] = real, imag
        return out

    def gradient(self, node: Operation, dz: Tensor) -> Gradients:
        return unbroadcast_pair(node, real(dz), -imag(dz))


def complex(real: Any, imag: Any, name: str | None = None) -> Tensor:
    """`real + imag * 1j` for each element: complex64 from float32, and complex128 from float64."""
    return apply(Complex(), name, real=real, imag=imag)


class RealValued(Unary):
    """A real function of complex numbers."""

    kinds = COMPLEX
    in_place = False

    def infer(self, z: Spec) -> Spec:
        return Spec(check_kind(COMPLEX, z.dtype).real_dtype, z.shape)


def _copied(xp: ArrayModule, part: Array, out: Array) -> Array:
    """A view would be slow to read, and would keep the other part's memory."""
    if out is None:
        return part.copy()
    xp.copyto(out, part)
    return out


@register_op("gs.Real")
class Real(RealValued):
    is_linear = True

    def kernel(self, xp: ArrayModule, z: Array, *, out: Array = None) -> Array:
        return _copied(xp, z.real, out)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [cast(dy, node.inputs[0].dtype)]


def real(input: Any, name: str | None = None) -> Tensor:
    """The real part of each element. A real tensor is returned as it is."""
    with name_scope(name, "Real", [input]) as scope:
        z = _numbers(input)
        return emit(Real(), z, name=scope) if z.dtype.is_complex else z


@register_op("gs.Imag")
class Imag(RealValued):
    is_linear = True

    def kernel(self, xp: ArrayModule, z: Array, *, out: Array = None) -> Array:
        return _copied(xp, z.imag, out)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [complex(0, -dy)]


def imag(input: Any, name: str | None = None) -> Tensor:
    """The imaginary part of each element, which is zero in a real tensor."""
    with name_scope(name, "Imag", [input]) as scope:
        z = _numbers(input)
        return emit(Imag(), z, name=scope) if z.dtype.is_complex else zeros_like(z, name=scope)


@register_op("gs.Conj")
class Conj(Unary):
    kernel_ufunc = "conjugate"
    kinds = COMPLEX
    simplify = undoes_itself
    is_linear = True

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [conj(dy)]


def conj(x: Any, name: str | None = None) -> Tensor:
    """The complex conjugate of each element. A real tensor is returned as it is."""
    with name_scope(name, "Conj", [x]) as scope:
        z = _numbers(x)
        return emit(Conj(), z, name=scope) if z.dtype.is_complex else z


def conjugate_if(wanted: bool, x: Tensor) -> Tensor:
    """For an argument such as `adjoint`, of a function that takes tensors of any dtype."""
    return conj(x) if wanted and x.dtype.is_complex else x


@register_op("gs.Angle")
class Angle(RealValued):
    def kernel(self, xp: ArrayModule, z: Array, *, out: Array = None) -> Array:
        return xp.arctan2(z.imag, z.real, out=out)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [div_no_nan(complex(0, -dy), node.inputs[0])]


def angle(input: Any, name: str | None = None) -> Tensor:
    """The argument of each element, in [-pi, pi]. That of a negative real number is pi."""
    with name_scope(name, "Angle", [input]) as scope:
        z = convert_to_tensor(input, name="input")
        dtype = check_kind(FLOAT + COMPLEX, z.dtype)
        if dtype.is_complex:
            return emit(Angle(), z, name=scope)
        return cast(emit(Angle(), cast(z, _OF_PARTS.get(dtype, dtypes.complex64))), dtype, scope)


@register_op("gs.ComplexAbs")
class ComplexAbs(RealValued):
    kernel_ufunc = "absolute"

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        z, size = node.inputs[0], node.outputs[0]
        return [complex(dy * div_no_nan(real(z), size), -dy * div_no_nan(imag(z), size))]


def _numbers(value: Any) -> Tensor:
    tensor = convert_to_tensor(value, name="input")
    check_kind(NUMBER + COMPLEX, tensor.dtype)
    return tensor

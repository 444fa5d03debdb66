"""Arithmetic, comparisons and activations."""

import math
from collections.abc import Callable
from typing import Any

import torch

from graphspan.autodiff import recomputed
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.onnx.scope import onnx_op
from graphspan.onnx.values import as_tensor
from graphspan.ops.array.casting import cast, wide_dtype, widen
from graphspan.ops.math.elementwise import arithmetic, division, logic, transcendental
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.nn import activations
from graphspan.torch.converting import Call, converts
from graphspan.torch.tensors import dtype_of

# These are the ONNX op of the same name, on operands of the result's dtype.
_SAME_NAME = """
    abs acos acosh asin asinh atan atanh cos cosh erf exp log neg reciprocal
    relu sigmoid sign sin sinh sqrt tan tanh
""".split()  # noqa: SIM905
_AS_ONNX = {name: name.capitalize() for name in _SAME_NAME} | {
    **{"maximum": "Max", "minimum": "Min"},
    **{f"logical_{name}": name.capitalize() for name in ("and", "or", "xor", "not")},
}
_OWN: dict[str, Callable[..., Tensor]] = {
    "atan2": transcendental.atan2,
    "expm1": transcendental.expm1,
    "log1p": transcendental.log1p,
    "hypot": lambda x, y: transcendental.sqrt(x * x + y * y),
    "rsqrt": transcendental.rsqrt,
    "log2": lambda x: transcendental.log(x) / math.log(2),
    "log10": lambda x: transcendental.log(x) / math.log(10),
    "remainder": division.floormod,
    "fmod": division.truncatemod,
}
_COMPARISONS: dict[str, Callable[..., Tensor]] = {
    **{"eq": logic.equal, "ne": logic.not_equal, "lt": logic.less, "le": logic.less_equal},
    **{"gt": logic.greater, "ge": logic.greater_equal},
}
_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    **{"floor": arithmetic.floor, "ceil": arithmetic.ceil, "round": arithmetic.round},
    "trunc": lambda x: where_v2(x < 0, arithmetic.ceil(x), arithmetic.floor(x)),
}


def _operands(call: Call, *given: Any) -> list[Tensor]:
    """In the result's dtype. PyTorch counts with bools as with 0 and 1."""
    is_counted = call.dtype.is_bool and not call.name.startswith(("logical", "bitwise"))
    return [as_tensor(x, dtypes.int8) if is_counted else x for x in map(call.promoted, given)]


@converts(*_AS_ONNX)
def _as_onnx(call: Call, *operands: Any) -> Tensor:
    return onnx_op(_AS_ONNX[call.name], *_operands(call, *operands))


@converts(*_OWN)
def _own(call: Call, *operands: Any) -> Tensor:
    return _OWN[call.name](*_operands(call, *operands))


@converts("add", "sub")
def _add(call: Call, x: Any, y: Any, *alpha: Any) -> Tensor:
    x, y = _operands(call, x, y)
    if isinstance(call["alpha"], Tensor) or call["alpha"] != 1:
        y *= as_tensor(call["alpha"], y.dtype)
    return arithmetic.add(x, y) if call.name == "add" else arithmetic.subtract(x, y)


def _factors(call: Call, *given: Any) -> list[Tensor]:
    """PyTorch does not round a number to 16 bits before it multiplies or divides by it."""
    if call.dtype.is_floating and any(getattr(x, "dtype", None) != call.dtype for x in given):
        return [as_tensor(x, wide_dtype(call.dtype)) for x in given]
    return _operands(call, *given)


@converts("mul")
def _multiply(call: Call, x: Any, y: Any) -> Tensor:
    x, y = _factors(call, x, y)
    return arithmetic.multiply(x, y)


@converts("pow")
def _power(call: Call, x: Any, y: Any) -> Tensor:
    base, exponent = _operands(call, x, y)
    if y.dtype.is_integer if isinstance(y, Tensor) else y == 0:
        base = where_v2(logic.equal(exponent, 0), 1, base)  # Or 0 ** 0 has the gradient NaN.
    return onnx_op("Pow", base, exponent)


@converts("div")
def _divide(call: Call, x: Any, y: Any) -> Tensor:
    (x, y), mode = _factors(call, x, y), call.keywords.get("rounding_mode")
    if mode == "trunc":
        return division.truncatediv(x, y) if x.dtype.is_integer else _ROUNDINGS[mode](x / y)
    return division.floordiv(x, y) if mode else division.truediv(x, y)


@converts(*(f"{name}.default" for name in _ROUNDINGS))
def _round(call: Call, x: Tensor) -> Tensor:
    return _ROUNDINGS[call.name](x) if x.dtype.is_floating else x


@converts("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not")
def _bitwise(call: Call, *operands: Any) -> Tensor:
    name = "Bitwise" * (not call.dtype.is_bool) + call.name.removeprefix("bitwise_").capitalize()
    return onnx_op(name, *_operands(call, *operands))


@converts(*_COMPARISONS)
def _compare(call: Call, x: Any, y: Any) -> Tensor:
    examples = [
        own.meta["val"] if isinstance(own, torch.fx.Node) else own for own in call.node.args
    ]
    stand_ins = {torch.SymInt: 0, torch.SymFloat: 0.0}
    dtype = dtype_of(torch.result_type(*[stand_ins.get(type(own), own) for own in examples]))
    if dtype.is_bool or (
        dtype.is_integer and not isinstance(y, Tensor) and not dtype.min <= y <= dtype.max
    ):
        dtype = dtypes.int64
    return _COMPARISONS[call.name](as_tensor(x, dtype), as_tensor(y, dtype))


@converts("isnan", "isinf")
def _classify(call: Call, x: Tensor) -> Tensor:
    x = x if x.dtype.is_floating else cast(x, dtypes.float32)
    return logic.is_nan(x) if call.name == "isnan" else logic.is_inf(x)


@converts("where.self")
def _where(call: Call, test: Tensor, x: Any, y: Any) -> Tensor:
    return where_v2(cast(test, dtypes.bool), call.promoted(x), call.promoted(y))


@converts("clamp")
def _clamp(call: Call, x: Tensor, low: Any, high: Any) -> Tensor:
    x = call.promoted(x)
    x = x if low is None else arithmetic.maximum(x, call.promoted(low))
    return x if high is None else arithmetic.minimum(x, call.promoted(high))


@converts("hardtanh")
def _hard_tanh(call: Call, x: Tensor, low: Any, high: Any) -> Tensor:
    """Unlike `clamp`, it has the gradient 0 at its bounds."""
    low, high = as_tensor(low, x.dtype), as_tensor(high, x.dtype)
    return where_v2(x <= low, low, where_v2(x >= high, high, x))


@converts("hardsigmoid", "hardswish")
def _hard_sigmoid(call: Call, x: Tensor) -> Tensor:
    x = widen(x)
    gate = _hard_tanh(call, x + 3, 0, 6) / 6
    return x * gate if call.name == "hardswish" else gate


@converts("log_sigmoid_forward")
def _log_sigmoid(call: Call, x: Tensor) -> list[Tensor]:
    """PyTorch's decomposition has the wrong derivative at 0."""
    return [activations.log_sigmoid(widen(x))]


@converts("gelu")
def _gelu(call: Call, x: Tensor) -> Tensor:
    with recomputed():  # The gradient is then one loop, which needs only `x`.
        return onnx_op("Gelu", widen(x), approximate=call["approximate"])


@converts("leaky_relu")
def _leaky_relu(call: Call, x: Tensor, slope: float) -> Tensor:
    return where_v2(x > 0, x, x * slope)


@converts("elu")
def _elu(call: Call, x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    return where_v2(x > 0, x, activations.elu(x * input_scale) * alpha) * scale


@converts("softplus")
def _softplus(call: Call, x: Tensor, beta: float, threshold: float) -> Tensor:
    return where_v2(x * beta > threshold, x, activations.softplus(x * beta) / beta)

"""Arithmetic, comparisons, casts and activations."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.onnx.converting import Call, converts
from graphspan.onnx.reading.element_types import dtype_of
from graphspan.onnx.values import as_tensor, floating, known, magnitude, scalar
from graphspan.ops.array import strings
from graphspan.ops.array.casting import cast, widen
from graphspan.ops.base.core import emit
from graphspan.ops.math.elementwise import arithmetic, bits, division, logic, transcendental
from graphspan.ops.math.elementwise.division import truncatediv, truncatemod
from graphspan.ops.math.elementwise.erf import erf
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.nn import activations

_SAME_AS_OURS: dict[str, Callable[..., Tensor]] = {
    "Abs": magnitude,
    "Acos": transcendental.acos,
    "Acosh": transcendental.acosh,
    "Add": arithmetic.add,
    "And": logic.logical_and,
    "Asin": transcendental.asin,
    "Asinh": transcendental.asinh,
    "Atan": transcendental.atan,
    "Atanh": transcendental.atanh,
    "BitwiseAnd": functools.partial(emit, bits.BitwiseAnd()),
    "BitwiseNot": functools.partial(emit, bits.Invert()),
    "BitwiseOr": functools.partial(emit, bits.BitwiseOr()),
    "BitwiseXor": functools.partial(emit, bits.BitwiseXor()),
    "Ceil": arithmetic.ceil,
    "Cos": transcendental.cos,
    "Cosh": transcendental.cosh,
    "Equal": logic.equal,
    "Exp": transcendental.exp,
    "Expm1": transcendental.expm1,
    "Floor": arithmetic.floor,
    "Greater": logic.greater,
    "GreaterOrEqual": logic.greater_equal,
    "IsNaN": logic.is_nan,
    "Less": logic.less,
    "LessOrEqual": logic.less_equal,
    "Log": transcendental.log,
    "Log1p": transcendental.log1p,
    "Mul": arithmetic.multiply,
    "Neg": arithmetic.negative,
    "Not": logic.logical_not,
    "Or": logic.logical_or,
    "Reciprocal": division.reciprocal,
    "Relu": activations.relu,
    "Round": arithmetic.round,
    "Sigmoid": activations.sigmoid,
    "Sin": transcendental.sin,
    "Sinh": transcendental.sinh,
    "Softplus": activations.softplus,
    "Softsign": activations.softsign,
    "Sqrt": transcendental.sqrt,
    "Sub": arithmetic.subtract,
    "Tan": transcendental.tan,
    "Tanh": transcendental.tanh,
    "Where": where_v2,
    "Xor": logic.logical_xor,
}
_FOLDED = {"Max": arithmetic.maximum, "Min": arithmetic.minimum, "Sum": arithmetic.add}


@converts(*_SAME_AS_OURS)
def _same(call: Call, *inputs: Tensor) -> Tensor:
    return _SAME_AS_OURS[call.op_type](*inputs)


@converts(*_FOLDED)
def _fold(call: Call, *inputs: Tensor) -> Tensor:
    return functools.reduce(_FOLDED[call.op_type], inputs)


@converts("Mean")
def _mean(call: Call, *inputs: Tensor) -> Tensor:
    return cast(functools.reduce(arithmetic.add, map(widen, inputs)) / len(inputs), inputs[0].dtype)


@converts("Sign")
def _sign(call: Call, x: Tensor) -> Tensor:
    return arithmetic.minimum(x, 1) if x.dtype.is_unsigned else arithmetic.sign(x)


@converts("Erf")
def _erf(call: Call, x: Tensor) -> Tensor:
    return erf(x) if x.dtype.is_floating else cast(erf(cast(x, dtypes.float64)), x.dtype)


@converts("Div")
def _divide(call: Call, x: Tensor, y: Tensor) -> Tensor:
    return truncatediv(x, y) if x.dtype.is_integer else x / y


@converts("Mod")
def _remainder(call: Call, x: Tensor, y: Tensor) -> Tensor:
    return truncatemod(x, y) if call["fmod"] else x % y


@converts("BitShift")
def _shift(call: Call, x: Tensor, count: Tensor) -> Tensor:
    return emit(bits.Shift(call.choice("direction", "LEFT", "RIGHT") == "LEFT"), x, count)


@converts("BitCast")
def _reinterpret(call: Call, x: Tensor) -> Tensor:
    return emit(bits.Bitcast(dtype_of(call["to"])), x)


@converts("Pow")
def _power(call: Call, x: Tensor, y: Tensor) -> Tensor:
    exponent = known(y)
    if exponent is not None and exponent.size == 1 and exponent.ndim <= (x.spec.rank or 0):
        # NumPy's general power is many times slower.
        if exponent.item() == 2:
            return arithmetic.square(x)
        if exponent.item() == 3:
            return arithmetic.square(x) * x
    if x.dtype.is_integer and y.dtype.is_integer:
        return _integer_power(x, y)
    if x.dtype.is_floating and (y.dtype is x.dtype or _holds(x.dtype, exponent)):
        return x ** cast(y, x.dtype)
    base = floating(x)
    if y.dtype.is_floating:
        wide = max(base.dtype, y.dtype, key=lambda dtype: dtype.size)
        return cast(cast(base, wide) ** cast(y, wide), x.dtype)
    rounded = cast(y, base.dtype)
    # A large odd exponent rounds to an even float, which loses the sign.
    lost = logic.equal(y % 2, 1) & logic.equal(rounded % 2, 0)
    power = base**rounded
    return cast(where_v2(lost & (base < 0), -power, power), x.dtype)


def _holds(dtype: dtypes.DType, values: Any) -> bool:
    """Whether the values are known, and stay the same as floats of this dtype."""
    with np.errstate(over="ignore"):
        return values is not None and values.astype(dtype.numpy).tolist() == values.tolist()


def _integer_power(x: Tensor, y: Tensor) -> Tensor:
    """A negative power rounds towards zero, so only those of 1 and -1 are not 0."""
    base, y = cast(x, dtypes.int64), cast(y, dtypes.int64)
    if known(y) is not None and (known(y) >= 0).all():
        return cast(base**y, x.dtype)
    power = base ** where_v2(y < 0, y % 2, y)
    return cast(where_v2((y >= 0) | logic.equal(arithmetic.abs(base), 1), power, 0), x.dtype)


@converts("IsInf")
def _is_infinite(call: Call, x: Tensor) -> Tensor:
    positive, negative = call["detect_positive"], call["detect_negative"]
    if positive and negative:
        return logic.is_inf(x)
    return logic.equal(x, math.inf if positive else -math.inf if negative else math.nan)


@converts("Cast")
def _cast(call: Call, x: Tensor) -> Tensor:
    return _converted(x, dtype_of(call["to"]))


@converts("CastLike")
def _cast_like(call: Call, x: Tensor, like: Tensor) -> Tensor:
    return _converted(x, like.dtype)


def _converted(x: Tensor, dtype: dtypes.DType) -> Tensor:
    if x.dtype is dtype or dtypes.string not in (x.dtype, dtype):
        return cast(x, dtype)
    if dtype is dtypes.string:
        return _as_text(x)
    if dtype.is_floating:
        return cast(strings.string_to_number(x, dtypes.float64), dtype)
    wide = dtypes.uint64 if dtype is dtypes.uint64 else dtypes.int64
    return cast(emit(strings.StringToTruncated(wide), x), dtype)


def _as_text(x: Tensor) -> Tensor:
    """Numbers as onnxruntime writes them."""
    if not x.dtype.is_floating:
        return strings.as_string(cast(x, dtypes.uint8) if x.dtype.is_bool else x)
    text = strings.as_string(x, precision=8, shortest=True)
    text = where_v2(logic.is_inf(x), where_v2(x > 0, "INF", "-INF"), text)
    return where_v2(logic.is_nan(x), "NaN", text)


@converts("Clip")
def _clip(call: Call, x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    if call.version < 11:
        most = float(x.dtype.max)
        low, high = (max(-most, min(call[key], most)) for key in ("min", "max"))
    else:
        low, high = (None if bound is None else scalar(bound) for bound in (low, high))
    x = x if low is None else arithmetic.maximum(x, low)
    return x if high is None else arithmetic.minimum(x, high)


def _elu(x: Tensor, alpha: float) -> Tensor:
    y = activations.elu(x)
    return y if alpha == 1 else where_v2(x > 0, y, y * alpha)


def _celu(x: Tensor, alpha: float) -> Tensor:
    if alpha == 1:
        return activations.elu(x)
    return where_v2(x > 0, x, transcendental.expm1(arithmetic.minimum(x, 0) / alpha) * alpha)


# Each takes the input, alpha and perhaps beta. The recurrent ops name these too.
ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "Celu": _celu,
    "Elu": _elu,
    "HardSigmoid": lambda x, alpha, beta: arithmetic.clip_by_value(x * alpha + beta, 0, 1),
    "LeakyRelu": activations.leaky_relu,
    "ThresholdedRelu": lambda x, alpha: where_v2(x > alpha, x, 0),
}


@converts(*ACTIVATIONS)
def _activate(call: Call, x: Tensor) -> Tensor:
    parameters = [call[key] for key in ("alpha", "beta") if key in call.attributes]
    return ACTIVATIONS[call.op_type](x, *parameters)


@converts("Selu")
def _selu(call: Call, x: Tensor) -> Tensor:
    return arithmetic.multiply(_elu(x, call["alpha"]), call["gamma"])


@converts("Shrink")
def _shrink(call: Call, x: Tensor) -> Tensor:
    wide, limit = floating(x), call["lambd"]

    def plus(amount: float) -> Tensor:
        if x.dtype.is_floating:
            return cast(wide + amount, x.dtype)
        # The sum rounds towards zero. Floats would lose the last digits of a large integer.
        y = x + cast(as_tensor(math.floor(amount)), x.dtype)
        return y if amount.is_integer() else y + cast(wide < -amount, x.dtype)

    above = where_v2(wide > limit, plus(-call["bias"]), 0)
    return where_v2(wide < -limit, plus(call["bias"]), above)


@converts("PRelu")
def _parametric_relu(call: Call, x: Tensor, slope: Tensor) -> Tensor:
    return where_v2(x < 0, x * slope, x)


@converts("Gelu")
def _gelu(call: Call, x: Tensor) -> Tensor:
    return gelu(x, call.choice("approximate", "none", "tanh") == "tanh")


def gelu(x: Tensor, approximate: bool) -> Tensor:
    """By the error function, or if `approximate`, by tanh."""
    if not approximate:
        gate = erf(x * math.sqrt(0.5))
    else:
        cubic = x + arithmetic.square(x) * x * 0.044715
        gate = transcendental.tanh(cubic * math.sqrt(2 / math.pi))
    return x * 0.5 * (gate + 1)

"""Elementwise ops, reductions, scans and sorting."""

import functools
from collections.abc import Callable
from typing import Any

from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.onnx.values import as_tensor, item
from graphspan.ops.array import strings
from graphspan.ops.array.casting import cast
from graphspan.ops.base.core import emit
from graphspan.ops.math import ranking, reductions, scans, sorting, statistics
from graphspan.ops.math.elementwise import (
    arithmetic,
    bits,
    complex_numbers,
    division,
    logic,
    no_nan,
    transcendental,
)
from graphspan.ops.math.elementwise.erf import erf
from graphspan.ops.math.elementwise.selection import where, where_v2
from graphspan.ops.nn import activations
from graphspan.tensorflow.graphs.converting import Call, converts, directly
from graphspan.tensorflow.graphs.values import TensorList


def _by_name(module: Any, ops: str) -> dict[str, Callable[..., Tensor]]:
    """The functions that are named like their ops, as `is_nan` is for IsNan."""
    snake = {op: "".join(f"_{c}" if c.isupper() else c for c in op)[1:] for op in ops.split()}
    return {op: getattr(module, name.lower()) for op, name in snake.items()}


def _unless_zero(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda x, y: where_v2(logic.equal(x, 0), x, function(x, y))


def _shift(left: bool) -> Callable[..., Tensor]:
    def shift(x: Tensor, count: Tensor) -> Tensor:
        return emit(bits.Shift(left), x, arithmetic.clip_by_value(count, 0, 8 * x.dtype.size - 1))

    return shift


directly(
    **_by_name(arithmetic, "Abs Ceil Floor Maximum Minimum Pow Round Sign Square"),
    **_by_name(arithmetic, "SquaredDifference ClipByValue"),
    **_by_name(complex_numbers, "Angle Complex Conj Imag Real"),
    **_by_name(logic, "Equal NotEqual Less LessEqual Greater GreaterEqual IsFinite IsInf IsNan"),
    **_by_name(logic, "LogicalAnd LogicalNot LogicalOr"),
    **_by_name(transcendental, "Acos Acosh Asin Asinh Atan Atan2 Atanh Cos Cosh Exp Expm1 Log"),
    **_by_name(transcendental, "Log1p Rsqrt Sin Sinh Sqrt Tan Tanh"),
    **_by_name(activations, "Elu Relu Relu6 Selu Sigmoid Softplus Softsign"),
    Sub=arithmetic.subtract,
    Mul=arithmetic.multiply,
    Neg=arithmetic.negative,
    Rint=arithmetic.round,
    ComplexAbs=arithmetic.abs,
    RealDiv=division.realdiv,
    Div=lambda x, y: (division.truncatediv if x.dtype.is_integer else division.realdiv)(x, y),
    FloorDiv=division.floordiv,
    FloorMod=division.floormod,
    TruncateDiv=division.truncatediv,
    TruncateMod=division.truncatemod,
    Mod=division.truncatemod,
    Inv=division.reciprocal,
    Reciprocal=division.reciprocal,
    DivNoNan=no_nan.div_no_nan,
    MulNoNan=no_nan.multiply_no_nan,
    Xdivy=_unless_zero(division.realdiv),
    Xlogy=_unless_zero(lambda x, y: x * transcendental.log(y)),
    Xlog1py=_unless_zero(lambda x, y: x * transcendental.log1p(y)),
    Erf=erf,
    Erfc=lambda x: 1 - erf(x),
    Select=where,
    SelectV2=where_v2,
    L2Loss=statistics.l2_loss,
    BitwiseAnd=functools.partial(emit, bits.BitwiseAnd()),
    BitwiseOr=functools.partial(emit, bits.BitwiseOr()),
    BitwiseXor=functools.partial(emit, bits.BitwiseXor()),
    Invert=functools.partial(emit, bits.Invert()),
    LeftShift=_shift(True),
    RightShift=_shift(False),
)


@converts("Add AddV2 AddN AccumulateNV2", any_values=True)
def _add(call: Call, *terms: Any) -> Any:
    """Gradients also add lists."""
    lists = [term for term in terms if isinstance(term, TensorList)]
    if lists:
        flows = [term.flow if isinstance(term, TensorList) else term for term in terms]
        flows = [cast(flow, lists[0].flow.dtype) for flow in flows]
        return TensorList(functools.reduce(arithmetic.add, flows), lists[-1].element_shape)
    return functools.reduce(arithmetic.add, terms)


@converts("LeakyRelu")
def _leaky_relu(call: Call, x: Tensor) -> Tensor:
    return activations.leaky_relu(x, call.get("alpha", 0.2))


@converts("ApproximateEqual")
def _approximately_equal(call: Call, x: Tensor, y: Tensor) -> Tensor:
    return logic.less(arithmetic.abs(x - y), call.get("tolerance", 1e-5))


@converts("Cast")
def _cast(call: Call, x: Tensor) -> Tensor:
    dtype = call.dtype("DstT")
    return cast(
        complex_numbers.real(x) if x.dtype.is_complex and not dtype.is_complex else x, dtype
    )


@converts("Bitcast")
def _bitcast(call: Call, x: Tensor) -> Tensor:
    return emit(bits.Bitcast(call.dtype("type")), x)


_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    op: getattr(reductions, f"reduce_{op.lower()}")
    for op in ["All", "Any", "Max", "Mean", "Min", "Prod", "Sum"]
}


@converts(" ".join(_REDUCTIONS))
def _reduce(call: Call, x: Tensor, axes: Tensor) -> Tensor:
    return _REDUCTIONS[call.node.op](x, axes, call.get("keep_dims", False))


@converts("EuclideanNorm")
def _norm(call: Call, x: Tensor, axes: Tensor) -> Tensor:
    squares = x * complex_numbers.conj(x)
    return transcendental.sqrt(reductions.reduce_sum(squares, axes, call.get("keep_dims", False)))


@converts("ArgMax ArgMin")
def _arg_extreme(call: Call, x: Tensor, axis: Tensor) -> Tensor:
    find = ranking.argmax if call.node.op == "ArgMax" else ranking.argmin
    x = cast(x, dtypes.uint8) if x.dtype is dtypes.bool else x
    return cast(find(x, item(axis)), call.dtype("output_type", dtypes.int64))


@converts("Cumsum Cumprod")
def _scan(call: Call, x: Tensor, axis: Tensor) -> Tensor:
    scan = scans.cumsum if call.node.op == "Cumsum" else scans.cumprod
    return scan(x, item(axis), call.get("exclusive", False), call.get("reverse", False))


@converts("TopK TopKV2", "values indices")
def _top_k(call: Call, x: Tensor, k: Tensor | None = None) -> list[Tensor]:
    values, indices = sorting.top_k(x, call["k"] if k is None else k)
    return [values, cast(indices, call.dtype("index_type", dtypes.int32))]


@converts("InTopK InTopKV2")
def _in_top_k(call: Call, predictions: Tensor, targets: Tensor, k: Tensor | None = None) -> Tensor:
    return ranking.in_top_k(predictions, targets, call["k"] if k is None else item(k))


@converts("Bucketize")
def _bucketize(call: Call, x: Tensor) -> Tensor:
    x = x if x.dtype.is_floating else cast(x, dtypes.float64)
    passed = x[..., None] >= as_tensor(call.get("boundaries", []), x.dtype)
    return reductions.reduce_sum(cast(passed, dtypes.int32), -1)


@converts(
    "FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel",
)
def _fake_quantize(call: Call, x: Tensor, *limits: Tensor) -> Tensor:
    """Rounds to a grid between the limits, which is moved so that zero lies on it."""
    given = limits or (call.get("min", -6.0), call.get("max", 6.0))
    low, high = (as_tensor(limit, x.dtype) for limit in given)
    first, last = int(call.get("narrow_range", False)), 2 ** min(call.get("num_bits", 8), 16) - 1
    step = (high - low) / (last - first)
    zero = arithmetic.clip_by_value(first - no_nan.div_no_nan(low, step), first, last)
    zero = arithmetic.floor(zero + 0.5)
    low, high = (first - zero) * step, (last - zero) * step
    steps = no_nan.div_no_nan(arithmetic.clip_by_value(x, low, high) - low, step)
    return arithmetic.floor(steps + 0.5) * step + low


@converts("AsString")
def _as_string(call: Call, x: Tensor) -> Tensor:
    defaults = {"precision": -1, "scientific": False, "shortest": False, "width": -1, "fill": ""}
    return strings.as_string(x, *(call.get(key, value) for key, value in defaults.items()))


@converts("StringJoin")
def _join(call: Call, *parts: Tensor) -> Tensor:
    return strings.string_join(list(parts), call.get("separator", ""))


@converts("StringLength")
def _length(call: Call, x: Tensor) -> Tensor:
    return strings.length(x, unit=call.get("unit", "BYTE"))


@converts("StringToNumber")
def _to_number(call: Call, x: Tensor) -> Tensor:
    return strings.string_to_number(x, call.dtype("out_type", dtypes.float32))

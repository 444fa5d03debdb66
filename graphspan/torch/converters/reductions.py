"""Ops that combine or rank the elements along axes."""

from collections.abc import Callable
from typing import Any

from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.onnx.scope import onnx_op
from graphspan.onnx.values import Dim, as_tensor, dim, flat, product, rank, size_of
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import cast, widen
from graphspan.ops.math import ranking, reductions, scans
from graphspan.ops.math.elementwise import arithmetic
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.math.sorting import extremes
from graphspan.ops.nn import softmax
from graphspan.torch.converting import Call, converts

_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    **{"sum": reductions.reduce_sum, "mean": reductions.reduce_mean},
    **{"amax": reductions.reduce_max, "amin": reductions.reduce_min},
    **{"max": reductions.reduce_max, "min": reductions.reduce_min},
    **{"prod": reductions.reduce_prod, "any": reductions.reduce_any},
}
_LOGICAL = {
    reductions.reduce_max: reductions.reduce_any,
    reductions.reduce_min: reductions.reduce_all,
}


def _axes(x: Tensor, given: Any) -> list[int] | None:
    """None for all of them."""
    listed = [given] if isinstance(given, int) else given
    return list(listed) if listed and rank(x) else None


@converts("sum", "mean", "amax", "amin", "prod", "any", "max.default", "min.default")
def _reduce(call: Call, x: Tensor, axes: Any = None, keepdims: bool = False) -> Tensor:
    reduce = _REDUCTIONS[call.name]
    x = cast(x, dtypes.bool) if call.name == "any" else call.promoted(x)
    return (_LOGICAL.get(reduce, reduce) if x.dtype.is_bool else reduce)(
        x, _axes(x, axes), keepdims
    )


@converts("var.correction", "std.correction")
def _variance(call: Call, x: Tensor, given: Any) -> Tensor:
    x, axes = widen(x), _axes(x, given)
    count = size_of(x) if axes is None else product([dim(x, axis) for axis in axes])
    squares = arithmetic.square(x - reductions.reduce_mean(x, axes, True))
    freedom = as_tensor(count, x.dtype) - (1 if call["correction"] is None else call["correction"])
    y = reductions.reduce_sum(squares, axes, call["keepdim"]) / arithmetic.maximum(freedom, 0)
    return _root(y, 2) if call.name == "std" else y


@converts("linalg_vector_norm")
def _norm(call: Call, x: Tensor, order: float, given: Any, keepdims: bool) -> Tensor:
    x, axes = arithmetic.abs(widen(call.promoted(x))), _axes(x, given)
    if abs(order) == float("inf"):
        return _REDUCTIONS["amax" if order > 0 else "amin"](x, axes, keepdims)
    if order in (0, 1):
        return reductions.reduce_sum(x if order else cast(x > 0, x.dtype), axes, keepdims)
    total = reductions.reduce_sum(x * x if order == 2 else x**order, axes, keepdims)
    return _root(total, order)


def _root(total: Tensor, order: float) -> Tensor:
    """That of 0 has the gradient 0, and not NaN."""
    is_zero = total <= 0
    return where_v2(is_zero, 0, where_v2(is_zero, 1, total) ** (1 / order))


@converts("argmax", "argmin")
def _position(call: Call, x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    find = ranking.argmax if call.name.endswith("max") else ranking.argmin
    x = cast(x, dtypes.int8) if x.dtype.is_bool else x
    if axis is None or not rank(x):
        return shapes.reshape(find(flat(x), 0), [1] * rank(x) * keepdims)
    return shapes.expand_dims(find(x, axis), axis) if keepdims else find(x, axis)


@converts("max.dim", "min.dim")
def _extreme(call: Call, x: Tensor, axis: int, keepdims: bool) -> list[Tensor]:
    indices = _position(call, x, axis, True)
    found = [onnx_op("GatherElements", x, indices, axis=axis), indices]
    return found if keepdims else [shapes.squeeze(own, [axis]) for own in found]


@converts("topk")
def _top(
    call: Call, x: Tensor, count: Dim, axis: int, largest: bool, is_sorted: bool
) -> list[Tensor]:
    return list(extremes(x, count, axis, largest, dtypes.int64))


@converts("sort.default", "sort.stable")
def _sort(call: Call, x: Tensor, *others: Any) -> list[Tensor]:
    return _top(call, x, dim(x, call["dim"]), call["dim"], call["descending"], True)


@converts("cumsum.default", "cumprod.default")
def _scan(call: Call, x: Tensor, axis: int) -> Tensor:
    scan = scans.cumsum if call.name == "cumsum" else scans.cumprod
    return scan(call.promoted(x), axis) if rank(x) else x


@converts("_softmax", "_log_softmax")
def _softmax(call: Call, x: Tensor, axis: int, half_to_float: bool) -> Tensor:
    return (softmax.softmax if call.name == "_softmax" else softmax.log_softmax)(widen(x), axis)

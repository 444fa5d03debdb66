"""Ops that combine or rank the elements along axes."""

from collections.abc import Callable
from typing import Any

from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.onnx.converters.layout import as_matrix
from graphspan.onnx.converting import Call, converts
from graphspan.onnx.values import (
    axis_of,
    dim,
    flat,
    floating,
    item,
    known,
    magnitude,
    shape,
)
from graphspan.ops.array import joining, rearranging, shapes
from graphspan.ops.array.casting import cast, widen
from graphspan.ops.math import ranges, ranking, reductions
from graphspan.ops.math.elementwise import arithmetic
from graphspan.ops.math.elementwise.logic import equal
from graphspan.ops.math.elementwise.transcendental import log, sqrt
from graphspan.ops.math.scans import cumprod, cumsum
from graphspan.ops.nn import softmax

_sum = reductions.reduce_sum
# Each takes the input, the axes and whether to keep them.
_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "ReduceL1": lambda x, *how: _sum(magnitude(x), *how),
    "ReduceL2": lambda x, *how: sqrt(_sum(arithmetic.square(floating(x)), *how)),
    "ReduceLogSum": lambda x, *how: log(_sum(floating(x), *how)),
    "ReduceLogSumExp": lambda x, *how: reductions.reduce_logsumexp(floating(x), *how),
    "ReduceMax": reductions.reduce_max,
    "ReduceMean": reductions.reduce_mean,
    "ReduceMin": reductions.reduce_min,
    "ReduceProd": reductions.reduce_prod,
    "ReduceSum": _sum,
    "ReduceSumSquare": lambda x, *how: _sum(arithmetic.square(x), *how),
}
_LOGICAL = {"ReduceMax": reductions.reduce_any, "ReduceMin": reductions.reduce_all}


@converts(*_REDUCTIONS)
def _reduce(call: Call, x: Tensor, given: Tensor | None = None) -> Tensor:
    all_by_default = not call.get("noop_with_empty_axes")
    axes: Any = call.get("axes", [])
    if given is not None and given.spec.size != 0:
        axes = given if known(given) is None else known(given).reshape(-1).tolist()
        if given.spec.size is None and all_by_default:
            count = shapes.rank(x) * cast(equal(shapes.size(given), 0), dtypes.int32)
            axes = joining.concat([flat(given), cast(ranges.range(count), given.dtype)], 0)
    if axes == [] and all_by_default:
        axes = None
    reduce: Any = (_LOGICAL if x.dtype.is_bool else _REDUCTIONS)[call.op_type]
    return cast(reduce(x, axes, bool(call["keepdims"])), x.dtype)


@converts("ArgMax", "ArgMin")
def _position(call: Call, x: Tensor) -> Tensor:
    find, axis = ranking.argmax if call.op_type == "ArgMax" else ranking.argmin, call["axis"]
    if call.get("select_last_index"):
        position = dim(x, axis) - 1 - find(rearranging.reverse(x, [axis]), axis)
    else:
        position = find(x, axis)
    return shapes.expand_dims(position, axis) if call["keepdims"] else position


def _hardmax(x: Tensor, axis: int) -> Tensor:
    axis = axis_of(x, axis)
    return ranges.one_hot(ranking.argmax(x, axis), dim(x, axis), axis=axis, dtype=x.dtype)


_DISTRIBUTIONS: dict[str, Callable[[Tensor, int], Tensor]] = {
    "Hardmax": _hardmax,
    "LogSoftmax": softmax.log_softmax,
    "Softmax": softmax.softmax,
}


@converts(*_DISTRIBUTIONS)
def _distribution(call: Call, x: Tensor) -> Tensor:
    normalize, axis = _DISTRIBUTIONS[call.op_type], call["axis"]
    if call.version >= 13 or axis == -1 or axis + 1 == x.spec.rank:
        return cast(normalize(widen(x), axis), x.dtype)
    # Older opsets count all the axes from `axis` on as one.
    return shapes.reshape(cast(normalize(widen(as_matrix(x, axis)), 1), x.dtype), shape(x))


@converts("CumSum", "CumProd")
def _accumulate(call: Call, x: Tensor, axis: Tensor) -> Tensor:
    scan = cumsum if call.op_type == "CumSum" else cumprod
    return scan(x, item(axis), bool(call["exclusive"]), bool(call["reverse"]))

"""Ops that make a tensor from little or nothing: fills, ranges and random numbers."""

from typing import Any

from graphspan.autodiff import recomputed
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.onnx.values import Dim, as_tensor, dims
from graphspan.ops.array.casting import cast
from graphspan.ops.array.creation import fill
from graphspan.ops.math import ranges
from graphspan.torch.converters.layout import lengths
from graphspan.torch.converting import Call, converts


@converts("full.default")
def _full(call: Call, shape: list[Dim], value: Any) -> Tensor:
    return fill(lengths(shape), call.promoted(value))


@converts("full_like", "fill")
def _full_like(call: Call, x: Tensor, value: Any) -> Tensor:
    return _full(call, dims(x), value)


@converts("empty.memory_format", "empty_strided", "empty_permuted")
def _empty(call: Call, shape: list[Dim], *strides: Any) -> Tensor:
    return _full(call, shape, 0)


@converts("scalar_tensor")
def _scalar(call: Call, value: Any) -> Tensor:
    return call.promoted(value)


@converts("arange.start_step")
def _range(call: Call, *bounds: Any) -> Tensor:
    is_whole = all(x.dtype.is_integer if isinstance(x, Tensor) else type(x) is int for x in bounds)
    dtype = dtypes.int64 if is_whole else dtypes.float64
    start, stop, step = (as_tensor(bound, dtype) for bound in bounds)
    return ranges.range(start, stop, step)


@converts("rand.default", "randn.default")
def _random(call: Call, shape: list[Dim]) -> Tensor:
    return call.draw(shape, "normal" if call.name.startswith("randn") else "uniform")


@converts("rand_like.default", "randn_like.default")
def _random_like(call: Call, x: Tensor) -> Tensor:
    return _random(call, dims(x))


@converts("bernoulli.default", "bernoulli.p")
def _bernoulli(call: Call, x: Tensor, chance: Any = None) -> Tensor:
    return call.draw(dims(x), "uniform") < as_tensor(
        x if chance is None else chance, dtypes.float32
    )


@converts("native_dropout")
def _dropout(call: Call, x: Tensor, rate: float, is_training: bool | None) -> list[Tensor]:
    rate = 0 if is_training is False else rate
    is_kept = drawn_mask(call, x, rate)
    return [masked(x, is_kept, rate), is_kept]


def drawn_mask(call: Call, x: Tensor, rate: float) -> Tensor:
    """Where dropout keeps an element of `x`."""
    return call.draw(dims(x), "uniform") >= rate


def masked(x: Tensor, is_kept: Tensor, rate: float) -> Tensor:
    """Dropout. The backward pass keeps the mask as it is, in a byte for each element."""
    with recomputed():
        return x * cast(is_kept, x.dtype) * (1 / (1 - rate) if rate < 1 else 0)

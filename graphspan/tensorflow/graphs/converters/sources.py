"""Constants, placeholders, ranges and random numbers."""

import math
from typing import Any

import numpy as np

from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.onnx.values import as_tensor, flat, item
from graphspan.ops.array import creation, joining, shapes
from graphspan.ops.array.casting import cast
from graphspan.ops.base import core
from graphspan.ops.math import ranges
from graphspan.ops.math.reductions import reduce_sum
from graphspan.ops.random import distributions, sampling, stateless
from graphspan.tensorflow.graphs.converting import Call, converts, directly
from graphspan.tensorflow.graphs.reading.nodes import Node
from graphspan.tensorflow.graphs.reading.tensors import dtype_of, shape_of, stored
from graphspan.tensorflow.graphs.values import Maybe, TensorList

# A larger constant that repeats its last element is filled in by the step.
_MAX_FILLED = 1 << 14

directly(Fill=creation.fill, Range=ranges.range, OnesLike=creation.ones_like)


@converts("Const HostConst")
def stored_constant(call: Call) -> Tensor:
    """The value of a Const node."""
    elements, shape = stored(call["value"])
    count = math.prod(shape)
    if elements.size == count:
        # The array is a view of bytes of its own, so it needs no copy.
        elements = elements.reshape(shape)
        elements.flags.writeable = False
        return core.emit(core.Const(elements))
    if count <= _MAX_FILLED:
        return core.constant(core.filled_array(elements, shape, False))
    last = core.constant(core.filled_array(elements[-1:], (), False))
    if elements.size < 2:
        return creation.fill(list(shape), last)
    rest = creation.fill([count - elements.size], last)
    return shapes.reshape(joining.concat([core.constant(elements), rest], 0), list(shape))


def placeholder_spec(node: Node, version: int) -> Spec:
    """Until version 22 of the format, an empty shape also stood for an unknown one."""
    if "dtype" not in node.attr:
        raise ValueError("it lacks the attribute 'dtype'")
    shape = shape_of(node.attr["shape"].shape) if "shape" in node.attr else None
    return Spec(
        dtype_of(node.attr["dtype"].type), None if 0 < version < 22 and not shape else shape
    )


@converts("Placeholder PlaceholderV2")
def _placeholder(call: Call) -> Tensor:
    spec = placeholder_spec(call.node, call.scope.model.library.producer)
    return core.placeholder(spec.dtype, spec.shape)


@converts("PlaceholderWithDefault")
def _with_default(call: Call, x: Tensor) -> Tensor:
    return core.placeholder_with_default(x, call.get("shape"))


@converts("FakeParam")
def _fake(call: Call) -> Tensor:
    return creation.zeros([n or 0 for n in call["shape"] or ()], call.dtype("dtype"))


@converts("Empty")
def _empty(call: Call, shape: Tensor) -> Tensor:
    return creation.zeros(shape, call.dtype("dtype"))


@converts("ZerosLike", any_values=True)
def _zeros_like(call: Call, x: Any) -> Any:
    if isinstance(x, Maybe):
        return Maybe(tuple(tuple(_zeros_like(call, part) for part in own) for own in x.contents))
    if isinstance(x, TensorList):
        return TensorList(creation.zeros_like(x.flow), x.element_shape, x.grows)
    return creation.zeros_like(x)


@converts("LinSpace")
def _linspace(call: Call, start: Tensor, stop: Tensor, count: Tensor) -> Tensor:
    return ranges.linspace(start, stop, item(count))


@converts("OneHot")
def _one_hot(call: Call, indices: Tensor, depth: Tensor, on: Tensor, off: Tensor) -> Tensor:
    indices = indices if indices.dtype.size >= 4 else cast(indices, dtypes.int32)
    return ranges.one_hot(indices, depth, on, off, call.get("axis", -1))


def _seed(call: Call) -> int | None:
    first, second = call.get("seed", 0), call.get("seed2", 0)
    return (first * 1_000_003 + second) % (2**31 - 1) if first or second else None


_DRAWS: dict[str, Any] = {
    "RandomUniform": distributions.random_uniform,
    "RandomStandardNormal": distributions.random_normal,
    "TruncatedNormal": distributions.truncated_normal,
}
_STATELESS_DRAWS: dict[str, Any] = {
    "StatelessRandomUniform": stateless.stateless_uniform,
    "StatelessRandomNormal": stateless.stateless_normal,
    "StatelessTruncatedNormal": stateless.stateless_truncated_normal,
}


@converts(" ".join(_DRAWS))
def _draw(call: Call, shape: Tensor) -> Any:
    return _DRAWS[call.node.op](shape, dtype=call.dtype("dtype"), seed=_seed(call))


@converts("RandomUniformInt")
def _integers(call: Call, shape: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return distributions.random_uniform(shape, low, high, low.dtype, _seed(call))


@converts("RandomShuffle")
def _shuffle(call: Call, x: Tensor) -> Tensor:
    return distributions.random_shuffle(x, _seed(call))


@converts("Multinomial")
def _multinomial(call: Call, logits: Tensor, count: Tensor) -> Tensor:
    dtype = call.dtype("output_dtype", dtypes.int64)
    return sampling.categorical(logits, count, dtype, _seed(call))


@converts(" ".join(_STATELESS_DRAWS))
def _stateless(call: Call, shape: Tensor, seed: Tensor) -> Any:
    draw = _STATELESS_DRAWS[call.node.op.removesuffix("V2")]
    return draw(shape, seed, dtype=call.dtype("dtype", dtypes.float32))


@converts("StatelessRandomGetKeyCounter StatelessRandomGetKeyCounterAlg", "key counter alg")
def _key_and_counter(call: Call, seed: Tensor) -> list[Tensor]:
    words = cast(seed, dtypes.uint64)
    return [words[:1], joining.concat([words[1:], np.zeros(1, np.uint64)], 0), _algorithm(call)]


@converts("StatelessRandomGetAlg")
def _algorithm(call: Call) -> Tensor:
    return as_tensor(1, dtypes.int32)  # Philox.


def _joined_seed(key: Tensor, counter: Tensor) -> Tensor:
    return joining.stack([reduce_sum(cast(flat(x), dtypes.int64)) for x in (key, counter)])


@converts(" ".join(f"{op}V2" for op in _STATELESS_DRAWS))
def _keyed(call: Call, shape: Tensor, key: Tensor, counter: Tensor, algorithm: Tensor) -> Any:
    return _stateless(call, shape, _joined_seed(key, counter))


@converts("StatelessRandomUniformInt StatelessRandomUniformIntV2")
def _stateless_integers(call: Call, shape: Tensor, *inputs: Tensor) -> Tensor:
    *seeds, low, high = inputs
    seed = seeds[0] if len(seeds) == 1 else _joined_seed(*seeds[:2])
    return stateless.stateless_uniform(shape, seed, low, high, low.dtype)

"""Random tensors.

Each node has one stream in each session. So a seeded node gives new values at every step, and the
same sequence in every session, whichever task runs it.
"""

import math
import numbers
from typing import Any

import numpy as np

from graphspan._bfloat16 import float_info
from graphspan.graph.defaults import get_default_graph, name_scope
from graphspan.graph.op import Array, ArrayModule, op_base, register_op
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.ops.base.arguments import Ints, ints_argument, read_ints, static_ints
from graphspan.ops.base.core import convert_to_tensor, emit, is_tensor
from graphspan.ops.base.rules import (
    FLOAT,
    NUMBER,
    check_dimensions,
    check_kind,
    check_rank,
    common_dtype,
)
from graphspan.ops.math.elementwise.arithmetic import add
from graphspan.ops.random.parts import rule_for_draw
from graphspan.ops.random.streams import RandomOp, Seed, Stream
from graphspan.sharding.rules import Rule, Specs

SEED_RANGE = 2**63
# Stands in for the graph's seed when only the node has one.
_DEFAULT_GRAPH_SEED = 0x5EED


def set_random_seed(seed: int | None) -> None:
    """Make the random nodes that are added to the default graph from now on repeatable."""
    get_default_graph().seed = None if seed is None else _as_seed(seed)


def _as_seed(seed: Any) -> int:
    """As in TensorFlow, a float loses its fraction."""
    if is_tensor(seed):
        raise TypeError(
            f"the seed is fixed when the graph is built, so it cannot be the tensor {seed.name!r}; "
            "pass a number"
        )
    number = seed[()] if isinstance(seed, np.ndarray) else seed
    if isinstance(number, numbers.Integral) or (
        isinstance(number, float | np.floating) and math.isfinite(number)
    ):
        return int(number)
    raise TypeError(f"a seed must be an integer or a finite float; got {seed!r}")


def node_seed(seed: int | None) -> Seed:
    """The seed of the next node. Without one of its own, it goes by its position in the graph."""
    graph = get_default_graph()
    if seed is None and graph.seed is None:
        return None
    graph_seed = _DEFAULT_GRAPH_SEED if graph.seed is None else _as_seed(graph.seed)
    # Positions count down, away from the small seeds that people choose.
    own = -1 - graph.version if seed is None else _as_seed(seed)
    return graph_seed % SEED_RANGE, own % SEED_RANGE


@op_base
class _StandardFloats(RandomOp):
    """Draws floats of a fixed distribution. If `shape` is None, it is the one input."""

    dtype: dtypes.DType
    shape: Ints | None
    seed: Seed

    host_inputs = (0,)

    def infer(self, shape: Spec | None = None) -> Spec:
        dims = static_ints(self.shape, shape, "shape")
        check_dimensions(dims)
        return Spec(check_kind(FLOAT, self.dtype, "the result"), dims)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        return rule_for_draw(self, self.shape, outputs[0])

    def work(self, shape: Array = None) -> int:
        return math.prod(read_ints(self.shape, shape, "shape"))

    def result_shape(self, shape: Array = None) -> Ints:
        dims = read_ints(self.shape, shape, "shape")
        check_dimensions(dims)
        return dims

    def kernel(
        self, xp: ArrayModule, stream: Stream, shape: Array = None, *, out: Array = None
    ) -> Array:
        dims = self.result_shape(shape)
        count, dtype = math.prod(dims), np.promote_types(self.dtype.numpy, "f4")
        if out is None:
            values = self.draw(xp, stream, count, dtype)
            return values.astype(self.dtype.numpy, copy=False).reshape(dims)
        if dtype == out.dtype:
            self.draw(xp, stream, count, dtype, out=out.reshape(-1))
        else:  # Generators have no floats of 16 bits.
            out[...] = self.draw(xp, stream, count, dtype).reshape(dims)
        return out

    def draw(self, xp: ArrayModule, stream: Stream, count: int, dtype: Any, **out: Array) -> Array:
        """Return a vector of `count` values, which is `out` if that is given."""
        raise NotImplementedError


@register_op("RandomUniform")
class RandomUniform(_StandardFloats):
    def draw(self, xp: ArrayModule, stream: Stream, count: int, dtype: Any, **out: Array) -> Array:
        values = stream.random(count, dtype, **out)
        if self.dtype.size == 2:  # Rounding to the nearest would sometimes give 1.
            steps = 2 << int(float_info(self.dtype.numpy).nmant)
            return xp.floor(values * steps) / steps
        return values


@register_op("RandomStandardNormal")
class RandomStandardNormal(_StandardFloats):
    def draw(self, xp: ArrayModule, stream: Stream, count: int, dtype: Any, **out: Array) -> Array:
        return stream.standard_normal(count, dtype, **out)


@register_op("TruncatedNormal")
class TruncatedNormal(_StandardFloats):
    def draw(self, xp: ArrayModule, stream: Stream, count: int, dtype: Any, **out: Array) -> Array:
        values = stream.standard_normal(count, dtype, **out)
        outside = xp.flatnonzero((values <= -2) | (values >= 2))
        while outside.size:
            again = stream.standard_normal(outside.size, dtype)
            values[outside] = again
            outside = outside[xp.abs(again) >= 2]
        return values


@register_op("RandomUniformInt")
class RandomUniformInt(RandomOp):
    shape: Ints | None
    seed: Seed

    host_inputs = (0, 1, 2)

    def infer(self, low: Spec, high: Spec, shape: Spec | None = None) -> Spec:
        dims = static_ints(self.shape, shape, "shape")
        check_dimensions(dims)
        check_rank(low.shape, 0, "minval")
        check_rank(high.shape, 0, "maxval")
        return Spec(common_dtype(NUMBER, low, high), dims)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        return rule_for_draw(self, self.shape, outputs[0])

    def work(self, low: Array, high: Array, shape: Array = None) -> int:
        return math.prod(read_ints(self.shape, shape, "shape"))

    def kernel(
        self, xp: ArrayModule, stream: Stream, low: Array, high: Array, shape: Array = None
    ) -> Array:
        dims = read_ints(self.shape, shape, "shape")
        check_dimensions(dims)
        check_rank(low.shape, 0, "minval")
        check_rank(high.shape, 0, "maxval")
        if low >= high and math.prod(dims):
            raise ValueError(f"minval must be less than maxval; got {low} and {high}")
        return stream.integers(int(low), int(high), dims, low.dtype)


def random_uniform(
    shape: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Values that are uniform on `[minval, maxval)`. Integers need `maxval`; for floats it is 1."""
    dtype = dtypes.as_dtype(dtype)
    if not (dtype.is_floating or dtype.is_integer):
        raise ValueError(f"random_uniform makes floats or integers, not {dtype.name}")
    if dtype.is_integer and maxval is None:
        raise ValueError(f"random_uniform needs maxval to make {dtype.name} values")
    maxval = 1 if maxval is None else maxval
    with name_scope(name, "random_uniform", [shape, minval, maxval]) as scope:
        dims, inputs = ints_argument(shape, "shape")
        if dtype.is_floating and is_number(minval, 0) and is_number(maxval, 1):
            return emit(RandomUniform(dtype, dims, node_seed(seed)), *inputs, name=scope)
        low, high = convert_to_tensor(minval, dtype, "min"), convert_to_tensor(maxval, dtype, "max")
        if dtype.is_integer:
            return emit(RandomUniformInt(dims, node_seed(seed)), low, high, *inputs, name=scope)
        unit = emit(RandomUniform(dtype, dims, node_seed(seed)), *inputs)
        return add(unit * (high - low), low, scope)


def random_normal(
    shape: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Normally distributed values. `mean` and `stddev` broadcast, and have gradients."""
    with name_scope(name, "random_normal", [shape, mean, stddev]) as scope:
        return _normal(RandomStandardNormal, shape, mean, stddev, dtype, seed, scope)


def truncated_normal(
    shape: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Like `random_normal`, but a value more than two `stddev` from the mean is drawn again."""
    with name_scope(name, "truncated_normal", [shape, mean, stddev]) as scope:
        return _normal(TruncatedNormal, shape, mean, stddev, dtype, seed, scope)


def _normal(
    kind: type[RandomStandardNormal | TruncatedNormal],
    shape: Any,
    mean: Any,
    stddev: Any,
    dtype: Any,
    seed: int | None,
    scope: str,
) -> Tensor:
    dims, inputs = ints_argument(shape, "shape")
    op = kind(dtypes.as_dtype(dtype), dims, node_seed(seed))
    if is_number(mean, 0) and is_number(stddev, 1):
        return emit(op, *inputs, name=scope)
    scaled = emit(op, *inputs) * convert_to_tensor(stddev, op.dtype, "stddev")
    return add(scaled, convert_to_tensor(mean, op.dtype, "mean"), scope)


def is_number(value: Any, number: int) -> bool:
    """Whether an argument is this plain number, and so needs no node."""
    return isinstance(value, numbers.Real) and value == number


@register_op("RandomShuffle")
class RandomShuffle(RandomOp):
    seed: Seed

    def infer(self, value: Spec) -> Spec:
        return Spec(value.dtype, value.shape)

    def kernel(self, xp: ArrayModule, stream: Stream, value: Array) -> Array:
        return value.take(stream.permutation(len(value)), axis=0) if value.ndim else value


def random_shuffle(value: Any, seed: int | None = None, name: str | None = None) -> Tensor:
    """`value` with its first dimension in a random order. It has no gradient."""
    with name_scope(name, "RandomShuffle", [value]) as scope:
        tensor = convert_to_tensor(value, name="value")
        return emit(RandomShuffle(node_seed(seed)), tensor, name=scope)

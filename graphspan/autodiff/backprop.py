"""`gradients`: its arguments and its result."""

import enum
from typing import Any

from graphspan.autodiff.paths import tensors_between
from graphspan.autodiff.snapshots import Snapshots
from graphspan.autodiff.walk import Gradient, Walk
from graphspan.graph.defaults import graph_of
from graphspan.graph.graph import Graph
from graphspan.graph.indexed_slices import map_values
from graphspan.graph.region import sees
from graphspan.graph.tensor import Tensor
from graphspan.graph.types.spec import compatible
from graphspan.ops.array.creation import fill, zeros_like
from graphspan.ops.array.shapes import shape_of
from graphspan.ops.base.core import convert_to_tensor, is_tensor
from graphspan.ops.distributed.sharded import shard
from graphspan.ops.math.elementwise.complex_numbers import conj
from graphspan.ops.state.variable_ops import ShardedVariable, sharding_of


class UnconnectedGradients(enum.Enum):
    """What `gradients` returns for an `x` that no `y` depends on."""

    NONE = "none"
    ZERO = "zero"


class AggregationMethod:
    """How the gradients from several uses of one tensor are summed.

    ADD_N sums them in one node. The others add them one by one, so fewer are held at a time.
    """

    ADD_N = DEFAULT = 0
    EXPERIMENTAL_TREE = 1
    EXPERIMENTAL_ACCUMULATE_N = 2


def gradients(
    ys: Any,
    xs: Any,
    grad_ys: Any = None,
    name: str | None = "gradients",
    colocate_gradients_with_ops: bool = False,
    gate_gradients: bool = False,
    aggregation_method: int | None = None,
    stop_gradients: Any = None,
    unconnected_gradients: UnconnectedGradients | str = UnconnectedGradients.NONE,
) -> list[Any]:
    """Build the derivative of the sum of `ys` with respect to each of `xs`, and return that list.

    Each argument is a tensor or variable, or a list of them. `grad_ys` weights the elements of each
    `y`, and `stop_gradients` count as constants. An `x` with no differentiable path to any `y` gets
    None, or zeros under `unconnected_gradients="zero"`.

    The gradient for a complex `x` is `dy/d(real(x)) + 1j * dy/d(imag(x))`, the way in which `y`
    rises fastest. A complex `y` counts as `real(conj(weight) * y)`.

    New nodes follow the current device scopes, or with `colocate_gradients_with_ops` their forward
    nodes. With `gate_gradients`, all the gradients of a node are computed before any is used.
    Raises LookupError for a path through an op that has no gradient, such as the gradient of a
    `while_loop`. The gradient for what is only gathered from is an `IndexedSlices`. Any
    other gradient for a split variable is split in the same way.
    """
    unconnected = UnconnectedGradients(unconnected_gradients)
    if aggregation_method not in (None, 0, 1, 2):
        raise ValueError(f"expected one of AggregationMethod; got {aggregation_method!r}")
    graph = graph_of([ys, xs])
    with (
        graph.as_default(),
        graph.name_scope(name or "gradients"),
        graph._scopes.set(recomputed=None),
    ):
        outputs = [_visible(graph, convert_to_tensor(y, name="y"), "ys") for y in _as_list(ys)]
        inputs = [_visible(graph, _as_tensor(x, "xs"), "xs") for x in _as_list(xs)]
        stops = {_as_tensor(stop, "stop_gradients") for stop in _as_list(stop_gradients, [])}
        weights = _weights(outputs, grad_ys)
        before = [t.op for t in (*outputs, *weights) if t is not None]
        walk = Walk(
            graph,
            tensors_between(inputs, outputs, stops, graph._scopes.region),
            Snapshots([*before, *graph._scopes.controls]),
            colocate=colocate_gradients_with_ops,
            gate=gate_gradients,
            pairwise=bool(aggregation_method),
        )
        for index, (y, weight) in enumerate(zip(outputs, weights, strict=True)):
            walk.start(y, _conjugated(weight), f"grad_ys_{index}")
        walk.propagate(stops)
        results = [_split_like(x, _conjugated(walk.total(x))) for x in inputs]
        if unconnected is UnconnectedGradients.ZERO:
            return [zeros_like(x) if g is None else g for x, g in zip(inputs, results, strict=True)]
        return results


def _conjugated(gradient: Gradient | None) -> Gradient | None:
    """Ops hand on the conjugates of the user's gradients, so their real formulas stay true."""
    if gradient is None or not gradient.dtype.is_complex:
        return gradient
    return map_values(conj, gradient)


def _split_like(x: Tensor, gradient: Gradient | None) -> Gradient | None:
    """Otherwise a use such as a norm would have each device sum the whole of the gradient."""
    sharding = sharding_of(x) if isinstance(x.op._op, ShardedVariable) else None
    if sharding is None or not any(sharding.axes) or not isinstance(gradient, Tensor):
        return gradient
    return shard(gradient, sharding)


def _as_list(value: Any, when_none: list[Any] | None = None) -> list[Any]:
    if value is None and when_none is not None:
        return when_none
    return list(value) if isinstance(value, list | tuple) else [value]


def _as_tensor(value: Any, role: str) -> Tensor:
    if not is_tensor(value):
        raise TypeError(f"{role} must be tensors or variables; got {value!r}")
    return convert_to_tensor(value)


def _visible(graph: Graph, tensor: Tensor, role: str) -> Tensor:
    graph._check_member(tensor)
    if not sees(graph._scopes.region, tensor.op):
        raise ValueError(
            f"{tensor.name!r} cannot be one of {role}: it was made inside a cond or while_loop; "
            "call gradients in that branch or body"
        )
    return tensor


def _weights(ys: list[Tensor], grad_ys: Any) -> list[Tensor | None]:
    given = _as_list(grad_ys, [None] * len(ys))
    if len(given) != len(ys):
        raise ValueError(f"got {len(given)} grad_ys for {len(ys)} ys; give one for each, or None")
    weights: list[Tensor | None] = []
    for y, value in zip(ys, given, strict=True):
        weight = None if value is None else convert_to_tensor(value, dtype_hint=y.dtype)
        if weight is not None:
            problem = f"grad_ys has {weight.spec} for {y.name!r}, which is {y.spec}"
            if weight.dtype is not y.dtype:
                raise TypeError(problem)
            if weight.spec.shape == () != y.spec.shape:
                weight = fill(shape_of(y), weight)
            if not compatible(weight.spec.shape, y.spec.shape):
                raise ValueError(problem)
        weights.append(weight)
    return weights

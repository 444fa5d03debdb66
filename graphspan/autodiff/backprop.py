"""`gradients`: the walk from the outputs back to the inputs."""

import contextlib
import enum
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from graphspan.autodiff.mirrors import Mirrors
from graphspan.autodiff.paths import tensors_between
from graphspan.autodiff.snapshots import Snapshots
from graphspan.graph.arm import Arm, sees
from graphspan.graph.defaults import graph_of
from graphspan.graph.graph import Graph
from graphspan.graph.indexed_slices import IndexedSlices, map_values
from graphspan.graph.spec import compatible
from graphspan.graph.tensor import Operation, Tensor
from graphspan.ops.arithmetic import AddN, add_n
from graphspan.ops.control_flow import Merge, merge_any
from graphspan.ops.core import Identity, convert_to_tensor, group, identity, is_tensor
from graphspan.ops.creation import fill, ones_like, zeros_like
from graphspan.ops.shapes import shape_of
from graphspan.ops.slices import join_slices, no_slices

# A tensor or an `IndexedSlices`.
Gradient = Any

# The rules that only hand their gradient on. Every other rule gets a dense one.
_TAKE_SLICES = (Identity, AddN, Merge)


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
    `y`, and `stop_gradients` count as constants. An `x` with no floating-point path to any `y` gets
    None, or zeros under `unconnected_gradients="zero"`.

    New nodes follow the current device scopes, or with `colocate_gradients_with_ops` their forward
    nodes. With `gate_gradients`, all the gradients of a node are computed before any is used.
    Raises LookupError for a path through a `while_loop` or through an op that has no gradient.
    """
    unconnected = UnconnectedGradients(unconnected_gradients)
    if aggregation_method not in (None, 0, 1, 2):
        raise ValueError(f"expected one of AggregationMethod; got {aggregation_method!r}")
    graph = graph_of([ys, xs])
    with graph.as_default(), graph.name_scope(name or "gradients"):
        outputs = [_visible(graph, convert_to_tensor(y, name="y"), "ys") for y in _as_list(ys)]
        inputs = [_visible(graph, _as_tensor(x, "xs"), "xs") for x in _as_list(xs)]
        stops = {_as_tensor(stop, "stop_gradients") for stop in _as_list(stop_gradients, [])}
        weights = _weights(outputs, grad_ys)
        before = [t.op for t in (*outputs, *weights) if t is not None]
        walk = _Backprop(
            graph,
            tensors_between(inputs, outputs, stops, graph._scopes.arm),
            Snapshots([*before, *graph._scopes.controls]),
            colocate=colocate_gradients_with_ops,
            gate=gate_gradients,
            pairwise=bool(aggregation_method),
        )
        for index, (y, weight) in enumerate(zip(outputs, weights, strict=True)):
            walk.start(y, weight, f"grad_ys_{index}")
        walk.propagate(stops)
        results = [walk.total(x) for x in inputs]
        if unconnected is UnconnectedGradients.ZERO:
            return [zeros_like(x) if g is None else g for x, g in zip(inputs, results, strict=True)]
        return results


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
    if not sees(graph._scopes.arm, tensor.op):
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
            problem = f"grad_ys has {weight._spec} for {y.name!r}, which is {y._spec}"
            if weight.dtype is not y.dtype:
                raise TypeError(problem)
            if weight._spec.shape == () != y._spec.shape:
                weight = fill(shape_of(y), weight)
            if not compatible(weight._spec.shape, y._spec.shape):
                raise ValueError(problem)
        weights.append(weight)
    return weights


class _Backprop:
    """The state of one call of `gradients`."""

    def __init__(
        self,
        graph: Graph,
        between: set[Tensor],
        snapshots: Snapshots,
        *,
        colocate: bool,
        gate: bool,
        pairwise: bool,
    ) -> None:
        self._graph = graph
        self._between = between
        self._snapshots = snapshots
        self._colocate = colocate
        self._gate = gate
        self._pairwise = pairwise
        self._mirrors = Mirrors(graph)
        # The terms of each tensor's gradient, by the arm in which they count.
        self._terms: dict[Tensor, dict[Arm | None, list[Gradient]]] = {}
        self._totals: dict[Tensor, Gradient] = {}

    def start(self, y: Tensor, weight: Tensor | None, name: str) -> None:
        """Give an output its initial gradient."""
        if y in self._between:
            with self._placed_for(y.op):
                term = ones_like(y, name=name) if weight is None else identity(weight, name)
            self._add_term(y, self._mirrors.caller, term)

    def propagate(self, stops: set[Tensor]) -> None:
        """Differentiate every node. Ids grow along edges, so all users of a node come before it."""
        nodes = {tensor.op for tensor in self._between}
        for node in sorted(nodes, key=lambda node: node._id, reverse=True):
            if node._op.updates_variables or self._between.isdisjoint(node.inputs):
                continue
            flowing = [None if t in stops else self.total(t) for t in node.outputs]
            if any(gradient is not None for gradient in flowing):
                self._differentiate(node, flowing)

    def total(self, tensor: Tensor) -> Gradient | None:
        """The whole gradient of a tensor whose users have all been differentiated."""
        if tensor in self._terms:
            with self._placed_for(tensor.op):
                self._totals[tensor] = self._gather(tensor, self._terms.pop(tensor))
        return self._totals.get(tensor)

    def _add_term(self, tensor: Tensor, arm: Arm | None, term: Gradient) -> None:
        self._terms.setdefault(tensor, {}).setdefault(arm, []).append(term)

    @contextlib.contextmanager
    def _placed_for(self, node: Operation) -> Iterator[None]:
        """Build in the arm, and on the device, that the gradient of `node` belongs to."""
        device = self._graph.colocate_with(node) if self._colocate else contextlib.nullcontext()
        with self._graph._scopes.set(arm=self._mirrors.arm_for(node._arm)), device:
            yield

    def _differentiate(self, node: Operation, flowing: list[Gradient | None]) -> None:
        first_new = self._graph.version
        with self._placed_for(node), self._graph.name_scope(f"{node.name}_grad"):
            if not isinstance(node._op, _TAKE_SLICES):
                flowing = [None if g is None else convert_to_tensor(g) for g in flowing]
            output_gradients = [
                zeros_like(output) if gradient is None and output.dtype.is_floating else gradient
                for output, gradient in zip(node.outputs, flowing, strict=True)
            ]
            results = _apply_rule(self._snapshots.view(node), output_gradients)
            wanted = [
                (tensor, result)
                for tensor, result in zip(node.inputs, results, strict=True)
                if result is not None and tensor in self._between
            ]
            if self._gate and len(wanted) > 1:
                with self._graph.control_dependencies([group([pair[1] for pair in wanted])]):
                    wanted = [(tensor, map_values(_gated, result)) for tensor, result in wanted]
        for tensor, result in wanted:
            # An older tensor is someone else's gradient too, and that can have another shape.
            if result.op._id >= first_new and not isinstance(node._op, Merge):
                result.set_shape(tensor.shape)
            # What enters a Merge gets a gradient only if its own arm was taken.
            user = tensor.op if isinstance(node._op, Merge) else node
            self._add_term(tensor, self._mirrors.arm_for(user._arm), result)

    def _gather(self, tensor: Tensor, terms: dict[Arm | None, list[Gradient]]) -> Gradient:
        """Sum the terms in the current arm, after merging those of the mirrors nested in it."""
        home = self._graph._scopes.arm
        while nested := [arm for arm in terms if arm is not None and arm is not home]:
            innermost = max(nested, key=lambda arm: arm.depth)
            sums = {}
            arms = self._mirrors.both_arms(innermost)
            sparse = all(_are_slices(terms.get(arm, [])) for arm in arms)
            nothing = no_slices if sparse else zeros_like
            for arm in arms:
                with self._graph._scopes.set(arm=arm):
                    sums[arm] = self._sum(terms.pop(arm)) if arm in terms else nothing(tensor)
            merged = merge_any(sums)
            merged.set_shape(tensor.shape)
            terms.setdefault(innermost.parent, []).append(merged)
        return self._sum(terms[home])

    def _sum(self, terms: list[Gradient]) -> Gradient:
        if len(terms) > 1 and _are_slices(terms):
            return join_slices(terms)
        if self._pairwise or len(terms) == 1:
            return functools.reduce(lambda a, b: add_n([a, b]), terms)
        return add_n(terms)


def _are_slices(terms: list[Gradient]) -> bool:
    return all(isinstance(term, IndexedSlices) for term in terms)


def _gated(tensor: Tensor) -> Tensor:
    return identity(tensor, "gated")


def _apply_rule(node: Operation, output_gradients: list[Tensor | None]) -> Sequence[Tensor | None]:
    try:
        return node._op.gradient(node, *output_gradients)
    except LookupError as error:
        if type(error) is not LookupError:
            raise
        file, line = node._origin
        raise LookupError(
            f"{error}\n  created at: {file}:{line}\n"
            "  fix:        pass its result through stop_gradient to treat it as a constant"
        ) from None

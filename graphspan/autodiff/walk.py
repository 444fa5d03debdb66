"""The walk from the outputs back to the inputs."""

import contextlib
import copy
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from graphspan.autodiff.loops import BackwardLoop
from graphspan.autodiff.mirrors import Mirrors
from graphspan.autodiff.paths import nodes_by_loop, tensors_between
from graphspan.autodiff.recomputation import Copies
from graphspan.autodiff.snapshots import Snapshots
from graphspan.graph.graph import Graph
from graphspan.graph.indexed_slices import IndexedSlices, map_values
from graphspan.graph.op import Op
from graphspan.graph.region import Region
from graphspan.graph.tensor import Operation, Tensor
from graphspan.ops.array.casting import cast, widen
from graphspan.ops.array.creation import ones_like, zeros_like
from graphspan.ops.base.composite import build_decomposition
from graphspan.ops.base.core import Identity, convert_to_tensor, group, identity
from graphspan.ops.control.ancestry import next_iteration
from graphspan.ops.control.control_flow import Exit, LoopVariable, Merge, merge_any
from graphspan.ops.control.stacks import FromStack
from graphspan.ops.distributed.exchange import AllReduce
from graphspan.ops.indexing.indexed_slices import join_slices, no_slices
from graphspan.ops.indexing.rows import put_rows
from graphspan.ops.math.elementwise.arithmetic import AddN, add_n

# A tensor or an `IndexedSlices`.
Gradient = Any

# The rules that only hand their gradient on. Every other rule gets a dense one.
_TAKE_SLICES = (Identity, AddN, AllReduce, Merge)


class Walk:
    """The state of one call of `gradients`. Each loop on the way gets a copy, for its body."""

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
        self._copies = Copies(snapshots, graph.get_name_scope())
        self._colocate = colocate
        self._gate = gate
        self._pairwise = pairwise
        self._mirrors = Mirrors(graph)
        self._nodes = nodes_by_loop(between, self._mirrors.caller)
        # The terms of each tensor's gradient, by the region in which they count.
        self._terms: dict[Tensor, dict[Region | None, list[Gradient]]] = {}
        self._totals: dict[Tensor, Gradient] = {}

    def start(self, y: Tensor, weight: Tensor | None, name: str) -> None:
        """Give an output its initial gradient."""
        if y in self._between:
            with self._placed_for(y.op):
                term = ones_like(y, name=name) if weight is None else identity(weight, name)
            term.set_shape(y.shape)
            self._add_term(y, self._mirrors.caller, term)

    def propagate(self, stops: set[Tensor], loop: Operation | None = None) -> None:
        """Differentiate every node. All users of a node come before it."""
        finished: set[int] = set()
        for node in self._nodes[loop]:
            op = node._op
            if op.updates_variables or isinstance(op, LoopVariable):
                continue
            if isinstance(op, FromStack):
                if node.outputs[0] in self._terms:
                    raise op.no_gradient(node)
            elif self._between.isdisjoint(node.inputs):
                continue
            elif isinstance(op, Exit):
                if op.owner not in finished:
                    finished.add(op.owner)
                    self._differentiate_loop(self._graph._nodes[op.owner], stops)
            else:
                flowing = [None if t in stops else self.total(t) for t in node.outputs]
                if any(gradient is not None for gradient in flowing):
                    self._differentiate(node, flowing)

    def _differentiate_loop(self, owner: Operation, stops: set[Tensor]) -> None:
        """Take the gradients of a loop's results to its initial values and what its body uses."""
        variables = [n.outputs[0] for n in self._nodes[owner] if isinstance(n._op, LoopVariable)]
        results = [_result_of(variable) for variable in variables]
        flowing = [None if result in stops else self.total(result) for result in results]
        if all(gradient is None for gradient in flowing):
            return
        graph, home = self._graph, self._mirrors.region_for(owner._region)
        with graph._scopes.set(region=home), graph.name_scope(f"{owner.name}_grad"):
            loop = BackwardLoop(variables[0].op)
            body = copy.copy(self)
            body._mirrors, body._terms, body._totals = Mirrors(graph, loop), {}, {}
            carried = []
            for variable, result, gradient in zip(variables, results, flowing, strict=True):
                with self._placed_for(result.op):
                    last = zeros_like(result) if gradient is None else convert_to_tensor(gradient)
                carried.append(loop.carry(last, variable))
                [end] = next_iteration(variable.op)
                if end.outputs[0] in self._between:
                    body.start(end.outputs[0], carried[-1], "incoming")
            body.propagate(stops, owner)
            for variable, own in zip(variables, carried, strict=True):
                earlier = body.total(variable)
                with body._placed_for(variable.op):
                    earlier = zeros_like(variable) if earlier is None else earlier
                    first = loop.finish(own, identity(convert_to_tensor(earlier), "outgoing"))
                if variable.op.inputs[0] in self._between:
                    self._add_term(variable.op.inputs[0], home, first)
            for outer in list(body._terms):
                self._add_term(outer, home, loop.sum(body.total(outer), outer))

    def total(self, tensor: Tensor) -> Gradient | None:
        """The whole gradient of a tensor whose users have all been differentiated."""
        if tensor in self._terms:
            with self._placed_for(tensor.op):
                self._totals[tensor] = self._gather(tensor, self._terms.pop(tensor))
        return self._totals.get(tensor)

    def _add_term(self, tensor: Tensor, region: Region | None, term: Gradient) -> None:
        self._terms.setdefault(tensor, {}).setdefault(region, []).append(term)

    @contextlib.contextmanager
    def _placed_for(self, node: Operation) -> Iterator[None]:
        """Build in the region, and on the device, that the gradient of `node` belongs to."""
        device = self._graph.colocate_with(node) if self._colocate else contextlib.nullcontext()
        with self._graph._scopes.set(region=self._mirrors.region_for(node._region)), device:
            yield

    def _differentiate(self, node: Operation, flowing: list[Gradient | None]) -> None:
        first_new = self._graph.version
        with self._placed_for(node), self._graph.name_scope(f"{node.name}_grad"):
            if not isinstance(node._op, _TAKE_SLICES):
                flowing = [None if g is None else convert_to_tensor(g) for g in flowing]
            view = self._copies.view(node, [g.op for g in flowing if g is not None])
            output_gradients = [
                zeros_like(output) if gradient is None and output.dtype.is_inexact else gradient
                for output, gradient in zip(view.outputs, flowing, strict=True)
            ]
            if node._op.is_composite and type(node._op).gradient is Op.gradient:
                results = self._through_decomposition(node, view, output_gradients)
            else:
                results = _apply_rule(view, output_gradients)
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
            # What enters a Merge gets a gradient only if its own region was taken.
            user = tensor.op if isinstance(node._op, Merge) else node
            self._add_term(tensor, self._mirrors.region_for(user._region), result)

    def _through_decomposition(
        self, node: Operation, view: Operation, output_gradients: list[Tensor | None]
    ) -> Sequence[Gradient | None]:
        """Build a composite's decomposition here, and differentiate that."""
        inputs = [identity(tensor, "input") for tensor in view.inputs]
        outputs = build_decomposition(node._op.decompose, inputs)
        wanted = [x for x, own in zip(inputs, node.inputs, strict=True) if own in self._between]
        between = tensors_between(wanted, outputs, (), self._graph._scopes.region)
        walk = Walk(
            self._graph, between, Snapshots([]), colocate=False, gate=False, pairwise=self._pairwise
        )
        for output, gradient in zip(outputs, output_gradients, strict=True):
            walk.start(output, gradient, "incoming")
        walk.propagate(set())
        return [walk.total(tensor) for tensor in inputs]

    def _gather(self, tensor: Tensor, terms: dict[Region | None, list[Gradient]]) -> Gradient:
        """Sum the terms in the current region, after merging those of the mirrors nested in it."""
        home = self._graph._scopes.region
        while nested := [region for region in terms if region is not None and region is not home]:
            innermost = max(nested, key=lambda region: region.depth)
            sums = {}
            regions = self._mirrors.both_regions(innermost)
            sparse = all(_are_slices(terms.get(region, [])) for region in regions)
            nothing = no_slices if sparse else zeros_like
            for region in regions:
                with self._graph._scopes.set(region=region):
                    sums[region] = (
                        self._sum(terms.pop(region)) if region in terms else nothing(tensor)
                    )
            merged = merge_any(sums)
            merged.set_shape(tensor.shape)
            terms.setdefault(innermost.parent, []).append(merged)
        return self._sum(terms[home])

    def _sum(self, terms: list[Gradient]) -> Gradient:
        if len(terms) > 1 and _are_slices(terms):
            return join_slices(terms)
        if len(terms) == 1:
            return terms[0]
        if self._graph._scopes.region is not None and any(map(_is_row, terms)):
            # To make one row dense would cost each iteration of a loop the whole tensor.
            total = widen(self._sum([term for term in terms if not _is_row(term)]))
            for row in filter(_is_row, terms):
                total = put_rows(total, row.indices, widen(row.values), "add")
            return cast(total, terms[0].dtype)
        if self._pairwise:
            total = functools.reduce(lambda a, b: add_n([a, b]), map(widen, terms))
            return cast(total, terms[0].dtype)
        return add_n(terms)


def _result_of(variable: Tensor) -> Tensor:
    return next(user for user in variable.consumers() if isinstance(user._op, Exit)).outputs[0]


def _are_slices(terms: list[Gradient]) -> bool:
    return all(isinstance(term, IndexedSlices) for term in terms)


def _is_row(term: Gradient) -> bool:
    return isinstance(term, IndexedSlices) and term.indices.spec.shape == (1,)


def _gated(tensor: Tensor) -> Tensor:
    return identity(tensor, "gated")


def _apply_rule(node: Operation, output_gradients: list[Tensor | None]) -> Sequence[Tensor | None]:
    try:
        return node._op.gradient(node, *output_gradients)
    except LookupError as error:
        if type(error) is not LookupError:
            raise
        raise LookupError(
            f"{error}\n  created at: {node._origin_text}\n"
            "  fix:        pass its result through stop_gradient to treat it as a constant"
        ) from None

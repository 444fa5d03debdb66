"""Turning Switch and Merge nodes into branches.

In TensorFlow 1 a node runs if all its inputs are alive. So each node has a *condition*: the sides
of the predicates that it lies behind. It is built in the region for that condition. A gradient
returns to a side after the branch has merged, and then gets a second branch on the same predicate.
"""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from graphspan.graph.defaults import get_default_graph
from graphspan.graph.region import Region, sees
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types.spec import common_shape
from graphspan.onnx.values import map_tensors
from graphspan.ops.base.core import constant
from graphspan.ops.control.control_flow import Merge, branch, merge
from graphspan.tensorflow.graphs.reading.faults import MAX_NESTING, Fault, too_deep
from graphspan.tensorflow.graphs.reading.nodes import Ref
from graphspan.tensorflow.graphs.values import (
    ArrayHandle,
    Maybe,
    Resource,
    Table,
    TensorList,
    kind_of,
    tensors_in,
)


class Predicate(NamedTuple):
    """Behind a Switch on itself, the same tensor is another predicate, so its `source` counts."""

    source: Ref
    tensor: Tensor


# A predicate, and 0 for its false side or 1 for its true one.
Side = tuple[Predicate, int]
# Outermost first.
Condition = tuple[Side, ...]


def joint(conditions: Iterable[Condition]) -> Condition:
    """The condition that all of them hold."""
    sides = dict.fromkeys(side for condition in conditions for side in condition)
    if len({predicate for predicate, _ in sides}) < len(sides):
        raise Fault("a node has inputs from both sides of a Switch")
    if len(sides) > MAX_NESTING:
        raise too_deep("its branches")
    return tuple(sides)


class Branches:
    """The branches of one function or loop body, inside the region that is current."""

    def __init__(self) -> None:
        self._graph = get_default_graph()
        self._base = self._graph._scopes.region
        # The branches that can take more nodes, since nothing has used a result of theirs.
        self._open: dict[tuple[Region | None, Predicate], tuple[Region, Region]] = {}
        self._carried: dict[Tensor | Operation, Tensor] = {}

    @contextlib.contextmanager
    def under(self, condition: Condition, uses: Iterable[Any] = ()) -> Iterator[None]:
        """Build in a region for this condition that can use these values and operations."""
        for value in (*uses, *(predicate.tensor for predicate, _ in condition)):
            for node in [value] if isinstance(value, Operation) else tensors_in(value):
                self._use(node if isinstance(node, Operation) else node.op)
        with self._graph._scopes.set(region=self._region(condition)):
            yield

    def _region(self, condition: Condition) -> Region | None:
        region = self._base
        for predicate, side in condition:
            if (region, predicate) not in self._open:
                with self._graph._scopes.set(region=region):
                    self._open[region, predicate] = branch(self.reach(predicate.tensor))
            region = self._open[region, predicate][side]
        return region

    def reach(self, value: Any) -> Any:
        """A value or an operation, carried out of any earlier branch for the current region."""
        if isinstance(value, Operation):
            if not sees(self._graph._scopes.region, value):
                return self._reach(self._carried_out(value)).op
            self._use(value)
            return value
        return map_tensors(self._reach, value)

    def _reach(self, x: Tensor) -> Tensor:
        while not sees(self._graph._scopes.region, x.op):
            self._use(x.op)
            x = self._carried_out(x)
        self._use(x.op)
        return x

    def _carried_out(self, item: Tensor | Operation) -> Tensor:
        if item not in self._carried:
            node = item if isinstance(item, Operation) else item.op
            assert node._region is not None
            x = item
            if isinstance(x, Operation):
                self._use(node)
                with self._graph._scopes.set(region=node._region, controls=(node,)):
                    x = constant(True, name="done")
            self._carried[item] = merge({node._region: x})
        return self._carried[item]

    def _use(self, node: Operation) -> None:
        if isinstance(node._op, Merge):
            owner = node._op.owner
            self._open = {key: own for key, own in self._open.items() if own[0].owner._id != owner}


def sides_of(first: Condition, second: Condition) -> tuple[Condition, Side]:
    """For the inputs of a Merge: the condition of its result, and the side of the first input."""
    opposed = [(predicate, side) for predicate, side in first if (predicate, 1 - side) in second]
    if len(opposed) != 1:
        raise ValueError("its inputs do not come from the two sides of one predicate")
    rest = ([side for side in own if side[0] != opposed[0][0]] for own in (first, second))
    return joint(map(tuple, rest)), opposed[0]


def merged(values: Mapping[Region, Any]) -> Any:
    """`merge` for any kind of value."""
    first, *others = values.values()
    last = others[-1] if others else first
    if isinstance(first, Tensor) and isinstance(last, Tensor):
        return merge(values)
    if isinstance(first, TensorList) and isinstance(last, TensorList):
        flow = merge({region: value.flow for region, value in values.items()})
        shapes = first.element_shape, last.element_shape
        shape = shapes[shapes[0] is None] if None in shapes else common_shape(*shapes)
        return TensorList(flow, shape, first.grows or last.grows)
    if isinstance(first, Maybe) and isinstance(last, Maybe):
        by_kind: dict[tuple[str, ...], dict[Region, Any]] = {}
        for region, value in values.items():
            for parts in value.contents:
                by_kind.setdefault(tuple(map(kind_of, parts)), {})[region] = parts
        return Maybe(tuple(map(_merged_parts, by_kind.values())))
    if isinstance(first, Resource | ArrayHandle | Table) and first == last:
        return first
    raise ValueError("its branches give different variables, or different kinds of value")


def _merged_parts(values: Mapping[Region, tuple[Any, ...]]) -> tuple[Any, ...]:
    rows = zip(*values.values(), strict=True)
    return tuple(merged(dict(zip(values, row, strict=True))) for row in rows)

"""The loop that runs a `while_loop` backwards.

The forward loop gains a counter, and a stack for each of its values that a gradient rule uses. The
backward loop runs as many times, and pops one value from each stack in each iteration. A step that
needs no gradient computes none of this.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from graphspan.graph.indexed_slices import IndexedSlices
from graphspan.graph.region import BODY, CONDITION, Region
from graphspan.graph.tensor import Operation, Tensor, assume_spec
from graphspan.ops.array.casting import cast, wide_dtype, widen
from graphspan.ops.array.creation import zeros_like
from graphspan.ops.array.slice_parts import Index
from graphspan.ops.array.slicing import AddToSlice, Embed
from graphspan.ops.base.core import Const, constant, emit, identity
from graphspan.ops.control.ancestry import next_iteration, prerequisites
from graphspan.ops.control.control_flow import LoopCond, add_loop_variable, end_loop_variable
from graphspan.ops.control.stacks import ConcatStack, EmptyStack, Pop, Push
from graphspan.ops.indexing.indexed_slices import no_slices
from graphspan.ops.math.elementwise.arithmetic import AddN


class BackwardLoop:
    """Made in the current region, for the loop that has the LoopVariable node `variable`."""

    def __init__(self, variable: Operation) -> None:
        graph = self._graph = variable.graph
        self._name_scope = graph.get_name_scope()
        [end] = next_iteration(variable)
        assert variable._region is not None and end._region is not None
        self._forward = variable._region, end._region
        self.forward_body = end._region
        self._restored: dict[Tensor, Tensor] = {}

        forward = end._region.owner
        test = next(node for node in prerequisites(forward) if isinstance(node._op, LoopCond))
        with self._beside(test, "count", forward._region):
            count = add_loop_variable(self._forward[CONDITION], constant(0), ())
            with graph._scopes.set(region=self.forward_body):
                counted = count + 1
            total = end_loop_variable(self.forward_body, count, counted)
        with graph._scopes.set(devices=(), colocate=(test,)):
            owner = graph._add(forward._op, [], beside=[])
            self._condition = Region(owner, CONDITION)
            self.body = Region(owner, BODY, self._condition)
            self.body.reach = self.restore
            left = add_loop_variable(self._condition, total, ())
            with graph._scopes.set(region=self._condition):
                emit(LoopCond(), left > 0)
            with graph._scopes.set(region=self.body):
                end_loop_variable(self.body, left, left - 1)

    def carry(self, initial: Tensor, like: Tensor) -> Tensor:
        """A new loop variable with the static shape of `like`. Pass it to `finish`."""
        return add_loop_variable(self._condition, initial, like.spec.shape)

    def finish(self, variable: Tensor, value: Tensor) -> Tensor:
        """Give a variable its value for the next iteration, and return its last one."""
        return end_loop_variable(self.body, variable, value)

    def restore(self, tensor: Tensor) -> Tensor | None:
        """The value that a tensor of the forward loop had in the matching iteration."""
        if tensor.op._region not in self._forward:
            return None
        if tensor not in self._restored:
            with self._beside(tensor.op, "saved", self.body):
                if isinstance(tensor.op._op, Const):
                    value = emit(tensor.op._op)
                else:
                    stack = self._collect(self._forward, tensor)
                    stack = add_loop_variable(self._condition, stack, (), beside=[tensor.op])
                    pop = Pop(tensor._ref, tensor.dtype, tensor.spec.shape)
                    value, rest = self._graph._add(pop, [stack]).outputs
                    self.finish(stack, rest)
            assume_spec(value, tensor.spec)
            self._restored[tensor] = value
        return self._restored[tensor]

    def sum(self, term: Any, like: Tensor) -> Any:
        """The sum over all iterations of a gradient for `like`, a tensor from outside the loop."""
        if not isinstance(term, IndexedSlices):
            total = self.carry(zeros_like(like, wide_dtype(like.dtype)), like)
            with self._graph._scopes.set(region=self.body):
                added = _plus(total, term)
            return cast(self.finish(total, added), like.dtype)
        start = no_slices(like, term.indices.dtype)
        parts = []
        for part, empty in ((term.values, start.values), (term.indices, start.indices)):
            with self._graph._scopes.set(region=self.body):
                # A node of this loop, in place of what may be a forward or a fed tensor.
                part = identity(part)
            with self._beside(part.op, "joined", self.body.parent):
                stack = self._collect((self._condition, self.body), part)
                parts.append(emit(ConcatStack(part._ref), stack, empty))
        return IndexedSlices(parts[0], parts[1], start.dense_shape)

    def _collect(self, regions: tuple[Region, Region], tensor: Tensor) -> Tensor:
        """The stack of all values of `tensor`, after the loop that has these regions."""
        condition, body = regions
        with self._graph._scopes.set(region=body.parent):
            stack = add_loop_variable(condition, emit(EmptyStack()), (), beside=[tensor.op])
        with self._graph._scopes.set(region=body):
            return end_loop_variable(body, stack, emit(Push(), stack, tensor))

    def _beside(
        self, node: Operation, role: str, region: Region | None
    ) -> AbstractContextManager[None]:
        """These nodes may join the forward loop, which must not wait for anything that is later."""
        name = f"{self._name_scope}/{node.name.rpartition('/')[2]}_{role}"
        return self._graph._scopes.set(
            name=name, region=region, devices=(), colocate=(node,), controls=()
        )


def _plus(total: Tensor, term: Tensor) -> Tensor:
    """The gradient of `x[i]` is added to that slice alone, or each pass would cost all of `x`."""
    parts = term.op.inputs if isinstance(term.op._op, AddN) else [term]
    places = [_place_of(part) for part in parts]
    if not any(places):
        return total + widen(term)
    for part, place in zip(parts, places, strict=True):
        if place is None:
            total += widen(part)
        else:
            total = emit(AddToSlice(place[0]), total, widen(part.op.inputs[0]), *place[1])
    return total


def _place_of(term: Tensor) -> tuple[Index, Sequence[Tensor]] | None:
    op = term.op._op
    return op.as_slice(term.op) if isinstance(op, Embed) else None

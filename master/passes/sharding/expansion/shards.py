"""The `Shard` of each device, through which a rule's `local` adds its nodes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphspan.graph.node import Node
from graphspan.graph.op import Op
from graphspan.graph.types.spec import Spec
from graphspan.master.passes.sharding.expansion.builder import Builder, Scope, parts_of_node
from graphspan.ops.distributed.exchange import AllGather, AllReduce, Collective, HaloExchange
from graphspan.ops.distributed.pieces import PartShape, joined_shape_of
from graphspan.sharding.boxes import Range, Selection
from graphspan.sharding.choose import Choice
from graphspan.sharding.rules import Label, Part


class Shards(list["DeviceShard"]):
    """A node's shard on each device of a mesh."""

    def __init__(
        self, builder: Builder, node: Node, choice: Choice, outputs: Sequence[Spec], home: Scope
    ) -> None:
        """`home` is the scope of what the node does `once`."""
        self.builder, self.node, self.choice, self.outputs = builder, node, choice, outputs
        self._home = home
        self._once: Part | None = None

    def once(self, op: Op, inputs: Sequence[Part]) -> Part:
        """See `Shard.once`."""
        if self._once is None:
            with self.builder.within(self._home):
                made = self.builder.add(op, inputs, self.node.device, name=self.node.name)
            del self.builder.nodes[made.id]
            [self._once] = self.builder.keep(made._replace(id=self.node.id))
        return self._once


class DeviceShard:
    """See `Shard`."""

    def __init__(self, shards: Shards, device: str, inputs: Sequence[Part], scope: Scope) -> None:
        self.inputs, self.device, self.scope = inputs, device, scope
        # The last node that it has added.
        self.last: Node | None = None
        self._shards, self._index = shards, len(shards)
        self._builder, self._choice = shards.builder, shards.choice
        shards.append(self)

    def range(self, label: Label) -> Range | None:
        if (split := self._choice.splits.get(label)) is None or split.ranges is None:
            return None
        return split.ranges[self._choice.mesh._places[self._index][split.along]]

    def selection(self) -> Selection:
        return self._choice.outputs[0].selection(self._index)

    def shape(self) -> tuple[Any, ...]:
        return self._choice.outputs[0].part_spec(self._shards.outputs[0], self._index).shape or ()

    def shape_vector(self, whole: Part | None) -> Part:
        if whole is None or None not in self.shape():
            return self.constant(self.shape(), np.int64)
        return self.part_shape(whole)

    def part_shape(self, whole: Part) -> Part:
        return self.emit(PartShape(self.selection()), whole)

    def joined_shape(self, position: int, labels: Mapping[int, Label]) -> Part:
        return joined_shape_of(self, position, labels)

    def emit(self, op: Op, *inputs: Part) -> Part:
        return self.emit_all(op, *inputs)[0]

    def emit_all(self, op: Op, *inputs: Part) -> Sequence[Part]:
        with self._builder.within(self.scope):
            if not op.updates_variables:
                return self._builder.emit(op, inputs, self.device)
            self.last = self._builder.add(op, inputs, self.device)
        return parts_of_node(self.last)

    def once(self, op: Op, *inputs: Part) -> Part:
        return self._shards.once(op, inputs)

    def constant(self, value: Any, dtype: Any) -> Part:
        return self._builder.constant(np.array(value, dtype))

    def peers(self, *labels: Label) -> Sequence["DeviceShard"]:
        mesh, splits, found = self._choice.mesh, self._choice.splits, [self._index]
        for along in (splits[label].along for label in labels if label in splits):
            found = [other for index in found for other in mesh._line(index, along)]
        return [self._shards[index] for index in found] if labels else self._shards

    def all_gather(self, parts: Sequence[Part], axis: int) -> Part:
        return self._collective(AllGather(((axis, len(parts)),)), parts)

    def all_reduce(self, parts: Sequence[Part], ufunc: str) -> Part:
        return self._collective(AllReduce(ufunc), parts)

    def halo_exchange(self, parts: Sequence[Part], axis: int) -> Part:
        if len(parts) == 1 and parts[0].device == self.device:
            return parts[0]
        return self._collective(HaloExchange(((axis, len(parts)),)), parts, copies=False)

    def _collective(self, op: Collective, parts: Sequence[Part], copies: bool = True) -> Part:
        if len(parts) == 1 and copies:
            return parts[0]
        builder, node = self._builder, self._shards.node
        with (
            builder.within(self.scope._replace(copies=copies)),
            builder.collective(op.collective_kind, node.name, node),
        ):
            return builder.emit(op, parts, self.device)[0]

"""Fitting a node's inputs to each other, along a label whose length only the running step knows."""

from collections.abc import Sequence
from typing import NamedTuple

from graphspan.graph.inference import try_infer
from graphspan.graph.types.spec import Spec
from graphspan.master.passes.sharding.expansion.shards import Shards
from graphspan.master.passes.sharding.expansion.values import Length, Value
from graphspan.ops.distributed.alignment import aligned, folded, only_row
from graphspan.sharding.choose import Side, may_stretch
from graphspan.sharding.rules import Label, Part, Rule, Shard, broadcasts


class _Member(NamedTuple):
    """An input that has the label."""

    position: int
    axis: int
    # Each device is given all of it.
    is_whole: bool


class Alignment:
    """Replaces the shards' inputs by ones that agree on the label. `length` is the results'."""

    def __init__(self, shards: Shards, rule: Rule, label: Label, values: Sequence[Value]) -> None:
        """`values` are the node's inputs."""
        self._shards, self._rule, self._label, self._values = shards, rule, label, values
        self._members = members = self._labelled()
        lengths = {own.position: values[own.position].length(own.axis) for own in members}
        self.length: Length = frozenset().union(*lengths.values())
        if rule.shaped_like in lengths:
            self.length = lengths[rule.shaped_like]
        # Each shard's `OnlyRow` of the input that the result is shaped like, if that may have one.
        self._only_rows: list[Part] = []
        may_differ = len(set(lengths.values())) > 1
        if not (may_differ or any(m.is_whole for m in members)) or len(shards[0].peers(label)) < 2:
            return
        how = {
            m.position: (m.axis, m.is_whole, may_differ and self._may_broadcast(m)) for m in members
        }
        if (like := rule.shaped_like) is not None and how.get(like, ())[1:] == (False, True):
            self._only_rows = [only_row(shard, label, like, how[like][0]) for shard in shards]
        for shard, inputs in [(shard, aligned(shard, label, how)) for shard in shards]:
            shard.inputs = inputs

    def _labelled(self) -> list[_Member]:
        members, shards, rule, label = [], self._shards, self._rule, self._label
        for position, axes in enumerate(rule.inputs):
            if axes and label in axes and position >= shards.node.op.variable_inputs:
                axis, value = axes.index(label), self._values[position]
                is_whole = shards.choice.inputs[position].cut(axis) is None
                if not is_whole or may_stretch(rule, label, Side(value.spec, value.layout), axis):
                    members.append(_Member(position, axis, is_whole))
        return members

    def _may_broadcast(self, member: _Member) -> bool:
        """The shape rule has the last word, since an elementwise op such as `add_n` may not."""
        is_allowed = (
            broadcasts(self._rule, self._label) or member.position == self._rule.shaped_like
        )
        specs = [value.spec for value in self._values]
        known = {own: (specs[own.position].shape or ())[own.axis] for own in self._members}
        if not is_allowed or known[member] is not None:
            return False
        others = max(2, *filter(None, known.values()), 0)
        for own in self._members:
            dtype, dims = specs[own.position].dtype, list(specs[own.position].shape or ())
            dims[own.axis] = 1 if own == member else known[own] or others
            specs[own.position] = Spec(dtype, tuple(dims))
        return try_infer(self._shards.node.op, specs) is not None

    def folded(self, results: list[Sequence[Part]]) -> list[Sequence[Part]]:
        """Each shard's results, where a gradient for a row that was broadcast is summed into it."""
        if not self._only_rows:
            return results
        given = zip(self._shards, results, self._only_rows, strict=True)
        parts: dict[Shard, tuple[Part, Part]] = {shard: (own[0], row) for shard, own, row in given}
        axis = self._rule.outputs[0].index(self._label)
        return [[part] for part in folded(self._label, axis, parts)]

"""The ops that fit an op's inputs to each other, along a split axis of unknown length.

Only the data then says whether an input has the length 1, and so is broadcast. Its one row lies on
the first device, since the axis is cut evenly. None of these ops is in a user's graph.
"""

from collections.abc import Mapping, Sequence

from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.ops.array.excerpts import place_of, resized, rows_of
from graphspan.ops.array.shapes import ShapeOp
from graphspan.ops.base.accumulation import sum_along
from graphspan.sharding.boxes import even_range
from graphspan.sharding.rules import Label, Part, Shard


@register_op("_OnlyRow")
class OnlyRow(Op):
    """The first device's part if that is one row and the second's is none; or else no rows."""

    axis: int

    constant_time = True
    host_inputs = (1,)

    def infer(self, first: Spec, second_shape: Spec) -> Spec:
        return resized(first, self.axis)

    def kernel(self, xp: ArrayModule, first: Array, second_shape: Array) -> Array:
        is_only = first.shape[self.axis] == 1 and not second_shape[self.axis]
        return rows_of(first, self.axis, 0, int(is_only))


def only_row(shard: Shard, label: Label, position: int, axis: int) -> Part:
    """The `OnlyRow` of an input, on this device."""
    first, second, *_ = shard.peers(label)
    shape = second.emit(ShapeOp(dtypes.int64), second.inputs[position])
    return shard.halo_exchange([first.emit(OnlyRow(axis), first.inputs[position], shape)], axis)


@register_op("_Align")
class Align(Op):
    """The parts of device `index` of `count`, which are equally long, or a row that is broadcast.

    `inputs` has for each its axis, whether it is given whole, and whether it may be broadcast.
    After them comes the `OnlyRow` of each that may be broadcast and is not whole.
    """

    inputs: tuple[tuple[int, bool, bool], ...]
    index: int
    count: int

    constant_time = True

    def __post_init__(self) -> None:
        if len(self.inputs) < 2:
            raise ValueError("it takes at least two tensors to align")

    def infer(self, *given: Spec) -> list[Spec]:
        return [Spec(x.dtype, x.shape) for x in given[: len(self.inputs)]]

    def kernel(self, xp: ArrayModule, *given: Array) -> list[Array]:
        only_rows = iter(given[len(self.inputs) :])
        parts, lengths, rows = list[Array](), set[int](), []
        for x, (axis, is_whole, may_broadcast) in zip(given, self.inputs, strict=False):
            row = next(only_rows) if may_broadcast and not is_whole else x
            if is_whole:
                x = rows_of(x, axis, *even_range(x.shape[axis], self.index, self.count))
            if may_broadcast and row.shape[axis] == 1:
                rows.append((len(parts), row, axis))
            else:
                lengths.add(x.shape[axis])
            parts.append(x)
        if len(lengths) > 1:
            raise ValueError("its inputs have different lengths along an axis that is split")
        for position, row, axis in rows if lengths else ():
            parts[position] = rows_of(row, axis, 0, min(1, *lengths))
        return parts


def aligned(shard: Shard, label: Label, how: Mapping[int, tuple[int, bool, bool]]) -> list[Part]:
    """The device's inputs. `how` has an entry of `Align.inputs` for some, by their position."""
    rows = [
        only_row(shard, label, position, axis)
        for position, (axis, is_whole, may_broadcast) in how.items()
        if may_broadcast and not is_whole
    ]
    op = Align(tuple(how.values()), *place_of(shard, label))
    parts = dict(
        zip(how, shard.emit_all(op, *[shard.inputs[at] for at in how], *rows), strict=True)
    )
    return [parts.get(position, part) for position, part in enumerate(shard.inputs)]


@register_op("_SetAside")
class SetAside(Op):
    """Cuts a device's part of a gradient into the rows that it keeps, and its term of a sum.

    All are a term if the gradient is for a tensor that has an `OnlyRow`, and otherwise none is.
    """

    axis: int

    constant_time = True

    def infer(self, part: Spec, only_row: Spec) -> list[Spec]:
        return [resized(part, self.axis)] * 2

    def kernel(self, xp: ArrayModule, part: Array, only_row: Array) -> tuple[Array, Array]:
        nothing = rows_of(part, self.axis, 0, 0)
        return (nothing, part) if only_row.shape[self.axis] else (part, nothing)


@register_op("_SumIntoRow")
class SumIntoRow(Op):
    """The first device's part after `SetAside`: what it kept, or the sum of all devices' terms."""

    axis: int

    def infer(self, kept: Spec, only_row: Spec, terms: Spec) -> Spec:
        return resized(kept, self.axis)

    def kernel(self, xp: ArrayModule, kept: Array, only_row: Array, terms: Array) -> Array:
        return sum_along(xp, terms, (self.axis,), True) if only_row.shape[self.axis] else kept


def folded(label: Label, axis: int, parts: Mapping[Shard, tuple[Part, Part]]) -> Sequence[Part]:
    """Given each device's part of a gradient, and the `OnlyRow` of the tensor that it is for."""
    halves = {shard: shard.emit_all(SetAside(axis), *own) for shard, own in parts.items()}
    results = []
    for shard, (kept, _) in halves.items():
        if shard is (peers := shard.peers(label))[0]:
            terms = shard.halo_exchange([halves[peer][1] for peer in peers], axis)
            kept = shard.emit(SumIntoRow(axis), kept, parts[shard][1], terms)
        results.append(kept)
    return results

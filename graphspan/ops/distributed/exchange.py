"""Collectives. Each has a node on every device that takes part, whose inputs come from the others.

The master's Send and Recv pairs do the moving, so collectives are ordered, scheduled, narrowed and
aborted like any other transfer.
"""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from graphspan.graph.op import Array, ArrayModule, Op, op_base, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec, merge_shapes
from graphspan.ops.array.joining import Concat, concat
from graphspan.ops.array.shapes import Reshape, ShapeOp, reshape, shape
from graphspan.ops.base.accumulation import sum_terms
from graphspan.ops.base.arguments import Gradients, Ints, all_known
from graphspan.ops.base.rules import check_one_shape
from graphspan.ops.indexing.owning import ZeroOthers
from graphspan.sharding.boxes import BoxCopy, Grid, join, joined_boxes, joined_shape, key_of

_T = TypeVar("_T")

# Up to this size a message costs more than its bytes, so one round of messages beats two.
_MAX_EXCHANGED_BYTES = 4096
# No more devices than this all send to each other.
MAX_GROUP = 8

# Gives a tensor the shape that `reduce_among` gathers its pieces in.
FLATTEN = Reshape((-1,))
# Gives its first input if the second is true, and otherwise a term that changes no sum.
TERM_IF = ZeroOthers(0, 0)


@register_op("ShareOut")
class ShareOut(Op):
    """Flattens a tensor, and cuts it into `count` pieces that differ by one element at most."""

    count: int

    output_count_attr = "count"
    prepares_transfer = True
    traces_kernel = True

    def infer(self, x: Spec) -> list[Spec]:
        if x.size is None:
            return [Spec(x.dtype, (None,))] * self.count
        return [Spec(x.dtype, (stop - start,)) for start, stop in self._bounds(x.size)]

    def _bounds(self, size: int) -> list[tuple[int, int]]:
        return [(size * i // self.count, size * (i + 1) // self.count) for i in range(self.count)]

    def work(self, x: Array) -> int:
        return 0 if x.flags.c_contiguous else int(x.size)

    def kernel(self, xp: ArrayModule, x: Array) -> list[Array]:
        flat = x.reshape(-1)
        return [flat[start:stop] for start, stop in self._bounds(x.size)]

    def gradient(self, node: Operation, *pieces: Tensor) -> list[Tensor]:
        return [reshape(concat(list(pieces), 0), shape(node.inputs[0]))]


class Collective(Op):
    """One device's node of a collective."""


@op_base
class Combining(Collective):
    """Joins its inputs with the function `ufunc`, in their order, so all get the same bits."""

    ufunc: str

    is_elementwise = True
    certain_shape = True

    def infer(self, *parts: Spec) -> Spec:
        return Spec(parts[0].dtype, functools.reduce(merge_shapes, [p.shape for p in parts]))

    def result_shape(self, *parts: Array) -> Ints:
        return tuple(parts[0].shape)

    def kernel(self, xp: ArrayModule, *parts: Array, out: Array = None) -> Array:
        check_one_shape(parts)
        if self.ufunc == "add" and len(parts) > 1:
            return sum_terms(xp, parts, out)
        out = xp.empty(parts[0].shape, parts[0].dtype) if out is None else out
        out[...] = parts[0]
        for part in parts[1:]:
            getattr(xp, self.ufunc)(out, part, out=out)
        return out

    def loop_form(self, xp: ArrayModule, *parts: Array) -> Array:
        if self.ufunc == "add":
            return sum_terms(xp, parts)
        return functools.reduce(getattr(xp, self.ufunc), parts)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        """Only sums are in a user's graph."""
        return [dy] * len(node.inputs)


@register_op("gs.AllReduce")
class AllReduce(Combining):
    """Every device combines the whole of all devices' tensors."""

    collective_kind = "all-reduce"


@register_op("gs.ReduceScatter")
class ReduceScatter(Combining):
    """Every device combines another piece of all devices' tensors."""

    collective_kind = "reduce-scatter"


@op_base
class Joining(Collective):
    """Puts together the tensor whose pieces are the inputs."""

    grid: Grid

    traces_kernel = True

    def infer(self, *parts: Spec) -> Spec:
        shapes = [part.shape for part in parts if part.shape is not None]
        is_known = len(shapes) == len(parts)
        return Spec(parts[0].dtype, joined_shape(shapes, self.grid) if is_known else None)

    def result_shape(self, *parts: Array) -> Ints:
        return joined_shape([part.shape for part in parts], self.grid)

    def kernel(self, xp: ArrayModule, *parts: Array, out: Array = None) -> Array:
        return join(xp, parts, self.grid, out)


@register_op("gs.AllGather")
class AllGather(Joining):
    """A device gets all of an axis that was split."""

    collective_kind = "all-gather"

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        [(axis, _)] = self.grid
        return Concat(axis).gradient(node, dy)


@register_op("gs.AllToAll")
class AllToAll(Joining):
    """A device gets its part of a tensor that was split in another way."""

    collective_kind = "all-to-all"


@register_op("gs.HaloExchange")
class HaloExchange(Joining):
    """A device gets what it lacks of a range near its own."""

    collective_kind = "halo exchange"

    def copied_boxes(self, *shapes: Ints) -> Sequence[BoxCopy]:
        return joined_boxes(shapes, self.grid)


@register_op("gs.Assemble")
class Assemble(Op):
    """A halo exchange and the pads and concats beside it, as one copy of boxes of the inputs."""

    shape: Ints
    input_shapes: tuple[Ints, ...]
    copies: tuple[BoxCopy, ...]

    collective_kind = HaloExchange.collective_kind

    def infer(self, *parts: Spec) -> Spec:
        return Spec(parts[0].dtype, self.shape)

    def result_shape(self, *parts: Array) -> Ints:
        return self.shape

    def work(self, *parts: Array) -> int:
        return math.prod(self.shape)

    def kernel(self, xp: ArrayModule, *parts: Array, out: Array = None) -> Array:
        if (shapes := tuple([part.shape for part in parts])) != self.input_shapes:
            raise ValueError(f"it was planned for parts of {self.input_shapes}, but got {shapes}")
        out = xp.empty(self.shape, parts[0].dtype) if out is None else out
        for position, source, target in _subscripts(self.copies):
            out[target] = parts[position][source]
        return out

    def copied_boxes(self, *shapes: Ints) -> Sequence[BoxCopy]:
        return self.copies


@functools.lru_cache(1024)
def _subscripts(copies: Sequence[BoxCopy]) -> list[tuple[int, Any, Any]]:
    return [(position, key_of(source), key_of(target)) for position, source, target in copies]


def reduce_among(
    parts: Sequence[_T],
    spec: Spec,
    ufunc: str,
    hosts: Sequence[Hashable] | None,
    emit: Callable[[int, Op, Sequence[_T]], Sequence[_T]],
) -> list[_T]:
    """All-reduce tensors of `spec`, one on each device. `emit` adds a node on the nth device.

    Small tensors go whole from each device to each other one. Of a larger one, each of n devices
    combines an nth and hands that to the others, so it sends 2(n-1)/n of a tensor, which is the
    least possible. Devices that share a host combine theirs first, so one tensor leaves each host.
    If `hosts` is None, there are no such groups, and the terms are combined in their order.
    """
    count = len(parts)
    if hosts is not None and len(groups := _groups(hosts)) < count:
        leaders = [group[0] for group in groups]
        firsts = [emit(g[0], AllReduce(ufunc), [parts[i] for i in g])[0] for g in groups]
        totals = reduce_among(
            firsts,
            spec,
            ufunc,
            [hosts[i] for i in leaders],
            lambda i, op, x: emit(leaders[i], op, x),
        )
        total_of = {i: total for group, total in zip(groups, totals, strict=True) for i in group}
        return [emit(i, AllGather(()), [total_of[i]])[0] for i in range(count)]
    if travels_whole(count, spec):
        return [emit(i, AllReduce(ufunc), parts)[0] for i in range(count)]
    pieces = [emit(i, ShareOut(count), [part]) for i, part in enumerate(parts)]
    sums = [emit(i, ReduceScatter(ufunc), [own[i] for own in pieces])[0] for i in range(count)]
    results: list[_T] = []
    for i, part in enumerate(parts):
        flat = emit(i, AllGather(((0, count),)), sums)
        if spec.size is None:
            results += emit(i, Reshape(None), [*flat, *emit(i, ShapeOp(dtypes.int64), [part])])
        else:
            results += emit(i, Reshape(all_known(spec.shape)), flat)
    return results


def travels_whole(count: int, spec: Spec) -> bool:
    """Whether `count` devices all-reduce such tensors in one round, and not in pieces."""
    # Between two devices, whole tensors are no more bytes than halves sent twice.
    return count <= 2 or (spec.nbytes is not None and spec.nbytes <= _MAX_EXCHANGED_BYTES)


def _groups(hosts: Sequence[Hashable]) -> list[list[int]]:
    """Those that combine their tensors before the rest do. Each is alone if none should."""
    by_host: dict[Hashable, list[int]] = {}
    for index, host in enumerate(hosts):
        by_host.setdefault(host, []).append(index)
    alike = list(by_host.values())
    if len(alike) in (1, len(hosts)):
        alike = [list(range(len(hosts)))]
        if len(hosts) <= MAX_GROUP:
            return [[index] for index in alike[0]]
    return [own[at : at + MAX_GROUP] for own in alike for at in range(0, len(own), MAX_GROUP)]

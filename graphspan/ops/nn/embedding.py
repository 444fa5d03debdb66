"""Looking up rows of a table that may be sharded over devices."""

import math
from typing import Any

import numpy as np

from graphspan.graph.defaults import colocate_with, name_scope
from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec, format_shape, merge_shapes
from graphspan.graph.user_code import warn
from graphspan.ops.array import shapes
from graphspan.ops.array.joining import concat
from graphspan.ops.base.arguments import Gradients, convert_all, convert_indices
from graphspan.ops.base.core import add_node, constant, emit, identity
from graphspan.ops.base.rules import ANY, INDEX, check_kind, check_min_rank, common_dtype
from graphspan.ops.indexing.gathering import gather
from graphspan.ops.indexing.row_kernels import check_indices
from graphspan.ops.math.clipping import clip_by_norm
from graphspan.ops.math.elementwise.arithmetic import add_n
from graphspan.ops.math.ranges import range as range_of
from graphspan.ops.variables.partitioned import PartitionedVariable


@register_op("_ShardIds")
class ShardIds(Op):
    """For each shard the rows to read, and then for each the places of those in the flat ids."""

    shards: int
    strategy: str

    host_inputs = (1,)
    output_count_attr = "shards"

    def infer(self, ids: Spec, total: Spec) -> list[Spec]:
        check_kind(INDEX, ids.dtype, "ids")
        rows, places = Spec(ids.dtype, (None,)), Spec(dtypes.int32, (None,))
        return [*[rows] * self.shards, *[places] * self.shards]

    def kernel(self, xp: ArrayModule, ids: Array, total: Array) -> list[Array]:
        check_indices(ids, int(total), "id")
        flat = ids.reshape(-1).astype(np.int64)
        if self.strategy == "mod":
            shard, rows = flat % self.shards, flat // self.shards
        else:
            # The first `longer` shards have one row more than the others.
            length, longer = divmod(int(total), self.shards)
            shard = xp.maximum(flat // (length + 1), (flat - longer) // max(length, 1))
            shard = shard if length else flat
            rows = flat - shard * length - xp.minimum(shard, longer)
        places = [xp.flatnonzero(shard == index) for index in range(self.shards)]
        return [
            *(rows[own].astype(ids.dtype) for own in places),
            *(own.astype(np.int32) for own in places),
        ]


@register_op("_StitchRows")
class StitchRows(Op):
    """Inputs: each shard's places, from `ShardIds`, and then each shard's rows."""

    def infer(self, *inputs: Spec) -> Spec:
        parts = inputs[len(inputs) // 2 :]
        shape = None
        for part in parts:
            shape = merge_shapes(shape, part.shape and (None, *part.shape[1:]))
        return Spec(common_dtype(ANY, *parts), shape)

    def result_shape(self, *inputs: Array) -> tuple[int, ...]:
        parts = inputs[len(inputs) // 2 :]
        return (sum(len(part) for part in parts), *parts[0].shape[1:])

    def kernel(self, xp: ArrayModule, *inputs: Array, out: Array = None) -> Array:
        count = len(inputs) // 2
        if out is None:
            out = xp.empty(self.result_shape(*inputs), inputs[-1].dtype)
        for places, part in zip(inputs[:count], inputs[count:], strict=True):
            if part.shape[1:] != out.shape[1:]:
                raise ValueError(
                    "the rows of all shards must have one shape, not "
                    f"{format_shape(out.shape[1:])} and {format_shape(part.shape[1:])}"
                )
            out[places] = part
        return out

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        places = node.inputs[: len(node.inputs) // 2]
        return [*[None] * len(places), *(gather(dy, own) for own in places)]


def embedding_lookup(
    params: Any,
    ids: Any,
    partition_strategy: str = "mod",
    name: str | None = None,
    validate_indices: bool = True,
    max_norm: Any = None,
) -> Tensor:
    """The rows `ids` of a table, read where the table is, so that only those rows travel.

    `params` is a tensor or variable, a list of shards or a `PartitionedVariable`. With `n` shards,
    "mod" keeps id `i` in shard `i % n`, and "div" keeps runs of ids in shard after shard; the first
    shards have a row more if `n` does not divide the total. Rows longer than `max_norm` are scaled
    down to it. An id out of range fails the step. The gradient of each shard is an `IndexedSlices`.
    """
    if partition_strategy not in ("mod", "div"):
        raise ValueError(f"partition_strategy must be 'mod' or 'div'; got {partition_strategy!r}")
    if not validate_indices:
        warn("embedding_lookup always validates its ids")
    if params is None:
        raise ValueError("params must be a table or a list of its shards; got None")
    given = list(params) if isinstance(params, list | tuple | PartitionedVariable) else [params]
    with name_scope(name, "embedding_lookup", [given, ids]) as scope:
        shards, ids = convert_all(given, "params"), convert_indices(ids, "ids")
        for shard in shards:
            check_min_rank(shard.spec.shape, 1, f"the table {shard.name!r}")
        if len(shards) == 1:
            rows = _gather_beside(shards[0], ids)
        else:
            rows = _lookup_in_shards(shards, ids, partition_strategy)
        if max_norm is not None:
            rows = clip_by_norm(rows, max_norm, _row_axes(ids, rows))
        return identity(rows, scope)


def _gather_beside(table: Tensor, ids: Tensor) -> Tensor:
    with colocate_with(table, ignore_existing=True):
        return gather(table, ids)


def _lookup_in_shards(shards: list[Tensor], ids: Tensor, strategy: str) -> Tensor:
    count = len(shards)
    routed = add_node(ShardIds(count, strategy), [ids, _total_rows(shards)], "shard_ids").outputs
    parts = [_gather_beside(shard, own) for shard, own in zip(shards, routed, strict=False)]
    rows = emit(StitchRows(), *routed[count:], *parts, name="stitch")
    ids_shape, rows_shape = ids.spec.shape, rows.spec.shape
    if ids_shape is None or len(ids_shape) != 1:
        rows = shapes.reshape(rows, concat([shapes.shape(ids), shapes.shape(rows)[1:]], 0))
    if ids_shape is not None and rows_shape is not None:
        rows.set_shape((*ids_shape, *rows_shape[1:]))
    return rows


def _total_rows(shards: list[Tensor]) -> Tensor:
    lengths: list[Any] = [shard.spec.shape and shard.spec.shape[0] for shard in shards]
    if None in lengths:
        return add_n([shapes.shape(shard, out_type=dtypes.int64)[0] for shard in shards])
    total, count = sum(lengths), len(shards)
    expected = [math.ceil((total - index) / count) for index in range(count)]
    if lengths != expected:
        raise ValueError(
            f"{count} shards of {total} rows must have {expected} rows, but have {lengths}; "
            "make them with get_variable(partitioner=fixed_size_partitioner(...))"
        )
    return constant(total, dtypes.int64, name="total")


def _row_axes(ids: Tensor, rows: Tensor) -> Any:
    first, end = ids.spec.rank, rows.spec.rank
    if first is None or end is None:
        return range_of(shapes.rank(ids), shapes.rank(rows))
    return list(range(first, end))

"""Indexing a tensor that is split along an indexed axis: each device serves its own indices."""

from collections.abc import Sequence

import numpy as np

from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.ops.array.creation import Fill, zeros_part
from graphspan.ops.base.arguments import Ints
from graphspan.ops.indexing.row_kernels import check_indices
from graphspan.sharding.boxes import Range
from graphspan.sharding.rules import Part, Shard, numbered


@register_op("_OwnIndices")
class OwnIndices(Op):
    """The indices as a part with these `ranges` counts them, and which are its own.

    The others become 0. Every device checks them all, so all fail alike.
    """

    lengths: Ints
    ranges: tuple[Range, ...]
    # The last axis holds one index for each of the `lengths`.
    by_coordinates: bool
    # A negative index is nobody's, and no error.
    skips_negative: bool

    def infer(self, indices: Spec) -> list[Spec]:
        shape = indices.shape and indices.shape[: -1 if self.by_coordinates else None]
        return [Spec(dtypes.int64, indices.shape), Spec(dtypes.bool, shape)]

    def kernel(self, xp: ArrayModule, indices: Array) -> tuple[Array, Array]:
        columns = (indices if self.by_coordinates else indices[..., None]).astype(np.int64)
        for column, length in enumerate(self.lengths):
            given = columns[..., column]
            check_indices(given[given >= 0] if self.skips_negative else given, length)
        starts, stops = (xp.asarray(np.array(x, np.int64)) for x in zip(*self.ranges, strict=True))
        own = ((columns >= starts) & (columns < stops)).all(-1, keepdims=True)
        return xp.where(own, columns - starts, 0).reshape(indices.shape), own[..., 0]


@register_op("_ZeroOthers")
class ZeroOthers(Op):
    """Zeros where the mask is false. Its axes after the first `batch_dims` begin at `axis`."""

    axis: int
    batch_dims: int

    def infer(self, x: Spec, mask: Spec) -> Spec:
        return Spec(x.dtype, x.shape)

    def kernel(self, xp: ArrayModule, x: Array, mask: Array) -> Array:
        batch, rest = mask.shape[: self.batch_dims], mask.shape[self.batch_dims :]
        shape = *batch, *[1] * (self.axis - len(batch)), *rest
        # Adding -0.0 changes no number, not even the sign of a zero. A sum of bools is an `or`.
        zero = np.array(complex(-0.0, -0.0) if x.dtype.kind == "c" else -0.0).astype(x.dtype)[()]
        return xp.where(mask.reshape(shape + (1,) * (x.ndim - len(shape))), x, zero)


class Indexed:
    """The axes of a table that an op indexes, each labelled with its number."""

    def __init__(
        self,
        table: Spec,
        first: int,
        count: int | None = None,
        batch_dims: int = 0,
        skips_negative: bool = False,
    ) -> None:
        """With a `count`, the indices are coordinates along so many axes."""
        self.axes = range(first, first + (1 if count is None else count))
        # Each device serves its own rows and gives zeros for the rest, which takes a known shape.
        can_split = table.size is not None and table.dtype is not dtypes.string
        self.labels = numbered(table, () if can_split else self.axes)
        self._lengths = tuple((table.shape or ())[axis] or 0 for axis in self.axes)
        self._dtype, self._by_coordinates = table.dtype, count is not None
        self._zero_others = ZeroOthers(first, batch_dims)
        self._skips_negative = skips_negative

    def _own(self, shard: Shard, indices: Part) -> Sequence[Part] | None:
        """`OwnIndices`, or None if none of the axes is split."""
        given = [shard.range(axis) for axis in self.axes]
        if not any(given):
            return None
        ranges = tuple(own or (0, n) for own, n in zip(given, self._lengths, strict=True))
        op = OwnIndices(self._lengths, ranges, self._by_coordinates, self._skips_negative)
        return shard.emit_all(op, indices)

    def _is_empty(self, shard: Shard) -> bool:
        return any(span and span[0] == span[1] for span in map(shard.range, self.axes))

    def read(self, shard: Shard, op: Op, plain: Op) -> Part:
        """A device's term of a gather `op`, which is `plain` unless it takes a variable."""
        table, indices, *rest = shard.inputs
        if (own := self._own(shard, indices)) is None:
            return shard.emit(op, *shard.inputs)
        if self._is_empty(shard):  # Even the index 0 would fail.
            dims = enumerate(table.spec.shape or ())
            shape = tuple(1 if axis in self.axes else dim or 0 for axis, dim in dims)
            op, table = plain, shard.emit(Fill(shape), shard.constant(0, self._dtype.numpy))
        return shard.emit(self._zero_others, shard.emit(op, table, own[0], *rest), own[1])

    def for_sum(self, shard: Shard, values: Part, indices: Part) -> tuple[Part, Part] | Part:
        """The values and indices that a device adds into zeros; or if it has none, its result."""
        if (own := self._own(shard, indices)) is None:
            return values, indices
        if self._is_empty(shard):
            return zeros_part(shard, self._dtype)
        return shard.emit(self._zero_others, values, own[1]), own[0]

    def for_update(self, shard: Shard, values: Part, indices: Part) -> tuple[Part, Part]:
        """The values and indices that are for a device's part of a variable."""
        if (own := self._own(shard, indices)) is None:
            return values, indices
        keep = OwnRows()
        is_scalar = values.spec.shape == ()
        return values if is_scalar else shard.emit(keep, values, own[1]), shard.emit(keep, *own)


@register_op("_OwnRows")
class OwnRows(Op):
    """`x[mask]`. Unlike for `BooleanMask`, the mask may be a scalar."""

    def infer(self, x: Spec, mask: Spec) -> Spec:
        rank = mask.rank
        return Spec(x.dtype, None if x.shape is None or rank is None else (None, *x.shape[rank:]))

    def kernel(self, xp: ArrayModule, x: Array, mask: Array) -> Array:
        if x.shape[: mask.ndim] != mask.shape:
            raise ValueError(f"indices of shape {mask.shape} do not match values of {x.shape}")
        return x.reshape(mask.size, *x.shape[mask.ndim :])[mask.reshape(-1)]

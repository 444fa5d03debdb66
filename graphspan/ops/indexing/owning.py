"""Indexing a tensor that is split along an indexed axis: each device serves its own indices."""

from collections.abc import Callable, Sequence

import numpy as np

from graphspan.graph.op import Array, ArrayModule, Op, inputs_from, register_op
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.ops.array.creation import Fill, zeros_part
from graphspan.ops.array.excerpts import is_split
from graphspan.ops.array.slicing import first_rows
from graphspan.ops.array.spans import NotEmpty, span_of
from graphspan.ops.base.accumulation import additive_zero
from graphspan.ops.indexing.row_kernels import check_indices
from graphspan.ops.math.elementwise.arithmetic import Maximum
from graphspan.sharding.rules import Part, Shard, numbered

# Adds values into zeros at indices. The function gives the shape of the zeros, or their number of
# rows, from that of the device's part.
Adder = Callable[[Part, Part, Callable[[Part], Part]], Part]


@register_op("_OwnIndices")
class OwnIndices(Op):
    """The indices as a part with these `spans` counts them, and which are its own.

    The others become 0. Every device checks them all, so all fail alike.
    """

    # The numbers of a `Span` for each indexed axis. If None, they are the other inputs.
    spans: tuple[tuple[int, int, int], ...] | None
    # The last axis holds one index for each of the spans.
    by_coordinates: bool
    # A negative index is nobody's, and no error.
    skips_negative: bool

    host_inputs = inputs_from(1)

    def infer(self, indices: Spec, *numbers: Spec) -> list[Spec]:
        shape = indices.shape and indices.shape[: -1 if self.by_coordinates else None]
        return [Spec(dtypes.int64, indices.shape), Spec(dtypes.bool, shape)]

    def kernel(self, xp: ArrayModule, indices: Array, *numbers: Array) -> tuple[Array, Array]:
        firsts, sizes, lengths = np.array(self.spans or numbers, np.int64).reshape(-1, 3).T
        columns = (indices if self.by_coordinates else indices[..., None]).astype(np.int64)
        for column, length in enumerate(lengths.tolist()):
            given = columns[..., column]
            check_indices(given[given >= 0] if self.skips_negative else given, length)
        starts, stops = xp.asarray(firsts.copy()), xp.asarray(firsts + sizes)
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
        zero = additive_zero(x.dtype)  # A sum of bools is an `or`.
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
        self.labels = numbered(table)
        # Each device serves its own rows and gives zeros for the rest. A sum of strings is not
        # linear, so of those the greatest is taken.
        self.combine = "maximum" if table.dtype is dtypes.string else "add"
        self._lengths = {axis: (table.shape or ())[axis] for axis in self.axes}
        self._is_known = table.size is not None
        self._dtype, self._by_coordinates = table.dtype, count is not None
        self._zero_others = ZeroOthers(first, batch_dims)
        self._skips_negative = skips_negative

    def is_split(self, shard: Shard) -> bool:
        """Whether the device may lack some of what is indexed."""
        return any(shard.range(axis) or is_split(shard, axis) for axis in self.axes)

    def _own(self, shard: Shard, indices: Part, shape: Part | None = None) -> Sequence[Part]:
        """`OwnIndices`. For `shape`, see `span_of`."""
        spans, numbers = [], list[Part]()
        for axis, length in self._lengths.items():
            if self._is_known and length is not None:
                start, stop = shard.range(axis) or (0, length)
                spans.append((start, stop - start, length))
            else:
                numbers += span_of(shard, axis, length, shape)
        op = OwnIndices(tuple(spans) or None, self._by_coordinates, self._skips_negative)
        return shard.emit_all(op, indices, *numbers)

    def _is_empty(self, shard: Shard) -> bool:
        return any(span and span[0] == span[1] for span in map(shard.range, self.axes))

    def read(self, shard: Shard, op: Op, plain: Op) -> Part:
        """A device's term of a gather `op`, which is `plain` unless it takes a variable."""
        table, indices, *rest = shard.inputs
        if not self.is_split(shard):
            return shard.emit(op, *shard.inputs)
        own = self._own(shard, indices)
        if not self._is_known:
            table = shard.emit(NotEmpty(tuple(self.axes)), table)
        elif self._is_empty(shard):  # Even the index 0 would fail.
            dims = enumerate(table.spec.shape or ())
            shape = tuple(1 if axis in self.axes else dim or 0 for axis, dim in dims)
            zero = shard.constant(additive_zero(self._dtype.numpy), self._dtype.numpy)
            op, table = plain, shard.emit(Fill(shape), zero)
        return shard.emit(self._zero_others, shard.emit(op, table, own[0], *rest), own[1])

    def summed(
        self, shard: Shard, values: Part, indices: Part, shape: Part | None, add: Adder
    ) -> Part:
        """A device's part of zeros that the values are added into. For `shape`, see `span_of`."""
        if not self.is_split(shard):
            return add(values, indices, lambda dims: dims)
        if self._is_known and self._is_empty(shard):
            return zeros_part(shard, self._dtype)
        own, mask = self._own(shard, indices, shape)
        values = shard.emit(self._zero_others, values, mask)
        if self._is_known:
            return add(values, own, lambda dims: dims)

        def with_index_zero(dims: Part) -> Part:
            least = [axis in self.axes for axis in range(len(self.labels))] if dims.spec.rank else 1
            return shard.emit(Maximum(), dims, shard.constant(least, dims.spec.dtype.numpy))

        total = add(values, own, with_index_zero)
        for axis, length in self._lengths.items():
            total = first_rows(shard, total, axis, span_of(shard, axis, length, shape).size)
        return total

    def for_update(self, shard: Shard, values: Part, indices: Part) -> tuple[Part, Part]:
        """The values and indices that are for a device's part of a variable."""
        if not self.is_split(shard):
            return values, indices
        own = self._own(shard, indices)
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

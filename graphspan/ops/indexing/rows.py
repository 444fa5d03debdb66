"""Ops on the rows of a tensor: its slices along the first axis."""

import math
import weakref
from typing import Any

import numpy as np

from graphspan._bfloat16 import kind_of
from graphspan.graph.op import Array, ArrayModule, Kernel, KernelContext, Op, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec, format_shape
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import cast
from graphspan.ops.array.creation import zeros_like
from graphspan.ops.base.accumulation import sortable
from graphspan.ops.base.arguments import Gradients
from graphspan.ops.base.core import emit
from graphspan.ops.base.rules import ANY, INDEX, check_kind, check_rank, common_dtype
from graphspan.ops.indexing.gathering import gather
from graphspan.ops.indexing.row_kernels import add_at_rows, check_indices, combine_in_rounds
from graphspan.ops.math.elementwise.logic import equal


@register_op("AppendRows")
class AppendRows(Op):
    """Concatenation for loops: over all iterations, each row is copied about twice.

    A first input without rows may have any shape. The result is the front of a longer buffer, so
    the next call can write behind it, where no view reaches. Only one call may: `tips` holds the
    results that nothing was appended to yet.
    """

    def infer(self, rows: Spec, more: Spec) -> Spec:
        return Spec(common_dtype(ANY, rows, more), more.shape and (None, *more.shape[1:]))

    def bind(self, context: KernelContext) -> Kernel:
        tips: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
        return lambda rows, more: self.kernel(context.xp, rows, more, tips)

    def kernel(self, xp: ArrayModule, rows: Array, more: Array, tips: Any = None) -> Array:
        count = rows.shape[0]
        if not count:
            return more
        if rows.shape[1:] != more.shape[1:]:
            raise ValueError(
                f"each iteration must give one shape, but got {format_shape(rows.shape[1:])} "
                f"and then {format_shape(more.shape[1:])}"
            )
        if tips is None:
            return xp.concatenate([rows, more])
        total = count + more.shape[0]
        if tips.pop(id(rows), None) is rows and rows.base.shape[0] >= total:
            buffer = rows.base
        else:
            buffer = xp.empty((2 * total, *rows.shape[1:]), rows.dtype)
            buffer[:count] = rows
        buffer[count:total] = more
        result = buffer[:total]
        tips[id(result)] = result
        return result

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        count = shapes.shape(dy)[0] - shapes.shape(node.inputs[1])[0]
        return [dy[:count], dy[count:]]


def append_rows(rows: Tensor, more: Tensor) -> Tensor:
    """The rows of `rows` and then those of `more`."""
    return emit(AppendRows(), rows, more)


@register_op("PutRows")
class PutRows(Op):
    """`combine` names the ufunc that joins a row with each of its updates; None replaces it."""

    combine: str | None

    in_place = True

    def infer(self, x: Spec, indices: Spec, updates: Spec) -> Spec:
        check_kind(INDEX, indices.dtype, "indices")
        check_rank(indices.shape, 1, "indices")
        return Spec(common_dtype(ANY, x, updates), x.shape)

    def result_shape(self, x: Array, indices: Array, updates: Array) -> tuple[int, ...]:
        return tuple(x.shape)

    def kernel(
        self, xp: ArrayModule, x: Array, indices: Array, updates: Array, *, out: Array = None
    ) -> Array:
        if updates.shape != (expected := (indices.size, *x.shape[1:])):
            raise ValueError(
                f"updates must have shape {format_shape(expected)}, "
                f"not {format_shape(updates.shape)}"
            )
        check_indices(indices, x.shape[0])
        if out is None:
            result = x.copy()
        else:
            result = out
            indices, updates = (v.copy() if v is out else v for v in (indices, updates))
            if out is not x:
                out[...] = x
        if self.combine is None:
            result[indices] = updates
        elif self.combine == "add":
            add_at_rows(xp, result, indices, updates)
        elif self.combine == "multiply" and xp is not np:  # CuPy has no `multiply.at`.
            combine_in_rounds(xp, xp.multiply, result, indices, updates)
        else:
            getattr(xp, self.combine).at(result, indices, updates)
        return result

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        x, indices, updates = node.inputs
        if self.combine in ("maximum", "minimum"):
            # Those that tie share the gradient evenly.
            y = node.outputs[0]
            kept, won = (
                cast(equal(*pair), dy.dtype) for pair in [(x, y), (updates, gather(y, indices))]
            )
            share = dy / put_rows(kept, indices, won, "add")
            return [share * kept, None, gather(share, indices) * won]
        picked = gather(dy, indices)
        return [dy if self.combine else put_rows(dy, indices, zeros_like(picked)), None, picked]


@register_op("MultiplyRows")
class MultiplyRows(PutRows):
    """`PutRows` with "multiply", which has no gradient."""

    gradient = Op.gradient  # type: ignore[assignment]


def put_rows(x: Tensor, indices: Tensor, updates: Tensor, combine: str | None = None) -> Tensor:
    """A copy of `x` with `updates[i]` at row `indices[i]`."""
    return emit((MultiplyRows if combine == "multiply" else PutRows)(combine), x, indices, updates)


@register_op("DistinctRows")
class DistinctRows(Op):
    """Where each distinct row first is, which of them each row is, and how often each occurs.

    The distinct rows are in ascending order if `sorted`, and otherwise as they first appear.
    """

    sorted: bool

    def infer(self, x: Spec) -> list[Spec]:
        lengths = None, x.shape[0] if x.shape else None, None
        return [Spec(dtypes.int64, (length,)) for length in lengths]

    def kernel(self, xp: ArrayModule, x: Array) -> list[Array]:
        matrix = x.reshape(len(x), math.prod(x.shape[1:]))
        # Given an axis, CuPy's `unique` sorts in Python, and waits for each comparison.
        places = xp.lexsort(sortable(matrix).T[::-1]) if matrix.size else xp.arange(len(x))
        ordered = matrix[places]
        differs = ordered[1:] != ordered[:-1]
        if matrix.shape[1] == 1 and kind_of(x.dtype) == "f":
            differs &= ~xp.isnan(ordered[:-1])  # As in NumPy, lone NaNs are one value.
        is_new = xp.ones(len(x), np.bool_)
        is_new[1:] = differs.any(1)
        which = xp.empty(len(x), np.int64)
        which[places] = is_new.cumsum() - 1
        first, counts = places[is_new], xp.bincount(which)
        if not self.sorted:
            order = first.argsort()
            first, which, counts = first[order], order.argsort()[which], counts[order]
        return [part.astype(np.int64, copy=False) for part in (first, which, counts)]

"""Changing some rows or elements of a variable, in place."""

import functools
import math
from typing import Any, ClassVar

import numpy as np

from graphspan._bfloat16 import kind_of
from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, ArrayModule, Cost, VariableRef, register_op
from graphspan.graph.tensor import Tensor
from graphspan.graph.types.spec import Shape, Spec
from graphspan.ops.base.accumulation import accumulator
from graphspan.ops.base.arguments import convert_indices
from graphspan.ops.base.rules import ANY, COMPLEX, FLOAT, INDEX, NUMBER, check_kind
from graphspan.ops.indexing.gathering import addressed_rows, addressed_shape
from graphspan.ops.indexing.owning import Indexed
from graphspan.ops.indexing.row_kernels import (
    add_at_rows,
    check_indices,
    check_rows,
    combine_in_rounds,
    has_duplicates,
    locked_work,
    put_rows,
    rows_shape,
    ufunc_at_rows,
)
from graphspan.ops.state.variable_ops import Update, build_update, check_dtype, resolve
from graphspan.sharding.rules import Part, Rule, Shard, Specs, numbered


class _Scatter(Update):
    """Inputs: the variable, the updates and the indices. Nothing changes if any index is bad."""

    ufunc: ClassVar[str]
    kinds: ClassVar[str] = NUMBER + COMPLEX
    # Each index is a vector of coordinates, not the number of a row.
    by_coordinates: ClassVar[bool] = False

    def infer(self, variable: Spec, updates: Spec, indices: Spec) -> Spec:
        check_kind(self.kinds, variable.dtype, "the variable")
        check_dtype(variable, updates, "update")
        check_kind(INDEX, indices.dtype, "indices")
        self._check(variable.shape, updates.shape, indices.shape)
        return Spec(variable.dtype, variable.shape)

    def _check(self, variable: Shape, updates: Shape, indices: Shape) -> None:
        if self.by_coordinates:
            check_rows(updates, addressed_shape(variable, indices, 0), "updates")
        else:
            expected = rows_shape(variable, indices)
            check_rows(expected if updates == () else updates, expected, "updates")

    def work(self, variable: VariableRef, updates: Array, indices: Array) -> int:
        return locked_work(variable, indices.size)

    def cost(self, inputs: Any, outputs: Any) -> Cost:
        return super().cost(inputs[1:], inputs[1:2])

    def kernel(
        self, xp: ArrayModule, variable: VariableRef, updates: Array, indices: Array
    ) -> Array:
        def scatter(old: Array, out: Array) -> None:
            self._check(old.shape, updates.shape, indices.shape)
            if self.by_coordinates:
                depth, rows = addressed_rows(xp, old.shape, indices, 0)
            else:
                check_indices(indices, len(old))
                depth, rows = 1, indices
            row_shape = old.shape[depth:]
            values = xp.broadcast_to(updates, rows.shape + row_shape)
            if out is not old:
                out[...] = old
            table = out.reshape(math.prod(old.shape[:depth]), *row_shape)
            self._combine(xp, table, rows.reshape(-1), values.reshape(rows.size, *row_shape))

        return variable.update(scatter)

    def _combine(self, xp: ArrayModule, table: Array, rows: Array, values: Array) -> None:
        if has_duplicates(xp, rows):
            self._combine_repeated(xp, table, rows, values)
        else:
            put_rows(xp, table, rows, self._pair(xp, table.take(rows, 0), values))

    def _pair(self, xp: ArrayModule, old: Array, values: Array) -> Array:
        return getattr(xp, self.ufunc)(old, values, out=old)

    def _combine_repeated(self, xp: ArrayModule, table: Array, rows: Array, values: Array) -> None:
        if xp is np:
            ufunc_at_rows(xp, getattr(xp, self.ufunc), table, rows, values)
        else:  # CuPy has `at` for only some ufuncs and dtypes.
            combine_in_rounds(xp, functools.partial(self._pair, xp), table, rows, values)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        variable, rank = inputs[0], inputs[1].rank
        count = (inputs[2].shape or (None,))[-1] if self.by_coordinates else None
        if variable.rank is None or (self.by_coordinates and not count):
            return None
        labels, indexed = numbered(variable), Indexed(variable, 0, count)
        row = labels[indexed.axes.stop :]

        def local(shard: Shard) -> Part:
            return shard.emit(self, shard.inputs[0], *indexed.for_update(shard, *shard.inputs[1:]))

        values = [*[None] * (rank - len(row)), *row] if rank else None
        return Rule([labels, values], [labels], local=local, whole=row if rank is None else ())


@register_op("ScatterUpdate")
class ScatterUpdate(_Scatter):
    kinds = ANY

    def _combine(self, xp: ArrayModule, table: Array, rows: Array, values: Array) -> None:
        if has_duplicates(xp, rows):  # The last one wins, on every device.
            rows, from_end = xp.unique(rows[::-1], return_index=True)
            values = values[::-1][from_end]
        put_rows(xp, table, rows, values)


@register_op("ScatterAdd")
class ScatterAdd(_Scatter):
    ufunc = "add"

    def _combine_repeated(self, xp: ArrayModule, table: Array, rows: Array, values: Array) -> None:
        if accumulator(table.dtype, len(rows)) == table.dtype:
            super()._combine_repeated(xp, table, rows, values)
        else:
            add_at_rows(xp, table, rows, values, subtract=self.ufunc == "subtract")


@register_op("ScatterSub")
class ScatterSub(ScatterAdd):
    ufunc = "subtract"


@register_op("ScatterMul")
class ScatterMul(_Scatter):
    ufunc = "multiply"


@register_op("ScatterDiv")
class ScatterDiv(_Scatter):
    ufunc = "divide"

    def _combine(self, xp: ArrayModule, table: Array, rows: Array, values: Array) -> None:
        if kind_of(table.dtype) in FLOAT + COMPLEX:
            super()._combine(xp, table, rows, values)
        elif not values.all():
            raise ZeroDivisionError("the updates of an integer variable must not hold 0")
        else:
            combine_in_rounds(xp, functools.partial(self._pair, xp), table, rows, values)

    def _pair(self, xp: ArrayModule, old: Array, values: Array) -> Array:
        if kind_of(old.dtype) in FLOAT + COMPLEX:
            return old / values
        return (old - xp.fmod(old, values)) // values


@register_op("ScatterMin")
class ScatterMin(_Scatter):
    kinds = NUMBER
    ufunc = "minimum"


@register_op("ScatterMax")
class ScatterMax(_Scatter):
    kinds = NUMBER
    ufunc = "maximum"


@register_op("ScatterNdUpdate")
class ScatterNdUpdate(ScatterUpdate):
    by_coordinates = True


@register_op("ScatterNdAdd")
class ScatterNdAdd(ScatterAdd):
    by_coordinates = True


@register_op("ScatterNdSub")
class ScatterNdSub(ScatterSub):
    by_coordinates = True


def _scatter(op: _Scatter, ref: Any, indices: Any, updates: Any, name: str | None) -> Tensor:
    variable, _ = resolve(ref)
    with name_scope(name, op.type, [variable]) as scope:
        with variable.graph.colocate_with(variable, ignore_existing=True):
            picks = convert_indices(indices, "indices")
        return build_update(op, ref, updates, scope, [picks])


def scatter_update(
    ref: Any, indices: Any, updates: Any, use_locking: bool = True, name: str | None = None
) -> Tensor:
    """Store `updates` in the rows `indices` of a variable, and return its new value.

    `updates` has a row for each index, or is a scalar. Of equal indices the last wins. An index out
    of range fails the step, and changes nothing. Like every scatter op it is atomic, whatever
    `use_locking` says. Run the result's `op` to avoid fetching the whole variable.
    """
    return _scatter(ScatterUpdate(), ref, indices, updates, name)


def scatter_add(
    ref: Any, indices: Any, updates: Any, use_locking: bool = False, name: str | None = None
) -> Tensor:
    """Add `updates` to rows of a variable; equal indices all count. See `scatter_update`."""
    return _scatter(ScatterAdd(), ref, indices, updates, name)


def scatter_sub(
    ref: Any, indices: Any, updates: Any, use_locking: bool = False, name: str | None = None
) -> Tensor:
    """Subtract `updates` from rows of a variable. See `scatter_add`."""
    return _scatter(ScatterSub(), ref, indices, updates, name)


def scatter_mul(
    ref: Any, indices: Any, updates: Any, use_locking: bool = False, name: str | None = None
) -> Tensor:
    """Multiply rows of a variable by `updates`. See `scatter_add`."""
    return _scatter(ScatterMul(), ref, indices, updates, name)


def scatter_div(
    ref: Any, indices: Any, updates: Any, use_locking: bool = False, name: str | None = None
) -> Tensor:
    """Divide rows of a variable by `updates`; integers round towards zero. See `scatter_add`."""
    return _scatter(ScatterDiv(), ref, indices, updates, name)


def scatter_min(
    ref: Any, indices: Any, updates: Any, use_locking: bool = False, name: str | None = None
) -> Tensor:
    """Lower rows of a variable to at most `updates`. See `scatter_add`."""
    return _scatter(ScatterMin(), ref, indices, updates, name)


def scatter_max(
    ref: Any, indices: Any, updates: Any, use_locking: bool = False, name: str | None = None
) -> Tensor:
    """Raise rows of a variable to at least `updates`. See `scatter_add`."""
    return _scatter(ScatterMax(), ref, indices, updates, name)


def scatter_nd_update(
    ref: Any, indices: Any, updates: Any, use_locking: bool = True, name: str | None = None
) -> Tensor:
    """`scatter_update` at the coordinates along the last axis of `indices`, as in `gather_nd`."""
    return _scatter(ScatterNdUpdate(), ref, indices, updates, name)


def scatter_nd_add(
    ref: Any, indices: Any, updates: Any, use_locking: bool = False, name: str | None = None
) -> Tensor:
    """`scatter_add` at the coordinates along the last axis of `indices`, as in `gather_nd`."""
    return _scatter(ScatterNdAdd(), ref, indices, updates, name)


def scatter_nd_sub(
    ref: Any, indices: Any, updates: Any, use_locking: bool = False, name: str | None = None
) -> Tensor:
    """`scatter_sub` at the coordinates along the last axis of `indices`, as in `gather_nd`."""
    return _scatter(ScatterNdSub(), ref, indices, updates, name)

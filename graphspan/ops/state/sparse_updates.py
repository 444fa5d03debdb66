"""The optimizers' ops for a gradient that is some rows: each applies its dense rule to those."""

from collections.abc import Sequence
from typing import Any

from graphspan.graph.op import OPS, Array, ArrayModule, Cost, VariableRef, register_op
from graphspan.graph.types.spec import Spec
from graphspan.ops.base.rules import INDEX, check_kind
from graphspan.ops.indexing.owning import Indexed
from graphspan.ops.indexing.row_kernels import (
    add_at_rows,
    check_indices,
    check_rows,
    has_duplicates,
    locked_work,
    put_rows,
    rows_shape,
)
from graphspan.ops.state import updates
from graphspan.ops.state.variable_ops import check_shape
from graphspan.sharding.rules import Part, Rule, Shard, Specs, numbered


class _SparseApply(updates.Apply):
    """Takes the gradient as its rows and their indices. Rows with equal indices are summed first.

    The other rows of the variable and its slots stay as they are.
    """

    def infer(self, variable: Spec, *others: Spec) -> list[Spec]:
        *rest, values, indices = others
        check_kind(INDEX, indices.dtype, "indices")
        check_rows(values.shape, rows_shape(variable.shape, indices.shape), "gradient")
        return super().infer(variable, *rest, Spec(values.dtype, None))

    def work(self, variable: VariableRef, *others: Any) -> int:
        return locked_work(variable, others[-1].size)

    def cost(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> Cost:
        return super().cost(inputs[-2:], outputs)

    def kernel(
        self, xp: ArrayModule, *inputs: Any, sweep: updates.Sweep | None = None
    ) -> tuple[()]:
        variables, scalars = inputs[: self.variable_inputs], inputs[self.variable_inputs : -2]
        values, indices = inputs[-2:]
        self.check_scalars(scalars)
        factors = self.factors(xp, *scalars)

        def compute(*buffers: Array) -> None:
            shape = buffers[0].shape
            check_rows(values.shape, rows_shape(shape, indices.shape), "gradient")
            check_indices(indices, shape[0])
            for slot in buffers[2::2]:
                check_shape(shape, slot.shape, "slot")
            flat = values.reshape(indices.size, *shape[1:])
            rows, gradient = _summed(xp, indices.reshape(-1), updates.finer(flat))
            parts = [old.take(rows, 0) for old in buffers[::2]]
            in_place = (array for part in parts for array in (part, part))
            self.step(xp, factors, xp.empty_like(gradient), gradient, *in_place)
            self._other_rows(xp, sweep or self.sweep, factors, *buffers)
            for out, part in zip(buffers[1::2], parts, strict=True):
                put_rows(xp, out, rows, part)

        updates.update_together(variables, compute)
        return ()

    def _other_rows(
        self, xp: ArrayModule, sweep: updates.Sweep, factors: Sequence[Array], *buffers: Array
    ) -> None:
        """Fill each `out` as it must be in the rows that have no gradient."""
        for old, out in zip(buffers[::2], buffers[1::2], strict=True):
            if out is not old:
                out[...] = old

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        labels, indexed, rank = numbered(inputs[0]), Indexed(inputs[0], 0), inputs[-2].rank
        values = None if rank is None else [*[None] * (rank - len(labels) + 1), *labels[1:]]

        def local(shard: Shard) -> Sequence[Part]:
            return shard.emit_all(
                self, *shard.inputs[:-2], *indexed.for_update(shard, *shard.inputs[-2:])
            )

        whole = labels[1:] if rank is None else ()
        return Rule([*map(numbered, inputs[:-2]), values], [], local=local, whole=whole)


def _summed(xp: ArrayModule, rows: Array, values: Array) -> tuple[Array, Array]:
    """Each row once, with the sum of its values."""
    if not has_duplicates(xp, rows):
        return rows, values
    # Repeats are usually few, so only they take the slow way of `add.at`.
    order = rows.argsort(kind="stable")
    ordered = rows[order]
    repeats = xp.flatnonzero(ordered[1:] == ordered[:-1]) + 1
    firsts = xp.ones(len(rows), bool)
    firsts[repeats] = False
    sums = values.take(order[firsts], 0)
    places = repeats - xp.arange(1, len(repeats) + 1)
    add_at_rows(xp, sums, places, values.take(order[repeats], 0))
    return ordered[firsts], sums


def sparse_form(op: updates.Apply) -> updates.Apply:
    """The op that applies the same rule to some rows."""
    sparse = OPS[op.type.replace("Apply", "SparseApply")](**op.attrs())
    assert isinstance(sparse, updates.Apply)
    return sparse


@register_op("SparseApplyAdam")
class SparseApplyAdam(_SparseApply, updates.ApplyAdam):
    """As in TensorFlow, the other rows take a step too, with a gradient of zero."""

    def work(self, variable: VariableRef, *others: Any) -> int:
        return variable.size

    def cost(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> Cost:
        return updates.Apply.cost(self, inputs, outputs)

    def _other_rows(
        self, xp: ArrayModule, sweep: updates.Sweep, factors: Sequence[Array], *buffers: Array
    ) -> None:
        sweep(xp, factors, xp.zeros((), buffers[0].dtype), *buffers)


@register_op("gs.SparseApplyAdamW")
class SparseApplyAdamW(SparseApplyAdam, updates.ApplyAdamW):
    pass


@register_op("SparseApplyGradientDescent")
class SparseApplyGradientDescent(_SparseApply, updates.ApplyGradientDescent):
    pass


@register_op("SparseApplyMomentum")
class SparseApplyMomentum(_SparseApply, updates.ApplyMomentum):
    pass


@register_op("SparseApplyAdagrad")
class SparseApplyAdagrad(_SparseApply, updates.ApplyAdagrad):
    pass


@register_op("SparseApplyRMSProp")
class SparseApplyRMSProp(_SparseApply, updates.ApplyRMSProp):
    pass


@register_op("SparseApplyCenteredRMSProp")
class SparseApplyCenteredRMSProp(_SparseApply, updates.ApplyCenteredRMSProp):
    pass


@register_op("SparseApplyAdadelta")
class SparseApplyAdadelta(_SparseApply, updates.ApplyAdadelta):
    pass


@register_op("SparseApplyFtrl")
class SparseApplyFtrl(_SparseApply, updates.ApplyFtrl):
    pass

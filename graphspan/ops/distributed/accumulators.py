"""The ops that gather the replicas' gradients beside a variable, and hand over their mean."""

import threading
from typing import Any

from graphspan.graph.op import Array, ArrayModule, Op, VariableRef, register_op
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.ops.base.accumulation import accumulator, narrowed
from graphspan.ops.indexing.row_kernels import check_indices
from graphspan.ops.state.variable_ops import check_dtype, check_shape


class _Accumulator:
    """One variable's gradients, by round. See `replica_barrier`."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.rounds: dict[int, list[Any]] = {}
        self.last_taken: int | None = None

    def take(self, round_id: int) -> list[Any]:
        """Return what one round has gathered, and drop the rest, which is stale."""
        with self.lock:
            rounds, self.rounds, self.last_taken = self.rounds, {}, round_id
        return rounds.get(round_id, [])


def _accumulator(variable: VariableRef) -> _Accumulator:
    return variable.attached(_Accumulator, _Accumulator)


def _shape(variable: VariableRef) -> tuple[int, ...]:
    return variable.inspect(lambda value: tuple(value.shape))


class _AccumulatorOp(Op):
    """Inputs: the variable, the round, and any gradient."""

    stateful = True
    variable_inputs = 1
    host_inputs = (1,)


@register_op("AccumulatorApplyGradient")
class AddGradient(_AccumulatorOp):
    def infer(self, variable: Spec, round_id: Spec, gradient: Spec) -> list[Spec]:
        check_dtype(variable, gradient, "gradient")
        check_shape(variable.shape, gradient.shape, "gradient")
        return []

    def kernel(
        self, xp: ArrayModule, variable: VariableRef, round_id: Array, gradient: Array
    ) -> tuple[()]:
        check_shape(_shape(variable), gradient.shape, "gradient")
        own = _accumulator(variable)
        with own.lock:
            if gathered := own.rounds.get(int(round_id)):
                gathered[0] += gradient
                gathered[1] += 1
            elif int(round_id) != own.last_taken:
                own.rounds[int(round_id)] = [
                    xp.array(gradient, accumulator(gradient.dtype)),
                    1,
                    gradient.dtype,
                ]
        return ()


@register_op("AccumulatorTakeGradient")
class TakeGradient(_AccumulatorOp):
    def infer(self, variable: Spec, round_id: Spec) -> Spec:
        return Spec(variable.dtype, variable.shape)

    def kernel(self, xp: ArrayModule, variable: VariableRef, round_id: Array) -> Array:
        gathered = _accumulator(variable).take(int(round_id))
        if not gathered:
            return variable.inspect(xp.zeros_like)
        total, count, dtype = gathered
        total /= count
        return narrowed(total, dtype)


@register_op("SparseAccumulatorApplyGradient")
class AddRows(_AccumulatorOp):
    """Its gradient is values and indices, with no index twice."""

    def infer(self, variable: Spec, round_id: Spec, values: Spec, indices: Spec) -> list[Spec]:
        check_dtype(variable, values, "gradient")
        return []

    def kernel(
        self, xp: ArrayModule, variable: VariableRef, round_id: Array, values: Array, indices: Array
    ) -> tuple[()]:
        # A bad gradient fails its own replica's step, and not the chief's update.
        shape = _shape(variable)
        check_shape((indices.size, *shape[1:]), values.shape, "gradient", "a part with those rows")
        check_indices(indices, shape[0])
        rows = xp.array(values), xp.array(indices, dtypes.int64.numpy)
        own = _accumulator(variable)
        with own.lock:
            if int(round_id) != own.last_taken:
                own.rounds.setdefault(int(round_id), []).append(rows)
        return ()

    def work(self, variable: VariableRef, round_id: Array, values: Array, indices: Array) -> int:
        return int(values.size)


@register_op("SparseAccumulatorTakeGradient")
class TakeRows(_AccumulatorOp):
    """Returns values and indices. As in TensorFlow, a row's mean is over those that have it."""

    def infer(self, variable: Spec, round_id: Spec) -> list[Spec]:
        shape = None if variable.shape is None else (None, *variable.shape[1:])
        return [Spec(variable.dtype, shape), Spec(dtypes.int64, (None,))]

    def kernel(self, xp: ArrayModule, variable: VariableRef, round_id: Array) -> list[Array]:
        gathered = _accumulator(variable).take(int(round_id))
        nothing = variable.inspect(lambda value: value[:0].copy()), xp.zeros(0, dtypes.int64.numpy)
        rows = xp.unique(xp.concatenate([indices for _, indices in (nothing, *gathered)]))
        total = xp.zeros((rows.size, *nothing[0].shape[1:]), accumulator(nothing[0].dtype))
        counts = xp.zeros((rows.size,) + (1,) * (total.ndim - 1), total.dtype)
        for values, indices in gathered:
            places = xp.searchsorted(rows, indices)
            total[places] += values
            counts[places] += 1
        total /= counts
        return [narrowed(total, nothing[0].dtype), rows]

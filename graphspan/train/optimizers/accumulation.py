"""`GradientAccumulationOptimizer`: one update from the gradients of several steps."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from graphspan.graph.defaults import GraphKeys, name_scope
from graphspan.graph.indexed_slices import IndexedSlices
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.ops.array.casting import cast, wide_dtype
from graphspan.ops.array.creation import zeros_like
from graphspan.ops.base.core import add_node, constant, convert_to_tensor, group, no_op
from graphspan.ops.control.control_flow import cond
from graphspan.ops.math.elementwise.logic import equal
from graphspan.ops.state.sparse_updates import sparse_form
from graphspan.ops.state.updates import ApplyGradientDescent
from graphspan.ops.variables.variable import Variable
from graphspan.train.optimizers.optimizer import Optimizer, pairs_with_gradients


class GradientAccumulationOptimizer(Optimizer):
    """Has `opt` apply the mean gradient of each `steps` runs of the training operation.

    The other runs only add to the slot "accumulated", and leave `global_step` as it is. Before
    `opt` gets the means, which are dense, `transform` may map their list to another, as in
    `lambda means: clip_by_global_norm(means, 1.0)[0]`. Run one step at a time.
    """

    def __init__(
        self,
        opt: Optimizer,
        steps: int,
        transform: Callable[[list[Tensor]], Sequence[Any]] | None = None,
        name: str = "Accumulation",
    ) -> None:
        super().__init__(False, name)
        if not isinstance(opt, Optimizer):
            raise TypeError(f"opt must be the optimizer that applies the updates; got {opt!r}")
        if operator.index(steps) < 1:
            raise ValueError(f"steps must be positive; got {steps!r}")
        if transform is not None and not callable(transform):
            raise TypeError(f"transform must be a function of the gradients; got {transform!r}")
        self._opt, self._steps, self._transform = opt, operator.index(steps), transform or list
        self._counts: dict[object, Variable] = {}  # By graph.

    def compute_gradients(self, *args: Any, **kwargs: Any) -> list[tuple[Any, Any]]:
        """One step's gradients, as `opt` computes them."""
        return self._opt.compute_gradients(*args, **kwargs)

    def apply_gradients(
        self,
        grads_and_vars: Iterable[tuple[Any, Variable]],
        global_step: Any = None,
        name: str | None = None,
    ) -> Operation:
        """An operation that takes in these gradients, and updates the variables if that is due."""
        pairs = pairs_with_gradients(grads_and_vars)
        variables = [variable for _, variable in pairs]
        graph = variables[0].graph
        with graph.as_default():
            with graph.control_dependencies(None):
                self._create_slots(variables)
            with name_scope(name, self._name) as scope:
                with graph.control_dependencies([self._add(*pair) for pair in pairs]):
                    is_due = equal(self._counts[graph].assign_add(1) % self._steps, 0)
                ended = cond(is_due, lambda: self._update(variables, global_step), no_op)
                done = group(ended, name=scope)
        graph.add_to_collection(GraphKeys.TRAIN_OP, done)
        return done

    def _create_slots(self, var_list: list[Variable]) -> None:
        for var in var_list:
            self._filled_slot(var, 0, "accumulated", self._name, wide_dtype(var.dtype))
        first = min(var_list, key=lambda var: var.name)
        if first.graph not in self._counts:
            self._counts[first.graph] = self._scalar_beside(
                first, lambda: constant(0, dtypes.int64), f"{self._name}_count"
            )

    def _add(self, grad: Any, var: Variable) -> Operation:
        """Gradient descent at a negative rate scales and adds in one pass, in place."""
        slot, op = self._slots["accumulated"][var], ApplyGradientDescent()
        with var.graph.colocate_with(var, ignore_existing=True):
            inputs = [slot.value(), constant(-1 / self._steps, slot.dtype)]
            if isinstance(grad, IndexedSlices):
                rows = cast(grad.values, slot.dtype)
                return add_node(sparse_form(op), [*inputs, rows, grad.indices])
            dense = convert_to_tensor(grad, dtype_hint=var.dtype, name="gradient")
            return add_node(op, [*inputs, cast(dense, slot.dtype)])

    def _update(self, variables: list[Variable], global_step: Any) -> Operation:
        graph, slots = variables[0].graph, self._slots["accumulated"]
        means = []
        for var in variables:
            with graph.colocate_with(var, ignore_existing=True):
                means.append(cast(slots[var].read_value(), var.dtype))
        grads = list(self._transform(means))
        if len(grads) != len(means):
            raise ValueError(f"transform must return {len(means)} gradients; got {len(grads)}")
        applied = self._opt.apply_gradients(zip(grads, variables, strict=True), global_step)
        # It is inside a branch, so no step can run it alone.
        train_ops = graph.get_collection_ref(GraphKeys.TRAIN_OP)
        train_ops[:] = [op for op in train_ops if op is not applied]
        cleared = []
        for var in variables:
            with (
                graph.colocate_with(var, ignore_existing=True),
                graph.control_dependencies([applied]),
            ):
                cleared.append(slots[var].assign(zeros_like(slots[var])))
        return group(cleared)

    def get_slot(self, var: Variable, name: str) -> Variable | None:
        """The slot "accumulated", or one of `opt`."""
        own = super().get_slot(var, name)
        return self._opt.get_slot(var, name) if own is None else own

    def get_slot_names(self) -> list[str]:
        """Its own slot's name and those of `opt`, sorted."""
        return sorted({*super().get_slot_names(), *self._opt.get_slot_names()})

    def variables(self) -> list[Variable]:
        """Its own variables and those of `opt`, sorted by name."""
        return sorted([*super().variables(), *self._opt.variables()], key=lambda v: v.name)

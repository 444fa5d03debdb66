"""The base class of optimizers: everything but the update rule."""

from collections.abc import Iterable
from typing import Any

from graphspan.autodiff import gradients
from graphspan.graph.defaults import GraphKeys, get_default_graph, name_scope
from graphspan.graph.indexed_slices import IndexedSlices, map_values
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types.dtypes import DType
from graphspan.ops.array.creation import fill, zeros_like
from graphspan.ops.array.shapes import shape_of
from graphspan.ops.base.core import constant, convert_to_tensor, group, identity, is_tensor
from graphspan.ops.indexing.indexed_slices import without_duplicates
from graphspan.ops.state.variable_ops import assign_add, variable_tensor
from graphspan.ops.variables.partitioned import shards_of
from graphspan.ops.variables.variable import Variable
from graphspan.ops.variables.variable_lists import as_variables
from graphspan.ops.variables.variable_scope import get_variable_scope
from graphspan.sharding.mesh import Sharding


class Optimizer:
    """Builds the nodes that train variables.

    A subclass implements `_apply_dense`, and as it needs them `_apply_sparse`, `_create_slots`,
    `_prepare` and `_finish`. Every update holds its variable's lock, so it gives what `use_locking`
    asks for in any case.
    """

    # For `gate_gradients`. Under each of these, no gradient sees a variable that its own
    # `apply_gradients` has updated. GATE_GRAPH also computes all gradients before any update.
    GATE_NONE = 0
    GATE_OP = 1
    GATE_GRAPH = 2

    def __init__(self, use_locking: bool, name: str) -> None:
        if not name:
            raise ValueError("an optimizer needs a name")
        self._use_locking = use_locking  # Subclasses written for TensorFlow read it.
        self._name = name
        self._slots: dict[str, dict[Variable, Variable]] = {}
        self._own_variables: list[Variable] = []

    def get_name(self) -> str:
        """The name of its update operations and slots."""
        return self._name

    def minimize(
        self,
        loss: Any,
        global_step: Any = None,
        var_list: Any = None,
        gate_gradients: int = GATE_OP,
        aggregation_method: int | None = None,
        colocate_gradients_with_ops: bool = False,
        name: str | None = None,
        grad_loss: Any = None,
    ) -> Operation:
        """An operation that takes one step: `compute_gradients`, then `apply_gradients`."""
        pairs = self.compute_gradients(
            loss,
            var_list=var_list,
            gate_gradients=gate_gradients,
            aggregation_method=aggregation_method,
            colocate_gradients_with_ops=colocate_gradients_with_ops,
            grad_loss=grad_loss,
        )
        return self.apply_gradients(pairs, global_step=global_step, name=name)

    def compute_gradients(
        self,
        loss: Any,
        var_list: Any = None,
        gate_gradients: int = GATE_OP,
        aggregation_method: int | None = None,
        colocate_gradients_with_ops: bool = False,
        grad_loss: Any = None,
    ) -> list[tuple[Any, Any]]:
        """Return `(gradient, variable)` for each of `var_list`, by default the trainable variables.

        `loss` is a tensor, or a function that builds one. The gradient is None for a variable that
        the loss does not depend on.
        """
        if gate_gradients not in (self.GATE_NONE, self.GATE_OP, self.GATE_GRAPH):
            raise ValueError(
                f"gate_gradients must be GATE_NONE, GATE_OP or GATE_GRAPH; got {gate_gradients!r}"
            )
        loss = loss() if callable(loss) else loss
        if not is_tensor(loss):
            raise TypeError(
                f"the loss must be a tensor, or a function that builds one; got {loss!r}"
            )
        if not loss.dtype.is_floating:
            raise ValueError(f"the loss must be floating-point; {loss.name!r} is {loss.dtype.name}")
        if var_list is None:
            var_list = loss.graph.get_collection(GraphKeys.TRAINABLE_VARIABLES)
        variables = shards_of(var_list)
        if not variables:
            raise ValueError("there are no variables to optimize")
        grads = gradients(
            loss,
            variables,
            grad_ys=[grad_loss],
            colocate_gradients_with_ops=colocate_gradients_with_ops,
            aggregation_method=aggregation_method,
        )
        if gate_gradients == self.GATE_GRAPH:
            with name_scope("tuple", values=[loss]):
                done = group([grad for grad in grads if grad is not None])
                with loss.graph.control_dependencies([done]):
                    grads = [None if grad is None else map_values(identity, grad) for grad in grads]
        return list(zip(grads, variables, strict=True))

    def apply_gradients(
        self,
        grads_and_vars: Iterable[tuple[Any, Variable]],
        global_step: Any = None,
        name: str | None = None,
    ) -> Operation:
        """An operation that updates each variable whose gradient is not None, on its own device.

        After that it adds 1 to `global_step`. Slots are made now, so build this before
        `global_variables_initializer`. Raises ValueError if every gradient is None.
        """
        pairs = pairs_with_gradients(grads_and_vars)
        variables = [variable for _, variable in pairs]
        graph = variables[0].graph
        with graph.as_default():
            with graph.control_dependencies(None):
                self._create_slots(variables)
            with name_scope(name, self._name) as scope:
                self._prepare()
                updates = self._update_all(pairs)
                # Ending where a variable is saves the step a message back to the worker.
                with graph.colocate_with(variables[0], ignore_existing=True):
                    done = self._finish(updates, scope if global_step is None else "update")
                if global_step is not None:
                    with (
                        graph.colocate_with(variable_tensor(global_step), ignore_existing=True),
                        graph.control_dependencies([done]),
                    ):
                        done = assign_add(global_step, 1, name=scope).op
        graph.add_to_collection(GraphKeys.TRAIN_OP, done)
        return done

    def _update_all(self, pairs: list[tuple[Any, Variable]]) -> list[Operation]:
        graph = get_default_graph()
        grads: list[Any] = []
        for grad, variable in pairs:
            if isinstance(grad, IndexedSlices):
                grads.append(grad)
                continue
            with graph.colocate_with(variable, ignore_existing=True):
                grads.append(convert_to_tensor(grad, dtype_hint=variable.dtype, name="gradient"))
        variables = [variable for _, variable in pairs]
        # One gradient may still need a variable whose own gradient is ready.
        late_reads = {variable for variable in variables if _is_read_late(variable)}
        gate = [_arrival_of(grads, variables)] if late_reads else []
        updates = []
        for grad, variable in zip(grads, variables, strict=True):
            with (
                graph.name_scope(f"update_{variable.op.name}"),
                graph.colocate_with(variable, ignore_existing=True),
                graph.control_dependencies(gate if variable in late_reads else []),
            ):
                update = graph._as_operation(self._apply_any(grad, variable))
                if variable.constraint is not None:
                    with graph.control_dependencies([update]):
                        update = variable.assign(variable.constraint(variable.read_value())).op
            updates.append(update)
        return updates

    def _apply_any(self, grad: Any, var: Variable) -> Operation | Tensor:
        if not isinstance(grad, IndexedSlices):
            return self._apply_dense(grad, var)
        if var.constraint is not None:
            raise RuntimeError(
                f"cannot use a constraint function on {var.name!r}, whose gradient is sparse; "
                "use embedding_lookup's max_norm, or make the gradient dense with convert_to_tensor"
            )
        return self._apply_sparse_duplicate_indices(grad, var)

    def get_slot(self, var: Variable, name: str) -> Variable | None:
        """The slot `name` that this optimizer keeps for `var`, or None if it has made none."""
        return self._slots.get(name, {}).get(var)

    def get_slot_names(self) -> list[str]:
        """The names of the slots made so far, sorted."""
        return sorted(self._slots)

    def variables(self) -> list[Variable]:
        """The variables that this optimizer has made in the default graph, sorted by name."""
        graph = get_default_graph()
        return sorted((v for v in self._own_variables if v.graph is graph), key=lambda v: v.name)

    # For subclasses

    def _create_slots(self, var_list: list[Variable]) -> None:
        """Make the optimizer's own variables, with `_zeros_slot`."""

    def _prepare(self) -> None:
        """Build what all the updates of one `apply_gradients` share."""

    def _apply_dense(self, grad: Tensor, var: Variable) -> Operation | Tensor:
        """Build the update of one variable. New nodes go to the variable's device."""
        raise NotImplementedError(f"{type(self).__name__} must implement _apply_dense")

    def _apply_sparse_duplicate_indices(
        self, grad: IndexedSlices, var: Variable
    ) -> Operation | Tensor:
        """Sum the gradient's rows that have equal indices, and call `_apply_sparse`."""
        return self._apply_sparse(without_duplicates(grad), var)

    def _apply_sparse(self, grad: IndexedSlices, var: Variable) -> Operation | Tensor:
        """Build the update for a gradient that has each row once. By default, a dense one."""
        whole = IndexedSlices(grad.values, grad.indices, shape_of(var.value()))
        return self._apply_dense(convert_to_tensor(whole), var)

    def _finish(self, update_ops: list[Operation], name_scope: str) -> Operation:
        """Return an operation named `name_scope` that ends the step after `update_ops`."""
        return group(update_ops, name=name_scope)

    def _zeros_slot(self, var: Variable, slot_name: str, op_name: str) -> Variable:
        """Return the slot `slot_name` of `var`, made on first use as zeros named `op_name`."""
        return self._filled_slot(var, 0, slot_name, op_name, var.dtype)

    def _filled_slot(
        self, var: Variable, number: float, slot_name: str, op_name: str, dtype: DType
    ) -> Variable:
        """`_zeros_slot`, for a slot of `dtype` that starts as `number` everywhere."""

        def filled() -> Tensor:
            if not number:
                return zeros_like(var, dtype)
            return fill(shape_of(var.value()), constant(number, dtype))

        slots = self._slots.setdefault(slot_name, {})
        if var not in slots:
            name = get_variable_scope()._full_name(f"{var.op.name}/{op_name}")
            with var.graph.name_scope(None):
                slots[var] = self._variable_beside(var, filled, name, var.sharding)
            slots[var]._shard_like(var)
        return slots[var]

    def _scalar_beside(self, var: Variable, initial_value: Any, name: str) -> Variable:
        """`_variable_beside`, with a copy on each device of the mesh of `var`, if it has one."""
        copies = var.sharding and var.sharding.mesh.split()
        return self._variable_beside(var, initial_value, name, copies)

    def _variable_beside(
        self, var: Variable, initial_value: Any, name: str, sharding: Sharding | None
    ) -> Variable:
        """Make a variable for the optimizer, on the device and in the container of `var`."""
        graph = var.graph
        with (
            graph.colocate_with(var, ignore_existing=True),
            graph.container(var.op.get_attr("container")),
        ):
            fixed = var.shape.is_fully_defined()
            own = Variable(
                initial_value, trainable=False, validate_shape=fixed, name=name, sharding=sharding
            )
        self._own_variables.append(own)
        return own


def pairs_with_gradients(grads_and_vars: Iterable[tuple[Any, Any]]) -> list[tuple[Any, Variable]]:
    """The pairs whose gradient is not None. Raises TypeError, or ValueError if none is left."""
    pairs = list(grads_and_vars)
    if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        raise TypeError("grads_and_vars must hold (gradient, variable) pairs")
    if not pairs:
        raise ValueError("there are no variables to update")
    variables = as_variables(variable for _, variable in pairs)
    if all(grad is None for grad, _ in pairs):
        raise ValueError(
            f"No gradients provided for any variable: {[v.name for v in variables]}; check that "
            "the loss depends on them through floating-point ops, with no stop_gradient between"
        )
    return [(grad, variable) for grad, variable in pairs if grad is not None]


def _is_read_late(variable: Variable) -> bool:
    """Whether some read waits for a branch, loop or control edge. The others start the step."""
    readers = (node for node in variable.value().consumers() if not node._op.updates_variables)
    return any(node._region is not None or node.control_inputs for node in readers)


def _arrival_of(grads: list[Any], variables: list[Variable]) -> Operation:
    """An operation that finishes when each gradient has reached its variable's device."""
    graph = get_default_graph()
    arrived = []
    for grad, variable in zip(grads, variables, strict=True):
        with graph.colocate_with(variable, ignore_existing=True):
            parts = [grad.values, grad.indices] if isinstance(grad, IndexedSlices) else [grad]
            arrived += [identity(part, name="arrived") for part in parts]
    with graph.colocate_with(variables[0], ignore_existing=True):
        return group(arrived, name="gate")

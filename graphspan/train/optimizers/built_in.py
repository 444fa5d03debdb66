"""What the optimizers that come with graphspan share.

Each hyperparameter is a number, a scalar tensor or variable, or a function without arguments that
returns one of those. `apply_gradients` calls the function; a step does not.
"""

from typing import Any

from graphspan.graph.indexed_slices import IndexedSlices
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.ops.array.casting import cast, fine_dtype
from graphspan.ops.base.core import add_node, constant, convert_to_tensor, is_tensor
from graphspan.ops.state import updates
from graphspan.ops.state.sparse_updates import sparse_form
from graphspan.ops.variables.variable import Variable
from graphspan.train.optimizers.optimizer import Optimizer


def called(hyperparameter: Any) -> Any:
    """The hyperparameter, or its result if it is a function."""
    return hyperparameter() if callable(hyperparameter) else hyperparameter


def scalar(value: Any, dtype: dtypes.DType, name: str) -> Tensor:
    """A number becomes a new constant for each use, on that device, so it never travels."""
    if is_tensor(value):
        return cast(value, dtype, name=name)
    try:
        return constant(value, dtype, name=name)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a number or a scalar tensor; got {value!r}") from None


class BuiltInOptimizer(Optimizer):
    """An optimizer whose whole update of a variable is one node."""

    def __init__(
        self, op: updates.Apply, use_locking: bool, name: str, **hyperparameters: Any
    ) -> None:
        super().__init__(use_locking, name)
        self._op = op
        # The first value of each slot, by name, in the order in which the op takes them.
        self._slot_values: dict[str, float] = {}
        # What the variables of a slot are named after, if not the optimizer.
        self._slot_names: dict[str, str | None] = {}
        self._hyperparameters = hyperparameters
        self._prepared: dict[str, Any] = {}

    def _prepare(self) -> None:
        self._prepared = {name: called(value) for name, value in self._hyperparameters.items()}

    def _create_slots(self, var_list: list[Variable]) -> None:
        for var in var_list:
            for slot, value in self._slot_values.items():
                name = self._slot_names.get(slot) or self._name
                self._filled_slot(var, value, slot, name, fine_dtype(var.dtype))

    def _state(self, var: Variable) -> list[Variable]:
        """The inputs of the op between the variable and the hyperparameters."""
        return [self._slots[slot][var] for slot in self._slot_values]

    def _values(self, var: Variable) -> dict[str, Any]:
        """The hyperparameters for one variable, in the order in which the op takes them."""
        return self._prepared

    def _apply_dense(self, grad: Tensor, var: Variable) -> Operation:
        return self._apply(self._op, var, grad)

    def _apply_sparse_duplicate_indices(self, grad: IndexedSlices, var: Variable) -> Operation:
        return self._apply(sparse_form(self._op), var, grad.values, grad.indices)

    def _apply(self, op: updates.Apply, var: Variable, *gradient: Tensor) -> Operation:
        if not var.dtype.is_floating:
            raise ValueError(f"only floating-point variables can be trained; got {var!r}")
        dtype = fine_dtype(var.dtype)
        scalars = [scalar(value, dtype, name) for name, value in self._values(var).items()]
        return add_node(
            op, [*map(convert_to_tensor, (var, *self._state(var))), *scalars, *gradient]
        )

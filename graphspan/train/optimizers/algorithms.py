"""The optimizers.

Each hyperparameter is a number, a scalar tensor or variable, or a function without arguments that
returns one of those. `apply_gradients` calls the function; a step does not.
"""

from typing import Any

from graphspan.graph.defaults import get_default_graph
from graphspan.graph.graph import Graph
from graphspan.graph.indexed_slices import IndexedSlices
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.ops.array.casting import cast, fine_dtype
from graphspan.ops.base.core import add_node, constant, convert_to_tensor, emit, group, is_tensor
from graphspan.ops.state import updates
from graphspan.ops.state.sparse_updates import sparse_form
from graphspan.ops.state.variable_ops import AssignMul
from graphspan.ops.variables.variable import Variable
from graphspan.train.optimizers.optimizer import Optimizer


def _called(hyperparameter: Any) -> Any:
    return hyperparameter() if callable(hyperparameter) else hyperparameter


def _scalar(value: Any, dtype: dtypes.DType, name: str) -> Tensor:
    """A number becomes a new constant for each use, on that device, so it never travels."""
    if is_tensor(value):
        return cast(value, dtype, name=name)
    try:
        return constant(value, dtype, name=name)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a number or a scalar tensor; got {value!r}") from None


class _BuiltInOptimizer(Optimizer):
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
        self._prepared = {name: _called(value) for name, value in self._hyperparameters.items()}

    def _create_slots(self, var_list: list[Variable]) -> None:
        for var in var_list:
            for slot, value in self._slot_values.items():
                name = self._slot_names.get(slot) or self._name
                self._filled_slot(var, value, slot, name, fine_dtype(var.dtype))

    def _state(self, var: Variable) -> list[Variable]:
        """The inputs of the op between the variable and the hyperparameters."""
        return [self._slots[slot][var] for slot in self._slot_values]

    def _apply_dense(self, grad: Tensor, var: Variable) -> Operation:
        return self._apply(self._op, var, grad)

    def _apply_sparse_duplicate_indices(self, grad: IndexedSlices, var: Variable) -> Operation:
        return self._apply(sparse_form(self._op), var, grad.values, grad.indices)

    def _apply(self, op: updates.Apply, var: Variable, *gradient: Tensor) -> Operation:
        if not var.dtype.is_floating:
            raise ValueError(f"only floating-point variables can be trained; got {var!r}")
        dtype = fine_dtype(var.dtype)
        scalars = [_scalar(value, dtype, name) for name, value in self._prepared.items()]
        return add_node(
            op, [*map(convert_to_tensor, (var, *self._state(var))), *scalars, *gradient]
        )


class GradientDescentOptimizer(_BuiltInOptimizer):
    """`variable -= learning_rate * gradient`."""

    def __init__(
        self, learning_rate: Any, use_locking: bool = False, name: str = "GradientDescent"
    ) -> None:
        op = updates.ApplyGradientDescent()
        super().__init__(op, use_locking, name, learning_rate=learning_rate)


class MomentumOptimizer(_BuiltInOptimizer):
    """`velocity = momentum * velocity + gradient`, then `variable -= learning_rate * velocity`.

    With `use_nesterov`, the step is along `gradient + momentum * velocity`. The velocity is the
    slot "momentum".
    """

    def __init__(
        self,
        learning_rate: Any,
        momentum: Any,
        use_locking: bool = False,
        name: str = "Momentum",
        use_nesterov: bool = False,
    ) -> None:
        op = updates.ApplyMomentum(bool(use_nesterov))
        super().__init__(op, use_locking, name, learning_rate=learning_rate, momentum=momentum)
        self._slot_values = {"momentum": 0}


class AdamOptimizer(_BuiltInOptimizer):
    """Adam, with the running means of the gradient and its square in the slots "m" and "v".

    Step `t` subtracts `learning_rate * sqrt(1 - beta2**t) / (1 - beta1**t) * m / (sqrt(v) +
    epsilon)`: as in TensorFlow, `epsilon` is added before the bias is corrected. Also as there, a
    sparse gradient counts as zero in its other rows, so every row of a table moves in every step.
    """

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: Any = 0.9,
        beta2: Any = 0.999,
        epsilon: Any = 1e-8,
        use_locking: bool = False,
        name: str = "Adam",
    ) -> None:
        super().__init__(
            updates.ApplyAdam(),
            use_locking,
            name,
            learning_rate=learning_rate,
            beta1=beta1,
            beta2=beta2,
            epsilon=epsilon,
        )
        self._slot_values = {"m": 0, "v": 0}
        # For each graph, `beta1**t` and `beta2**t` by the name of the hyperparameter.
        self._powers: dict[Graph, dict[str, Variable]] = {}

    def _create_slots(self, var_list: list[Variable]) -> None:
        first = min(var_list, key=lambda var: var.name)
        if first.graph not in self._powers:
            wide = any(var.dtype is dtypes.float64 for var in var_list)
            dtype = dtypes.float64 if wide else dtypes.float32
            self._powers[first.graph] = {
                beta: self._first_power(beta, dtype, first) for beta in ("beta1", "beta2")
            }
        super()._create_slots(var_list)

    def _first_power(self, beta: str, dtype: dtypes.DType, beside: Variable) -> Variable:
        value = _called(self._hyperparameters[beta])
        copies = beside.sharding and beside.sharding.mesh.split()
        return self._variable_beside(
            beside, lambda: _scalar(value, dtype, beta), f"{beta}_power", copies
        )

    def _state(self, var: Variable) -> list[Variable]:
        return [*super()._state(var), *self._powers[var.graph].values()]

    def _finish(self, update_ops: list[Operation], name_scope: str) -> Operation:
        graph = get_default_graph()
        decays = []
        for beta, power in self._powers[graph].items():
            with graph.colocate_with(power, ignore_existing=True):
                factor = _scalar(self._prepared[beta], power.dtype, beta)
                with graph.control_dependencies(update_ops):
                    decays.append(emit(AssignMul(), power.value(), factor))
        return group(decays, name=name_scope)


class AdagradOptimizer(_BuiltInOptimizer):
    """`sum += gradient**2`, then `variable -= learning_rate * gradient / sqrt(sum)`.

    The sum is the slot "accumulator".
    """

    def __init__(
        self,
        learning_rate: Any,
        initial_accumulator_value: float = 0.1,
        use_locking: bool = False,
        name: str = "Adagrad",
    ) -> None:
        if not initial_accumulator_value > 0:
            raise ValueError(
                f"initial_accumulator_value must be positive; got {initial_accumulator_value!r}"
            )
        super().__init__(updates.ApplyAdagrad(), use_locking, name, learning_rate=learning_rate)
        self._slot_values = {"accumulator": initial_accumulator_value}


class RMSPropOptimizer(_BuiltInOptimizer):
    """Steps by `learning_rate * gradient / sqrt(rms + epsilon)`, plus `momentum` of the last step.

    The slot "rms" is the running mean of the squared gradient, and starts at 1; "momentum" is the
    last step. With `centered`, the square of the gradient's running mean "mg" is taken off "rms".
    """

    def __init__(
        self,
        learning_rate: Any,
        decay: Any = 0.9,
        momentum: Any = 0.0,
        epsilon: Any = 1e-10,
        use_locking: bool = False,
        centered: bool = False,
        name: str = "RMSProp",
    ) -> None:
        super().__init__(
            updates.ApplyCenteredRMSProp() if centered else updates.ApplyRMSProp(),
            use_locking,
            name,
            learning_rate=learning_rate,
            decay=decay,
            momentum=momentum,
            epsilon=epsilon,
        )
        self._slot_values = {"rms": 1, **({"mg": 0} if centered else {}), "momentum": 0}


class AdadeltaOptimizer(_BuiltInOptimizer):
    """Scales the gradient by `sqrt(accum_update + epsilon) / sqrt(accum + epsilon)`.

    Those slots are running means, with decay `rho`, of the squares of that result and the gradient.
    """

    def __init__(
        self,
        learning_rate: Any = 0.001,
        rho: Any = 0.95,
        epsilon: Any = 1e-8,
        use_locking: bool = False,
        name: str = "Adadelta",
    ) -> None:
        op = updates.ApplyAdadelta()
        super().__init__(
            op, use_locking, name, learning_rate=learning_rate, rho=rho, epsilon=epsilon
        )
        self._slot_values = {"accum": 0, "accum_update": 0}


class FtrlOptimizer(_BuiltInOptimizer):
    """FTRL-Proximal, whose L1 term makes weights exactly zero. Its slots are "accum" and "linear".

    `l2_shrinkage_regularization_strength` penalises only the rows that a step touches.
    """

    def __init__(
        self,
        learning_rate: Any,
        learning_rate_power: float = -0.5,
        initial_accumulator_value: float = 0.1,
        l1_regularization_strength: float = 0.0,
        l2_regularization_strength: float = 0.0,
        use_locking: bool = False,
        name: str = "Ftrl",
        accum_name: str | None = None,
        linear_name: str | None = None,
        l2_shrinkage_regularization_strength: float = 0.0,
        beta: float | None = None,
    ) -> None:
        for role, value in {
            "initial_accumulator_value": initial_accumulator_value,
            "-learning_rate_power": -learning_rate_power,
            "l1_regularization_strength": l1_regularization_strength,
            "l2_regularization_strength": l2_regularization_strength,
            "l2_shrinkage_regularization_strength": l2_shrinkage_regularization_strength,
        }.items():
            if value < 0:
                raise ValueError(f"{role} cannot be negative; got {value!r}")
        super().__init__(
            updates.ApplyFtrl(),
            use_locking,
            name,
            learning_rate=learning_rate,
            learning_rate_power=learning_rate_power,
            l1=l1_regularization_strength,
            l2=l2_regularization_strength,
            l2_shrinkage=l2_shrinkage_regularization_strength,
            beta=beta or 0.0,
        )
        self._slot_values = {"accum": initial_accumulator_value, "linear": 0}
        self._slot_names = {"accum": accum_name, "linear": linear_name}

"""Gradient descent, momentum and Adam.

Each hyperparameter is a number, a scalar tensor or variable, or a function without arguments that
returns one of those. `apply_gradients` calls the function; a step does not.
"""

from typing import Any

from graphspan.graph import dtypes
from graphspan.graph.defaults import get_default_graph
from graphspan.graph.graph import Graph
from graphspan.graph.op import Op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.ops.casting import cast
from graphspan.ops.core import add_node, constant, convert_to_tensor, emit, group, is_tensor
from graphspan.ops.state import AssignMul
from graphspan.ops.updates import ApplyAdam, ApplyGradientDescent, ApplyMomentum
from graphspan.ops.variables import Variable
from graphspan.train.optimizer import Optimizer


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

    def __init__(self, use_locking: bool, name: str, **hyperparameters: Any) -> None:
        super().__init__(use_locking, name)
        self._hyperparameters = hyperparameters
        self._prepared: dict[str, Any] = {}

    def _prepare(self) -> None:
        self._prepared = {name: _called(value) for name, value in self._hyperparameters.items()}

    def _apply(self, op: Op, grad: Tensor, var: Variable, *state: Variable) -> Operation:
        if not var.dtype.is_floating:
            raise ValueError(f"only floating-point variables can be trained; got {var!r}")
        scalars = [_scalar(value, var.dtype, name) for name, value in self._prepared.items()]
        return add_node(op, [*map(convert_to_tensor, (var, *state)), *scalars, grad])


class GradientDescentOptimizer(_BuiltInOptimizer):
    """`variable -= learning_rate * gradient`."""

    def __init__(
        self, learning_rate: Any, use_locking: bool = False, name: str = "GradientDescent"
    ) -> None:
        super().__init__(use_locking, name, learning_rate=learning_rate)

    def _apply_dense(self, grad: Tensor, var: Variable) -> Operation:
        return self._apply(ApplyGradientDescent(), grad, var)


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
        super().__init__(use_locking, name, learning_rate=learning_rate, momentum=momentum)
        self._use_nesterov = bool(use_nesterov)

    def _create_slots(self, var_list: list[Variable]) -> None:
        for var in var_list:
            self._zeros_slot(var, "momentum", self._name)

    def _apply_dense(self, grad: Tensor, var: Variable) -> Operation:
        op = ApplyMomentum(self._use_nesterov)
        return self._apply(op, grad, var, self._slots["momentum"][var])


class AdamOptimizer(_BuiltInOptimizer):
    """Adam, with the running means of the gradient and its square in the slots "m" and "v".

    Step `t` subtracts `learning_rate * sqrt(1 - beta2**t) / (1 - beta1**t) * m / (sqrt(v) +
    epsilon)`: as in TensorFlow, `epsilon` is added before the bias is corrected.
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
            use_locking,
            name,
            learning_rate=learning_rate,
            beta1=beta1,
            beta2=beta2,
            epsilon=epsilon,
        )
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
        for var in var_list:
            self._zeros_slot(var, "m", self._name)
            self._zeros_slot(var, "v", self._name)

    def _first_power(self, beta: str, dtype: dtypes.DType, beside: Variable) -> Variable:
        value = _called(self._hyperparameters[beta])
        return self._variable_beside(beside, lambda: _scalar(value, dtype, beta), f"{beta}_power")

    def _apply_dense(self, grad: Tensor, var: Variable) -> Operation:
        slots = self._slots["m"][var], self._slots["v"][var]
        return self._apply(ApplyAdam(), grad, var, *slots, *self._powers[var.graph].values())

    def _finish(self, update_ops: list[Operation], name_scope: str) -> Operation:
        graph = get_default_graph()
        decays = []
        for beta, power in self._powers[graph].items():
            with graph.colocate_with(power, ignore_existing=True):
                factor = _scalar(self._prepared[beta], power.dtype, beta)
                with graph.control_dependencies(update_ops):
                    decays.append(emit(AssignMul(), power.value(), factor))
        return group(decays, name=name_scope)

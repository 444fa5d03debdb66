"""Adam and AdamW."""

import math
import numbers
import re
from collections.abc import Callable, Iterable
from typing import Any

from graphspan.graph.defaults import get_default_graph
from graphspan.graph.graph import Graph
from graphspan.graph.tensor import Operation
from graphspan.graph.types import dtypes
from graphspan.ops.base.core import emit, group
from graphspan.ops.state import updates
from graphspan.ops.state.variable_ops import AssignMul
from graphspan.ops.variables.variable import Variable
from graphspan.train.optimizers.built_in import BuiltInOptimizer, called, scalar


class AdamOptimizer(BuiltInOptimizer):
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
        value = called(self._hyperparameters[beta])
        return self._scalar_beside(beside, lambda: scalar(value, dtype, beta), f"{beta}_power")

    def _state(self, var: Variable) -> list[Variable]:
        return [*super()._state(var), *self._powers[var.graph].values()]

    def _finish(self, update_ops: list[Operation], name_scope: str) -> Operation:
        graph = get_default_graph()
        decays = []
        for beta, power in self._powers[graph].items():
            with graph.colocate_with(power, ignore_existing=True):
                factor = scalar(self._prepared[beta], power.dtype, beta)
                with graph.control_dependencies(update_ops):
                    decays.append(emit(AssignMul(), power.value(), factor))
        return group(decays, name=name_scope)


class AdamWOptimizer(AdamOptimizer):
    """Adam with decoupled weight decay, with the arithmetic and defaults of `torch.optim.AdamW`.

    Step `t` multiplies the variable by `1 - learning_rate * weight_decay`, and then subtracts
    `learning_rate * m / (1 - beta1**t) / (sqrt(v / (1 - beta2**t)) + epsilon)`. A sparse gradient
    gives what its dense form does.

    `exclude_from_weight_decay` is a function that is true for the variables that do not decay, or
    one or more regular expressions to search their names for, such as `["bias", "norm"]`.
    """

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: Any = 0.9,
        beta2: Any = 0.999,
        epsilon: Any = 1e-8,
        weight_decay: Any = 0.01,
        exclude_from_weight_decay: Callable[[Variable], bool] | str | Iterable[str] = (),
        use_locking: bool = False,
        name: str = "AdamW",
    ) -> None:
        super().__init__(learning_rate, beta1, beta2, epsilon, use_locking, name)
        self._op = updates.ApplyAdamW()
        self._hyperparameters["weight_decay"] = weight_decay
        for role, value in self._hyperparameters.items():
            end = 1 if role.startswith("beta") else math.inf
            if isinstance(value, numbers.Real) and not 0 <= float(value) < end:
                raise ValueError(f"{role} must be in [0, {end}); got {value!r}")
        self._is_excluded = _matcher(exclude_from_weight_decay)

    def _values(self, var: Variable) -> dict[str, Any]:
        return self._prepared | ({"weight_decay": 0.0} if self._is_excluded(var) else {})


def _matcher(given: Any) -> Callable[[Variable], Any]:
    if callable(given):
        return given  # type: ignore[no-any-return]
    texts: Any = [given] if isinstance(given, str | re.Pattern) else given
    try:
        patterns = [re.compile(text) for text in texts]
    except (TypeError, re.error) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(
            "exclude_from_weight_decay must be a function of a variable, or regular expressions; "
            f"got {given!r}: {error}"
        ) from None
    return lambda var: any(pattern.search(var.op.name) for pattern in patterns)

"""The optimizers other than Adam."""

from typing import Any

from graphspan.ops.state import updates
from graphspan.train.optimizers.built_in import BuiltInOptimizer


class GradientDescentOptimizer(BuiltInOptimizer):
    """`variable -= learning_rate * gradient`."""

    def __init__(
        self, learning_rate: Any, use_locking: bool = False, name: str = "GradientDescent"
    ) -> None:
        op = updates.ApplyGradientDescent()
        super().__init__(op, use_locking, name, learning_rate=learning_rate)


class MomentumOptimizer(BuiltInOptimizer):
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


class AdagradOptimizer(BuiltInOptimizer):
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


class RMSPropOptimizer(BuiltInOptimizer):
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


class AdadeltaOptimizer(BuiltInOptimizer):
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


class FtrlOptimizer(BuiltInOptimizer):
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

"""The ops that optimizers apply: one node updates a variable and its slots, in place."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from graphspan.graph.op import (
    Array,
    ArrayModule,
    Cost,
    VariableRef,
    estimated_size,
    register_op,
)
from graphspan.graph.spec import Spec, compatible, format_shape
from graphspan.ops.state import Update, check_dtype, check_shape

# Large variables are updated this many elements at a time, so that each pass finds the last one's
# result in the cache. On 8 million floats that took SGD from 9.1 ms to 6.5, and Adam from 51 to 26.
_TILE_SIZE = 1 << 17


class _Apply(Update):
    """Inputs: the variable, its slots, the `scalars`, and the gradient.

    There is no output, as anyone who held the new value would force the next update to copy.
    """

    scalars: ClassVar[tuple[str, ...]]
    # Array operations for each element.
    passes: ClassVar[int]

    def infer(self, variable: Spec, *others: Spec) -> list[Spec]:
        *rest, gradient = others
        if not variable.dtype.is_floating:
            raise TypeError(f"only floating-point variables can be trained; got {variable}")
        check_dtype(variable, gradient, "gradient")
        check_shape(variable.shape, gradient.shape, "gradient")
        self._check_scalars(rest[self.variable_inputs - 1 :])
        return []

    def _check_scalars(self, values: Sequence[Any]) -> None:
        for role, value in zip(self.scalars, values, strict=True):
            if not compatible(value.shape, ()):
                raise ValueError(f"{role} must be a scalar; got shape {format_shape(value.shape)}")

    def kernel(self, xp: ArrayModule, *inputs: Any) -> tuple[()]:
        variables, gradient = inputs[: self.variable_inputs], inputs[-1]
        scalars = inputs[self.variable_inputs : -1]
        self._check_scalars(scalars)
        factors = self.factors(xp, *scalars)

        def compute(*buffers: Array) -> None:
            for old in buffers[::2]:
                check_shape(old.shape, gradient.shape, "gradient")
            for tile in _tiles(xp, [gradient, *buffers]):
                self.step(xp, factors, *tile)

        _update_together(variables, compute)
        return ()

    def factors(self, xp: ArrayModule, *scalars: Array) -> Sequence[Array]:
        """Compute what all tiles share."""
        return scalars

    def step(self, xp: ArrayModule, factors: Sequence[Array], *arrays: Any, **unused: Any) -> None:
        """Update one tile, given scratch space, the gradient, and `old, out` for each variable."""
        raise NotImplementedError

    def cost(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> Cost:
        size = estimated_size(inputs[0])
        return Cost(
            self.passes * size, (2 * self.variable_inputs + 1) * size * inputs[0].dtype.size
        )


def _update_together(
    variables: Sequence[VariableRef], compute: Callable[..., None], *buffers: Array
) -> None:
    """Call `compute(old, out, old, out, ...)` while all the variables are locked.

    So concurrent steps take turns at a variable and its slots as a whole. The variable always comes
    before its slots, which rules out a deadlock.
    """
    if not variables:
        compute(*buffers)
        return
    variables[0].update(
        lambda old, out: _update_together(variables[1:], compute, *buffers, old, out)
    )


def _tiles(xp: ArrayModule, arrays: list[Array]) -> Iterator[list[Array]]:
    """Yield a scratch array and matching views of `arrays`, until those are covered."""
    size, dtype = arrays[0].size, arrays[0].dtype
    if size <= _TILE_SIZE or xp is not np or not all(a.flags.c_contiguous for a in arrays):
        yield [xp.empty(arrays[0].shape, dtype), *arrays]
        return
    scratch = np.empty(_TILE_SIZE, dtype)
    flat = [array.reshape(-1) for array in arrays]
    for start in range(0, size, _TILE_SIZE):
        yield [scratch[: size - start], *(array[start : start + _TILE_SIZE] for array in flat)]


@register_op("ApplyGradientDescent")
class ApplyGradientDescent(_Apply):
    scalars = ("learning_rate",)
    passes = 2

    def step(self, xp: ArrayModule, factors: Sequence[Array], *arrays: Array) -> None:
        change, gradient, old, out = arrays
        xp.multiply(gradient, factors[0], out=change)
        xp.subtract(old, change, out=out)


@register_op("ApplyMomentum")
class ApplyMomentum(_Apply):
    """Its slot is the velocity."""

    use_nesterov: bool

    variable_inputs = 2
    scalars = ("learning_rate", "momentum")
    passes = 4

    def step(self, xp: ArrayModule, factors: Sequence[Array], *arrays: Array) -> None:
        rate, momentum = factors
        change, gradient, old, out, old_velocity, velocity = arrays
        xp.multiply(old_velocity, momentum, out=velocity)
        velocity += gradient
        if self.use_nesterov:
            xp.multiply(velocity, momentum, out=change)
            change += gradient
            change *= rate
        else:
            xp.multiply(velocity, rate, out=change)
        xp.subtract(old, change, out=out)


@register_op("ApplyAdam")
class ApplyAdam(_Apply):
    """Its slots are the running means of the gradient and of its square."""

    variable_inputs = 3
    scalars = ("beta1_power", "beta2_power", "learning_rate", "beta1", "beta2", "epsilon")
    passes = 12

    def factors(self, xp: ArrayModule, *scalars: Array) -> Sequence[Array]:
        beta1_power, beta2_power, rate, beta1, beta2, epsilon = scalars
        corrected_rate = rate * xp.sqrt(1 - beta2_power) / (1 - beta1_power)
        return corrected_rate.astype(rate.dtype), 1 - beta1, 1 - beta2, epsilon

    def step(self, xp: ArrayModule, factors: Sequence[Array], *arrays: Array) -> None:
        rate, mean_weight, square_weight, epsilon = factors
        change, gradient, old, out, old_mean, mean, old_square, square = arrays
        xp.subtract(gradient, old_mean, out=change)
        change *= mean_weight
        xp.add(old_mean, change, out=mean)
        xp.square(gradient, out=change)
        change -= old_square
        change *= square_weight
        xp.add(old_square, change, out=square)
        xp.sqrt(square, out=change)
        change += epsilon
        xp.divide(mean, change, out=change)
        change *= rate
        xp.subtract(old, change, out=out)

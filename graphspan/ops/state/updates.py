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
from graphspan.graph.types.dtypes import as_dtype
from graphspan.graph.types.spec import Spec, compatible, format_shape
from graphspan.ops.array.casting import fine_dtype
from graphspan.ops.state.variable_ops import Update, check_dtype, check_shape
from graphspan.sharding.rules import Rule, Specs, numbered

# Large variables are updated this many elements at a time, so that each pass finds the last one's
# result in the cache.
_TILE_SIZE = 1 << 17

# Does what `Apply.sweep` does.
Sweep = Callable[..., None]


class Apply(Update):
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
        self.check_scalars(rest[self.variable_inputs - 1 :])
        return []

    def check_scalars(self, values: Sequence[Any]) -> None:
        """Raises ValueError."""
        for role, value in zip(self.scalars, values, strict=True):
            if not compatible(value.shape, ()):
                raise ValueError(f"{role} must be a scalar; got shape {format_shape(value.shape)}")

    def kernel(self, xp: ArrayModule, *inputs: Any, sweep: Sweep | None = None) -> tuple[()]:
        """A worker may give a faster `sweep`."""
        variables, gradient = inputs[: self.variable_inputs], inputs[-1]
        scalars = inputs[self.variable_inputs : -1]
        self.check_scalars(scalars)
        factors = self.factors(xp, *scalars)

        def compute(*buffers: Array) -> None:
            for old in buffers[::2]:
                check_shape(old.shape, gradient.shape, "gradient")
            (sweep or self.sweep)(xp, factors, gradient, *buffers)

        update_together(variables, compute)
        return ()

    def factors(self, xp: ArrayModule, *scalars: Array) -> Sequence[Array]:
        """Compute what all tiles share."""
        return scalars

    def sweep(
        self, xp: ArrayModule, factors: Sequence[Array], gradient: Array, *buffers: Array
    ) -> None:
        """Update all of each variable, given its `old, out`. The gradient may be a scalar."""
        if gradient.ndim:
            for scratch, part, *tile in _tiles(xp, [gradient, *buffers]):
                self.step(xp, factors, scratch, finer(part), *tile)
        else:
            for scratch, *tile in _tiles(xp, list(buffers)):
                self.step(xp, factors, scratch, finer(gradient), *tile)

    def step(self, xp: ArrayModule, factors: Sequence[Array], *arrays: Any, **unused: Any) -> None:
        """Update one tile, given scratch space, the gradient, and `old, out` for each variable.

        A worker also runs this on symbols, to make a loop of it, so it must not look at values.
        """
        raise NotImplementedError

    def cost(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> Cost:
        size = estimated_size(inputs[0])
        return Cost(
            self.passes * size, (2 * self.variable_inputs + 1) * size * inputs[0].dtype.size
        )

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        return Rule([*map(numbered, inputs[:-1]), numbered(inputs[0])], [])


def update_together(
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
        lambda old, out: update_together(variables[1:], compute, *buffers, old, out)
    )


def _fine(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return fine_dtype(as_dtype(dtype)).numpy


def finer(gradient: Array) -> Array:
    """A gradient in the dtype of the slots, in which a step is worked out."""
    return gradient.astype(_fine(gradient.dtype), copy=False)


def _tiles(xp: ArrayModule, arrays: list[Array]) -> Iterator[list[Array]]:
    """Yield a scratch array and matching views of `arrays`, until those are covered."""
    size, dtype = arrays[0].size, _fine(arrays[0].dtype)
    if size <= _TILE_SIZE or xp is not np or not all(a.flags.c_contiguous for a in arrays):
        yield [xp.empty(arrays[0].shape, dtype), *arrays]
        return
    scratch = np.empty(_TILE_SIZE, dtype)
    flat = [array.reshape(-1) for array in arrays]
    for start in range(0, size, _TILE_SIZE):
        yield [scratch[: size - start], *(array[start : start + _TILE_SIZE] for array in flat)]


@register_op("ApplyGradientDescent")
class ApplyGradientDescent(Apply):
    scalars = ("learning_rate",)
    passes = 2

    def step(self, xp: ArrayModule, factors: Sequence[Array], *arrays: Array) -> None:
        change, gradient, old, out = arrays
        xp.multiply(gradient, factors[0], out=change)
        xp.subtract(old, change, out=out)


@register_op("ApplyMomentum")
class ApplyMomentum(Apply):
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
class ApplyAdam(Apply):
    """Its slots are the running means of the gradient and of its square."""

    variable_inputs = 3
    scalars: ClassVar[tuple[str, ...]] = (
        *("beta1_power", "beta2_power"),
        *("learning_rate", "beta1", "beta2", "epsilon"),
    )
    passes = 12

    def factors(self, xp: ArrayModule, *scalars: Array) -> Sequence[Array]:
        beta1_power, beta2_power, rate, beta1, beta2, epsilon = scalars
        corrected_rate = rate * xp.sqrt(1 - beta2_power) / (1 - beta1_power)
        return corrected_rate.astype(rate.dtype), 1 - beta1, 1 - beta2, epsilon

    def step(self, xp: ArrayModule, factors: Sequence[Array], *arrays: Array) -> None:
        rate, mean_weight, square_weight, epsilon, *kept = factors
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
        xp.subtract(old * kept[0] if kept else old, change, out=out)


@register_op("gs.ApplyAdamW")
class ApplyAdamW(ApplyAdam):
    """Adds `epsilon` after the bias is corrected. Its last factor is what the decay leaves."""

    scalars = (*ApplyAdam.scalars, "weight_decay")
    passes = 13

    def factors(self, xp: ArrayModule, *scalars: Array) -> Sequence[Array]:
        _, beta2_power, rate, *_, decay = scalars
        *others, epsilon = super().factors(xp, *scalars[:-1])
        return *others, (epsilon * xp.sqrt(1 - beta2_power)).astype(rate.dtype), 1 - rate * decay


@register_op("ApplyAdagrad")
class ApplyAdagrad(Apply):
    """Its slot is the sum of the squared gradients."""

    variable_inputs = 2
    scalars = ("learning_rate",)
    passes = 6

    def step(self, xp: ArrayModule, factors: Sequence[Array], *arrays: Array) -> None:
        change, gradient, old, out, old_total, total = arrays
        xp.square(gradient, out=change)
        xp.add(old_total, change, out=total)
        xp.sqrt(total, out=change)
        xp.divide(gradient, change, out=change)
        change *= factors[0]
        xp.subtract(old, change, out=out)


def _follow(xp: ArrayModule, target: Array, decay: Array, old: Array, out: Array) -> None:
    """Move a running mean towards `target`, which is used up."""
    target -= old
    target *= 1 - decay
    xp.add(old, target, out=out)


@register_op("ApplyRMSProp")
class ApplyRMSProp(Apply):
    """Its slots are the running mean of the squared gradient, and the last step."""

    variable_inputs = 3
    scalars = ("learning_rate", "decay", "momentum", "epsilon")
    passes = 11

    def step(self, xp: ArrayModule, factors: Sequence[Array], *arrays: Array) -> None:
        rate, decay, momentum, epsilon = factors
        change, gradient, old, out, old_square, square, *means, old_velocity, velocity = arrays
        _follow(xp, xp.square(gradient, out=change), decay, old_square, square)
        if means:
            change[...] = gradient
            _follow(xp, change, decay, *means)
            xp.subtract(square, xp.square(means[1], out=change), out=change)
            change += epsilon
        else:
            xp.add(square, epsilon, out=change)
        xp.divide(gradient, xp.sqrt(change, out=change), out=change)
        change *= rate
        xp.multiply(old_velocity, momentum, out=velocity)
        velocity += change
        xp.subtract(old, velocity, out=out)


@register_op("ApplyCenteredRMSProp")
class ApplyCenteredRMSProp(ApplyRMSProp):
    """Between those it has the running mean of the gradient."""

    variable_inputs = 4
    passes = 17


@register_op("ApplyAdadelta")
class ApplyAdadelta(Apply):
    """Its slots are the running means of the squared gradient and of the squared step."""

    variable_inputs = 3
    scalars = ("learning_rate", "rho", "epsilon")
    passes = 15

    def step(self, xp: ArrayModule, factors: Sequence[Array], *arrays: Array) -> None:
        rate, rho, epsilon = factors
        change, gradient, old, out, old_square, square, old_steps, steps = arrays
        _follow(xp, xp.square(gradient, out=change), rho, old_square, square)
        step = xp.sqrt(old_steps + epsilon) / xp.sqrt(square + epsilon) * gradient
        _follow(xp, xp.square(step, out=change), rho, old_steps, steps)
        xp.subtract(old, step * rate, out=out)


@register_op("ApplyFtrl")
class ApplyFtrl(Apply):
    """Its slots are the sum of the squared gradients, and the linear term."""

    variable_inputs = 3
    scalars = ("learning_rate", "learning_rate_power", "l1", "l2", "l2_shrinkage", "beta")
    passes = 20

    def step(self, xp: ArrayModule, factors: Sequence[Array], *arrays: Array) -> None:
        rate, power, l1, l2, shrinkage, beta = factors
        _, gradient, old, out, old_total, total, old_linear, linear = arrays
        before = old_total**-power
        xp.add(old_total, gradient * gradient, out=total)
        after = total**-power
        pull = gradient + 2 * shrinkage * old - (after - before) / rate * old
        xp.add(old_linear, pull, out=linear)
        excess = xp.clip(linear, -l1, l1) - linear
        out[...] = xp.where(excess == 0, 0, excess / ((after + beta) / rate + 2 * l2))


@register_op("ApplyMovingAverage")
class ApplyMovingAverage(Apply):
    """In place of a gradient it takes the value to move towards."""

    scalars = ("decay",)
    passes = 3

    def step(self, xp: ArrayModule, factors: Sequence[Array], *arrays: Array) -> None:
        change, value, old, out = arrays
        change[...] = value
        _follow(xp, change, factors[0], old, out)


@register_op("ApplyDebiasedAverage")
class ApplyDebiasedAverage(Apply):
    """Its slots are the plain average, which starts at zero, and the scalar count of updates."""

    variable_inputs = 3
    scalars = ("decay",)
    passes = 4

    def kernel(self, xp: ArrayModule, *inputs: Any, sweep: Sweep | None = None) -> tuple[()]:
        *variables, decay, value = inputs
        self.check_scalars([decay])

        def compute(*buffers: Array) -> None:
            _, out, old_biased, biased, old_count, count = buffers
            check_shape(out.shape, value.shape, "value")
            _follow(xp, value.astype(biased.dtype), decay, old_biased, biased)
            xp.add(old_count, 1, out=count)
            xp.divide(biased, 1 - decay**count, out=out)

        update_together(variables, compute)
        return ()

"""Learning rates that change as the global step grows.

Each function returns a scalar tensor, in the dtype of `learning_rate`, that an optimizer can take.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from graphspan.graph.defaults import name_scope
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.ops.array.casting import cast, narrow, wide_dtype
from graphspan.ops.base.core import convert_to_tensor, identity, is_tensor
from graphspan.ops.base.rules import FLOAT, check_kind
from graphspan.ops.math.elementwise.arithmetic import ceil, floor, maximum, minimum
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.math.elementwise.transcendental import cos, exp, log


@contextlib.contextmanager
def _operands(
    name: str | None, default_name: str, rate: Any, step: Any, steps: Any, *others: Any
) -> Iterator[tuple[Callable[[Tensor], Tensor], list[Tensor]]]:
    """Open the name scope. Yield what gives the result its name and dtype, and the operands.

    Those are at least float32, since float16 cannot count steps.
    """
    if step is None:
        raise ValueError(f"global_step is required for {default_name}")
    if not is_tensor(steps) and not steps > 0:
        raise ValueError(f"{default_name} needs a positive number of decay steps; got {steps!r}")
    with name_scope(name, default_name, [rate, step, steps, *others]) as scope:
        rate = convert_to_tensor(float(rate) if type(rate) is int else rate, name="learning_rate")
        dtype = check_kind(FLOAT, rate.dtype, "learning_rate")
        wide = wide_dtype(dtype)
        given = [rate, *(convert_to_tensor(x, dtype_hint=wide) for x in (step, steps, *others))]
        yield (
            lambda result: narrow(lambda name: identity(result, name), dtype, scope),
            [cast(x, wide) for x in given],
        )


def _periods(step: Tensor, steps: Tensor, staircase: bool) -> Tensor:
    return floor(step / steps) if staircase else step / steps


def exponential_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    decay_rate: Any,
    staircase: bool = False,
    name: str | None = None,
) -> Tensor:
    """`learning_rate * decay_rate ** (global_step / decay_steps)`.

    With `staircase` the quotient is rounded down.
    """
    given = learning_rate, global_step, decay_steps, decay_rate
    with _operands(name, "ExponentialDecay", *given) as (finish, (rate, step, steps, decay)):
        return finish(rate * decay ** _periods(step, steps, staircase))


def natural_exp_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    decay_rate: Any,
    staircase: bool = False,
    name: str | None = None,
) -> Tensor:
    """`learning_rate * exp(-decay_rate * global_step / decay_steps)`. See `exponential_decay`."""
    given = learning_rate, global_step, decay_steps, decay_rate
    with _operands(name, "NaturalExpDecay", *given) as (finish, (rate, step, steps, decay)):
        return finish(rate * exp(-decay * _periods(step, steps, staircase)))


def inverse_time_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    decay_rate: Any,
    staircase: bool = False,
    name: str | None = None,
) -> Tensor:
    """`learning_rate / (1 + decay_rate * global_step / decay_steps)`. See `exponential_decay`."""
    given = learning_rate, global_step, decay_steps, decay_rate
    with _operands(name, "InverseTimeDecay", *given) as (finish, (rate, step, steps, decay)):
        return finish(rate / (1 + decay * _periods(step, steps, staircase)))


def polynomial_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    end_learning_rate: Any = 0.0001,
    power: Any = 1.0,
    cycle: bool = False,
    name: str | None = None,
) -> Tensor:
    """Falls to `end_learning_rate` as `(1 - global_step / decay_steps) ** power`, and stays there.

    With `cycle`, `decay_steps` grows instead to its first multiple that reaches the step.
    """
    given = learning_rate, global_step, decay_steps, end_learning_rate, power
    with _operands(name, "PolynomialDecay", *given) as (finish, (rate, step, steps, end, exponent)):
        if cycle:
            steps = steps * maximum(ceil(step / steps), 1)
        return finish((rate - end) * (1 - minimum(step, steps) / steps) ** exponent + end)


def cosine_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    alpha: Any = 0.0,
    name: str | None = None,
) -> Tensor:
    """Falls along half a cosine to `alpha * learning_rate` in `decay_steps`, and stays there."""
    given = learning_rate, global_step, decay_steps, alpha
    with _operands(name, "CosineDecay", *given) as (finish, (rate, step, steps, least)):
        wave = _half_cosine(minimum(step, steps) / steps)
        return finish(rate * ((1 - least) * wave + least))


def cosine_decay_restarts(
    learning_rate: Any,
    global_step: Any,
    first_decay_steps: Any,
    t_mul: Any = 2.0,
    m_mul: Any = 1.0,
    alpha: Any = 0.0,
    name: str | None = None,
) -> Tensor:
    """`cosine_decay` over and over, each time `t_mul` times as long and `m_mul` times as high."""
    given = learning_rate, global_step, first_decay_steps, t_mul, m_mul, alpha
    with _operands(name, "SGDRDecay", *given) as (finish, operands):
        rate, step, steps, longer, higher, least = operands
        done = step / steps
        steady = (longer >= 1) & (longer <= 1)
        # Period `n` starts at `(1 - t_mul**n) / (1 - t_mul)` first periods.
        period = floor(where_v2(steady, done, log(1 - done * (1 - longer)) / log(longer)))
        start = where_v2(steady, period, (1 - longer**period) / (1 - longer))
        wave = higher**period * _half_cosine((done - start) / longer**period)
        return finish(rate * ((1 - least) * wave + least))


def _half_cosine(fraction: Tensor) -> Tensor:
    return 0.5 * (1 + cos(math.pi * fraction))


def linear_warmup(
    learning_rate: Any, global_step: Any, warmup_steps: Any, name: str | None = None
) -> Tensor:
    """Rises in a line from 0 to `learning_rate` in `warmup_steps`, and is `learning_rate` after.

    That may be a schedule: a function that takes the number of steps since the warm-up, such as
    `lambda step: cosine_decay(0.001, step, 900)`. The line then rises to its first value.
    """
    if global_step is None:
        raise ValueError("global_step is required for LinearWarmup")
    if not is_tensor(warmup_steps) and not warmup_steps >= 0:
        raise ValueError(f"warmup_steps cannot be negative; got {warmup_steps!r}")
    with name_scope(name, "LinearWarmup", [global_step, warmup_steps]) as scope:
        step = convert_to_tensor(global_step, name="global_step")
        steps = cast(convert_to_tensor(warmup_steps, dtype_hint=step.dtype), step.dtype)
        if callable(learning_rate):
            learning_rate = learning_rate(maximum(step - steps, 0))
        with _operands(scope, "LinearWarmup", learning_rate, step, steps) as (finish, operands):
            rate, done, length = operands
            return finish(rate * where_v2(done < length, done / maximum(length, 1), 1))


def piecewise_constant(
    x: Any, boundaries: Sequence[Any], values: Sequence[Any], name: str | None = None
) -> Tensor:
    """`values[0]` while `x <= boundaries[0]`, then `values[1]` up to the next one, and so on."""
    if len(values) != len(boundaries) + 1:
        raise ValueError(
            f"there must be one value more than boundaries; got {len(values)} and {len(boundaries)}"
        )
    with name_scope(name, "PiecewiseConstant", [x, boundaries, values]) as scope:
        step = convert_to_tensor(x, name="x")
        levels = [convert_to_tensor(value) for value in values]
        if len({level.dtype for level in levels}) > 1:
            raise ValueError(
                f"the values must have one dtype; got {[v.dtype.name for v in levels]}"
            )
        result = levels[-1]
        for boundary, level in zip(boundaries[::-1], levels[-2::-1], strict=True):
            limit = convert_to_tensor(boundary, dtype_hint=step.dtype)
            if (limit.dtype, step.dtype) == (dtypes.int32, dtypes.int64):
                limit = cast(limit, dtypes.int64)
            if limit.dtype is not step.dtype:
                raise ValueError(f"x is {step.dtype.name}, but a boundary is {limit.dtype.name}")
            result = where_v2(step <= limit, level, result)
        return identity(result, scope)


piecewise_constant_decay = piecewise_constant

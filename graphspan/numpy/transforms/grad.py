"""`grad` and `value_and_grad`."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphspan._bfloat16 import kind_of
from graphspan.autodiff.backprop import gradients
from graphspan.graph import nest
from graphspan.graph.tensor import Tensor
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.operands import as_array
from graphspan.numpy.deferred.programs import Lowering
from graphspan.numpy.deferred.recording import record
from graphspan.numpy.deferred.traces import Trace, restoring, values_of, working_in
from graphspan.numpy.deferred.values import Kind, Origin, Primitive, Value
from graphspan.numpy.transforms.calls import (
    TRACEABLE,
    Called,
    Form,
    Traced,
    argument,
    session_among,
)
from graphspan.ops.base.core import convert_to_tensor, identity
from graphspan.session.session import Session


class _GradTrace(Trace):
    """It marks the values that have a gradient, so that none leaves the function unnoticed."""

    def __init__(self, session: Session | None) -> None:
        super().__init__("grad", session)
        self.outer = {}

    def add_input(self, kind: Kind, outer: Value | None = None) -> Value:
        value = super().add_input(kind, outer)
        if not self.captured or (outer is not None and outer.has_gradient):
            value.facts = {"has_gradient": True}
        return value

    def add(
        self, primitive: Primitive, inputs: Sequence[Value], origin: Origin, kinds: Sequence[Kind]
    ) -> list[Value]:
        results = super().add(primitive, inputs, origin, kinds)
        if any(value.has_gradient for value in inputs):
            for result in results:
                result.facts = {"has_gradient": True} if kind_of(result.kind[0]) in "fc" else None
        return results


@dataclasses.dataclass(frozen=True)
class _Differentiated(Called):
    """The program's outputs but the last, and then that one's gradient for its first inputs."""

    count: int

    @functools.cached_property
    def weight(self) -> int:  # type: ignore[override]
        return 3 * self.program.weight + 1

    def __call__(self, lowering: Lowering, *inputs: Tensor) -> Sequence[Tensor]:
        # An argument may also be captured, or be given twice.
        xs = [lowering.alike(identity(x), x) for x in inputs[: self.count]]
        *outputs, y = lowering.replay(self.program, [*xs, *inputs[self.count :]])
        slopes = list(map(convert_to_tensor, gradients(y, xs, unconnected_gradients="zero")))
        for x, slope in zip(xs, slopes, strict=True):
            slope.set_shape(x.shape)
        return [*outputs, *slopes]


def value_and_grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """Like `grad`, but the new function returns what `fun` returns, and then the gradient."""
    if not callable(fun):
        raise TypeError(f"grad needs a function; got {fun!r}")
    numbers = [argnums] if isinstance(argnums, int) else list(argnums)

    @restoring
    @functools.wraps(fun)
    def differentiated(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        if not all(-len(args) <= number < len(args) for number in numbers):
            raise TypeError(
                f"argnums is {argnums}, but the call has {len(args)} positional arguments"
            )
        if len({number % len(args) for number in numbers}) < len(numbers):
            raise ValueError(f"argnums names an argument twice: {argnums}")
        chosen = [args[number] for number in numbers]
        losses = []

        def call(*arrays: Array) -> Any:
            given = list(args)
            for number, value in zip(numbers, nest.pack_as(chosen, arrays), strict=True):
                given[number] = value
            result = fun(*given, **kwargs)
            loss = _checked_loss(result, has_aux)
            losses.append(loss._read())
            return (loss, result[1]) if has_aux else loss

        with working_in(session := session_among(nest.flatten([args, kwargs]))):
            arrays = [_checked_argument(leaf) for leaf in nest.flatten(chosen)]
            values = [array._read() for array in arrays]
            trace = _GradTrace(session)
            traced = Traced(trace, call, [*map(Form.of, arrays)], values)
            if traced.has_aliases(arrays):
                raise ValueError(
                    "the function writes to an Array that it also has under another name, so its "
                    "gradient is not defined; pass a copy"
                )
            build = _Differentiated(trace.program([*traced.outputs, *losses]), len(arrays))
            results = record((build, ()), (*values, *values_of(trace.captured)))
            count = len(traced.outputs)
            slopes = nest.pack_as(chosen, [Array._of(value) for value in results[count:]])
            result = traced.finish(arrays, results[:count])
        return result, slopes[0] if isinstance(argnums, int) else tuple(slopes)

    return differentiated


def grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Return a function that gives the gradient of `fun`, which returns a real scalar.

    The gradient is for the argument at `argnums`, and nests as that does; for a sequence of
    `argnums` it is a tuple. With `has_aux`, `fun` returns the scalar and anything else, and the new
    function returns the gradient and that. For a complex argument it is the direction of steepest
    ascent. Outside `jit`, `fun` may look at its data, as with `if`.
    """
    both = value_and_grad(fun, argnums, has_aux)

    @functools.wraps(fun)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        result, slopes = both(*args, **kwargs)
        return (slopes, result[1]) if has_aux else slopes

    return gradient


def _checked_argument(leaf: Any) -> Array:
    array = argument(leaf) if isinstance(leaf, TRACEABLE) else None
    if array is None or kind_of(array.dtype) not in "fc":
        given = type(leaf).__name__ if array is None else array.dtype
        raise TypeError(f"grad needs floating-point or complex arguments; got {given}")
    if isinstance(leaf, np.ndarray):
        array._is_writeable = False  # It is a copy, so a write would be lost.
    return array


def _checked_loss(result: Any, has_aux: bool) -> Array:
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise TypeError("with has_aux, the function must return a scalar and one more value")
    loss = result[0] if has_aux else result
    array = as_array(loss) if isinstance(loss, TRACEABLE) else None
    if array is None or array.shape or kind_of(array.dtype) != "f":
        given = type(loss).__name__ if array is None else f"{array.dtype}{list(array.shape)}"
        raise TypeError(
            f"grad needs a function that returns a real scalar, such as a sum; got {given}"
        )
    return array

"""Metrics that accumulate over steps, as in `tf.metrics`.

Each returns its value and a tensor that adds one batch and gives the new value. The totals are
local variables, so `local_variables_initializer` starts and resets them. `weights` broadcast
against the values, and both results join the collections that are named.
"""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from graphspan._absent import explainer
from graphspan.graph.defaults import GraphKeys, add_to_collections
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import cast, widen
from graphspan.ops.array.creation import ones_like
from graphspan.ops.array.matching import same_shape
from graphspan.ops.base.core import convert_to_tensor
from graphspan.ops.math.elementwise import arithmetic
from graphspan.ops.math.elementwise.logic import equal
from graphspan.ops.math.elementwise.no_nan import div_no_nan
from graphspan.ops.math.reductions import reduce_sum
from graphspan.ops.variables.variable import Variable
from graphspan.ops.variables.variable_scope import variable_scope

__all__ = ["accuracy", "mean", "mean_absolute_error", "mean_squared_error"]

_COLLECTIONS = (GraphKeys.LOCAL_VARIABLES, GraphKeys.METRIC_VARIABLES)
_Keys = Iterable[str] | None


def mean(
    values: Any,
    weights: Any = None,
    metrics_collections: _Keys = None,
    updates_collections: _Keys = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """The weighted mean of all values so far, or 0 before the first."""
    with variable_scope(name, "mean", [values, weights]):
        x = cast(values, dtypes.float32)
        if weights is None:
            batch = reduce_sum(x), cast(shapes.size(x), dtypes.float32)
        else:
            x, weights = _aligned(x, cast(weights, dtypes.float32))
            batch = reduce_sum(x * weights), reduce_sum(ones_like(x) * weights)
        total, count = (
            Variable(0.0, False, _COLLECTIONS, name=label) for label in ("total", "count")
        )
        value = div_no_nan(total, count, "value")
        update = div_no_nan(total.assign_add(batch[0]), count.assign_add(batch[1]), "update_op")
    add_to_collections(metrics_collections or (), value)
    add_to_collections(updates_collections or (), update)
    return value, update


def _aligned(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Drop a last axis of length 1 that only one of the two has."""
    if a.spec.rank and b.spec.rank and abs(a.spec.rank - b.spec.rank) == 1:
        longer = a if a.spec.rank > b.spec.rank else b
        if (longer.spec.shape or ())[-1] in (1, None):
            return (shapes.squeeze(a, -1), b) if longer is a else (a, shapes.squeeze(b, -1))
    return a, b


def _mean_of(
    kind: str, compare: Callable[[Tensor, Tensor], Tensor], doc: str
) -> Callable[..., tuple[Tensor, Tensor]]:
    def metric(
        labels: Any,
        predictions: Any,
        weights: Any = None,
        metrics_collections: _Keys = None,
        updates_collections: _Keys = None,
        name: str | None = None,
    ) -> tuple[Tensor, Tensor]:
        true, guessed = _aligned(convert_to_tensor(labels), convert_to_tensor(predictions))
        if not true.shape.is_compatible_with(guessed.shape):
            raise ValueError(f"labels {true.spec} and predictions {guessed.spec} differ in shape")
        true = same_shape("labels and predictions", true, guessed)
        values = compare(widen(true), widen(guessed))
        return mean(values, weights, metrics_collections, updates_collections, name or kind)

    metric.__name__ = metric.__qualname__ = kind
    metric.__doc__ = doc
    return metric


accuracy = _mean_of(
    "accuracy",
    lambda true, guessed: equal(true, cast(guessed, true.dtype)),
    "The share of predictions that equal their labels.",
)
mean_absolute_error = _mean_of(
    "mean_absolute_error",
    lambda true, guessed: arithmetic.abs(true - guessed),
    "The mean distance of predictions from their labels.",
)
mean_squared_error = _mean_of(
    "mean_squared_error",
    arithmetic.squared_difference,
    "The mean squared distance of predictions from their labels.",
)

if not TYPE_CHECKING:
    __getattr__ = explainer(__name__)

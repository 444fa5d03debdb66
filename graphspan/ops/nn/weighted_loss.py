"""Weighting and reducing a loss, and the collections that hold the losses of a graph."""

from typing import Any

from graphspan.graph.defaults import (
    GraphKeys,
    control_dependencies,
    get_collection,
    graph_of,
    name_scope,
)
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import format_shape
from graphspan.ops.array.broadcast import broadcast_to
from graphspan.ops.array.casting import cast
from graphspan.ops.array.shapes import rank, shape, shape_of, size
from graphspan.ops.base.core import constant, convert_to_tensor, identity
from graphspan.ops.control.checks import Assert
from graphspan.ops.math.elementwise.arithmetic import add_n
from graphspan.ops.math.elementwise.logic import equal, not_equal
from graphspan.ops.math.elementwise.no_nan import div_no_nan
from graphspan.ops.math.reductions import reduce_sum


class Reduction:
    """How the weighted losses become one number. All but NONE and SUM divide their sum.

    MEAN divides by the sum of the weights, SUM_OVER_BATCH_SIZE by the number of losses, and
    SUM_BY_NONZERO_WEIGHTS by the number whose weight is not 0. A divisor of 0 gives 0.
    """

    NONE = "none"
    SUM = "weighted_sum"
    MEAN = "weighted_mean"
    SUM_OVER_BATCH_SIZE = "weighted_sum_over_batch_size"
    SUM_BY_NONZERO_WEIGHTS = SUM_OVER_NONZERO_WEIGHTS = "weighted_sum_by_nonzero_weights"

    @classmethod
    def all(cls) -> tuple[str, ...]:
        """The value of each of the six names."""
        return tuple(value for name, value in vars(Reduction).items() if name.isupper())

    @classmethod
    def validate(cls, key: Any) -> None:
        """Raise ValueError unless `key` is a reduction."""
        if key not in cls.all():
            raise ValueError(f"reduction must be one of losses.Reduction; got {key!r}")


def compute_weighted_loss(
    losses: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: Any = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    """`losses * weights`, reduced in float32, and added to `loss_collection` unless that is None.

    `weights` is a scalar, or has the rank of `losses` and broadcasts to its shape.
    """
    Reduction.validate(reduction)
    with name_scope(scope, "weighted_loss", [losses, weights]):
        given = convert_to_tensor(losses, name="losses")
        values = cast(given, dtypes.float32)
        weights = _fit_weights(cast(weights, dtypes.float32), values)
        loss = identity(cast(_reduce(values, weights, reduction), given.dtype), "value")
        add_loss(loss, loss_collection)
        return loss


def _fit_weights(weights: Tensor, values: Tensor) -> Tensor:
    """Return the weights as a scalar, or else with one for each value."""
    if weights.spec.rank == 0:
        return weights
    rule = "weights must be a scalar or have the rank of the losses"
    checks = []
    if weights.spec.rank is None or values.spec.rank is None:
        fits = equal(rank(weights), 0) | equal(rank(weights), rank(values))
        checks.append(Assert(fits, [f"{rule}; got shapes", shape(weights), shape(values)], -1))
    elif weights.spec.rank != values.spec.rank:
        shapes = " and ".join(format_shape(x.spec.shape) for x in (weights, values))
        raise ValueError(f"{rule}; got shapes {shapes}")
    with control_dependencies(checks):
        return broadcast_to(weights, shape_of(values))


def _reduce(values: Tensor, weights: Tensor, reduction: str) -> Tensor:
    if reduction == Reduction.NONE:
        return values * weights
    total = reduce_sum(values * weights)
    if reduction == Reduction.SUM:
        return total
    count = cast(size(values), dtypes.float32)
    if reduction == Reduction.SUM_OVER_BATCH_SIZE:
        return div_no_nan(total, count)
    shares = weights if reduction == Reduction.MEAN else cast(not_equal(weights, 0), total.dtype)
    return div_no_nan(total, shares * count if weights.spec.rank == 0 else reduce_sum(shares))


def add_loss(loss: Any, loss_collection: Any = GraphKeys.LOSSES) -> None:
    """Add a loss of your own to the collection, unless that is None."""
    if loss_collection:
        graph_of([loss]).add_to_collection(loss_collection, loss)


def get_losses(scope: str | None = None, loss_collection: Any = GraphKeys.LOSSES) -> list[Tensor]:
    """The losses in the collection; with `scope`, those whose name starts with it."""
    return get_collection(loss_collection, scope)


def get_regularization_losses(scope: str | None = None) -> list[Tensor]:
    """What the regularizers of variables returned."""
    return get_collection(GraphKeys.REGULARIZATION_LOSSES, scope)


def get_regularization_loss(
    scope: str | None = None, name: str = "total_regularization_loss"
) -> Tensor:
    """The sum of the regularization losses, or 0 if there are none."""
    losses = get_regularization_losses(scope)
    return add_n(losses, name) if losses else constant(0.0)


def get_total_loss(
    add_regularization_losses: bool = True, name: str = "total_loss", scope: str | None = None
) -> Tensor:
    """The sum of the losses, by default with the regularization losses. ValueError if none."""
    losses = get_losses(scope)
    if add_regularization_losses:
        losses += get_regularization_losses(scope)
    if not losses:
        raise ValueError("there is no loss to sum; make one with losses.*, or call add_loss first")
    return add_n(losses, name)

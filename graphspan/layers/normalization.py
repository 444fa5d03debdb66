"""Batch normalisation, with its moving averages."""

from typing import Any

import numpy as np

from graphspan import nn
from graphspan.graph.defaults import GraphKeys, add_to_collection
from graphspan.graph.tensor import Tensor
from graphspan.layers.common import Weight, by_mode, known_length, layer_scope
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import cast, widen
from graphspan.ops.base.core import convert_to_tensor, identity, is_tensor
from graphspan.ops.base.rules import normalize_axes
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.nn.normalization import unbiased
from graphspan.ops.state.variable_ops import assign_sub


def batch_normalization(
    inputs: Any,
    axis: Any = -1,
    momentum: Any = 0.99,
    epsilon: float = 1e-3,
    center: bool = True,
    scale: bool = True,
    beta_initializer: Any = "zeros",
    gamma_initializer: Any = "ones",
    moving_mean_initializer: Any = "zeros",
    moving_variance_initializer: Any = "ones",
    beta_regularizer: Any = None,
    gamma_regularizer: Any = None,
    beta_constraint: Any = None,
    gamma_constraint: Any = None,
    training: Any = False,
    trainable: bool = True,
    name: Any = None,
    reuse: Any = None,
    renorm: bool = False,
    *,
    fused: bool | None = None,
) -> Tensor:
    """Give each feature along `axis` the mean `beta` and the deviation `gamma`.

    While `training`, which is a bool or a tensor, it goes by the batch's moments, and otherwise by
    `moving_mean` and `moving_variance`. Those change only when `GraphKeys.UPDATE_OPS` are run. For
    images the latter averages the unbiased variance, unless `fused` is False.
    """
    if renorm:
        raise ValueError("batch renormalisation is not supported; leave out renorm")
    with layer_scope(name, "batch_normalization", reuse, inputs):
        given = convert_to_tensor(inputs, name="inputs")
        x = widen(given)
        known = {each: known_length(x, each) for each in np.ravel(axis).tolist()}
        rank = x.spec.rank or 0
        kept = dict(zip(normalize_axes(known, rank), known.values(), strict=True))
        spread = [kept.get(each, 1) for each in range(rank)]
        shape = list(kept.values()) if len(kept) == 1 else spread

        def variable(label: str, learnt: bool, *weight: Any) -> Any:
            return Weight(*weight).make(label, shape, x.dtype, learnt and trainable)

        gamma = beta = None
        if scale:
            gamma = variable("gamma", True, gamma_initializer, gamma_regularizer, gamma_constraint)
        if center:
            beta = variable("beta", True, beta_initializer, beta_regularizer, beta_constraint)
        averages = [
            variable("moving_mean", False, moving_mean_initializer),
            variable("moving_variance", False, moving_variance_initializer),
        ]
        reduced = [each for each in range(rank) if each not in kept]
        mean, variance = by_mode(
            training,
            lambda: list(nn.moments(x, reduced, keepdims=len(kept) > 1)),
            lambda: [identity(average) for average in averages],
        )
        if trainable and (is_tensor(training) or training):
            corrected = fused is not False and rank == 4 and list(kept) in ([1], [3])
            targets = mean, unbiased(variance, x) if corrected else variance
            for average, target in zip(averages, targets, strict=True):
                _add_update(average, target, momentum, training)
        vectors = [mean, variance, beta, gamma]
        if list(kept) != [rank - 1]:
            vectors = [v if v is None else shapes.reshape(v, spread) for v in vectors]
        mean, variance, beta, gamma = vectors
        return cast(nn.batch_normalization(x, mean, variance, beta, gamma, epsilon), given.dtype)


def _add_update(average: Any, target: Tensor, momentum: Any, training: Any) -> None:
    change = (average - target) * (1 - momentum)
    change = where_v2(training, change, 0) if is_tensor(training) else change
    add_to_collection(GraphKeys.UPDATE_OPS, assign_sub(average, change, name="AssignMovingAvg").op)

"""Layers without variables."""

import math
from collections.abc import Callable
from typing import Any

from graphspan import nn
from graphspan.graph.defaults import name_scope
from graphspan.graph.tensor import Tensor
from graphspan.layers.common import by_mode, window_options
from graphspan.ops.array import shapes
from graphspan.ops.base.arguments import all_known
from graphspan.ops.base.core import convert_to_tensor, identity
from graphspan.ops.base.rules import check_min_rank
from graphspan.ops.math.reductions import reduce_prod


def _pooling(kind: str, function: Callable[..., Tensor], rank: int) -> Callable[..., Tensor]:
    def pool(
        inputs: Any,
        pool_size: Any,
        strides: Any,
        padding: str = "valid",
        data_format: str = "channels_last",
        name: str | None = None,
    ) -> Tensor:
        options = window_options(rank, padding, data_format)
        with name_scope(name, kind, [inputs]):
            return function(inputs, pool_size, pool_size if strides is None else strides, *options)

    pool.__name__ = pool.__qualname__ = kind
    pool.__doc__ = f"`nn.{function.__name__}` over windows of `pool_size`."
    return pool


max_pooling1d = _pooling("max_pooling1d", nn.max_pool1d, 1)
max_pooling2d = _pooling("max_pooling2d", nn.max_pool2d, 2)
average_pooling1d = _pooling("average_pooling1d", nn.avg_pool1d, 1)
average_pooling2d = _pooling("average_pooling2d", nn.avg_pool2d, 2)


def dropout(
    inputs: Any,
    rate: Any = 0.5,
    noise_shape: Any = None,
    seed: int | None = None,
    training: Any = False,
    name: str | None = None,
) -> Tensor:
    """`nn.dropout` while `training`, which is a bool or a tensor; otherwise the input."""
    with name_scope(name, "dropout", [inputs]):
        x = convert_to_tensor(inputs, name="inputs")
        y: Tensor = by_mode(
            training, lambda: nn.dropout(x, None, noise_shape, seed, rate=rate), lambda: identity(x)
        )
        return y


def flatten(inputs: Any, name: str | None = None, data_format: str = "channels_last") -> Tensor:
    """One row for each element of the batch. With "channels_first", channels are put last first."""
    window_options(1, "valid", data_format)
    with name_scope(name, "flatten", [inputs]):
        x = convert_to_tensor(inputs, name="inputs")
        check_min_rank(x.spec.shape, 1, "the input")
        if data_format == "channels_first" and x.spec.rank != 1:
            if x.spec.rank is None:
                raise ValueError("flatten needs to know the rank; give it with set_shape()")
            x = shapes.transpose(x, [0, *range(2, x.spec.rank), 1])
        row = all_known(x.spec.shape and x.spec.shape[1:])
        if row is not None and 0 not in row:
            return shapes.reshape(x, [-1, math.prod(row)])
        return shapes.reshape(x, [shapes.shape(x)[0], reduce_prod(shapes.shape(x)[1:])])

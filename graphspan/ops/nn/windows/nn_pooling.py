"""TensorFlow's pooling functions. Their arguments take the forms that those of `conv2d` do."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphspan.graph.defaults import name_scope
from graphspan.graph.tensor import Tensor
from graphspan.ops.array.shapes import expand_dims, squeeze
from graphspan.ops.base.arguments import renamed
from graphspan.ops.base.core import convert_to_tensor
from graphspan.ops.base.rules import check_rank
from graphspan.ops.nn.windows.image_arguments import is_channels_last, spatial_ints, spatial_padding
from graphspan.ops.nn.windows.pooling import pool_average, pool_max


def _pool_by(
    function: Callable[..., Tensor],
    rank: int,
    x: Any,
    ksize: Any,
    strides: Any,
    padding: Any,
    data_format: str | None,
    name: str | None,
) -> Tensor:
    """Call `pool_max` or `pool_average` with arguments in TensorFlow's forms."""
    last = is_channels_last(data_format, rank)
    over_channels = last and np.shape(ksize) == (rank + 2,) and ksize[-1] != 1
    if over_channels and function is pool_max and rank == 2:
        return _max_over_channels(x, ksize, strides, padding, name)
    return function(
        x,
        spatial_ints(ksize, rank, last, "ksize"),
        spatial_ints(strides, rank, last, "strides"),
        padding=spatial_padding(padding, rank, last),
        channels_last=last,
        name=name,
    )


def _max_over_channels(x: Any, ksize: Any, strides: Any, padding: Any, name: str | None) -> Tensor:
    """The channels become a third spatial axis."""
    window = [1, 1, 1, ksize[-1]]
    if not (np.array_equal(ksize, window) and np.array_equal(strides, window)):
        raise ValueError(
            "to pool over channels, ksize and strides must both be [1, 1, 1, n]; got "
            f"{ksize} and {strides}. Pool over height and width in a call of its own."
        )
    if not isinstance(padding, str):
        raise ValueError(f"to pool over channels, padding must be 'SAME' or 'VALID'; got {padding}")
    with name_scope(name, "MaxPool", [x]) as scope:
        x = convert_to_tensor(x, name="input")
        check_rank(x.spec.shape, 4, "the input")
        pooled = _pool_by(
            pool_max, 3, expand_dims(x, -1), window[1:], window[1:], padding, None, None
        )
        return squeeze(pooled, [-1], name=scope)


def max_pool(
    value: Any = None,
    ksize: Any = None,
    strides: Any = None,
    padding: Any = None,
    data_format: str = "NHWC",
    name: str | None = None,
    input: Any = None,
) -> Tensor:
    """The largest element of each `ksize` window of images. The first one gets the gradient.

    With `ksize` and `strides` of `[1, 1, 1, n]` and channels last, it pools each `n` channels.
    """
    x = renamed("input", input, "value", value)
    return _pool_by(pool_max, 2, x, ksize, strides, padding, data_format, name)


def avg_pool(
    value: Any = None,
    ksize: Any = None,
    strides: Any = None,
    padding: Any = None,
    data_format: str = "NHWC",
    name: str | None = None,
    input: Any = None,
) -> Tensor:
    """The mean of each `ksize` window of images. Padding is not counted."""
    x = renamed("input", input, "value", value)
    return _pool_by(pool_average, 2, x, ksize, strides, padding, data_format, name)


def _pooling(
    name: str, function: Callable[..., Tensor], rank: int, default_format: str
) -> Callable[..., Tensor]:
    def pool(
        input: Any,
        ksize: Any,
        strides: Any,
        padding: Any,
        data_format: str = default_format,
        name: str | None = None,
    ) -> Tensor:
        return _pool_by(function, rank, input, ksize, strides, padding, data_format, name)

    pool.__name__ = pool.__qualname__ = name
    pool.__doc__ = (
        f"As `{name[:-2]}`, for inputs laid out as {default_format!r}, or channels first."
    )
    return pool


max_pool1d = _pooling("max_pool1d", pool_max, 1, "NWC")
max_pool2d = _pooling("max_pool2d", pool_max, 2, "NHWC")
max_pool3d = _pooling("max_pool3d", pool_max, 3, "NDHWC")
avg_pool1d = _pooling("avg_pool1d", pool_average, 1, "NWC")
avg_pool2d = avg_pool  # In TensorFlow too, so it also takes `value`.
avg_pool3d = _pooling("avg_pool3d", pool_average, 3, "NDHWC")

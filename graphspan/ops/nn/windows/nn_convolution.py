"""TensorFlow's convolution functions.

Filters are `[*window, in channels, out channels]` in either data format. Strides and dilations are
one integer, one for each spatial axis, or one for each axis of the input. `padding` is "SAME",
"VALID", or a (before, after) pair for each axis of the input.
"""

import functools
from collections.abc import Callable
from typing import Any

from graphspan.graph.defaults import name_scope
from graphspan.graph.tensor import Tensor
from graphspan.graph.user_code import warn
from graphspan.ops.array import shapes
from graphspan.ops.base.arguments import renamed
from graphspan.ops.base.core import convert_alike
from graphspan.ops.base.rules import check_rank
from graphspan.ops.nn.windows.convolution import convolve, convolve_transposed
from graphspan.ops.nn.windows.image_arguments import is_channels_last, spatial_ints, spatial_padding


def _apply(
    function: Callable[..., Tensor],
    rank: int,
    operands: tuple[Any, Any],
    window: tuple[Any, Any, Any, str | None],
    name: str | None,
    default_name: str,
) -> Tensor:
    """`window` is the strides, the dilations, the padding and the data format."""
    strides, dilations, padding, data_format = window
    last = is_channels_last(data_format, rank)
    if operands[0] is None or operands[1] is None:
        raise ValueError("a convolution needs an input and filters")
    with name_scope(name, default_name, operands) as scope:
        x, filters = convert_alike(input=operands[0], filter=operands[1])
        check_rank(filters.spec.shape, rank + 2, "the filters")
        return function(
            x,
            filters if last else shapes.transpose(filters, [rank + 1, rank, *range(rank)]),
            strides=spatial_ints(strides, rank, last, "strides"),
            dilations=spatial_ints(dilations, rank, last, "dilations"),
            padding=spatial_padding(padding, rank, last),
            channels_last=last,
            name=scope,
        )


def _note_cudnn(use_cudnn_on_gpu: bool | None) -> None:
    if use_cudnn_on_gpu is False:
        warn("use_cudnn_on_gpu has no effect: graphspan never uses cuDNN")


def conv1d(
    value: Any = None,
    filters: Any = None,
    stride: Any = None,
    padding: Any = None,
    use_cudnn_on_gpu: bool | None = None,
    data_format: str | None = None,
    name: str | None = None,
    input: Any = None,
    dilations: Any = None,
) -> Tensor:
    """As `conv2d`, for `[batch, width, channels]`, or "NCW"."""
    _note_cudnn(use_cudnn_on_gpu)
    operands = renamed("input", input, "value", value), filters
    return _apply(convolve, 1, operands, (stride, dilations, padding, data_format), name, "conv1d")


def conv2d(
    input: Any,
    filter: Any = None,
    strides: Any = None,
    padding: Any = None,
    use_cudnn_on_gpu: bool = True,
    data_format: str = "NHWC",
    dilations: Any = (1, 1, 1, 1),
    name: str | None = None,
    filters: Any = None,
) -> Tensor:
    """Slide filters `[height, width, in, out]` over images `[batch, height, width, in]`, or "NCHW".

    Filters with a fraction of the input's channels make a grouped convolution.
    """
    _note_cudnn(use_cudnn_on_gpu)
    operands = input, renamed("filters", filters, "filter", filter)
    return _apply(convolve, 2, operands, (strides, dilations, padding, data_format), name, "Conv2D")


def conv3d(
    input: Any,
    filter: Any = None,
    strides: Any = None,
    padding: Any = None,
    data_format: str = "NDHWC",
    dilations: Any = (1, 1, 1, 1, 1),
    name: str | None = None,
    filters: Any = None,
) -> Tensor:
    """As `conv2d`, for `[batch, depth, height, width, channels]`, or "NCDHW"."""
    operands = input, renamed("filters", filters, "filter", filter)
    return _apply(convolve, 3, operands, (strides, dilations, padding, data_format), name, "Conv3D")


def atrous_conv2d(
    value: Any, filters: Any, rate: Any, padding: Any, name: str | None = None
) -> Tensor:
    """`conv2d` with strides of 1 and dilations of `rate`."""
    return _apply(convolve, 2, (value, filters), (1, rate, padding, None), name, "atrous_conv2d")


def conv2d_transpose(
    value: Any = None,
    filter: Any = None,
    output_shape: Any = None,
    strides: Any = None,
    padding: Any = "SAME",
    data_format: str = "NHWC",
    name: str | None = None,
    input: Any = None,
    filters: Any = None,
    dilations: Any = None,
) -> Tensor:
    """The transpose of the `conv2d` that takes `output_shape` to the shape of the input.

    So the filters are `[height, width, out, in]`. A batch size of -1 is that of the input.
    """
    if output_shape is None:
        raise ValueError("conv2d_transpose needs an output_shape")
    function = functools.partial(convolve_transposed, output_shape=output_shape)
    operands = (
        renamed("input", input, "value", value),
        renamed("filters", filters, "filter", filter),
    )
    window = strides, dilations, padding, data_format
    return _apply(function, 2, operands, window, name, "conv2d_transpose")


def depthwise_conv2d(
    input: Any,
    filter: Any,
    strides: Any,
    padding: Any,
    rate: Any = None,
    name: str | None = None,
    data_format: str | None = None,
    dilations: Any = None,
) -> Tensor:
    """Filter each channel alone, by `[height, width, in, multiplier]`, to `in * multiplier`."""
    window = strides, renamed("dilations", dilations, "rate", rate), padding, data_format
    with name_scope(name, "depthwise", [input, filter]) as scope:
        x, filters = convert_alike(input=input, filter=filter)
        check_rank(filters.spec.shape, 4, "the filters")
        dims = shapes.lengths_of(filters, 4)
        grouped = shapes.reshape(filters, [*dims[:2], 1, dims[2] * dims[3]])
        function = functools.partial(convolve, groups=filters.shape[2].value)
        return _apply(function, 2, (x, grouped), window, scope, "depthwise")


def separable_conv2d(
    input: Any,
    depthwise_filter: Any,
    pointwise_filter: Any,
    strides: Any,
    padding: Any,
    rate: Any = None,
    name: str | None = None,
    data_format: str | None = None,
    dilations: Any = None,
) -> Tensor:
    """`depthwise_conv2d`, and then `conv2d` with `[1, 1, in * multiplier, out]` filters."""
    with name_scope(name, "separable_conv2d", [input, depthwise_filter, pointwise_filter]) as scope:
        x = depthwise_conv2d(
            input, depthwise_filter, strides, padding, rate, None, data_format, dilations
        )
        return conv2d(
            x, pointwise_filter, 1, "VALID", data_format=data_format or "NHWC", name=scope
        )

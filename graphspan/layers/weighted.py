"""Layers with a kernel and a bias."""

from collections.abc import Callable, Mapping
from typing import Any

from graphspan import nn
from graphspan.graph.defaults import GraphKeys, add_to_collection
from graphspan.graph.tensor import Tensor
from graphspan.layers.common import Weight, as_activation, known_length, layer_scope, window_options
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import cast, wide_dtype, widen
from graphspan.ops.base.core import convert_to_tensor
from graphspan.ops.base.rules import check_min_rank, check_rank
from graphspan.ops.linalg.matmul import matmul
from graphspan.ops.nn.windows.image_arguments import spatial_ints


class _Parts:
    """The kernel, bias and activation of a layer, from its function's arguments by name."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.kernel, bias = (
            Weight(*(given[f"{name}_{field}"] for field in Weight._fields))
            for name in ("kernel", "bias")
        )
        self.bias = bias if given["use_bias"] else None
        self.activation = as_activation(given["activation"])
        self.activity_regularizer = given["activity_regularizer"]
        self.trainable = given["trainable"]

    def make_kernel(self, shape: list[int], x: Tensor) -> Any:
        if min(shape) < 1:
            raise ValueError(f"a layer's sizes must be positive; its kernel would be {shape}")
        return self.kernel.make("kernel", shape, x.dtype, self.trainable)

    def finish(self, y: Tensor, units: int, channels_last: bool = True) -> Tensor:
        if self.bias is not None:
            bias = self.bias.make("bias", [units], y.dtype, self.trainable)
            y = nn.bias_add(y, bias, None if channels_last else "NCHW")
        y = self.activation(y)
        if self.activity_regularizer is not None:
            loss = self.activity_regularizer(y)
            mean = widen(loss) / cast(shapes.shape(y)[0], wide_dtype(loss.dtype))
            add_to_collection(GraphKeys.REGULARIZATION_LOSSES, cast(mean, loss.dtype))
        return y


def dense(
    inputs: Any,
    units: int,
    activation: Any = None,
    use_bias: bool = True,
    kernel_initializer: Any = None,
    bias_initializer: Any = "zeros",
    kernel_regularizer: Any = None,
    bias_regularizer: Any = None,
    activity_regularizer: Any = None,
    kernel_constraint: Any = None,
    bias_constraint: Any = None,
    trainable: bool = True,
    name: Any = None,
    reuse: Any = None,
) -> Tensor:
    """`activation(inputs @ kernel + bias)`, whose last axis has `units` elements.

    The regularizers' results join `GraphKeys.REGULARIZATION_LOSSES`; that of
    `activity_regularizer(output)` is divided by the batch size.
    """
    parts = _Parts(locals())
    with layer_scope(name, "dense", reuse, inputs):
        x = convert_to_tensor(inputs, name="inputs")
        check_min_rank(x.spec.shape, 2, "the input")
        kernel = parts.make_kernel([known_length(x, -1), int(units)], x)
        return parts.finish(matmul(x, kernel), int(units))


def _convolution(function: Callable[..., Tensor], rank: int, given: Mapping[str, Any]) -> Tensor:
    """The layer around `function`, from its own function's arguments by name."""
    parts, last = _Parts(given), given["data_format"] == "channels_last"
    padding, layout = window_options(rank, given["padding"], given["data_format"])
    filters, dilations = int(given["filters"]), given["dilation_rate"]
    with layer_scope(given["name"], f"conv{rank}d", given["reuse"], given["inputs"]):
        x = convert_to_tensor(given["inputs"], name="inputs")
        check_rank(x.spec.shape, rank + 2, "the input")
        size = spatial_ints(given["kernel_size"], rank, last, "kernel_size")
        kernel = parts.make_kernel([*size, known_length(x, -1 if last else 1), filters], x)
        y = function(x, kernel, given["strides"], padding, data_format=layout, dilations=dilations)
        return parts.finish(y, filters, last)


def conv1d(
    inputs: Any,
    filters: int,
    kernel_size: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str = "channels_last",
    dilation_rate: Any = 1,
    activation: Any = None,
    use_bias: bool = True,
    kernel_initializer: Any = None,
    bias_initializer: Any = "zeros",
    kernel_regularizer: Any = None,
    bias_regularizer: Any = None,
    activity_regularizer: Any = None,
    kernel_constraint: Any = None,
    bias_constraint: Any = None,
    trainable: bool = True,
    name: Any = None,
    reuse: Any = None,
) -> Tensor:
    """As `dense`, with `nn.conv1d` to `filters` channels in place of the product."""
    return _convolution(nn.conv1d, 1, locals())


def conv2d(
    inputs: Any,
    filters: int,
    kernel_size: Any,
    strides: Any = (1, 1),
    padding: str = "valid",
    data_format: str = "channels_last",
    dilation_rate: Any = (1, 1),
    activation: Any = None,
    use_bias: bool = True,
    kernel_initializer: Any = None,
    bias_initializer: Any = "zeros",
    kernel_regularizer: Any = None,
    bias_regularizer: Any = None,
    activity_regularizer: Any = None,
    kernel_constraint: Any = None,
    bias_constraint: Any = None,
    trainable: bool = True,
    name: Any = None,
    reuse: Any = None,
) -> Tensor:
    """As `dense`, with `nn.conv2d` to `filters` channels in place of the product."""
    return _convolution(nn.conv2d, 2, locals())


def conv2d_transpose(
    inputs: Any,
    filters: int,
    kernel_size: Any,
    strides: Any = (1, 1),
    padding: str = "valid",
    data_format: str = "channels_last",
    activation: Any = None,
    use_bias: bool = True,
    kernel_initializer: Any = None,
    bias_initializer: Any = "zeros",
    kernel_regularizer: Any = None,
    bias_regularizer: Any = None,
    activity_regularizer: Any = None,
    kernel_constraint: Any = None,
    bias_constraint: Any = None,
    trainable: bool = True,
    name: Any = None,
    reuse: Any = None,
) -> Tensor:
    """As `dense`, with `nn.conv2d_transpose`, which makes images `strides` times as large."""
    parts = _Parts(locals())
    last, count = data_format == "channels_last", int(filters)
    padding, data_format = window_options(2, padding, data_format)
    size = spatial_ints(kernel_size, 2, last, "kernel_size")
    steps = spatial_ints(strides, 2, last, "strides")
    with layer_scope(name, "conv2d_transpose", reuse, inputs):
        x = convert_to_tensor(inputs, name="inputs")
        check_rank(x.spec.shape, 4, "the input")
        kernel = parts.make_kernel([*size, count, known_length(x, -1 if last else 1)], x)
        measured = shapes.shape(x)
        lengths = [
            measured[axis] * step + (max(side - step, 0) if padding == "VALID" else 0)
            for axis, side, step in zip((1, 2) if last else (2, 3), size, steps, strict=True)
        ]
        shape = [-1, *lengths, count] if last else [-1, count, *lengths]
        y = nn.conv2d_transpose(x, kernel, shape, steps, padding, data_format)
        return parts.finish(y, count, last)

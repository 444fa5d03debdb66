"""Convolutions, pooling, normalisation, softmax and fused recurrent cells."""

import functools
from typing import Any

from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.onnx.values import as_tensor, dim, is_static, items, of_rank
from graphspan.ops.array import creation, joining
from graphspan.ops.base.core import add_node
from graphspan.ops.linalg.matmul import matmul
from graphspan.ops.math.elementwise.arithmetic import clip_by_value
from graphspan.ops.math.elementwise.transcendental import tanh
from graphspan.ops.nn import normalization, softmax
from graphspan.ops.nn.activations import bias_add, sigmoid
from graphspan.ops.nn.windows import nn_convolution, nn_pooling
from graphspan.ops.nn.windows.convolution import convolve_transposed
from graphspan.tensorflow.graphs.converting import Call, converts, directly

directly(Softmax=softmax.softmax, LogSoftmax=softmax.log_softmax)


def _padding(call: Call) -> Any:
    if call["padding"] != "EXPLICIT":
        return call["padding"]
    edges = call["explicit_paddings"]
    return list(zip(edges[::2], edges[1::2], strict=True))


def _format(call: Call) -> str:
    layout: str = call.get("data_format", "NDHWC" if "3D" in call.node.op else "NHWC")
    return layout


def _window(call: Call) -> tuple[Any, Any, Any, str]:
    return call["strides"], call.get("dilations") or None, _padding(call), _format(call)


@converts("Conv2D Conv3D")
def convolution(call: Call, x: Tensor, filters: Tensor) -> Tensor:
    """Also the forward pass of the ops that are its gradients."""
    strides, dilations, padding, layout = _window(call)
    if call.node.op.startswith("Depthwise"):
        return nn_convolution.depthwise_conv2d(
            x, filters, strides, padding, data_format=layout, dilations=dilations
        )
    convolve = nn_convolution.conv3d if len(layout) == 5 else nn_convolution.conv2d
    x = of_rank(x, len(layout))
    return convolve(x, filters, strides, padding, data_format=layout, dilations=dilations)


converts("DepthwiseConv2dNative")(convolution)


@converts("Conv2DBackpropInput Conv3DBackpropInputV2")
def _transposed(call: Call, shape: Tensor, filters: Tensor, y: Tensor) -> Tensor:
    window = _window(call)
    if shape.spec.size == 2:  # Only the height and the width.
        inner, channels = items(shape), dim(filters, 2)
        shape = as_tensor(
            [dim(y, 0), *([*inner, channels] if window[3][-1] == "C" else [channels, *inner])]
        )
    function = functools.partial(convolve_transposed, output_shape=shape)
    return nn_convolution._apply(function, len(window[3]) - 2, (y, filters), window, None, "Conv")


_POOLS: dict[str, Any] = {
    "MaxPool": nn_pooling.max_pool,
    "AvgPool": nn_pooling.avg_pool,
    "MaxPool3D": nn_pooling.max_pool3d,
    "AvgPool3D": nn_pooling.avg_pool3d,
}


@converts("MaxPool MaxPoolV2 MaxPool3D AvgPool AvgPool3D")
def pool(call: Call, x: Tensor, *window: Tensor) -> Any:
    """Also the forward pass of the ops that are its gradients."""
    size, strides = map(items, window) if window else (call["ksize"], call["strides"])
    if not is_static([*size, *strides]):
        raise ValueError("its window and strides must be constants")
    function = _POOLS[call.node.op.removesuffix("V2").removesuffix("Grad")]
    return function(of_rank(x, len(size)), size, strides, _padding(call), _format(call))


@converts("BiasAdd BiasAddV1")
def _bias_add(call: Call, x: Tensor, bias: Tensor) -> Tensor:
    return bias_add(x, bias, _format(call))


@converts(
    "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3",
    "y batch_mean batch_variance reserve_space_1 reserve_space_2 reserve_space_3",
)
def batch_norm(call: Call, x: Tensor, scale: Tensor, offset: Tensor, *moments: Tensor) -> list[Any]:
    """Its gradient needs the two reserved outputs only outside training, where they are given."""
    is_training, factor = call.get("is_training", True), call.get("exponential_avg_factor", 1.0)
    mean, variance = (None, None) if is_training and factor == 1 else moments
    layout = _format(call)
    y, mean, variance = normalization.fused_batch_norm(
        of_rank(x, len(layout)),
        *(scale, offset, mean, variance, call.get("epsilon", 1e-4), layout, is_training),
        exponential_avg_factor=factor,
    )
    return [y, mean, variance, mean, variance, creation.zeros([], dtypes.float32)]


@converts("BatchNormWithGlobalNormalization")
def _global_norm(call: Call, x: Tensor, *vectors: Tensor) -> Tensor:
    mean, variance, offset, scale = vectors
    factor = scale if call["scale_after_normalization"] else None
    epsilon = call["variance_epsilon"]
    return normalization.batch_normalization(x, mean, variance, offset, factor, epsilon)


@converts("LRN")
def local_response(call: Call, x: Tensor) -> Tensor:
    """Also the forward pass of its gradient."""
    defaults = {"depth_radius": 5, "bias": 1.0, "alpha": 1.0, "beta": 0.5}
    settings = (call.get(key, value) for key, value in defaults.items())
    return normalization.local_response_normalization(of_rank(x, 4), *settings)


@converts("SoftmaxCrossEntropyWithLogits", "loss backprop")
def _cross_entropy(call: Call, logits: Tensor, labels: Tensor) -> list[Tensor]:
    return add_node(softmax.SoftmaxCrossEntropy(-1), [logits, labels]).outputs


@converts("SparseSoftmaxCrossEntropyWithLogits", "loss backprop")
def _sparse_cross_entropy(call: Call, logits: Tensor, labels: Tensor) -> list[Tensor]:
    return add_node(softmax.SparseSoftmaxCrossEntropy(), [logits, labels]).outputs


@converts("LSTMBlockCell", "i cs f o ci co h")
def _lstm_cell(call: Call, x: Tensor, cell: Tensor, hidden: Tensor, *weights: Tensor) -> list[Any]:
    kernel, to_input, to_forget, to_output, bias = weights
    gates = matmul(joining.concat([x, hidden], 1), kernel) + bias
    enter, candidate, forget, leave = joining.split(gates, 4, 1)
    if peeps := call.get("use_peephole", False):
        enter, forget = enter + cell * to_input, forget + cell * to_forget
    enter, forget = sigmoid(enter), sigmoid(forget + call.get("forget_bias", 1.0))
    candidate = tanh(candidate)
    cell = candidate * enter + cell * forget
    if (limit := call.get("cell_clip", 3.0)) > 0:
        cell = clip_by_value(cell, -limit, limit)
    leave, squashed = sigmoid(leave + cell * to_output if peeps else leave), tanh(cell)
    return [enter, cell, forget, leave, candidate, squashed, squashed * leave]


@converts("GRUBlockCell", "r u c h")
def _gru_cell(call: Call, x: Tensor, hidden: Tensor, *weights: Tensor) -> list[Tensor]:
    gate_kernel, kernel, gate_bias, bias = weights
    gates = sigmoid(matmul(joining.concat([x, hidden], 1), gate_kernel) + gate_bias)
    reset, update = joining.split(gates, 2, 1)
    candidate = tanh(matmul(joining.concat([x, hidden * reset], 1), kernel) + bias)
    return [reset, update, candidate, update * (hidden - candidate) + candidate]

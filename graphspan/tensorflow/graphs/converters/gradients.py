"""The ops that only TensorFlow's gradients use. Most are graphspan's gradient of the forward op."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

from graphspan.autodiff.backprop import gradients
from graphspan.graph.tensor import Tensor
from graphspan.onnx.values import as_tensor, dims, items, of_length, of_rank
from graphspan.ops.array import creation, padding, shapes
from graphspan.ops.array.casting import cast
from graphspan.ops.base.core import convert_to_tensor, emit, identity
from graphspan.ops.math import ranges
from graphspan.ops.math.elementwise import arithmetic
from graphspan.ops.math.elementwise.logic import equal
from graphspan.ops.math.elementwise.selection import where, where_v2
from graphspan.ops.math.elementwise.transcendental import TanhGrad
from graphspan.ops.nn import activations
from graphspan.tensorflow.graphs.converters import images, layers, layout
from graphspan.tensorflow.graphs.converting import Call, converts, directly

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772

directly(
    ReluGrad=functools.partial(emit, activations.ReluGrad()),
    Relu6Grad=functools.partial(emit, activations.Relu6Grad()),
    EluGrad=functools.partial(emit, activations.EluGrad()),
    SigmoidGrad=functools.partial(emit, activations.SigmoidGrad()),
    TanhGrad=functools.partial(emit, TanhGrad()),
    SeluGrad=lambda dy, y: dy * where_v2(y < 0, y + _SELU_SCALE * _SELU_ALPHA, _SELU_SCALE),
    SoftplusGrad=lambda dy, x: dy * activations.sigmoid(x),
    SoftsignGrad=lambda dy, x: dy / arithmetic.square(1 + arithmetic.abs(x)),
    SqrtGrad=lambda y, dy: 0.5 * dy / y,
    RsqrtGrad=lambda y, dy: -0.5 * dy * y * y * y,
    ReciprocalGrad=lambda y, dy: -dy * y * y,
    InvGrad=lambda y, dy: -dy * y * y,
)


def _backward(forward: Callable[..., Any], dy: Tensor, *inputs: Tensor) -> list[Tensor]:
    """The gradients of `forward` at these inputs."""
    copies = [identity(x) for x in inputs]
    return list(map(convert_to_tensor, gradients(forward(*copies), copies, dy)))


def _linear(forward: Callable[[Tensor], Any], dy: Tensor, shape: Tensor) -> Tensor:
    """The gradient of a linear op, whose input has this shape."""
    return _backward(forward, dy, creation.zeros(shape, dy.dtype))[0]


@converts("LeakyReluGrad")
def _leaky_relu(call: Call, dy: Tensor, x: Tensor) -> Tensor:
    return emit(activations.LeakyReluGrad(call.get("alpha", 0.2)), dy, x)


@converts("BiasAddGrad")
def _bias_add(call: Call, dy: Tensor) -> Tensor:
    return emit(activations.BiasAddGrad(1 if call.get("data_format") == "NCHW" else -1), dy)


@converts("BroadcastGradientArgs", "r0 r1")
def _broadcast_axes(call: Call, first: Tensor, second: Tensor) -> list[Tensor]:
    """The axes to sum over. It does no harm to name one of length 1, as a reshape follows."""
    if first.spec.size is not None and second.spec.size is not None:
        count = max(first.spec.size, second.spec.size)
        known = [[1] * (count - len(own)) + own for own in map(items, (first, second))]
        if all(isinstance(length, int) for own in known for length in own):
            ones = ([axis for axis, length in enumerate(own) if length == 1] for own in known)
            return [as_tensor(axes, first.dtype) for axes in ones]
    aligned = layout.aligned_shapes(first, second)
    return [cast(where(equal(own, 1))[:, 0], first.dtype) for own in aligned]


@converts("ConcatOffset")
def _concat_offsets(call: Call, axis: Tensor, *lengths: Tensor) -> list[Tensor]:
    count = shapes.size(lengths[0])
    mask = cast(equal(ranges.range(count), axis % count), lengths[0].dtype)
    ends = itertools.accumulate((own * mask for own in lengths[:-1]), initial=mask * 0)
    return list(ends)


@converts("StridedSliceGrad")
def _strided_slice(call: Call, shape: Tensor, *inputs: Tensor) -> Tensor:
    *bounds, dy = inputs
    return _linear(lambda x: layout.strided_slice(call, x, *bounds), dy, shape)


@converts("MirrorPadGrad")
def _mirror_pad(call: Call, dy: Tensor, widths: Tensor) -> Tensor:
    shape = shapes.shape(dy, out_type=widths.dtype) - widths[:, 0] - widths[:, 1]
    return _linear(lambda x: padding.pad(x, widths, call["mode"]), dy, shape)


@converts("DepthwiseConv2dNativeBackpropInput")
def _depthwise_input(call: Call, shape: Tensor, filters: Tensor, dy: Tensor) -> Tensor:
    return _linear(lambda x: layers.convolution(call, of_rank(x, 4), filters), dy, shape)


@converts("Conv2DBackpropFilter Conv3DBackpropFilterV2 DepthwiseConv2dNativeBackpropFilter")
def _filters(call: Call, x: Tensor, shape: Tensor, dy: Tensor) -> Tensor:
    return _linear(lambda filters: layers.convolution(call, x, filters), dy, shape)


@converts("MaxPoolGrad MaxPoolGradV2 MaxPool3DGrad")
def _max_pool(call: Call, x: Tensor, y: Tensor, dy: Tensor, *window: Tensor) -> list[Tensor]:
    return _backward(lambda own: layers.pool(call, own, *window), dy, x)


@converts("AvgPoolGrad AvgPool3DGrad")
def _average_pool(call: Call, shape: Tensor, dy: Tensor) -> Tensor:
    return _linear(lambda x: layers.pool(call, x), dy, shape)


@converts("LRNGrad")
def _local_response(call: Call, dy: Tensor, x: Tensor, y: Tensor) -> list[Tensor]:
    return _backward(lambda own: layers.local_response(call, own), dy, x)


@converts(
    "FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3",
    "x_backprop scale_backprop offset_backprop reserve_space_3 reserve_space_4",
)
def _batch_norm(call: Call, dy: Tensor, x: Tensor, scale: Tensor, *kept: Tensor) -> list[Tensor]:
    found = _backward(
        lambda *own: layers.batch_norm(call, *own, *kept[:2])[0],
        *(dy, x, scale, creation.zeros_like(scale)),
    )
    return [*found, *[creation.zeros([0], scale.dtype)] * 2]


@converts("ResizeBilinearGrad ResizeBicubicGrad")
def _resize(call: Call, dy: Tensor, x: Tensor) -> list[Tensor]:
    size = as_tensor(dims(of_rank(dy, 4))[1:3])
    return _backward(lambda own: images.resize(call, own, size), dy, x)


@converts("ResizeNearestNeighborGrad")
def _resize_nearest(call: Call, dy: Tensor, old_size: Tensor) -> Tensor:
    batch, *size, depth = dims(of_rank(dy, 4))
    shape = as_tensor([batch, *items(of_length(old_size, 2)), depth])
    return _linear(lambda x: images.resize(call, x, as_tensor(size)), dy, shape)

"""Resizing, colours, crops and patches of images, and the suppression of boxes."""

from typing import Any

from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.image import colours, resizing
from graphspan.onnx.values import as_tensor, counting, dim, dims, items, of_length, of_rank
from graphspan.ops.array import joining, padding, shapes
from graphspan.ops.array.casting import cast
from graphspan.ops.base.core import emit
from graphspan.ops.indexing.gathering import gather, gather_nd
from graphspan.ops.math.elementwise import arithmetic
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.nn.suppression import NonMaxSuppression
from graphspan.tensorflow.graphs.converting import Call, converts, directly

_REAL = dtypes.float32
_METHODS = {"Nearest": "nearest", "Bilinear": "bilinear", "Bicubic": "bicubic", "Area": "area"}

directly(
    RGBToHSV=colours.rgb_to_hsv,
    HSVToRGB=colours.hsv_to_rgb,
    AdjustContrastv2=colours.adjust_contrast,
    AdjustHue=colours.adjust_hue,
    AdjustSaturation=colours.adjust_saturation,
)


@converts("ResizeNearestNeighbor ResizeBilinear ResizeBicubic ResizeArea")
def resize(call: Call, x: Tensor, size: Tensor) -> Tensor:
    """Also the forward pass of the ops that are its gradients."""
    [method] = (method for word, method in _METHODS.items() if word in call.node.op)
    corners, centres = call.get("align_corners", False), call.get("half_pixel_centers", False)
    lengths = items(of_length(size, 2))
    return resizing._resize(method, of_rank(x, 4), lengths, corners, None, centres)


@converts("CropAndResize")
def _crop_and_resize(call: Call, x: Tensor, boxes: Tensor, images: Tensor, size: Tensor) -> Tensor:
    x, boxes = cast(of_rank(x, 4), _REAL), of_rank(boxes, 2)
    places, lasts = [], [as_tensor(dim(x, axis) - 1, _REAL) for axis in (1, 2)]
    for at, length in enumerate(items(of_length(size, 2))):
        start, end, last = boxes[:, at, None], boxes[:, at + 2, None], lasts[at]
        count = as_tensor(length, _REAL)
        steps = cast(counting(length), _REAL) * ((end - start) * last / (count - 1))
        places.append(where_v2(count > 1, start * last + steps, 0.5 * (start + end) * last))
    rows, columns = places[0][:, :, None], places[1][:, None, :]
    inside = (rows >= 0) & (rows <= lasts[0]) & (columns >= 0) & (columns <= lasts[1])
    rows, columns = where_v2(inside, rows, 0), where_v2(inside, columns, 0)
    which = where_v2(inside, cast(images, _REAL)[:, None, None], 0)

    def taken(row: Tensor, column: Tensor) -> Tensor:
        return gather_nd(x, cast(joining.stack([which, row, column], -1), dtypes.int64))

    def between(at: Tensor, value: Any) -> Tensor:
        low: Tensor = value(arithmetic.floor(at))
        high: Tensor = value(arithmetic.ceil(at))
        share: Tensor = (at - arithmetic.floor(at))[..., None]
        return arithmetic.add(low, (high - low) * share)

    if call.get("method", "bilinear") == "nearest":
        y = taken(arithmetic.floor(rows + 0.5), arithmetic.floor(columns + 0.5))
    else:
        y = between(rows, lambda row: between(columns, lambda column: taken(row, column)))
    return where_v2(inside[..., None], y, call.get("extrapolation_value", 0.0))


@converts("ExtractImagePatches")
def _patches(call: Call, x: Tensor) -> Tensor:
    x = of_rank(x, 4)
    for axis in (2, 1):
        size, stride, rate = (call[key][axis] for key in ("ksizes", "strides", "rates"))
        length, span = dim(x, axis), (size - 1) * rate + 1
        steps = (length - (span if call["padding"] == "VALID" else 1)) // stride + 1
        if call["padding"] == "SAME":
            extra = arithmetic.maximum(as_tensor((steps - 1) * stride + span - length), 0)
            edges: list[Any] = [[0, 0]] * len(dims(x))
            edges[axis] = [extra // 2, extra - extra // 2]
            x = padding.pad(x, joining.stack([as_tensor(pair) for pair in edges]))
        x = gather(x, counting(steps)[:, None] * stride + counting(size) * rate, axis=axis)
    batch, rows, height, columns, width, depth = dims(x)
    x = shapes.transpose(x, [0, 1, 3, 2, 4, 5])
    return shapes.reshape(x, as_tensor([batch, rows, columns, height * width * depth]))


@converts(
    "NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4",
    "selected_indices valid_outputs",
)
def _suppress(call: Call, boxes: Tensor, scores: Tensor, count: Tensor, *limits: Tensor) -> Any:
    defaults = call.get("iou_threshold", 0.5), float("-inf")
    overlap, score = (as_tensor(own, _REAL) for own in (*limits, *defaults[len(limits) :]))
    inputs = cast(boxes, _REAL)[None], cast(scores, _REAL)[None, None], as_tensor(count)
    chosen = cast(emit(NonMaxSuppression(), *inputs, overlap, score)[:, 2], dtypes.int32)
    valid = shapes.size(chosen)
    if call.get("pad_to_max_output_size"):
        chosen = padding.pad(chosen, [[0, count - valid]])
    return [chosen, valid] if call.node.op.endswith("V4") else chosen

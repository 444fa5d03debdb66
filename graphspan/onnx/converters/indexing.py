"""Ops that read or write elements by index."""

from graphspan.graph.tensor import Tensor
from graphspan.onnx.converting import Call, converts
from graphspan.onnx.values import dim, wrapped
from graphspan.ops.gathering import gather


@converts("Gather")
def _gather(call: Call, x: Tensor, indices: Tensor) -> Tensor:
    axis = call["axis"]
    return gather(x, wrapped(indices, lambda: dim(x, axis)), axis=axis)

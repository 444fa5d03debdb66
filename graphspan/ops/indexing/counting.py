"""Counting how often each integer, or each pair of them, occurs."""

from typing import Any

import numpy as np

from graphspan._bfloat16 import kind_of
from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec, compatible, format_shape
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import cast
from graphspan.ops.array.creation import ones_like
from graphspan.ops.array.joining import stack
from graphspan.ops.array.matching import same_shape
from graphspan.ops.array.shapes import size
from graphspan.ops.base.arguments import Gradients, convert_indices, read_int, static_int
from graphspan.ops.base.core import convert_to_tensor, emit
from graphspan.ops.base.rules import INDEX, NUMBER, check_kind
from graphspan.ops.indexing.gathering import scatter_nd
from graphspan.ops.indexing.row_kernels import add_rows
from graphspan.ops.indexing.segments import SegmentSumGrad
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.math.reductions import reduce_max
from graphspan.sharding.rules import Rule, Specs, numbered

_NO_LIMIT = np.iinfo(np.int32).max


@register_op("Bincount")
class Bincount(Op):
    dtype: dtypes.DType

    host_inputs = (1, 2)

    def infer(self, arr: Spec, least: Spec, most: Spec, weights: Spec | None = None) -> Spec:
        check_kind(INDEX, arr.dtype, "arr")
        _check_weights(arr, weights)
        low, high = static_int(None, least, "minlength"), static_int(None, most, "maxlength")
        fixed = low is not None and high is not None and low >= high >= 0
        return Spec(check_kind(NUMBER, self.dtype, "the result"), (high if fixed else None,))

    def work(self, arr: Array, least: Array, most: Array, weights: Array = None) -> int:
        return int(arr.size) + read_int(None, least, "minlength")

    def kernel(
        self, xp: ArrayModule, arr: Array, least: Array, most: Array, weights: Array = None
    ) -> Array:
        _check_weights(arr, weights)
        low, high = read_int(None, least, "minlength"), read_int(None, most, "maxlength")
        if high < 0:
            raise ValueError(f"maxlength cannot be negative; got {high}")
        if arr.size and int(arr.min()) < 0:
            raise ValueError(f"bincount takes no negative number; got {int(arr.min())}")
        needed = int(arr.max()) + 1 if arr.size else 0
        length, arr = min(max(needed, low), high), arr.reshape(-1)
        if needed > length:
            kept = arr < length
            arr, weights = arr[kept], None if weights is None else weights.reshape(-1)[kept]
        if not arr.size:
            return xp.zeros(length, self.dtype.numpy)
        if weights is not None and kind_of(weights.dtype) != "f":  # `bincount` sums in float64.
            return add_rows(xp, (length,), 1, arr, weights)
        weights = None if weights is None else weights.reshape(-1)
        return xp.bincount(arr, weights, length).astype(self.dtype.numpy, copy=False)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        arr, _, _, *weights = node.inputs
        counted = where_v2(arr < size(dy, out_type=arr.dtype), arr, -1)
        return [None, None, None, *(emit(SegmentSumGrad(), dy, counted) for _ in weights)]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        if outputs[0].size is None:  # The devices' counts would differ in length.
            return None
        labels = numbered(inputs[0])
        return Rule([labels, None, None, labels], [[None]], "add")


def _check_weights(arr: Any, weights: Any) -> None:
    if weights is not None and not compatible(arr.shape, weights.shape):
        raise ValueError(
            f"weights must have the shape of arr, {format_shape(arr.shape)}, "
            f"not {format_shape(weights.shape)}"
        )


def bincount(
    arr: Any,
    weights: Any = None,
    minlength: Any = None,
    maxlength: Any = None,
    dtype: Any = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    """Element `i` is how often `i` is in `arr`, as `dtype`, or the sum of its `weights`.

    The result has at least `minlength` elements, and values from `maxlength` on are left out.
    """
    with name_scope(name, "bincount", [arr, weights, minlength, maxlength]) as scope:
        inputs = [
            convert_indices(arr, "arr"),
            convert_indices(0 if minlength is None else minlength, "minlength"),
            convert_indices(_NO_LIMIT if maxlength is None else maxlength, "maxlength"),
        ]
        if weights is not None:
            inputs.append(convert_to_tensor(weights, name="weights"))
            dtype = inputs[-1].dtype
        return emit(Bincount(dtypes.as_dtype(dtype)), *inputs, name=scope)


def confusion_matrix(
    labels: Any,
    predictions: Any,
    num_classes: Any = None,
    dtype: Any = dtypes.int32,
    name: str | None = None,
    weights: Any = None,
) -> Tensor:
    """Element `[i, j]` counts, or sums the `weights` of, the labels `i` predicted as `j`."""
    with name_scope(name, "confusion_matrix", [labels, predictions, weights]) as scope:
        true, guessed = (shapes.squeeze(cast(x, dtypes.int64)) for x in (labels, predictions))
        true = shapes.reshape(same_shape("labels and predictions", true, guessed), [-1])
        pairs = stack([true, shapes.reshape(guessed, [-1])], 1)
        side = reduce_max(pairs) + 1 if num_classes is None else num_classes
        counts = ones_like(true, dtype) if weights is None else cast(weights, dtype)
        return scatter_nd(pairs, counts, [side, side], scope)

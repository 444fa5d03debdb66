"""Means of segments, and counts of pairs."""

from typing import Any

from graphspan.graph import dtypes
from graphspan.graph.defaults import name_scope
from graphspan.graph.tensor import Tensor
from graphspan.ops import shapes
from graphspan.ops.arguments import convert_indices
from graphspan.ops.arithmetic import maximum
from graphspan.ops.casting import cast
from graphspan.ops.creation import ones_like
from graphspan.ops.division import truediv
from graphspan.ops.gathering import scatter_nd, unsorted_segment_sum
from graphspan.ops.joining import concat, stack
from graphspan.ops.reductions import reduce_max


def unsorted_segment_mean(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> Tensor:
    """Row `i` is the mean of the slices of `data` whose id is `i`, or zero if there are none."""
    with name_scope(name, "UnsortedSegmentMean", [data, segment_ids, num_segments]) as scope:
        ids = convert_indices(segment_ids, "segment_ids")
        sums = unsorted_segment_sum(data, ids, num_segments)
        counts = maximum(unsorted_segment_sum(ones_like(ids, dtypes.int64), ids, num_segments), 1)
        column = concat([[-1], ones_like(shapes.shape(sums)[1:])], 0)
        means = truediv(sums, shapes.reshape(cast(counts, sums.dtype), column), scope)
        means.set_shape(sums.shape)
        return means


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
        true, guessed = (shapes.reshape(cast(x, dtypes.int64), [-1]) for x in (labels, predictions))
        pairs = stack([true, guessed], 1)
        side = reduce_max(pairs) + 1 if num_classes is None else num_classes
        counts = ones_like(true, dtype) if weights is None else cast(weights, dtype)
        return scatter_nd(pairs, counts, [side, side], scope)

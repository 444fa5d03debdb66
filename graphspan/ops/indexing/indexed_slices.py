"""Building, adding and densifying `IndexedSlices`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphspan.graph import hooks
from graphspan.graph.defaults import name_scope
from graphspan.graph.indexed_slices import IndexedSlices
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import cast
from graphspan.ops.array.creation import zeros
from graphspan.ops.array.joining import concat
from graphspan.ops.base.arguments import convert_indices
from graphspan.ops.base.core import constant, convert_to_tensor
from graphspan.ops.base.rules import INDEX, check_kind, check_min_rank, check_rank
from graphspan.ops.indexing.gathering import scatter_nd
from graphspan.ops.indexing.segments import unsorted_segment_sum
from graphspan.ops.indexing.unique import unique


def _parts(values: Any, indices: Any, dense_shape: Any) -> tuple[Tensor, Tensor, Tensor | None]:
    with name_scope(None, "IndexedSlices", [values, indices, dense_shape]):
        rows = convert_to_tensor(values, name="values")
        picks = convert_indices(indices, "indices")
        shape = None if dense_shape is None else convert_indices(dense_shape, "dense_shape")
    check_kind(INDEX, picks.dtype, "indices")
    check_min_rank(rows.spec.shape, picks.spec.rank or 0, "values")
    if shape is not None:
        check_kind(INDEX, shape.dtype, "dense_shape")
        check_rank(shape.spec.shape, 1, "dense_shape")
    return rows, picks, shape


def _densify(slices: IndexedSlices) -> Tensor:
    if slices.dense_shape is None:
        raise ValueError(
            f"the IndexedSlices {slices.name!r} cannot become a tensor: it has no dense_shape"
        )
    with name_scope(None, "densify", [slices]) as scope:
        coordinates = shapes.expand_dims(slices.indices, -1)
        dense = scatter_nd(coordinates, slices.values, slices.dense_shape, scope)
    dense.set_shape(slices.shape)
    return dense


hooks.operators.update(slices_parts=_parts, densify=_densify)


def join_slices(terms: Sequence[IndexedSlices]) -> IndexedSlices:
    """The sum of `terms`: all their rows, one after the other."""
    wide = any(term.indices.dtype is not dtypes.int32 for term in terms)
    indices = [cast(term.indices, dtypes.int64) if wide else term.indices for term in terms]
    values = concat([term.values for term in terms], 0)
    return IndexedSlices(values, concat(indices, 0), terms[0].dense_shape)


def no_slices(like: Tensor, index_dtype: dtypes.DType = dtypes.int32) -> IndexedSlices:
    """Zeros in the shape of `like`, without any row."""
    shape = shapes.shape(like)
    values = zeros(concat([[0], shape[1:]], 0), like.dtype)
    return IndexedSlices(values, constant(np.zeros(0, index_dtype.numpy)), shape)


def without_duplicates(slices: IndexedSlices) -> IndexedSlices:
    """The same sum, with each row once."""
    rows, places = unique(slices.indices)
    values = unsorted_segment_sum(slices.values, places, shapes.size(rows))
    return IndexedSlices(values, rows, slices.dense_shape)

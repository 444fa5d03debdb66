"""Measuring and limiting the norm of many tensors together, which are usually gradients."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphspan.graph.defaults import colocate_with, name_scope
from graphspan.graph.indexed_slices import IndexedSlices, map_values
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.ops.array.casting import cast, narrow, wide_dtype, widen
from graphspan.ops.base.core import constant, convert_to_tensor
from graphspan.ops.indexing.indexed_slices import without_duplicates
from graphspan.ops.math.elementwise.arithmetic import add_n, minimum, multiply, square
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.math.elementwise.transcendental import sqrt
from graphspan.ops.math.reductions import reduce_sum


def _converted(t_list: Any, sum_duplicates: bool) -> list[Any]:
    if not isinstance(t_list, Sequence) or isinstance(t_list, str):
        raise TypeError(f"t_list must be a list or tuple of tensors; got {t_list!r}")
    return [_one_converted(t, sum_duplicates) for t in t_list]


def _one_converted(t: Any, sum_duplicates: bool) -> Any:
    if isinstance(t, IndexedSlices) and sum_duplicates:
        with colocate_with(t.values):
            return without_duplicates(t)
    return t if isinstance(t, IndexedSlices | None) else convert_to_tensor(t)


def global_norm(t_list: Any, name: str | None = None, *, sum_duplicates: bool = False) -> Tensor:
    """The L2 norm of all elements of these tensors together. None counts as nothing.

    An `IndexedSlices` counts as its `values`, or with `sum_duplicates` as its dense form.
    """
    with name_scope(name, "global_norm", [t_list]):
        tensors = _converted(t_list, sum_duplicates)
        squares = _sum_of_squares(tensors)
        return narrow(lambda name: sqrt(squares, name), _norm_dtype(tensors), "global_norm")


def _sum_of_squares(tensors: list[Any]) -> Tensor:
    sums = []
    for t in tensors:
        if t is not None:
            values = t.values if isinstance(t, IndexedSlices) else t
            with colocate_with(values):
                sums.append(reduce_sum(square(widen(values))))
    return add_n(sums) if sums else constant(0.0)


def _norm_dtype(tensors: list[Any]) -> dtypes.DType:
    found = (t.dtype for t in tensors if t is not None)
    return max(found, key=lambda dtype: dtype.size, default=dtypes.float32)


def clip_by_global_norm(
    t_list: Any,
    clip_norm: Any,
    use_norm: Any = None,
    name: str | None = None,
    *,
    sum_duplicates: bool = False,
) -> tuple[list[Any], Tensor]:
    """Scale all tensors by one factor so that their `global_norm` is at most `clip_norm`.

    Returns the list, in which None and `IndexedSlices` keep their kind, and the norm before, which
    `use_norm` can supply. If that norm is not finite, every element becomes NaN.

    With `sum_duplicates`, the rows of an `IndexedSlices` that have equal indices are added up
    first. The norm is then that of the dense gradients, as in PyTorch's `clip_grad_norm_`.
    """
    with name_scope(name, "clip_by_global_norm", [t_list, clip_norm]):
        tensors = _converted(t_list, sum_duplicates)
        dtype = _norm_dtype(tensors)
        if use_norm is None:
            with name_scope("global_norm"):  # It may be too large for the tensors' own dtype.
                wide = sqrt(_sum_of_squares(tensors), "global_norm")
            norm = cast(wide, dtype)
        else:
            norm = convert_to_tensor(use_norm, dtype_hint=wide_dtype(dtype))
            wide = widen(norm)
        limit = convert_to_tensor(clip_norm, dtype_hint=wide.dtype, name="clip_norm")
        limit = cast(limit, wide.dtype)
        scale = where_v2(wide < np.inf, limit * minimum(1 / wide, 1 / limit), np.nan)

        def scaled(values: Tensor) -> Tensor:
            with colocate_with(values):
                factor = cast(scale, wide_dtype(values.dtype))
                return cast(multiply(widen(values), factor), values.dtype)

        return [None if t is None else map_values(scaled, t) for t in tensors], norm

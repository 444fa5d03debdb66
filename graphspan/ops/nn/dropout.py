"""Dropout."""

import numbers
from typing import Any

from graphspan.graph.defaults import name_scope
from graphspan.graph.tensor import Tensor
from graphspan.graph.types.spec import compatible, format_shape
from graphspan.ops.array.casting import cast, fine_dtype
from graphspan.ops.array.shapes import shape, shape_of
from graphspan.ops.base.core import convert_to_tensor
from graphspan.ops.base.rules import check_rank
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.random.distributions import random_uniform


def dropout(
    x: Any,
    keep_prob: Any = None,
    noise_shape: Any = None,
    seed: int | None = None,
    name: str | None = None,
    rate: Any = None,
) -> Tensor:
    """Set each element to 0 with probability `rate`, and scale the rest by `1 / (1 - rate)`.

    Give `rate`, or `keep_prob`, which is `1 - rate`. Elements share one choice along each dimension
    where `noise_shape` is 1; None there stands for the dimension of `x`.
    """
    if (keep_prob is None) == (rate is None):
        raise ValueError("dropout needs rate or keep_prob, and not both")
    with name_scope(name, "dropout", [x, keep_prob, rate]) as scope:
        tensor = convert_to_tensor(x, name="x")
        if not tensor.dtype.is_floating:
            raise ValueError(f"dropout needs floating-point numbers; got {tensor.spec}")
        keep = 1 - rate if keep_prob is None else keep_prob
        if isinstance(keep, numbers.Real):
            if not 0 < float(keep) <= 1:
                given = keep_prob if rate is None else rate
                raise ValueError(f"rate must be in [0, 1), and keep_prob in (0, 1]; got {given}")
            if keep == 1:
                return tensor
        fine = fine_dtype(tensor.dtype)
        keep = convert_to_tensor(keep, name="keep_prob", dtype_hint=fine)
        if keep.dtype is not fine:
            keep = cast(convert_to_tensor(keep, tensor.dtype), fine)
        check_rank(keep.spec.shape, 0, "keep_prob" if rate is None else "rate")
        noise = random_uniform(_noise_shape(tensor, noise_shape), dtype=fine, seed=seed)
        result = where_v2(noise < keep, cast(cast(tensor, fine) / keep, tensor.dtype), 0, scope)
        if not compatible(result.spec.shape, tensor.spec.shape):
            raise ValueError(
                f"noise_shape {format_shape(noise.spec.shape)} must broadcast to {tensor.spec}"
            )
        result.set_shape(tensor.shape)
        return result


def _noise_shape(x: Tensor, noise_shape: Any) -> Any:
    if noise_shape is None:
        return shape_of(x)
    if not isinstance(noise_shape, list | tuple):
        return noise_shape
    # Counting from the end lines the dimensions up as broadcasting does.
    numbered = enumerate(noise_shape, -len(noise_shape))
    return [shape(x)[axis] if dim is None else dim for axis, dim in numbered]

"""Vector and matrix norms."""

import math
import numbers
from typing import Any

from graphspan.graph.defaults import name_scope
from graphspan.graph.tensor import Tensor
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import narrow, widen
from graphspan.ops.base.arguments import Ints, ints_argument, renamed
from graphspan.ops.base.core import convert_to_tensor, identity
from graphspan.ops.base.rules import normalize_axes
from graphspan.ops.linalg.decompositions import svd
from graphspan.ops.math.clipping import euclidean_norm
from graphspan.ops.math.elementwise import arithmetic
from graphspan.ops.math.reductions import reduce_max, reduce_sum


def norm(
    tensor: Any,
    ord: Any = "euclidean",
    axis: Any = None,
    keepdims: bool | None = None,
    name: str | None = None,
    keep_dims: bool | None = None,
) -> Tensor:
    """The norm of the vectors along `axis`, or of the matrices if it is a pair of axes.

    With no axis, all elements are one vector. `ord` is "euclidean", or for vectors any positive
    number or infinity; for matrices it may be "fro", 1, 2 or infinity. A norm is always real.
    """
    keepdims = bool(renamed("keepdims", keepdims, "keep_dims", keep_dims))
    axes = None if axis is None else ints_argument(axis, "axis")[0]
    if axis is not None and (axes is None or len(set(axes)) != len(axes) or not 0 < len(axes) < 3):
        raise ValueError(f"axis must be None, an integer or two distinct integers; got {axis!r}")
    with name_scope(name, "norm", [tensor]) as scope:
        x = convert_to_tensor(tensor, name="tensor")
        return narrow(lambda name: _norm(widen(x), ord, axes, keepdims, name), x.dtype, scope)


def _norm(x: Tensor, ord: Any, axes: Ints | None, keepdims: bool, name: str | None) -> Tensor:
    if axes is not None and len(axes) == 2 and ord not in ("euclidean", "fro"):
        result = _matrix_norm(x, ord, axes)
        return identity(result, name) if keepdims else shapes.squeeze(result, axes, name)
    if ord in ("euclidean", 2) or (ord == "fro" and len(axes or ()) == 2):
        return euclidean_norm(arithmetic.abs(x) if x.dtype.is_complex else x, axes, keepdims, name)
    if not (isinstance(ord, numbers.Real) and float(ord) > 0):
        raise ValueError(f"ord of a vector must be 'euclidean' or positive; got {ord!r}")
    sizes = arithmetic.abs(x)
    if ord in (1, math.inf):
        return (reduce_sum if ord == 1 else reduce_max)(sizes, axes, keepdims, name)
    return arithmetic.pow(reduce_sum(sizes**ord, axes, keepdims), 1 / float(ord), name)


def _matrix_norm(x: Tensor, ord: Any, axes: Ints) -> Tensor:
    """The result keeps both axes."""
    if ord in (1, math.inf):
        summed, largest = axes if ord == 1 else axes[::-1]
        return reduce_max(reduce_sum(arithmetic.abs(x), summed, True), largest, True)
    if ord != 2:
        raise ValueError(f"ord of a matrix must be 'euclidean', 'fro', 1, 2 or inf; got {ord!r}")
    if set(axes) == {-2, -1}:
        values: Tensor = svd(x, compute_uv=False)
        return values[..., :1, None]
    if (rank := x.spec.rank) is None:
        raise ValueError("the 2-norm needs to know the rank; give it with set_shape()")
    axes = normalize_axes(axes, rank)
    perm = [*(axis for axis in range(rank) if axis not in axes), *axes]
    result = _matrix_norm(shapes.transpose(x, perm), 2, (-2, -1))
    return shapes.transpose(result, [perm.index(axis) for axis in range(rank)])

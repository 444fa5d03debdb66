"""Limiting the norm of a tensor."""

from typing import Any

from graphspan.graph.defaults import name_scope
from graphspan.graph.indexed_slices import map_values
from graphspan.graph.tensor import Tensor
from graphspan.graph.types.spec import compatible
from graphspan.ops.array.casting import cast, widen
from graphspan.ops.base.core import convert_to_tensor, identity
from graphspan.ops.base.rules import FLOAT, check_kind
from graphspan.ops.math.elementwise.arithmetic import maximum, square
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.math.elementwise.transcendental import sqrt
from graphspan.ops.math.reductions import reduce_sum


def euclidean_norm(x: Tensor, axes: Any, keepdims: bool, name: str | None = None) -> Tensor:
    """The L2 norm along `axes`. Where that is zero, so is its gradient."""
    squares = reduce_sum(square(x), axes, keepdims)
    # The root's gradient is infinite at zero, and would turn into NaN.
    positive = squares > 0
    return where_v2(positive, sqrt(where_v2(positive, squares, 1)), squares, name)


def clip_by_norm(t: Any, clip_norm: Any, axes: Any = None, name: str | None = None) -> Any:
    """`t`, scaled down if need be so that its L2 norm along `axes`, by default all, is `clip_norm`.

    An `IndexedSlices` stays one, and its norm is that of its `values`.
    """
    with name_scope(name, "clip_by_norm", [t, clip_norm]) as scope:

        def clip(value: Any) -> Tensor:
            x = convert_to_tensor(value, name="t")
            check_kind(FLOAT, x.dtype, "t")
            wide = widen(x)
            norm, limit = euclidean_norm(wide, axes, keepdims=True), cast(clip_norm, wide.dtype)
            scaled = wide * limit
            if not compatible(x.spec.shape, scaled.spec.shape):
                raise ValueError(f"clip_norm must broadcast to {x.shape}, not to {scaled.shape}")
            return identity(cast(scaled / maximum(norm, limit), x.dtype), scope)

        return map_values(clip, t)

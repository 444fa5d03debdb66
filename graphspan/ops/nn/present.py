"""A key-value cache that is a tensor, as imported models pass one from each step to the next."""

from typing import Any

import numpy as np

from graphspan.graph.op import Array, ArrayModule, register_op
from graphspan.graph.tensor import Tensor
from graphspan.graph.types.spec import Shape, Spec, format_shape, merge_shapes
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import cast
from graphspan.ops.array.joining import concat
from graphspan.ops.array.padding import pad
from graphspan.ops.base.composite import Composite
from graphspan.ops.base.rules import FLOAT, INDEX, check_rank, common_dtype
from graphspan.ops.indexing.gathering import gather
from graphspan.ops.math import ranges
from graphspan.ops.math.elementwise.arithmetic import maximum
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.sharding.rules import Rule, Specs


@register_op("gs.Present")
class Present(Composite):
    """Each example's `past` up to its offset, then its `new` rows, and then zeros.

    Both are `[batch, heads, length, depth]`. The result is as long as `total`, or as `past` if that
    is longer: then `past` was a buffer with room to spare.
    """

    def infer(self, past: Spec, new: Spec, offsets: Spec, total: Spec) -> Spec:
        common_dtype(INDEX, offsets, total)
        batch, heads, _, depth = _shared_shape(past.shape, new.shape, offsets.shape, total.shape)
        return Spec(common_dtype(FLOAT, past, new), (batch, heads, None, depth))

    def decompose(self, past: Tensor, new: Tensor, offsets: Tensor, total: Tensor) -> Tensor:
        old, count = (cast(shapes.shape(x)[2], total.dtype) for x in (past, new))
        places = ranges.range(maximum(total, old))
        ahead = places - offsets[:, None]
        # Past the new rows there is one of zeros.
        rows = pad(concat([past, new], 2), [[0, 0], [0, 0], [0, 1], [0, 0]])
        picks = where_v2(ahead < 0, places, old + where_v2(ahead < count, ahead, count))
        return gather(rows, picks, axis=2, batch_dims=1)

    def kernel(
        self, xp: ArrayModule, past: Array, new: Array, offsets: Array, total: Array
    ) -> Array:
        batch, heads, _, depth = _shared_shape(past.shape, new.shape, offsets.shape, total.shape)
        old, count = past.shape[2], new.shape[2]
        out = np.empty((batch, heads, max(int(total), old), depth), new.dtype)
        for example, offset in enumerate(offsets.tolist()):
            if not 0 <= offset <= min(old, out.shape[2] - count):
                raise ValueError(
                    f"{count} rows cannot follow {offset} rows of a past of {old}, in a cache of "
                    f"{out.shape[2]}"
                )
            out[example, :, :offset] = past[example, :, :offset]
            out[example, :, offset : offset + count] = new[example]
            out[example, :, offset + count :] = 0
        return out

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule:
        rows = ["batch", "head", None, "depth"]
        return Rule([rows, rows, ["batch"], []], [rows])


def _shared_shape(past: Shape, new: Shape, offsets: Shape, total: Shape) -> tuple[Any, ...]:
    given = {"past": (past, 4), "new": (new, 4), "offsets": (offsets, 1), "total": (total, 0)}
    for name, (shape, rank) in given.items():
        check_rank(shape, rank, name)
    shared: Shape = (*(offsets or [None]), None, None, None)
    try:
        for shape in past, new:
            shared = merge_shapes(shared, shape and (*shape[:2], None, shape[3]))
    except ValueError:
        listed = ", ".join(map(format_shape, (past, new, offsets)))
        raise ValueError(f"the past, the new rows and their offsets do not fit: {listed}") from None
    return shared or ()

"""Finding the distinct elements of a vector."""

from typing import Any, NamedTuple

from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.ops.base.accumulation import sortable
from graphspan.ops.base.arguments import apply_for_all
from graphspan.ops.base.rules import INDEX, check_kind, check_rank


@register_op("Unique")
class UniqueOp(Op):
    out_idx: dtypes.DType

    def infer(self, x: Spec) -> list[Spec]:
        check_rank(x.shape, 1, "the input")
        check_kind(INDEX, self.out_idx, "out_idx")
        return [Spec(x.dtype, (None,)), Spec(self.out_idx, x.shape or (None,))]

    def kernel(self, xp: ArrayModule, x: Array) -> tuple[Array, Array]:
        check_rank(x.shape, 1, "the input")
        _, first, inverse = xp.unique(
            sortable(x), return_index=True, return_inverse=True, equal_nan=False
        )
        order = first.argsort()  # From sorted order to that of appearance.
        return x[first[order]], order.argsort().astype(self.out_idx.numpy)[inverse]


class Unique(NamedTuple):
    """The result of `unique`, in which `y[idx[i]]` is `x[i]`."""

    y: Tensor
    idx: Tensor


def unique(x: Any, out_idx: Any = dtypes.int32, name: str | None = None) -> Unique:
    """The distinct elements of a vector as they first appear, and where each element is in them."""
    return Unique(*apply_for_all(UniqueOp(dtypes.as_dtype(out_idx)), name, x=x))

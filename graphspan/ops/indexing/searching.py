"""Finding where values belong in a sorted vector."""

import numpy as np

from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.ops.base.rules import ANY, check_rank, common_dtype
from graphspan.sharding.rules import Rule, Specs, numbered

# Comparing two strings takes about as long as this many elements take in a ufunc.
_STRING_WORK = 40


@register_op("gs.SearchSorted")
class SearchSorted(Op):
    """For each element of `x`, how many of the ascending `keys` are less. Strings work too."""

    # Whether those that are equal count too.
    inclusive: bool = False

    def infer(self, keys: Spec, x: Spec) -> Spec:
        common_dtype(ANY, keys, x)
        check_rank(keys.shape, 1, "keys")
        return Spec(dtypes.int64, x.shape)

    def work(self, keys: Array, x: Array) -> int:
        return int(x.size * keys.size.bit_length() * (_STRING_WORK if x.dtype == object else 1))

    def kernel(self, xp: ArrayModule, keys: Array, x: Array) -> Array:
        found = xp.searchsorted(keys, x.reshape(-1), "right" if self.inclusive else "left")
        return found.astype(np.int64, copy=False).reshape(x.shape)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        labels = numbered(inputs[1])
        return Rule([["keys"], labels], [labels], "add")

"""Sharded lookups, clipping by norm, and TensorArray."""

from support.op_checks import ints, sample
from support.op_gradient_cases import case

from graphspan.ops.control.tensor_array import TensorArray
from graphspan.ops.linalg.global_norms import clip_by_global_norm
from graphspan.ops.math.clipping import clip_by_norm
from graphspan.ops.nn.embedding import embedding_lookup

SHARDS, IDS = (sample(3, 2), sample(2, 2)), ints([[4, 1], [1, 2]])

case("lookup_mod", lambda a, b, ids: embedding_lookup([a, b], ids), *SHARDS, IDS)
case(
    "lookup_div_max_norm",
    lambda a, b, ids: embedding_lookup([a, b], ids, "div", max_norm=0.9),
    *SHARDS,
    IDS,
)
case("clip_by_norm", lambda x: clip_by_norm(x, 1.2, axes=[1]), sample(3, 2))
case("clip_by_global_norm", lambda a, b: clip_by_global_norm([a, b], 0.5)[0], *SHARDS)


def _through_an_array(rows, row):
    array = TensorArray(rows.dtype, 2, dynamic_size=True).unstack(rows).write(3, row)
    return array.write(0, array.read(1) * row).stack()


case("tensor_array", _through_an_array, sample(3, 2), sample(2))

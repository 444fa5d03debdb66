"""The ops that only imported models use."""

from support.op_checks import ints, sample
from support.op_gradient_cases import case

import graphspan as gs
from graphspan.ops.array.keeping_reshape import keeping_reshape
from graphspan.ops.base.core import add_node, emit
from graphspan.ops.control.function_boundary import function_boundary
from graphspan.ops.indexing.rows import append_rows, put_rows
from graphspan.ops.linalg.matmul import RowsMatMul
from graphspan.ops.math.elementwise import transcendental
from graphspan.ops.math.elementwise.division import truncatemod
from graphspan.ops.math.fourier import fourier
from graphspan.ops.nn.attention import Attention
from graphspan.ops.nn.normalization import BatchNorm, LayerNorm
from graphspan.ops.nn.present import Present

case("function_boundary", lambda x: function_boundary(x, "argument"), sample(2, 3))
case("keeping_reshape", lambda x: keeping_reshape(x, [0, -1]), sample(2, 3, 2))
case("keeping_reshape-tensor", keeping_reshape, sample(2, 3, 2), ints([-1, 0]))

X = sample(2, 3)
case("asinh", transcendental.asinh, X)
case("acosh", transcendental.acosh, sample(2, 3, low=1.2, high=3))
case("atanh", transcendental.atanh, X * 0.4)
case("truncatemod", truncatemod, X * 3, sample(3, low=0.5, seed=1))
case("append_rows", append_rows, X, sample(1, 3))
case("put_rows", put_rows, sample(3, 3), ints([2, 0]), X)
case("put_rows-add", lambda *given: put_rows(*given, "add"), sample(3, 3), ints([2, 2]), X)
case("LayerNorm", lambda *given: emit(LayerNorm((-1,), 0.1), *given), X, sample(3), sample(2, 1))
for output, title in enumerate(["BatchNorm", "BatchNorm-mean", "BatchNorm-variance"]):
    case(
        title,
        lambda *given, output=output: add_node(BatchNorm(1, 3, 0.1), given).outputs[output],
        *(sample(2, 3, 2), sample(3), sample(3, seed=1)),
    )
case(
    "Attention",
    lambda *given: emit(Attention(softcap=2.0, after=0), *given),
    *(sample(1, heads, 2, 2, seed=seed) for seed, heads in enumerate([2, 1, 1])),
    ints(0),
    sample(2, 2),
)
case(
    "Present",
    lambda *given: emit(Present(), *given),
    *(sample(2, 2, 3, 2), sample(2, 2, 1, 2), ints([3, 1]), ints(4)),
)
case("RmsNorm", lambda *given: gs.nn.rms_norm(*given, 0.1), X, sample(3))
case("RotaryEmbedding", gs.nn.rotary_embedding, sample(2, 5), sample(2), sample(2, seed=1))
case(
    "RotaryEmbedding-interleaved",
    lambda *given: gs.nn.rotary_embedding(*given, interleaved=True),
    *(sample(2, 5), sample(2, 2), sample(2, 2, seed=1)),
)
case("fourier", fourier, sample(2, 3, 2))
case(
    "put_rows-maximum",
    lambda *given: put_rows(*given, "maximum"),
    sample(3, 3, seed=2),
    ints([2, 2]),
    X,
)
for rows in [(3,), (2, 2, 3)]:
    case(f"RowsMatMul-{rows}", lambda a, b: emit(RowsMatMul(), a, b), sample(*rows), sample(3, 2))

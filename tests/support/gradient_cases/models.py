"""Cases for convolution, pooling, `einsum`, padding, scans and sorting."""

from support.op_checks import ints, sample
from support.op_gradient_cases import case

import graphspan as gs
from graphspan.ops.array.padding import pad, pad_or_crop
from graphspan.ops.array.rearranging import roll
from graphspan.ops.math.sorting import sort

X, IMAGE, FILTERS = sample(2, 3), sample(1, 3, 3, 2), sample(2, 2, 2, 1)

case("conv2d", lambda x, w: gs.nn.conv2d(x, w, [2, 1], "SAME"), IMAGE, FILTERS)
case("depthwise", lambda x, w: gs.nn.depthwise_conv2d(x, w, 1, "VALID"), IMAGE, FILTERS)
case(
    "conv2d_transpose",
    lambda y, w: gs.nn.conv2d_transpose(y, w, [1, 2, 3, 4], 2, data_format="NCHW"),
    sample(1, 1, 2, 2),
    FILTERS,
)
case("max_pool", lambda x: gs.square(gs.nn.max_pool(x, 2, [2, 1], "SAME")), IMAGE)
case("avg_pool", lambda x: gs.square(gs.nn.avg_pool(x, 2, [2, 1], "SAME")), IMAGE)

for equation, shapes in [
    ("ij,kj->ki", [(2, 3), (2, 3)]),
    ("iij,k->ik", [(2, 2, 2), (2,)]),
    ("i...,i...,i->...", [(2, 1, 2), (2, 2, 1), (1,)]),
]:
    arrays = [sample(*shape, seed=index) for index, shape in enumerate(shapes)]
    case(f"einsum-{equation}", lambda *x, e=equation: gs.linalg.einsum(e, *x), *arrays)

case("pad", lambda x: gs.square(pad(x, [[1, 0], [2, 1]], constant_values=3)), X)
case("pad-tensor", lambda x, p: gs.square(pad(x, p, "REFLECT")), X, ints([[1, 1], [2, 0]]))
case("pad-crop", lambda x: gs.square(pad_or_crop(x, [[3, 0], [-1, 3]], "WRAP", 0)), X)
case("roll", lambda x: roll(x, [1, 2], [0, 1]), X)
case("roll-tensor", roll, X, ints(1), ints(-1))
case("cumsum", lambda x, axis: gs.math.cumsum(x, axis, exclusive=True), X, ints(1))
case("cumprod", lambda x: gs.math.cumprod(x, 1, True, True), X)
case("sort", lambda x: gs.square(sort(x, 0, "DESCENDING")), X)
case("top_k", lambda x: gs.square(gs.nn.top_k(x, 2).values), X)

"""Cases for arithmetic, reductions, layout, indexing and cross-entropies."""

import numpy as np
from support.op_checks import ints, sample
from support.op_gradient_cases import case

import graphspan as gs

X, CUBE, SCALAR = sample(2, 3), sample(2, 3, 2), sample()
POSITIVE = sample(2, 3, low=0.3, high=3)

for function in [
    *(gs.identity, gs.negative, gs.abs, gs.sign, gs.square, gs.reciprocal, gs.floor, gs.ceil),
    *(gs.round, gs.exp, gs.expm1, gs.sin, gs.cos, gs.atan, gs.sinh, gs.cosh, gs.tanh, gs.erf),
    *(gs.sigmoid, gs.log_sigmoid, gs.nn.relu, gs.nn.leaky_relu, gs.nn.elu, gs.nn.softplus),
    *(gs.nn.softmax, gs.nn.log_softmax, gs.nn.l2_loss, gs.nn.l2_normalize, gs.transpose),
    *(gs.zeros_like, gs.ones_like, gs.nn.softsign, gs.nn.selu, gs.diag, gs.trace),
    *(gs.matrix_transpose, gs.math.reduce_std, gs.math.reduce_variance),
]:
    case(function.__name__, function, X)
for function in [gs.sqrt, gs.rsqrt, gs.log, gs.log1p]:
    case(function.__name__, function, POSITIVE)
for function in [gs.tan, gs.asin, gs.acos]:
    case(function.__name__, function, X * 0.4)
case("relu6", gs.nn.relu6, X * 5)
case("leaky_relu-tensor", gs.nn.leaky_relu, X, SCALAR)
case("clip_by_value", gs.clip_by_value, X, np.array(-1.0), np.array([0.5, 1.1, 0.1]))
case("check_numerics", lambda x: gs.check_numerics(x, "x"), X)
case("ensure_shape", lambda x: gs.ensure_shape(x, [2, None]), X)
case("placeholder_with_default", lambda x: gs.placeholder_with_default(x, None), X)
case("cast-through-integers", lambda x: gs.cast(gs.cast(x, gs.int32), x.dtype), X)
case("add_n", lambda x, y: gs.add_n([x, y, x]), X, POSITIVE)
case("scalar_mul", gs.scalar_mul, SCALAR, X)
case("one-tensor-twice", lambda x: (x * x + x) / x, X)

for function in [
    *(gs.add, gs.subtract, gs.multiply, gs.realdiv, gs.floordiv, gs.floormod, gs.pow),
    *(gs.maximum, gs.minimum, gs.squared_difference, gs.atan2),
    *(gs.div_no_nan, gs.math.multiply_no_nan, gs.truncatediv),
]:
    for left, right in [((2, 3), (2, 3)), ((2, 3), (3,)), ((2, 1), (1, 3)), ((), (2, 1))]:
        x, y = sample(*left, low=0.5), sample(*right, low=0.5, seed=1)
        case(f"{function.__name__}-{left}-{right}", function, x, y)

MASK = np.array([[True, False, True], [False, False, True]])
case("where", gs.where, MASK, X, POSITIVE)
case("where-rows", gs.where, MASK[:, 0], X, POSITIVE)
case("where_v2", gs.where_v2, MASK, X[:, :1], SCALAR)

for function in [
    *(gs.reduce_sum, gs.reduce_mean, gs.reduce_prod, gs.reduce_max, gs.reduce_min),
    gs.reduce_logsumexp,
]:
    label = function.__name__
    case(label, function, X)
    case(f"{label}-axes", lambda x, f=function: f(x, [0, -1]), CUBE)
    case(f"{label}-keepdims", lambda x, f=function: f(x, 1, keepdims=True), X)
    case(f"{label}-tensor-axis", function, CUBE, ints(-2))
case("reduce_prod-zeros", lambda x: gs.reduce_prod(x, 1), np.array([[0, 2, 3.0], [0, 0, 5]]))
case("moments", lambda x: gs.nn.moments(x, [0]), X)

for flip_a in (False, True):
    for flip_b in (False, True):
        for batch_a, batch_b in [((), ()), ((2,), ()), ((1,), (2, 2))]:
            case(
                f"matmul-{flip_a}-{flip_b}-{batch_a}-{batch_b}",
                lambda a, b, flips=(flip_a, flip_b): gs.matmul(a, b, *flips),
                sample(*batch_a, *((3, 2) if flip_a else (2, 3))),
                sample(*batch_b, *((1, 3) if flip_b else (3, 1))),
            )
case("tensordot", lambda a, b: gs.tensordot(a, b, [1, 1]), CUBE, X, knowledge=("static", "rank"))

case("reshape", lambda x: gs.reshape(x, [3, -1]), X)
case("reshape-tensor", gs.reshape, X, ints([6]))
case("transpose-perm", lambda x: gs.transpose(x, [1, 2, 0]), CUBE)
case("transpose-tensor", gs.transpose, CUBE, ints([2, 0, 1]))
case("expand_dims", lambda x: gs.expand_dims(x, -1), X)
case("expand_dims-tensor", gs.expand_dims, X, ints(1))
case("squeeze", gs.squeeze, sample(1, 3, 1))
case("squeeze-axis", lambda x: gs.squeeze(x, -1), sample(1, 3, 1))
case("broadcast_to", lambda x: gs.broadcast_to(x, [2, 2, 3]), sample(2, 1))
case("broadcast_to-tensor", gs.broadcast_to, sample(3), ints([2, 3]))
case("tile", lambda x: gs.tile(x, [2, 1]), X)
case("tile-tensor", gs.tile, X, ints([1, 2]))
case("concat", lambda x, y: gs.concat([x, y, x], -1), X, sample(2, 1))
case("concat-tensor", lambda x, y, axis: gs.concat([x, y], axis), X, sample(1, 3), ints(0))
case("split", lambda x: gs.split(x, 3, axis=1)[:2], X)
case("split-sizes", lambda x, axis: gs.split(x, [-1, 1], axis), X, ints(1))
case("split-one", lambda x: gs.split(x, 1), X)
case("stack", lambda x, y: gs.stack([x, y], axis=-2), X, POSITIVE)
case("unstack", lambda x: gs.unstack(x, 3, axis=1)[1:], X)
case("reverse", lambda x: gs.reverse(x, [1]), X)
case("reverse-tensor", gs.reverse, X, ints([0, -1]))
case("fill", lambda value: gs.fill([2, 3], value), SCALAR)
case("linspace", lambda a, b: gs.linspace(a, b, 4, axis=-1), sample(2), SCALAR)
case("one_hot", lambda on, off: gs.one_hot([0, 2, 5], 3, on, off), SCALAR, sample(seed=1))

case("subscript", lambda x: x[::-1, None, ..., 1], CUBE)
case("subscript-tensor", lambda x, i: x[i, i:], X, ints(1))
case("slice", gs.slice, X, ints([0, 1]), ints([-1, 1]))
case("gather", gs.gather, X, ints([[1, 0], [1, 1]]))
case("gather-axis", lambda x, axis: gs.gather(x, [2, 2, 0], axis=axis), CUBE, ints(-2))
case("gather-batch", lambda x: gs.gather(x, [[1, 1], [0, 1]], axis=2, batch_dims=1), CUBE)
case("gather_nd", gs.gather_nd, CUBE, ints([[0, 2], [1, 0], [0, 2]]))
case("gather_nd-batch", lambda x: gs.gather_nd(x, [[2], [0]], batch_dims=1), CUBE)
case("scatter_nd", lambda x: gs.scatter_nd([[1], [1]], x, [3, 3]), X)
case("segment_sum", lambda x, ids: gs.unsorted_segment_sum(x, ids, 3), X.T, ints([2, -1, 2]))
case("boolean_mask", gs.boolean_mask, CUBE, MASK)
case("boolean_mask-axis", lambda x: gs.boolean_mask(x, MASK[0], axis=1), CUBE)

case("bias_add", gs.nn.bias_add, CUBE, sample(2))
case("bias_add-channels-first", lambda x, b: gs.nn.bias_add(x, b, "NCW"), CUBE, sample(3))
case("softmax-tensor-axis", gs.nn.softmax, CUBE, ints(1))
case("log_softmax-axis", lambda x: gs.nn.log_softmax(x, 0), X)
DISTRIBUTIONS = POSITIVE / POSITIVE.sum(1, keepdims=True)
case("cross_entropy_v2", gs.nn.softmax_cross_entropy_with_logits_v2, DISTRIBUTIONS, X)
case(
    "cross_entropy-axis",
    lambda x: gs.nn.softmax_cross_entropy_with_logits(labels=DISTRIBUTIONS.T, logits=x, axis=0),
    X.T,
)
case(
    "sparse_cross_entropy",
    lambda labels, x: gs.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=x),
    ints([[0, 1, 1], [1, 0, 0]]),
    CUBE,
)
case(
    "sigmoid_cross_entropy",
    lambda labels, x: gs.nn.sigmoid_cross_entropy_with_logits(labels=labels, logits=x),
    DISTRIBUTIONS,
    X,
)

"""Ops without gradients, integer kernels, and the places where CuPy differs from NumPy."""

import numpy as np
from support.gpu_cases import case, rejected
from support.op_checks import ints, sample

import graphspan as gs

X, Y = sample(2, 3, dtype=np.float32), sample(2, 3, dtype=np.float32, seed=1)
M, N = ints([[7, -7, 0], [1, -1, 9]]), ints([2, -3, 4])
ODD = np.float32([np.nan, np.inf, -np.inf, 0, 1])

for function in [gs.equal, gs.not_equal, gs.less, gs.less_equal, gs.greater, gs.greater_equal]:
    case(function.__name__, function, M, N)
for function in [gs.logical_and, gs.logical_or, gs.logical_xor]:
    case(function.__name__, function, X > 0, Y > 0)
for function in [gs.logical_not, gs.reduce_all, gs.reduce_any, gs.where]:
    case(function.__name__, function, X > 0)
for function in [gs.is_nan, gs.is_inf, gs.is_finite]:
    case(function.__name__, function, ODD)
for function in [gs.floordiv, gs.floormod, gs.add, gs.multiply, gs.maximum]:
    case(f"{function.__name__}-integers", function, M, N)
for function in [gs.reduce_sum, gs.reduce_mean, gs.reduce_prod, gs.reduce_max]:
    for dtype in (np.int8, np.int64, np.float16):
        case(f"{function.__name__}-{dtype.__name__}", function, M.astype(dtype), ints(1))
    case(f"{function.__name__}-empty", function, X[:0], ints(0))
for dtype in (np.int8, np.uint8, np.int64, np.float16):
    case(
        f"segment_sum-{dtype.__name__}",
        lambda x, ids: gs.unsorted_segment_sum(x, ids, 2),
        abs(N).astype(dtype),
        ints([1, 1, 0]),
    )

case("floormod-tenths", gs.floormod, np.array([1.0, -1.0, 1e20]), np.array([0.1, 0.1, -3.0]))
case("reduce_mean-wide-integers", gs.reduce_mean, np.int64([(1 << 60) + 3, 0, 0, 0, 0, 1, 0]) * -1)
case("pow-integers", gs.pow, M, abs(N))
case("negative-zero", lambda x: 1 / (x * -0.0), abs(X))
case("matmul-integers", gs.matmul, M, M.T)
case("arg-extremes", lambda x, axis: [gs.argmax(x, axis), gs.argmin(x, axis)], X, ints(1))
case("in_top_k", gs.nn.in_top_k, X, ints([0, 2]), ints(2))
case("measures", lambda x: [gs.shape(x), gs.size(x), gs.rank(x)], X)
case("range", gs.range, ints(3), ints(900), ints(2))
case("range-floats", gs.range, np.float32(0), np.float32(1), np.float32(0.25))
case("linspace-tensor", gs.linspace, sample(), sample(seed=1), ints(5))
case("one_hot-tensor", gs.one_hot, ints([0, 5, -1]), ints(3))
case("fill-tensor", gs.fill, ints([2, 3]), sample())
case("arg-extremes-of-nan", lambda x: [gs.argmax(x), gs.argmin(x)], np.tile(ODD[::-1], 2))
case("unique", gs.unique, np.float32([3, np.nan, 1, 3, np.nan]))

for function in [gs.random_uniform, gs.random_normal, gs.truncated_normal]:
    case(function.__name__, function, ints([30, 20]), random=True)
for name, shape, high in [("random-integers", [4, 5], 9), ("no-random-integers", [0], 0)]:
    arrays = ints(shape), ints(0), ints(high)
    case(name, lambda *inputs: gs.random_uniform(*inputs, dtype=gs.int32), *arrays, random=True)
CERTAIN = np.float32([[-np.inf, 2, -np.inf], [-np.inf, np.nan, 0]])
for rows, count in [(2, 1), (2, 4), (0, 3)]:
    case(f"categorical-{rows}-{count}", gs.random.categorical, CERTAIN[:rows], ints(count))
rejected("categorical", gs.random.categorical, CERTAIN[:, :1], ints(1))
case("random_shuffle", lambda x: gs.reduce_sum(gs.random_shuffle(x) ** 2, 0), sample(20, 2))

for update in [gs.assign, gs.assign_add, gs.assign_sub]:
    case(update.__name__, lambda x, update=update: update(gs.Variable(Y), x), X)
case("assign-slice", lambda x, i: gs.Variable(Y)[i].assign(x), X[0], ints(1))
case("is_variable_initialized", lambda: gs.is_variable_initialized(gs.Variable(Y)))


def trained(optimizer):
    def build(x):
        variable = gs.Variable(Y)
        loss = gs.reduce_sum(variable * variable * x)
        with gs.control_dependencies([optimizer().minimize(loss)]):
            return variable.read_value()

    return build


case("sgd", trained(lambda: gs.train.GradientDescentOptimizer(0.1)), X)
case("momentum", trained(lambda: gs.train.MomentumOptimizer(0.1, 0.9, use_nesterov=True)), X)
case("adam", trained(lambda: gs.train.AdamOptimizer(0.1)), X)

for index in (2, -1):
    rejected(f"gather-{index}", gs.gather, X, ints([0, index]))
    rejected(f"gather_nd-{index}", gs.gather_nd, X, ints([[index, 0]]))
    rejected(f"scatter_nd-{index}", gs.scatter_nd, ints([[index]]), X[:1], ints([2, 3]))
rejected("subscript", lambda x, i: x[i], X, ints(2))
rejected("segment", lambda x, ids: gs.unsorted_segment_sum(x, ids, 2), X, ints([0, 2]))
rejected(
    "label",
    lambda x, labels: gs.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=x),
    X,
    ints([0, 3]),
)
rejected("division-by-zero", gs.floordiv, N, M)
rejected("negative-power", gs.pow, M, N)
rejected("check_numerics", lambda x: gs.check_numerics(x, "x"), ODD)


def loop_gradient(x, table):
    def body(i, y):
        return i + 1, gs.tanh(y * x) + gs.gather(table, [i, 0]) * x[i]

    _, y = gs.while_loop(lambda i, _: i < 2, body, [0, x])
    return [gs.convert_to_tensor(slope) for slope in gs.gradients(y, [x, table])]


case("while_loop-gradient", loop_gradient, X, Y)

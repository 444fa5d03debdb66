"""Long sums, each of which the same graph in float64 is the reference for."""

import numpy as np
from support.op_checks import as_list, fed

import graphspan as gs
from graphspan._bfloat16 import float_info
from graphspan.ops.base.core import add_node
from graphspan.ops.distributed import accumulators

# For each name: how to build it, the shapes of its inputs, and what their values are close to.
FLOAT32, FLOAT16 = {}, {}
N = 1 << 17


def case(name, build, *shapes, near=0.1, half_near=None, tables=(FLOAT32, FLOAT16)):
    for table in tables:
        table[name] = build, shapes, half_near if half_near and table is FLOAT16 else near


def half_case(*arguments, **options):
    case(*arguments, **options, tables=[FLOAT16])


def results(example, dtype, wide=False, device="/device:CPU:0", level=None):
    """All values are equal, so that every rounding of a chain errs the same way."""
    build, shapes, value = example
    arrays = [
        np.full(shape, value, dtype).astype(np.float64 if wide else dtype) for shape in shapes
    ]
    config = gs.ConfigProto(allow_soft_placement=True)
    if level is not None:
        config.graph_options.optimizer_options.global_jit_level = level
    with fed(arrays, "rank") as (inputs, feeds):
        with gs.device(device):
            fetches = as_list(build(*inputs))
        with gs.Session(config=config) as session:
            session.run(gs.global_variables_initializer())
            return session.run(fetches, feeds)


def check(name, dtype, **options):
    example = (FLOAT32 if dtype is np.float32 else FLOAT16)[name]
    limits = float_info(np.dtype(dtype))
    tolerance = {32: 3e-5, 16: 2e-3 * 2 ** (10 - limits.nmant)}[limits.bits]
    exact = results(example, dtype, wide=True)
    for actual, expected in zip(results(example, dtype, **options), exact, strict=True):
        assert (actual.dtype, actual.shape) == (dtype, expected.shape)
        assert np.isfinite(expected).all() and expected.any()
        least = float(limits.smallest_subnormal)
        np.testing.assert_allclose(actual.astype(np.float64), expected, tolerance, least)


def gradient(function, **options):
    """The gradient for `x` when `dy` flows back."""
    return lambda x, dy: gs.convert_to_tensor(gs.gradients(function(x, dy), x, dy, **options)[0])


def ids(count):
    return np.arange(N, dtype=np.int32) % count


def scattered(scatter, rows):
    def build(x):
        return scatter(gs.Variable(gs.ones([rows, 2], x.dtype)), ids(2), x)[:3]

    return build


def sparse_step(x):
    table = gs.Variable(gs.zeros([5, 2], x.dtype))
    step = gs.train.GradientDescentOptimizer(1.0).apply_gradients(
        [(gs.IndexedSlices(x, ids(2), [5, 2]), table)]
    )
    with gs.control_dependencies([step]):
        return table.read_value()


def looped(x, dy):
    return gs.while_loop(lambda i, _: i < 600, lambda i, y: (i + 1, y + x), [0, dy])[1]


def cross_entropy(logits):
    labels = gs.concat([gs.ones_like(logits[:1]), gs.zeros_like(logits[1:])], 0)
    return gs.nn.softmax_cross_entropy_with_logits_v2(labels, uneven(logits), axis=0)


def uneven(x):
    """One row stands out, so that the exponentials of the others are not round numbers."""
    return gs.concat([x[:1] * 2, x[1:]], 0)


def replicas_mean(add, take, *gradient):
    inputs = [gs.Variable(gs.zeros([2], gradient[0].dtype)).value(), gs.constant(5, gs.int64)]
    with gs.control_dependencies([add_node(add, [*inputs, *gradient]) for _ in range(3)]):
        return add_node(take, inputs).outputs[0]


def late_average(x):
    value, averages = gs.Variable(gs.zeros([2], x.dtype)), gs.train.ExponentialMovingAverage(0.5, N)
    with gs.control_dependencies([value.assign(x)]):
        update = averages.apply([value])
    with gs.control_dependencies([update]):
        return averages.average(value).read_value()


def window_means(x):
    return gs.nn.avg_pool(x, [1, 4096, 1, 1], [1, 1, 1, 1], "VALID")


case("sum", gs.reduce_sum, (N, 2))
case("sum_leading", lambda x: gs.reduce_sum(x, 0), (N + 77, 2))
case("sum_middle", lambda x: gs.reduce_sum(x * 2, 1), (3, N, 2))
case("sum_apart", lambda x: gs.reduce_sum(x, [0, -2]), (300, 2, 500, 2))
case("sum_transposed", lambda x: gs.reduce_sum(gs.transpose(x), 1), (N, 2))
case("sum_strided", lambda x: gs.reduce_sum(x[::-1, :2]), (N, 5))
case("mean", lambda x: gs.reduce_mean(x, 0), (N, 2), half_near=3.3)
case("cumsum", gs.cumsum, (N + 1,))
case("cumsum_rows", lambda x: gs.cumsum(x, 1, True, True), (3, N // 2))
case("cumsum_columns", lambda x: gs.cumsum(x, 1, reverse=True), (2, N // 2, 3))
case("moments", lambda x: gs.nn.moments(uneven(x), [0]), (N, 2), near=100.1)
case("std", lambda x: gs.math.reduce_std(uneven(x), 0), (N, 2), near=300.1)
case("variance", lambda x: gs.math.reduce_variance(uneven(x), 0), (N, 2), near=300.1)
case("logsumexp", lambda x: gs.reduce_logsumexp(uneven(x), 0), (N, 2))
case("softmax", lambda x: gs.nn.softmax(uneven(x), 0), (N // 8, 2))
case("log_softmax", lambda x: gs.nn.log_softmax(uneven(x), 0), (N, 2))
case("cross_entropy", cross_entropy, (N, 2))
case(
    "sparse_cross_entropy",
    lambda x: gs.nn.sparse_softmax_cross_entropy_with_logits(labels=[0, 1], logits=x),
    (2, N),
)
for order in (1, 2, 3):
    case(f"norm_{order}", lambda x, p=order: gs.norm(x, p, 0), (N, 2), half_near=order**2 / 10 * 2)
case("l2_normalize", lambda x: gs.nn.l2_normalize(x, 0), (N, 2), near=1.1)
case("l2_loss", gs.nn.l2_loss, (N, 2))
case("clip_by_norm", lambda x: gs.clip_by_norm(x, 100.0, [0]), (N, 2), near=1.1)
case("global_norm", lambda x: gs.global_norm([x, None, x]), (N,), near=1.1)
case("clip_by_global_norm", lambda x: gs.clip_by_global_norm([x], 1.0)[0], (N,), near=300.1)
case("bias_gradient", gradient(lambda b, dy: gs.nn.bias_add(dy, b)), (2,), (N, 2))
case("nchw_gradient", gradient(lambda b, dy: gs.nn.bias_add(dy, b, "NCHW")), (2,), (N, 2, 1, 2))
case("broadcast_gradient", gradient(lambda x, dy: x + dy), (1, 2), (N, 2))
case("tile_gradient", gradient(lambda x, dy: gs.tile(x, [N])), (2,), (2 * N,))
case("gather_gradient", gradient(lambda x, dy: gs.gather(x, ids(2))), (N, 3), (N, 3))
case("pad_gradient", gradient(lambda x, dy: gs.pad(x, [[3000, 0]], "EDGE")), (2,), (3002,))
for width in (1, 2, 8):
    case(f"segment_sum_{width}", lambda x: gs.unsorted_segment_sum(x, ids(2), 2), (N, width))
case("segment_sum_gathered", lambda x: gs.unsorted_segment_sum(x, ids(2), 20), (N, 16))
case("segment_mean", lambda x: gs.math.unsorted_segment_mean(x, ids(1), 1), (N,), near=1.1)
case("scatter_nd", lambda x: gs.scatter_nd(ids(2)[:, None], x, [3]), (N,))
case("bincount", lambda x: gs.bincount(ids(2), x), (N,))
case("scatter_add", scattered(gs.scatter_add, 3), (N, 2))
case("scatter_sub", scattered(gs.scatter_sub, 2 * N), (N, 2))
case("sparse_step", sparse_step, (N, 2))
case("add_n", lambda x: gs.add_n([x] * 5000), (2,))
case("einsum", lambda x: gs.einsum("ij->j", x), (N, 2))
case("average_pool", window_means, (1, 4097, 1, 1))
case("matrix_product", lambda x: gs.matmul(x, x, True), (N, 3), near=0.3)
case(
    "filter_gradient",
    gradient(lambda w, dy: gs.nn.conv2d(dy, w, [1, 1, 1, 1], "SAME")),
    (1, 1, 1, 1),
    (8, 128, 128, 1),
)
half_case("product", lambda x: gs.reduce_prod(x, 0), (4000, 2), near=1.001)
half_case("max_gradient", lambda x: gs.gradients(gs.reduce_max(x) * 1000, x), (N,))
half_case("softmax_last", gs.nn.softmax, (2, N))
half_case(
    "log_softmax_gradient",
    lambda x: gs.gradients(gs.nn.log_softmax(x), x, gs.ones_like(x))[0] - 1000,
    (N,),
)
half_case("response", lambda x: gs.nn.lrn(x), (1, 1, 1, 16), near=200.1)
half_case("loop_gradient", gradient(looped), (2,), (2,))
half_case(
    "pairwise_gradients",
    gradient(
        lambda x, dy: gs.add_n([x * 1 for _ in range(100)]),
        aggregation_method=gs.AggregationMethod.EXPERIMENTAL_TREE,
    ),
    (2,),
    (2,),
)
half_case(
    "replicas",
    lambda x: [
        replicas_mean(accumulators.AddGradient(), accumulators.TakeGradient(), x),
        replicas_mean(accumulators.AddRows(), accumulators.TakeRows(), x, gs.range(2)),
    ],
    (2,),
    near=60000,
)
half_case("moving_average", late_average, (2,))
half_case(
    "max_pool_gradient",
    lambda x: gs.gradients(
        gs.nn.max_pool(uneven(x)[None, :, :, None], [1, 600, 1, 1], [1] * 4, "SAME") * 0.1, x
    )[0][:1],
    (600, 1),
)
half_case("all_reduce", lambda x: gs.all_reduce([x, x, -x]), (3000,), near=60000)

"""Long sums do not drift, and float16 is added up in float32."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import long_sums
from support.op_checks import evaluate

import graphspan as gs
from graphspan.ops.base.accumulation import sum_along
from graphspan.ops.indexing.row_kernels import add_at_rows
from graphspan.ops.math.running_sums import running_sums


@pytest.mark.parametrize("name", long_sums.FLOAT32)
def test_float32_is_close_to_float64(name):
    long_sums.check(name, np.float32)


@pytest.mark.parametrize("name", long_sums.FLOAT16)
def test_float16_is_close_to_float64(name):
    long_sums.check(name, np.float16)


def test_fusion_keeps_the_bits_of_a_long_sum_along_a_middle_axis():
    example = lambda x: gs.reduce_sum(x * 3, 1), [(40, 3000, 4)], 0.1
    levels = gs.OptimizerOptions.OFF, gs.OptimizerOptions.ON_1
    assert_array_equal(*(long_sums.results(example, np.float32, level=each) for each in levels))


def test_batch_norm_keeps_the_statistics_of_a_large_batch():
    x = np.random.default_rng(0).normal(100, 1, (16, 256, 256, 2)).astype(np.float32)
    _, mean, variance = evaluate(lambda x: gs.nn.fused_batch_norm(x, [1.0, 1.0], [0.0, 0.0]), x)
    assert_allclose(mean, x.mean((0, 1, 2), np.float64), 1e-6)
    assert_allclose(variance, x.astype(np.float64).var((0, 1, 2), ddof=1), 1e-5)


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (1, 4), (4, 1)])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_a_product_with_a_long_vector_does_not_drift(rows, columns, batch):
    length = (1 << 20) + 5
    a = np.full((*batch, length, rows), 0.1, np.float32)
    found = evaluate(lambda a, b: gs.matmul(a, b, True), a, np.ones((length, columns), np.float32))
    assert_allclose(
        found, np.full((*batch, rows, columns), length / 10, np.float32), 3e-5, strict=True
    )


def whole_numbers(rng):
    """An array with a long axis, in some layout. Its sums are exact in any order."""
    shape = [rng.integers(900, 5000), *rng.integers(1, 8, rng.integers(0, 4))]
    x = rng.integers(-3, 4, rng.permutation(shape)).astype(np.float32)
    return x.transpose(rng.permutation(x.ndim))[:: rng.choice([1, 1, -1, 2])]


@pytest.mark.parametrize("seed", range(60))
def test_every_term_counts_once_in_any_layout(seed):
    rng = np.random.default_rng(seed)
    x = whole_numbers(rng)
    axes, keep = tuple(rng.permutation(x.ndim)[: rng.integers(1, 5)].tolist()), seed % 2 == 0
    assert_array_equal(sum_along(np, x, axes, keep), x.sum(axes, keepdims=keep), strict=True)
    out, axis = np.empty(x.shape, x.dtype), int(np.argmax(x.shape))
    running_sums(np, x, axis, out)
    assert_array_equal(out, x.cumsum(axis))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int32])
@pytest.mark.parametrize(("count", "length"), [(0, 4), (50, 4), (3000, 4), (3000, 9000)])
@pytest.mark.parametrize("width", [0, 1, 3, 16])
def test_every_update_reaches_its_row(dtype, count, length, width):
    rng = np.random.default_rng(0)
    rows = np.minimum(rng.zipf(1.7, count), length - 1)
    table, updates = (rng.integers(-3, 4, (n, width)).astype(dtype) for n in (length, count))
    expected = table.copy()
    np.subtract.at(expected, rows, updates)
    add_at_rows(np, table, rows, updates, subtract=True)
    assert_array_equal(table, expected)


def test_a_long_running_sum_never_falls_and_keeps_what_precedes_a_nan():
    x = np.random.default_rng(0).random(100_001, np.float32) ** 8
    x[-2] = np.nan
    sums = evaluate(gs.cumsum, x)
    assert (np.diff(sums[:-2]) >= 0).all() and np.isnan(sums[-2:]).all()


def test_label_smoothing_counts_more_classes_than_float16_can():
    logits = np.zeros((1, 70_000), np.float16)
    loss = evaluate(
        lambda x: gs.losses.softmax_cross_entropy(gs.zeros_like(x), x, label_smoothing=1.0), logits
    )
    assert_allclose(loss, np.log(70_000), 5e-3)


@pytest.mark.parametrize(
    ("dtype", "result"), [(np.uint8, np.float32), (np.int16, np.float32), (np.int32, np.float64)]
)
def test_a_segment_mean_of_integers_does_not_wrap_around(dtype, result):
    x = np.full(300, np.iinfo(dtype).max, dtype)
    means = evaluate(lambda x: gs.unsorted_segment_mean(x, np.arange(300) % 2, 3), x)
    assert_array_equal(means, np.array([x[0], x[0], 0], result), strict=True)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("exponential_decay", (100_000, 0.5)),
        ("exponential_decay", (10, 0.9999, True)),
        ("natural_exp_decay", (100_000, 0.5)),
        ("inverse_time_decay", (100_000, 0.5)),
        ("polynomial_decay", (100_000,)),
        ("cosine_decay", (100_000,)),
        ("cosine_decay_restarts", (30_000,)),
    ],
)
def test_a_float16_learning_rate_decays_over_more_steps_than_float16_holds(name, arguments):
    def decayed(rate, step):
        result = getattr(gs.train, name)(rate, step, *arguments, name="rate")
        assert result.op.name.startswith("rate") and "/" not in result.op.name
        return result

    half, exact = (
        evaluate(decayed, np.array(0.125, dtype), np.array(70_000))
        for dtype in (np.float16, np.float64)
    )
    assert half.dtype == np.float16
    assert_allclose(half, exact, 1e-3)


@pytest.mark.parametrize(("zero_debias", "expected"), [(False, 0.1), (True, 1000)])
def test_a_float16_average_moves_though_its_decay_is_nearly_one(fresh_graph, zero_debias, expected):
    x = gs.constant([1000], gs.float16)
    averages = gs.train.ExponentialMovingAverage(0.9999, zero_debias=zero_debias)
    update = averages.apply([x])
    with gs.Session() as session:
        session.run(gs.global_variables_initializer())
        session.run(update)
        assert_allclose(session.run(averages.average(x)), [expected], 2e-3)

"""What computes in float16 computes in bfloat16, and adds up in float32."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import bfloat16, long_sums, meshes
from support.bfloat16 import BFLOAT16, assert_close, numbers
from support.op_checks import evaluate

import graphspan as gs

pytestmark = pytest.mark.usefixtures("fresh_graph")


@pytest.mark.parametrize("name", bfloat16.cases(step=5))
def test_results_and_gradients_are_those_of_float32(name):
    bfloat16.check_case(name)


@pytest.mark.parametrize("name", long_sums.FLOAT16)
def test_long_sums_are_close_to_float64(name):
    long_sums.check(name, BFLOAT16)


@pytest.mark.parametrize("kind", ["update", "add", "sub", "mul", "div", "min", "max"])
def test_a_scatter_changes_the_rows_that_it_changes_in_float64(kind):
    def scattered(dtype):
        table = gs.Variable(numbers(4, 3).astype(dtype))
        result = getattr(gs, f"scatter_{kind}")(
            table, [2, 0, 2], numbers(3, 3, seed=1).astype(dtype)
        )
        with gs.Session() as session:
            session.run(table.initializer)
            return session.run(result)

    assert_close(scattered(BFLOAT16), scattered(np.float64))


def test_a_range_is_rounded_once():
    found = evaluate(gs.range, *np.array([0, 3000, 3], BFLOAT16))
    assert_array_equal(found, np.arange(0, 3008, 3).astype(BFLOAT16), strict=True)


def test_whole_numbers_of_it_are_a_shape():
    assert gs.zeros(np.array([3, 2], BFLOAT16)).shape == [3, 2]


def test_an_empty_maximum_is_the_lowest_value():
    assert evaluate(gs.reduce_max, numbers(0)) == -np.inf


def test_it_is_written_as_a_float():
    assert evaluate(lambda x: gs.as_string(x, 2), np.array(1.5, BFLOAT16)) == b"1.50"


def test_uniform_numbers_take_each_of_256_values_below_one():
    drawn = gs.Session().run(gs.random_uniform([20_000], dtype=gs.bfloat16, seed=0))
    assert_array_equal(np.unique(drawn), (np.arange(256) / 256).astype(BFLOAT16), strict=True)


def test_dropout_has_rates_that_bfloat16_has_not():
    kept = evaluate(lambda x: gs.nn.dropout(x, rate=0.001, seed=0), np.ones(100_000, BFLOAT16))
    assert kept.dtype == BFLOAT16
    assert 60 < (kept == 0).sum() < 140


@pytest.mark.parametrize(
    "make",
    [
        gs.glorot_uniform_initializer,
        gs.glorot_normal_initializer,
        gs.orthogonal_initializer,
        gs.random_uniform_initializer,
        gs.truncated_normal_initializer,
        gs.variance_scaling_initializer,
    ],
)
def test_an_initializer_has_the_spread_that_it_has_in_float32(make):
    narrow, wide = gs.Session().run([make(seed=0)([99, 99], d) for d in (gs.bfloat16, gs.float32)])
    assert narrow.dtype == BFLOAT16
    assert narrow.astype(np.float32).std() == pytest.approx(wide.std(), 0.05)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("make", bfloat16.OPTIMIZERS)
def test_an_optimizer_takes_the_steps_that_it_takes_in_float64(make, sparse):
    bfloat16.check_optimizer(make, sparse)


@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize(
    ("make", "rate"), [(gs.train.GradientDescentOptimizer, 0.01), (gs.train.AdamOptimizer, 0.001)]
)
def test_layers_are_trained_saved_and_restored(tmp_path, make, rate, sharded):
    gs.set_random_seed(0)
    x = gs.constant(numbers(64, 300))
    layout = meshes.mesh_of(model=2).split(None, "model") if sharded else None
    hidden = gs.layers.batch_normalization(
        x @ gs.get_variable("w", [300, 400], gs.bfloat16, sharding=layout), training=True
    )
    loss = gs.reduce_mean(gs.square(gs.layers.dense(gs.nn.relu(hidden), 3) - x[:, :3]))
    step, saver = make(rate).minimize(loss), gs.train.Saver()
    with meshes.session() as session, meshes.session() as other:
        session.run(gs.global_variables_initializer())
        losses = [session.run([loss, step])[0] for _ in range(6)]
        saver.restore(other, saver.save(session, tmp_path / "model"))
        assert other.run(loss) == session.run(loss) < 0.75 * losses[0]


def test_running_means_keep_moving_by_a_thousandth():
    weights, x = gs.Variable(numbers(2)), gs.constant([3, 3], gs.bfloat16)
    adam, averages = gs.train.AdamOptimizer(), gs.train.ExponentialMovingAverage(0.999, None, True)
    steps = adam.apply_gradients([(x, weights)]), averages.apply([x])
    with gs.Session() as session:
        session.run(gs.global_variables_initializer())
        for _ in range(600):
            session.run(steps)
        square, average = session.run([adam.get_slot(weights, "v"), averages.average(x)])
    np.testing.assert_allclose(square, 9 * (1 - 0.999**600), 1e-3)
    assert_array_equal(average, np.array([3, 3], BFLOAT16), strict=True)


def test_fusion_keeps_each_rounding():
    x = gs.placeholder(gs.float32, [600, 500])
    narrow = gs.cast(x * 3, gs.bfloat16)
    fetches = gs.cast(gs.tanh(narrow) * narrow, gs.float32) + 1, gs.reduce_sum(narrow * 3 + 1, 1)
    feeds, results = {x: numbers(600, 500)}, []
    for level in gs.OptimizerOptions.OFF, gs.OptimizerOptions.ON_2:
        config = gs.ConfigProto()
        config.graph_options.optimizer_options.global_jit_level = level
        with gs.Session(config=config) as session:
            results.append([session.run(fetches, feeds) for _ in range(3)][-1])
    for plain, fused in zip(*results, strict=True):
        assert_array_equal(fused, plain, strict=True)


def test_a_long_loop_between_two_tasks_keeps_each_rounding(cluster_session):
    def body(count, x):
        with gs.device("/job:worker/task:1"):
            y = gs.cast(gs.cast(x, gs.float32) * 1.01, gs.bfloat16)
        return count + 1, -y[::-1] + x * 0.125

    expected = start = numbers(4, 3)
    with gs.device("/job:worker/task:0"):
        x = gs.placeholder(gs.bfloat16, start.shape)
        _, result = gs.while_loop(lambda count, _: count < 300, body, [0, x])
    for _ in range(300):
        expected = -(expected.astype("f4") * 1.01).astype(BFLOAT16)[::-1] + expected * 0.125
    for _ in range(3):
        assert_array_equal(cluster_session.run(result, {x: start}), expected, strict=True)


def test_it_passes_through_datasets_and_py_func():
    rows = gs.data.Dataset.from_tensor_slices(numbers(4, 3)).map(gs.negative).batch(4)
    batch = gs.data.make_one_shot_iterator(rows).get_next()
    found = gs.Session().run(gs.py_func(np.negative, [batch], gs.bfloat16))
    assert_array_equal(found, numbers(4, 3), strict=True)

"""Random tensors: their distributions, and what seeds promise."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.training import CPU0, CPU1, check_gradient, sess

import graphspan as gs

__all__ = ["sess"]

MAKERS = {
    "uniform": lambda **options: gs.random.uniform([16], **options),
    "integers": lambda **options: gs.random.uniform([16], 0, 1000, gs.int32, **options),
    "normal": lambda **options: gs.random.normal([16], **options),
    "truncated": lambda **options: gs.random.truncated_normal([16], **options),
    "shuffle": lambda **options: gs.random.shuffle(np.arange(16), **options),
    "dropout": lambda **options: gs.nn.dropout(gs.ones([64]), 0.5, **options),
}
every_maker = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)


def two_steps(make, graph_seed=None, device=CPU0, **options):
    config = gs.ConfigProto(device_count={"CPU": 2})
    with gs.Graph().as_default(), gs.Session(config=config) as session, gs.device(device):
        gs.set_random_seed(graph_seed)
        tensor = make(**options)
        return np.array([session.run(tensor), session.run(tensor)])


@every_maker
@pytest.mark.parametrize(
    "seeds", [{"graph_seed": 0}, {"seed": 0}, {"graph_seed": -1, "seed": 2**70}]
)
def test_a_seeded_node_varies_by_step_and_repeats_on_any_device(make, seeds):
    steps = two_steps(make, **seeds)
    assert not np.array_equal(*steps)
    assert_array_equal(two_steps(make, device=CPU1, **seeds), steps)


@every_maker
def test_other_seeds_or_none_give_other_values(make):
    runs = [two_steps(make), two_steps(make), two_steps(make, 1), two_steps(make, 2)]
    runs += [two_steps(make, 1, seed=1), two_steps(make, 1, seed=2), two_steps(make, 2, seed=1)]
    assert len({run.tobytes() for run in runs}) == len(runs)


def test_nodes_of_one_seeded_graph_differ(sess):
    gs.set_random_seed(1)
    assert not np.array_equal(*sess.run([gs.random_uniform([8]), gs.random_uniform([8])]))


def test_a_stream_goes_on_when_the_fetches_change(sess):
    noise = gs.random_normal([16], seed=3)
    steps = [sess.run(noise), -sess.run(-noise)]
    assert_array_equal(steps, two_steps(MAKERS["normal"], seed=3))


@pytest.mark.parametrize("dtype", [gs.float16, gs.float32, gs.float64])
def test_floats_have_their_dtype_and_distribution(sess, dtype):
    gs.set_random_seed(1)
    shape = [200, 200]
    draws = sess.run(
        [
            gs.random_uniform(shape, dtype=dtype),
            gs.random_uniform(shape, -2, 4, dtype),
            gs.random_normal(shape, 1, 2, dtype),
            gs.truncated_normal(shape, 1, 2, dtype),
        ]
    )
    assert {(draw.dtype, draw.shape) for draw in draws} == {(dtype.numpy, (200, 200))}
    unit, wide, normal, truncated = draws = np.array(draws, np.float64)
    assert_allclose(draws.mean((1, 2)), [0.5, 1, 1, 1], atol=0.04)
    assert_allclose(draws.std((1, 2)), [12**-0.5, 3**0.5, 2, 2 * 0.8796], rtol=0.02)
    assert unit.min() >= 0 and unit.max() < 1
    assert_allclose([wide.min(), wide.max()], [-2, 4], atol=0.01)
    assert np.abs(truncated - 1).max() <= 4 < np.abs(normal - 1).max()


def test_integers_cover_their_range_without_its_end(sess):
    small = sess.run(gs.random_uniform([500], -2, 3, gs.int32, seed=1))
    assert (small.dtype, set(small)) == (np.int32, {-2, -1, 0, 1, 2})
    large = sess.run(gs.random_uniform([], 2**60 + 1, 2**60 + 2, gs.int64))
    assert (type(large), large) == (np.int64, 2**60 + 1)


def test_shapes_and_bounds_can_be_tensors(sess):
    n = gs.placeholder(gs.int32, [])
    floats, integers = gs.random_normal([n, 2]), gs.random_uniform([n], 0, n, gs.int32)
    assert floats.shape.as_list() == [None, 2]
    assert [v.shape for v in sess.run([floats, integers], {n: 3})] == [(3, 2), (3,)]
    assert [v.shape for v in sess.run([floats, integers], {n: 0})] == [(0, 2), (0,)]
    with pytest.raises(gs.errors.InvalidArgumentError, match="negative"):
        sess.run(floats, {n: -1})
    with pytest.raises(gs.errors.InvalidArgumentError, match="less than maxval"):
        sess.run(gs.random_uniform([1], n, n, gs.int32), {n: 3})


def test_shuffle_moves_whole_rows(sess):
    rows = np.arange(40).reshape(20, 2)
    shuffled = sess.run(gs.random_shuffle(rows, seed=1))
    assert not np.array_equal(shuffled, rows)
    assert sorted(shuffled.tolist()) == rows.tolist()
    assert sess.run(gs.random_shuffle("only")) == b"only"


def test_dropout_keeps_the_mean_and_can_share_its_choices(sess):
    x, rate = gs.placeholder(gs.float32, [None, 100]), gs.placeholder(gs.float32, [])
    feed = {x: np.ones((200, 100)), rate: 0.75}
    dropped = gs.nn.dropout(x, rate=rate, seed=1)
    assert dropped.shape.as_list() == [None, 100]
    values = sess.run(dropped, feed)
    assert (set(values.flat), values.mean()) == ({0, 4}, pytest.approx(1, abs=0.05))
    assert_array_equal(sess.run(dropped, {**feed, rate: 0}), 1)
    by_row = sess.run(gs.nn.dropout(x, keep_prob=0.5, noise_shape=[None, 1], seed=1), feed)
    assert set(by_row.sum(axis=1)) == {0, 200}


class FreshSessions:
    """Runs each step in a new session, so that a seeded node always draws the same values."""

    def run(self, fetches, feed):
        with gs.Session() as session:
            return session.run(fetches, feed)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: gs.random_normal([3], x[0], x[1], gs.float64, seed=1),
        lambda x: gs.truncated_normal([2], x, x * 2, gs.float64, seed=1),
        lambda x: gs.random_uniform([3], x[0], x[1], gs.float64, seed=1),
        lambda x: gs.nn.dropout(gs.tile(x, [4]), rate=0.3, seed=1),
    ],
)
def test_gradients_match_finite_differences(sess, make):
    x = gs.placeholder(gs.float64, [2])
    check_gradient(FreshSessions(), gs.square(make(x)), x, {x: [0.5, 1.5]})


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: gs.random_uniform([2], dtype=gs.int32), ValueError, "maxval"),
        (lambda: gs.random_uniform([2], dtype=gs.bool), ValueError, "floats or integers"),
        (lambda: gs.random_uniform([2], [0, 1], 5, gs.int32), ValueError, "minval"),
        (lambda: gs.random_normal([2], dtype=gs.int32), TypeError, "floating-point"),
        (lambda: gs.random_normal([-1]), ValueError, "negative"),
        (lambda: gs.random_normal([2], seed="1"), TypeError, "seed"),
        (lambda: gs.nn.dropout([1.0]), ValueError, "rate or keep_prob"),
        (lambda: gs.nn.dropout([1.0], rate=1), ValueError, r"\[0, 1\)"),
        (lambda: gs.nn.dropout([1], rate=0.5), ValueError, "floating-point"),
        (lambda: gs.nn.dropout([1.0], 0.5, noise_shape=[3]), ValueError, "noise_shape"),
    ],
)
def test_bad_arguments_are_rejected(sess, build, error, message):
    with pytest.raises(error, match=message):
        build()

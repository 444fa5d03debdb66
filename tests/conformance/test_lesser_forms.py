"""Forms of arguments and small methods that fewer programs use."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

IMAGES = np.random.default_rng(0).standard_normal((2, 3, 2, 6)).astype(np.float32)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_truncatediv_of_floats(tf, local, dtype):
    x = tf.placeholder(dtype, [None])
    y = tf.truncatediv(x, tf.constant([2, 2, -2, 0, 0], dtype))
    assert y.dtype == x.dtype
    result = local.run(y, {x: [7, -7, 7.5, 1, 0]})
    assert_array_equal(result.astype(np.float64), [3, -3, -3, np.inf, np.nan])
    assert tf.gradients(y, x) == [None]


@pytest.mark.parametrize("seed", [3.0, 3.75, np.float32(3), np.array(3)])
def test_a_float_seed_loses_its_fraction(tf, seed):
    def drawn(graph_seed, own):
        with tf.Graph().as_default(), tf.Session() as session:
            tf.set_random_seed(graph_seed)
            return session.run(tf.random_uniform([4], seed=own)).tolist()

    assert drawn(seed, 3) == drawn(3, seed) == drawn(3, 3) != drawn(3, 4)


def test_what_cannot_seed_a_random_op(tf):
    for seed in (tf.constant(1), float("nan"), np.array([1])):
        with pytest.raises(TypeError, match="seed"):
            tf.random_uniform([2], seed=seed)


def test_the_seed_of_a_shuffle_can_be_fed(tf, local):
    def order(seed, feeds=None):
        dataset = tf.data.Dataset.range(20).shuffle(20, seed=seed).batch(20)
        iterator = tf.data.make_initializable_iterator(dataset)
        local.run(iterator.initializer, feeds)
        return local.run(iterator.get_next()).tolist()

    fed = tf.placeholder(tf.int64, [])
    assert order(fed, {fed: 5}) == order(5) != order(fed, {fed: -6}) == order(-6)


def test_references_are_keys(tf):
    things = [tf.constant(1), tf.constant(1), tf.Variable(1), tf.Variable(1)]
    index = {thing.ref(): position for position, thing in enumerate(things)}
    assert [index[thing.experimental_ref()] for thing in things] == [0, 1, 2, 3]
    assert all(key.deref() is thing for key, thing in zip(index, things, strict=True))


def test_parse_from_string_changes_that_spec_alone(tf):
    spec = tf.DeviceSpec.from_string("/job:worker/task:3")
    assert spec.parse_from_string("/job:ps/cpu:0") is spec
    assert spec == tf.DeviceSpec(job="ps", device_type="CPU", device_index=0)
    assert tf.DeviceSpec.from_string("/job:worker/task:3").to_string() == "/job:worker/task:3"


@pytest.mark.parametrize(("count", "padding"), [(2, "VALID"), (3, "SAME"), (6, "VALID")])
def test_max_pool_over_channels(tf, local, count, padding):
    x, window = tf.placeholder(tf.float32, [None, 3, 2, 6]), [1, 1, 1, count]
    y = tf.nn.max_pool(x, window, window, padding, name="maxout")
    assert (y.name, y.shape.as_list()) == ("maxout:0", [None, 3, 2, 6 // count])
    assert_array_equal(local.run(y, {x: IMAGES}), IMAGES.reshape(2, 3, 2, -1, count).max(-1))


@pytest.mark.parametrize(
    ("pool", "ksize", "strides"),
    [
        ("max_pool", [1, 1, 1, 2], [1, 1, 1, 1]),
        ("max_pool", [1, 2, 2, 2], [1, 2, 2, 2]),
        ("max_pool", [2, 1, 1, 1], [1, 1, 1, 1]),
        ("avg_pool", [1, 1, 1, 2], [1, 1, 1, 2]),
    ],
)
def test_other_windows_over_channels_or_the_batch_are_refused(tf, local, pool, ksize, strides):
    with pytest.raises((ValueError, tf.errors.UnimplementedError), match=r"channels|depth|batch"):
        local.run(getattr(tf.nn, pool)(IMAGES, ksize, strides, "VALID"))

"""Convolution, pooling, normalisation, sampling and their initializers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

RNG = np.random.default_rng(0)
RAMP = np.arange(16, dtype=np.float32).reshape(1, 4, 4, 1)
ONES = np.ones((2, 2, 1, 1), np.float32)
IMAGES = RNG.normal(size=(2, 3, 3, 4)).astype(np.float32)


def test_conv2d_pads_after_the_image(tf, local):
    y = tf.nn.conv2d(RAMP, np.ones((3, 3, 1, 1), np.float32), [1, 2, 2, 1], "SAME")
    assert_array_equal(local.run(y)[0, ..., 0], [[45, 39], [66, 50]])


def test_conv2d_takes_dilations_and_explicit_padding(tf, local):
    dilated = tf.nn.conv2d(RAMP, filters=ONES, strides=1, padding="VALID", dilations=2)
    assert_array_equal(local.run(dilated)[0, ..., 0], [[20, 24], [36, 40]])
    assert_array_equal(*local.run([dilated, tf.nn.atrous_conv2d(RAMP, ONES, 2, "VALID")]))
    padded = tf.nn.conv2d(RAMP, ONES, 3, [[0, 0], [1, 0], [0, 1], [0, 0]])
    assert_array_equal(local.run(padded)[0, ..., 0], [[1, 3], [42, 26]])


def test_static_shapes_follow_an_unknown_batch(tf):
    x = tf.nn.conv2d(tf.placeholder(tf.float32, [None, 7, None, 1]), ONES, 2, "SAME")
    assert x.shape.as_list() == [None, 4, None, 1]
    assert tf.nn.max_pool(x, [1, 3, 3, 1], [1, 1, 1, 1], "VALID").shape[1] == 2


def test_other_convolutions(tf, local):
    line = tf.nn.conv1d(RAMP[0, :1], ONES[0], 1, "VALID")
    assert_array_equal(local.run(line).ravel(), [1, 3, 5])
    volume = tf.nn.conv3d(RAMP.reshape(1, 2, 2, 4, 1), np.stack([ONES] * 2), [1] * 5, "VALID")
    assert_array_equal(local.run(volume).ravel(), [52, 60, 68])
    filters = np.arange(8, dtype=np.float32).reshape(1, 1, 4, 2)
    depthwise = tf.nn.depthwise_conv2d(IMAGES, filters, [1, 1, 1, 1], "SAME")
    assert_allclose(local.run(depthwise), IMAGES.repeat(2, -1) * np.arange(8), 1e-6)
    up = tf.nn.conv2d_transpose(RAMP, ONES, [1, 8, 7, 1], [1, 2, 2, 1])
    assert_array_equal(local.run(up), RAMP.repeat(2, 1).repeat(2, 2)[:, :, :7])


def test_pooling(tf, local):
    largest = tf.nn.max_pool(RAMP, [1, 3, 3, 1], [1, 2, 2, 1], "SAME")
    assert_array_equal(local.run(largest)[0, ..., 0], [[10, 11], [14, 15]])
    mean = tf.nn.avg_pool(RAMP, 3, 2, "SAME")
    assert_array_equal(local.run(mean)[0, ..., 0], [[5, 6.5], [11, 12.5]])


def test_the_first_maximum_gets_the_gradient(tf, local):
    x = tf.ones([1, 2, 3, 1])
    [dx] = tf.gradients(tf.nn.max_pool(x, 2, 1, "VALID"), x)
    assert_array_equal(local.run(dx)[0, ..., 0], [[1, 1, 0], [0, 0, 0]])


def test_batch_normalization(tf, local):
    scale, offset, axes = np.float32([1, 2, 3, 4]), np.float32([4, 3, 2, 1]), (0, 1, 2)
    expected = (IMAGES - IMAGES.mean(axes)) / np.sqrt(IMAGES.var(axes) + 1e-3) * scale + offset
    x = tf.constant(IMAGES)
    moments = tf.nn.moments(x, axes)
    plain = tf.nn.batch_normalization(x, *moments, offset, scale, 1e-3)
    y, mean, variance = tf.nn.fused_batch_norm(x, scale, offset)
    fixed, _, _ = tf.nn.fused_batch_norm(x, scale, offset, *moments, is_training=False)
    assert_allclose(local.run([plain, y, fixed]), [expected] * 3, atol=1e-5)
    assert_allclose(local.run(mean), IMAGES.mean(axes), atol=1e-6)
    assert_allclose(local.run(variance), IMAGES.var(axes, ddof=1), 1e-5)


@pytest.mark.parametrize("beta", [0.5, 0.75, 0.3])
def test_lrn(tf, local, beta):
    sums = IMAGES**2 @ (abs(np.subtract.outer(range(4), range(4))) <= 1)
    actual = local.run(tf.nn.lrn(IMAGES, 1, bias=2.0, alpha=0.1, beta=beta))
    assert_allclose(actual, IMAGES / (2 + 0.1 * sums) ** beta, 1e-5)


def test_small_compositions(tf, local):
    x, w, b = [[1.0, -2.0]], [[1.0, 0.0], [1.0, -1.0]], [0.5, 0.5]
    assert_array_equal(local.run(tf.nn.xw_plus_b(x, w, b)), [[-0.5, 2.5]])
    assert local.run(tf.nn.zero_fraction(tf.nn.relu_layer(x, w, b))) == 0.5
    assert_allclose(local.run(tf.nn.swish(x)), x / (1 + np.exp(np.negative(x))), 1e-6)
    loss = tf.nn.weighted_cross_entropy_with_logits([1.0, 0.0], [0.0, 0.0], pos_weight=3.0)
    assert_allclose(local.run(loss), np.log([8, 2]), 1e-6)


def test_multinomial(tf, local):
    logits = [[np.log(1), np.log(3), -np.inf], [-np.inf, -np.inf, 1e30]]
    draws = local.run(tf.multinomial(np.float32(logits), 4000, seed=1))
    assert (draws.dtype, draws.shape) == (np.int64, (2, 4000))
    assert_allclose(np.bincount(draws[0]) / 4000, [0.25, 0.75], atol=0.03)
    assert set(draws[1]) == {2}
    single = local.run(tf.random.categorical(np.float32(logits * 2000), 1, tf.int32, seed=1))
    assert single.dtype == np.int32
    assert_allclose(np.bincount(single[:, 0]) / 4000, [0.125, 0.375, 0.5], atol=0.03)


@pytest.mark.parametrize(
    ("sampler", "options", "probabilities"),
    [
        ("uniform", {}, np.full(4, 0.25)),
        ("log_uniform", {}, np.diff(np.log([1, 2, 3, 4, 5])) / np.log(5)),
        ("fixed_unigram", {"unigrams": [1, 4, 9, 16], "distortion": 0.5}, np.arange(1, 5) / 10),
    ],
)
def test_candidate_samplers(tf, local, sampler, options, probabilities):
    sample = getattr(tf.nn, f"{sampler}_candidate_sampler")
    drawn, true_count, count = local.run(sample([[3, 0]], 2, 4000, False, 4, seed=1, **options))
    assert_allclose(np.bincount(drawn) / 4000, probabilities, atol=0.03)
    assert_allclose(true_count, [4000 * probabilities[[3, 0]]], 1e-5)
    assert_allclose(count, 4000 * probabilities[drawn], 1e-5)
    distinct = sample([[0]], 1, 4, True, 4, seed=1, **options)
    for _ in range(10):
        drawn, _, count = local.run(distinct)
        assert sorted(drawn) == [0, 1, 2, 3]
        if not np.allclose(count, 4 * probabilities[drawn]):
            tries = np.log1p(-count[np.argmin(count)]) / np.log1p(-probabilities.min())
            assert_allclose(count, 1 - (1 - probabilities[drawn]) ** round(tries), 1e-4)


@pytest.mark.parametrize("remove", [False, True])
@pytest.mark.parametrize("labels", [[[1], [4]], [[1, 2], [4, 0]]])
def test_sampled_losses(tf, local, labels, remove):
    labels, sampled, width = np.int64(labels), np.int64([4, 3, 5]), len(labels[0])
    w, b, x = (RNG.normal(size=shape).astype(np.float32) for shape in [(6, 3), (6,), (2, 3)])
    counts = np.full(labels.shape, 0.5, np.float32), np.float32([0.1, 0.2, 0.3])
    logits = x @ w.T + b
    true = np.take_along_axis(logits, labels, 1) - np.log(counts[0])
    others = logits[:, sampled] - np.log(counts[1])
    others[1, 0] = -np.inf if remove else others[1, 0]
    shards = [tf.constant(w[0::2]), tf.constant(w[1::2])]
    arguments = (
        shards,
        tf.constant(b),
        tf.constant(labels),
        x,
        3,
        6,
        width,
        (sampled, *counts),
        remove,
    )
    both = np.concatenate([true, others], 1)
    nce = np.logaddexp(0, both).sum(1) - true.mean(1)
    assert_allclose(local.run(tf.nn.nce_loss(*arguments)), nce, 1e-5)
    softmax = np.logaddexp.reduce(both, 1) - true.mean(1)
    assert_allclose(local.run(tf.nn.sampled_softmax_loss(*arguments)), softmax, 1e-5)


def test_nce_loss_has_gradients_for_only_the_rows_that_it_reads(tf, local):
    w, b = tf.Variable(tf.ones([100, 3])), tf.Variable(tf.zeros([100]))
    loss = tf.nn.nce_loss(w, b, tf.constant([[7], [9]]), tf.ones([2, 3]), 5, 100)
    assert loss.shape.as_list() == [2]
    local.run(tf.global_variables_initializer())
    for gradient in local.run(tf.gradients(loss, [w, b])):
        assert (len(gradient.indices), *gradient.indices[:2]) == (7, 7, 9)


def test_initializers(tf, local):
    for shape in ([2, 3, 4], [3, 5]):
        q = local.run(tf.orthogonal_initializer(2.0)(shape)).reshape(-1, shape[-1])
        assert_allclose(np.linalg.svdvals(q), 2, 1e-5)
    assert_array_equal(local.run(tf.initializers.identity(3.0)([2, 3])), 3 * np.eye(2, 3))
    for initializer, deviation in [
        (tf.initializers.lecun_normal(1), 0.1),
        (tf.initializers.lecun_uniform(1), 0.1),
        (tf.uniform_unit_scaling_initializer(2.0, 1), 0.2),
    ]:
        assert_allclose(local.run(initializer([4, 25, 100])).std(), deviation, 0.05)

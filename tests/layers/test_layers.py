"""Layers: their variables, their sharing and their training modes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphspan as tf

IMAGES = np.random.default_rng(0).normal(2, 3, (4, 5, 5, 3)).astype(np.float32)


@pytest.fixture
def sess():
    with tf.Graph().as_default(), tf.Session() as session:
        yield session


def run(sess, fetches, feeds=None):
    sess.run(tf.global_variables_initializer())
    return sess.run(fetches, feeds)


def shapes(variables):
    return {v.op.name: v.shape.as_list() for v in variables}


def test_variables_have_tensorflows_names_and_shapes(sess):
    x = tf.layers.conv2d(tf.placeholder(tf.float32, [None, 9, 9, 3]), 4, (3, 1), padding="SAME")
    x = tf.layers.batch_normalization(tf.layers.max_pooling2d(x, 2, 2), center=False)
    x = tf.layers.conv2d_transpose(x, 2, 3, 2, use_bias=False)
    assert x.shape.as_list() == [None, 9, 9, 2]
    x = tf.layers.dense(tf.layers.flatten(tf.layers.average_pooling2d(x, 3, 3)), 5)
    with tf.variable_scope("head"):
        tf.layers.dense(x, 1, name="out", use_bias=False)
    assert tf.layers.dense(x, 2, trainable=False).shape.as_list() == [None, 2]
    trainable = {
        "conv2d/kernel": [3, 1, 3, 4],
        "conv2d/bias": [4],
        "batch_normalization/gamma": [4],
        "conv2d_transpose/kernel": [3, 3, 2, 4],
        "dense/kernel": [18, 5],
        "dense/bias": [5],
        "head/out/kernel": [5, 1],
    }
    assert shapes(tf.trainable_variables()) == trainable
    assert shapes(tf.global_variables()) == {
        **trainable,
        "batch_normalization/moving_mean": [4],
        "batch_normalization/moving_variance": [4],
        "dense_1/kernel": [5, 2],
        "dense_1/bias": [2],
    }


def test_dense_works_on_the_last_axis_and_collects_its_penalties(sess):
    y = tf.layers.dense(
        IMAGES,
        2,
        "relu",
        bias_initializer=tf.ones_initializer(),
        kernel_regularizer=tf.nn.l2_loss,
        activity_regularizer=tf.reduce_sum,
    )
    y, (kernel, _), losses = run(
        sess, [y, tf.global_variables(), tf.losses.get_regularization_losses()]
    )
    assert_allclose(y, np.maximum(IMAGES @ kernel + 1, 0), atol=1e-5)
    assert_allclose(losses, [(kernel**2).sum() / 2, y.sum() / 4], 1e-5)


def test_a_model_built_again_shares_its_variables(sess):
    def model(reuse):
        with tf.variable_scope("net", reuse=reuse):
            return tf.layers.dense(tf.layers.dense(IMAGES, 2), 2)

    first, second = model(False), model(True)
    assert len(tf.global_variables()) == 4
    assert_array_equal(*run(sess, [first, second]))
    with pytest.raises(ValueError, match="already exists"):
        model(False)
    assert_array_equal(*run(sess, [tf.layers.dense(IMAGES, 1, reuse=r) for r in (None, True)]))


def test_a_layer_object_keeps_its_variables(sess):
    first, second = tf.layers.Dense(2), tf.layers.Dense(units=2)
    outputs = [first(IMAGES), second(IMAGES), first.apply(IMAGES)]
    assert first.variables + second.trainable_variables == tf.global_variables()
    assert second.kernel.op.name == "dense_1/kernel"
    a, b, again = run(sess, outputs)
    assert (a == again).all()
    assert (a != b).any()
    with pytest.raises(TypeError, match="unit"):
        tf.layers.Dense(unit=2)


def test_channels_first_gives_the_same_numbers(sess):
    def model(x, layout, axis):
        with tf.variable_scope("net", reuse=tf.AUTO_REUSE):
            x = tf.layers.conv2d(x, 2, 2, 1, "same", layout, bias_initializer="random_normal")
            x = tf.layers.batch_normalization(x, axis, gamma_initializer="he_normal", training=True)
            x = tf.layers.conv2d_transpose(x, 3, 3, 2, "same", layout)
            return tf.layers.flatten(tf.layers.max_pooling2d(x, 3, 2, "same", layout), None, layout)

    last = model(IMAGES, "channels_last", 3)
    first = model(IMAGES.transpose(0, 3, 1, 2), "channels_first", 1)
    assert_allclose(*run(sess, [last, first]), atol=1e-5)


@pytest.mark.parametrize("switched", [False, True])
@pytest.mark.parametrize(("x", "ddof"), [(IMAGES, 1), (IMAGES[:, 0, 0], 0)])
def test_moving_averages_change_only_with_update_ops_in_training(sess, switched, x, ddof):
    mode = tf.placeholder(tf.bool)
    trained = tf.layers.batch_normalization(x, momentum=0.75, training=mode if switched else True)
    fixed = trained if switched else tf.layers.batch_normalization(x, reuse=True)
    updates, averages = tf.get_collection(tf.GraphKeys.UPDATE_OPS), tf.global_variables()[2:]
    rows = x.reshape(-1, 3)
    expected = (x - rows.mean(0)) / np.sqrt(rows.var(0) + 1e-3)
    assert_allclose(run(sess, trained, {mode: True}), expected, atol=1e-5)
    sess.run(updates if switched else fixed, {mode: False})
    assert_array_equal(sess.run(averages), [[0] * 3, [1] * 3])
    sess.run(updates, {mode: True})
    mean, variance = sess.run(averages)
    assert_allclose([mean, variance], [rows.mean(0) / 4, 0.75 + rows.var(0, ddof=ddof) / 4], 1e-5)
    assert_allclose(
        sess.run(fixed, {mode: False}), (x - mean) / np.sqrt(variance + 1e-3), atol=1e-5
    )


def test_dropout_acts_only_in_training(sess):
    mode, x = tf.placeholder_with_default(False, []), tf.ones([1000])
    y = tf.layers.dropout(x, 0.75, seed=1, training=mode)
    assert_array_equal(sess.run([y, tf.layers.Dropout(0.75)(x)]), 1)
    dropped, [slope] = sess.run([y, tf.gradients(y, x)], {mode: True})
    assert set(dropped) == {0, 4}
    assert_array_equal(slope, dropped)


def test_a_convolutional_network_learns(sess):
    tf.set_random_seed(0)
    mode, labels = tf.placeholder(tf.bool, []), np.arange(4)
    x = tf.layers.batch_normalization(tf.layers.conv2d(IMAGES, 6, 3), momentum=0.5, training=mode)
    x = tf.layers.flatten(tf.layers.max_pooling2d(tf.nn.relu(x), 2, 1))
    logits = tf.layers.dense(tf.layers.dropout(x, 0.1, training=mode), 4)
    loss = tf.losses.sparse_softmax_cross_entropy(labels, logits)
    with tf.control_dependencies(tf.get_collection(tf.GraphKeys.UPDATE_OPS)):
        step = tf.train.AdamOptimizer(0.05).minimize(loss)
    assert run(sess, loss, {mode: False}) > 1
    for _ in range(30):
        sess.run(step, {mode: True})
    assert sess.run(loss, {mode: False}) < 0.05


@pytest.mark.parametrize(
    ("build", "match"),
    [
        (lambda: tf.layers.dense(tf.placeholder(tf.float32, [2, None]), 3), "set_shape"),
        (lambda: tf.layers.dense(IMAGES, 0), "positive"),
        (lambda: tf.layers.dense(IMAGES, 1, "relo"), "activation must be"),
        (lambda: tf.layers.conv2d(IMAGES[0], 1, 1), "rank 4"),
        (lambda: tf.layers.conv2d(IMAGES, 1, 1, padding="full"), "'same' or 'valid'"),
        (lambda: tf.layers.max_pooling2d(IMAGES, 2, 2, data_format="NHWC"), "channels_last"),
        (lambda: tf.layers.batch_normalization(IMAGES, 4), "axis 4"),
    ],
)
def test_wrong_arguments_are_rejected(sess, build, match):
    with pytest.raises(ValueError, match=match):
        build()


def test_shards_start_as_the_whole_variable_would(sess):
    def sharded(name, initializer):
        parts = tf.fixed_size_partitioner(4)
        return tf.identity(tf.get_variable(name, [400, 8], None, initializer, partitioner=parts))

    ramp = np.arange(3200).reshape(400, 8)
    initializers = {
        "fixed": tf.constant_initializer(ramp),
        "scaled": tf.initializers.lecun_normal(seed=1),
        "orthogonal": tf.orthogonal_initializer(seed=1),
    }
    fixed, scaled, q = run(sess, [sharded(*pair) for pair in initializers.items()])
    assert_array_equal(fixed, ramp)
    assert_allclose(scaled.std(), 1 / 20, 0.05)
    assert (scaled[:100] != scaled[100:200]).all()
    assert_allclose(q.T @ q, np.eye(8), atol=1e-5)

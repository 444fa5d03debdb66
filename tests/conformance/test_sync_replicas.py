"""Two replicas, each with a graph and a session of its own, that train in step."""

import contextlib
import time
import types
from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_allclose


def replica(tf, stack, target, container, index, num_tokens):
    """Its gradients are `index + 1` times the feed, dense and for the rows 0 and `index + 1`."""
    setter = tf.train.replica_device_setter(1, worker_device=f"/job:worker/task:{index}")
    with tf.Graph().as_default(), tf.container(container), tf.device(setter):
        step = tf.train.get_or_create_global_step()
        dense, table = tf.Variable(0.0, name="dense"), tf.Variable([[0.0]] * 4, name="table")
        x = tf.placeholder(tf.float32, [])
        gradient = x * (index + 1)
        indices, shape = tf.constant([0, index + 1]), tf.constant([4, 1])
        rows = tf.IndexedSlices(tf.fill([2, 1], gradient), indices, shape)
        optimizer = tf.train.SyncReplicasOptimizer(tf.train.GradientDescentOptimizer(1.0), 2, 2)
        train = optimizer.apply_gradients([(gradient, dense), (rows, table)], step)
        hook = optimizer.make_session_run_hook(index == 0, num_tokens)
        sess = tf.train.MonitoredTrainingSession(
            target, index == 0, hooks=[hook], stop_grace_period_secs=1
        )
    stack.callback(sess.close)
    return types.SimpleNamespace(
        train=lambda value: sess.run(train, {x: value}),
        read=lambda: sess.run([step, dense, table]),
    )


def test_an_update_is_the_mean_of_the_replicas_gradients(tf, target):
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(2) as pool:
        both = [replica(tf, stack, target, "syncmean", index, 0) for index in (0, 1)]
        assert list(pool.map(lambda own: own.train(2), both)) == [1, 1]
        step, dense, table = both[1].read()
    assert (step, dense) == (1, -3)
    assert_allclose(table[:, 0], [-3, -2, -4, 0])


def test_first_steps_need_not_wait_and_stale_gradients_are_dropped(tf, target):
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(2) as pool:
        both = [replica(tf, stack, target, "syncstale", index, -1) for index in (0, 1)]
        assert [own.train(2) for own in both] == [0, 0]
        while both[0].read()[0] < 1:
            time.sleep(0.01)
        assert [own.train(1000) for own in both] == [1, 1]
        assert both[0].read()[:2] == [1, -3]
        assert list(pool.map(lambda own: own.train(4), both)) == [2, 2]
        assert both[0].read()[:2] == [2, -9]


def test_it_needs_a_global_step_and_enough_tokens(tf):
    v = tf.Variable(1.0)
    optimizer = tf.train.SyncReplicasOptimizer(tf.train.GradientDescentOptimizer(1.0), 4, 2)
    with pytest.raises(ValueError):
        optimizer.get_init_tokens_op()
    with pytest.raises(ValueError):
        optimizer.minimize(v * v)
    optimizer.minimize(v * v, tf.train.get_or_create_global_step())
    with pytest.raises(ValueError):
        optimizer.get_init_tokens_op(1)

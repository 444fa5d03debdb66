"""Initialising and training with the variables on other processes."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import graphspan as gs

WORKER0, WORKER1 = "/job:worker/task:0", "/job:worker/task:1"


def build_training(worker, other_worker):
    """A seeded model with a variable made from another, and a nested cond over two workers."""
    gs.set_random_seed(5)
    with gs.device(
        gs.train.replica_device_setter(ps_tasks=int(bool(worker)), worker_device=worker)
    ):
        w = gs.get_variable("w", [200, 200])
        u = gs.Variable(gs.transpose(w) / 2)
        step = gs.train.get_or_create_global_step()
        hidden = gs.tanh(gs.random_normal([4, 200]) @ w)

        def deep():
            with gs.device(other_worker):
                mixed = hidden @ u
            return gs.cond(step < 3, lambda: gs.sin(mixed), lambda: mixed @ w)

        loss = gs.reduce_mean(gs.square(gs.cond(step % 3 > 0, deep, lambda: hidden) - 1))
        optimizer = gs.train.AdamOptimizer(0.01, epsilon=1e-3)
        return optimizer.minimize(loss, step, colocate_gradients_with_ops=True), [w, u]


def trained(session, *workers):
    step, variables = build_training(*workers)
    session.run(gs.global_variables_initializer())
    before = session.run(variables)
    for _ in range(6):
        session.run(step)
    return np.array(before), np.array(session.run(variables))


def test_placement_does_not_change_training(cluster_session):
    with gs.Graph().as_default(), gs.Session() as local:
        start, expected = trained(local, "", "")
    initial, actual = trained(cluster_session, WORKER0, WORKER1)
    assert_array_equal(initial, start)
    assert (np.abs(expected - start).max(axis=(1, 2)) > 0.01).all()
    assert_allclose(actual, expected, atol=1e-5)

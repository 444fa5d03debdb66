"""The planner's peak memory, against what a worker counts."""

import functools
import time

import numpy as np
import pytest

import graphspan as gs
from graphspan.session import in_process


def layers(x, w):
    return gs.tanh(gs.tanh(x @ w) @ w)


def loop(x, w):
    return gs.while_loop(lambda n, h: n < 12, lambda n, h: (n + 1, gs.tanh(h @ w)), [0, x])[1]


def loop_gradient(x, w):
    return gs.gradients(loop(x, w), w)[0]


def tensor_array(x, w):
    return gs.map_fn(lambda row: gs.tanh(x * row), w[:12])


def scan_gradient(x, w):
    return gs.gradients(gs.scan(lambda h, row: gs.tanh(h @ w + row), x[:12], x), w)[0]


def adam(x, w):
    return gs.train.AdamOptimizer().minimize(gs.reduce_sum(layers(x, w)))


@pytest.mark.parametrize("build", [layers, loop, loop_gradient, tensor_array, scan_gradient, adam])
def test_a_step_needs_about_its_predicted_peak(build, monkeypatch):
    x = gs.placeholder(gs.float32, [None, 64])
    result = build(x, gs.Variable(gs.random_normal([64, 64])))
    feeds = {x: np.ones((512, 64), np.float32)}
    with gs.Session() as session:
        [peak] = session.explain(result, feeds).predicted_peak_bytes.values()
    worker = in_process.Worker

    def run(limit):
        monkeypatch.setattr(in_process, "Worker", functools.partial(worker, memory_limit=limit))
        with gs.Session() as session:
            session.run(gs.global_variables_initializer())
            session.run(result, feeds)

    run(peak * 11 // 10)
    with pytest.raises(gs.errors.ResourceExhaustedError):
        run(peak * 3 // 4)


@pytest.mark.parametrize("automatic", [None, gs.AutoPlacement()])
def test_steps_that_wait_with_large_tensors_take_turns(automatic, monkeypatch):
    x = gs.placeholder(gs.float32, [None])
    large = x[:, None] * gs.ones([500])
    waited = gs.py_func(lambda top: (time.sleep(0.02), top)[1], [gs.reduce_max(large)], gs.float32)
    result = gs.reduce_min(gs.maximum(large, gs.reshape(waited, [])))
    limited = functools.partial(in_process.Worker, memory_limit=2_500_000)
    monkeypatch.setattr(in_process, "Worker", limited)
    with gs.Session(config=gs.ConfigProto(auto_placement=automatic)) as session:
        feeds = ({x: np.full(500, index)} for index in range(8))
        assert list(session.map(result, feeds)) == list(range(8))

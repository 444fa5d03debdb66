"""Optimizers' updates have loops of their own, which change no bit."""

import numpy as np
import pytest
from support.fusion import DEFAULT, OFF, assert_same_bits, awkward, config_at, run_at

import graphspan as gs
from graphspan.graph.op import OPS
from graphspan.worker.fusion import loop, updates

DTYPES = [np.float32, np.float64]
SHAPE = 37, 131
OPTIMIZERS = {
    "sgd": lambda: gs.train.GradientDescentOptimizer(0.1),
    "momentum": lambda: gs.train.MomentumOptimizer(0.1, 0.9),
    "nesterov": lambda: gs.train.MomentumOptimizer(0.1, 0.9, use_nesterov=True),
    "adam": lambda: gs.train.AdamOptimizer(0.1),
    "adamw": lambda: gs.train.AdamWOptimizer(0.1),
    "adagrad": lambda: gs.train.AdagradOptimizer(0.1),
    "rmsprop": lambda: gs.train.RMSPropOptimizer(0.1, 0.7, 0.3),
    "centered": lambda: gs.train.RMSPropOptimizer(0.1, 0.7, 0.3, centered=True),
    "adadelta": lambda: gs.train.AdadeltaOptimizer(0.5),
}


@pytest.fixture
def loops(compiled, monkeypatch):
    """Small tensors get loops at once. It has an entry for each run of one."""
    runs, run = [], loop.Loop.run
    monkeypatch.setattr(loop.Loop, "run", lambda *given: runs.append(run(*given)))
    monkeypatch.setattr(updates, "gain_s", lambda *sizes: 1.0)
    compiled()
    return runs


def assert_same_training(step, gradient):
    """Every variable and slot, and what the last step gives, after three steps."""
    results = []
    for level in (DEFAULT, OFF):
        with gs.Session(config=config_at(level)) as session:
            session.run(gs.global_variables_initializer())
            for seed in range(3):
                fed = awkward(gradient.shape.as_list(), gradient.dtype.as_numpy_dtype, seed)
                given = session.run(step, {gradient: fed})
            results.append(
                [x for x in [given, *session.run(gs.global_variables())] if x is not None]
            )
    assert_same_bits(*results)


def weights_and_gradient(dtype):
    return gs.Variable(awkward(SHAPE, dtype, 9)), gs.placeholder(dtype, SHAPE)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_updates_in_place(loops, name, dtype):
    weights, gradient = weights_and_gradient(dtype)
    assert_same_training(OPTIMIZERS[name]().apply_gradients([(gradient, weights)]), gradient)
    assert len(loops) == 3


def test_an_update_leaves_a_readers_value_alone(loops):
    weights, gradient = weights_and_gradient(np.float32)
    before = weights.read_value()
    with gs.control_dependencies([before]):
        step = OPTIMIZERS["adam"]().apply_gradients([(gradient, weights)])
    with gs.control_dependencies([step]):
        both = gs.stack([before, weights.read_value()])
    assert_same_training(both, gradient)
    assert len(loops) == 3


def test_the_rows_that_sparse_adam_has_no_gradient_for(loops):
    weights, values = gs.Variable(awkward(SHAPE, np.float32)), gs.placeholder(gs.float32, [3, 131])
    indices = gs.cast(gs.Variable([30.0, 2.0, 30.0]).assign_add([1, 1, 1]), gs.int32)
    rows = gs.IndexedSlices(values, indices)
    assert_same_training(OPTIMIZERS["adam"]().apply_gradients([(rows, weights)]), values)
    assert len(loops) == 3


def test_a_moving_average(loops):
    weights, value = weights_and_gradient(np.float32)
    with gs.control_dependencies([weights.assign(value)]):
        step = gs.train.ExponentialMovingAverage(0.7).apply([weights])
    assert_same_training(step, value)
    assert len(loops) == 3


@pytest.mark.parametrize("case", ["ftrl", "float16", "transposed", "reversed"])
def test_updates_that_suit_no_loop(loops, case):
    weights, fed = weights_and_gradient(np.float16 if case == "float16" else np.float32)
    optimizer = gs.train.FtrlOptimizer(0.1) if case == "ftrl" else OPTIMIZERS["momentum"]()
    gradient = fed
    if case == "transposed":
        gradient = gs.transpose(gs.reshape(fed, SHAPE[::-1]))
    elif case == "reversed":
        gradient = fed[::-1]
    assert_same_training(optimizer.apply_gradients([(gradient, weights)]), fed)
    assert not loops


@pytest.mark.parametrize("given", ["float64", "float16", ">f4"])
def test_no_loop_reads_a_users_op_that_returns_another_dtype(loops, request, given):
    @gs.register_op("Careless")
    class Careless(gs.Op):
        given: str

        def infer(self, x):
            return x

        def kernel(self, xp, x):
            return x.astype(self.given)

    request.addfinalizer(lambda: OPS.pop("Careless"))
    values = np.resize(np.float32([1, 2, 3]), (80, 131))
    x, weights = gs.placeholder(gs.float32, values.shape), gs.Variable(values)
    y = gs.apply_op(Careless(given), x)
    step = gs.train.GradientDescentOptimizer(2).apply_gradients([(y, weights)])
    with gs.control_dependencies([step]):
        fetches = [weights.read_value(), gs.reduce_max(y), (y + x) * x - x]
    found = run_at(DEFAULT, fetches, {x: values})
    assert not loops
    for result, expected in zip(found, [-values, 3, 2 * values**2 - values], strict=True):
        np.testing.assert_array_equal(result, expected)

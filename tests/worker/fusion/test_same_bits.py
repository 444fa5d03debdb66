"""By default, a step gives the same bits before its loops are compiled and after."""

import threading

import numpy as np
import pytest
from support.fusion import (
    DEFAULT,
    OFF,
    assert_same_bits,
    awkward,
    config_at,
    gelu,
    layer_norm,
    random_fusable,
    run_at,
)

import graphspan as gs
from graphspan.ops.nn.activations import Sigmoid
from graphspan.worker.fusion import agreement, llvm_source, machine_code, warm_up

DTYPES = [np.float32, np.float64]
MISS = warm_up.Candidate.miss


@pytest.mark.parametrize("dtype", DTYPES)
def test_random_graphs(ran, compiled, dtype):
    cases = []
    for seed in range(40):
        with gs.Graph().as_default() as graph:
            fetches, feeds = random_fusable(seed, dtype)
            cases.append((graph, fetches, feeds, run_at(DEFAULT, fetches, feeds)))
    assert not ran["Native"]
    compiled()
    for seed, (graph, fetches, feeds, before) in enumerate(cases):
        with graph.as_default():
            assert_same_bits(run_at(DEFAULT, fetches, feeds), before, f"seed {seed}")
    assert ran["Native"] > 15


UNARY = [
    *(gs.tanh, gs.exp, gs.log, gs.sin, gs.cos, gs.sqrt, gs.rsqrt, gs.abs, gs.square, gs.sigmoid),
    *(gs.reciprocal, gs.nn.relu, gs.nn.relu6, gs.nn.softmax, gs.nn.log_softmax, layer_norm),
    *(gs.reduce_sum, gs.reduce_mean, gs.reduce_max, gs.reduce_min),
]
BINARY = [gs.add, gs.subtract, gs.multiply, gs.divide, gs.maximum, gs.minimum]


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_op_on_edge_cases_and_odd_sizes(ran, compiled, dtype):
    x, y = gs.placeholder(dtype, [None, None]), gs.placeholder(dtype, [None, None])
    fetches = [op(-x) for op in UNARY + [gs.erf] * (dtype == np.float32)]
    fetches += [op(-x, -1) for op in UNARY[-4:]] + [op(-x, y) for op in BINARY]
    shapes = (3, 9), (1, 16), (7, 33), (61, 131), (3, 1031)
    feeds = [{x: awkward(shape, dtype), y: awkward(shape, dtype, 1)} for shape in shapes]
    # Zeros of either sign tie for the largest.
    feeds.append({x: np.minimum(0, feeds[3][x]), y: np.copysign(0, feeds[3][y])})
    feeds.append({x: np.copysign(0, feeds[3][x]), y: feeds[3][y][:, :1]})
    with gs.Session() as session:
        before = [session.run(fetch, feed) for fetch in fetches for feed in feeds]
        compiled()
        after = [session.run(fetch, feed) for fetch in fetches for feed in feeds]
    assert_same_bits(after, before)
    # On another processor, NumPy may settle a tie of zeros otherwise, and those ops get no loop.
    assert ran["Native"] >= len(before) - 4 * len(feeds)


VIEWS = {
    "inner": (lambda u: u[1:-1, 2:-3], True),
    "every other row": (lambda u: u[::2], True),
    "every other column": (lambda u: u[:, ::2], False),
    "upside down": (lambda u: u[::-1], False),
    "mirrored": (lambda u: u[:, ::-1], False),
    "transposed": (gs.transpose, False),
    "repeated": (lambda u: gs.broadcast_to(u[:1], gs.shape(u)), None),
}


@pytest.mark.parametrize("view", VIEWS)
def test_strided_inputs(ran, compiled, view):
    take, has_loop = VIEWS[view]
    u = gs.placeholder(gs.float32, [None, None])
    x = take(u)
    y = gs.exp(x) * x[:, :1] + x[0] - gs.reduce_sum(x, -1, keepdims=True)
    # How this sum rounds depends on the layout of `y`.
    fetches, rng = [y, gs.reduce_sum(y, 0), gs.reduce_sum(y)], np.random.default_rng(0)
    feeds = [{u: rng.normal(size=shape)} for shape in ((19, 21), (150, 203))]
    with gs.Session() as session:
        before = [value for feed in feeds for value in session.run(fetches, feed)]
        compiled()
        assert_same_bits([value for feed in feeds for value in session.run(fetches, feed)], before)
    assert has_loop in (None, ran["Native"] > 0)


@pytest.mark.parametrize("shape", [(), (4,), (7,), (3, 9)])
def test_a_long_chain(ran, compiled, shape):
    x = y = gs.placeholder(gs.float32, shape)
    for index in range(700):
        y = gs.sin(gs.tanh(y)) if index < 600 else gs.cos(y) * 0.99 + x
    feeds = {x: np.random.default_rng(0).normal(size=shape)}
    before = run_at(DEFAULT, y, feeds)
    assert_same_bits([before], [run_at(OFF, y, feeds)])
    compiled()
    assert_same_bits([run_at(DEFAULT, y, feeds)], [before])
    assert ran == {"Native": 1}


def test_steps_go_on_while_a_loop_compiles_and_no_bit_changes(ran, monkeypatch):
    entered, resume, original = threading.Event(), threading.Event(), machine_code.compiled

    def held(source):
        entered.set()
        assert resume.wait(60)
        return original(source)

    monkeypatch.setattr(machine_code, "compiled", held)
    monkeypatch.setattr(warm_up.Candidate, "miss", MISS)
    x = gs.placeholder(gs.float32, [None, 77])
    y = gs.tanh(gelu(layer_norm(x)))
    fetches, feeds = [y, gs.reduce_mean(y * y)], {x: np.random.default_rng(0).normal(size=(99, 77))}
    with gs.Session() as session:
        first = session.run(fetches, feeds)
        assert entered.wait(60)
        assert_same_bits(session.run(fetches, feeds), first)
        assert ran == {"Tiled": 2}
        resume.set()
        with warm_up._account.compiling:
            assert_same_bits(session.run(fetches, feeds), first)
    assert ran["Native"] == 1


def test_an_op_whose_kernel_gives_other_bits_gets_no_loop(ran, compiled, monkeypatch):
    def kernel(self, xp, x, *, out=None):
        return xp.add(xp.tanh(x / 2) / 2, 0.5, out=out)

    monkeypatch.setattr(agreement, "_verdicts", {})
    monkeypatch.setattr(Sigmoid, "loop_form", Sigmoid.kernel)
    monkeypatch.setattr(Sigmoid, "kernel", kernel)
    x = gs.placeholder(gs.float32, [None])
    feeds = {x: awkward(5000, np.float32)}
    compiled()
    assert_same_bits([run_at(DEFAULT, -gs.sigmoid(x), feeds)], [run_at(OFF, -gs.sigmoid(x), feeds)])
    assert not ran["Native"]
    run_at(DEFAULT, -gs.exp(x), feeds)
    assert ran["Native"] == 1


@pytest.mark.parametrize("missing", [(llvm_source, "caller_source"), (machine_code, "compiled")])
def test_without_llvm_or_numpys_loops_groups_stay_on_tiles(
    ran, compiled, monkeypatch, caplog, missing
):
    monkeypatch.setattr(*missing, None)
    x = gs.placeholder(gs.float32, [None])
    feeds = {x: awkward(5000, np.float32)}
    compiled()
    for y in (-gs.exp(x), -gs.sin(x)):
        assert_same_bits([run_at(DEFAULT, y, feeds)], [run_at(OFF, y, feeds)])
    assert ran == {"Tiled": 2}
    assert caplog.text.count("stay on NumPy") == 1
    warm_up._account.is_broken = False


def test_a_large_tanh_gives_the_same_bits_in_a_group_and_apart(ran):
    x = gs.placeholder(gs.float32, [None, 100])
    feeds, doubled = {x: awkward((1000, 100), np.float32)}, x + x
    together = run_at(DEFAULT, gs.tanh(doubled), feeds)
    assert ran == {"Tiled": 1}
    with gs.control_dependencies([gs.cumsum(doubled)]):
        apart = gs.tanh(doubled)
    assert_same_bits([run_at(DEFAULT, apart, feeds)], [together])
    assert ran == {"Tiled": 1}


def test_a_traced_step_gives_the_same_bits(ran, compiled):
    x = gs.placeholder(gs.float32, [None, 40])
    y, feeds = gs.tanh(gelu(layer_norm(x))), {x: awkward((500, 40), np.float32)}
    traced = gs.RunOptions(trace_level=gs.RunOptions.FULL_TRACE)
    with gs.Session(config=config_at(DEFAULT)) as session:
        before = session.run(y, feeds)
        compiled()
        assert_same_bits([session.run(y, feeds, traced, gs.RunMetadata())], [before])
    assert ran == {"Tiled": 1, "Native": 1}

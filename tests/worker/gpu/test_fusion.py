"""Fused CUDA kernels give what separate ones give, and are compiled only when that repays."""

import shutil
import subprocess
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.clusters import wait_until
from support.fake_cupy import raw
from support.op_checks import as_list, fed, sample
from support.users_ops import WITHOUT_LOOP, with_loop

import graphspan as gs
from graphspan.graph.op import OPS
from graphspan.timeline import Timeline
from graphspan.worker.gpu import builds, fused


@pytest.fixture(autouse=True)
def compiler(request):
    if not shutil.which("g++") and request.node.get_closest_marker("gpu") is None:
        pytest.skip("the stand-in needs g++")


def gelu(x):
    return 0.5 * x * (1 + gs.erf(x * 0.70710678))


def layer_norm(x, scale):
    mean = gs.reduce_mean(x, -1, keepdims=True)
    variance = gs.reduce_mean(gs.squared_difference(x, mean), -1, keepdims=True)
    return [(x - mean) * gs.rsqrt(variance + 1e-5) * scale, variance]


def many_functions(x, y):
    a = gs.maximum(gs.sin(x), gs.cos(y * 2)) - gs.minimum(-x, gs.tanh(y))
    return [a, gs.log(gs.abs(a) + 1) / gs.sqrt(gs.sigmoid(x)) + gs.nn.relu6(a)]


def with_extremes(*shape, dtype=np.float32):
    array = sample(*shape, dtype=dtype)
    rows = array.reshape(-1, shape[-1])
    rows[:3, -1] = np.nan, np.inf, -np.inf
    return array


# A graph, its inputs, and how many nodes each of its kernels must hold.
CASES = {
    "gelu-and-total": (
        lambda x: [y := gelu(x), gs.reduce_max(y[3:] * 2)],
        [with_extremes(5, 70)],
        [5, 2],
    ),
    "total": (
        lambda x: gs.reduce_mean(gelu(gs.transpose(x))),
        [sample(9, 40, dtype=np.float32)],
        [6],
    ),
    "layer-norm": (layer_norm, [with_extremes(4, 3, 300), sample(300, dtype=np.float32)], [8]),
    "softmax": (
        lambda x, mask: gs.nn.softmax(x * 3 + mask),
        [with_extremes(2, 3, 2, 7, dtype=np.float64), sample(2, 1, 1, 7)],
        [3],
    ),
    "row-without-its-axis": (
        lambda x: gs.reduce_min(gs.nn.log_softmax(x) * 2, 1),
        [with_extremes(9, 33)],
        [3],
    ),
    "functions": (many_functions, [with_extremes(4, 5, 3, dtype=np.float64), sample(5, 1)], [13]),
    "users-ops": (with_loop, [with_extremes(4, 3, 40), sample(40, dtype=np.float32)], [5]),
}


def session_at(level):
    optimizer = gs.OptimizerOptions(global_jit_level=level)
    options = gs.GraphOptions(optimizer_options=optimizer)
    return gs.Session(config=gs.ConfigProto(graph_options=options))


@pytest.fixture
def fused_runs(monkeypatch):
    """A group's first run starts its build. Each fused run adds its number of nodes to the list."""
    monkeypatch.setattr(builds, "REPAYS_AFTER_S", 0)
    runs, call = [], fused._CudaFused.__call__

    def counted(self, *arguments):
        runs.append(len(self.layout.fused))
        return call(self, *arguments)

    monkeypatch.setattr(fused._CudaFused, "__call__", counted)
    return runs


def run_once_fused(session, fetches, feeds, fused_runs, kernels=1):
    def is_fused():
        fused_runs.clear()
        results[:] = session.run(fetches, feeds)
        return len(fused_runs) >= kernels

    results = []
    wait_until(is_fused)
    return results


@pytest.mark.parametrize("name", CASES)
def test_each_group_becomes_one_kernel_that_agrees_with_the_cpu(gpu, fused_runs, users_ops, name):
    build, arrays, sizes = CASES[name]
    with fed(arrays, "rank") as (inputs, feeds):
        fetches = as_list(build(*inputs))
        with gs.device("/cpu:0"):
            on_cpu = as_list(build(*inputs))
        with session_at(gs.OptimizerOptions.OFF) as session:
            expected = session.run(on_cpu, feeds)
        with session_at(gs.OptimizerOptions.ON_2) as session:
            actual = run_once_fused(session, fetches, feeds, fused_runs, len(sizes))
    assert fused_runs == sizes
    for got, want in zip(actual, expected, strict=True):
        tolerance = 1e-5 if want.dtype == np.float32 else 1e-12
        assert_allclose(got, want, tolerance, tolerance, strict=True)
        assert np.isfinite(want).mean() > 0.5, "NaN would hide a wrong kernel"


@pytest.mark.skipif(not shutil.which("nvcc"), reason="it needs nvcc")
@pytest.mark.parametrize("name", ["layer-norm", "functions", "users-ops"])
def test_nvcc_takes_the_source(stand_in, fused_runs, users_ops, tmp_path, name):
    build, arrays, _ = CASES[name]
    raw.sources.clear()
    with fed(arrays, "rank") as (inputs, feeds), session_at(gs.OptimizerOptions.ON_2) as session:
        run_once_fused(session, build(*inputs), feeds, fused_runs)
    [source] = raw.sources
    (tmp_path / "kernel.cu").write_text(source)
    command = ["nvcc", "--cubin", "-Werror=all-warnings", *builds.OPTIONS, "kernel.cu"]
    subprocess.run(command, cwd=tmp_path, check=True)


@pytest.mark.parametrize("name", WITHOUT_LOOP)
def test_a_users_op_with_no_loop_form_or_a_wrong_one_gets_no_kernel(
    stand_in, users_ops, monkeypatch, name
):
    wanted = []
    monkeypatch.setattr(builds.Build, "miss", lambda *given: wanted.append(given))
    x = gs.placeholder(gs.float32, [None, 40])
    with session_at(gs.OptimizerOptions.ON_2) as session:
        session.run(WITHOUT_LOOP[name](x), {x: sample(5, 40)})
        assert not wanted
        session.run(gelu(x), {x: sample(5, 40)})
        assert wanted


def test_no_kernel_reads_a_users_op_that_returns_another_dtype(stand_in, fused_runs, request):
    given = ["float32"]

    @gs.register_op("Careless")
    class Careless(gs.Op):
        def infer(self, x):
            return x

        def kernel(self, xp, x):
            return x.astype(given[0])

    request.addfinalizer(lambda: OPS.pop("Careless"))
    x, values = gs.placeholder(gs.float32, [2, 3]), np.float32([[1, 2, 3], [4, 5, 6]])
    y = (gs.apply_op(Careless(), x) + x) * x - x
    with session_at(gs.OptimizerOptions.ON_2) as session:
        run_once_fused(session, [y], {x: values}, fused_runs)
        fused_runs.clear()
        given[0] = "float64"
        assert_allclose(session.run(y, {x: values}), 2 * values**2 - values)
    assert not fused_runs


def test_one_kernel_serves_other_sizes_and_a_trace_lists_each_node(stand_in, fused_runs):
    x = gs.placeholder(gs.float32, [None, None], name="secret")
    y = gs.tanh(gs.exp(x, name="first") + x, name="last")
    raw.sources.clear()
    with session_at(gs.OptimizerOptions.ON_2) as session:
        run_once_fused(session, [y], {x: sample(2, 3)}, fused_runs)
        other, metadata = sample(9, 50, dtype=np.float32), gs.RunMetadata()
        stand_in.clear()
        options = gs.RunOptions(trace_level=gs.RunOptions.FULL_TRACE)
        result = session.run(y, {x: other}, options, metadata)
    assert_allclose(result, np.tanh(np.exp(other) + other), 1e-5, 1e-6)
    assert stand_in["launches"] == stand_in["raw_launches"] == len(raw.sources) == 1
    assert "secret" not in raw.sources[0]
    spans = Timeline(metadata.step_stats).spans
    assert [span.name for span in spans if span.kind == "kernel"] == ["first", "add", "last"]


@pytest.mark.parametrize(("level", "repays_after_s"), [("ON_1", 0), ("ON_2", 0.25)])
def test_nothing_is_compiled_by_default_or_before_it_repays(
    stand_in, monkeypatch, level, repays_after_s
):
    monkeypatch.setattr(builds, "REPAYS_AFTER_S", repays_after_s)
    x = gs.placeholder(gs.float32)
    y = gelu(x)
    before = set(threading.enumerate())
    with session_at(getattr(gs.OptimizerOptions, level)) as session:
        for _ in range(20):
            session.run(y, {x: sample(4, 4)})
        assert "graphspan-nvrtc" not in {t.name for t in set(threading.enumerate()) - before}


def test_steps_go_on_while_a_kernel_compiles_and_after_that_fails(
    stand_in, fused_runs, monkeypatch, caplog
):
    may_fail = threading.Event()

    def fail(kernel):
        assert may_fail.wait(60)
        raise RuntimeError("no compiler")

    monkeypatch.setattr(raw.RawKernel, "compile", fail)
    x = gs.placeholder(gs.float32)
    y = gs.exp(x) + x
    with session_at(gs.OptimizerOptions.ON_2) as session:
        assert [session.run(y, {x: [0, 0]}).tolist() for _ in range(3)] == [[1, 1]] * 3
        may_fail.set()
        wait_until(lambda: "did not compile: no compiler" in caplog.text)
        assert session.run(y, {x: [0, 0]}).tolist() == [1, 1]
    assert fused_runs == []

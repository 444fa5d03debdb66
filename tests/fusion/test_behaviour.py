"""What fusion leaves as it is, what it remembers, and when it loads native code."""

import inspect
import subprocess
import sys

import numpy as np
import pytest
from support.fusion import OFF, ON_1, ON_2, config_at, gelu, layer_norm, run_at

import graphspan as gs
from graphspan.ops.joining import Concat
from graphspan.worker.fusion import interpreter
from graphspan.worker.fusion.compiler import MAX_SHAPES


@pytest.mark.parametrize("level", [ON_1, ON_2])
def test_an_error_names_the_node_within_a_group(ran, level):
    x, y = gs.placeholder(gs.float32), gs.placeholder(gs.float32)
    z = gs.tanh(gs.add(gs.exp(x), y, name="culprit"))
    with pytest.raises(gs.errors.InvalidArgumentError, match="AddV2 'culprit'"):
        run_at(level, z, {x: np.ones((100, 30)), y: np.ones((100, 31))})


@pytest.mark.parametrize("level", [ON_1, ON_2])
def test_partitions_timelines_and_cost_graphs_list_every_node(ran, level):
    x = gs.placeholder(gs.float32, [None, 40])
    y = gelu(layer_norm(x))
    seen = {}
    for at in (OFF, level):
        metadata = gs.RunMetadata()
        options = gs.RunOptions(trace_level=gs.RunOptions.FULL_TRACE, output_partition_graphs=True)
        with gs.Session(config=config_at(at, build_cost_model=1)) as session:
            session.run(y, {x: np.ones((500, 40))}, options, metadata)
        seen[at] = (
            [node.name for node in metadata.partition_graphs[0].node],
            sorted(n.node_name for d in metadata.step_stats.dev_stats for n in d.node_stats),
            {n.name: [output.size for output in n.output_info] for n in metadata.cost_graph.node},
        )
    assert ran.total() == 1
    assert seen[level] == seen[OFF]
    assert seen[level][2]["Erf"] == [500 * 40 * 4]


def test_shape_arithmetic_runs_once_for_each_shape_within_a_bound(fresh_graph, monkeypatch):
    calls, kernel = [], Concat.kernel
    x = gs.placeholder(gs.float32, [None, None])
    shape = gs.shape(x)
    y = gs.reshape(x, gs.concat([shape[1:] * 2, shape[:1] // 2], 0))
    monkeypatch.setattr(Concat, "kernel", lambda *a, **k: (calls.append(1), kernel(*a, **k))[1])
    with gs.Session() as session:

        def calls_for(*rows):
            calls.clear()
            for n in rows:
                assert session.run(y, {x: np.ones((n, 3))}).shape == (6, n // 2)
            return len(calls)

        calls_for(100_000)
        assert calls_for(2, 4, 2, 4, 2) == 2
        calls_for(*range(6, 6 + 2 * MAX_SHAPES, 2))
        assert calls_for(2) == 1


def test_a_fetched_shape_is_the_callers_own(fresh_graph):
    x = gs.placeholder(gs.float32, [None, None])
    y = -(gs.shape(x) * 2) + 1
    with gs.Session() as session:
        session.run(y, {x: np.ones((2, 3))})[:] = 0
        assert session.run(y, {x: np.ones((2, 3))}).tolist() == [-3, -5]


def test_numba_is_loaded_only_at_on_2_and_once_it_would_have_paid():
    code = """
import sys, time, numpy as np, graphspan as gs
from graphspan.worker.fusion import native
x = y = gs.placeholder(gs.float32, [4])
for _ in range(500):
    y = gs.sin(gs.tanh(y))
def steps(level, count):
    options = gs.GraphOptions(optimizer_options=gs.OptimizerOptions(global_jit_level=level))
    with gs.Session(config=gs.ConfigProto(graph_options=options)) as session:
        return [session.run(y, {x: np.ones(4)}) for _ in range(count)][-1]
plain = steps(0, 1000)
steps(2, 3)
time.sleep(0.2)
assert "numba" not in sys.modules
steps(2, 1000)
while native.loader_for(np.dtype("float32")).run is None:
    time.sleep(0.01)
np.testing.assert_allclose(steps(2, 1), plain, 1e-4)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("changed", ["elementary", "opcodes", "interpreter"])
def test_the_disk_cache_is_apart_for_each_dtype_and_version_of_the_sources(monkeypatch, changed):
    def name(dtype):
        return interpreter._named_for_the_cache(np.dtype(dtype)).__qualname__

    before, read = name("float32"), inspect.getsource
    assert name("float32") == before != name("float64")
    assert before in interpreter.compiled(np.dtype("float32"))._cache._impl.filename_base
    monkeypatch.setattr(inspect, "getsource", lambda m: read(m) + "#" * (changed in m.__name__))
    assert name("float32") != before


def test_no_update_in_place_changes_a_folded_shape(fresh_graph):
    x, variable = gs.placeholder(gs.float32, [None, None]), gs.Variable([0, 0])
    y, feeds = -(gs.shape(x) * 2) + 1, {x: np.ones((2, 3))}
    with gs.control_dependencies([variable.assign(y)]):
        raised = variable.assign_add([1, 1])
    with gs.Session() as session:
        for _ in range(3):
            results = session.run([y * gs.cast(x[0, 0], gs.int32), raised], feeds)
            assert [result.tolist() for result in results] == [[-3, -5], [-2, -4]]

"""What fusion leaves as it is, and what it remembers."""

import numpy as np
import pytest
from support.fusion import DEFAULT, OFF, config_at, gelu, layer_norm, run_at

import graphspan as gs
from graphspan.ops.array.joining import Concat
from graphspan.worker.codegen.emitter import MAX_SHAPES


def test_an_error_names_the_node_within_a_group(ran, either_path):
    x, y = gs.placeholder(gs.float32), gs.placeholder(gs.float32)
    z = gs.tanh(gs.add(gs.exp(x), y, name="culprit"))
    with pytest.raises(gs.errors.InvalidArgumentError, match="AddV2 'culprit'"):
        run_at(DEFAULT, z, {x: np.ones((100, 30)), y: np.ones((100, 31))})


def test_partitions_timelines_and_cost_graphs_list_every_node(ran, either_path):
    x = gs.placeholder(gs.float32, [None, 40])
    y = gelu(layer_norm(x))
    seen = {}
    for at in (OFF, DEFAULT):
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
    assert seen[DEFAULT] == seen[OFF]
    assert seen[DEFAULT][2]["Erf"] == [500 * 40 * 4]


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


def test_no_update_in_place_changes_a_folded_shape(fresh_graph):
    x, variable = gs.placeholder(gs.float32, [None, None]), gs.Variable([0, 0])
    y, feeds = -(gs.shape(x) * 2) + 1, {x: np.ones((2, 3))}
    with gs.control_dependencies([variable.assign(y)]):
        raised = variable.assign_add([1, 1])
    with gs.Session() as session:
        for _ in range(3):
            results = session.run([y * gs.cast(x[0, 0], gs.int32), raised], feeds)
            assert [result.tolist() for result in results] == [[-3, -5], [-2, -4]]

"""Descriptions and measurements read like TensorFlow's protos."""

import copy
import pickle

import numpy as np
import pytest
from support.clusters import WORKER1

import graphspan as gs
from graphspan.tracing.records import Recording, Span
from graphspan.tracing.step_stats import StepStats

COPIES = [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]


def sizes(shape):
    return [dim.size for dim in shape.dim]


def stats_of(metadata, name):
    devices = metadata.step_stats.dev_stats
    [stats] = [node for device in devices for node in device.node_stats if node.node_name == name]
    return stats


@pytest.fixture(params=["in process", "cluster"])
def metadata(request, fresh_graph):
    remote = request.param == "cluster"
    x = gs.placeholder(gs.float32, [None, 3])
    weights = gs.Variable(np.ones((3, 3), np.float32))
    with gs.device(WORKER1 if remote else ""):
        parts = gs.split(x @ weights, [1, 2], axis=1, name="parts")
    target = request.getfixturevalue("cluster").target if remote else ""
    config = gs.ConfigProto(
        isolate_session_state=True, graph_options={"build_cost_model": 1, "infer_shapes": True}
    )
    options = gs.RunOptions(trace_level="FULL_TRACE", output_partition_graphs=True)
    filled = gs.RunMetadata()
    with gs.Session(target, config=config) as session:
        session.run(weights.initializer)
        session.run(parts, {x: np.ones((5, 3))}, options, filled)
    return filled


@pytest.mark.parametrize("copied", COPIES)
def test_static_shapes(fresh_graph, copied):
    for shape in ([None, 3], [], None):
        gs.placeholder(gs.float32, shape)
    nodes = fresh_graph.as_graph_def(add_shapes=True).node
    shapes = copied([node.attr["_output_shapes"].list.shape[0] for node in nodes])
    assert list(map(sizes, shapes)) == [[-1, 3], [], []]
    assert [shape.unknown_rank for shape in shapes] == [False, False, True]
    assert shapes[1] != shapes[2]
    assert nodes[0].attr["_output_shapes"][0].as_list() == [None, 3]


def test_measured_shapes(metadata, tmp_path):
    outputs = stats_of(metadata, "parts").output
    assert [output.slot for output in outputs] == [0, 1]
    described = [output.tensor_description for output in outputs]
    assert [sizes(tensor.shape) for tensor in described] == [[5, 1], [5, 2]]
    assert [tensor.allocation_description.requested_bytes for tensor in described] == [20, 40]
    metadata.cost_graph.save(tmp_path / "costs.json")
    for model in (metadata.cost_graph, gs.CostModel.load(tmp_path / "costs.json")):
        [cost] = [node for node in model.node if node.name == "parts"]
        assert [sizes(output.shape) for output in cost.output_info] == [[5, 1], [5, 2]]


def test_times_in_both_units():
    spans = [
        Span("queue", "a", "Exp", "task", "cpu", 1.5, 4.25),
        Span("kernel", "a", "Exp", "task", "cpu", 4.25, 7.0),
        Span("kernel", "b", "Neg", "task", "cpu", 7.0, 7.5),
    ]
    stats = StepStats(lambda: Recording(step=3, epoch_us=1000, duration_us=9, spans=spans))
    a, b = stats.dev_stats[0].node_stats
    assert (a.scheduled_micros, a.all_start_micros, a.all_end_rel_micros) == (1001, 1004, 3)
    assert (a.scheduled_nanos, a.all_start_nanos) == (1_001_500, 1_004_250)
    assert (a.op_start_rel_nanos, a.op_end_rel_nanos, a.all_end_rel_nanos) == (0, 2750, 2750)
    assert b.scheduled_nanos == b.all_start_nanos == 1_007_000
    assert repr(stats).splitlines() == [
        "StepStats of step 3, 9 us",
        "  cpu",
        "    at 4 us, for 3 us: a = Exp()",
        "    at 7 us, for 0 us: b = Neg()",
    ]
    assert repr(StepStats(lambda: Recording(spans=spans * 30))).endswith("10 more in dev_stats")
    assert "not traced" in repr(StepStats())


def test_has_field(metadata):
    for name in ("step_stats", "cost_graph"):
        assert metadata.HasField(name)
        assert not gs.RunMetadata().HasField(name)
    with pytest.raises(ValueError, match="partition_graphs"):
        metadata.HasField("partition_graphs")


@pytest.mark.parametrize("copied", COPIES)
def test_traced_metadata_can_be_copied(metadata, copied):
    other = copied(metadata)
    assert other.step_stats.dev_stats == metadata.step_stats.dev_stats
    assert copied(stats_of(other, "parts")).output[1].slot == 1
    assert other.cost_graph == metadata.cost_graph
    assert repr(other.partition_graphs) == repr(metadata.partition_graphs)
    traces = [gs.timeline.Timeline(m.step_stats).to_chrome_trace() for m in (other, metadata)]
    assert traces[0] == traces[1]

"""What plans, timelines, cost models and errors say of a sharded step."""

import inspect
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import meshes
from support.op_checks import sample
from support.user_ops import define_op

import graphspan as gs

MESH = meshes.mesh_of(a=3)
ROWS = MESH.split("a")
TRIO = gs.Mesh({"a": 3}, ["/job:worker/task:0", "/job:worker/task:1", "/job:ps/task:0"])


def line_above():
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno - 1}"


def test_shardings_has_variables_feeds_and_all_that_follows_from_them():
    x = gs.placeholder(gs.float32, [None, 4], name="x")
    labels = gs.placeholder(gs.float32, [None, 4], name="labels")
    w = gs.Variable(gs.ones([4, 4]), sharding=MESH.split(), name="w")
    y = gs.add(gs.matmul(gs.shard(x, ROWS, name="rows"), w, name="product"), labels, name="y")
    aside = gs.random_uniform([2], name="aside")
    with meshes.session() as session:
        plan = session.explain([y, aside], dict.fromkeys([x, labels], np.ones((7, 4))))
    split = dict.fromkeys(["x", "labels", "rows", "product", "y"], ROWS)
    assert plan.shardings == {**split, "w": MESH.split()}
    assert plan.layouts[0].nbytes == 7 * 4 * 4
    nodes = {node.name: node for node in plan.nodes}
    for name in plan.shardings:
        assert [device[-5:] for device in nodes[name].devices] == ["CPU:0", "CPU:1", "CPU:2"]
        assert nodes[name].reason.endswith("a copy" if name == "w" else "a part")
    assert nodes["aside"].devices == [plan.placement["aside"]]
    assert repr(plan).endswith("on 3 devices>")
    assert "x and 4 more: float32[7, 4], 112 B; axis 0 in 3 parts over 'a'" in plan.summary()
    assert f"y: ({y.op.type}): localhost:0 CPU:0, localhost:0 CPU:1, localhost:0 CPU:2  [" in str(
        plan
    )


def test_a_fed_annotation_still_lays_out_its_feed():
    x = gs.shard(gs.placeholder(gs.float64, [None, 2]) + 100, ROWS, name="x")
    y = gs.square(x, name="y")
    with meshes.session() as session:
        feeds = {x: sample(5, 2)}
        assert session.explain(y, feeds).shardings == {"x": ROWS, "y": ROWS}
        assert_allclose(session.run([x, y], feeds), [feeds[x], feeds[x] ** 2])


def test_a_fetch_that_needs_a_sum_is_blamed_on_the_fetched_node():
    total = gs.reduce_sum(gs.shard(gs.random_uniform([9]), ROWS), name="total")
    line = line_above()
    gs.no_op()
    with meshes.session() as session:
        assert session.explain(total).collectives == [("all-reduce", "total", 8, "total", line, "")]


@pytest.mark.parametrize("rule", [None, "_ j -> _ j"])
def test_a_gather_for_want_of_a_rule_is_marked(request, rule):
    flip = define_op(request, np.flipud, sharding_rule=lambda op, inputs, outputs: rule)
    y = flip(gs.Variable(gs.ones([9, 100]), sharding=ROWS, name="w"))
    with meshes.session() as session:
        plan = session.explain(y)
    [gather] = plan.collectives
    assert (gather.name, gather.no_rule) == ("w", "" if rule else y.op.type)
    for text in (plan.summary(), plan.to_html()):
        assert ("has no sharding rule" in text) == (rule is None)


@pytest.mark.parametrize(
    "options", [{}, {"enable_bfloat16_sendrecv": True}, {"enable_recv_scheduling": True}], ids=str
)
def test_collectives_have_the_bytes_that_are_planned_and_that_travel(cluster, fresh_graph, options):
    x = gs.placeholder(gs.float32, [None, 300_000])
    rows = gs.shard(x, TRIO.split("a")) + 1
    results = [
        gs.shard(gs.reduce_sum(rows, 0), TRIO.split()),
        gs.shard(gs.reduce_sum(-rows, 0), TRIO.split("a")),
        gs.shard(rows * 2, TRIO.split(None, "a")),
        rows[1:] + rows[:-1],
        gs.shard(rows[:, :5], TRIO.split()),
    ]
    step, feeds = gs.group([own * 3 for own in results]), {x: np.ones((4, 300_000), np.float32)}
    config, metadata = gs.ConfigProto(graph_options=gs.GraphOptions(**options)), gs.RunMetadata()
    with gs.Session(cluster.target, config=config) as session:
        plan = session.explain(step, feeds)
        session.run(step, feeds, gs.RunOptions(trace_level=gs.RunOptions.FULL_TRACE), metadata)
    traced = gs.timeline.Timeline(metadata.step_stats).transfers
    assert len(meshes.kinds(plan)) == 5
    assert (
        sum(own.wire_bytes for own in plan.collectives)
        == sum(own.wire_bytes for own in plan.transfers)
        == sum(own.wire_bytes for own in traced if own.collective)
    )


@pytest.mark.parametrize("how", ["all-reduce", "reduce-scatter", "gs.all_reduce"])
def test_a_large_sum_sets_out_before_the_work_that_does_not_need_it(how):
    def two_products(x):
        early = gs.matmul(x, x, transpose_a=True, name="early")
        return early, gs.matmul(x, gs.tanh(x[:, :200]), transpose_a=True, name="late")

    if how == "gs.all_reduce":
        towers = []
        for device in MESH.devices:
            with gs.device(device):
                towers.append(two_products(gs.random_uniform([3, 300])))
        sums = [total for terms in zip(*towers, strict=True) for total in gs.all_reduce(terms)]
    else:
        products = two_products(gs.shard(gs.random_uniform([3000, 300]), ROWS))
        sums = [gs.shard(y, MESH.split() if how == "all-reduce" else ROWS) for y in products]
    metadata = gs.RunMetadata()
    with meshes.session() as session:
        options = gs.RunOptions(output_partition_graphs=True)
        session.run([-total for total in sums], options=options, run_metadata=metadata)
    assert len(metadata.partition_graphs) == 3
    for graph in metadata.partition_graphs:
        ops = [node.op.lstrip("_") for node in graph.node]
        early, late = (index for index, op in enumerate(ops) if op == "MatMul")
        assert ops[early:late].count("Send") == 2
        assert "Recv" not in ops[early:late]


def test_every_part_on_a_timeline_leads_to_the_users_line():
    x = gs.placeholder(gs.float32, [None, 2000])
    w = gs.Variable(gs.ones([2000]), sharding=MESH.split())
    scaled = gs.shard(x, ROWS) * w
    y = gs.nn.softmax(scaled, 0, name="y")
    line, metadata = line_above(), gs.RunMetadata()
    with meshes.session() as session:
        session.run(w.initializer)
        options = gs.RunOptions(trace_level=gs.RunOptions.FULL_TRACE)
        session.run(y, {x: np.ones((5, 2000))}, options, metadata)
    timeline = gs.timeline.Timeline(metadata.step_stats)
    events = json.loads(timeline.to_chrome_trace())["traceEvents"]
    kernels = [event for event in events if event.get("cat") == "kernel"]
    assert {"gs.ReduceScatter", "gs.AllGather"} <= {event["args"]["op"] for event in kernels}
    for event in kernels:
        assert event["args"]["created_at"].startswith(__file__)
        assert (event["args"]["created_at"] == line) == event["name"].startswith("y/")
    labels = {
        (e["args"].get("collective"), e["args"].get("created_at"))
        for e in events
        if e.get("cat") == "transfer"
    }
    assert labels == {(None, None), ("reduce-scatter", line), ("all-gather", line)}
    assert 'id="collectives"' in timeline.to_html()


def test_a_cost_model_serves_predictions_and_recv_scheduling(cluster, fresh_graph, tmp_path):
    x = gs.placeholder(gs.float32, [None, 600])
    rows = gs.tanh(gs.shard(x, TRIO.split("a")))
    y = gs.shard(gs.matmul(rows, gs.tile(rows, [1, 3]), transpose_a=True), TRIO.split("a"))
    feeds = {x: sample(3000, 600, dtype=np.float32)}
    options = gs.GraphOptions(build_cost_model=1, enable_recv_scheduling=True)
    with gs.Session(cluster.target, config=gs.ConfigProto(graph_options=options)) as session:
        assert not session.explain(y, feeds).measured
        first = session.run(y, feeds)
        session.cost_model.save(tmp_path / "costs.json")
        assert session.explain(y, feeds).measured
        assert_allclose(session.run(y, feeds), first)
    model = gs.CostModel.load(tmp_path / "costs.json")
    assert {"gs.ReduceScatter", "_Hold"} <= {node.op for node in model.node}
    for node in model.node:
        node.compute_cost = 5_000_000 * (node.op == "gs.ReduceScatter")
    config = gs.ConfigProto(auto_placement=gs.AutoPlacement(cost_model=model))
    with gs.Session(cluster.target, config=config) as session:
        # Another fetch, with collectives of its own, does not change the names of these.
        plan = session.explain([gs.reduce_max(rows), y], feeds)
    assert plan.predicted_step_s == pytest.approx(5, abs=0.5)


def test_an_error_in_a_part_names_the_users_node():
    x = gs.placeholder(gs.int32, [3])
    y = gs.floordiv(7, gs.shard(x, ROWS), name="quotient")
    picked = gs.gather(gs.shard(gs.random_uniform([9, 2]), ROWS), x, name="picked")
    with meshes.session() as session:
        for fetch, text in [
            (y, "part 1 of FloorDiv 'quotient' failed"),
            (picked, " 'picked' failed"),
        ]:
            with pytest.raises(gs.errors.InvalidArgumentError, match=text) as caught:
                session.run(fetch, {x: [1, 0, 9]})
            assert caught.value.op is fetch.op

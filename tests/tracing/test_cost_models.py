"""Cost models of real steps."""

import time

import numpy as np
import pytest
from support.clusters import PS, WORKER1, partitions

import graphspan as gs


def measuring(target="", **options):
    config = gs.ConfigProto(isolate_session_state=True, graph_options=gs.GraphOptions(**options))
    return gs.Session(target, config=config)


@pytest.mark.parametrize("in_process", [False, True])
def test_steps_are_counted_for_each_set_of_feeds_and_fetches(cluster, fresh_graph, in_process):
    x = gs.placeholder(gs.float32, [])
    kinds = [gs.exp(x), gs.sin(x)]
    built = []
    target = "" if in_process else cluster.target
    with measuring(target, build_cost_model=2, build_cost_model_after=3) as session:
        assert session.cost_model is None
        for step in range(1, 9):
            for fetch in kinds:
                metadata = gs.RunMetadata()
                session.run(fetch, {x: 1}, run_metadata=metadata)
                assert metadata.step_stats.dev_stats == []
                if metadata.cost_graph.node:
                    assert metadata.cost_graph == session.cost_model
                    built.append((step, metadata.cost_graph.steps))
        assert session.timelines == []
    assert built == [(5, 2), (5, 2), (7, 4), (7, 4)]


def test_nodes_and_links(cluster, fresh_graph, tmp_path):
    x = gs.placeholder(gs.float32, [None, 500])
    with gs.device(PS):
        w = gs.Variable(gs.ones([500, 400]), name="w")
    with gs.device(WORKER1):
        y = gs.nn.relu(gs.matmul(x, w, name="product"), name="y")
    with measuring(cluster.target, build_cost_model=3) as session:
        session.run(w.initializer)
        for _ in range(3):
            session.run(y, {x: np.ones((300, 500))})
        model = session.cost_model
    nodes, by_id = {n.name: n for n in model.node}, {n.id: n for n in model.node}
    product, [output] = nodes["product"], nodes["product"].output_info
    assert (output.shape, output.dtype, output.size) == ((300, 400), "float32", 480_000)
    assert [by_id[i.preceding_node].op for i in product.input_info] == ["_Feed", "_Recv"]
    assert (product.temporary_memory_size, product.persistent_memory_size) == (480_000, 0)
    assert (nodes["w"].temporary_memory_size, nodes["w"].persistent_memory_size) == (0, 800_000)
    assert product.compute_cost > 0
    [link] = model.link
    assert (link.source, link.target) == (nodes["w"].device, product.device)
    assert link.bytes_per_s == pytest.approx(800_000 / link.latency_us * 1e6)
    model.save(tmp_path / "costs.json")
    assert gs.CostModel.load(tmp_path / "costs.json") == model


def test_one_slow_step_does_not_move_the_figure(fresh_graph):
    delay = gs.placeholder(gs.float64, [])
    nap = gs.py_func(lambda s: time.sleep(s) or s, [delay], gs.float64, name="nap")
    with measuring(build_cost_model=5) as session:
        slept = []
        for seconds in (0.01, 0.02, 1.0, 0.03, 0.04):
            start = time.perf_counter()
            session.run(nap, {delay: seconds})
            slept.append(1e6 * (time.perf_counter() - start))
        cost = next(node for node in session.cost_model.node if node.name == "nap")
    assert 30_000 <= cost.compute_cost <= np.median(slept)
    assert 0 < cost.compute_cost_spread <= sorted(slept)[3]


def test_recv_scheduling_goes_by_the_measured_costs_once_there_are_some(cluster, fresh_graph):
    """By its shapes `nap` is free, and so covers no transfer; measured, it covers all of it."""
    x = gs.placeholder(gs.float32, [])
    with gs.device(PS):
        w = gs.Variable(gs.ones([1 << 20]))
    with gs.device(WORKER1):
        before = gs.exp(x, name="before")
        nap = gs.py_func(lambda value: time.sleep(1) or value, [before], gs.float32, name="nap")
        nap.set_shape([])
        total = gs.reduce_sum(w * nap)

    def request(session):
        nodes = [n for own in partitions(session, total, {x: 0}).values() for n in own]
        return [n.input for n in nodes if n.op == "_Recv" and "task:1" in n.device]

    with measuring(cluster.target, build_cost_model=1, enable_recv_scheduling=True) as session:
        session.run(w.initializer)
        assert [request(session), request(session)] == [[[]], [["^before"]]]


def test_nodes_after_a_very_long_loop_are_still_measured(fresh_graph):
    count = gs.while_loop(lambda i: i < 40_000, lambda i: i + 1, [0])
    nap = gs.py_func(lambda _: time.sleep(0.1), [count], [], name="nap")
    with measuring(build_cost_model=1) as session:
        session.run(nap)
        costs = {node.name: node.compute_cost for node in session.cost_model.node}
    assert costs["nap"] >= 100_000

"""Every combination of rewrites gives what NumPy gives."""

import numpy as np
import pytest
from support.clusters import DEVICES
from support.random_graphs import RandomGraph
from support.speed import only_first

import graphspan as gs


def check(graph, feeds, actual, passes):
    for got, want in zip(actual, graph.expected(feeds), strict=True):
        np.testing.assert_allclose(
            got, want, rtol=1e-7, atol=1e-9, equal_nan=False, strict=True, err_msg=f"{passes}"
        )


@pytest.mark.parametrize("seed", only_first(6, range(100, 112)))
def test_random_graph_in_process(fresh_graph, options, combinations, observe, seed):
    # With fewer devices, more neighbours share one, and more rewrites apply.
    graph = RandomGraph(seed, ["/cpu:0", "/cpu:1", "/cpu:2"][: 1 + seed % 3], 4)
    sizes = []
    for passes in combinations:
        config = gs.ConfigProto(device_count={"CPU": 3}, graph_options=options(passes))
        with gs.Session(config=config) as session:
            session.run(gs.global_variables_initializer())
            feeds = graph.random_feeds()
            step = observe(session, graph.fetches, feeds)
        check(graph, feeds, step.result, passes)
        sizes.append(len(step.nodes))
        for fetch in graph.fetches:
            if fetch.op.type not in ("Placeholder", "VariableV2"):
                assert step.named(fetch.op.name).device.endswith(fetch.device[-1:])
    assert sizes[-1] < sizes[0]


@pytest.mark.parametrize("seed", only_first(6, range(16)))
def test_random_graph_on_a_cluster(cluster, fresh_graph, options, combinations, seed):
    graph = RandomGraph(200 + seed, DEVICES, 200 if seed % 4 == 0 else 4)
    for index, passes in enumerate((combinations[seed], combinations[16 + seed], combinations[-1])):
        config = gs.ConfigProto(isolate_session_state=True, graph_options=options(passes))
        config.graph_options.enable_recv_scheduling = index > 0
        with gs.Session(cluster.target, config=config) as session:
            session.run(gs.global_variables_initializer())
            feeds = graph.random_feeds()
            check(graph, feeds, session.run(graph.fetches, feeds), passes)


def test_a_graph_far_deeper_than_the_stack_collapses(run):
    y = x = gs.placeholder(gs.float32, [2])
    total = gs.constant(0.0)
    for _ in range(1500):
        y, total = gs.reshape(gs.negative(-y) * 1, [2]), total + 1
    step = run(y + total, {x: [1, 2]})
    assert sorted(node.op for node in step.nodes) == ["AddV2", "Const", "_Feed", "_Fetch"]
    assert step.result.tolist() == [1501, 1502]

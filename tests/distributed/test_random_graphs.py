"""Placement and transport do not change what a graph computes."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.clusters import DEVICES, held, partitions, wait_until
from support.random_graphs import RandomGraph

import graphspan as gs

# Tensors that travel inside a message, and ones that take buffers, shared memory and threads.
SMALL, LARGE = 4, 200
CASES = [(seed, SMALL) for seed in range(60)] + [(seed, LARGE) for seed in range(60, 80)]


def check(graph, feeds, actual):
    for got, want in zip(actual, graph.expected(feeds), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-7, atol=1e-9, equal_nan=False, strict=True)


@pytest.mark.parametrize(("seed", "side"), CASES)
def test_placed_graph_equals_numpy_and_both_transports_agree(cluster, fresh_graph, seed, side):
    graph = RandomGraph(seed, DEVICES, side)
    steps = [graph.random_feeds() for _ in range(3)]
    results = []
    for transport in ("auto", "tcp"):
        config = gs.ConfigProto(isolate_session_state=True, transport=transport)
        with gs.Session(cluster.target, config=config) as session:
            session.run(gs.global_variables_initializer())
            with ThreadPoolExecutor(len(steps)) as pool:
                results.append(list(pool.map(session.run, [graph.fetches] * len(steps), steps)))
            assert len(partitions(session, graph.fetches, steps[0])) > 1
            wait_until(lambda: held(cluster, "steps") == held(cluster, "leases") == 0)
    for feeds, shared_memory, tcp in zip(steps, *results, strict=True):
        check(graph, feeds, shared_memory)
        assert [a.tobytes() for a in shared_memory] == [a.tobytes() for a in tcp]


@pytest.mark.parametrize(("seed", "side"), CASES[::2])
def test_in_process_graph_equals_numpy(fresh_graph, seed, side):
    graph = RandomGraph(seed, ["/cpu:0", "/cpu:1", "/cpu:2"], side)
    with gs.Session(config=gs.ConfigProto(device_count={"CPU": 3})) as session:
        session.run(gs.global_variables_initializer())
        for _ in range(2):
            feeds = graph.random_feeds()
            check(graph, feeds, session.run(graph.fetches, feeds))

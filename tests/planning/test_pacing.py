"""Holding back a fast sender never stalls a step."""

import numpy as np
import pytest
from support.random_graphs import RandomGraph

import graphspan as gs
from graphspan.master import pacing, planner
from graphspan.master.admission import MAX_BYTES_IN_FLIGHT, UNKNOWN_BYTES, Window

pytestmark = pytest.mark.usefixtures("fresh_graph")

DEVICES = ["/cpu:0", "/cpu:1", "/cpu:2"]
CONFIG = gs.ConfigProto(device_count={"CPU": 3}, operation_timeout_in_ms=60_000)


@pytest.fixture
def receipts(monkeypatch):
    """Lets a sender be only one tensor ahead. Lists how many receipts each plan gets."""
    counts = []

    def counting(partitions, new_ids):
        paced = pacing.pace_senders(partitions, new_ids)
        before, after = (sum(len(own.nodes) for own in each) for each in (partitions, paced))
        counts.append((after - before) // 2)
        return paced

    monkeypatch.setattr(planner, "pace_senders", counting)
    for name in ("MAX_BYTES_IN_FLIGHT", "SMALL_BYTES"):
        monkeypatch.setattr(pacing, name, 0)
    monkeypatch.setattr(pacing, "MIN_TENSORS_AHEAD", 1)
    return counts


def test_random_graphs_finish_with_the_same_results(receipts):
    traced = gs.RunOptions(trace_level=gs.RunOptions.FULL_TRACE)
    for seed in range(24):
        with gs.Graph().as_default():
            graph = RandomGraph(seed, DEVICES[: 2 + seed % 2], side=4, nodes=40)
            feeds = graph.random_feeds()
            with gs.Session(config=CONFIG) as session:
                session.run(gs.global_variables_initializer())
                options = traced if seed % 3 == 0 else None
                actual = session.run(graph.fetches, feeds, options, gs.RunMetadata())
        for got, want in zip(actual, graph.expected(feeds), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-7, atol=1e-9, err_msg=f"seed {seed}")
    assert sum(receipts) > 24


@pytest.mark.parametrize(("reverse", "expected"), [(False, 7), (True, 0)])
def test_a_sender_waits_unless_its_last_tensor_is_needed_first(receipts, reverse, expected):
    x = total = gs.placeholder(gs.float32, [2])
    with gs.device(DEVICES[0]):
        made = [x + n for n in range(2, 10)]
    with gs.device(DEVICES[1]):
        for tensor in made[::-1] if reverse else made:
            total = total + tensor
    with gs.Session(config=CONFIG) as session:
        assert session.run(total, {x: [0, 1]}).tolist() == [44, 53]
    assert receipts == [expected]


@pytest.mark.parametrize(
    ("feed_bytes", "expected"),
    [(4, MAX_BYTES_IN_FLIGHT // UNKNOWN_BYTES), (16 << 20, 8), (1 << 30, 6)],
)
def test_steps_of_unknown_size_are_admitted_by_their_feeds(feed_bytes, expected):
    window, feeds = (
        Window(0, unknown_tensors=2, devices=6),
        [np.broadcast_to(np.uint8(0), feed_bytes)],
    )
    assert sum(window.enter(step, feeds) for step in range(100)) == expected
    assert not window.enter(100, []), "no step overtakes another"
    assert window.leave(expected) and not list(window.admit())
    assert window.leave(0)
    assert [step for step, _ in window.admit()] == [expected + 1]

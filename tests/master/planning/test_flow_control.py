"""Holding back a fast sender never stalls a step."""

import threading

import numpy as np
import pytest
from support.random_graphs import RandomGraph

import graphspan as gs
from graphspan.graph.op import register_op
from graphspan.graph.types.spec import Spec
from graphspan.master import plans
from graphspan.master.planning import admission, flow_control, planner
from graphspan.master.planning.admission import MAX_BYTES_IN_FLIGHT, UNKNOWN_BYTES, Window
from graphspan.ops.base.core import emit
from graphspan.ops.base.waiting import WaitingOp

pytestmark = pytest.mark.usefixtures("fresh_graph")

DEVICES = ["/cpu:0", "/cpu:1", "/cpu:2"]
CONFIG = gs.ConfigProto(device_count={"CPU": 3}, operation_timeout_in_ms=60_000)


@pytest.fixture
def acknowledgements(monkeypatch):
    """Lets a sender be only one tensor ahead. Lists how many acknowledgements each plan gets."""
    counts = []

    def counting(partitions, new_ids):
        controlled = flow_control.add_flow_control(partitions, new_ids)
        before, after = (sum(len(own.nodes) for own in each) for each in (partitions, controlled))
        counts.append((after - before) // 2)
        return controlled

    monkeypatch.setattr(planner, "add_flow_control", counting)
    for name in ("MAX_BYTES_IN_FLIGHT", "SMALL_BYTES"):
        monkeypatch.setattr(flow_control, name, 0)
    monkeypatch.setattr(flow_control, "MIN_TENSORS_AHEAD", 1)
    return counts


def test_random_graphs_finish_with_the_same_results(acknowledgements):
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
    assert sum(acknowledgements) > 24


@pytest.mark.parametrize(("reverse", "expected"), [(False, 7), (True, 0)])
def test_a_sender_waits_unless_its_last_tensor_is_needed_first(acknowledgements, reverse, expected):
    x = total = gs.placeholder(gs.float32, [2])
    with gs.device(DEVICES[0]):
        made = [x + n for n in range(2, 10)]
    with gs.device(DEVICES[1]):
        for tensor in made[::-1] if reverse else made:
            total = total + tensor
    with gs.Session(config=CONFIG) as session:
        assert session.run(total, {x: [0, 1]}).tolist() == [44, 53]
    assert acknowledgements == [expected]


def test_strings_count_as_large_although_their_shape_is_small(acknowledgements, monkeypatch):
    monkeypatch.setattr(flow_control, "SMALL_BYTES", 1024)
    x = total = gs.placeholder(gs.string, [1])
    with gs.device(DEVICES[0]):
        made = [x + letter for letter in "abcd"]
    with gs.device(DEVICES[1]):
        for tensor in made:
            total = total + tensor
    with gs.Session(config=CONFIG) as session:
        assert session.run(total, {x: ["-"]}).tolist() == [b"--a-b-c-d"]
    assert acknowledgements == [3]


RELEASED = threading.Event()


@register_op("TestAwaitsRelease")
class AwaitsRelease(WaitingOp):
    """Stands for a barrier."""

    def infer(self, x):
        return Spec(x.dtype, x.shape)

    def run(self, waiter, x):
        while not RELEASED.is_set():
            yield from waiter.sleep(0.01)
        return [x]


@pytest.mark.parametrize("in_a_branch", [False, True])
@pytest.mark.parametrize("taken_first", [0, 3, 8])
def test_a_sender_waits_only_for_what_comes_before_a_barrier(
    acknowledgements, taken_first, in_a_branch
):
    def barrier(value):
        if in_a_branch:
            return gs.cond(x[1] > 0, lambda: emit(AwaitsRelease(), value), lambda: value)
        return emit(AwaitsRelease(), value)

    RELEASED.clear()
    x = total = gs.placeholder(gs.float32, [2])
    with gs.device(DEVICES[0]):
        made = [x + n for n in range(2, 10)]
        with gs.control_dependencies(made):
            release = gs.py_func(lambda: RELEASED.set(), [], [])
    with gs.device(DEVICES[1]):
        total = barrier(sum(made[:taken_first], total))
        total = sum(made[taken_first:], total)
    with gs.Session(config=CONFIG) as session:
        assert session.run([total, release], {x: [0, 1]})[0].tolist() == [44, 53]
    assert acknowledgements == [min(taken_first, 7)]


def test_saving_and_restoring_are_no_barriers(tmp_path):
    variable = gs.Variable([0.0, 0.0])
    saver = gs.train.Saver([variable])
    with gs.Session(config=CONFIG) as session:
        session.run(variable.initializer)
        saver.restore(session, saver.save(session, str(tmp_path / "model")))
    shards = [op for op in variable.graph.get_operations() if "Shard" in op.type]
    assert len(shards) == 2
    assert not any(op._op.steps_awaited for op in shards)


def test_a_window_lets_in_all_the_steps_that_one_update_needs(monkeypatch):
    windows = []

    def noting(routes):
        windows.append(admission.window_for(routes))
        return windows[-1]

    monkeypatch.setattr(admission, "MAX_BYTES_IN_FLIGHT", 0)
    monkeypatch.setattr(plans, "window_for", noting)
    with gs.device(DEVICES[0]):
        step, weight = gs.train.get_or_create_global_step(), gs.Variable(0.0)
    with gs.device(DEVICES[1]):
        x = gs.placeholder(gs.float32, [])
        optimizer = gs.train.SyncReplicasOptimizer(gs.train.GradientDescentOptimizer(1.0), 6, 6)
        train = optimizer.minimize(gs.square(weight - x), step)
    hook = optimizer.make_session_run_hook(True, 0)
    with gs.train.MonitoredTrainingSession(hooks=[hook], config=CONFIG) as monitored:
        session = monitored._sess._sess._sess._sess
        steps = [session.submit(train, {x: 1}) for _ in range(6)]
        assert [running.result() for running in steps] == [1] * 6
    admitted = [sum(own.enter(n, []) for n in range(20)) for own in windows if own]
    assert max(admitted) == 6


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

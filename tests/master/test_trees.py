"""Steps of many tasks start and report by trees."""

import contextlib
import math
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pytest
from support.simulated_cluster import SimulatedCluster

import graphspan as gs
from graphspan.master.planning.trees import FAN_OUT
from graphspan.protocol import messages
from graphspan.protocol.relays import MAX_RELAYED_BYTES
from graphspan.session import session as session_module
from graphspan.worker.worker import Worker


@pytest.fixture
def simulate(monkeypatch, fresh_graph):
    """Gives a cluster of so many tasks, and a session on it."""
    with contextlib.ExitStack() as stack:

        def start(count, **settings):
            cluster = SimulatedCluster(count, **settings)
            monkeypatch.setattr(session_module, "connector", lambda target, config: cluster)
            return cluster, stack.enter_context(gs.Session())

        yield start


def on_each(cluster, make):
    made = []
    for index, task in enumerate(cluster.tasks):
        with gs.device(task):
            made.append(make(index))
    return made


def open_steps(session):
    processes = session._remote.ask(lambda id: messages.Status(with_counts=True))
    return sum(process.counts["steps"] for process in processes)


@pytest.mark.parametrize("count", [64, 1024])
def test_the_longest_path_of_a_step_is_logarithmic(simulate, count):
    cluster, session = simulate(count)
    x = gs.placeholder(gs.int32, [])
    feeds = on_each(cluster, lambda index: gs.placeholder(gs.int32, []))
    fetches = on_each(cluster, lambda index: feeds[index] * x)
    values = [np.array(index, np.int32) for index in range(count)] + [np.array(3, np.int32)]
    feed_dict, expected = dict(zip([*feeds, x], values, strict=True)), list(range(0, 3 * count, 3))
    most = FAN_OUT * math.ceil(math.log(count, FAN_OUT)) + 1

    def check(run, starter):
        cluster.count_from_here()
        assert run() == expected
        starts, whole = max(cluster.started.values()), cluster.clocks[starter]
        assert len(cluster.started) == count
        assert starts <= most and whole - starts <= most

    session.run(fetches, feed_dict)
    check(lambda: session.run(fetches, feed_dict), "master")
    [resolved] = session._signatures.values()
    with cluster.leased(resolved.plain.plan_id) as run:
        check(lambda: run(values), "client")


@pytest.mark.parametrize("length", [1, MAX_RELAYED_BYTES // 4 + 1])
def test_tasks_of_every_kind_share_the_trees(simulate, length):
    cluster, session = simulate(40)
    x = gs.placeholder(gs.float32, [None])
    results = []

    def make(index):
        if index % 5 == 1:  # It is started by a tensor, and the task before it ends silently.
            results[-1] = results[-1] + 1
        elif index % 5 == 2:
            results.append(gs.py_func(np.negative, [x], gs.float32))
        elif index % 5 == 3:
            results.append(gs.reduce_max(x + results[-1]))
        else:
            results.append(x * index)

    on_each(cluster, make)
    fed = np.full(length, 2, np.float32)
    expected = [own for i in range(0, 40, 5) for own in (fed * i + 1, -fed, 0, fed * (i + 4))]
    for _ in range(3):
        for actual, wanted in zip(session.run(results, {x: fed}), expected, strict=True):
            np.testing.assert_array_equal(actual, wanted)
    assert open_steps(session) == 0


def test_a_failure_in_a_tree_stops_the_step_on_every_task(simulate):
    cluster, session = simulate(40)
    lengths = gs.placeholder(gs.int32, [40, 1])
    fetches = on_each(cluster, lambda i: gs.reshape([float(i)], lengths[i], name=f"reshape_{i}"))
    for culprit in (0, 1, 17, 39):
        fed = np.ones((40, 1), np.int32)
        assert np.concatenate(session.run(fetches, {lengths: fed})).tolist() == list(range(40))
        fed[culprit] = 2
        with pytest.raises(gs.errors.InvalidArgumentError) as caught:
            session.run(fetches, {lengths: fed})
        assert caught.value.op.name == f"reshape_{culprit}"
        assert open_steps(session) == 0


def test_no_start_can_overtake_the_freeing_of_arrays_under_a_limit(simulate, monkeypatch):
    reached, freed = Future(), Future()

    def free_slowly(worker, master, request):
        reached.set_result(None)
        yield freed

    monkeypatch.setattr(Worker, "_free_arrays", free_slowly)
    _, session = simulate(1, memory_limit=1 << 20)
    assert session.run(gs.constant(1)) == 1
    with ThreadPoolExecutor(1) as pool:
        freeing = pool.submit(
            session._remote.ask, lambda id: messages.FreeArrays(id, [], [], False)
        )
        reached.result(60)
        assert open_steps(session) == 0
        was_answered = freeing.done()
        freed.set_result(None)
    assert not was_answered and freeing.result() is None

"""Each task counts the iterations of a plain counting loop for itself."""

import time

import numpy as np
import pytest
from support.clusters import PS, WORKER0, WORKER1, held

import graphspan as gs


def run(session, fetches, feeds=None):
    """The results, and whether any task was sent a loop's predicate."""
    metadata, options = gs.RunMetadata(), gs.RunOptions(output_partition_graphs=True)
    results = session.run(fetches, feeds, options, metadata)
    names = [node.name for graph in metadata.partition_graphs for node in graph.node]
    return results, any("LoopCond/_recv" in name for name in names)


def round_the_tasks(x):
    for task in (PS, WORKER1):
        with gs.device(task):
            x = x * 3 % 1009
    return x


@pytest.mark.parametrize("count", [0, 1, 3, 4, 5, 41])
def test_the_limit_may_come_from_another_task(cluster, cluster_session, count):
    fed = gs.placeholder(gs.int32, [])
    with gs.device(WORKER1):
        limit = fed * 2
    with gs.device(WORKER0):
        loop = gs.while_loop(
            lambda i, _: i < limit,
            lambda i, x: (i + 2, round_the_tasks(x)),
            [0, 1],
            parallel_iterations=4,
            maximum_iterations=30,
        )
    done = min(count, 30)
    assert run(cluster_session, loop, {fed: count}) == ([2 * done, 9**done % 1009], False)
    assert held(cluster, "steps") == 0


def test_an_inner_loop_may_count_up_to_the_outer_one(cluster_session):
    def outer(i, x):
        _, x = gs.while_loop(lambda j, _: j < i, lambda j, y: (j + 1, round_the_tasks(y)), [0, x])
        return i + 1, x

    _, result = gs.while_loop(lambda i, _: i < 13, outer, [0, 1])
    assert run(cluster_session, result) == (9 ** sum(range(13)) % 1009, False)


def test_a_counter_that_waits_for_an_update_still_holds_everyone_back(cluster_session):
    with gs.device(PS):
        total = gs.Variable(0)

    def body(i, _):
        with gs.device(WORKER1):
            seen = total + 0
        with gs.control_dependencies([total.assign(seen + 1)]):
            return i + 1, seen

    loop = gs.while_loop(lambda i, _: i < 25, body, [0, 0])
    cluster_session.run(total.initializer)
    assert run(cluster_session, loop) == ([25, 24], True)


def test_a_predicate_that_reads_a_variable_is_computed_once(cluster_session):
    limit = gs.Variable(3)
    loop = gs.while_loop(lambda i, _: i < limit, lambda i, x: (i + 1, round_the_tasks(x)), [0, 1])
    cluster_session.run(limit.initializer)
    assert run(cluster_session, loop) == ([3, 729], True)


@pytest.mark.parametrize("counter", [WORKER0, WORKER1])
def test_a_fast_task_stays_within_the_window_of_a_slow_one(cluster_session, counter):
    def now():
        return gs.py_func(lambda: np.int64(time.monotonic_ns()), [], gs.int64)

    def body(i, fast, slow):
        with gs.device(WORKER0):
            fast = gs.concat([fast, gs.reshape(now(), [1])], 0)
        with gs.device(WORKER1), gs.control_dependencies([gs.py_func(pause, [], [])]):
            slow = gs.concat([slow, gs.reshape(now(), [1])], 0)
        return i + 1, fast, slow

    def pause():
        time.sleep(0.005)

    with gs.device(counter):
        empty, growing = gs.zeros([0], gs.int64), gs.TensorShape([None])
        shapes = [gs.TensorShape([]), growing, growing]
        loop = gs.while_loop(lambda i, *_: i < 20, body, [0, empty, empty], shapes, 3)
    (_, fast, slow), sent = run(cluster_session, loop)
    assert not sent and len(fast) == 20
    assert (fast[3:] > slow[:-3]).all()

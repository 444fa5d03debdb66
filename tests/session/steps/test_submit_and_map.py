"""Several steps of one session in flight."""

import asyncio
import concurrent.futures
import itertools
import subprocess
import sys
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.clusters import WORKER0, WORKER1, endless_loop, held, wait_until

import graphspan as gs
from graphspan.session.steps.futures import MAX_IN_FLIGHT


def two_stages():
    with gs.device(WORKER0):
        x = gs.placeholder(gs.float32, [None])
        doubled = gs.check_numerics(x * 2, "bad batch")
    with gs.device(WORKER1):
        return x, doubled + 1


def test_a_thousand_submissions_before_any_is_read_all_succeed(cluster_session):
    x, y = two_stages()
    feed = np.zeros(10_000, np.float32)  # Large enough for shared memory.
    futures = []
    for index in range(1000):
        feed[:] = index
        futures.append(cluster_session.submit({"y": y}, {x: feed}))
    results = [future.result()["y"] for future in futures]
    assert [(r[0], r[-1]) for r in results] == [(2 * i + 1,) * 2 for i in range(1000)]


def test_map_keeps_order_and_goes_on_after_an_error(cluster_session):
    x, y = two_stages()
    feeds = [[0], [np.nan], [2], [[3]], np.full(500_000, 4), [5]]
    results = cluster_session.map(y, ({x: feed} for feed in feeds))
    assert next(results) == [1]
    with pytest.raises(gs.errors.InvalidArgumentError, match="bad batch"):
        next(results)
    assert next(results) == [5]
    with pytest.raises(ValueError, match="Cannot feed"):
        next(results)
    assert [result[0] for result in results] == [9, 11]


def test_map_stays_a_bounded_way_ahead_of_its_reader(fresh_graph):
    x = gs.placeholder(gs.int32, [])
    made = itertools.count()
    with gs.Session() as session:
        results = session.map(x + 1, ({x: index} for index in made), max_in_flight=3)
        assert list(itertools.islice(results, 5)) == [1, 2, 3, 4, 5]
    assert next(made) == 7


def test_submit_waits_while_too_many_steps_run(fresh_graph):
    started, release, returned = threading.Semaphore(0), threading.Event(), threading.Event()
    wait = gs.py_func(lambda: (started.release(), release.wait())[1], [], gs.bool)
    with gs.Session() as session:
        futures = [session.submit(wait) for _ in range(MAX_IN_FLIGHT)]
        for _ in futures:
            started.acquire()
        one_more = threading.Thread(target=lambda: (session.submit(wait).result(), returned.set()))
        one_more.start()
        assert not started.acquire(timeout=0.3)
        assert session.run(gs.constant(1) + 1) == 2
        release.set()
        assert returned.wait(60)
        assert all(future.result() for future in futures)


def test_cancelling_stops_a_running_step_and_no_other(cluster, cluster_session):
    loop, passes = endless_loop(WORKER0, WORKER1)
    x, y = two_stages()
    cluster_session.run(passes.initializer)
    before = cluster_session.submit(y, {x: [1]})
    endless = cluster_session.submit(loop)
    after = cluster_session.submit(y, {x: [2]})
    wait_until(lambda: cluster_session.run(passes) > 0)
    assert endless.cancel()
    assert concurrent.futures.wait([endless], 60).done == {endless}
    assert (before.result(), after.result()) == ([3], [5])
    wait_until(lambda: held(cluster, "steps") == 0)
    assert not after.cancel()


def test_dropping_a_map_cancels_its_steps(cluster, cluster_session):
    forever = gs.placeholder(gs.bool, [])
    result = gs.while_loop(lambda n: forever, lambda n: n + 1, [0])
    results = cluster_session.map(result, [{forever: False}, {forever: True}, {forever: True}])
    assert next(results) == 0
    wait_until(lambda: held(cluster, "steps") >= 4)
    del results
    wait_until(lambda: held(cluster, "steps") == 0)


def test_closing_the_session_fails_the_steps_in_flight(fresh_graph):
    loop, passes = endless_loop("/cpu:0")
    session = gs.Session()
    session.run(passes.initializer)
    futures = [session.submit(loop) for _ in range(3)]
    session.close()
    assert [type(f.exception(60)) for f in futures] == [gs.errors.CancelledError] * 3
    with pytest.raises(RuntimeError, match="closed Session"):
        session.submit(loop)


def test_updates_of_steps_in_flight_are_all_applied(cluster_session):
    total = gs.Variable(np.zeros(100_000, np.float32))
    update = total.assign_add(np.ones(100_000, np.float32))
    cluster_session.run(total.initializer)
    seen = list(cluster_session.map(update, [None] * 40))
    assert all(value.min() == value.max() for value in seen)
    assert sorted(value[0] for value in seen) == list(range(1, 41))


def test_a_callback_may_submit(fresh_graph):
    x = gs.placeholder(gs.int32, [])
    y, last = x + 1, concurrent.futures.Future()
    with gs.Session() as session:

        def again(done):
            if done.result() < 100:
                session.submit(y, {x: done.result()}).add_done_callback(again)
            else:
                last.set_result(done.result())

        session.submit(y, {x: 0}).add_done_callback(again)
        assert_array_equal(last.result(60), 100)


def test_bad_arguments_raise_at_once(fresh_graph):
    x = gs.placeholder(gs.int32, [])
    with gs.Session() as session:
        with pytest.raises(ValueError, match="Cannot feed"):
            session.submit(x + 1, {x: [1, 2]})
        with pytest.raises(TypeError, match="a feed_dict for each step"):
            session.map(x + 1, {x: 1})
        with pytest.raises(ValueError, match="cannot fetch"):
            session.map("nothing:0", [])


def test_a_slow_callback_does_not_keep_a_cancelled_step_running(fresh_graph):
    loop, passes = endless_loop("/cpu:0")
    ended = []
    with gs.Session() as session:
        session.run(passes.initializer)
        endless = session.submit(loop)
        wait_until(lambda: session.run(passes) > 0)
        endless.add_done_callback(lambda done: ended.extend(concurrent.futures.wait([done], 20)[0]))
        assert endless.cancel()
    assert ended == [endless]


def test_futures_work_with_asyncio_timeouts_and_a_dropped_session(fresh_graph):
    x = gs.placeholder(gs.int32, [])
    y = gs.while_loop(lambda n: n < 0, lambda n: gs.minimum(n, -1), [x])
    assert gs.Session().submit(y, {x: 7}).result(60) == 7

    async def main(session):
        endless = session.submit(y, {x: -1})
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.wrap_future(endless), 0.01)
        limited = session.submit(y, {x: -1}, gs.RunOptions(timeout_in_ms=20))
        assert await asyncio.wrap_future(session.submit(y, {x: 3})) == 3
        return endless, limited

    with gs.Session() as session:
        endless, limited = futures = asyncio.run(main(session))
        assert set(concurrent.futures.as_completed(futures, 60)) == set(futures)
    assert endless.cancelled()
    assert isinstance(limited.exception(), gs.errors.DeadlineExceededError)


def test_python_exits_quietly_with_steps_in_flight():
    script = """
import graphspan as gs
x = gs.ones([200, 200]) / 200
y = gs.while_loop(lambda h: True, lambda h: h @ x, [x])
session = gs.Session()
futures = [session.submit(y) for _ in range(4)]
print(session.submit(gs.constant(1) + 1).result())
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, b"2\n", b"")

"""Fetched arrays are the caller's, fed arrays are never changed, and updates are whole."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.clusters import PS, WORKER0, WORKER1, held, wait_until

import graphspan as gs

SIZES = [3, 300_000]


@pytest.mark.parametrize("size", SIZES)
def test_fetched_arrays_are_writable_and_outlast_later_steps(cluster_session, size):
    with gs.device(PS):
        v = gs.Variable(gs.zeros([size]))
        bump = v.assign_add(gs.ones([size]))
    with gs.device(WORKER1):
        doubled = bump * 2
    cluster_session.run(v.initializer)
    kept = [cluster_session.run([bump, doubled]) for _ in range(5)]
    for step, (bumped, twice) in enumerate(kept, 1):
        assert_array_equal(bumped, step)
        assert_array_equal(twice, 2 * step)
        bumped[:] = twice[:] = -1
    assert_array_equal(cluster_session.run(v), 5)


@pytest.mark.parametrize("size", SIZES)
def test_fed_array_can_be_reused_at_once(cluster_session, size):
    x = gs.placeholder(gs.float32, [size])
    with gs.device(PS):
        v = gs.Variable(gs.zeros([size]))
    with gs.device(WORKER1):
        negated = -x
    fed = np.ones(size, np.float32)
    _, result, echoed = cluster_session.run([v.assign(x).op, negated, x], {x: fed})
    assert_array_equal(fed, 1)
    fed[:] = 7
    cluster_session.run(negated, {x: fed})
    assert_array_equal([cluster_session.run(v), -result, echoed], 1)


def test_no_reader_sees_half_an_update(cluster_session):
    with gs.device(PS):
        v = gs.Variable(gs.zeros([1 << 20]))
        bump = v.assign_add(gs.ones([1 << 20])).op
    with gs.device(WORKER1):
        spread = gs.reduce_max(v) - gs.reduce_min(v)
    cluster_session.run(v.initializer)
    done = threading.Event()

    def write():
        for _ in range(100):
            cluster_session.run(bump)

    def read(fetch, measure):
        seen = set()
        while not done.is_set():
            seen.add(float(measure(cluster_session.run(fetch))))
        return seen

    with ThreadPoolExecutor(4) as pool:
        readers = [pool.submit(read, spread, float), pool.submit(read, v, np.ptp)]
        try:
            for writer in [pool.submit(write), pool.submit(write)]:
                writer.result()
        finally:
            done.set()
    assert [reader.result() for reader in readers] == [{0}, {0}]
    assert_array_equal(cluster_session.run(v), 200)


@pytest.mark.parametrize("size", SIZES)
def test_each_use_of_a_variable_sees_the_updates_before_it(cluster_session, size):
    with gs.device(PS):
        v = gs.Variable(gs.ones([size]))
    with gs.device(WORKER0):
        before = v[::2]  # A view: it must not change with the variable.
        with gs.control_dependencies([before]):
            update = v.assign_add(gs.ones([size]))
    with gs.device(WORKER1):
        after = v + update * 0
        late_use_of_early_read = before + after[::2] * 0
    cluster_session.run(v.initializer)
    for step in (1, 2, 3):
        early, late = cluster_session.run([late_use_of_early_read, after])
        assert_array_equal(early, step)
        assert_array_equal(late, step + 1)


def test_a_buffer_is_not_reused_while_a_view_of_it_lives(cluster_session):
    x = gs.placeholder(gs.float32, [600, 600])
    with gs.device(WORKER1):
        made = x + 1
        view = gs.transpose(made)
        last_use = made * 2
        total = last_use + view
    assert_array_equal(cluster_session.run(total, {x: np.ones((600, 600))}), 6)


def test_closing_a_session_frees_all_that_it_held(cluster, fresh_graph):
    table = gs.constant(np.arange(100_000.0))
    with gs.device(PS):
        v = gs.Variable(table)
    with gs.device(WORKER1):
        total = gs.reduce_sum(v + table)
    with gs.Session(cluster.target, config=gs.ConfigProto(isolate_session_state=True)) as session:
        session.run(v.initializer)
        assert session.run(total) == 99_999 * 100_000
        assert session.run(total * 2) == 2 * 99_999 * 100_000
        # One copy on the task that uses it, however many plans do, and none as an initial value.
        assert held(cluster, "constants") == 1
    for what in ("sessions", "plans", "steps", "constants", "leases"):
        wait_until(lambda what=what: held(cluster, what) == 0)


def test_a_fetched_variable_has_the_updates_of_its_step(cluster_session):
    with gs.device(PS):
        v = gs.Variable(1.0)
    with gs.device(WORKER1):
        doubled = v * 2
        update = v.assign(doubled).op
    cluster_session.run(v.initializer)
    assert cluster_session.run([v, doubled, update]) == [2, 2, None]

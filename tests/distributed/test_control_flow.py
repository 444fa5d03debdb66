"""Branches and loops whose bodies span tasks."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support.clusters import PS, WORKER0, WORKER1, endless_loop, held, wait_until
from support.faults import Gate, frozen

import graphspan as gs


def test_timeout_stops_an_endless_loop_on_every_task(cluster, cluster_session):
    loop, passes = endless_loop(PS, WORKER0, WORKER1)
    # From below zero it ends after one pass. So planning takes none of the timeout.
    passes.load(-2, cluster_session)
    assert cluster_session.run(loop) == -1
    cluster_session.run(passes.initializer)
    with pytest.raises(gs.errors.DeadlineExceededError, match=WORKER1):
        cluster_session.run(loop, options=gs.RunOptions(timeout_in_ms=1500))
    stopped_at = cluster_session.run(passes)
    assert stopped_at > 0
    assert held(cluster, "steps") == 0
    assert cluster_session.run(passes) == stopped_at


def test_iterations_do_not_need_the_master(cluster, cluster_session, tmp_path_factory):
    start = Gate(tmp_path_factory.mktemp("start"), PS)

    def body(count):
        count = passes.assign_add(count * 0 + 1)
        with gs.device(WORKER1):
            return count + 1

    with gs.device(PS):
        passes = gs.Variable(0.0)
        loop = gs.while_loop(lambda count: count <= 600, body, [start.zero])
    with gs.control_dependencies([loop]):
        end = Gate(tmp_path_factory.mktemp("end"), WORKER1)
    cluster_session.run(passes.initializer)
    running = cluster_session.submit(end.zero)
    start.wait_until_reached()
    assert cluster_session.run(passes) == 0
    with frozen(cluster.master_pid):
        start.open()
        end.wait_until_reached()
    assert cluster_session.run(passes) == 600
    cluster_session.close()
    end.open()
    with pytest.raises(gs.errors.CancelledError):
        running.result()


def test_an_endless_loop_does_not_starve_its_device(cluster_session):
    loop, passes = endless_loop(WORKER1)
    with gs.device(WORKER1):
        heavy = gs.reduce_sum(gs.random_uniform([1 << 20]) * 0 + 1)
    cluster_session.run(passes.initializer)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(cluster_session.run, loop)
        wait_until(lambda: cluster_session.run(passes) > 1000)
        assert cluster_session.run(heavy) == 1 << 20
        cluster_session.close()
        assert isinstance(running.exception(), gs.errors.CancelledError)


def test_a_fast_task_stays_within_the_window_of_a_slow_one(cluster_session):
    with gs.device(PS):
        fast = gs.Variable(0)

    def body(i, lead):
        with gs.device(PS):
            following = fast.assign(i + 1)
        with gs.device(WORKER1):
            slow = gs.cast(gs.reduce_sum(gs.random_uniform([1 << 20])) * 0, gs.int32)
            with gs.control_dependencies([slow]):
                return following, gs.maximum(lead, fast - i)

    with gs.device(PS):
        _, lead = gs.while_loop(lambda i, _: i < 20, body, [0, 0], parallel_iterations=3)
    cluster_session.run(fast.initializer)
    assert 1 <= cluster_session.run(lead) <= 3


def test_untaken_branch_does_not_read_its_variable(cluster_session):
    with gs.device(PS):
        v = gs.Variable(5)
    with gs.device(WORKER1):
        value = gs.cond(gs.is_variable_initialized(v), lambda: v, lambda: -1)
    assert cluster_session.run(value) == -1
    cluster_session.run(v.initializer)
    assert cluster_session.run(value) == 5


def test_a_read_after_a_branch_or_loop_sees_its_updates(cluster_session):
    with gs.device(PS):
        v = gs.Variable(0)

    def body(i):
        with gs.control_dependencies([gs.cond(i < 3, lambda: v.assign_add(10).op, gs.no_op)]):
            return i + 1

    with gs.device(WORKER1):
        early = v + 0
        total = gs.while_loop(lambda i: i < 5, body, [early]) + v
    cluster_session.run(v.initializer)
    assert cluster_session.run([early, total]) == [0, 35]


def test_only_the_needed_results_and_loop_variables_are_computed(cluster_session):
    unfed = gs.placeholder(gs.int32, [])
    with gs.device(WORKER1):
        count, _ = gs.while_loop(lambda i, _: i < 3, lambda i, s: (i + 1, s + unfed), [0, 0])
        first, _ = gs.cond(count > 0, lambda: (1, unfed + 1), lambda: (2, unfed))
    assert cluster_session.run([count, first]) == [3, 1]


def test_nesting_goes_deeper_than_python_blocks_can(cluster_session):
    def nested(x, depth):
        if not depth:
            return x + 1
        with gs.device([PS, WORKER0, WORKER1][depth % 3]):
            if depth % 2:
                return gs.cond(x >= 0, lambda: nested(x, depth - 1), lambda: x)
            return gs.while_loop(lambda y: y <= x, lambda y: nested(y, depth - 1), [x])

    x = gs.placeholder(gs.int32, [])
    assert cluster_session.run(nested(x, 50), {x: 3}) == 4


def test_gradient_of_a_branch_that_spans_tasks(cluster_session):
    x = gs.placeholder(gs.float64, [])

    def cubed():
        with gs.device(PS):
            square = x * x
        with gs.device(WORKER1):
            return square * x

    y = gs.cond(x > 0, cubed, lambda: -2 * x)
    slopes = [gs.gradients(y, x, colocate_gradients_with_ops=flag)[0] for flag in (False, True)]
    assert [cluster_session.run(slopes, {x: value}) for value in (2, -1)] == [[12, 12], [-2, -2]]


def test_a_loop_variable_can_be_the_result_of_an_update_on_another_task(cluster_session):
    with gs.device(PS):
        v = gs.Variable(0)
    with gs.device(WORKER1):
        result = gs.while_loop(lambda i, _: i < 3, lambda i, _: (i + 1, v.assign_add(2)), [0, 0])
    cluster_session.run(v.initializer)
    assert cluster_session.run(result) == [3, 6]

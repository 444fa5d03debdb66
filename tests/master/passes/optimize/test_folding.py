"""What depends on constants alone is computed when the step is planned, within limits."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import graphspan as gs


def test_a_constant_subgraph_becomes_one_constant_with_its_name_and_device(run):
    with gs.device("/cpu:1"):
        y = gs.sqrt(gs.constant([3.0, 8.0]) + 1, name="root")
    assert run(y, passes=[]).count("Sqrt") == 1
    step = run(y, passes=["fold"])
    assert [(node.op, node.name) for node in step.nodes[:-1]] == [("Const", "root")]
    assert step.named("root").device.endswith("CPU:1")
    assert_array_equal(step.result, np.array([2, 3], np.float32), strict=True)


def test_the_caller_may_change_a_folded_result(fresh_graph):
    y = gs.range(3) * 2
    with gs.Session() as session:
        session.run(y).fill(7)
        assert session.run(y).tolist() == [0, 2, 4]


def test_each_output_of_a_node_is_folded(run):
    x = gs.placeholder(gs.int32, [])
    _, b, c = gs.unstack(gs.constant([1, 2, 3]), name="parts")
    step = run(x * b + c * 10, {x: 4})
    assert (step.result, step.count("Unpack"), step.count("Const")) == (38, 0, 2)
    step = run(c)
    assert (step.result, step.named("parts").op) == (3, "Unpack")


def test_a_fed_constant_is_not_folded(run):
    c = gs.constant(2)
    assert run(gs.fill([3], c * 3), {c: 3}).result.tolist() == [9, 9, 9]


def test_a_default_is_folded_only_while_it_is_not_fed(run):
    rate = gs.placeholder_with_default(2.0, [])
    y = gs.square(rate)
    step = run(y)
    assert (step.result, step.count("Square")) == (4, 0)
    assert run(y, {rate: 3}).result == 9


def test_random_nodes_and_checks_are_left_to_run(run):
    step = run(gs.check_numerics(gs.constant(1.0), "") * gs.random_uniform([], 1, 9, gs.float32))
    assert step.count("RandomUniform") == step.count("CheckNumerics") == 1


def test_a_constant_on_another_device_still_travels(run):
    with gs.device("/cpu:1"):
        c = gs.constant(4.0)
    step = run(gs.sqrt(c))
    assert (step.result, step.count("Sqrt"), step.count("_Send")) == (2, 1, 1)


@pytest.mark.parametrize(("max_bytes", "left"), [(800_000, 0), (799_999, 1)])
def test_a_constant_above_the_limit_is_left_to_its_task(run, max_bytes, left):
    step = run(gs.reduce_sum(gs.constant(np.ones(100_000))), max_bytes=max_bytes)
    assert (step.result, step.count("Sum")) == (100_000, left)


@pytest.mark.parametrize(("max_bytes", "left"), [(4000, 0), (3999, 1)])
@pytest.mark.parametrize("static", [True, False])
def test_no_result_is_larger_than_the_limit(run, max_bytes, left, static):
    length = gs.constant(1000) if static else gs.placeholder_with_default(1000, [])
    step = run(gs.fill([length], 2.0), max_bytes=max_bytes)
    assert step.count("Fill") == left
    assert step.result.sum() == 2000


@pytest.mark.parametrize("static", [True, False])
def test_an_enormous_result_in_an_untaken_branch_is_never_made(run, static):
    side = 1 << 20 if static else gs.placeholder_with_default(1 << 20, [])
    taken = gs.placeholder(gs.bool, [])
    y = gs.cond(taken, lambda: gs.reduce_sum(gs.fill([side, side], 1.0)), lambda: gs.constant(5.0))
    step = run(y, {taken: False})
    assert (step.result, step.count("Fill")) == (5, 1)


def test_many_results_below_the_limit_do_not_all_go_into_the_plan(run):
    step = run([gs.fill([1 << 21], float(n)).op for n in range(8)])
    assert step.count("Fill") == 3


def test_a_costly_kernel_with_a_small_result_is_left_to_its_task(run):
    a = gs.fill([1000, 1000], 0.5)
    step = run(a @ a)
    assert (step.count("Fill"), step.count("MatMul")) == (0, 1)
    assert_array_equal(step.result, 250)


def test_a_failing_kernel_fails_only_where_it_is_reached(run):
    taken = gs.placeholder(gs.bool, [])
    y = gs.cond(taken, lambda: gs.floordiv(1, 0, name="bad"), lambda: gs.constant(5))
    assert run(y, {taken: False}).result == 5
    with pytest.raises(gs.errors.InvalidArgumentError, match=r"(?s)bad.*division by zero"):
        run(y, {taken: True})


@pytest.mark.filterwarnings("error")
def test_nan_is_folded_without_a_warning(run):
    step = run(gs.log(-1.0))
    assert np.isnan(step.result)
    assert step.count("Log") == 0


@pytest.mark.parametrize("checks", [1, 9])
def test_the_users_of_a_folded_constant_still_wait_for_its_controls(run, checks):
    ok = gs.placeholder(gs.bool, [])
    v = gs.Variable(0.0)
    with gs.device("/cpu:1"):
        guards = [gs.Assert(ok, ["stop"]) for _ in range(checks)]
    with gs.control_dependencies(guards):
        guarded = gs.constant(2.0)
    update = v.assign(gs.square(guarded) + 1)
    assert run(update, {ok: True}).count("Square") == 0
    with gs.Session(config=gs.ConfigProto(device_count={"CPU": 2})) as session:
        session.run(v.initializer)
        with pytest.raises(gs.errors.InvalidArgumentError, match="stop"):
            session.run(update, {ok: False})
        assert session.run(v) == 0


def test_constants_inside_a_loop_are_folded_and_the_loop_is_not(run):
    step = run(gs.while_loop(lambda i: i < 20, lambda i: i + gs.square(3), [0]))
    assert (step.result, step.count("Square"), step.count("While")) == (27, 0, 1)

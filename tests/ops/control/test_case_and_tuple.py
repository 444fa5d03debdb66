"""`case`, and the functions that give one result for each of several tensors."""

import numpy as np
import pytest
from support.op_checks import check, ints, run, sample

import graphspan as gs

pytestmark = pytest.mark.usefixtures("fresh_graph")


def returning(value):
    return lambda: gs.constant(value)


def test_case_takes_the_first_of_more_branches_than_cond_can_nest():
    x = gs.placeholder(gs.int32)
    result = gs.case([(x <= n, returning(n)) for n in range(100)], returning(-1))
    with gs.Session() as session:
        assert [session.run(result, {x: n}) for n in range(101)] == [*range(100), -1]


def test_case_runs_and_differentiates_only_the_branch_taken():
    x, count = gs.placeholder(gs.float32, []), gs.Variable(0.0)
    y = gs.case([(x < 0, lambda: count.assign_add(1.0)), (x < 5, lambda: x * x)], lambda: 3 * x)
    [slope] = gs.gradients(y, x)
    with gs.Session() as session:
        session.run(count.initializer)
        assert [session.run([y, slope], {x: at}) for at in (2, 7)] == [[4, 4], [21, 3]]
        assert session.run(count) == 0
        assert session.run(y, {x: -1}) == 1


def test_case_tries_a_dict_by_name():
    z, y, no = gs.constant(True, name="z"), gs.constant(True, name="y"), gs.constant(False)
    assert run(gs.case({z: returning(1), y: returning(2)}, returning(3))) == 2
    assert run(gs.case([(z, lambda: [z])], lambda: [no], strict=True)) == [True]


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_case_without_a_default_fails_if_no_predicate_holds(count):
    x, outside = gs.placeholder(gs.int32, []), gs.constant(7)
    result = gs.case([(gs.equal(x, n), lambda: outside) for n in range(count)])
    assert run(result, {x: count - 1}) == 7
    with pytest.raises(gs.errors.InvalidArgumentError, match="no predicate holds"):
        run(result, {x: count})


def test_an_exclusive_case_fails_if_two_predicates_hold():
    x = gs.placeholder(gs.int32, [])
    result = gs.case([(x > 0, returning(1)), (x > 5, returning(2))], returning(3), exclusive=True)
    assert [run(result, {x: n}) for n in (0, 1)] == [3, 1]
    with pytest.raises(gs.errors.InvalidArgumentError, match=r"several.*\[True True\]"):
        run(result, {x: 6})


def test_case_checks_its_arguments():
    yes, one = gs.constant(True), returning(1)
    with pytest.raises(ValueError, match="at least one pair"):
        gs.case([], one)
    for pairs, default, match in [
        ([(True, one)], one, "bool tensor"),
        ([(gs.constant(1), one)], one, "bool tensor"),
        ([(yes, 1)], one, "pairs of a predicate and a function"),
        ([(yes, one)], 1, "default must be a function"),
    ]:
        with pytest.raises(TypeError, match=match):
            gs.case(pairs, default)


@pytest.mark.parametrize(
    "build", [gs.tuple, gs.identity_n, lambda pair: gs.tuple(pair[:1], control_inputs=pair[1:])]
)
def test_one_result_waits_for_all_inputs(build):
    x, count = gs.placeholder(gs.float32), gs.Variable(0)
    first = build([x, count.assign_add(1)])[0]
    with gs.Session() as session:
        session.run(count.initializer)
        assert session.run([first, *gs.gradients(first * 3, x)], {x: 2}) == [2, 3]
        assert session.run(count) == 1


def test_tuple_keeps_devices_operations_and_gaps():
    with gs.device("/job:ps"):
        x = gs.constant(1)
    tensor, gap, operation = gs.tuple([x, None, gs.no_op()])
    assert (tensor.device, gap, type(operation)) == ("/job:ps", None, gs.Operation)
    with pytest.raises(ValueError, match="at least one"):
        gs.tuple([None])


def test_shape_n():
    expected = [ints([2, 3], np.int64), ints([], np.int64)]
    check(lambda *xs: gs.shape_n(xs, gs.int64), expected, sample(2, 3), ints(1))
    with pytest.raises(TypeError, match="list of tensors"):
        gs.shape_n(gs.zeros([2]))

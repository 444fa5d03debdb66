"""A user's op that declares a trait is optimised like ours, and one that does not is left alone."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.user_ops import define_op

import graphspan as gs

VALUE = np.array([0.5, -1.5], np.float32)


@pytest.fixture
def x(fresh_graph):
    return gs.placeholder(gs.float32, [2], name="x")


@pytest.fixture
def define(request):
    return lambda kernel, **traits: define_op(request, kernel, **traits)


@pytest.mark.parametrize("traits", [{}, {"stateful": True}, {"is_pure": False}])
def test_only_a_pure_op_is_merged_and_folded(run, define, x, traits):
    triple = define(lambda a: 3 * a, **traits)
    step = run(triple(x) + triple(x) + triple(gs.constant(VALUE)), {x: VALUE})
    assert_array_equal(step.result, 9 * VALUE)
    assert step.count("Users") == (3 if traits else 1)


@pytest.mark.parametrize("commutative", [False, True])
def test_a_commutative_op_merges_whatever_the_order_of_its_inputs(run, define, x, commutative):
    add, y = define(np.add, is_commutative=commutative), -x * 3
    step = run(add(x, y) * add(y, x), {x: VALUE})
    assert_array_equal(step.result, 4 * VALUE**2)
    assert step.count("Users") == (1 if commutative else 2)


def test_our_sums_merge_in_either_order_and_our_differences_do_not(run, x):
    y = gs.square(x)
    step = run((x + y) * (y + x) * (x - y) * (y - x), {x: VALUE})
    assert_array_equal(step.result, -((VALUE**2 - VALUE**4) ** 2))
    assert (step.count("AddV2"), step.count("Sub")) == (1, 2)


@pytest.mark.parametrize("is_identity", [False, True])
def test_an_identity_is_dropped(run, define, x, is_identity):
    step = run(-define(lambda a: a, is_identity=is_identity)(x), {x: VALUE})
    assert_array_equal(step.result, -VALUE)
    assert step.count("Users") == (not is_identity)


@pytest.mark.parametrize("certain", [False, True])
def test_a_certain_shape_settles_a_later_reshape(run, define, x, certain):
    step = run(gs.reshape(define(np.abs, certain_shape=certain)(x), [2]), {x: VALUE})
    assert_array_equal(step.result, abs(VALUE))
    assert step.count("Reshape") == (not certain)


@pytest.mark.parametrize("shape_only", [False, True])
@pytest.mark.parametrize("option", ["arithmetic", "shapes"])
def test_a_rule_looks_through_a_node_under_its_own_option(run, define, x, option, shape_only):
    def simplify(op, a):
        return a.input if type(a.op) is type(op) else None

    flip = define(np.flip, simplify=simplify, shape_only=shape_only)
    step = run(flip(flip(x)), {x: VALUE}, passes=[option])
    assert_array_equal(step.result, VALUE)
    assert step.count("Users") == (0 if shape_only == (option == "shapes") else 2)


@pytest.mark.parametrize(("stateful", "left"), [(False, 0), (True, 1)])
def test_a_rule_sees_constants_and_skips_a_stateful_op(run, define, x, stateful, left):
    def simplify(op, a, factor):
        return a if factor.constant is not None and factor.constant.tolist() == 1 else None

    scale = define(np.multiply, simplify=simplify, stateful=stateful)
    step = run(scale(scale(x, gs.constant(1.0)), gs.constant(2.0)), {x: VALUE})
    assert_array_equal(step.result, 2 * VALUE)
    assert step.count("Users") == 1 + left


def test_an_input_that_a_rule_drops_still_runs_first(run, define, x):
    first = define(lambda a, b: a, simplify=lambda op, a, b: a)
    y = first(x, gs.check_numerics(gs.log(x), "negative"), name="y")
    step = run(y, {x: abs(VALUE)})
    assert (step.named("y").op, step.controls("y")) == ("Identity", ["CheckNumerics"])
    with pytest.raises(gs.errors.InvalidArgumentError, match="negative"):
        run(y, {x: VALUE})


@pytest.mark.parametrize("rule", [lambda op, a: a.input, lambda op, a: 1 / 0, lambda op, a: "a"])
def test_a_faulty_rule_is_an_error_that_names_the_node(run, define, x, rule):
    y = define(np.abs, simplify=rule)(x, name="mine")
    with pytest.raises(gs.errors.InternalError, match="cannot simplify Users 'mine'") as caught:
        run(y, {x: VALUE})
    assert caught.value.op is y.op
    assert_array_equal(run(y, {x: VALUE}, passes=[]).result, abs(VALUE))


@pytest.mark.parametrize("ufunc", [None, "add"])
def test_each_device_counts_for_itself_with_an_op_that_is_a_safe_ufunc(run, define, x, ufunc):
    add = define(np.add, kernel_ufunc=ufunc)

    def body(count, value):
        with gs.device("/cpu:1"):
            doubled = value * 2
        return add(count, gs.constant(1)), doubled

    step = run(gs.while_loop(lambda count, _: count < 3, body, [0, x])[1], {x: VALUE})
    assert_array_equal(step.result, 8 * VALUE)
    assert step.count("Users") == (2 if ufunc else 1)

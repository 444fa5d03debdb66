"""Unusual arguments that TensorFlow accepts, and near misses that it refuses."""

import numpy as np
import pytest
from support.op_checks import assert_same, check, ints, run, sample

import graphspan as gs

pytestmark = pytest.mark.usefixtures("fresh_graph")

X = sample(2, 3)


@pytest.mark.parametrize("parts", [lambda x: [x, x], lambda x: (x,), lambda x: [[1], [2]]])
def test_concat_refuses_its_old_argument_order(parts):
    with pytest.raises(ValueError, match=r"write concat\(tensors, axis=1\)"):
        gs.concat(1, parts(gs.constant(X)))


def test_concat_of_one_part_still_checks_the_axis():
    with pytest.raises(TypeError, match="axis must hold signed integers"):
        gs.concat([X], gs.constant(0.5))
    with pytest.raises(ValueError, match="axis must be one integer"):
        gs.concat([X], gs.constant([0, 1]))
    with pytest.raises(ValueError, match="axis must be a vector"):
        gs.concat(1, gs.constant([[1, 2]]))
    assert_same(run(gs.concat([X], gs.constant(1))), X)


@pytest.mark.parametrize("shape", [[4 / 2, 3], (5 / 2, np.float32(3)), np.array([2.0, 3.0])])
def test_the_shape_of_a_constant_may_hold_floats(shape):
    assert_same(run(gs.zeros(shape)), np.zeros((2, 3), np.float32))
    assert_same(run(gs.ones(shape)), np.ones((2, 3), np.float32))
    assert_same(run(gs.constant(7, shape=shape)), np.full((2, 3), 7, np.int32))


def test_other_shapes_take_floats_only_as_an_array_of_whole_numbers():
    assert_same(run(gs.reshape(X, np.array([3.0, 2.0]))), X.reshape(3, 2))
    for shape in ([6.0], np.array([6.5])):
        with pytest.raises(TypeError, match="must be integers"):
            gs.reshape(X, shape)
    with pytest.raises(ValueError, match="negative"):
        gs.zeros([-0.5])


def test_a_subscript_takes_integer_arrays_of_rank_zero_and_newaxis():
    check(lambda x: x[np.array(1)], X[1], X)
    check(lambda x: x[gs.newaxis, :, np.array(1) :], X[None, :, 1:], X)
    for index in (np.array([1]), np.array(1.0)):
        with pytest.raises(TypeError, match="an index is made of integers"):
            gs.constant(X)[index]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int64, np.uint8])
def test_a_bool_becomes_a_number_but_no_number_a_bool(dtype):
    assert_same(run(gs.constant([True, False], dtype)), np.array([1, 0], dtype))
    assert_same(run(gs.constant(2, dtype) + True), dtype(3))
    with pytest.raises(TypeError, match="expected bool"):
        gs.constant(1, gs.bool)


def test_constants_and_placeholders_have_a_dtype_attribute():
    assert gs.constant(X).op.get_attr("dtype") is gs.float64
    assert gs.constant("a").op.node_def.attr["dtype"] is gs.string
    assert gs.placeholder_with_default(1, []).op.get_attr("dtype") is gs.int32


def test_cond_takes_its_functions_under_their_old_names():
    branches = {"fn1": lambda: gs.constant(1), "fn2": lambda: gs.constant(2)}
    assert run([gs.cond(gs.constant(p), **branches) for p in (True, False)]) == [1, 2]
    for name in ("true_fn", "false_fn"):
        with pytest.raises(TypeError, match="not both"):
            gs.cond(gs.constant(True), **branches, **{name: gs.no_op})


def test_arg_max_and_arg_min_take_the_output_type_third():
    check(lambda x: gs.arg_max(x, 1, gs.int32), ints(X.argmax(1)), X)
    check(lambda x: gs.arg_min(x, 0), X.argmin(0), X)


def test_a_static_shape_checks_bounds_on_its_rank():
    shape, unknown = gs.TensorShape([2, None]), gs.TensorShape(None)
    assert shape.with_rank_at_least(2) == shape.with_rank_at_most(2) == [2, None]
    assert unknown.with_rank_at_least(3).rank is unknown.with_rank_at_most(3).rank is None
    with pytest.raises(ValueError, match="rank 3 or more"):
        shape.with_rank_at_least(3)
    with pytest.raises(ValueError, match="rank 1 or less"):
        shape.with_rank_at_most(1)


def test_a_program_can_ask_for_graph_mode_and_name_the_usual_types(fresh_graph):
    gs.disable_eager_execution()
    assert not gs.executing_eagerly()
    assert isinstance(fresh_graph.as_graph_def(), gs.GraphDef)
    with pytest.raises(gs.OpError):
        run(gs.placeholder(gs.float32))


def test_stack_converts_python_numbers_together():
    check(lambda: gs.stack([[1, 2], [2.5, 1]]), np.float32([[1, 2], [2.5, 1]]))
    check(lambda: gs.stack([1, 2**40]), np.int64([1, 2**40]))


@pytest.mark.parametrize("mask", [[2, 0, -1], [0.5, 0.0, 1.0]])
def test_a_mask_of_numbers_keeps_what_is_not_zero(mask):
    check(gs.boolean_mask, np.int32([4, 6]), np.int32([4, 5, 6]), np.array(mask), inferred=False)


@pytest.mark.parametrize("values", [[True, False], ["a", ""], [3, 0]])
def test_zero_fraction_takes_any_dtype(values):
    check(lambda: gs.nn.zero_fraction(values), np.float32(0.5))

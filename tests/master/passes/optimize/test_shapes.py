"""Shapes that are certain get used, and shapes that are only claimed do not."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import graphspan as gs

VALUE = np.arange(6, dtype=np.float32).reshape(2, 3)


def test_measures_become_constants_once_the_shape_of_a_feed_is_known(run):
    x = gs.placeholder(gs.float32)
    y = gs.transpose(gs.tanh(x))
    measures = [gs.shape(y, out_type=gs.int64), gs.size(y), gs.rank(y)]
    x.set_shape([2, 3])
    for passes, left in (([], 1), (["shapes"], 0)):
        step = run(measures, {x: VALUE}, passes=passes)
        assert [step.count(op) for op in ("Shape", "Size", "Rank")] == [left] * 3
        assert_array_equal(step.result[0], np.array([3, 2], np.int64), strict=True)
        assert step.result[1:] == [6, 2]


def test_a_partly_known_shape_settles_only_the_rank(run):
    x = gs.placeholder(gs.float32)
    measures = [gs.shape(x)[0], gs.size(x), gs.rank(x)]
    x.set_shape([None, 3])
    step = run(measures, {x: VALUE})
    assert step.result == [2, 6, 2]
    assert [step.count(op) for op in ("Shape", "Size", "Rank")] == [1, 1, 0]


def test_a_measured_tensor_still_runs_first_and_still_fails(run):
    x = gs.placeholder(gs.int32)
    size = gs.size(gs.floordiv(6, x, name="quotient"), name="size")
    x.set_shape([2])
    step = run(size, {x: [1, 2]})
    assert (step.named("size").op, step.controls("size")) == ("Const", ["quotient"])
    with pytest.raises(gs.errors.InvalidArgumentError, match="division by zero"):
        run(size, {x: [1, 0]})


RESHAPES = {
    "Reshape": (lambda x: gs.reshape(x, [-1, 3]), lambda x: gs.reshape(x, [3, 2])),
    "BroadcastTo": (
        lambda x: gs.broadcast_to(x, gs.shape(x)),
        lambda x: gs.broadcast_to(x, [1, 2, 3]),
    ),
    "Tile": (lambda x: gs.tile(x, [1, 1]), lambda x: gs.tile(x, [1, 2])),
    "Squeeze": (gs.squeeze, lambda x: gs.squeeze(x[:1])),
}


@pytest.mark.parametrize("op", RESHAPES)
def test_a_change_of_shape_goes_only_if_it_changes_nothing(run, op):
    x = gs.placeholder(gs.float32, [2, 3])
    for build, left in zip(RESHAPES[op], (0, 1), strict=True):
        y = build(gs.tanh(x))
        plain, simple = (run(y, {x: VALUE}, passes=passes) for passes in ([], ["shapes"]))
        assert (plain.count(op), simple.count(op)) == (1, left)
        assert_array_equal(simple.result, plain.result, strict=True)


def test_ensure_shape_goes_only_if_it_cannot_fail(run):
    x = gs.placeholder(gs.float32, [None, 3])
    assert run(gs.ensure_shape(x, [None, 3]), {x: VALUE}).count("EnsureShape") == 0
    with pytest.raises(gs.errors.InvalidArgumentError, match="expected shape"):
        run(gs.ensure_shape(x, [4, 3]), {x: VALUE})


def test_a_fed_target_shape_is_still_checked(run):
    x, target = gs.placeholder(gs.float32, [2, 3]), gs.placeholder(gs.int32, [2])
    with pytest.raises(gs.errors.InvalidArgumentError, match="cannot broadcast"):
        run(gs.broadcast_to(x, target), {x: VALUE, target: [4, 3]})


def test_a_shape_that_follows_from_a_fed_constant_is_not_trusted(run):
    x, dims = gs.placeholder(gs.float32, [6]), gs.constant([2.0, 3.0])
    y = gs.reshape(gs.reshape(x, gs.to_int32(dims)), [2, 3])
    assert_array_equal(run(y, {x: VALUE.ravel(), dims: [3, 2]}).result, VALUE, strict=True)


def test_set_shape_is_not_trusted(run):
    x = gs.placeholder(gs.float32)
    claimed = -x
    size = gs.size(claimed)
    claimed.set_shape([6])
    size, flat = run([size, gs.reshape(claimed, [-1])], {x: VALUE[:1]}).result
    assert (size, flat.shape) == (3, (3,))


def test_the_shape_of_a_default_is_not_trusted(run):
    x = gs.placeholder(gs.float32)
    y = gs.reshape(gs.placeholder_with_default(x, [6]), [6])
    assert run(y, {x: VALUE}).result.shape == (6,)


def test_the_shape_of_a_variable_is_not_trusted(run):
    v = gs.Variable(gs.zeros([6]))
    step = run(gs.reshape(v, [6]), first=gs.assign(v, VALUE, validate_shape=False))
    assert_array_equal(step.result, VALUE.ravel(), strict=True)


def test_a_shape_that_this_step_makes_impossible_fails_only_if_it_is_reached(run):
    x, taken = gs.placeholder(gs.float32), gs.placeholder(gs.bool, [])
    y = gs.cond(taken, lambda: gs.size(gs.reshape(x, [4, -1])), lambda: gs.constant(-1))
    x.set_shape([2, 3])
    assert run(y, {x: VALUE, taken: False}).result == -1
    with pytest.raises(gs.errors.InvalidArgumentError, match="cannot reshape"):
        run(y, {x: VALUE, taken: True})

"""Updating the result of an update, or a slice of a variable."""

import pytest

import graphspan as gs


def test_the_result_of_an_update_stands_for_the_updated_variable(sess):
    v = gs.Variable(1.0)
    first = gs.assign(v, 5.0)
    second = gs.assign_add(first, 2.0)
    assert sess.run(gs.is_variable_initialized(first))
    assert sess.run([first, second, gs.assign_sub(second, 3.0)]) == [5, 7, 4]
    assert sess.run(gs.assign(gs.assign_add(v, 1.0), 9.0)) == sess.run(v) == 9
    with pytest.raises(TypeError, match="expected a variable"):
        gs.assign(first + 1, 2.0)


def test_a_slice_is_assigned_to_and_gives_the_whole_variable(sess):
    v, row = gs.Variable([[1, 2], [3, 4]]), gs.placeholder(gs.int32)
    sess.run(v.initializer)
    assert sess.run(v[0].assign([5, 6])).tolist() == [[5, 6], [3, 4]]
    assert sess.run(gs.assign(v[..., -1], 0)).tolist() == [[5, 0], [3, 0]]
    assert sess.run(v[row, ::-1].assign(v[0]), {row: 1}).tolist() == [[5, 0], [0, 5]]
    assert sess.run(v[1] + 1).tolist() == [1, 6]


def test_assigning_to_a_slice_leaves_an_earlier_read_as_it_was(sess):
    v = gs.Variable([1, 2, 3])
    sess.run(v.initializer)
    before = v.read_value()
    with gs.control_dependencies([before]):
        after = v[1:].assign(before[:-1])
    assert [x.tolist() for x in sess.run([before, after])] == [[1, 2, 3], [1, 1, 2]]


def test_a_bad_assignment_to_a_slice_changes_nothing(sess):
    v, index = gs.Variable([1, 2, 3]), gs.placeholder(gs.int32)
    with pytest.raises(gs.errors.FailedPreconditionError):
        sess.run(v[0].assign(1))
    sess.run(v.initializer)
    for update, match in [
        (v[1:].assign([7, 8, 9]), "cannot be broadcast"),
        (v[:1].assign([7, 8]), "the slice has shape"),
        (v[index].assign(7), "out of bounds"),
    ]:
        with pytest.raises(gs.errors.InvalidArgumentError, match=match):
            sess.run(update, {index: 3})
    with pytest.raises(TypeError, match="int32 but the value is float32"):
        v[0].assign(gs.constant(1.0))
    assert sess.run(v).tolist() == [1, 2, 3]


def test_assert_variables_initialized_fails_until_all_have_a_value(sess):
    assert gs.assert_variables_initialized() is None
    v, local = gs.Variable([1]), gs.get_local_variable("local", [])
    both, one = gs.assert_variables_initialized(), gs.assert_variables_initialized([v])
    sess.run(v.initializer)
    assert sess.run(one) == 1
    with pytest.raises(gs.errors.FailedPreconditionError, match="'local'"):
        sess.run(both)
    sess.run(local.initializer)
    assert sess.run(both).tolist() == [1, 0]

"""What TensorFlow 1 programs ask of static shapes and of integer operators, beyond the usual."""

import numpy as np
import pytest

import graphspan as gs


def test_shapes_are_compared_and_relaxed():
    shape = gs.TensorShape([2, None, 4])
    assert shape.most_specific_compatible_shape([2, 3, 5]).as_list() == [2, None, None]
    assert shape.most_specific_compatible_shape([2]).rank is None
    assert [dim.size for dim in shape.as_proto().dim] == [2, -1, 4]
    assert gs.TensorShape(None).as_proto().unknown_rank
    assert shape[1].merge_with(3).value == 3
    shape.assert_same_rank(gs.TensorShape(None))
    shape[:1].assert_is_fully_defined()
    for call in (
        shape.assert_is_fully_defined,
        lambda: shape.assert_same_rank([2]),
        lambda: shape[0].merge_with(3),
    ):
        with pytest.raises(ValueError):
            call()


def test_logical_operators_work_on_the_bits_of_integers(fresh_graph):
    value = np.array([12, -1, 0], np.int64)
    x = gs.constant(value)
    with gs.Session() as session:
        results = session.run([x & 10, 10 | x, x ^ x[0], ~x])
    for got, want in zip(results, [value & 10, 10 | value, value ^ 12, ~value], strict=True):
        np.testing.assert_array_equal(got, want, strict=True)

"""NumPy's habits give TensorFlow 1's results, with a warning at the user's line."""

import operator

import numpy as np
import pytest
from support.op_checks import evaluate, run

import graphspan as gs

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(params=[gs.constant, gs.Variable])
def a(request, fresh_graph):
    return request.param(np.arange(9, dtype=np.int32).reshape(3, 3))


def warned(habit, a, match):
    with pytest.warns(UserWarning, match=match) as caught:
        result = habit(a)
    [warning] = caught
    assert (warning.filename, warning.lineno) == (__file__, habit.__code__.co_firstlineno)
    return result


def value_of(tensor):
    with gs.Session() as session:
        session.run(gs.global_variables_initializer())
        return session.run(tensor)


@pytest.mark.parametrize("other", [3, 0.5, True, np.float32(3), np.ones(3), [1, 2, 3]])
def test_comparing_with_numbers_warns(a, other):
    assert warned(lambda a: a == other, a, "use equal") is False
    assert warned(lambda a: other == a, a, "use equal") is False
    assert warned(lambda a: a != other, a, "not_equal") is True
    assert warned(lambda a: other != a, a, "not_equal") is True
    assert warned(lambda a: operator.eq(a, other), a, "use equal") is False


def test_looking_for_a_number_in_a_tensor_warns(a):
    assert warned(lambda a: 3 in a, a, "reduce_any") is False


def test_a_list_of_indices_warns(a):
    assert value_of(warned(lambda a: a[[0, 2]], a, "use gather")) == 2
    assert value_of(warned(lambda a: a[[gs.constant(1)]], a, "use gather")).tolist() == [3, 4, 5]


@pytest.mark.parametrize("other", [np.float64(0.5), np.full(3, 0.5), np.int64(2**32)])
def test_a_numpy_operand_that_loses_its_value_warns(a, other):
    assert not value_of(warned(lambda a: a * other, a, "becomes int32")).any()


@pytest.mark.parametrize(
    "habit",
    [
        lambda a: gs.add(0.1, a),
        lambda a: gs.matmul([[0.1]], a),
        lambda a: gs.where_v2(True, 0.1, a),
        lambda a: gs.concat([[[0.1]], a], 0),
        lambda a: gs.stack([[[0.1]], a]),
        lambda a: gs.add_n([[[0.1]], a]),
        lambda a: gs.einsum("i,ij", [0.1], a),
    ],
)
def test_a_python_float_that_rounds_a_float64_array_warns(fresh_graph, habit):
    array = np.full((1, 1), 0.1)
    assert warned(habit, array, "rounded to float32").dtype is gs.float32
    assert habit(gs.constant(array)).dtype is gs.float64
    assert habit(np.ones((1, 1))).dtype is gs.float32


def test_a_float64_array_takes_a_chosen_dtype_without_a_warning(fresh_graph):
    for first in (gs.constant(0.5), np.float32(0.5)):
        assert gs.add(first, np.full(2, 0.1)).dtype is gs.float32


def test_ordinary_uses_do_not_warn(a):
    b, mixed = gs.identity(a), [3, None, "a", a, -1]
    assert {a: 1, b: 2, 3: 3}[a] == 1 and len({a, b, a}) == 2
    assert a in mixed and b not in mixed and -1 in mixed
    assert (mixed.index(-1), mixed.count(a)) == (4, 1)
    assert a == a and a != b and [a, b] == [a, b]
    assert all(a != other for other in [None, "a", (), [b], gs.int32])
    parts = a[0, 2], a[[slice(None), 0]], a * np.float64(2), a + np.arange(3), gs.reshape(a, [-1])
    assert [part.shape.rank for part in parts] == [0, 1, 2, 2, 1]


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (0.1, np.float64),
        ([[0.1, 1], [1e300, 1e-300]], np.float64),
        ([np.float64(0.1)], np.float64),
        (2**53 - 1, np.float64),
        (16_777_217.0, np.int32),
        (1e15 + 1, np.int64),
        (0.99999999, np.int32),
        (1e-60, np.bool_),
        (1 + 2**-11 + 2**-40, np.float16),
    ],
)
def test_cast_rounds_a_python_number_only_once(fresh_graph, value, dtype):
    result = gs.cast(value, dtype, name="result")
    assert result.name == "result:0"
    np.testing.assert_array_equal(run(result), np.array(value).astype(dtype), strict=True)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda x: gs.compat.v1.to_double(0.1), 0.1),
        (lambda x: gs.clip_by_global_norm([x], 0.1, use_norm=0.3)[0][0], 1 / 3),
        (lambda x: gs.clip_by_norm(x, 0.1), 0.1),
        (lambda x: gs.nn.l2_normalize(x, epsilon=10.1), 10.1**-0.5),
        (lambda x: gs.confusion_matrix([0], [0], weights=[0.1], dtype=gs.float64), 0.1),
        (lambda x: gs.nn.leaky_relu(-x, 0.1), -0.1),
        (lambda x: gs.pad(x, [[1, 0]], constant_values=0.1)[0], 0.1),
        (lambda x: gs.where_v2(x < 0, x, 0.1), 0.1),
        (lambda x: gs.range(0.1, 1, dtype=gs.float64), 0.1),
        (lambda x: gs.one_hot(0, 1, 0.1, dtype=gs.float64), 0.1),
        (lambda x: gs.random_normal([], 0.1, 0.0, gs.float64), 0.1),
        (lambda x: gs.random_uniform([], 0.1, 0.1, gs.float64), 0.1),
        (lambda x: gs.gradients(x * 1, x, [[0.1]])[0], 0.1),
        (lambda x: gs.nn.batch_normalization(x, 0.1, 0.9, 0.1, 0.1, 0.1), 0.19),
    ],
)
def test_a_python_float_beside_float64_keeps_its_digits(build, expected):
    np.testing.assert_allclose(evaluate(build, np.ones(1)), expected, 1e-14)

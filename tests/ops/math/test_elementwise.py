"""Elementwise ops, casts and selection against NumPy."""

import math
import operator

import numpy as np
import pytest
from support.op_checks import (
    FLOATS,
    NUMBERS,
    SIGNED,
    assert_same,
    check,
    check_rejected,
    evaluate,
    fed,
    ints,
    sample,
)

import graphspan as gs

SHAPES = [(), (0, 3), (2, 3)]
SHAPE_PAIRS = [((), ()), ((2, 3), (3,)), ((2, 1), (1, 3)), ((0, 3), (1,))]
# Large enough for a worker to compute into a buffer that it reuses.
LARGE = (512, 513)


def erf(x):
    return np.vectorize(math.erf, otypes=[np.float64])(x).astype(x.dtype)


UNARY = [
    (gs.negative, np.negative, FLOATS + SIGNED),
    (gs.abs, np.abs, FLOATS + SIGNED),
    (gs.sign, np.sign, FLOATS + SIGNED),
    (gs.square, np.square, NUMBERS),
    (gs.round, np.round, FLOATS + SIGNED),
    (gs.floor, np.floor, FLOATS),
    (gs.ceil, np.ceil, FLOATS),
    (gs.reciprocal, lambda x: 1 / x, FLOATS),
    (gs.sqrt, np.sqrt, FLOATS),
    (gs.rsqrt, lambda x: 1 / np.sqrt(x), FLOATS),
    (gs.exp, np.exp, FLOATS),
    (gs.expm1, np.expm1, FLOATS),
    (gs.log, np.log, FLOATS),
    (gs.log1p, np.log1p, FLOATS),
    (gs.sin, np.sin, FLOATS),
    (gs.cos, np.cos, FLOATS),
    (gs.tan, np.tan, FLOATS),
    (gs.asin, np.arcsin, FLOATS),
    (gs.acos, np.arccos, FLOATS),
    (gs.atan, np.arctan, FLOATS),
    (gs.sinh, np.sinh, FLOATS),
    (gs.cosh, np.cosh, FLOATS),
    (gs.tanh, np.tanh, FLOATS),
    (gs.erf, erf, FLOATS),
    (gs.sigmoid, lambda x: (1 + np.tanh(x / 2)) / 2, FLOATS),
    (gs.log_sigmoid, lambda x: -np.logaddexp(0, -x), FLOATS),
    (gs.nn.softplus, lambda x: np.logaddexp(0, x), FLOATS),
    (gs.nn.relu, lambda x: np.where(x < 0, 0, x), NUMBERS),
    (gs.nn.relu6, lambda x: np.where(x < 0, 0, np.where(x > 6, 6, x)), NUMBERS),
    (gs.nn.leaky_relu, lambda x: np.where(x > 0, x, 0.2 * x), FLOATS),
    (gs.nn.elu, lambda x: np.where(x > 0, x, np.expm1(x)), FLOATS),
    (gs.is_nan, np.isnan, FLOATS),
    (gs.is_inf, np.isinf, FLOATS),
    (gs.is_finite, np.isfinite, FLOATS),
    (gs.logical_not, np.logical_not, [np.bool_]),
]

BINARY = [
    (gs.add, np.add, NUMBERS),
    (gs.subtract, np.subtract, NUMBERS),
    (gs.multiply, np.multiply, NUMBERS),
    (gs.realdiv, np.divide, FLOATS),
    (gs.divide, np.divide, [*FLOATS, np.int32, np.int64]),
    (gs.truediv, lambda x, y: np.divide(x, y, dtype=np.float32), [np.int8, np.uint8, np.int16]),
    (gs.div, lambda x, y: x / y if x.dtype.kind == "f" else x // y, NUMBERS),
    (gs.floordiv, lambda x, y: np.floor(x / y) if x.dtype.kind == "f" else x // y, NUMBERS),
    (gs.floormod, np.mod, NUMBERS),
    (gs.pow, np.power, FLOATS + SIGNED),
    (gs.maximum, np.maximum, NUMBERS),
    (gs.minimum, np.minimum, NUMBERS),
    (gs.squared_difference, lambda x, y: (x - y) * (x - y), FLOATS + SIGNED),
    (gs.atan2, np.arctan2, FLOATS),
    (gs.equal, np.equal, [*NUMBERS, np.bool_]),
    (gs.not_equal, np.not_equal, [*NUMBERS, np.bool_]),
    (gs.less, np.less, NUMBERS),
    (gs.less_equal, np.less_equal, NUMBERS),
    (gs.greater, np.greater, NUMBERS),
    (gs.greater_equal, np.greater_equal, NUMBERS),
    (gs.logical_and, np.logical_and, [np.bool_]),
    (gs.logical_or, np.logical_or, [np.bool_]),
    (gs.logical_xor, np.logical_xor, [np.bool_]),
]


def each_op(table):
    names = [function.__name__ for function, _, _ in table]
    return pytest.mark.parametrize(("function", "reference", "dtypes"), table, ids=names)


def operand(shape, dtype, low=-8, seed=0):
    if dtype is np.bool_:
        return np.asarray(sample(*shape, seed=seed) > 0)
    low = max(low, 0) if dtype is np.uint8 else low
    return sample(*shape, dtype=dtype, low=low, high=8, seed=seed)


def mapped(function, arity=1):
    """Apply `function` to each group of inputs, so that one step covers many."""
    return lambda *xs: [function(*xs[i : i + arity]) for i in range(0, len(xs), arity)]


@each_op(UNARY)
def test_unary_ops_match_numpy(function, reference, dtypes):
    arrays = [operand(shape, dtype) for dtype in dtypes for shape in SHAPES]
    if np.float32 in dtypes:
        arrays.append(
            np.float32([0, -0.0, 0.5, -0.5, 1.5, 2.5, 1e3, -1e3, np.inf, -np.inf, np.nan])
        )
    check(mapped(function), mapped(reference), *arrays)


@each_op(BINARY)
def test_binary_ops_broadcast_and_match_numpy(function, reference, dtypes):
    arrays = []
    for dtype in dtypes:
        for left, right in SHAPE_PAIRS:
            arrays += [operand(left, dtype), operand(right, dtype, low=1, seed=1)]
        arrays += [operand((3,), dtype, low=1)] * 2
    check(mapped(function, 2), mapped(reference, 2), *arrays)


@each_op(UNARY + BINARY)
def test_large_results_are_right_when_inputs_may_be_overwritten(function, reference, dtypes):
    dtype = np.float32 if np.float32 in dtypes else dtypes[0]
    rows = [operand(LARGE[1:], dtype)]
    if (function, reference, dtypes) in BINARY:
        rows.append(operand(LARGE[1:], dtype, low=1, seed=1))
    # The step makes the inputs itself and has no other use for them.
    result = evaluate(lambda *xs: function(*[gs.broadcast_to(x, LARGE) for x in xs]), *rows)
    with np.errstate(all="ignore"):
        assert_same(result, np.broadcast_to(reference(*rows), LARGE))


@each_op(UNARY + BINARY)
def test_other_dtypes_are_rejected(function, reference, dtypes):
    wrong = np.int32 if dtypes in (FLOATS, [np.bool_]) else np.bool_
    arity = 2 if (function, reference, dtypes) in BINARY else 1
    arrays = [np.ones(2, wrong)] * arity
    if wrong in dtypes:
        arrays[0] = np.ones(2, np.float32)
    if function is gs.nn.leaky_relu:  # It converts integers.
        arrays = [np.ones(2, bool)]
    with fed(arrays) as (inputs, _), pytest.raises(TypeError, match=arrays[-1].dtype.name):
        function(*inputs)


@pytest.mark.parametrize(
    ("apply", "name", "dtype"),
    [
        (operator.add, "add", np.float32),
        (operator.sub, "sub", np.float32),
        (operator.mul, "mul", np.float32),
        (operator.truediv, "truediv", np.float32),
        (operator.floordiv, "floordiv", np.int32),
        (operator.mod, "mod", np.int32),
        (operator.pow, "pow", np.float32),
        (operator.matmul, "matmul", np.float32),
        (operator.and_, "and", np.bool_),
        (operator.or_, "or", np.bool_),
        (operator.xor, "xor", np.bool_),
        (operator.lt, "Less", np.int32),
        (operator.le, "LessEqual", np.int32),
        (operator.gt, "Greater", np.int32),
        (operator.ge, "GreaterEqual", np.int32),
        (lambda x, y: -x, "Neg", np.int32),
        (lambda x, y: abs(x - y), "Abs", np.int32),
        (lambda x, y: ~x, "LogicalNot", np.bool_),
    ],
)
def test_operators_work_from_both_sides_under_tensorflows_names(apply, name, dtype):
    x, y = operand((3, 3), dtype, low=1), operand((3, 3), dtype, low=1, seed=1)
    check(
        lambda a, b: [apply(a, b), apply(a, y), gs.identity(apply(x, b))], [apply(x, y)] * 3, x, y
    )
    with fed([x, y]) as (inputs, _):
        assert apply(*inputs).op.name == name


@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 4e-7), (np.float64, 1e-15)])
def test_erf_is_accurate_to_the_last_digits_everywhere(dtype, error):
    x = np.concatenate([np.linspace(-7, 7, 20001), np.geomspace(1e-30, 1e30, 2001)]).astype(dtype)
    np.testing.assert_allclose(evaluate(gs.erf, x), erf(x), rtol=error)


def test_float32_erf_keeps_its_distance_from_minus_one_as_gelu_needs():
    x = np.linspace(-6, -2, 100_001, dtype=np.float32)
    np.testing.assert_array_max_ulp(evaluate(gs.erf, x), erf(x), 1)


@pytest.mark.parametrize("alpha", [-0.5, 0, 0.3, 2])
def test_leaky_relu_takes_any_slope(alpha):
    x = np.float32([-2, 0, 3, np.inf])
    check(lambda x: gs.nn.leaky_relu(x, alpha), np.float32([-2 * alpha, 0, 3, np.inf]), x)


def test_float_floor_division_floors_the_rounded_quotient():
    check(gs.floordiv, np.array([10, -np.inf]), np.array([1.0, -1]), np.array([0.1, 0]))


@pytest.mark.parametrize("function", [gs.floordiv, gs.floormod, gs.div])
def test_integer_division_by_zero_fails(function):
    check_rejected(function, ints([1, 2]), ints([1, 0]), match="division by zero", early=False)


def test_negative_integer_powers_fail():
    check_rejected(gs.pow, ints([2]), ints([-1]), match="negative integer powers", early=False)


def test_shapes_that_do_not_broadcast_are_rejected():
    check_rejected(gs.add, sample(2, 3), sample(2), match="broadcast")
    check_rejected(lambda *xs: gs.add_n(xs), sample(2, 3), sample(3), match=r"\[2, 3\] and \[3\]")


@pytest.mark.parametrize("shape", [*SHAPES, LARGE])
def test_add_n_sums_without_touching_an_input_that_comes_again(shape):
    x = operand(shape, np.int32)
    check(lambda x: gs.add_n([(y := x * 2), x, y, y]), 7 * x, x)
    check(lambda x: gs.add_n([x]), x, x)


def test_clip_by_value_and_scalar_mul():
    x = sample(2, 3)
    check(lambda x: gs.clip_by_value(x, -1, [0, 1, 2]), np.clip(x, -1, [0, 1, 2]), x)
    check(lambda x: gs.scalar_mul(3, x), 3 * x, x)
    with gs.Graph().as_default():
        with pytest.raises(ValueError, match="bounds"):
            gs.clip_by_value([1.0], [0.0, 0.0], 2.0)
        with pytest.raises(ValueError, match="rank 0"):
            gs.scalar_mul([1.0], [2.0])


@pytest.mark.parametrize("target", [*NUMBERS, np.bool_])
def test_cast_matches_numpy(target):
    arrays = [operand(shape, dtype, low=0) for dtype in [*NUMBERS, np.bool_] for shape in SHAPES]
    check(mapped(lambda x: gs.cast(x, target)), mapped(lambda x: x.astype(target)), *arrays)


def test_cast_truncates_large_inputs_too_and_leaves_strings_alone():
    x = operand(LARGE, np.float32)
    check(gs.to_int32, x.astype(np.int32), x, knowledge=["static"])
    check(
        lambda x: [gs.to_float(x), gs.to_double(x), gs.to_int64(x)],
        [np.float32(-3), np.float64(-3), np.int64(-3)],
        ints(-3),
    )
    with gs.Graph().as_default(), pytest.raises(TypeError, match="string_to_number"):
        gs.cast("1", gs.int32)


def test_where_chooses_elements_rows_or_everything():
    x, y = sample(3, 3), sample(3, 3, seed=1)
    rows = np.array([True, False, False])
    check(gs.where, np.where, x > 0, x, y)
    check(gs.where, np.where(rows[:, None], x, y), rows, x, y)
    check(gs.where, y, np.array(False), x, y)
    check(gs.where_v2, np.where, rows, x, np.array(7.0))
    check_rejected(gs.where, rows, x, y[:1], match="where_v2")
    check_rejected(gs.where, rows[:1], x, y, match="each row")
    check_rejected(gs.where, x[:, :1] > 0, x, y, match="each row")
    check_rejected(gs.where_v2, rows[:2], x, y, match="broadcast")


@pytest.mark.parametrize("shape", SHAPES)
def test_where_alone_lists_coordinates(shape):
    check(gs.where, np.argwhere, operand(shape, np.bool_), inferred=False)
    check(gs.where_v2, np.argwhere, operand(shape, np.int32), inferred=False)

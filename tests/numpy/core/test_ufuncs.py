"""Ufuncs and operators give NumPy's values and dtypes, on the workers."""

import itertools
import operator

import numpy as np
import pytest
import scipy.special
from support.arrays import assert_same, check, normal, transfers_of

import graphspan as gs
import graphspan.numpy as gnp

UFUNCS = sorted(
    {u for u in vars(np).values() if isinstance(u, np.ufunc) and not u.signature} - {np.isnat},
    key=lambda ufunc: ufunc.__name__,
)
DTYPES = [np.bool_, np.int8, np.uint8, np.int64, np.uint64, np.float16, np.float32, np.complex128]
EDGES = np.array([0.0, -0.0, 1.0, -2.5, np.inf, -np.inf, np.nan])


def outcome(function, *arguments):
    try:
        with np.errstate(all="ignore"):
            return function(*arguments)
    except (TypeError, OverflowError) as error:
        return TypeError if isinstance(error, TypeError) else OverflowError


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_every_ufunc_gives_numpys_result_or_error(session, ufunc):
    samples = [EDGES, abs(normal(7, dtype=np.int16)), EDGES > 0, normal(7, dtype=np.complex64)]
    cases = [[x, x[:, None]][: ufunc.nin] for x in samples]
    results = [outcome(ufunc, *map(gnp.asarray, case)) for case in cases]
    assert_same(results, [outcome(ufunc, *case) for case in cases])


@pytest.mark.parametrize("function", [operator.add, operator.truediv, operator.lt, operator.pow])
def test_dtypes_are_promoted_as_in_numpy_2(function):
    arrays = [np.ones(2, dtype) for dtype in DTYPES]
    others = [*arrays, True, 2, 300, 0.5, 1j, np.float32(2), np.int64(3), np.array(2.0), [1, 2]]
    for x, y in itertools.product(arrays, others):
        for order in (1, -1):
            expected = outcome(function, *[x, y][::order])
            actual = outcome(function, *[gnp.asarray(x), y][::order])
            assert getattr(actual, "dtype", actual) == getattr(expected, "dtype", expected), (x, y)


def test_a_python_integer_beyond_the_dtype_compares_but_does_not_add():
    check(
        lambda x: [x < 300, x > -1, np.equal(-1, x), np.greater_equal(2**70, x)],
        np.arange(5, dtype=np.uint8),
    )
    with pytest.raises(OverflowError):
        gnp.asarray(np.arange(5, dtype=np.uint8)) + 300


CALLS = {
    "out": lambda x, y: np.add(x, y, out=x) is x,
    "out-view": lambda x, y: np.multiply(x[1:], y[:-1], out=x[:-1]),
    "out-broadcast": lambda x, y: np.negative(y[0], out=x),
    "where": lambda x, y: np.divide(x, y, out=y, where=x > 0),
    "two-outs": lambda x, y: np.divmod(x, 3, out=(y, None)),
    "dtype": lambda x, y: np.add(x, y, dtype=np.float32),
    "unsafe": lambda x, y: np.add(x, y, dtype=np.int32, casting="unsafe"),
    "outer": lambda x, y: np.subtract.outer(x[:, 0], y),
    "reduce": lambda x, y: [u.reduce(x, 0) for u in (np.add, np.subtract, np.logaddexp, np.fmax)],
    "reduce-options": lambda x, y: np.maximum.reduce(x, (0, 1), None, None, True, 1.0, y > 0),
    "reduce-where": lambda x, y: np.multiply.reduce(x, 1, where=y[0] > 0, initial=2),
    "reduce-empty": lambda x, y: [np.add.reduce(x[:0]), np.minimum.reduce(x[:0], initial=3)],
    "reduce-out": lambda x, y: np.add.reduce(x, 0, out=y[1]),
    "reduce-bools": lambda x, y: [u.reduce(x > 0) for u in (np.add, np.maximum, np.logical_xor)],
    "reduce-bits": lambda x, y: np.bitwise_and.reduce(x.astype(np.int8) | 8, None),
    "accumulate": lambda x, y: [u.accumulate(x, 0) for u in (np.add, np.minimum, np.subtract)],
    "at": lambda x, y: np.add.at(x, ([0, 0, -1], [1, 1, 2]), y[0, :3]),
    "at-mask": lambda x, y: np.maximum.at(x, y > 0, 2.0),
    "at-slice": lambda x, y: np.negative.at(x, slice(1, 3)),
    "scipy": lambda x, y: [scipy.special.erf(x), scipy.special.jv(2, y), *scipy.special.sici(x)],
    "ndarray-first": lambda x, y: np.arange(4) * x - np.float32(2) / y,
    "powers": lambda x, y: [x**2, abs(x) ** 0.5, x**-1, x**3, 2**y],
}


@pytest.mark.parametrize("name", CALLS)
def test_options_and_methods_are_numpys(name):
    check(CALLS[name], normal(5, 4), normal(5, 4, seed=1))


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (ValueError, lambda x: x + x[1:]),
        (ValueError, lambda x: np.add(x, 1, out=x[0])),
        (TypeError, lambda x: operator.iadd(x.astype(int), 0.5)),
        (ValueError, lambda x: np.maximum.reduce(x[:0])),
        (np.exceptions.AxisError, lambda x: np.add.reduce(x, 2)),
        (ValueError, lambda x: bool(x)),
        (TypeError, lambda x: float(x)),
        (ValueError, lambda x: np.asarray(x.astype(int) ** (x.astype(int) * 0 - 1))),
    ],
)
def test_what_numpy_refuses_is_refused_alike(error, call):
    for array in normal(5, 4), gnp.asarray(normal(5, 4)):
        with pytest.raises(error):
            call(array)


def test_a_scalar_is_never_changed_in_place():
    def program(x):
        first = total = x.sum()
        element, cell = x[1], x[2, ...]
        total += 1
        element += 1
        cell += 1
        return first, total, element, cell

    check(program, normal(5))


def test_a_scalar_acts_as_a_python_number(session):
    x = session.put(np.array([3, 5]))
    assert (list(range(x[0])), f"{x.mean():.2f}", round(x.mean()), {5: "a"}[x[1]]) == (
        [0, 1, 2],
        "4.00",
        4,
        "a",
    )


def test_elementwise_work_moves_nothing():
    sizes = transfers_of(lambda x, y: np.hypot(x, 2) * np.tanh(y) > x, *[normal(400, 50)] * 2)
    assert max(sizes) < 1000


def test_a_tensor_does_not_become_an_array(session):
    assert isinstance(session.put(np.ones(2)) + gs.constant(np.ones(2)), gs.Tensor)

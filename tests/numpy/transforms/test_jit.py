"""`jit` gives what the plain function gives, and traces it once for each signature."""

import collections

import numpy as np
import pytest
from support.arrays import assert_same, check, normal

import graphspan as gs
import graphspan.numpy as gnp
from graphspan.numpy.transforms import jit as jit_module

Pair = collections.namedtuple("Pair", "first second")


def check_jitted(function, *arrays):
    """Each call after the first replays the trace."""
    jitted = gs.jit(function)

    def twice(*given):
        own = function if isinstance(given[0], np.ndarray) else jitted
        return own(*given), own(*given)

    check(twice, *arrays)


def counting(function, **options):
    calls = []
    return gs.jit(
        lambda *args, **kwargs: calls.append(0) or function(*args, **kwargs), **options
    ), calls


def test_arguments_and_results_nest():
    @gs.jit
    def f(tree, *, scale):
        return {"sum": Pair(tree["a"][0] + tree["a"][1], None), "rest": [tree["b"] * scale, "text"]}

    x = normal(4)
    result = f({"a": (gnp.asarray(x), x), "b": np.float32(2)}, scale=3)
    assert_same(result["sum"].first, 2 * x)
    assert result["sum"].second is None and result["rest"][1] == "text"
    assert_same(result["rest"][0], np.float32(6))


def test_only_a_new_signature_traces():
    f, calls = counting(lambda x, rate, mode: x * rate if mode == "scale" else x + rate)
    x = gnp.ones(3, np.float32)
    for rate in 0.5, 2.0, 3.5:
        assert_same(f(x, rate, "scale"), np.ones(3, np.float32) * rate)
    assert len(calls) == 1
    (
        f(x, 1.0, "shift"),
        f(x[1:], 1.0, "scale"),
        f(x.astype(float), 1.0, "scale"),
        f(x + 1, 9.0, "scale"),
    )
    assert len(calls) == 4


def test_a_python_number_takes_the_dtype_of_what_it_meets():
    f = gs.jit(lambda x, n, h: (x + n * 2, x * (h / 2 + n)))
    x = np.arange(3, dtype=np.uint8)
    assert_same(f(gnp.asarray(x), 3, 0.5), (x + 6, x * 3.25))
    assert_same(f(gnp.asarray(x, np.float32), 3, 0.5)[1], x.astype(np.float32) * 3.25)
    with pytest.raises(OverflowError):
        np.asarray(f(gnp.asarray(x), 200, 0.5)[0])


@pytest.mark.parametrize("options", [{"static_argnums": 1}, {"static_argnames": "count"}])
def test_a_static_argument_is_part_of_the_signature(options):
    f = gs.jit(lambda x, count: x[:count] * count, **options)
    x = gnp.arange(5)
    assert_same([f(x, 2), f(x, count=3), f(x, 2)], [np.arange(n) * n for n in (2, 3, 2)])
    assert f.cache_info().misses == 2
    with pytest.raises(TypeError, match="hashable"):
        f(x, [2])


def test_an_unknown_static_argument_is_refused():
    with pytest.raises(ValueError, match="no parameter 'n'"):
        gs.jit(lambda x: x, static_argnames="n")


def test_the_cache_is_bounded():
    f = gs.jit(lambda x: x)
    for length in range(jit_module.MAX_SIGNATURES + 5):
        f(np.ones(length))
    assert f.cache_info().currsize == jit_module.MAX_SIGNATURES


def update(x, y):
    x[1:] += y[:-1]
    y.T[0] = 3
    return x[::2], x


def by_the_data(x, y):
    x[x > 0] *= y[x > 0]
    return y[y > 1]


@pytest.mark.parametrize("function", [update, by_the_data])
def test_the_caller_sees_updates_and_the_views_that_are_returned(function):
    check_jitted(function, normal(5, 3), normal(5, 3, seed=1))


def test_arguments_may_be_views_and_may_overlap():
    jitted = gs.jit(update)

    def program(x, y):
        f = update if isinstance(x, np.ndarray) else jitted
        return f(x[1:], y[:-1]), f(x[1:], x[:-1]), f(y, y)

    check(program, normal(5, 3), normal(5, 3, seed=1))


def test_a_numpy_argument_is_updated_too():
    x, expected = normal(5, 3), normal(5, 3)
    gs.jit(update)(x, gnp.ones((5, 3)))
    update(expected, np.ones((5, 3)))
    assert np.array_equal(x, expected)


def test_captured_arrays_are_read_and_written_at_each_call():
    total, step, table = gnp.zeros(3), gnp.ones(3), normal(9000)

    def add(scale):
        total[:] += step * scale + (table * scale)[:3]

    f, calls = counting(add)
    f(1.0)
    step += 1
    f(2.0)
    assert_same(total, 5 + 3 * table[:3])
    assert len(calls) == 1
    gs.jit(lambda x: (total.fill(4), x + 0)[1])(total)
    assert_same(total, np.full(3, 4.0))


def test_jitted_functions_nest():
    inner = gs.jit(update)
    check_jitted(
        lambda x, y: (update if isinstance(x, np.ndarray) else inner)(x * 2, y), *[normal(4, 2)] * 2
    )


def test_a_traced_index_reads_and_writes():
    def f(x, i):
        x[i] = x[i - 1] * 2
        x[i : i + 2, 0] += 1
        return x[i + 1, i]

    jitted, calls = counting(f)
    check(
        lambda x: [(f if isinstance(x, np.ndarray) else jitted)(x, i) for i in (0, 2, 3)],
        normal(5, 4),
    )
    assert len(calls) == 1
    with pytest.raises(IndexError, match="index 7 is out of bounds"):
        float(gs.jit(lambda x, i: x[i])(gnp.ones(5), 7))


def test_a_traced_slice_that_numpy_would_leave_empty_is_an_error():
    f, x = gs.jit(lambda x, i: x[i : i + 2] + 0), gnp.arange(5)
    assert f(x, -3).tolist() == [2, 3]
    with pytest.raises(IndexError, match="the slice -2:0"):
        f(x, -2).tolist()


def test_slices_and_numpys_strings_are_part_of_the_signature():
    f = gs.jit(lambda x, part, name: x[part] * len(name))
    results = [f(gnp.arange(4), slice(start, 3), np.str_("ab")).tolist() for start in (1, 2)]
    assert results == [[2, 4], [4]]


@pytest.mark.parametrize(
    "function", [lambda x: x if x.sum() > 0 else -x, lambda x: float(x[0]), lambda x: np.asarray(x)]
)
def test_looking_at_a_traced_value_is_an_error_that_shows_cond(function):
    with pytest.raises(TypeError, match=r"(?s)gs\.jit traces.*gs\.cond\("):
        gs.jit(function)(gnp.ones(3))
    assert float(gnp.ones(3).sum()) == 3


def test_a_traced_value_that_escapes_is_an_error():
    kept = []
    gs.jit(lambda x: kept.append(x * 2))(gnp.ones(3))
    with pytest.raises(TypeError, match="return it from the function"):
        kept[0] + 1


def test_an_error_names_the_line_inside_the_function():
    @gs.jit
    def f(x, picks):
        return x[picks] + 1  # Inside.

    with pytest.raises(IndexError, match="# Inside"):
        np.asarray(f(gnp.ones(3), np.array([5])))


def test_a_function_may_write_into_a_numpy_array_of_its_own():
    def f(a):
        t, other = np.zeros(len(a)), np.ones(len(a))
        t[1:] += a[:-1]
        other[:2] = a[-2:]
        return a + t * other

    check_jitted(f, normal(5))

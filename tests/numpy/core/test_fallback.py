"""What Arrays lack runs in NumPy, with a warning; and large fetches that nobody asked for warn."""

import warnings

import numpy as np
import pytest
from support.arrays import assert_same, normal

import graphspan as gs
import graphspan.numpy as gnp
from graphspan.numpy.core import dispatch


@pytest.fixture
def caught():
    with warnings.catch_warnings(record=True) as found:
        warnings.simplefilter("always")
        yield found


@pytest.fixture
def lacking(monkeypatch):
    """Take functions away, so that these tests do not depend on which are written."""
    return lambda *functions: [monkeypatch.delitem(dispatch.FUNCTIONS, f, False) for f in functions]


def test_it_gives_numpys_answer_and_one_warning_that_names_it(caught):
    x = normal(6)
    for _ in range(3):
        assert_same(np.polyder(gnp.asarray(x)), np.polyder(x))
    [warning] = caught
    assert warning.category is gnp.TransferWarning and warning.filename == __file__
    assert "numpy.polyder" in str(warning.message)


def test_an_option_or_a_method_that_is_lacking_falls_back_too(caught):
    x = normal(6)
    assert_same(np.add.reduceat(gnp.asarray(x), [0, 4]), np.add.reduceat(x, [0, 4]))
    assert_same(
        np.add(gnp.asarray(x), 1, dtype=np.longdouble).tolist(), (x + np.longdouble(1)).tolist()
    )
    assert ["numpy.add.reduceat" in str(warning.message) for warning in caught] == [True, False]


def test_its_writes_and_its_views_reach_the_array(caught, lacking):
    lacking(np.fill_diagonal, np.rot90, np.ravel, np.atleast_1d)

    def program(x):
        np.fill_diagonal(x[1:], 9)
        turned, copied = np.rot90(x[:, ::2]), np.ravel(x[::-1])
        turned[0] += 100
        copied[0] = -1
        x *= 2
        return turned, copied, np.atleast_1d(x) is x, x

    assert_same(program(gnp.asarray(normal(5, 4))), program(normal(5, 4)))


def test_it_is_refused_for_large_data(monkeypatch):
    monkeypatch.setattr(gnp.options, "refuse_bytes", 800)
    with pytest.raises(gs.errors.UnimplementedError, match=r"(?s)numpy.polyder.*800 B.*np.asarray"):
        np.polyder(gnp.ones(100))


def test_it_runs_under_jit_and_is_refused_under_grad(caught):
    f = gs.jit(lambda x: np.polyder(x * 2))
    for seed in range(2):
        assert_same(f(gnp.asarray(normal(4, seed=seed))), np.polyder(normal(4, seed=seed) * 2))
    with pytest.raises(TypeError, match=r"numpy\.polyder.*cannot differentiate"):
        gs.grad(lambda x: np.polyder(x).sum())(gnp.ones(4))


def accumulate(t, a):
    t[1:] += a[:-1]


def assign(t, a):
    t[1:] = a[:-1]


@pytest.mark.parametrize("write", [accumulate, assign])
def test_writing_into_a_numpy_array_works_and_warns_if_large(monkeypatch, caught, write):
    monkeypatch.setattr(gnp.options, "warn_bytes", 400)
    for length, count in (10, 0), (100, 1):
        t, expected = np.zeros(length), np.zeros(length)
        write(t, gnp.asarray(normal(length)))
        write(expected, normal(length))
        assert np.array_equal(t, expected) and len(caught) == count
    assert "like=" in str(caught[0].message) and "graphspan.numpy" in str(caught[0].message)
    assert caught[0].filename == __file__


def test_a_fetch_that_was_asked_for_does_not_warn(monkeypatch):
    monkeypatch.setattr(gnp.options, "warn_bytes", 0)
    assert np.asarray(gnp.ones(3)).tolist() == gnp.ones(3).tolist() == [1, 1, 1]


def test_an_op_that_gathers_a_large_array_warns(monkeypatch, caught):
    monkeypatch.setattr(gnp.options, "warn_bytes", 800)
    np.subtract.accumulate(gnp.ones(50)).block_until_ready()
    assert not caught
    np.subtract.accumulate(gnp.ones(100)).block_until_ready()
    assert [(w.filename, "800 B on one device" in str(w.message)) for w in caught] == [
        (__file__, True)
    ]


def test_a_permutation_of_a_large_array_warns_and_a_product_does_not(monkeypatch, caught):
    monkeypatch.setattr(gnp.options, "warn_bytes", 800)
    x = gnp.ones((20, 20))
    (x @ x + x[[3, 1]].sum()).block_until_ready()
    assert not caught
    x[gnp.arange(20)[::-1]].block_until_ready()
    assert ["3.2 kB" in str(warning.message) for warning in caught] == [True]

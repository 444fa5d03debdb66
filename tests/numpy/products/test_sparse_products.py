"""A SciPy sparse matrix times an Array runs on the workers, and is never out of date."""

import weakref
from collections import Counter

import numpy as np
import pytest
from support.arrays import assert_same, check, mesh_of, normal, transfers_of

import graphspan as gs
from graphspan.numpy.products import sparse as remote
from graphspan.numpy.products import sparse_copies

sparse = pytest.importorskip("scipy.sparse")


def scattered(*shape, dtype=np.float64):
    return normal(*shape, dtype=dtype) * (normal(*shape, seed=1) > 2)


def banded(side):
    return sparse.diags_array([-1.0, 3.0, -1.0], offsets=[-1, 0, 1], shape=(side, side)).tocsr()


@pytest.fixture
def uploads(monkeypatch):
    """A weak reference to the data of each copy."""
    made, upload = [], remote.upload

    def spy(array, *arguments):
        value = upload(array, *arguments)
        made.extend([weakref.ref(value)] * (array.dtype.kind == "f"))
        return value

    monkeypatch.setattr(remote, "upload", spy)
    return made


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "dia", "bsr", "lil", "dok"])
def test_each_format_multiplies_from_either_side(form):
    a = sparse.csr_array(scattered(9, 7)).asformat(form)
    old = sparse.csr_matrix(a).asformat(form)

    def products(x, y):
        return a @ x, old * x[:, 0], old.dot(x), y @ a, x.T * old.T, a.T @ y

    check(products, normal(7, 2), normal(9), layouts=3 if form == "csr" else 1)


@pytest.mark.parametrize("dtypes", ["fd", "Dl", "bb", "??", "fe", "lF"])
@pytest.mark.parametrize("shape", [(8, 8), (2, 9), (0, 3)])
def test_dtypes_and_empty_blocks_are_scipys(dtypes, shape):
    a = sparse.csr_array(scattered(*shape, dtype=dtypes[0]))
    check(lambda x: (a @ x, a.T @ (a @ x)), normal(shape[1], dtype=dtypes[1]), layouts=1)


def test_a_banded_matrix_moves_only_a_halo():
    a, x = banded(4000), normal(4000)
    upload = Counter(transfers_of(lambda x: x._session.put(a), x))
    moved = Counter(transfers_of(lambda x: (a @ (a @ x), x @ a), x)) - upload
    assert max(moved) < 100
    assert moved[8] == 3 * 6


def test_conjugate_gradients_upload_the_matrix_once(session, uploads):
    a, b = banded(40), normal(40)

    def step(x, r, p):
        product = a @ p
        length = (r @ r) / (p @ product)
        rest = r - length * product
        return x + length * p, rest, rest + (rest @ rest) / (r @ r) * p

    def solve(b):
        return gs.while_loop(lambda x, r, p: r @ r > 1e-24, step, (0 * b, b, b))[0]

    given = session.put(b, mesh_of(rows=3).split("rows"))
    state = 0 * given, given, given
    for _ in range(30):
        state = step(*state)
    for x in state[0], solve(given), gs.jit(solve)(given), gs.jit(solve)(given):
        assert_same(a.T @ x, b)
    assert len(uploads) == 1


def test_a_change_in_place_is_seen(session):
    a, x = banded(12), normal(12)
    captured = gs.jit(lambda x: a @ x)
    functions = [a.dot, captured, gs.jit(lambda x: captured(x)), lambda x: passed(a, x)]
    passed = gs.jit(lambda a, x: a @ x)
    for change in (lambda: None, lambda: a.data.__imul__(2), lambda: a.indices.put(-2, 0)):
        change()
        for function in functions:
            assert_same(function(session.put(x)), a @ x)


def test_a_copy_goes_with_its_matrix(session, uploads):
    x = session.put(normal(12))
    for _ in range(sparse_copies.MAX_COPIES // 8):
        (banded(12) @ x).block_until_ready()
    assert [own() for own in uploads] == [None] * 4


def test_a_matrix_that_was_put_is_a_copy_with_gradients(session):
    dense, x = scattered(9, 7), normal(7)
    a = sparse.csr_array(dense)
    own = session.put(a, mesh_of(a=2, b=2).split("b"))
    a.data[:] = 0
    assert (own.shape, own.T.shape, own.dtype) == ((9, 7), (7, 9), np.float64)
    assert_same((own @ x, x @ own.T), (dense @ x,) * 2)
    assert_same(gs.grad(lambda x: ((own @ x) ** 2).sum())(session.put(x)), 2 * dense.T @ dense @ x)


def test_what_does_not_fit_is_refused(session):
    a = banded(6)
    with pytest.raises(ValueError, match="dimension mismatch"):
        a @ session.put(normal(5))
    with pytest.raises(ValueError, match="only by rows"):
        session.put(a, mesh_of(rows=2).split(None, "rows"))
    a.indices[0] = 6
    with pytest.raises(ValueError, match="indices"):
        session.put(a)

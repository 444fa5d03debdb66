"""Products give NumPy's results, and move only what is small."""

import numpy as np
import pytest
from support.arrays import assert_same, check, mesh_of, normal, transfers_of

import graphspan as gs
from graphspan.ops.linalg import matmul

PAIRS = {
    "matrices": (np.matmul, (7, 5), (5, 4)),
    "matrix-vector": (np.matmul, (7, 5), (5,)),
    "vector-stack": (np.matmul, (5,), (3, 5, 2)),
    "vectors": (np.matmul, (5,), (5,)),
    "batches": (np.matmul, (2, 1, 3, 4), (5, 4, 2)),
    "no-terms": (np.matmul, (3, 0), (0, 2)),
    "transposes": (lambda a, b: a.T @ b[::-1].T, (5, 4), (3, 5)),
    "dot": (np.dot, (2, 3, 4), (5, 4, 2)),
    "dot-scalar": (lambda a, b: (a.dot(b), np.dot(2, a)), (4, 3), ()),
    "vdot": (np.vdot, (4, 3), (6, 2)),
    "inner": (np.inner, (2, 3, 4), (5, 4)),
    "outer": (np.outer, (2, 3), (4,)),
    "vecdot": (lambda a, b: np.vecdot(a, b, axis=0), (4, 3), (4, 2, 1)),
    "matvec": (np.matvec, (4, 3), (5, 3)),
    "vecmat": (np.vecmat, (4,), (2, 4, 3)),
    "tensordot": (lambda a, b: np.tensordot(a, b, ([0, 2], [-1, 0])), (3, 4, 5), (5, 2, 3)),
    "tensordot-matrices": (lambda a, b: np.tensordot(a, b, (0, 1)), (3, 4), (5, 3)),
    "tensordot-none": (lambda a, b: np.tensordot(a, b, 0), (3,), (2, 2)),
    "kron": (np.kron, (3, 2), (2, 2, 3)),
    "cross": (lambda a, b: np.cross(a, b, axisa=0, axisc=0), (3, 5), (2, 1, 3)),
    "trace": (lambda a, b: (a.trace(1), np.trace(b, 0, 2, 1)), (5, 4), (2, 3, 3)),
}


@pytest.mark.parametrize("name", PAIRS)
def test_a_product_is_numpys(name):
    function, *shapes = PAIRS[name]
    check(function, *[normal(*shape, dtype=complex, seed=i) for i, shape in enumerate(shapes)])


@pytest.mark.parametrize("dtypes", ["??", "bb", "QQ", "lf", "ee", "?F", "Bb"])
def test_products_have_numpys_dtypes(dtypes):
    a, b = (np.abs(normal(5, 5, seed=i)).astype(int).astype(d) for i, d in enumerate(dtypes))
    check(lambda a, b: (a @ b, a[0] @ b, np.einsum("ij,kj,k", a, b, b[0])), a, b, layouts=1)


def test_a_product_in_place_keeps_its_shape(session):
    def update(a, b):
        a @= b

    check(update, normal(6, 3), normal(3, 3))
    with pytest.raises(ValueError, match="shape"):
        update(session.put(normal(3, 3)), normal(3))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ba,Ab", [(3, 4), (5, 3)]),
        ("...ij, ...jk", [(2, 1, 3, 4), (3, 4, 2)]),
        ("i...i->...", [(3, 2, 3)]),
        ("iii,ij->ji", [(3, 3, 3), (3, 2)]),
        ("ij,ij->j", [(1, 4), (5, 4)]),
        ("ij,ij->i", [(5, 4), (5, 4)]),
        (",i->i", [(), (4,)]),
        ("ij->", [(4, 0)]),
        ("ab,bc,cd,de,e->a", [(4, 3), (3, 5), (5, 2), (2, 6), (6,)]),
        ("ij,jk,jl->lk", [(4, 1), (3, 5), (3, 2)]),
    ],
)
def test_einsum_is_numpys(equation, shapes):
    check(lambda *arrays: np.einsum(equation, *arrays), *[normal(*shape) for shape in shapes])


def test_einsum_takes_sublists_paths_and_dtypes():
    def forms(a, b):
        path = np.einsum_path("ij,jk,lk", a, b, b)[0]
        return (
            np.einsum(a, [..., 30], b, [30, 1]),
            np.einsum(a, [0, 1], b, [1, 2], [2, 0]),
            np.einsum("ij,jk,lk", a, b, b, optimize=path),
            np.einsum("ij,jk", a, b, dtype=complex, optimize=True),
        )

    check(forms, normal(4, 3), normal(3, 5), layouts=1)


def test_einsum_of_one_operand_is_a_view():
    def write(a):
        np.einsum("ii->i", a)[:] = 7
        np.einsum("ji", a)[0] += 1

    check(write, normal(5, 5))


@pytest.mark.parametrize(
    "function",
    [
        lambda a: a @ a,
        lambda a: a @ 2,
        lambda a: np.vecdot(a, a[:, :1]),
        lambda a: np.tensordot(a, a[:, :1], (1, 1)),
        lambda a: np.einsum("ii", a),
        lambda a: np.einsum("ij,jk", a, a),
        lambda a: np.einsum("ij->k", a),
        lambda a: np.cross(a, a, axis=0),
    ],
)
def test_operands_that_do_not_fit_are_refused(session, function):
    for array in normal(4, 3), session.put(normal(4, 3)):
        with pytest.raises(ValueError):
            function(array)


def test_a_gram_matrix_reaches_blas_as_two_views_of_each_part(session, monkeypatch):
    seen, multiply = [], matmul.dot_products

    def spy(xp, a, b, out=None):
        seen.append((a.ctypes.data == b.ctypes.data, a.strides == b.strides[::-1], len(b)))
        return multiply(xp, a, b, out)

    monkeypatch.setattr(matmul, "dot_products", spy)
    x = session.put(data := normal(400, 5), mesh_of(rows=4).split("rows"))
    assert_same(x.T @ x, data.T @ data)
    assert seen == [(True, True, 100)] * 4


def test_products_of_tall_arrays_move_only_small_ones():
    def products(x, y):
        gram = np.einsum("ni,n,nj->ij", x, y, x)
        return x.T @ x, x @ (y @ x), y @ y, np.vecdot(x, x), np.cross(x, x), np.kron(x, gram)

    assert max(transfers_of(products, normal(4000, 3), normal(4000))) < 200


def test_gradients_flow_through_products(session):
    a, v = normal(6, 4), normal(4)
    slopes = gs.grad(lambda a, v: (a @ v) @ np.einsum("ij,j", a, v), (0, 1))(session.put(a), v)
    assert_same(slopes, (2 * np.outer(a @ v, v), 2 * a.T @ a @ v))

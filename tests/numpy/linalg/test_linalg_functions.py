"""`numpy.linalg` gives NumPy's results and errors."""

import numpy as np
import pytest
from numpy import linalg
from support.arrays import assert_same, check, normal, transfers_of

import graphspan as gs
import graphspan.numpy as gnp


def positive(a):
    return a @ a.mT.conj() + np.eye(a.shape[-1], dtype=a.dtype)


OF_SQUARES = {
    "solve": lambda a: (linalg.solve(a, a[..., :2] + 1), linalg.solve(a, np.arange(4))),
    "inv": lambda a: (linalg.inv(a), linalg.det(a), linalg.slogdet(a)),
    "cholesky": lambda a: [
        linalg.cholesky(positive(a) + np.tri(4, k=-1) / 9, upper=u) for u in (0, 1)
    ],
    "eigh": lambda a: (linalg.eigh(a), linalg.eigh(a, "U"), linalg.eigvalsh(a, "u")),
    "eig": lambda a: (linalg.eig(a), linalg.eigvals(a), linalg.eigvals(a * np.tri(4))),
    "qr": lambda a: (
        linalg.qr(a[..., :3], "complete"),
        linalg.qr(a[..., :3, :]),
        linalg.qr(a, "r"),
    ),
    "svd": lambda a: (linalg.svd(a[..., :3]), linalg.svd(a, compute_uv=False, hermitian=True)),
    "pinv": lambda a: (
        linalg.pinv(a, 0.3),
        linalg.pinv(a[..., :2] / 2, rtol=None),
        linalg.pinv(a, None, True),
    ),
    "power": lambda a: [linalg.matrix_power(a, n) for n in (0, 1, 5, -2)],
    "rank": lambda a: (linalg.matrix_rank(a[..., :2] @ a[..., :2, :]), linalg.matrix_rank(a, 4)),
    "cond": lambda a: [linalg.cond(x, p) for x in (a, 0 * a) for p in (None, -2, 1)],
    "aliases": lambda a: (linalg.trace(a, offset=1), linalg.diagonal(a), linalg.vecdot(a, a)),
}


@pytest.mark.parametrize(("shape", "dtype"), [((4, 4), "D"), ((5, 4, 4), "f"), ((4, 4), "l")])
@pytest.mark.parametrize("name", OF_SQUARES)
def test_functions_of_square_matrices_are_numpys(name, shape, dtype):
    check(OF_SQUARES[name], normal(*shape, dtype=dtype), layouts=1, rtol=1e-4)


def test_the_namespace_has_all_of_numpys_names():
    assert set(gnp.linalg.__all__) == set(linalg.__all__)


def test_empty_matrices_are_numpys():
    def functions(a, b):
        return linalg.det(a), linalg.inv(a), linalg.eig(a), linalg.pinv(b), linalg.lstsq(b, b)

    check(functions, normal(0, 0), normal(3, 0), layouts=1)


@pytest.mark.parametrize("dtype", "dFb")
def test_norms_are_numpys(dtype):
    def norms(a):
        return (
            [linalg.norm(a, order, 1, True) for order in (None, 0, 1, 3, -1.5, np.inf, -np.inf)],
            [linalg.norm(a, order, (2, 0)) for order in ("fro", "nuc", 1, -2, 2, np.inf)],
            [
                linalg.norm(a),
                linalg.norm(a, axis=-1),
                linalg.norm(a, axis=0),
                linalg.norm(a[0, 0]),
                linalg.norm(a[:0], np.inf, 0),
            ],
            linalg.vector_norm(a, axis=(0, 2), ord=1, keepdims=True),
            linalg.matrix_norm(a, ord=-1),
        )

    check(norms, normal(5, 3, 4, dtype=dtype), layouts=1)


def test_tensors_and_chains_are_numpys():
    def functions(a, b):
        chain = linalg.multi_dot([b[0], b.T, b, b.T])
        return linalg.tensorinv(a), linalg.tensorsolve(a.T, b, (0,)), chain

    check(lambda a, b: functions(a, b)[::2], normal(2, 3, 6), normal(3, 2), layouts=1)
    check(lambda a, b: functions(a, b)[1], normal(2, 3, 6), normal(3, 2), layouts=1)


@pytest.mark.parametrize(
    "function",
    [
        linalg.inv,
        linalg.cholesky,
        lambda a: linalg.solve(a, a[0]),
        lambda a: linalg.matrix_power(a, -1),
        lambda a: linalg.svd(a[:, :2] * np.nan, False),
        lambda a: linalg.pinv(a * np.nan),
        lambda a: linalg.eig(a * np.inf),
        lambda a: linalg.det(a[:3]),
        lambda a: linalg.qr(a[0]),
        lambda a: linalg.lstsq(a, a[:2]),
    ],
)
def test_numpys_error_is_raised_at_the_call(session, function):
    a = session.put(np.ones((6, 6)))
    with pytest.raises(linalg.LinAlgError):
        function(a)
    assert float(a.sum()) == 36


def test_a_stack_and_many_right_hand_sides_stay_split():
    def functions(a, b):
        return linalg.solve(a, a), linalg.eigh(a), linalg.det(a), linalg.solve(a[0], b.T)

    assert max(transfers_of(functions, normal(400, 3, 3), normal(400, 3))) < 200


def test_gathering_a_large_matrix_warns(session, monkeypatch):
    monkeypatch.setattr(gnp.options, "warn_bytes", 100)
    for function, shape in (linalg.inv, (12, 12)), (linalg.svdvals, (12, 6)):
        with pytest.warns(gnp.TransferWarning, match="gathered"):
            function(session.put(normal(*shape)))


LOSSES = {
    "solve": lambda a: abs(linalg.solve(a, a[0] ** 2) + linalg.inv(a)).sum(),
    "det": lambda a: (linalg.det(a) + linalg.slogdet(a).sign).real + linalg.slogdet(a)[1],
    "values": lambda a: linalg.norm(a, "nuc") + linalg.eigvalsh(a, "U")[0] + linalg.norm(a, 1),
    "pinv": lambda a: abs(linalg.pinv(a[:2]) + 1).sum() + linalg.norm(a[0]),
    "lstsq": lambda a: sum(abs(x + 1).sum() for x in linalg.lstsq(a[:, :2], a[:, 2])),
}
REAL_LOSSES = {
    "cholesky": lambda a: linalg.cholesky(a + 30 * np.eye(3), upper=True).sum(),
    "vectors": lambda a: linalg.eigh(a, "U")[1][0].sum() + linalg.svd(a)[2][0].sum(),
    "qr": lambda a: linalg.qr(a[:, :2]).Q.sum() + linalg.qr(a, "r").sum(),
    "equal-singular-values": lambda a: linalg.pinv(a - normal(3, 3) + np.eye(3))[0].sum(),
}


@pytest.mark.parametrize(
    ("loss", "dtype"),
    [
        *[pytest.param(loss, "D", id=name) for name, loss in LOSSES.items()],
        *[pytest.param(loss, "d", id=name) for name, loss in REAL_LOSSES.items()],
    ],
)
def test_gradients_match_finite_differences(session, loss, dtype):
    a, step = normal(3, 3, dtype=dtype), normal(3, 3, dtype=dtype, seed=1) * 1e-7
    change = np.vdot(np.asarray(gs.grad(loss)(session.put(a))), step).real
    assert_same(change, (loss(a + step) - loss(a - step)) / 2, 1e-5)


def test_complex_singular_vectors_have_no_gradient(session):
    with pytest.raises(LookupError, match="only for real"):
        gs.grad(lambda a: abs(linalg.svd(a).U).sum())(session.put(normal(3, 3, dtype=complex)))

"""The steps of a tall-skinny QR that each device takes on its own block of rows."""

from typing import Any

import numpy as np

from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.types.dtypes import as_dtype
from graphspan.graph.types.spec import Spec

# So many elements stay in the cache between two products.
_RUN_ELEMENTS = 1 << 16
# A product with an inverse multiplies rounding errors by Skeel's condition number. This is the
# most that is accepted for each column, which is about what Householder's method may lose.
_MAX_GROWTH = 8
# A basis this close to orthonormal is made so, to full precision, by a second Cholesky factor.
_MAX_DEFECT = 0.1


def _doubled(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """NumPy's LAPACK works in this."""
    return np.promote_types(dtype, np.float64)


def _runs(rows: Array) -> list[slice]:
    length = max(_RUN_ELEMENTS // rows.shape[1], 8 * rows.shape[1])
    return [slice(start, start + length) for start in range(0, len(rows), length)]


def _by_cholesky(rows: Array, basis: Array | None) -> tuple[Array, Array] | None:
    """CholeskyQR2, which is all matrix products. None where it would lose digits."""
    wide, runs = _doubled(rows.dtype), _runs(rows)
    gram, second = np.zeros((2, rows.shape[1], rows.shape[1]), wide)
    for run in runs:
        block = rows[run].astype(wide, copy=False)
        gram += block.conj().T @ block
    try:
        first = np.linalg.cholesky(gram, upper=True)
        inverse = np.linalg.inv(first)
    except np.linalg.LinAlgError:
        return None
    norms = np.sqrt(gram.diagonal().real)
    if not (norms @ abs(inverse) @ abs(first) / norms).max() <= _MAX_GROWTH * len(gram):
        return None
    for run in runs:
        out = basis[run] if basis is not None and basis.dtype == wide else None
        block = np.matmul(rows[run].astype(wide, copy=False), inverse, out=out)
        second += block.conj().T @ block
        if basis is not None and out is None:
            basis[run] = block
    if not np.linalg.norm(second - np.eye(len(gram))) <= _MAX_DEFECT:
        return None
    second = np.linalg.cholesky(second, upper=True)
    return second @ first, np.linalg.inv(second)


def _by_householder(rows: Array, basis: Array | None) -> tuple[Array, Array]:
    """Run by run, since LAPACK passes over a narrow matrix once for each column."""
    wide, runs = _doubled(rows.dtype), _runs(rows) or [slice(0)]
    factors: list[Array] = []
    for run in runs:
        if basis is None:
            factors.append(np.linalg.qr(rows[run].astype(wide, copy=False), "r"))
        else:
            q, r = np.linalg.qr(rows[run].astype(wide, copy=False))
            basis[run, : len(r)] = q
            factors.append(r)
    stack, identity = np.concatenate(factors), np.eye(min(rows.shape), dtype=wide)
    if len(runs) == 1:
        return stack, identity
    mix = None if basis is None else np.empty(stack.shape, wide)
    r, _ = _by_householder(stack, mix)
    if basis is not None and mix is not None:
        for index, (run, own) in enumerate(zip(runs, factors, strict=True)):
            basis[run] = basis[run, : len(own)] @ mix[index * len(r) :][: len(own)]
    return r, identity


@register_op("gs.ShortenRows")
class ShortenRows(Op):
    """The first `kept` rows of a matrix, and below them the factor R of the others.

    Those others are `basis @ correction @ R`. With `compute_q`, these two are outputs too.
    """

    kept: int
    compute_q: bool

    cpu_only = True

    def infer(self, a: Spec) -> list[Spec]:
        shape: Any = a.shape
        rest, wide = shape[0] - self.kept, as_dtype(_doubled(a.dtype.numpy))
        count = min(rest, shape[1])
        factors = [Spec(a.dtype, (rest, count)), Spec(wide, (count, count))]
        return [Spec(wide, (self.kept + count, shape[1])), *(factors if self.compute_q else [])]

    def work(self, a: Array) -> int:
        return int(a.size * a.shape[1])

    def kernel(self, xp: ArrayModule, a: Array) -> Any:
        rows = a[self.kept :]
        basis = np.empty((len(rows), min(rows.shape)), a.dtype) if self.compute_q else None
        is_tall = len(rows) >= 2 * rows.shape[1]
        r, correction = (is_tall and _by_cholesky(rows, basis)) or _by_householder(rows, basis)
        short = np.concatenate([a[: self.kept], r])
        return [short, basis, correction] if self.compute_q else short


@register_op("gs.RestoreRows")
class RestoreRows(Op):
    """Given columns for the rows that `ShortenRows` left, those for all the rows that it had."""

    kept: int

    cpu_only = True

    def infer(self, short: Spec, basis: Spec, correction: Spec) -> Spec:
        shapes: Any = short.shape, basis.shape
        return Spec(basis.dtype, (self.kept + shapes[1][0], shapes[0][1]))

    def work(self, short: Array, basis: Array, correction: Array) -> int:
        return int(basis.size * short.shape[1])

    def result_shape(self, short: Array, basis: Array, correction: Array) -> tuple[int, ...]:
        return self.kept + len(basis), short.shape[1]

    def kernel(
        self, xp: ArrayModule, short: Array, basis: Array, correction: Array, *, out: Array = None
    ) -> Array:
        if out is None:
            out = np.empty(self.result_shape(short, basis, correction), basis.dtype)
        out[: self.kept] = short[: self.kept]
        mix = (correction @ short[self.kept :]).astype(basis.dtype, copy=False)
        np.matmul(basis, mix, out=out[self.kept :])
        return out

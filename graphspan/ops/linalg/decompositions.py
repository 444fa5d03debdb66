"""Factorisations of each matrix of a batch."""

from typing import Any, NamedTuple

import numpy as np

from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types.spec import Shape
from graphspan.ops.array.joining import concat
from graphspan.ops.array.shapes import shape
from graphspan.ops.base.arguments import Gradients, apply, apply_for_all
from graphspan.ops.linalg.lapack import Matrices, MatrixOp, check_finite, square_side, which_matrix
from graphspan.ops.linalg.matmul import matmul
from graphspan.ops.linalg.matrices import band_part, matrix_diag, matrix_diag_part, matrix_transpose
from graphspan.ops.linalg.solvers import triangular_solve
from graphspan.ops.math.elementwise.arithmetic import multiply
from graphspan.ops.math.elementwise.no_nan import div_no_nan
from graphspan.ops.math.elementwise.transcendental import log
from graphspan.ops.math.reductions import reduce_sum


def _shorter_side(a: Matrices) -> int | None:
    return None if None in a[-2:] else int(min(a[-2:]))


def _row(vector: Tensor) -> Tensor:
    return vector[..., None, :]


def _mirrored(a: Tensor) -> Tensor:
    """The symmetric matrix with the lower triangle of `a`."""
    lower = band_part(a, -1, 0)
    return lower + matrix_transpose(lower) - band_part(a, 0, 0)


def _require_thin(node: Operation, full_matrices: bool) -> None:
    sides = set((node.inputs[0].spec.shape or (None,))[-2:])
    if full_matrices and (None in sides or len(sides) > 1):
        raise LookupError(f"{node.type} {node.name!r} has a gradient only without full_matrices")


@register_op("Cholesky")
class Cholesky(MatrixOp):
    def shapes(self, a: Matrices) -> list[Shape]:
        return [(*a[:-2], *[square_side(a)] * 2)]

    def compute(self, a: Array) -> list[Array]:
        try:
            return [np.linalg.cholesky(a)]
        except np.linalg.LinAlgError:
            check_finite(np.tril(a))
            lowest = np.linalg.eigvalsh(a)[..., 0]
            raise ValueError(
                f"{which_matrix(lowest == lowest.min())} is not positive definite: it has the "
                f"eigenvalue {lowest.min():.3g}; add a small multiple of eye() if that is rounding"
            ) from None

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        factor = node.outputs[0]
        middle = _mirrored(matmul(factor, dy, True)) * 0.5
        half = triangular_solve(factor, middle, adjoint=True)
        return [triangular_solve(factor, matrix_transpose(half), adjoint=True)]


def cholesky(input: Any, name: str | None = None) -> Tensor:
    """The lower triangle `L` for which `L @ Lᵀ` is the input, whose lower triangle alone is read.

    A matrix that is not positive definite fails the step. The gradient is symmetric.
    """
    return apply(Cholesky(), name, input=input)


def logdet(matrix: Any, name: str | None = None) -> Tensor:
    """The logarithm of the determinant of a positive definite matrix."""
    with name_scope(name, "logdet", [matrix]) as scope:
        return multiply(reduce_sum(log(matrix_diag_part(cholesky(matrix))), -1), 2, scope)


@register_op("Qr")
class QrOp(MatrixOp):
    full_matrices: bool

    def shapes(self, a: Matrices) -> list[Shape]:
        inner = a[-2] if self.full_matrices else _shorter_side(a)
        return [(*a[:-1], inner), (*a[:-2], inner, a[-1])]

    def compute(self, a: Array) -> list[Array]:
        return list(np.linalg.qr(a, "complete" if self.full_matrices else "reduced"))

    def gradient(self, node: Operation, dq: Tensor, dr: Tensor) -> Gradients:
        _require_thin(node, self.full_matrices)
        [a], (q, r) = node.inputs, node.outputs
        dims = a.spec.shape or (None, None)
        if dims[-1] is not None and dims[-1] == _shorter_side(dims):
            return [_tall_qr_gradient(q, r, dq, dr)]
        # The columns of a wide matrix beyond its square part are only multiplied by qᵀ.
        side = shape(r)[-2]
        dq += matmul(a[..., side:], dr[..., side:], False, True)
        square = _tall_qr_gradient(q, r[..., :side], dq, dr[..., :side])
        da = concat([square, q @ dr[..., side:]], -1)
        da.set_shape(a.shape)
        return [da]


def _tall_qr_gradient(q: Tensor, r: Tensor, dq: Tensor, dr: Tensor) -> Tensor:
    inner = _mirrored(matmul(r, dr, False, True) - matmul(dq, q, True))
    return matrix_transpose(triangular_solve(r, matrix_transpose(dq + q @ inner), lower=False))


class Qr(NamedTuple):
    """What `qr` returns."""

    q: Tensor
    r: Tensor


def qr(input: Any, full_matrices: bool = False, name: str | None = None) -> Qr:
    """Orthonormal columns `q` and an upper triangle `r` whose product is the input.

    With `full_matrices`, `q` is square.
    """
    return Qr(*apply_for_all(QrOp(bool(full_matrices)), name, input=input))


@register_op("Svd")
class Svd(MatrixOp):
    full_matrices: bool
    compute_uv: bool

    def shapes(self, a: Matrices) -> list[Shape]:
        batch, count = a[:-2], _shorter_side(a)
        bases = [(*batch, side, side if self.full_matrices else count) for side in a[-2:]]
        return [(*batch, count), *(bases if self.compute_uv else [])]

    def compute(self, a: Array) -> list[Array]:
        check_finite(a)
        if not self.compute_uv:
            return [np.linalg.svdvals(a)]
        u, s, vt = np.linalg.svd(a, self.full_matrices)
        return [s, u, vt.mT]

    def gradient(self, node: Operation, ds: Tensor, *bases: Tensor) -> Gradients:
        if not self.compute_uv:
            _, u, v = svd(node.inputs[0])
            return [matmul(u * _row(ds), v, False, True)]
        _require_thin(node, self.full_matrices)
        (s, u, v), (du, dv) = node.outputs, bases
        left, right = matmul(u, du, True), matmul(v, dv, True)
        turns = (left - matrix_transpose(left)) * _row(s)
        turns += s[..., None] * (right - matrix_transpose(right))
        middle = div_no_nan(turns, _row(s * s) - (s * s)[..., None]) + matrix_diag(ds)
        beyond_u, beyond_v = div_no_nan(du - u @ left, _row(s)), div_no_nan(dv - v @ right, _row(s))
        return [matmul(u @ middle + beyond_u, v, False, True) + matmul(u, beyond_v, False, True)]


def svd(
    tensor: Any, full_matrices: bool = False, compute_uv: bool = True, name: str | None = None
) -> Any:
    """`(s, u, v)`, for which the input is `u @ diag(s) @ vᵀ`; without `compute_uv`, only `s`.

    `s` falls. Unlike in NumPy, it comes first and `v` is not transposed.
    """
    factors = apply_for_all(Svd(bool(full_matrices), bool(compute_uv)), name, input=tensor)
    return tuple(factors) if compute_uv else factors[0]


@register_op("SelfAdjointEigV2")
class Eigh(MatrixOp):
    compute_v: bool

    def shapes(self, a: Matrices) -> list[Shape]:
        values = (*a[:-2], square_side(a))
        return [values, (*values, values[-1])] if self.compute_v else [values]

    def compute(self, a: Array) -> list[Array]:
        check_finite(np.tril(a))
        return list(np.linalg.eigh(a)) if self.compute_v else [np.linalg.eigvalsh(a)]

    def gradient(self, node: Operation, de: Tensor, dv: Tensor | None = None) -> Gradients:
        e, v = node.outputs if self.compute_v else eigh(node.inputs[0])
        middle = matrix_diag(de)
        if dv is not None:
            middle += div_no_nan(matmul(v, dv, True), _row(e) - e[..., None])
        da = matmul(v @ middle, v, False, True)
        return [band_part(da + matrix_transpose(da), -1, 0) - band_part(da, 0, 0)]


def eigh(tensor: Any, name: str | None = None) -> tuple[Tensor, Tensor]:
    """The rising eigenvalues of a symmetric matrix, and its eigenvectors as columns.

    Only the lower triangle is read.
    """
    values, vectors = apply_for_all(Eigh(True), name, input=tensor)
    return values, vectors


def eigvalsh(tensor: Any, name: str | None = None) -> Tensor:
    """The eigenvalues of `eigh` alone."""
    return apply(Eigh(False), name, input=tensor)

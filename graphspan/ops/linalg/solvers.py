"""Linear systems, inverses and determinants, for each matrix of a batch."""

import numbers
from typing import Any, NamedTuple

import numpy as np

from graphspan._bfloat16 import float_info
from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types.spec import Shape, compatible, format_shape
from graphspan.ops.array import shapes
from graphspan.ops.array.broadcast import unbroadcast
from graphspan.ops.array.casting import cast
from graphspan.ops.base.arguments import Gradients, apply, apply_for_all
from graphspan.ops.base.core import convert_alike, convert_to_tensor, emit
from graphspan.ops.base.rules import broadcast_shape
from graphspan.ops.linalg.lapack import Matrices, MatrixOp, check_finite, square_side, which_matrix
from graphspan.ops.linalg.matmul import batch_shape, matmul
from graphspan.ops.linalg.matrices import band_part, matrix_transpose
from graphspan.ops.math import ranges
from graphspan.ops.math.reductions import reduce_sum
from graphspan.sharding.rules import Rule, Specs

# Triangular systems are halved until they are this small, so that most work is matrix products.
_TRIANGLE_BLOCK = 64


def _solution_shape(a: Matrices, rhs: Matrices) -> Shape:
    if not compatible(a[-2:-1], rhs[-2:-1]):
        raise ValueError(
            f"the matrix {format_shape(a)} and rhs {format_shape(rhs)} must have as many rows"
        )
    return (*(broadcast_shape(a[:-2], rhs[:-2]) or ()), a[-1], rhs[-1])


def _singular(failed: Array) -> ValueError:
    return ValueError(
        f"{which_matrix(failed)} is singular, so it is not invertible; "
        "linalg.lstsq with fast=False takes such a matrix"
    )


def _solved(a: Array, rhs: Array | None) -> Array:
    try:
        return np.linalg.inv(a) if rhs is None else np.linalg.solve(a, rhs)
    except np.linalg.LinAlgError:
        raise _singular(np.linalg.slogdet(a)[0] == 0) from None


def _system_gradients(node: Operation, da: Tensor, drhs: Tensor) -> Gradients:
    a, rhs = node.inputs[:2]
    return [unbroadcast(da, a, batch_shape(rhs)), unbroadcast(drhs, rhs, batch_shape(a))]


@register_op("MatrixSolve")
class Solve(MatrixOp):
    adjoint: bool

    def shapes(self, a: Matrices, rhs: Matrices) -> list[Shape]:
        return [_solution_shape((*a[:-2], *[square_side(a)] * 2), rhs)]

    def compute(self, a: Array, rhs: Array) -> list[Array]:
        return [_solved(a.mT if self.adjoint else a, rhs)]

    def gradient(self, node: Operation, dx: Tensor) -> Gradients:
        drhs = emit(type(self)(not self.adjoint), node.inputs[0], dx)
        return _system_gradients(node, self._matrix_gradient(node.outputs[0], drhs), drhs)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | str | None:
        return "... _ _, ... _ k -> ... _ k"

    def _matrix_gradient(self, x: Tensor, drhs: Tensor) -> Tensor:
        return -(matmul(x, drhs, False, True) if self.adjoint else matmul(drhs, x, False, True))


def solve(matrix: Any, rhs: Any, adjoint: bool = False, name: str | None = None) -> Tensor:
    """The `x` for which `matrix @ x` is `rhs`; with `adjoint`, for the transposed matrix.

    `rhs` has a column for each system. A singular matrix fails the step.
    """
    return apply(Solve(bool(adjoint)), name, matrix=matrix, rhs=rhs)


@register_op("MatrixTriangularSolve")
class TriangularSolve(Solve):
    lower: bool

    def compute(self, a: Array, rhs: Array) -> list[Array]:
        if (failed := (np.linalg.diagonal(a) == 0).any(-1)).any():
            raise _singular(failed)
        a = a.mT if self.adjoint else a
        if self.lower == self.adjoint:
            return [_back_substituted(a, rhs)]
        flipped = np.ascontiguousarray(a[..., ::-1, ::-1])
        return [_back_substituted(flipped, rhs[..., ::-1, :])[..., ::-1, :].copy()]

    def gradient(self, node: Operation, dx: Tensor) -> Gradients:
        drhs = triangular_solve(node.inputs[0], dx, self.lower, not self.adjoint)
        da = self._matrix_gradient(node.outputs[0], drhs)
        return _system_gradients(node, band_part(da, *((-1, 0) if self.lower else (0, -1))), drhs)


def _back_substituted(upper: Array, rhs: Array) -> Array:
    if upper.shape[-1] <= _TRIANGLE_BLOCK:
        # LU finds nothing to pivot or eliminate in an upper triangle.
        return np.linalg.solve(np.triu(upper), rhs)
    half = upper.shape[-1] // 2
    tail = _back_substituted(upper[..., half:, half:], rhs[..., half:, :])
    rest = rhs[..., :half, :] - upper[..., :half, half:] @ tail
    return np.concatenate([_back_substituted(upper[..., :half, :half], rest), tail], -2)


def triangular_solve(
    matrix: Any, rhs: Any, lower: bool = True, adjoint: bool = False, name: str | None = None
) -> Tensor:
    """`solve` for the lower or the upper triangle of `matrix`. The rest of it is not read."""
    return apply(TriangularSolve(bool(adjoint), bool(lower)), name, matrix=matrix, rhs=rhs)


def cholesky_solve(chol: Any, rhs: Any, name: str | None = None) -> Tensor:
    """`solve`, for the matrix whose `cholesky` factor is `chol`."""
    with name_scope(name, "cholesky_solve", [chol, rhs]) as scope:
        return triangular_solve(chol, triangular_solve(chol, rhs), adjoint=True, name=scope)


@register_op("MatrixSolveLs")
class LeastSquares(MatrixOp):
    """A third input is the regularizer."""

    fast: bool

    def shapes(self, a: Matrices, rhs: Matrices, regularizer: Shape = ()) -> list[Shape]:
        return [_solution_shape(a, rhs)]

    def compute(self, a: Array, rhs: Array, regularizer: Array = 0) -> list[Array]:
        if np.ndim(regularizer) or not regularizer >= 0:
            raise ValueError(f"l2_regularizer must be one number, at least 0; got {regularizer}")
        check_finite(a)
        u, s, vt = np.linalg.svd(a.astype(np.float64), full_matrices=False)
        # Smaller singular values are rounding errors: those of the elements, and of the SVD.
        shorter, longer = sorted(a.shape[-2:])
        given = float(float_info(a.dtype).eps)
        noise = s[..., :1] * (given * shorter**0.5 + np.finfo(s.dtype).eps * longer)
        kept = s > (0 if regularizer else noise)
        if self.fast and not regularizer and not kept.all():
            raise ValueError(
                f"{which_matrix(~kept.all(-1))} does not have full rank; "
                "pass fast=False for the shortest solution, or an l2_regularizer"
            )
        factors = np.divide(s, s * s + regularizer, out=np.zeros_like(s), where=kept)
        return [vt.mT @ (factors[..., None] * (u.mT @ rhs))]

    def gradient(self, node: Operation, dx: Tensor) -> Gradients:
        (a, rhs, *regularizer), [x] = node.inputs, node.outputs
        residual = rhs - a @ x
        if regularizer:
            identity = ranges.eye(shapes.shape(a)[-1], dtype=a.dtype)
            z = solve(matmul(a, a, True) + regularizer[0] * identity, dx)
            drhs = a @ z
            da = matmul(residual, z, False, True) - matmul(drhs, x, False, True)
            return [*_system_gradients(node, da, drhs), -reduce_sum(z * x)]
        transposed = matrix_transpose(a)
        drhs = emit(self, transposed, dx)
        da = (
            matmul(residual, emit(self, a, drhs), False, True)
            + matmul(emit(self, transposed, x), dx - transposed @ drhs, False, True)
            - matmul(drhs, x, False, True)
        )
        return _system_gradients(node, da, drhs)


def lstsq(
    matrix: Any, rhs: Any, l2_regularizer: Any = 0.0, fast: bool = True, name: str | None = None
) -> Tensor:
    """The shortest `x` that minimises `|matrix @ x - rhs|² + l2_regularizer * |x|²`.

    With `fast` and no regularizer, a matrix without full rank fails the step. Without `fast` it
    does not, and there can be no regularizer.
    """
    plain = isinstance(l2_regularizer, numbers.Real) and l2_regularizer == 0
    if not (plain or fast):
        raise ValueError("l2_regularizer needs fast=True")
    with name_scope(name, "MatrixSolveLs", [matrix, rhs, l2_regularizer]) as scope:
        inputs = convert_alike(matrix=matrix, rhs=rhs)
        if not plain:
            given = convert_to_tensor(l2_regularizer, dtype_hint=inputs[0].dtype)
            inputs.append(shapes.ensure_shape(cast(given, inputs[0].dtype), []))
        return emit(LeastSquares(bool(fast)), *inputs, name=scope)


@register_op("MatrixInverse")
class Inverse(MatrixOp):
    adjoint: bool

    def shapes(self, a: Matrices) -> list[Shape]:
        return [(*a[:-2], *[square_side(a)] * 2)]

    def compute(self, a: Array) -> list[Array]:
        return [_solved(a.mT if self.adjoint else a, None)]

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        y = node.outputs[0]
        da = -matmul(y, matmul(dy, y, False, True), True)
        return [matrix_transpose(da) if self.adjoint else da]


def inv(input: Any, adjoint: bool = False, name: str | None = None) -> Tensor:
    """The inverse, or with `adjoint` its transpose. A singular matrix fails the step."""
    return apply(Inverse(bool(adjoint)), name, input=input)


@register_op("MatrixDeterminant")
class Determinant(MatrixOp):
    def shapes(self, a: Matrices) -> list[Shape]:
        square_side(a)
        return [a[:-2]]

    def compute(self, a: Array) -> list[Array]:
        return [np.linalg.det(a)]

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [(dy * node.outputs[0])[..., None, None] * inv(node.inputs[0], adjoint=True)]


def det(input: Any, name: str | None = None) -> Tensor:
    """The determinant. Its gradient needs a matrix that is not singular."""
    return apply(Determinant(), name, input=input)


@register_op("LogMatrixDeterminant")
class LogDeterminant(MatrixOp):
    def shapes(self, a: Matrices) -> list[Shape]:
        square_side(a)
        return [a[:-2], a[:-2]]

    def compute(self, a: Array) -> list[Array]:
        return list(np.linalg.slogdet(a))

    def gradient(self, node: Operation, _: Tensor, dy: Tensor) -> Gradients:
        return [dy[..., None, None] * inv(node.inputs[0], adjoint=True)]


class LogMatrixDeterminant(NamedTuple):
    """What `slogdet` returns."""

    sign: Tensor
    log_abs_determinant: Tensor


def slogdet(input: Any, name: str | None = None) -> LogMatrixDeterminant:
    """The sign of the determinant, and the logarithm of its size, which does not overflow."""
    return LogMatrixDeterminant(*apply_for_all(LogDeterminant(), name, input=input))

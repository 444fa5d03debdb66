"""The pseudo-inverse and least squares, by the SVD.

They have gradients of their own, since that of the SVD fails where singular values are equal.
"""

from graphspan.graph.op import register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.ops.array.casting import cast
from graphspan.ops.base.arguments import Gradients
from graphspan.ops.base.composite import Composite
from graphspan.ops.base.core import add_node, emit
from graphspan.ops.linalg.matmul import matmul
from graphspan.ops.linalg.matrices import matrix_transpose
from graphspan.ops.math.elementwise.complex_numbers import conj
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.numpy.algebra.factors import Svd, singular_values_gradient
from graphspan.ops.numpy.algebra.lapack import Lapack, scaled_columns


def _inverted(a: Tensor, cutoff: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`s`, `u` and the `w` for which the pseudo-inverse is `w @ uᴴ`."""
    s, u, v = add_node(Svd(False, True), [a]).outputs
    is_kept = cast(s, cutoff.dtype) > cutoff[..., None] * cast(s[..., :1], cutoff.dtype)
    return s, u, scaled_columns(conj(v), where_v2(is_kept, 1 / s, 0))


def _inverse_gradient(a: Tensor, p: Tensor, dp: Tensor) -> Tensor:
    """For a change that keeps the rank. No product is larger than the matrix."""
    rows, columns = a.shape.as_list()[-2:]
    if rows is not None and columns is not None and rows < columns:
        return matrix_transpose(_inverse_gradient(*map(matrix_transpose, (a, p, dp))))
    g, ph = conj(dp), matrix_transpose(p, conjugate=True)
    beside, within = matmul(g, p @ ph, adjoint_a=True), ph @ matmul(p, g, adjoint_b=True)
    return conj(beside - a @ (p @ beside) + within - within @ (p @ a) - ph @ (g @ ph))


@register_op("gs.PseudoInverse")
class PseudoInverse(Composite):
    """Singular values up to `cutoff` times the largest count as zero."""

    raises = Lapack.raises

    def decompose(self, a: Tensor, cutoff: Tensor) -> Tensor:
        _, u, w = _inverted(a, cutoff)
        return matmul(w, u, adjoint_b=True)

    def gradient(self, node: Operation, dp: Tensor) -> Gradients:
        return [_inverse_gradient(node.inputs[0], node.outputs[0], dp), None]


@register_op("gs.LeastSquares")
class LeastSquares(Composite):
    """The pseudo-inverse of one matrix times another, and the singular values."""

    raises = Lapack.raises

    def decompose(self, a: Tensor, b: Tensor, cutoff: Tensor) -> list[Tensor]:
        s, u, w = _inverted(a, cutoff)
        return [w @ matmul(u, b, adjoint_a=True), s]

    def gradient(self, node: Operation, dx: Tensor, ds: Tensor) -> Gradients:
        a, b, cutoff = node.inputs
        p = emit(PseudoInverse(), a, cutoff)
        da = _inverse_gradient(a, p, matmul(dx, b, False, True)) + singular_values_gradient(a, ds)
        return [da, matmul(p, dx, True), None]

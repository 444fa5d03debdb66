"""The engine's matrix ops as NumPy has them: with complex numbers, and with NumPy's errors."""

import math
from typing import Any, ClassVar

import numpy as np

from graphspan.graph.op import Array, ArrayModule, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types.dtypes import as_dtype
from graphspan.graph.types.spec import Shape, Spec
from graphspan.ops.array.casting import cast
from graphspan.ops.base.accumulation import widened
from graphspan.ops.base.arguments import Gradients
from graphspan.ops.base.core import add_node, emit
from graphspan.ops.base.rules import COMPLEX, FLOAT, common_dtype
from graphspan.ops.linalg import decompositions, solvers
from graphspan.ops.linalg.lapack import Matrices, MatrixOp, square_side
from graphspan.ops.linalg.matmul import matmul
from graphspan.ops.linalg.matrices import band_part, matrix_transpose
from graphspan.ops.math.elementwise.complex_numbers import Complex, Imag, conj
from graphspan.sharding.rules import Rule, Specs


class Lapack(MatrixOp):
    """A stack is split by its matrices. A single matrix goes to one device."""

    # The outputs that are real for complex matrices too.
    real_outputs: ClassVar[tuple[int, ...]] = ()

    raises = np.linalg.LinAlgError

    def _dtype(self, output: int, given: np.dtype[Any]) -> np.dtype[Any]:
        return np.finfo(given).dtype if output in self.real_outputs else given

    def infer(self, *inputs: Spec) -> list[Spec]:
        given = common_dtype(FLOAT + COMPLEX, *inputs).numpy
        shapes = self._checked([x.shape or (None, None) for x in inputs])
        return [Spec(as_dtype(self._dtype(at, given)), shape) for at, shape in enumerate(shapes)]

    def kernel(self, xp: ArrayModule, *inputs: Array) -> Any:
        results = [
            np.asarray(y, self._dtype(at, inputs[0].dtype))
            for at, y in enumerate(self.compute(*map(widened, inputs)))
        ]
        return results if len(results) > 1 else results[0]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | str | None:
        shape: Any = inputs[0].shape
        is_single = None not in shape and math.prod(shape[:-2]) == 1
        is_largest = all((x.size or 0) <= (inputs[0].size or 0) for x in inputs)
        return None if is_single and is_largest else super().sharding_rule(inputs, outputs)


def require_real(node: Operation) -> None:
    """For a gradient that holds only for real matrices."""
    if node.inputs[0].dtype.is_complex:
        raise LookupError(f"{node.type} {node.name!r} has a gradient only for real matrices")


def scaled_columns(matrix: Tensor, weights: Tensor) -> Tensor:
    """`matrix @ diag(weights)`, where the weights may be real and the matrix complex."""
    return matrix * cast(weights, matrix.dtype)[..., None, :]


def _on_lower_triangle(hermitian: Tensor) -> Tensor:
    """A gradient for a whole Hermitian matrix, as that for the triangle which stands for it."""
    return 2 * band_part(hermitian, -1, 0) - band_part(hermitian, 0, 0)


@register_op("gs.Solve")
class Solve(Lapack, solvers.Solve):
    def compute(self, a: Array, rhs: Array) -> list[Array]:
        return [np.linalg.solve(a.mT if self.adjoint else a, rhs)]


@register_op("gs.Inverse")
class Inverse(Lapack, solvers.Inverse):
    def compute(self, a: Array) -> list[Array]:
        return [np.linalg.inv(a.mT if self.adjoint else a)]


@register_op("gs.Determinant")
class Determinant(Lapack, solvers.Determinant):
    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [(dy * node.outputs[0])[..., None, None] * emit(Inverse(True), node.inputs[0])]


@register_op("gs.LogDeterminant")
class LogDeterminant(Lapack, solvers.LogDeterminant):
    real_outputs = (1,)

    def gradient(self, node: Operation, dsign: Tensor, dy: Tensor) -> Gradients:
        if dsign.dtype.is_complex:
            dy = emit(Complex(), dy, emit(Imag(), dsign * node.outputs[0]))
        return [dy[..., None, None] * emit(Inverse(True), node.inputs[0])]


@register_op("gs.Cholesky")
class Cholesky(Lapack, decompositions.Cholesky):
    def compute(self, a: Array) -> list[Array]:
        return [np.linalg.cholesky(a)]

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        require_real(node)
        symmetric: Any = super().gradient(node, dy)[0]
        return [_on_lower_triangle(symmetric)]


@register_op("gs.Eigh")
class Eigh(Lapack, decompositions.Eigh):
    """With `upper`, it reads that triangle. Transposing would give the vectors other signs."""

    upper: bool

    real_outputs = (0,)

    def compute(self, a: Array) -> list[Array]:
        side: Any = "U" if self.upper else "L"
        return list(np.linalg.eigh(a, side)) if self.compute_v else [np.linalg.eigvalsh(a, side)]

    def gradient(self, node: Operation, de: Tensor, dv: Tensor | None = None) -> Gradients:
        if self.compute_v:
            require_real(node)
            lower: Any = super().gradient(node, de, dv)[0]
        else:
            v = add_node(Eigh(True, self.upper), node.inputs).outputs[1]
            lower = _on_lower_triangle(matmul(scaled_columns(conj(v), de), v, False, True))
        return [matrix_transpose(lower, conjugate=True) if self.upper else lower]


@register_op("gs.Eig")
class Eig(Lapack):
    """Its results are complex, even where NumPy would find that they need not be."""

    compute_v: bool

    def _dtype(self, output: int, given: np.dtype[Any]) -> np.dtype[Any]:
        return np.promote_types(given, np.complex64)

    def shapes(self, a: Matrices) -> list[Shape]:
        square_side(a)
        return [a[:-1], a] if self.compute_v else [a[:-1]]

    def compute(self, a: Array) -> list[Array]:
        return list(np.linalg.eig(a)) if self.compute_v else [np.linalg.eigvals(a)]

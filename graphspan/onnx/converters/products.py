"""Matrix products and determinants."""

from collections.abc import Callable

from graphspan.graph.tensor import Tensor
from graphspan.onnx.converting import Call, converts
from graphspan.onnx.values import as_tensor, of_rank, shape
from graphspan.ops.array import shapes
from graphspan.ops.array.joining import concat
from graphspan.ops.base.core import emit
from graphspan.ops.linalg.einsum import einsum
from graphspan.ops.linalg.matmul import RowsMatMul, matmul
from graphspan.ops.linalg.solvers import det


def with_vectors(multiply: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor) -> Tensor:
    """Multiply as `numpy.matmul` does, where a vector is a row on the left or else a column."""
    y = multiply(_as_matrices(a, True), _as_matrices(b, False))
    if a.spec.shape is None or b.spec.shape is None:
        # Both slices are empty for a vector.
        lengths = [shape(y)[:-2], shape(a)[-2:-1], shape(b)[1:][-1:]]
        return shapes.reshape(y, concat(lengths, 0))
    is_row, is_column = a.spec.rank == 1, b.spec.rank == 1
    added = [-2] * is_row + [-1] * is_column
    return shapes.squeeze(y, added) if added else y


def _as_matrices(x: Tensor, is_left: bool) -> Tensor:
    if x.spec.shape is not None:
        return x if x.spec.rank != 1 else x[None] if is_left else x[:, None]
    one = as_tensor([1, 1])[shapes.rank(x) :]
    return shapes.reshape(x, concat([one, shape(x)] if is_left else [shape(x), one], 0))


@converts("MatMul")
def _matmul(call: Call, a: Tensor, b: Tensor) -> Tensor:
    if a.spec.shape is None and b.spec.rank == 2:  # The usual layer needs no shape arithmetic.
        return emit(RowsMatMul(), a, b)
    return with_vectors(matmul, a, b)


@converts("Gemm")
def _gemm(call: Call, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    a, b = of_rank(a, 2), of_rank(b, 2)
    flips = call["transA"] and a.spec.rank != 1, call["transB"]
    y = _scaled(with_vectors(lambda left, right: matmul(left, right, *flips), a, b), call["alpha"])
    return y if c is None or not call["beta"] else y + _scaled(c, call["beta"])


def _scaled(x: Tensor, factor: float) -> Tensor:
    if x.dtype.is_integer and not factor.is_integer():
        raise ValueError(f"integers cannot be scaled by {factor}")
    return x if factor == 1 else x * (int(factor) if x.dtype.is_integer else factor)


@converts("Einsum")
def _einsum(call: Call, *operands: Tensor) -> Tensor:
    return einsum(call["equation"].replace(" ", ""), *operands)


@converts("Det")
def _determinant(call: Call, x: Tensor) -> Tensor:
    return det(x)

"""Matrix products and determinants."""

from collections.abc import Callable

from graphspan.graph.tensor import Tensor
from graphspan.onnx.converting import Call, converts
from graphspan.ops.array import shapes
from graphspan.ops.linalg.einsum import einsum
from graphspan.ops.linalg.matmul import matmul
from graphspan.ops.linalg.solvers import det


def with_vectors(multiply: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor) -> Tensor:
    """Multiply as `numpy.matmul` does, where a vector is a row on the left or else a column."""
    is_row, is_column = a.spec.rank == 1, b.spec.rank == 1
    y = multiply(a[None] if is_row else a, b[:, None] if is_column else b)
    added = [-2] * is_row + [-1] * is_column
    return shapes.squeeze(y, added) if added else y


@converts("MatMul")
def _matmul(call: Call, a: Tensor, b: Tensor) -> Tensor:
    return with_vectors(matmul, a, b)


@converts("Gemm")
def _gemm(call: Call, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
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

"""Matrix products, decompositions and Fourier transforms."""

import functools
from typing import Any

from graphspan.graph.tensor import Tensor
from graphspan.onnx.values import as_tensor, counting, dim, is_static, items, known, rank
from graphspan.ops.array.casting import cast
from graphspan.ops.base.core import emit
from graphspan.ops.indexing.gathering import gather
from graphspan.ops.linalg import decompositions, matrices, solvers
from graphspan.ops.linalg.einsum import einsum
from graphspan.ops.linalg.matmul import matmul
from graphspan.ops.math.elementwise.arithmetic import minimum
from graphspan.ops.math.elementwise.logic import equal
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.numpy.algebra.fourier import Fourier, resized
from graphspan.tensorflow.graphs.converting import Call, converts, directly

directly(
    Cholesky=decompositions.cholesky,
    MatrixDeterminant=solvers.det,
    MatrixBandPart=matrices.band_part,
    Diag=matrices.diag,
    DiagPart=matrices.diag_part,
)


@converts("MatMul SparseMatMul")
def _matmul(call: Call, a: Tensor, b: Tensor) -> Tensor:
    return matmul(a, b, call.get("transpose_a", False), call.get("transpose_b", False))


@converts("BatchMatMul BatchMatMulV2 BatchMatMulV3")
def _batch_matmul(call: Call, a: Tensor, b: Tensor) -> Tensor:
    a, b = (cast(x, call.dtype("Tout", a.dtype)) for x in (a, b))
    return matmul(a, b, adjoint_a=call.get("adj_x", False), adjoint_b=call.get("adj_y", False))


@converts("Einsum")
def _einsum(call: Call, *operands: Tensor) -> Tensor:
    return einsum(call["equation"], *operands)


@converts("MatrixInverse")
def _inverse(call: Call, x: Tensor) -> Tensor:
    return solvers.inv(x, call.get("adjoint", False))


@converts("MatrixSolve")
def _solve(call: Call, a: Tensor, b: Tensor) -> Tensor:
    return solvers.solve(a, b, call.get("adjoint", False))


@converts("MatrixTriangularSolve")
def _triangular_solve(call: Call, a: Tensor, b: Tensor) -> Tensor:
    return solvers.triangular_solve(a, b, call.get("lower", True), call.get("adjoint", False))


@converts("LogMatrixDeterminant", "sign log_abs_determinant")
def _log_determinant(call: Call, x: Tensor) -> Any:
    return solvers.slogdet(x)


@converts("Qr", "q r")
def _qr(call: Call, x: Tensor) -> Any:
    return decompositions.qr(x, call.get("full_matrices", False))


@converts("Svd", "s u v")
def _svd(call: Call, x: Tensor) -> Any:
    return decompositions.svd(x, call.get("full_matrices", False), call.get("compute_uv", True))


@converts("SelfAdjointEigV2", "e v")
def _eigh(call: Call, x: Tensor) -> Any:
    return (decompositions.eigh if call.get("compute_v", True) else decompositions.eigvalsh)(x)


def _check_main_diagonal(offsets: Tensor | None) -> None:
    if offsets is not None and (known(offsets) is None or known(offsets).any()):
        raise ValueError("only the main diagonal is supported")


@converts("MatrixDiag MatrixDiagV2 MatrixDiagV3")
def _matrix_diag(call: Call, x: Tensor, offsets: Tensor | None = None, *settings: Tensor) -> Tensor:
    _check_main_diagonal(offsets)
    if any(known(size) is None or known(size) != -1 for size in settings[:2]):
        raise ValueError("num_rows and num_cols are not supported")
    places = counting(dim(x, -1))
    rest = settings[2] if settings else as_tensor(0, x.dtype)
    return where_v2(equal(places[:, None], places[None]), x[..., None], rest)


@converts("MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3")
def _diag_part(call: Call, x: Tensor, offsets: Tensor | None = None, rest: Any = None) -> Tensor:
    _check_main_diagonal(offsets)
    return matrices.matrix_diag_part(x)


@converts("MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3")
def _set_diag(call: Call, x: Tensor, diagonal: Tensor, offsets: Tensor | None = None) -> Tensor:
    _check_main_diagonal(offsets)
    rows, columns = counting(dim(x, -2)), counting(dim(x, -1))
    last = as_tensor(dim(diagonal, -1) - 1)
    spread = gather(diagonal, minimum(columns, last), axis=-1)
    return where_v2(equal(rows[:, None], columns[None]), spread[..., None, :], x)


def _transform(inverse: bool, count: int, call: Call, x: Tensor, *given: Tensor) -> Tensor:
    """Over the last `count` axes. The real forms are `given` their lengths."""
    lengths = items(given[0]) if given else [dim(x, axis) for axis in range(-count, 0)]
    if not is_static(lengths):
        raise ValueError("the lengths of the transform must be known")
    steps = list(zip(range(-count, 0), lengths, strict=True))
    for axis, length in steps if inverse else reversed(steps):
        is_real = bool(given) and axis == -1
        x = resized(axis % rank(x), length // 2 + 1 if is_real and inverse else length, x)
        x = emit(Fourier(inverse, is_real, axis % rank(x), length, "backward"), x)
    return x


for _count, _suffix in enumerate(("", "2D", "3D"), 1):
    converts(f"FFT{_suffix} RFFT{_suffix}")(functools.partial(_transform, False, _count))
    converts(f"IFFT{_suffix} IRFFT{_suffix}")(functools.partial(_transform, True, _count))

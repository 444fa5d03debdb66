"""The diagonals, bands and transposes of matrices, and their products with vectors."""

import string
from typing import Any

from graphspan.graph.defaults import control_dependencies, name_scope
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.ops.array.casting import cast
from graphspan.ops.array.creation import zeros
from graphspan.ops.array.joining import concat
from graphspan.ops.array.shapes import expand_dims, rank, reshape, shape, size, squeeze, transpose
from graphspan.ops.base.core import convert_to_tensor, identity
from graphspan.ops.base.rules import COMPLEX, NUMBER, check_kind, check_min_rank
from graphspan.ops.control.checks import assert_rank_at_least
from graphspan.ops.linalg.einsum import einsum
from graphspan.ops.linalg.matmul import matmul
from graphspan.ops.math import ranges
from graphspan.ops.math.elementwise.arithmetic import minimum
from graphspan.ops.math.elementwise.complex_numbers import conjugate_if
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.math.reductions import reduce_sum


def _with_min_rank(value: Any, least: int, name: str) -> Tensor:
    """Convert an argument, and check its rank now if it is known, or else in each step."""
    x = convert_to_tensor(value, name=name)
    check_min_rank(x.spec.shape, least, name)
    if x.spec.rank is not None:
        return x
    with control_dependencies([assert_rank_at_least(x, least)]):
        return identity(x)


def diag(diagonal: Any, name: str | None = None) -> Tensor:
    """Zeros of twice the rank, with `diagonal[i, j, ...]` at `[i, j, ..., i, j, ...]`."""
    with name_scope(name, "Diag", [diagonal]) as scope:
        x = _with_min_rank(diagonal, 1, "diagonal")
        check_kind(NUMBER + COMPLEX, x.dtype, "diagonal")
        matrix = where_v2(ranges.eye(size(x), dtype=dtypes.bool), reshape(x, [-1]), 0)
        dims = shape(x)
        return reshape(matrix, concat([dims, dims], 0), scope)


def trace(x: Any, name: str | None = None) -> Tensor:
    """The sum of the main diagonal of each matrix in the last two axes."""
    with name_scope(name, "Trace", [x]) as scope:
        x = _with_min_rank(x, 2, "x")
        check_kind(NUMBER + COMPLEX, x.dtype, "x")
        dims = shape(x)
        on_diagonal = ranges.eye(dims[-2], dims[-1], dtype=dtypes.bool)
        return reduce_sum(where_v2(on_diagonal, x, 0), [-2, -1], name=scope)


def matrix_transpose(
    a: Any, name: str | None = "matrix_transpose", conjugate: bool = False
) -> Tensor:
    """`a` with its last two axes swapped, and with `conjugate` its elements conjugated."""
    with name_scope(name, "matrix_transpose", [a]) as scope:
        x = conjugate_if(conjugate, _with_min_rank(a, 2, "a"))
        if (known := x.spec.rank) is not None:
            return transpose(x, [*range(known - 2), known - 1, known - 2], scope)
        count = rank(x)
        return transpose(x, concat([ranges.range(count - 2), [count - 1, count - 2]], 0), scope)


def band_part(input: Any, num_lower: Any, num_upper: Any, name: str | None = None) -> Tensor:
    """Zero all but the main diagonal, `num_lower` below it and `num_upper` above; -1 keeps all."""
    with name_scope(name, "MatrixBandPart", [input, num_lower, num_upper]) as scope:
        x = _with_min_rank(input, 2, "input")
        lower, upper = cast(num_lower, dtypes.int32), cast(num_upper, dtypes.int32)
        below = ranges.range(shape(x)[-2])[:, None] - ranges.range(shape(x)[-1])
        kept = ((lower < 0) | (below <= lower)) & ((upper < 0) | (-below <= upper))
        result = where_v2(kept, x, zeros([], x.dtype), scope)
        result.set_shape(x.shape)
        return result


def matrix_diag(diagonal: Any, name: str | None = "diag") -> Tensor:
    """A diagonal matrix for each vector along the last axis."""
    with name_scope(name, "diag", [diagonal]) as scope:
        x = _with_min_rank(diagonal, 1, "diagonal")
        on_diagonal = ranges.eye(shape(x)[-1], dtype=dtypes.bool)
        return where_v2(on_diagonal, expand_dims(x, -1), zeros([], x.dtype), scope)


def matrix_diag_part(input: Any, name: str | None = "diag_part") -> Tensor:
    """The main diagonal of each matrix in the last two axes."""
    with name_scope(name, "diag_part", [input]) as scope:
        x = _with_min_rank(input, 2, "input")
        side = minimum(shape(x)[-2], shape(x)[-1])
        return einsum("...ii->...i", x[..., :side, :side], name=scope)


def diag_part(input: Any, name: str | None = None) -> Tensor:
    """The inverse of `diag`. An input of unknown rank must be one square matrix."""
    with name_scope(name, "DiagPart", [input]) as scope:
        x = convert_to_tensor(input, name="input")
        half, odd = divmod(2 if x.spec.rank is None else x.spec.rank, 2)
        if odd or not half:
            raise ValueError(f"the input of diag_part must have rank 2, 4, 6...; got {x.spec}")
        axes = string.ascii_letters[:half]
        return einsum(f"{axes}{axes}->{axes}", x, name=scope)


def matvec(
    a: Any, b: Any, transpose_a: bool = False, adjoint_a: bool = False, *, name: str | None = None
) -> Tensor:
    """The product of each matrix of `a` with the vector of `b`."""
    with name_scope(name, "MatVec", [a, b]) as scope:
        a = convert_to_tensor(a, name="a")
        column = expand_dims(convert_to_tensor(b, name="b", dtype_hint=a.dtype), -1)
        return squeeze(matmul(a, column, transpose_a, adjoint_a=adjoint_a), -1, scope)

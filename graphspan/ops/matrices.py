"""Diagonals and transposes of matrices."""

from typing import Any

from graphspan.graph import dtypes
from graphspan.graph.defaults import control_dependencies, name_scope
from graphspan.graph.tensor import Tensor
from graphspan.ops import ranges
from graphspan.ops.checks import assert_rank_at_least
from graphspan.ops.core import convert_to_tensor, identity
from graphspan.ops.joining import concat
from graphspan.ops.reductions import reduce_sum
from graphspan.ops.rules import NUMBER, check_kind, check_min_rank
from graphspan.ops.selection import where_v2
from graphspan.ops.shapes import rank, reshape, shape, size, transpose


def _with_min_rank(value: Any, least: int, name: str) -> Tensor:
    """Convert an argument, and check its rank now if it is known, or else in each step."""
    x = convert_to_tensor(value, name=name)
    check_min_rank(x._spec.shape, least, name)
    if x._spec.rank is not None:
        return x
    with control_dependencies([assert_rank_at_least(x, least)]):
        return identity(x)


def diag(diagonal: Any, name: str | None = None) -> Tensor:
    """Zeros of twice the rank, with `diagonal[i, j, ...]` at `[i, j, ..., i, j, ...]`."""
    with name_scope(name, "Diag", [diagonal]) as scope:
        x = _with_min_rank(diagonal, 1, "diagonal")
        check_kind(NUMBER, x.dtype, "diagonal")
        matrix = where_v2(ranges.eye(size(x), dtype=dtypes.bool), reshape(x, [-1]), 0)
        dims = shape(x)
        return reshape(matrix, concat([dims, dims], 0), scope)


def trace(x: Any, name: str | None = None) -> Tensor:
    """The sum of the main diagonal of each matrix in the last two axes."""
    with name_scope(name, "Trace", [x]) as scope:
        x = _with_min_rank(x, 2, "x")
        check_kind(NUMBER, x.dtype, "x")
        dims = shape(x)
        on_diagonal = ranges.eye(dims[-2], dims[-1], dtype=dtypes.bool)
        return reduce_sum(where_v2(on_diagonal, x, 0), [-2, -1], name=scope)


def matrix_transpose(
    a: Any, name: str | None = "matrix_transpose", conjugate: bool = False
) -> Tensor:
    """`a` with its last two axes swapped. Real numbers are self-conjugate."""
    with name_scope(name, "matrix_transpose", [a]) as scope:
        x = _with_min_rank(a, 2, "a")
        if (known := x._spec.rank) is not None:
            return transpose(x, [*range(known - 2), known - 1, known - 2], scope)
        count = rank(x)
        return transpose(x, concat([ranges.range(count - 2), [count - 1, count - 2]], 0), scope)

"""Matrix operations, as in `tf.linalg`."""

from graphspan.ops.einsum import einsum
from graphspan.ops.matmul import matmul, tensordot
from graphspan.ops.matrices import matrix_transpose, trace
from graphspan.ops.ranges import eye
from graphspan.ops.statistics import l2_normalize

__all__ = [
    "einsum",
    "eye",
    "l2_normalize",
    "matmul",
    "matrix_transpose",
    "tensordot",
    "trace",
]

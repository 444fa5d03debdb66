"""Matrix operations, as in `tf.linalg`."""

from typing import TYPE_CHECKING

from graphspan._absent import explainer
from graphspan.ops.linalg.blocks import dequantize_blocks, quantize_blocks
from graphspan.ops.linalg.decompositions import cholesky, eigh, eigvalsh, logdet, qr, svd
from graphspan.ops.linalg.einsum import einsum
from graphspan.ops.linalg.global_norms import global_norm
from graphspan.ops.linalg.matmul import matmul, tensordot
from graphspan.ops.linalg.matrices import band_part, matrix_transpose, matvec, trace
from graphspan.ops.linalg.matrices import matrix_diag as diag
from graphspan.ops.linalg.matrices import matrix_diag_part as diag_part
from graphspan.ops.linalg.matrices import matrix_transpose as transpose
from graphspan.ops.linalg.norms import norm
from graphspan.ops.linalg.quantized_matmul import quantized_matmul
from graphspan.ops.linalg.solvers import (
    cholesky_solve,
    det,
    inv,
    lstsq,
    slogdet,
    solve,
    triangular_solve,
)
from graphspan.ops.math.ranges import eye
from graphspan.ops.math.statistics import l2_normalize

__all__ = [
    "band_part",
    "cholesky",
    "cholesky_solve",
    "dequantize_blocks",
    "det",
    "diag",
    "diag_part",
    "eigh",
    "eigvalsh",
    "einsum",
    "eye",
    "global_norm",
    "inv",
    "l2_normalize",
    "logdet",
    "lstsq",
    "matmul",
    "matrix_transpose",
    "matvec",
    "norm",
    "qr",
    "quantize_blocks",
    "quantized_matmul",
    "slogdet",
    "solve",
    "svd",
    "tensordot",
    "trace",
    "transpose",
    "triangular_solve",
]

if not TYPE_CHECKING:
    __getattr__ = explainer(__name__)

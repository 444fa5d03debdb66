"""Cases for linear algebra, normalisation and counting."""

import numpy as np
from support.op_checks import ints, sample
from support.op_gradient_cases import case

import graphspan as gs
from graphspan.ops.nn.normalization import local_response

linalg = gs.linalg
SQUARE, RHS = sample(2, 2) + 3 * np.eye(2), sample(2, 2, 1)
TALL, WIDE = sample(3, 2), sample(2, 3)
ONCE = {"knowledge": ("static",)}


def squares(factors):
    """Unlike the factors, these do not depend on the signs that LAPACK chooses."""
    return [gs.square(factor) for factor in factors]


case("solve", linalg.solve, SQUARE, RHS)
case("triangular_solve", lambda a, b: linalg.triangular_solve(a, b, False, True), SQUARE, RHS)
case("inv", linalg.inv, SQUARE)
case("det", linalg.det, np.stack([SQUARE, -SQUARE.T]))
case("slogdet", linalg.slogdet, SQUARE)
case("cholesky", lambda a: linalg.cholesky(a + gs.matrix_transpose(a)), SQUARE + np.eye(2), **ONCE)
case("eigh", lambda a: squares(linalg.eigh(a)), SQUARE, **ONCE)
case("eigvalsh", linalg.eigvalsh, SQUARE, **ONCE)
case("singular-values", lambda a: linalg.svd(a, compute_uv=False), WIDE, **ONCE)
for label, matrix in [("tall", TALL), ("wide", WIDE)]:
    case(f"qr-{label}", lambda a: squares(linalg.qr(a)), matrix, **ONCE)
    case(f"svd-{label}", lambda a: squares(linalg.svd(a)), matrix, **ONCE)
    case(f"lstsq-{label}", linalg.lstsq, matrix, sample(len(matrix), 1), **ONCE)
case("lstsq-regularized", linalg.lstsq, WIDE, RHS, np.array(0.5), **ONCE)

case("local_response", lambda x: local_response(x, 0, 1, 2.0, 0.5, 0.75, -1), WIDE)
case("bincount", lambda w, arr: gs.math.bincount(arr, w * w, 0, 3), sample(4), ints([2, 0, 2, 3]))

"""Cases for the ops behind `numpy.linalg`, `numpy.fft` and sparse products."""

import numpy as np
from support.op_checks import ints, sample
from support.op_gradient_cases import case

import graphspan as gs
from graphspan.ops.array.casting import widen
from graphspan.ops.base.core import add_node, emit
from graphspan.ops.numpy.algebra import factors, lapack, least_squares
from graphspan.ops.numpy.algebra.fourier import Fourier
from graphspan.ops.numpy.algebra.sparse import SparseProduct

SQUARE, TALL = sample(2, 2) + 3 * np.eye(2), sample(4, 2)


def op_case(name, build, *arrays):
    """The squares of the results do not depend on the signs that LAPACK chooses."""

    def squares(*inputs):
        return [gs.cast(gs.square(y), inputs[0].dtype) for y in build(*map(widen, inputs))]

    case(f"numpy-{name}", squares, *arrays, knowledge=("static",))


def results(op, *constants):
    return lambda *inputs: add_node(op, [*inputs, *map(gs.constant, constants)]).outputs


def filtered(x):
    half = emit(Fourier(False, True, 0, 4, "ortho"), x)
    return [emit(Fourier(True, True, 0, 4, "backward"), half * half)]


def sparse_product(x):
    data = gs.constant([[2, -1], [3, 0]], x.dtype)
    indices, pointers = map(gs.constant, (ints([[0, 1], [0, 0]]), ints([[0, 1, 2], [0, 1, 0]])))
    return [emit(SparseProduct((0, 2, 3), ((1, 3), (3, 4)), 4, False), data, indices, pointers, x)]


op_case("solve", results(lapack.Solve(False)), SQUARE, sample(2, 3))
op_case("inv", results(lapack.Inverse(False)), SQUARE)
op_case("det", results(lapack.Determinant()), SQUARE / 2)
op_case("slogdet", results(lapack.LogDeterminant()), SQUARE)
op_case("cholesky", results(lapack.Cholesky()), SQUARE + np.eye(2))
op_case("eigh", results(lapack.Eigh(True, True)), SQUARE)
op_case("qr", results(factors.Qr(False, True)), TALL)
op_case("svd", results(factors.Svd(False, True)), TALL.T)
op_case("pinv", results(least_squares.PseudoInverse(), 1e-9), TALL)
op_case("lstsq", results(least_squares.LeastSquares(), 1e-9), TALL, sample(4, 1))
op_case("fourier", filtered, sample(4))
op_case("sparse", sparse_product, TALL)

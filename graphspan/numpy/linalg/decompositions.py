"""Factorisations, eigenvalues and singular values."""

from typing import Any

import numpy as np

from graphspan._wording import size
from graphspan.graph.user_code import warn
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import implements
from graphspan.numpy.core.operands import (
    UnsupportedError,
    apply,
    apply_all,
    block_bounds,
    checked_now,
)
from graphspan.numpy.deferred.options import TransferWarning, options
from graphspan.numpy.linalg.matrices import (
    detached,
    inexact,
    mirrored,
    result_class,
    square,
    stacked,
)
from graphspan.ops.numpy.algebra.factors import Qr, Svd, is_tall
from graphspan.ops.numpy.algebra.lapack import Cholesky, Eig, Eigh

__all__ = ["cholesky", "eig", "eigh", "eigvals", "eigvalsh", "qr", "svd", "svdvals"]

_QRResult, _SVDResult = result_class(np.linalg.qr), result_class(np.linalg.svd)
_EigResult, _EighResult = result_class(np.linalg.eig), result_class(np.linalg.eigh)


def warn_if_barely_tall(x: Array) -> None:
    """The triangles that one device gets of a tall matrix may come to most of it."""
    if x.nbytes >= options.warn_bytes and is_tall(x.shape):
        blocks, (rows, columns) = len(block_bounds(x, 0)) - 1, x.shape
        nbytes = min(rows, (blocks + 1) * columns) * columns * x.itemsize
        if blocks > 1 and nbytes >= max(options.warn_bytes, x.nbytes // 2):
            text = f"a matrix of {x.shape} is not tall enough to stay on {blocks} devices"
            warn(f"{text}, so {size(nbytes)} is gathered on one", TransferWarning)


@implements(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Array:
    """As `numpy.linalg.cholesky`."""
    [x] = inexact(square(a))
    return checked_now(detached(apply(Cholesky(), x.mT).mT) if upper else apply(Cholesky(), x))


@implements(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    """As `numpy.linalg.qr`. A tall matrix stays split by rows."""
    if mode not in ("reduced", "complete", "r"):
        raise UnsupportedError(f"the workers have no QR in the mode {mode!r}")
    [x] = inexact(stacked(a))
    if mode != "complete":
        warn_if_barely_tall(x)
    factors = apply_all(Qr(mode == "complete", mode != "r"), x)
    return factors[0] if mode == "r" else _QRResult(*factors)


@implements(np.linalg.svd)
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    """As `numpy.linalg.svd`. Without `full_matrices`, a tall or a wide matrix stays split."""
    if hermitian and compute_uv:
        raise UnsupportedError("the workers have no SVD by eigenvectors")
    [x] = inexact(mirrored(a) if hermitian else stacked(a))
    if not (is_full := bool(full_matrices and compute_uv)):
        warn_if_barely_tall(x if x.shape[-2] > x.shape[-1] else x.mT)
    s, *bases = apply_all(Svd(is_full, bool(compute_uv)), x)
    result = _SVDResult(bases[0], s, detached(bases.pop().mT)) if compute_uv else s
    checked_now(s)
    return result


@implements(np.linalg.svdvals)
def svdvals(x: Any, /) -> Any:
    """As `numpy.linalg.svdvals`."""
    return svd(x, compute_uv=False)


def _eigh(a: Any, side: str, compute_v: bool) -> list[Array]:
    if side.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    results = apply_all(Eigh(compute_v, side.upper() == "U"), *inexact(square(a)))
    checked_now(results[0])
    return results


@implements(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> Any:
    """As `numpy.linalg.eigh`."""
    return _EighResult(*_eigh(a, UPLO, True))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Array:
    """As `numpy.linalg.eigvalsh`."""
    return _eigh(a, UPLO, False)[0]


def _eig(a: Any, compute_v: bool) -> list[Array]:
    [x] = inexact(square(a))
    results = apply_all(Eig(compute_v), x)
    # NumPy's version decides whether the results can be real.
    if (
        np.linalg.eigvals(np.ones((1, 1), x.dtype)).dtype.kind == "f"
        and (results[0].imag == 0).all()._fetch()
    ):
        return [detached(result.real) for result in results]
    checked_now(results[0])
    return results


@implements(np.linalg.eig)
def eig(a: Any) -> Any:
    """As `numpy.linalg.eig`: for a real matrix, the results are real if all eigenvalues are."""
    return _EigResult(*_eig(a, True))


@implements(np.linalg.eigvals)
def eigvals(a: Any) -> Array:
    """As `numpy.linalg.eigvals`."""
    return _eig(a, False)[0]

"""Multiplying SciPy's own sparse matrices with Arrays, by way of copies that stay on the workers.

Nothing tells of a change to a matrix, so each use compares it with what was uploaded.
"""

import sys
import weakref
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphspan.graph import hooks
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.operands import is_held
from graphspan.numpy.deferred.recording import default_session
from graphspan.numpy.deferred.runtime import runtime_of
from graphspan.numpy.deferred.traces import assume, working_in
from graphspan.numpy.deferred.values import Value
from graphspan.numpy.products.sparse import SparseMatrix, by_rows, is_sparse
from graphspan.ops.numpy.algebra.sparse import SPARSE_MODULE
from graphspan.session.session import Session
from graphspan.session.steps.stored import Stored
from graphspan.sharding.mesh import Mesh

MAX_COPIES = 32

# What holds the entries, for the formats that have them in arrays.
_ARRAYS = {
    **dict.fromkeys(["csr", "csc", "bsr"], ("data", "indices", "indptr")),
    **{"coo": ("data", "row", "col"), "dia": ("data", "offsets")},
}
# So many elements are compared at a time, which keeps the result in the cache.
_RUN = 1 << 17


class _Copy(NamedTuple):
    remote: SparseMatrix
    # The format, the shape and the arrays that it was made of.
    contents: list[Any]
    # It drops this copy when the matrix's data is freed.
    watch: weakref.ref[Any]


_copies: dict[tuple[int, int, str], _Copy] = {}


def _contents(matrix: Any) -> list[Any]:
    own = matrix if matrix.format in _ARRAYS else matrix.tocsr()
    return [matrix.format, matrix.shape, *[getattr(own, name) for name in _ARRAYS[own.format]]]


def _same_bits(a: NDArray[Any], b: NDArray[Any]) -> bool:
    if a.dtype != b.dtype or a.shape != b.shape:
        return False
    a, b = (x.ravel().view(f"u{min(x.itemsize, 8)}") for x in (a, b))
    return all((a[at : at + _RUN] == b[at : at + _RUN]).all() for at in range(0, a.size, _RUN))


def _is_unchanged(matrix: Any, before: list[Any]) -> bool:
    now = _contents(matrix)
    return now[:2] == before[:2] and all(map(_same_bits, now[2:], before[2:]))


def _owner(matrix: Any) -> Any:
    """What lives as long as the data. Each `A.T` is a new object, with the same memory."""
    owner = matrix.data if matrix.format in _ARRAYS else matrix
    while isinstance(getattr(owner, "base", None), np.ndarray):
        owner = owner.base
    return owner


def _mesh_of(value: Value, session: Session) -> Mesh | None:
    """That of the stored value which it comes from, if there is one."""
    while value.call is not None and value.call.inputs:
        value = max(value.call.inputs, key=lambda own: len(own.kind[1]))
    layout = value.data.place.layout() if type(value.data) is Stored else None
    return layout.mesh if layout else runtime_of(session).mesh


def remote(matrix: Any, beside: Array | None = None) -> SparseMatrix:
    """The workers' copy of what the matrix holds now."""
    session, owner = default_session(), _owner(matrix)
    if matrix.format == "csc" and (id(session), id(owner), "csr") in _copies:
        return remote(matrix.T, beside).T
    key = id(session), id(owner), matrix.format
    known = _copies.pop(key, None)
    if known is None or not _is_unchanged(matrix, known.contents):
        mesh = (
            runtime_of(session).mesh if beside is None else _mesh_of(beside._buffer.value, session)
        )
        contents = [x.copy() if isinstance(x, np.ndarray) else x for x in _contents(matrix)]
        watch = weakref.ref(owner, lambda _: _copies.pop(key, None))
        known = _Copy(SparseMatrix(session, matrix, by_rows(mesh, matrix)), contents, watch)
    for other, own in list(_copies.items()):
        if len(_copies) >= MAX_COPIES or own.remote._session._closed:
            _copies.pop(other, None)
    _copies[key] = known
    uploaded = known.contents
    assume(id(matrix), lambda: _is_unchanged(matrix, uploaded))
    return known.remote


def is_product(ufunc: np.ufunc, a: Any, b: Any) -> bool:
    """Whether an operator of two operands is a matrix product that the workers can compute."""
    matrix, x = (b, a) if type(a) is Array else (a, b)
    if not is_sparse(matrix) or x.ndim not in (1, 2) or not is_held(matrix.dtype):
        return False
    is_old = isinstance(matrix, sys.modules[SPARSE_MODULE].spmatrix)
    return ufunc is np.matmul or (ufunc is np.multiply and is_old)


def product(a: Any, b: Any) -> Array:
    """That of a sparse matrix and an Array, in either order."""
    with working_in((a if type(a) is Array else b)._session):
        return remote(b, a).__rmatmul__(a) if type(a) is Array else remote(a, b) @ b


def as_key(matrix: Any) -> tuple[Any, ...]:
    """Equal for as long as the matrix holds the same."""
    return type(matrix), remote(matrix)._arrays[0]._buffer


hooks.arrays.update(
    is_sparse=is_sparse,
    put_sparse=SparseMatrix,
    is_sparse_product=is_product,
    sparse_product=product,
)

"""SciPy's sparse matrices on the workers, split by rows."""

import copy
import dataclasses
import itertools
import sys
from typing import Any, Self

import numpy as np

from graphspan.numpy.core.array import Array
from graphspan.numpy.core.operands import apply, as_array, cast, checked_dtype, upload
from graphspan.numpy.deferred.options import options
from graphspan.numpy.deferred.runtime import runtime_of
from graphspan.numpy.deferred.traces import using, working_in
from graphspan.numpy.deferred.values import Dims
from graphspan.ops.base.accumulation import is_narrow_float
from graphspan.ops.numpy.algebra.sparse import SPARSE_MODULE, SparseProduct
from graphspan.session.session import Session
from graphspan.sharding.boxes import even_bounds
from graphspan.sharding.mesh import Mesh, Sharding


def is_sparse(value: Any) -> bool:
    """Whether it is one of SciPy's sparse matrices, or such an array of rank 2."""
    module = sys.modules.get(SPARSE_MODULE)
    return module is not None and bool(module.issparse(value)) and value.ndim == 2


class SparseMatrix:
    """A copy of a sparse matrix that is on the workers, as `Session.put` makes it.

    It multiplies vectors and matrices from either side, with `@`.
    """

    # NumPy's arrays then leave `@` to it.
    __array_ufunc__ = None
    __array_priority__ = 100
    ndim = 2

    def __init__(self, session: Session, matrix: Any, sharding: Sharding | None) -> None:
        self._session, csr = session, matrix.tocsr()
        copy.copy(csr).check_format()
        sharding = sharding or by_rows(runtime_of(session).mesh, csr)
        if sharding is not None and any(sharding.axes[1:]):
            raise ValueError(f"a sparse matrix can be split only by rows; got {sharding}")
        count = sharding.mesh.axes[str(sharding.axes[0])] if sharding and sharding.axes else 1
        bounds = even_bounds(csr.shape[0], count)
        arrays, spans = _in_blocks(csr, bounds)
        self._product = SparseProduct(bounds, spans, int(csr.shape[1]), False)
        with using(None):
            self._arrays = [Array._of(upload(array, session, sharding)) for array in arrays]

    @property
    def shape(self) -> Dims:
        """The numbers of rows and columns."""
        shape = self._product.bounds[-1], self._product.width
        return shape[::-1] if self._product.is_transposed else shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of its entries."""
        return self._arrays[0].dtype

    @property
    def T(self) -> Self:
        """The transpose, which shares the data."""
        other, own = copy.copy(self), self._product
        other._product = dataclasses.replace(own, is_transposed=not own.is_transposed)
        return other

    def __matmul__(self, other: Any) -> Array:
        with working_in(self._session):
            x = as_array(other)
            if x.ndim not in (1, 2) or x.shape[0] != self.shape[1]:
                raise ValueError(f"matmul: dimension mismatch between {self.shape} and {x.shape}")
            dtype = np.promote_types(self.dtype, x.dtype)
            x = cast(x, np.float32 if is_narrow_float(dtype) else dtype)  # As in SciPy.
            return apply(self._product, *self._arrays, x)

    def __rmatmul__(self, other: Any) -> Array:
        with working_in(self._session):
            return (self.T @ as_array(other).T).T

    dot = __matmul__

    def __repr__(self) -> str:
        return f"SparseMatrix(shape={self.shape}, dtype={self.dtype})"


def by_rows(mesh: Mesh | None, matrix: Any) -> Sharding | None:
    """Over the mesh's longest axis, unless the matrix and its vectors are small."""
    nbytes = max(matrix.nnz, *matrix.shape) * np.dtype(np.float64).itemsize
    if mesh is None or mesh.size < 2 or nbytes < options.split_bytes:
        return None
    return mesh.split(max(mesh.axes, key=mesh.axes.__getitem__))


def _in_blocks(csr: Any, bounds: Dims) -> tuple[list[Any], tuple[tuple[int, int], ...]]:
    """The inputs and the spans of a `SparseProduct`."""
    ends, count = csr.indptr[list(bounds)], len(bounds) - 1
    most = int(np.diff(ends).max())
    index = np.int32 if max(most, *csr.shape) < 2**31 else np.int64
    data, indices = (
        np.zeros((count, most), checked_dtype(csr.dtype)),
        np.zeros((count, most), index),
    )
    pointers, spans = np.zeros((count, np.diff(bounds).max() + 1), index), []
    for at, (top, bottom) in enumerate(itertools.pairwise(bounds)):
        entries = slice(ends[at], ends[at + 1])
        columns = csr.indices[entries]
        spans.append((int(columns.min()), int(columns.max()) + 1) if len(columns) else (0, 0))
        data[at, : len(columns)] = csr.data[entries]
        indices[at, : len(columns)] = columns - spans[-1][0]
        pointers[at, : bottom - top + 1] = csr.indptr[top : bottom + 1] - ends[at]
    return [data, indices, pointers], tuple(spans)

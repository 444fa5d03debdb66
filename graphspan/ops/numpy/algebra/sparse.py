"""The product of a sparse matrix, in blocks of rows, with a dense vector or matrix."""

import copy
import dataclasses
import functools
import importlib
import itertools
from typing import Any

import numpy as np

from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types.spec import Spec
from graphspan.ops.array.slicing import StridedSlice
from graphspan.ops.base.arguments import Gradients, Ints
from graphspan.ops.base.core import emit
from graphspan.ops.numpy.masks import in_blocks
from graphspan.ops.numpy.slices import bounds_of, span_of
from graphspan.sharding.boxes import Range, even_bounds
from graphspan.sharding.rules import Part, Rule, Shard, Specs, Via

SPARSE_MODULE = "scipy.sparse"

_BLOCK = "block"


@functools.lru_cache(64)
def _blank(shape: Ints, is_transposed: bool) -> Any:
    """A matrix to copy and fill in. SciPy's constructor is slow, and may copy the arrays."""
    sparse = importlib.import_module(SPARSE_MODULE)
    blank = sparse.csc_array(shape[::-1]) if is_transposed else sparse.csr_array(shape)
    blank.indptr = None
    return blank


def _overlaid(length: int, starts: Ints, pieces: Any) -> Array:
    if len(pieces) == 1 and len(pieces[0]) == length:
        return pieces[0]
    total = np.zeros((length, *pieces[0].shape[1:]), pieces[0].dtype)
    for start, piece in zip(starts, pieces, strict=True):
        total[start : start + len(piece)] += piece
    return total


@register_op("gs.Overlay")
class Overlay(Op):
    """So many rows of zeros, to which each input is added from its start on."""

    length: int
    starts: Ints

    cpu_only = True

    def infer(self, *pieces: Spec) -> Spec:
        return Spec(pieces[0].dtype, (self.length, *(pieces[0].shape or ())[1:]))

    def kernel(self, xp: ArrayModule, *pieces: Array) -> Array:
        return _overlaid(self.length, self.starts, pieces)


@register_op("gs.SparseProduct")
class SparseProduct(Op):
    """`matrix @ x`, or the same with the matrix transposed.

    The matrix is cut at the rows `bounds`, and each block has entries only in its span of columns.
    The first three inputs have a row for each block: its arrays in the CSR format, padded, with
    columns counted from the start of its span. They must be valid, as SciPy does not check them.
    """

    bounds: Ints
    spans: tuple[Range, ...]
    width: int
    is_transposed: bool

    cpu_only = True

    def infer(self, data: Spec, indices: Spec, pointers: Spec, x: Spec) -> Spec:
        length = self.width if self.is_transposed else self.bounds[-1]
        return Spec(x.dtype, (length, *(x.shape or ())[1:]))

    def work(self, data: Array, indices: Array, pointers: Array, x: Array) -> int:
        return int((data.size + pointers.size) * np.prod(x.shape[1:]))

    def kernel(
        self, xp: ArrayModule, data: Array, indices: Array, pointers: Array, x: Array
    ) -> Any:
        pieces = []
        for at, rows in enumerate(itertools.pairwise(self.bounds)):
            (top, bottom), (left, right) = rows, self.spans[at]
            block = copy.copy(_blank((bottom - top, right - left), self.is_transposed))
            block.indptr = pointers[at, : bottom - top + 1]
            block.data, block.indices = (own[at, : block.indptr[-1]] for own in (data, indices))
            piece = block @ (x[top:bottom] if self.is_transposed else x[left:right])
            pieces.append(piece.astype(x.dtype, copy=False))
        if not pieces:
            return np.zeros((self.width * self.is_transposed, *x.shape[1:]), x.dtype)
        if self.is_transposed:
            return _overlaid(self.width, tuple(start for start, _ in self.spans), pieces)
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        flipped = dataclasses.replace(self, is_transposed=not self.is_transposed)
        return [None, None, None, emit(flipped, *node.inputs[:3], dy)]

    def _span(self, start: int, stop: int) -> Range:
        """The columns that these blocks use."""
        lefts, rights = zip(*self.spans[start:stop] or [(0, 0)], strict=True)
        return min(lefts), max(rights)

    def _on(self, shard: Shard) -> tuple[Part, Range]:
        """The product of a device's blocks, as if there were only the columns that they use."""
        start, stop = shard.range(_BLOCK) or (0, len(self.spans))
        left, right = self._span(start, stop) if shard.range(_BLOCK) else (0, self.width)
        bounds = tuple(at - self.bounds[start] for at in self.bounds[start : stop + 1])
        spans = tuple((first - left, last - left) for first, last in self.spans[start:stop])
        own = SparseProduct(bounds, spans, right - left, self.is_transposed)
        return shard.emit(own, *shard.inputs), (left, right)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        count, rest = len(self.spans), [None] * ((inputs[3].rank or 1) - 1)
        rows, blocks = [in_blocks(_BLOCK, self.bounds), *rest], [[_BLOCK, None]] * 3
        if not self.is_transposed:
            halo = [Via(_BLOCK, self._span, None), *rest]
            return Rule([*blocks, halo], [rows], local=lambda shard: self._on(shard)[0])
        cuts = even_bounds(self.width, count)

        def local(shard: Shard) -> Part:
            start, stop = (cuts[at] for at in shard.range(_BLOCK) or (0, count))
            starts, pieces = [], []
            for peer in shard.peers(_BLOCK):
                part, (left, right) = self._on(peer)
                first, last = max(start, left), min(stop, right)
                if first < last or peer is shard:
                    taken = range(first - left, last - left) if first < last else range(0)
                    starts.append(first - start if taken else 0)
                    pieces.append(peer.emit(StridedSlice((bounds_of(span_of(taken)),)), part))
            return shard.emit(Overlay(stop - start, tuple(starts)), *pieces)

        return Rule([*blocks, rows], [[in_blocks(_BLOCK, cuts), *rest]], local=local)

"""QR and the SVD. Those of one tall matrix are split by its rows.

Each device shortens its rows to a triangle, and one device factorises the stack of those. The
reflections of Householder's method depend only on the first rows, as many as there are columns,
and on the inner products of the columns. Those rows are left alone, so the signs are LAPACK's.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphspan.graph.op import Array, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types.spec import Shape
from graphspan.ops.array.casting import Cast
from graphspan.ops.array.shapes import Transpose
from graphspan.ops.array.slice_parts import ALL
from graphspan.ops.array.slicing import StridedSlice
from graphspan.ops.base.arguments import Gradients
from graphspan.ops.base.core import Identity, add_node
from graphspan.ops.linalg import decompositions
from graphspan.ops.linalg.lapack import Matrices
from graphspan.ops.linalg.matmul import MatMul, matmul
from graphspan.ops.math.elementwise.complex_numbers import conj
from graphspan.ops.numpy.algebra.lapack import Lapack, require_real, scaled_columns
from graphspan.ops.numpy.algebra.row_blocks import RestoreRows, ShortenRows
from graphspan.ops.numpy.slices import bounds_of, span_of
from graphspan.sharding.rules import BY_LOCAL, Part, Rule, Shard, Specs

_LONG = "long"
_TRANSPOSE = Transpose((1, 0))


def is_tall(shape: Any) -> bool:
    """From this ratio on, LAPACK's SVD begins with a QR too."""
    return len(shape) == 2 and None not in shape and 0 < 2 * shape[1] <= shape[0]


def _factorised(
    shard: Shard,
    is_flipped: bool,
    compute_q: bool,
    finish: Callable[[Shard, Sequence[Part]], Sequence[Part]],
) -> list[Part]:
    """One device's results, given how to make them of the stack's Q, if that is asked for, and R.

    The first of those then has the stack's rows.
    """
    peers, shortened, kept = shard.peers(_LONG), [], []
    for peer in peers:
        block = peer.emit(_TRANSPOSE, *peer.inputs) if is_flipped else peer.inputs[0]
        shape: Any = block.spec.shape
        kept.append(min(max(shape[1] - (peer.range(_LONG) or (0,))[0], 0), shape[0]))
        shortened.append(peer.emit_all(ShortenRows(kept[-1], compute_q), block))
    root, at = peers[0], peers.index(shard)
    stack = root.halo_exchange([own[0] for own in shortened], 0)
    results = list(finish(root, root.emit_all(Qr(False, compute_q), stack)))
    if compute_q:
        *before, count = ((own[0].spec.shape or (0,))[0] or 0 for own in shortened[: at + 1])
        rows = bounds_of(span_of(range(sum(before), sum(before) + count)))
        piece = root.emit(StridedSlice((rows, ALL)), results[0])
        results[0] = shard.emit(RestoreRows(kept[at]), piece, *shortened[at][1:])
    return results


def _as_outputs(shard: Shard, parts: Sequence[Part], outputs: Specs) -> list[Part]:
    return [
        shard.emit(Identity() if part.spec.dtype == y.dtype else Cast(y.dtype), part)
        for part, y in zip(parts, outputs, strict=True)
    ]


@register_op("gs.Qr")
class Qr(Lapack, decompositions.QrOp):
    compute_q: bool

    def shapes(self, a: Matrices) -> list[Shape]:
        return super().shapes(a)[not self.compute_q :]

    def compute(self, a: Array) -> list[Array]:
        return super().compute(a) if self.compute_q else [np.linalg.qr(a, "r")]

    def gradient(self, node: Operation, *dys: Tensor) -> Gradients:
        require_real(node)
        if not self.compute_q:
            node = add_node(Qr(False, True), node.inputs)
            dys = 0 * node.outputs[0], *dys
        return super().gradient(node, *dys)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | str | None:
        if self.full_matrices or not is_tall(inputs[0].shape):
            return super().sharding_rule(inputs, outputs)

        def local(shard: Shard) -> Sequence[Part]:
            if len(shard.peers(_LONG)) == 1 and not _is_large(inputs):
                return shard.emit_all(self, *shard.inputs)
            parts = _factorised(shard, False, self.compute_q, lambda root, factors: factors)
            return _as_outputs(shard, parts, outputs)

        made: list[Any] = [[_LONG, None], [None, None]]
        return Rule(made[:1], made[not self.compute_q :], BY_LOCAL, local=local)


def _is_large(inputs: Specs) -> bool:
    """Whether shortening pays even on one device."""
    return (inputs[0].size or 0) >= 1 << 16


@register_op("gs.Svd")
class Svd(Lapack, decompositions.Svd):
    """`s`, `u` and `v`, where the input is `u @ diag(s) @ v.T` with no conjugate."""

    real_outputs = (0,)

    def compute(self, a: Array) -> list[Array]:
        if not self.compute_uv:
            return [np.linalg.svdvals(a)]
        if not np.isfinite(a).all():  # LAPACK can loop for ever on an infinity.
            raise np.linalg.LinAlgError("SVD did not converge")
        u, s, vh = np.linalg.svd(a, self.full_matrices)
        return [s, u, vh.mT]

    def gradient(self, node: Operation, ds: Tensor, *bases: Tensor) -> Gradients:
        if not self.compute_uv:
            return [singular_values_gradient(node.inputs[0], ds)]
        require_real(node)
        return super().gradient(node, ds, *bases)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | str | None:
        shape = inputs[0].shape or ()
        is_wide = is_tall(shape[::-1])
        if self.full_matrices or not (is_wide or is_tall(shape)):
            return super().sharding_rule(inputs, outputs)

        def finish(root: Shard, factors: Sequence[Part]) -> Sequence[Part]:
            square = root.emit(_TRANSPOSE, factors[-1]) if is_wide else factors[-1]
            s, *bases = root.emit_all(self, square)
            if not bases:
                return [s]
            return (
                root.emit(MatMul(False, False), factors[0], bases[is_wide]),
                s,
                bases[not is_wide],
            )

        def local(shard: Shard) -> Sequence[Part]:
            if len(shard.peers(_LONG)) == 1 and not _is_large(inputs):
                return shard.emit_all(self, *shard.inputs)
            parts = _factorised(shard, is_wide, self.compute_uv, finish)
            if self.compute_uv:
                long, s, short = parts
                parts = [s, short, long] if is_wide else [s, long, short]
            return _as_outputs(shard, parts, outputs)

        sides = [None, _LONG] if is_wide else [_LONG, None]
        made: list[Any] = [[None], *[[side, None] for side in sides]]
        return Rule([sides], made[: len(outputs)], BY_LOCAL, local=local)


def singular_values_gradient(a: Tensor, ds: Tensor) -> Tensor:
    """That for a matrix, given that for its singular values."""
    _, u, v = add_node(Svd(False, True), [a]).outputs
    return conj(matmul(scaled_columns(u, ds), v, False, True))

"""Making the columns of a tall matrix orthonormal, also where no device may hold all of it.

In parts, it is block Gram-Schmidt. Each panel of columns is made orthogonal to those before it, and
is then factorised: each device's rows first, and then their triangles together.
"""

from collections.abc import Sequence

import numpy as np

from graphspan.graph.op import Array, register_op
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Shape
from graphspan.ops.array.casting import Cast
from graphspan.ops.array.joining import Concat
from graphspan.ops.array.slice_parts import ALL
from graphspan.ops.array.slicing import StridedSlice
from graphspan.ops.base.accumulation import accumulator
from graphspan.ops.base.core import add_node
from graphspan.ops.linalg.decompositions import QrOp
from graphspan.ops.linalg.lapack import Matrices, MatrixOp
from graphspan.ops.linalg.matmul import MatMul
from graphspan.ops.math.elementwise.arithmetic import Mul, Sub
from graphspan.sharding.rules import BY_LOCAL, Part, Rule, Shard, Specs

# A device's columns make at least so many panels, since LAPACK needs several copies of one.
_MIN_PANELS = 8
# The devices that share some columns, each with its rows of them.
_Columns = dict[Shard, Part]


@register_op("_Orthonormalize")
class Orthonormalize(MatrixOp):
    """The `q` of `qr`, and the diagonal of its `r`. The signs of both depend on the sharding."""

    def shapes(self, a: Matrices) -> list[Shape]:
        return [a, a[-1:]]

    def compute(self, a: Array) -> list[Array]:
        q, r = np.linalg.qr(a)
        return [q, r.diagonal().copy()]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        # All devices' nodes are made together.
        made: dict[Shard, list[Part]] = {}

        def local(shard: Shard) -> Sequence[Part]:
            if shard not in made:
                made.update(_in_parts(shard.peers(0, 1)[0], outputs[0].dtype))
            return made[shard]

        # The diagonal lacks the label of the rows, and each device along those gets a copy.
        return Rule([[0, 1]], [[0, 1], [1]], BY_LOCAL, local=local) if inputs[0].size else None


def orthonormalize(a: Tensor) -> Sequence[Tensor]:
    """See `Orthonormalize`."""
    return add_node(Orthonormalize(), [a], "orthonormalize").outputs


def _in_parts(first: Shard, dtype: dtypes.DType) -> dict[Shard, list[Part]]:
    wide = Cast(dtypes.as_dtype(accumulator(dtype.numpy)))
    done, results = list[_Columns](), {}
    for peer in first.peers(1):
        owners, width = peer.peers(0), peer.shape()[1]
        step = -(-width // max(_MIN_PANELS, 2 * len(owners))) or 1
        panels, diagonals = list[_Columns](), [peer.constant([], wide.dtype.numpy)]
        for start in range(0, width, step):
            columns = StridedSlice((ALL, (start, start + step, None)))
            panel = {s: s.emit(wide, s.emit(columns, s.inputs[0])) for s in owners}
            # Rounding leaves a panel a little askew, which a second pass mends.
            panel, diagonal = _factorised(_without([*done, *panels], panel))
            panel, correction = _factorised(_without([*done, *panels], panel))
            panels.append(panel)
            diagonals.append(peer.emit(Mul(), diagonal, correction))
        own = {s: s.inputs[0] for s in owners}
        if panels:
            done.append(own := {s: s.emit(Concat(1), *(p[s] for p in panels)) for s in owners})
        for shard, q in own.items():
            made = q, shard.emit(Concat(0), *diagonals)
            results[shard] = [shard.emit(Cast(dtype), part) for part in made]
    return results


def _without(bases: Sequence[_Columns], panel: _Columns) -> _Columns:
    """The panel, less its projections onto orthonormal columns."""
    result = panel
    for basis in bases:
        pairs = zip(basis.items(), panel.values(), strict=True)
        terms = [shard.emit(MatMul(True, False), q, rows) for (shard, q), rows in pairs]
        weights = next(iter(basis)).all_reduce(terms, "add")
        shadows = [shard.emit(MatMul(False, False), q, weights) for shard, q in basis.items()]
        rests = zip(result.items(), shadows, strict=True)
        result = {shard: shard.emit(Sub(), rows, shadow) for (shard, rows), shadow in rests}
    return result


def _factorised(panel: _Columns) -> tuple[_Columns, Part]:
    """`Orthonormalize` of a panel. The diagonal is on its first device."""
    first = next(iter(panel))
    factors = {shard: shard.emit_all(QrOp(False), rows) for shard, rows in panel.items()}
    triangles = first.emit(Concat(0), *(r for _, r in factors.values()))
    (turns, diagonal), start, result = first.emit_all(Orthonormalize(), triangles), 0, {}
    for shard, (q, r) in factors.items():
        stop = start + ((r.spec.shape or (0,))[0] or 0)
        turn = first.emit(StridedSlice(((start, stop, None),)), turns)
        result[shard], start = shard.emit(MatMul(False, False), q, turn), stop
    return result, diagonal

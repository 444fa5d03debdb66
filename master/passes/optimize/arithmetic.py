"""Dropping arithmetic that gives its operand back, NaN, infinities and -0 included."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from graphspan.graph.node import Node, Ref
from graphspan.graph.op import Op
from graphspan.graph.types.dtypes import DType
from graphspan.graph.types.spec import Spec
from graphspan.master.passes.optimize.certain import certain_specs
from graphspan.master.passes.optimize.draft import Draft
from graphspan.master.passes.optimize.kinds import is_at_hand
from graphspan.ops.array.casting import Cast
from graphspan.ops.array.shapes import Transpose
from graphspan.ops.base.core import Const, Identity
from graphspan.ops.linalg.matmul import BatchMatMul, MatMul
from graphspan.ops.math.elementwise.arithmetic import Add, Mul, Neg, Pow, Sub
from graphspan.ops.math.elementwise.division import RealDiv
from graphspan.ops.math.elementwise.logic import LogicalNot

Specs = Mapping[Ref, Spec]

# The operand that changes nothing, and the inputs where it may stand. -0.0 + 0.0 is 0.0, so only
# the negative zero can be added for nothing, and only the positive one subtracted.
_NEUTRAL: dict[type[Op], tuple[float, tuple[int, ...]]] = {
    Add: (-0.0, (1, 0)),
    Sub: (0.0, (1,)),
    Mul: (1.0, (1, 0)),
    RealDiv: (1.0, (1,)),
    Pow: (1.0, (1,)),
}


def simplify_arithmetic(nodes: Sequence[Node]) -> list[Node]:
    """Apply the rule for each node's op, if it has one."""
    candidates = [node for node in nodes if type(node.op) in _RULES]
    if not candidates:
        return list(nodes)
    specs = certain_specs(nodes, [n.inputs[0] for n in candidates if type(n.op) is Transpose])
    draft = Draft(nodes)
    for node in candidates:
        _RULES[type(node.op)](node, draft, specs)
    return draft.finish()


def _drop_neutral_operand(node: Node, draft: Draft, specs: Specs) -> None:
    """Only a scalar will do: any other constant might broadcast the operand, or refuse to."""
    neutral, positions = _NEUTRAL[type(node.op)]
    for position in positions:
        source = draft.source(node.inputs[position])
        if type(source.op) is not Const or not is_at_hand(source, node):
            continue
        value = source.op.value
        if value.ndim or value.item() != neutral:
            continue
        if value.dtype.kind != "f" or np.signbit(value) == np.signbit(neutral):
            draft.replace(node, Identity(), [node.inputs[1 - position]])
            return


def _inner(node: Node, position: int, kind: type[Op], draft: Draft) -> Node | None:
    """The source of an input, if it is a `kind` with one input, on this device, in this region."""
    source = draft.source(node.inputs[position])
    beside = source.device == node.device and source.region == node.region
    return source if type(source.op) is kind and beside and len(source.inputs) == 1 else None


def _cancel_twice(node: Node, draft: Draft, specs: Specs) -> None:
    if inner := _inner(node, 0, type(node.op), draft):
        draft.replace(node, Identity(), inner.inputs, [inner.id])


def _drop_casts(node: Node, draft: Draft, specs: Specs) -> None:
    def input_dtype(cast: Node) -> DType:
        return draft.source(cast.inputs[0]).outputs[cast.inputs[0][1]].dtype

    dtype = node.outputs[0].dtype
    if input_dtype(node) is dtype:
        draft.replace(node, Identity(), node.inputs)
    elif (inner := _inner(node, 0, Cast, draft)) and input_dtype(inner) is dtype:
        between = inner.outputs[0].dtype
        # NumPy also calls int64 to float64 safe.
        if between.size > dtype.size and np.can_cast(dtype.numpy, between.numpy):
            draft.replace(node, Identity(), inner.inputs, [inner.id])


def _permutation(transpose: Node, rank: int | None) -> list[int] | None:
    """The order of the axes, if the node is certain to accept an input of this rank."""
    assert isinstance(transpose.op, Transpose)
    if rank is None or len(transpose.inputs) > 1:
        return None
    if transpose.op.perm is None:
        return list(reversed(range(rank)))
    axes = [axis + rank if axis < 0 else axis for axis in transpose.op.perm]
    return axes if sorted(axes) == list(range(rank)) else None


def _reverses(transpose: Node) -> bool:
    return transpose.op.attrs()["perm"] is None and len(transpose.inputs) == 1


def _drop_transposes(node: Node, draft: Draft, specs: Specs) -> None:
    axes = _permutation(node, specs[node.inputs[0]].rank)
    if axes is not None and axes == sorted(axes):
        draft.replace(node, Identity(), node.inputs)
    elif inner := _inner(node, 0, Transpose, draft):
        first = _permutation(inner, specs[inner.inputs[0]].rank)
        undone = first and axes and [first[axis] for axis in axes] == sorted(axes)
        if undone or (_reverses(node) and _reverses(inner)):
            draft.replace(node, Identity(), inner.inputs, [inner.id])


def _absorb_transposes(node: Node, draft: Draft, specs: Specs) -> None:
    assert isinstance(node.op, MatMul)
    inputs, flips, absorbed = list(node.inputs), [node.op.transpose_a, node.op.transpose_b], []
    for position in (0, 1):
        inner = _inner(node, position, Transpose, draft)
        axes = inner and _permutation(inner, specs[inner.inputs[0]].rank)
        if inner and axes and axes == [*range(len(axes) - 2), len(axes) - 1, len(axes) - 2]:
            inputs[position], flips[position] = inner.inputs[0], not flips[position]
            absorbed.append(inner.id)
    if absorbed:
        draft.replace(node, type(node.op)(*flips), inputs, absorbed)


_RULES: dict[type[Op], Callable[[Node, Draft, Specs], None]] = {
    **dict.fromkeys(_NEUTRAL, _drop_neutral_operand),
    Neg: _cancel_twice,
    LogicalNot: _cancel_twice,
    Cast: _drop_casts,
    Transpose: _drop_transposes,
    MatMul: _absorb_transposes,
    BatchMatMul: _absorb_transposes,
}

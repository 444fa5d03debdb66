"""The shapes that tensors are certain to have, should their nodes succeed.

The static shapes in a graph are only claims. `set_shape` checks nothing, a shape may follow from
a constant that this step feeds, and any session may assign another shape to a variable. So shapes
are inferred again, from constants and from feeds, which the client checks.
"""

from collections.abc import Iterable, Sequence

from graphspan.graph.inference import try_infer
from graphspan.graph.node import Node, Ref
from graphspan.graph.types.spec import Spec
from graphspan.master.passes.optimize.kinds import IDENTITIES
from graphspan.ops.array import broadcast, creation, joining, rearranging, shapes
from graphspan.ops.array.casting import Cast
from graphspan.ops.array.slicing import StridedSlice
from graphspan.ops.base.core import Const, Pack
from graphspan.ops.linalg.matmul import MatMul
from graphspan.ops.math.elementwise import arithmetic
from graphspan.ops.math.elementwise.base import Elementwise
from graphspan.ops.math.reductions import Reduction
from graphspan.ops.nn import activations
from graphspan.ops.nn.softmax import Normalizer
from graphspan.protocol.partition import Feed, LargeConst

# Ops whose kernel either fails or bears out the shape rule. Many gradient ops do not: their
# attributes repeat a static shape.
_RELIABLE = (
    Elementwise,
    Const,
    LargeConst,
    Cast,
    MatMul,
    Normalizer,
    Pack,
    Reduction,
    StridedSlice,
    activations.BiasAdd,
    arithmetic.AddN,
    broadcast.BroadcastTo,
    creation.Fill,
    creation.FillLike,
    joining.Concat,
    rearranging.Tile,
    shapes.EnsureShape,
    shapes.ExpandDims,
    shapes.Measure,
    shapes.Reshape,
    shapes.Squeeze,
    shapes.Transpose,
)


def certain_specs(nodes: Sequence[Node], wanted: Iterable[Ref]) -> dict[Ref, Spec]:
    """Return a spec for each of the `wanted` tensors, and for those that they follow from."""
    needed = {source for source, _ in wanted}
    if not needed:
        return {}
    ancestors = []
    for node in reversed(nodes):
        if node.id in needed:
            follows = isinstance(node.op, _RELIABLE) or type(node.op) in IDENTITIES
            ancestors.append((node, follows))
            if follows:
                needed.update([source for source, _ in node.inputs])
    specs: dict[Ref, Spec] = {}
    for node, follows in reversed(ancestors):
        if follows:
            specs[node.id, 0] = _infer(node, [specs[ref] for ref in node.inputs])
        else:
            fed = type(node.op) is Feed
            for index, claim in enumerate(node.outputs):
                specs[node.id, index] = Spec(claim.dtype, claim.shape if fed else None)
    return specs


def _infer(node: Node, inputs: list[Spec]) -> Spec:
    if type(node.op) in IDENTITIES:
        return inputs[0]
    specs = try_infer(node.op, inputs)
    return specs[0] if specs else Spec(node.outputs[0].dtype, None)

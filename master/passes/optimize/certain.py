"""The shapes that tensors are certain to have, should their nodes succeed.

The static shapes in a graph are only claims. `set_shape` checks nothing, a shape may follow from
a constant that this step feeds, and any session may assign another shape to a variable. So shapes
are inferred again, from constants and from feeds, which the client checks.
"""

from collections.abc import Mapping

from graphspan.graph.inference import try_infer
from graphspan.graph.node import Node, Ref
from graphspan.graph.types.spec import Spec
from graphspan.protocol.partition import Feed


class CertainSpecs:
    """Works out each spec when it is first asked for."""

    def __init__(self, nodes: Mapping[int, Node]) -> None:
        self._nodes = nodes
        self._specs: dict[Ref, Spec] = {}

    def __getitem__(self, ref: Ref) -> Spec:
        specs, pending = self._specs, [ref]
        while ref not in specs:
            if (wanted := pending.pop()) in specs:
                continue
            node = self._nodes[wanted[0]]
            is_identity = node.op.is_identity and node.op.is_pure
            made = None
            if is_identity or node.op.certain_shape:
                if missing := [source for source in node.inputs if source not in specs]:
                    pending += [wanted, *missing]
                    continue
                inputs = [specs[source] for source in node.inputs]
                made = inputs if is_identity else try_infer(node.op, inputs)
            claim = node.outputs[wanted[1]]
            shape = claim.shape if type(node.op) is Feed else None
            specs[wanted] = made[wanted[1]] if made else Spec(claim.dtype, shape)
        return specs[ref]

"""The shapes that tensors are certain to have, should their nodes succeed.

The static shapes in a graph are only claims. `set_shape` checks nothing, a shape may follow from
a constant that this step feeds, and any session may assign another shape to a variable. So shapes
are inferred again, from constants and from feeds, which the client checks.
"""

from collections.abc import Mapping, Sequence

from graphspan.graph.inference import try_infer
from graphspan.graph.node import Node, Ref
from graphspan.graph.types.spec import Spec
from graphspan.protocol.partition import Feed


class CertainSpecs:
    """Works out each spec when it is first asked for."""

    def __init__(self, nodes: Mapping[int, Node]) -> None:
        self._nodes = nodes
        self._outputs: dict[int, Sequence[Spec]] = {}

    def __getitem__(self, ref: Ref) -> Spec:
        known, pending = self._outputs, [ref[0]]
        while pending:
            node = self._nodes[pending.pop()]
            if node.id in known:
                continue
            is_identity = node.op.is_identity and node.op.pure
            if not is_identity and not node.op.certain_shape:
                fed = node.outputs if type(node.op) is Feed else ()
                known[node.id] = [Spec(claim.dtype, claim.shape) for claim in fed]
            elif missing := [source for source, _ in node.inputs if source not in known]:
                pending += [node.id, *missing]
            else:
                inputs = list(map(self._known, node.inputs))
                known[node.id] = inputs if is_identity else try_infer(node.op, inputs) or ()
        return self._known(ref)

    def _known(self, ref: Ref) -> Spec:
        specs = self._outputs[ref[0]]
        return specs[ref[1]] if specs else Spec(self._nodes[ref[0]].outputs[ref[1]].dtype, None)

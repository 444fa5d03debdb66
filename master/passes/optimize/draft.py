"""A graph in which a pass replaces nodes one by one."""

from collections.abc import Iterable, Sequence

from graphspan.graph.node import Node, Ref
from graphspan.graph.op import Op
from graphspan.ops.base.core import Const
from graphspan.protocol.partition import Fetch

# More control edges than this are waited for through their node: copies would pile up in a chain.
_MAX_INHERITED_CONTROLS = 4


def is_at_hand(source: Node, user: Node) -> bool:
    """Whether `user` gets the outputs of `source` without a transfer."""
    return source.device == user.device or not source.device


def fetched_ids(nodes: Iterable[Node]) -> set[int]:
    """The nodes with an output that the step returns."""
    return {node.inputs[0][0] for node in nodes if type(node.op) is Fetch}


class Draft:
    """A replacement keeps the node's id, name, device, region and `exact`, so its users stand."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes = {node.id: node for node in nodes}
        self._bypassed: set[int] = set()
        self._added: dict[int, list[Node]] = {}

    def source(self, ref: Ref) -> Node:
        """The node that makes a tensor, as it is now."""
        return self.nodes[ref[0]]

    def replace(
        self, node: Node, op: Op, inputs: Sequence[Ref] = (), bypassed: Iterable[int] = ()
    ) -> Node:
        """Give `node` another op and other inputs. It still waits for all that it waited for.

        `bypassed` are sources whose own inputs are now among `inputs`, and which cannot fail.
        Those, and constants, go if nothing else uses them. Other former sources become controls.
        """
        harmless = set(bypassed)
        controls = list(node.controls)
        for ref in node.inputs:
            if ref in inputs and ref[0] not in harmless:
                continue
            source = self.source(ref)
            spare = source.id in harmless or type(source.op) is Const
            if spare and len(source.controls) <= _MAX_INHERITED_CONTROLS:
                controls += source.controls
                self._bypassed.add(source.id)
            elif source.device:
                controls.append(source.id)
        new = node._replace(op=op, inputs=tuple(inputs), controls=tuple(dict.fromkeys(controls)))
        self.nodes[node.id] = new
        return new

    def add_after(self, anchor: Node, node: Node) -> None:
        """Add a constant that stands in for an output of `anchor`, if anything comes to use it."""
        self.nodes[node.id] = node
        self._added.setdefault(anchor.id, []).append(node)
        self._bypassed.update((anchor.id, node.id))

    def finish(self) -> list[Node]:
        """Return the nodes in order, without the bypassed ones that nothing uses."""
        nodes = list(self.nodes.values())
        if self._added:
            originals = nodes[: -sum(map(len, self._added.values()))]
            nodes = [each for node in originals for each in (node, *self._added.get(node.id, ()))]
        if not self._bypassed:
            return nodes
        unused, kept = set(self._bypassed), []
        for node in reversed(nodes):
            if node.id not in unused:
                kept.append(node)
                unused.difference_update(node.controls)
                for source, _ in node.inputs:
                    unused.discard(source)
        return kept[::-1]

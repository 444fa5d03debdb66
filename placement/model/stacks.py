"""The memory that loops fill for their gradients."""

from collections.abc import Mapping, Sequence

from graphspan.graph.node import Node, Ref
from graphspan.ops.control.control_flow import loop_updates
from graphspan.ops.control.stacks import ConcatStack, EmptyStack, Push
from graphspan.placement.model.shapes import Shapes


def stacks_of(
    nodes: Sequence[Node], counts: Mapping[int, float], shapes: Shapes
) -> tuple[dict[Ref, Ref], dict[Ref, int]]:
    """The empty stack that each stack grew from, and the bytes that are pushed on each of those."""
    empties: dict[Ref, Ref] = {}
    nbytes: dict[Ref, int] = {}
    aliases: dict[Ref, Ref] = {}
    pushes: list[tuple[Node, Ref]] = []
    for node in nodes:
        if node.op.is_identity:
            aliases[node.id, 0] = aliases.get(node.inputs[0], node.inputs[0])
        if isinstance(node.op, EmptyStack):
            empties[node.id, 0], nbytes[node.id, 0] = (node.id, 0), 0
        elif empties and node.inputs and (empty := empties.get(node.inputs[0])):
            if not isinstance(node.op, ConcatStack):
                empties[node.id, len(node.outputs) - 1] = empty
            if isinstance(node.op, Push):
                pushes.append((node, aliases.get(node.inputs[1], node.inputs[1])))
    saved = {pushed for _, pushed in pushes}
    # A loop variable is the same array as its value from the iteration before.
    twice = {
        (variable, 0)
        for variable, update in loop_updates(nodes if pushes else ()).items()
        if aliases[update.id, 0] in saved - {(variable, 0)}
    }
    for node, pushed in pushes:
        own = int((1 if pushed in twice else counts[node.id]) * shapes.nbytes(pushed))
        nbytes[empties[node.id, 0]] += nbytes[empties[pushed]] if pushed in empties else own
    return empties, nbytes

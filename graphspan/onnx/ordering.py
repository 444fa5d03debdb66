"""Putting nodes in an order in which they can be converted."""

from collections.abc import Iterator, Sequence

from onnx import NodeProto

from graphspan.onnx.schemas import all_nodes


def in_order(nodes: Sequence[NodeProto]) -> Iterator[NodeProto]:
    """Yield each node after those that it reads from. ONNX asks for that, but not all tools obey.

    Nodes that are in order stay so. A cycle is cut somewhere, and then fails as an undefined name.
    """
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    entered: set[int] = set()
    pending = [(index, False) for index in reversed(range(len(nodes)))]
    while pending:
        index, ready = pending.pop()
        if ready:
            yield nodes[index]
        elif index not in entered:
            entered.add(index)
            pending.append((index, True))
            pending += [(makers[name], False) for name in _reads(nodes[index]) if name in makers]


def _reads(node: NodeProto) -> list[str]:
    """The names that a node or its subgraphs take from the graph around it."""
    inner = list(all_nodes([node]))
    graphs = [attribute.g for part in inner for attribute in part.attribute]
    names = [name for part in inner for name in part.input]
    names += [info.name for graph in graphs for info in graph.output]
    own = {name for part in inner for name in part.output}
    own |= {value.name for graph in graphs for value in (*graph.input, *graph.initializer)}
    return [name for name in names if name not in own]

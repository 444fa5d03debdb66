"""Giving each lookup table its content, which TensorFlow loads with an op of its own."""

import dataclasses
from collections.abc import Iterator, Mapping

from graphspan.tensorflow.graphs.reading.faults import MAX_NESTING
from graphspan.tensorflow.graphs.reading.functions import CALLS, Library
from graphspan.tensorflow.graphs.reading.nodes import Node, Nodes, Ref, behind_identities

TABLE = "constant table"
LOADERS = ("InitializeTableV2", "LookupTableImportV2")

_TABLE = "HashTableV2"


def with_filled_tables(nodes: Nodes, library: Library) -> Nodes:
    """A table that is loaded from two constants gets them as its attributes `keys` and `values`."""
    if not any(node.op == _TABLE for node in nodes.values()):
        return nodes
    filled = dict(nodes)
    for table, *sources in _loaded(nodes, library, {}, set(), 0):
        if table.op == _TABLE and all(own.op == "Const" and "value" in own.attr for own in sources):
            attr = dict(
                zip(("keys", "values"), (own.attr["value"] for own in sources), strict=True)
            )
            if nodes.get(table.name) is table:  # And not a function's own.
                filled[table.name] = dataclasses.replace(table, op=TABLE, attr=attr)
    return filled


def _loaded(
    nodes: Nodes, library: Library, arguments: Mapping[str, Node], seen: set[str], depth: int
) -> Iterator[list[Node]]:
    """The nodes behind the three inputs of each loader, also in the functions that are called."""

    def source(ref: Ref) -> Node:
        name = behind_identities(nodes, ref)[0].node
        return arguments.get(name) or nodes.get(name) or Node(name, "")

    for node in nodes.values():
        if node.op in LOADERS and len(node.inputs) == 3:
            yield list(map(source, node.inputs))
        elif node.op in CALLS and depth < MAX_NESTING:
            given = list(map(source, node.inputs))
            if any(own.op == _TABLE for own in given):
                for name in set(library.called_by(node)) - seen:
                    seen.add(name)
                    inner = dict(zip(library[name].arguments, given, strict=False))
                    yield from _loaded(library[name].nodes, library, inner, seen, depth + 1)

"""Which tensor of a checkpoint each variable is, as the graph's own restore op says."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from graphspan.checkpoint.manifest import Box
from graphspan.tensorflow.graphs.reading.faults import Fault
from graphspan.tensorflow.graphs.reading.functions import CALLS, Library
from graphspan.tensorflow.graphs.reading.nodes import Nodes, Ref, behind_identities, needed
from graphspan.tensorflow.graphs.reading.tensors import stored

VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
ASSIGNS = ("Assign", "AssignVariableOp")

# The whole shape, and then a start and a length for each axis, or "-" for all of it.
_SLICE = re.compile(r"((?:\d{1,18} )+)((?:(?:-|\d{1,18},\d{1,18})(?::|$))+)")


class Saved(NamedTuple):
    """The variable is the tensor `key`, or the `box` of it."""

    key: str
    box: Box | None = None


def saved_as(nodes: Nodes, library: Library, restore_op: str) -> dict[str, Saved]:
    """By the name of the variable's node."""
    restoring = needed(nodes, [Ref.parse(restore_op).node])
    library.check_calls(restoring)
    variables = {name: name for name, node in restoring.items() if node.op in VARIABLES}
    return dict(_assigned(restoring, library, variables))


def _assigned(
    nodes: Nodes, library: Library, variables: Mapping[str, str]
) -> Iterator[tuple[str, Saved]]:
    """`variables` maps names among `nodes` to those in the graph."""
    for node in nodes.values():
        if node.op not in (*CALLS, *ASSIGNS):
            continue
        sources = [behind_identities(nodes, ref, ("Reshape",))[0] for ref in node.inputs]
        if node.op in CALLS:
            for function in map(library.__getitem__, library.called_by(node)):
                pairs = zip(function.arguments, sources, strict=False)
                inner = {name: variables[ref.node] for name, ref in pairs if ref.node in variables}
                yield from _assigned(function.nodes, library, inner)
        elif len(sources) == 2 and sources[0].node in variables:
            reader = nodes[sources[1].node]
            if reader.op in ("Restore", "RestoreSlice", "RestoreV2"):
                texts = [_text(nodes, ref, sources[1].output) for ref in reader.inputs[1:3]]
                key, part = (*texts, "", "")[:2]
                yield variables[sources[0].node], Saved(key, _box(part))


def _text(nodes: Nodes, ref: Ref, index: int) -> str:
    node = nodes[behind_identities(nodes, ref)[0].node]
    if node.op != "Const" or "value" not in node.attr:
        raise Fault(f"it restores variables by the names in the {node.label}, which is no constant")
    values = node.attr["value"].tensor.string_val or stored(node.attr["value"].tensor).elements
    text = values[min(index, len(values) - 1)] if len(values) else b""
    return bytes(text).decode(errors="surrogateescape")


def _box(text: str) -> Box | None:
    if not text:
        return None
    match = _SLICE.fullmatch(text)
    lengths, spans = (match[1].split(), match[2].strip(":").split(":")) if match else ([], [""])
    if len(lengths) != len(spans):
        raise Fault(f"{text[:100]!r} is no slice of a variable")
    pairs = [
        ("0", length) if span == "-" else span.split(",")
        for length, span in zip(lengths, spans, strict=True)
    ]
    return Box(tuple(int(pair[0]) for pair in pairs), tuple(int(pair[1]) for pair in pairs))

"""Nodes as plain data, for a graph and for a function alike."""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from graphspan._wording import clipped
from graphspan.graph.walks import upstream
from graphspan.tensorflow.graphs.reading.faults import Fault

_TENSOR_NAME = re.compile(r"(.*?)(?::(\d{1,9}))?", re.DOTALL)

MERGES = ("Merge", "RefMerge")
SWITCHES = ("Switch", "RefSwitch")
ENTERS = ("Enter", "RefEnter")
EXITS = ("Exit", "RefExit")
NEXT_ITERATIONS = ("NextIteration", "RefNextIteration")
IDENTITIES = ("Identity", "RefIdentity")


class Ref(NamedTuple):
    """One output of a node."""

    node: str
    output: int = 0

    @classmethod
    def parse(cls, name: str) -> "Ref":
        """From `node` or `node:output`."""
        match = _TENSOR_NAME.fullmatch(name)
        assert match is not None
        return cls(match[1], int(match[2] or 0))


@dataclasses.dataclass(frozen=True, eq=False)
class Node:
    """`attr` holds `AttrValue` messages. `loop` is set for a node that stands for a whole loop."""

    name: str
    op: str
    inputs: tuple[Ref, ...] = ()
    controls: tuple[str, ...] = ()
    device: str = ""
    attr: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    loop: Any = None

    @property
    def sources(self) -> list[str]:
        """The nodes that it has an edge from."""
        return [*(ref.node for ref in self.inputs), *self.controls]

    @property
    def label(self) -> str:
        """How errors name it."""
        if self.loop is not None:
            return f"loop of {clipped(self.loop.predicate.node)!r}"
        return f"{clipped(self.op)} node {clipped(self.name)!r}"


Nodes = dict[str, Node]


def nodes_of(protos: Iterable[Any], parse: Any = Ref.parse) -> Nodes:
    """Some `NodeDef` messages by name. `parse` makes a `Ref` of an input."""
    nodes: Nodes = {}
    for proto in protos:
        if proto.name in nodes:
            raise Fault(f"two nodes are named {clipped(proto.name)!r}")
        # The nodes that the importer adds have a caret in their name, or a space in their op.
        if proto.name[:1] in ("", "^") or not proto.op or " " in proto.op:
            raise Fault(f"node number {len(nodes)} has no valid name, or no valid op")
        inputs = tuple(parse(name) for name in proto.input if not name.startswith("^"))
        controls = tuple(name[1:] for name in proto.input if name.startswith("^"))
        nodes[proto.name] = Node(proto.name, proto.op, inputs, controls, proto.device, proto.attr)
    return nodes


def needed(nodes: Nodes, roots: Iterable[str]) -> Nodes:
    """The roots and all that they depend on, in the order of `nodes`."""

    def sources(name: str) -> list[str]:
        if name not in nodes:
            raise Fault(f"it refers to a node {clipped(name)!r}, which it does not have")
        return nodes[name].sources

    found = upstream(roots, sources)
    return {name: node for name, node in nodes.items() if name in found}


def in_order(nodes: Nodes) -> list[Node]:
    """Each node after its sources among `nodes`, apart from the edges that close a loop.

    Nodes that are in order stay so, which keeps the nodes of a branch together.
    """
    ordered: Nodes = {}
    entered: set[str] = set()
    pending = [(name, False) for name in reversed(nodes)]
    while pending:
        name, is_ready = pending.pop()
        node = nodes[name]
        if is_ready:
            ordered[name] = node
        elif name not in entered:
            entered.add(name)
            pending.append((name, True))
            pending += [(source, False) for source in reversed(forward_sources(node, nodes))]
        elif name not in ordered:
            raise Fault(f"the {node.label} depends on itself")
    return list(ordered.values())


def forward_sources(node: Node, nodes: Nodes) -> list[str]:
    """Its sources among `nodes`, without one that gives it the next iteration's value."""
    return [
        name
        for name in node.sources
        if name in nodes and not (node.op in MERGES and nodes[name].op in NEXT_ITERATIONS)
    ]


def behind_identities(nodes: Nodes, ref: Ref, also: tuple[str, ...] = ()) -> tuple[Ref, list[str]]:
    """Where a value comes from, and the control inputs of the Identity nodes on its way."""
    controls: list[str] = []
    for _ in nodes:  # A damaged graph may have a cycle.
        node = nodes.get(ref.node)
        if node is None or node.op not in IDENTITIES + also or not node.inputs:
            break
        ref = node.inputs[0]
        controls += node.controls
    return ref, controls

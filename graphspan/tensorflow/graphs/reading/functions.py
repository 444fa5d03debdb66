"""A graph's library of functions."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from graphspan._wording import clipped
from graphspan.tensorflow.graphs.reading.cases import with_two_sided_switches
from graphspan.tensorflow.graphs.reading.faults import MAX_NESTING, MAX_NODES, Fault, too_deep
from graphspan.tensorflow.graphs.reading.frames import structured
from graphspan.tensorflow.graphs.reading.nodes import Node, Nodes, Ref, needed, nodes_of

ARGUMENT = "argument of a function"
CALLS = ("PartitionedCall", "StatefulPartitionedCall")

# The attributes that name the functions that an op runs.
_CALLED = {
    **dict.fromkeys(CALLS, ("f",)),
    **dict.fromkeys(("If", "StatelessIf"), ("then_branch", "else_branch")),
    **dict.fromkeys(("While", "StatelessWhile"), ("cond", "body")),
    **dict.fromkeys(("Case", "StatelessCase"), ("branches",)),
}


class Function:
    """`nodes` are those that its `results` and `effects` need, and one for each argument."""

    def __init__(self, proto: Any, output_names: Mapping[str, list[str]]) -> None:
        self.name: str = proto.signature.name
        self.arguments = [argument.name for argument in proto.signature.input_arg]
        ops = {node.name: node.op for node in proto.node_def}
        # A parser's outputs are lists, and all but the last have an item for each sparse feature.
        widths = {
            node.name: len(node.attr["sparse_types"].list.type)
            for node in proto.node_def
            if "sparse_types" in node.attr
        }

        def parse(name: str) -> Ref:
            """Here an output is `node:name:index`, with an index into a list of that name."""
            node, _, rest = name.partition(":")
            output, _, index = rest.partition(":")
            names = output_names.get(ops.get(node, ""), [])
            first = names.index(output) * widths.get(node, 1) if output in names else 0
            return Ref(node, first + Ref.parse(f":{index or output}").output)

        nodes = {name: Node(name, ARGUMENT) for name in self.arguments}
        nodes |= nodes_of(proto.node_def, parse)
        outputs = [argument.name for argument in proto.signature.output_arg]
        if len(nodes) != len(self.arguments) + len(ops) or not all(n in proto.ret for n in outputs):
            raise Fault(f"the function {clipped(self.name)!r} does not fit its signature")
        nodes = with_two_sided_switches(nodes)
        self.results = [parse(proto.ret[name]) for name in outputs]
        self.effects = sorted(proto.control_ret.values())
        self.nodes = needed(nodes, [*(ref.node for ref in self.results), *self.effects])

    @functools.cached_property
    def body(self) -> list[Node]:
        """The nodes to convert, in order."""
        return [node for node in structured(self.nodes) if node.op != ARGUMENT]


class Library:
    """The functions by name, each read on first use.

    `output_names` is for the ops whose outputs have different names.
    """

    def __init__(self, graph_def: Any, output_names: Mapping[str, list[str]]) -> None:
        # The version of the format.
        self.producer: int = graph_def.versions.producer
        self._protos = {own.signature.name: own for own in graph_def.library.function}
        self._output_names = dict(output_names) | {
            name: [argument.name for argument in function.signature.output_arg]
            for name, function in self._protos.items()
        }
        self._functions: dict[str, Function] = {}
        # By function: its number of nodes and its depth of calls, or None while they are counted.
        self._extents: dict[str, tuple[int, int] | None] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._protos

    def __getitem__(self, name: str) -> Function:
        if name not in self._protos:
            raise Fault(f"it calls a function {clipped(str(name))!r}, which it does not have")
        if name not in self._functions:
            self._functions[name] = Function(self._protos[name], self._output_names)
        return self._functions[name]

    def called_by(self, node: Node) -> list[str]:
        """The names of the functions that the node runs."""
        if node.op in self._protos:
            return [node.op]
        values = [node.attr[key] for key in _CALLED.get(node.op, ()) if key in node.attr]
        return [function.name for value in values for function in value.list.func or [value.func]]

    def check_calls(self, nodes: Nodes) -> None:
        """Refuse recursion, and calls that would be too deep or too many to inline."""
        if self._extent(nodes, 0)[0] > MAX_NODES:
            raise Fault(f"with its functions inlined it has more than {MAX_NODES:,} nodes")

    def _extent(self, nodes: Nodes, depth: int) -> tuple[int, int]:
        count, height = len(nodes), 0
        for name in (name for node in nodes.values() for name in self.called_by(node)):
            if name not in self._extents and depth < MAX_NESTING:
                self._extents[name] = None
                self._extents[name] = self._extent(self[name].nodes, depth + 1)
            if (extent := self._extents.get(name, (0, 0))) is None:
                raise Fault(f"the function {clipped(name)!r} is recursive")
            count, height = count + extent[0], max(height, extent[1] + 1)
            if depth + height > MAX_NESTING:
                raise too_deep("its function calls")
        return count, height

    def reachable(self, nodes: Iterable[Node]) -> Iterator[Node]:
        """These nodes, and those of each function that they lead to, once."""
        found, seen = list(nodes), set()
        for node in found:
            yield node
            for name in self.called_by(node):
                if name not in seen:
                    seen.add(name)
                    found += self[name].nodes.values()

"""What all three importers do with a GraphDef: choose its nodes, check them, and build them."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any

from graphspan._wording import clipped, counted
from graphspan.graph.defaults import get_default_graph, name_scope
from graphspan.graph.tensor import Tensor
from graphspan.graph.walks import downstream, upstream
from graphspan.tensorflow.graphs import converters  # noqa: F401
from graphspan.tensorflow.graphs.building.scope import Model, Scope
from graphspan.tensorflow.graphs.converting import CONVERTERS, OUTPUT_NAMES
from graphspan.tensorflow.graphs.reading.cases import with_two_sided_switches
from graphspan.tensorflow.graphs.reading.frames import STRUCTURE_OPS, structured
from graphspan.tensorflow.graphs.reading.functions import ARGUMENT, Library
from graphspan.tensorflow.graphs.reading.nodes import IDENTITIES, Node, Nodes, Ref, needed, nodes_of
from graphspan.tensorflow.graphs.reading.stacks import with_lists_for_stacks
from graphspan.tensorflow.graphs.reading.tables import with_filled_tables

_GIVEN = "given tensor"
_HANDING_ON = {*STRUCTURE_OPS, *IDENTITIES, "IdentityN"}
_RUN_CODE = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}


def importing_scope(name: str | None) -> AbstractContextManager[str]:
    """A new name scope, or without a name the current one."""
    outer = get_default_graph().get_name_scope()
    return name_scope(name or (outer and f"{outer}/"))


class Importer:
    """One GraphDef. `nodes` may be changed until `build`."""

    def __init__(self, graph_def: Any, source: str) -> None:
        self.source = source
        self.library = Library(graph_def, OUTPUT_NAMES)
        nodes = with_lists_for_stacks(with_two_sided_switches(nodes_of(graph_def.node)))
        self.nodes = with_filled_tables(nodes, self.library)
        self._given: dict[str, Tensor] = {}
        self._replaced: dict[Ref, Ref] = {}
        self._updated: dict[str, set[str]] = {}  # By function.

    def cut(self, refs: Iterable[Ref]) -> None:
        """Have the users of these outputs take the tensors that `give` will get instead."""
        for ref in refs:
            name = f"^{ref.node}:{ref.output}"
            self._replaced[ref] = Ref(name)
            self.nodes[name] = Node(name, _GIVEN)
        for name, node in self.nodes.items():
            if any(ref in self._replaced for ref in node.inputs):
                inputs = tuple(map(self.current, node.inputs))
                self.nodes[name] = dataclasses.replace(node, inputs=inputs)

    def give(self, tensors: Mapping[Ref, Tensor]) -> None:
        """The tensors in place of the outputs that were cut."""
        self._given |= {self._replaced[ref].node: tensor for ref, tensor in tensors.items()}

    def current(self, ref: Ref) -> Ref:
        """The output itself, or what replaces it."""
        return self._replaced.get(ref, ref)

    def needed(self, roots: Iterable[str]) -> Nodes:
        """The roots and what they depend on. Refuses calls that cannot be inlined."""
        nodes = needed(self.nodes, roots)
        self.library.check_calls(nodes)
        return nodes

    def missing(self, nodes: Iterable[Node]) -> list[Node]:
        """Those whose op graphspan lacks, among these nodes and in their functions."""
        return [
            node
            for node in self.library.reachable(nodes)
            if node.op not in CONVERTERS
            and node.op not in self.library
            and node.op not in (*STRUCTURE_OPS, ARGUMENT, _GIVEN)
        ]

    def dependants(self, nodes: Nodes, names: Iterable[str]) -> set[str]:
        """These names, and those of the nodes that depend on them."""
        return downstream(names, upstream(nodes, lambda name: nodes[name].sources))

    def check_supported(self, nodes: Iterable[Node], remedy: str) -> None:
        """Raise a ValueError that lists each missing op once."""
        if not (missing := self.missing(nodes)):
            return
        by_op = collections.defaultdict(list)
        for node in missing:
            by_op[node.op].append(node.name)
        lines = [
            f"  {clipped(op)}: {counted(len(names), 'node')}, such as {clipped(names[0])!r}"
            + "; code in a file is never run" * (op in _RUN_CODE)
            for op, names in sorted(by_op.items())
        ]
        head = f"{self.source} has {counted(len(by_op), 'op')} that graphspan lacks:"
        raise ValueError("\n".join([head, *lines, remedy]))

    def updated(self, nodes: Nodes) -> set[str]:
        """The nodes whose output may reach an op as a variable that the op changes."""
        handles: list[Ref] = []
        for node in nodes.values():
            if node.op in CONVERTERS and CONVERTERS[node.op].updates:
                handles += node.inputs if "Apply" in node.op else node.inputs[:1]
            for function in map(self.library.__getitem__, self.library.called_by(node)):
                if function.name not in self._updated:
                    self._updated[function.name] = self.updated(function.nodes)
                # A branch's first input is its predicate, so the arguments count from the end.
                pairs = zip(function.arguments[::-1], node.inputs[::-1], strict=False)
                handles += [ref for name, ref in pairs if name in self._updated[function.name]]

        def sources(name: str) -> list[str]:
            node = nodes[name]
            hands_on = node.op in _HANDING_ON or self.library.called_by(node)
            return [ref.node for ref in node.inputs] if hands_on else []

        return set(upstream((ref.node for ref in handles), sources))

    def build(
        self,
        nodes: Nodes,
        device_for: Callable[[str], str],
        overrides: dict[str, Callable[..., Any]],
    ) -> Scope:
        """Add the nodes to the default graph, in the current scopes."""
        ordered = [node for node in structured(nodes) if node.op != _GIVEN]
        model = Model(self.library, device_for, bool(self.updated(nodes)), overrides)
        scope = Scope(model, is_top=True)
        scope.define(self._given, self._given.values())
        scope.claim_names(name for name in nodes if name not in self._given)
        scope.run(ordered)
        return scope

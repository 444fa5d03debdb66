"""Adding the nodes of the sharding pass, and dropping those that nothing came to use."""

import collections
import contextlib
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphspan.graph.inference import spec_of, try_infer
from graphspan.graph.node import Node, RegionId
from graphspan.graph.op import Op
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec, compatible, merge_shapes
from graphspan.master.passes.decompose import able_device
from graphspan.master.passes.sharding.expansion.copies import merge_copies
from graphspan.ops.base.core import Const
from graphspan.ops.distributed.exchange import Collective
from graphspan.ops.distributed.pieces import RoundToBfloat16
from graphspan.sharding.rules import Part


class Scope(NamedTuple):
    """What new nodes belong to."""

    # They take its name, and are blamed on it.
    node: Node
    region: RegionId | None
    controls: tuple[int, ...] = ()
    # Their collectives make copies of one value, which must get the same bits.
    copies: bool = False


class Exchange(NamedTuple):
    """A collective as a whole: its kind, the name of its tensor, and the node that needs it."""

    kind: str
    tensor: str
    cause: Node


class Builder:
    """`nodes` grows in an order in which each comes after its sources."""

    scope: Scope

    def __init__(self, new_ids: Iterator[int], narrows: bool) -> None:
        """If `narrows`, float32 travels between tasks as bfloat16."""
        self.nodes: dict[int, Node] = {}
        self.new_ids = new_ids
        self._narrows = narrows
        self._needed: set[int] = set()
        self._added: set[int] = set()
        self._made: dict[Hashable, Sequence[Part]] = {}
        self._numbers: collections.Counter[str] = collections.Counter()
        # What each collective node is a part of, by its id.
        self.exchanges: dict[int, Exchange] = {}
        self._collective: Exchange | None = None

    @contextlib.contextmanager
    def within(self, scope: Scope) -> Iterator[None]:
        """Add nodes under another scope for a while."""
        outer, self.scope = self.scope, scope
        try:
            yield
        finally:
            self.scope = outer

    @contextlib.contextmanager
    def collective(self, kind: str, tensor: str, cause: Node) -> Iterator[None]:
        """Count the collective nodes that are added as one row of `explain`."""
        outer, self._collective = self._collective, Exchange(kind, tensor, cause)
        try:
            yield
        finally:
            self._collective = outer

    def keep(self, node: Node, needed: bool = True) -> list[Part]:
        """Add a finished node. Unless `needed`, it stays only if another uses it."""
        self.nodes[node.id] = node
        if needed:
            self._needed.add(node.id)
        return parts_of_node(node)

    def need(self, node_ids: Sequence[int]) -> None:
        """Keep these nodes, even if nothing uses them."""
        self._needed.update(node_ids)

    def add(
        self,
        op: Op,
        inputs: Sequence[Part],
        device: str,
        outputs: Sequence[Spec] | None = None,
        name: str | None = None,
    ) -> Node:
        """A new node in the scope."""
        owner, region, controls, copies = self.scope
        if copies and isinstance(op, Collective):
            inputs = [self.as_sent(part) for part in inputs]
        if outputs is None:
            outputs = try_infer(op, [part.spec for part in inputs])
            assert outputs is not None, f"{op.type} refuses {[str(p.spec) for p in inputs]}"
        device = able_device(device, op, (*outputs, *[part.spec for part in inputs]))
        node = Node(
            next(self.new_ids),
            name or self._new_name(owner, op),
            op,
            tuple([part.ref for part in inputs]),
            controls if device else (),
            tuple(outputs),
            device,
            region=region if device else None,
            exact=owner.exact,
            part_of=owner.user_id,
        )
        self.nodes[node.id] = node
        self._added.add(node.id)
        if isinstance(op, Collective) and self._collective is not None:
            self.exchanges[node.id] = self._collective
        return node

    def _new_name(self, owner: Node, op: Op) -> str:
        """It does not depend on the step's other nodes, since cost models go by names."""
        stem = f"{owner.name}/_{op.type.removeprefix('gs.').strip('_')}"
        self._numbers[stem] += 1
        return f"{stem}_{self._numbers[stem] - 1}"

    def emit(self, op: Op, inputs: Sequence[Part], device: str) -> Sequence[Part]:
        """`add`, unless the scope has that node already. Returns its outputs."""
        node, *where = self.scope
        refs = tuple([part.ref for part in inputs])
        key = op.type, repr(op.attrs()), refs, device, op.stateful and node.id, *where
        if key not in self._made:
            self._made[key] = parts_of_node(self.add(op, inputs, device))
        return self._made[key]

    def constant(self, value: Any) -> Part:
        """It goes to whoever uses it."""
        array = np.asarray(value, order="C").view()
        array.flags.writeable = False
        return parts_of_node(self.add(Const(array), (), "", [spec_of(array)]))[0]

    def claim(self, part: Part, spec: Spec) -> Part:
        """The part, with a shape that its node's own rule may not have known."""
        node, index = self.nodes[part.ref[0]], part.ref[1]
        assert compatible(part.spec.shape, spec.shape), f"{node.label} is {part.spec}, not {spec}"
        if part.spec.shape == spec.shape:
            return part
        spec = Spec(spec.dtype, merge_shapes(part.spec.shape, spec.shape))
        outputs = (*node.outputs[:index], spec, *node.outputs[index + 1 :])
        self.nodes[node.id] = node._replace(outputs=outputs)
        return part._replace(spec=spec)

    def as_sent(self, part: Part) -> Part:
        """The value that the other tasks get of it, so that copies do not drift apart."""
        source = self.nodes[part.ref[0]]
        is_narrowed = self._narrows and part.spec.dtype is dtypes.float32 and part.device
        if not is_narrowed or source.exact or isinstance(source.op, RoundToBfloat16):
            return part
        with self.within(Scope(source, self.scope.region)):
            return self.emit(RoundToBfloat16(), [part], part.device)[0]

    def finish(self) -> list[Node]:
        """The nodes that are needed, and their sources, with each chain of copies merged."""
        nodes, absorbed = merge_copies(self._live(), self._added, self.new_ids)
        if not absorbed:
            return nodes
        self.nodes = {node.id: node for node in nodes}
        for node_id, others in absorbed.items():
            self._needed.difference_update(others)
            node = self.nodes[node_id]
            rows = (self.exchanges[own] for own in (node_id, *others) if own in self.exchanges)
            self.exchanges[node_id] = next(rows, Exchange(node.op.collective_kind, node.name, node))
        return self._live()

    def _live(self) -> list[Node]:
        live, kept = set(self._needed), []
        for node in reversed(self.nodes.values()):
            if node.id in live:
                live.update(node.controls, [source for source, _ in node.inputs])
                specs = tuple([Spec(spec.dtype, spec.shape) for spec in node.outputs])
                kept.append(node._replace(outputs=specs))
        return kept[::-1]


def parts_of_node(node: Node) -> list[Part]:
    """Its outputs."""
    return [Part((node.id, index), spec, node.device) for index, spec in enumerate(node.outputs)]

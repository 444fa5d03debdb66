"""Merging a chain of copies into one.

A stencil pads its input and then exchanges halos, and each of those would copy a device's whole
part. Here the last of them comes to copy straight from the first one's inputs.
"""

import collections
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from graphspan.graph.node import Node, Ref
from graphspan.graph.op import Op
from graphspan.graph.types.spec import Spec
from graphspan.ops.distributed.exchange import Assemble
from graphspan.ops.distributed.pieces import Piece
from graphspan.sharding.boxes import Box, BoxCopy, clipped, shape_of

# Each box is a call of its own.
_MAX_BOXES = 32
# A view becomes a copy only if that may spare one of so many times its size.
_MIN_SPARED = 8


class _Patch(NamedTuple):
    """A `BoxCopy` from any tensor."""

    ref: Ref
    source: Box
    target: Box


class Merged(NamedTuple):
    """`absorbed` has, for each node that has changed, those that it now does the work of."""

    nodes: list[Node]
    absorbed: Mapping[int, Sequence[int]]


def merge_copies(nodes: Sequence[Node], made: set[int], new_ids: Iterator[int]) -> Merged:
    """Only the nodes in `made` may change or be bypassed. Those that are bypassed stay."""
    merger = _Merger(nodes, made, new_ids)
    sent = {s for n in nodes for s, _ in n.inputs if merger.nodes[s].device != n.device}
    for node in nodes:
        if not node.op.constant_time or (node.id in sent and merger.spans_sources(node)):
            merger.merge(node)
    ordered = [own for n in nodes for own in (merger.nodes[n.id], *merger.pieces.get(n.id, ()))]
    return Merged(ordered, merger.absorbed)


class _Merger:
    def __init__(self, nodes: Sequence[Node], made: set[int], new_ids: Iterator[int]) -> None:
        self.nodes = {node.id: node for node in nodes}
        self.pieces: dict[int, list[Node]] = collections.defaultdict(list)  # By their source.
        self.absorbed: dict[int, list[int]] = {}
        self._made, self._new_ids = made, new_ids

    def merge(self, node: Node) -> None:
        patches, absorbed = list[_Patch](), list[int]()
        for patch in self._patches(node):
            device, passed = self.nodes[patch.ref[0]].device, list[int]()
            found = [*self._traced(patch, node, device, passed)]
            if all(self.nodes[own].op.constant_time for own in passed):
                found = []  # A view costs nothing.
            elif device != node.device:
                found = self._sent_as_one(found, patch, node)
            patches += found or [patch]
            absorbed += passed if found else []
        if not absorbed or len(patches) > _MAX_BOXES:
            return
        refs = tuple(dict.fromkeys(patch.ref for patch in patches))
        op = Assemble(
            self._shape((node.id, 0)),
            tuple(map(self._shape, refs)),
            tuple((refs.index(ref), source, target) for ref, source, target in patches),
        )
        self.nodes[node.id] = node._replace(op=op, inputs=refs)
        self.absorbed[node.id] = absorbed

    def spans_sources(self, view: Node) -> bool:
        """Whether it shows a little of several tensors, in a copy that may have no other use."""
        patches = self._patches(view)
        whole = math.prod(self._shape(patches[0].ref)) if len(patches) == 1 else 0
        if not whole or _size(patches[0].source) * _MIN_SPARED > whole:
            return False
        found = {own.ref for own in self._traced(patches[0], view, view.device, [])}
        return sum(bool(self.nodes[source].device) for source, _ in found) > 1

    def _spec(self, ref: Ref) -> Spec:
        return self.nodes[ref[0]].outputs[ref[1]]

    def _shape(self, ref: Ref) -> tuple[int, ...]:
        return tuple(length or 0 for length in self._spec(ref).shape or ())

    def _patches(self, node: Node) -> list[_Patch]:
        """What the node's result is made of. Empty if it does more than copy."""
        if node.id not in self._made or node.controls or len(node.outputs) != 1:
            return []
        refs = *node.inputs, (node.id, 0)
        if type(node.op).copied_boxes is Op.copied_boxes or any(
            self._spec(ref).size is None for ref in refs
        ):
            return []
        copies: Sequence[BoxCopy] = node.op.copied_boxes(*map(self._shape, node.inputs))
        return [_Patch(node.inputs[at], *boxes) for at, *boxes in copies if _size(boxes[1])]

    def _traced(
        self, patch: _Patch, user: Node, device: str, passed: list[int]
    ) -> Iterator[_Patch]:
        """The same elements, from before the nodes on `device` that only copied them."""
        node = self.nodes[patch.ref[0]]
        is_beside = (node.device, node.region, node.exact) == (device, user.region, user.exact)
        if not (inner := self._patches(node) if is_beside and patch.source else []):
            yield patch
            return
        passed.append(node.id)
        for ref, source, target in inner:
            if _size(within := _within(patch.source, target)):
                place = _moved(_within(target, patch.source), patch.target)
                own = _Patch(ref, source and _moved(within, source), place)
                yield from self._traced(own, user, device, passed)

    def _sent_as_one(self, found: list[_Patch], patch: _Patch, user: Node) -> list[_Patch]:
        """The patches, from one piece that is no larger than `patch`. Empty if there is none."""
        remote = [own for own in found if self.nodes[own.ref[0]].device]
        if len({own.ref for own in remote}) != 1:
            return [] if remote else found
        ref, sent = remote[0].ref, self.nodes[patch.ref[0]]
        source = self.nodes[ref[0]]
        spans = zip(*[own.source for own in remote], strict=True)
        box = tuple((min(own)[0], max(stop for _, stop in own)) for own in spans)
        if (source.device, source.region) != (sent.device, user.region) or (
            _size(box) > _size(patch.source)
        ):
            return []
        pieces, op = self.pieces[source.id], Piece(self._shape(ref), box)
        piece = next((p for p in pieces if (p.inputs, p.op.attrs()) == ((ref,), op.attrs())), None)
        if piece is None:
            spec = Spec(self._spec(ref).dtype, shape_of(box))
            new_id = next(self._new_ids)
            name = f"{sent.name}/_Piece_{abs(new_id)}"
            piece = sent._replace(id=new_id, name=name, op=op, inputs=(ref,), outputs=(spec,))
            self.nodes[piece.id] = piece
            pieces.append(piece)
        return [
            _Patch((piece.id, 0), _within(own.source, box), own.target) if own.ref == ref else own
            for own in found
        ]


def _size(box: Box) -> int:
    return math.prod(shape_of(box))


def _within(box: Box, around: Box) -> Box:
    """What lies of `box` in `around`, counted from that one's corner."""
    return tuple(clipped(span, *own) for span, own in zip(box, around, strict=True))


def _moved(box: Box, around: Box) -> Box:
    """The reverse of `_within`."""
    pairs = zip(box, around, strict=True)
    return tuple((start + offset, stop + offset) for (start, stop), (offset, _) in pairs)

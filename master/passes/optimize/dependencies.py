"""Dropping nodes that only pass something on, and control edges that order nothing."""

import collections
from collections.abc import Mapping, Sequence

from graphspan.graph.node import Node, Ref
from graphspan.master.passes.optimize.draft import fetched_ids
from graphspan.ops.base.core import NoOp
from graphspan.ops.control.control_flow import OWNERS

# A NoOp hands on no more control edges than this, or they would pile up along a chain of groups.
_MAX_HANDED_ON = 16


def simplify_dependencies(nodes: Sequence[Node]) -> list[Node]:
    """Connect the users of needless Identity and NoOp nodes to the sources of those.

    Both stay if nothing uses them, if they are fetched, or if a transfer starts or ends at them
    that would not happen without them.
    """
    candidates = {n.id for n in nodes if (n.op.is_identity and n.op.is_pure) or type(n.op) is NoOp}
    if not candidates and not any(node.controls for node in nodes):
        return list(nodes)
    users = _user_devices(nodes, candidates - fetched_ids(nodes))
    kept: dict[int, Node] = {}
    values: dict[int, Ref] = {}  # What each dropped Identity passed on.
    waits: dict[int, tuple[int, ...]] = {}  # What each dropped node waited for.
    for node in nodes:
        for source, _ in node.inputs:
            if source in values:
                node = node._replace(inputs=tuple([values.get(r[0], r) for r in node.inputs]))
                break
        if node.controls:
            node = node._replace(controls=_needed_controls(node, waits, kept))
        devices = users.get(node.id)
        if devices and type(node.op) is NoOp and _is_needless_group(node, devices, kept):
            waits[node.id] = node.controls
        elif devices and node.inputs and _is_needless_identity(node, devices, kept):
            values[node.id], waits[node.id] = node.inputs[0], (node.inputs[0][0],)
        else:
            kept[node.id] = node
    return list(kept.values())


def _user_devices(nodes: Sequence[Node], wanted: set[int]) -> dict[int, list[str | None]]:
    """The device of each use of these nodes. None is a branch or loop, which spans devices."""
    users: dict[int, list[str | None]] = collections.defaultdict(list)
    for node in nodes:
        sources = [source for source, _ in node.inputs if source in wanted]
        if node.controls:
            sources += wanted.intersection(node.controls)
        for source in sources:
            users[source].append(None if isinstance(node.op, OWNERS) else node.device)
    return users


def _needed_controls(
    node: Node, waits: Mapping[int, tuple[int, ...]], kept: Mapping[int, Node]
) -> tuple[int, ...]:
    """Once each, less the sources of inputs, and less feeds and the like, which are just there."""
    inputs = {source for source, _ in node.inputs}
    controls = dict.fromkeys(c for old in node.controls for c in waits.get(old, (old,)))
    return tuple([c for c in controls if c not in inputs and kept[c].device])


def _is_needless_identity(node: Node, users: list[str | None], kept: Mapping[int, Node]) -> bool:
    source = kept[node.inputs[0][0]]
    if node.controls or source.region != node.region or source.exact != node.exact:
        return False
    return source.device == node.device if source.device else set(users) == {node.device}


def _is_needless_group(node: Node, users: list[str | None], kept: Mapping[int, Node]) -> bool:
    if len(node.controls) > (_MAX_HANDED_ON if len(users) == 1 else 1):
        return False
    return {node.device} in (set(users), {kept[control].device for control in node.controls})

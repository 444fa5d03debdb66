"""Finding the loop variables that are only added to, whose sums over devices can wait."""

import collections
from collections.abc import Mapping, Sequence

from graphspan.graph.node import Node, Ref
from graphspan.graph.types.spec import Spec
from graphspan.ops.control.control_flow import Exit, loop_updates


def accumulated_terms(nodes: Sequence[Node], specs: Mapping[Ref, Spec]) -> dict[int, list[Ref]]:
    """What an iteration adds to each such variable, by its id. The loop does not look at it."""
    if not (updates := loop_updates(nodes)):
        return {}
    users: dict[Ref, list[Node]] = collections.defaultdict(list)
    for node in nodes:
        for ref in () if isinstance(node.op, Exit) else node.inputs:
            users[ref].append(node)
    found = {}
    for variable, update in updates.items():
        total, terms = (variable, 0), list[Ref]()
        while len(users[total]) == 1 and (user := users[total][0]) is not update:
            if not (user.op.is_linear or user.op.is_identity):
                break
            terms += [ref for ref in user.inputs if ref != total]
            total = user.id, 0
        shape = specs[variable, 0].shape
        is_only_use = [user.id for user in users[total]] == [update.id]
        if is_only_use and terms and all(specs[ref].shape == shape for ref in terms):
            found[variable] = terms
    return found

"""Saying which task lacks what, when Ray cannot provide a cluster's resources."""

from collections.abc import Mapping, Sequence

Resources = Mapping[str, float]

_MOST_LINES = 8
_ROUNDING = 1e-6


def explain_shortage(demands: Mapping[str, Resources], free: Sequence[Resources]) -> list[str]:
    """One line for each task that is left over when the others are fitted onto the nodes.

    `demands` is by task, and `free` by node. The result is empty if this finds room for all.
    """
    nodes = [dict(node) for node in free]
    lines = {}
    # Tasks that few nodes can take go first, so that the others do not use up those nodes.
    for task in sorted(demands, key=lambda task: sum(_fits(demands[task], n) for n in free)):
        demand = demands[task]
        node = next((node for node in nodes if _fits(demand, node)), None)
        if node is None:
            lines[task] = f"{task} {_lack(demand, nodes, free)}"
        else:
            node.update({name: node[name] - amount for name, amount in demand.items()})
    ordered = [lines[task] for task in demands if task in lines]
    if len(ordered) > _MOST_LINES:
        ordered[_MOST_LINES - 1 :] = [f"and {len(ordered) - _MOST_LINES + 1} more tasks"]
    return ordered


def _fits(demand: Resources, node: Resources) -> bool:
    return all(node.get(name, 0) + _ROUNDING >= amount for name, amount in demand.items())


def _lack(demand: Resources, left: Sequence[Resources], free: Sequence[Resources]) -> str:
    lacks = []
    for name, amount in demand.items():
        most, most_left = (max((n.get(name, 0) for n in ns), default=0) for ns in (free, left))
        if most + _ROUNDING < amount:
            state = f"no node has more than {most:g} free" if most else "no node has any free"
        elif most_left + _ROUNDING < amount:
            total = sum(node.get(name, 0) for node in free)
            state = f"of the {total:g} free, the other tasks leave {most_left:g} on any one node"
        else:
            continue
        lacks.append(f"lacks {amount:g} {name}: {state}")
    together = " and ".join(f"{amount:g} {name}" for name, amount in demand.items())
    return "; and ".join(lacks) or f"lacks a node that has {together} free together"

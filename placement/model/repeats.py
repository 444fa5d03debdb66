"""How often each node runs in one step."""

import math
from collections.abc import Mapping, Sequence

from graphspan._bfloat16 import kind_of
from graphspan.graph.node import Node, Ref
from graphspan.graph.types.spec import Spec
from graphspan.ops.control.control_flow import LoopCond, While, loop_updates

_ASSUMED_ITERATIONS = 10
# For each comparison, the operand that must stay the smaller one, and whether it may be equal.
_COMPARISONS = {"less": (0, 0), "less_equal": (0, 1), "greater": (1, 0), "greater_equal": (1, 1)}
_STEPS = {"add": 1, "subtract": -1}


def repeats(nodes: Sequence[Node], specs: Mapping[Ref, Spec]) -> dict[int, float]:
    """By node id. Each region of a branch counts half, and a loop as its counter says."""
    by_id = {node.id: node for node in nodes}
    loops = _Loops(by_id, specs)
    iterations = {
        node.region[0]: loops.iterations(node.inputs[0])
        for node in nodes
        if isinstance(node.op, LoopCond) and node.region is not None
    }
    counts: dict[int, float] = {}
    for node in nodes:
        count, region = 1.0, node.region
        while region is not None:
            owner = by_id[region[0]]
            known = iterations.get(owner.id) if isinstance(owner.op, While) else 0.5
            count *= _ASSUMED_ITERATIONS if known is None else known
            region = owner.region
        counts[node.id] = count
    return counts


class _Loops:
    def __init__(self, by_id: Mapping[int, Node], specs: Mapping[Ref, Spec]) -> None:
        self._by_id = by_id
        self._specs = specs
        self._updates = loop_updates(by_id.values())

    def iterations(self, predicate: Ref) -> float | None:
        """The least that any counter of the predicate allows, if it has one."""
        counts = []
        pending = [predicate]
        while pending:
            node = self._source(pending.pop())
            if node.op.kernel_ufunc == "logical_and":
                pending += node.inputs
            elif node.op.kernel_ufunc in _COMPARISONS:
                smaller, equal = _COMPARISONS[node.op.kernel_ufunc]
                low, high = (self._line(node.inputs[i]) for i in (smaller, 1 - smaller))
                if low and high and low[1] > high[1]:
                    steps = (high[0] - low[0]) / (low[1] - high[1])
                    counts.append(max(math.floor(steps) + 1 if equal else math.ceil(steps), 1))
        return min(counts, default=None)

    def _line(self, ref: Ref) -> tuple[float, float] | None:
        """A scalar's first value, and what each iteration adds."""
        if (value := self._number(ref)) is not None:
            return value, 0
        variable = self._source(ref)
        if variable.id not in self._updates:
            return None
        start = self._number(variable.inputs[0])
        update = self._source(self._updates[variable.id].inputs[0])
        if start is not None and update is variable:
            return start, 0
        if start is None or update.op.kernel_ufunc not in _STEPS or not update.op.is_pure:
            return None
        sign = _STEPS[update.op.kernel_ufunc]
        for own, other in [update.inputs, update.inputs[::-1]] if sign > 0 else [update.inputs]:
            if self._source(own) is variable and (step := self._number(other)) is not None:
                return start, sign * step
        return None

    def _source(self, ref: Ref) -> Node:
        node = self._by_id[ref[0]]
        while node.op.is_identity:
            node = self._by_id[node.inputs[0][0]]
        return node

    def _number(self, ref: Ref) -> float | None:
        value = self._specs[ref].value
        if value is None or value.size != 1 or kind_of(value.dtype) not in "iuf":
            return None
        return float(value.item()) if abs(value.item()) < 2**63 else None

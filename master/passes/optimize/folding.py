"""Computing once, on the master, what depends on constants alone."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphspan.graph.inference import evaluate
from graphspan.graph.node import Node, Ref
from graphspan.graph.types import dtypes
from graphspan.master.passes.optimize.draft import Draft, fetched_ids, is_at_hand
from graphspan.ops.base.core import Const

# All results for one step may add up to this many bytes, and all kernels may touch as many
# elements; or to four of the largest constants allowed, if that is more.
_BUDGET = 32 << 20


def fold_constants(nodes: Sequence[Node], max_bytes: int, new_ids: Iterator[int]) -> list[Node]:
    """Replace each pure node whose inputs are constants on its own device by its result.

    A node is left to run if its kernel fails, if a result is larger than `max_bytes`, or if it does
    not fit into what is left of the budget.
    """
    if not any(type(node.op) is Const for node in nodes):
        return list(nodes)
    draft, evaluator, fetched = Draft(nodes), _Evaluator(max_bytes), fetched_ids(nodes)
    moved: dict[Ref, Ref] = {}  # The second and later outputs of folded nodes.
    for node in nodes:
        if moved and not moved.keys().isdisjoint(node.inputs):
            inputs = tuple(moved.get(ref, ref) for ref in node.inputs)
            node = draft.nodes[node.id] = node._replace(inputs=inputs)
        arrays = _constant_inputs(node, draft)
        if arrays is None or (len(node.outputs) > 1 and node.id in fetched):
            continue
        results = evaluator.evaluate(node, arrays)
        if not results:
            continue
        folded = draft.replace(node._replace(outputs=node.outputs[:1]), Const(results[0]))
        for index, value in enumerate(results[1:], start=1):
            extra = folded._replace(
                id=next(new_ids),
                name=f"{node.name}/_output_{index}",
                op=Const(value),
                outputs=(node.outputs[index],),
            )
            draft.add_after(folded, extra)
            moved[node.id, index] = extra.id, 0
    return draft.finish()


def _constant_inputs(node: Node, draft: Draft) -> list[NDArray[Any]] | None:
    """The values of the inputs, if the node is one to fold."""
    arrays = []
    for source_id, _ in node.inputs:
        source = draft.nodes[source_id]
        if type(source.op) is not Const or not is_at_hand(source, node):
            return None
        arrays.append(source.op.value)
    return arrays if arrays and node.outputs and node.op.is_pure else None


class _Evaluator:
    """Runs kernels within the limits."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._bytes_left = self._work_left = max(_BUDGET, 4 * max_bytes)

    def evaluate(self, node: Node, inputs: list[NDArray[Any]]) -> list[NDArray[Any]]:
        """Return the outputs as read-only arrays, or none if the node is to run in the step."""
        # Nothing tells beforehand how long strings will be.
        if any(spec.dtype is dtypes.string for spec in node.outputs):
            return []
        if not self._fit([spec.nbytes or 0 for spec in node.outputs]):
            return []
        try:
            # Static shapes may be unknown or wrong, but this goes by the arrays.
            work = 0 if node.op.constant_time else max(node.op.work(*inputs), 0)
        except Exception:
            return []  # If the node is reached, it fails there, as an error of the step.
        if work > self._work_left:
            return []
        self._work_left -= work
        if (result := evaluate(node.op, inputs)) is None:
            return []
        values = [result] if len(node.outputs) == 1 else result
        if not self._fit([value.nbytes for value in values]):
            return []
        arrays = [np.asarray(value, order="C") for value in values]
        for array in arrays:
            array.flags.writeable = False
            self._bytes_left -= array.nbytes
        return arrays

    def _fit(self, sizes: list[int]) -> bool:
        return max(sizes) <= self._max_bytes and sum(sizes) <= self._bytes_left

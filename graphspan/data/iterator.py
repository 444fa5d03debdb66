"""Iterators: the graph's handles on a pipeline's position, which a worker keeps for a session."""

import contextlib
from typing import Any

from graphspan.data.stages import StageNode, within
from graphspan.data.structure import ElementType, HasElements
from graphspan.graph import nest
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.walks import upstream
from graphspan.ops.base.core import Placeholder
from graphspan.ops.control.ancestry import prerequisites
from graphspan.ops.io.iterators import (
    ExportDataset,
    ExportVariable,
    GetNext,
    IteratorOp,
    MakeIterator,
)


class Iterator(HasElements):
    """A position in a dataset. Each session has its own, on the task that runs the pipeline.

    `make_one_shot_iterator` and `make_initializable_iterator` make these.
    """

    def __init__(self, last: StageNode, element: ElementType, *, one_shot: bool) -> None:
        self._element = element
        graph = last.node.graph
        outside = graph.control_dependencies(None) if one_shot else contextlib.nullcontext()
        with outside, graph.name_scope("Iterator"):
            with graph.control_dependencies(None):
                self._node = graph._add(IteratorOp(), [])
            self._node.device = within(self._node.device, last.device)
            start = _start(last, self._node, one_shot)
        self._handle = (start if one_shot else self._node).outputs[0]
        self._initializer = None if one_shot else start

    @property
    def initializer(self) -> Operation:
        """Starts, or starts again, with the current values of the tensors that the dataset uses."""
        if self._initializer is None:
            raise ValueError(
                "a one-shot iterator has no initializer; use make_initializable_iterator"
            )
        return self._initializer

    def get_next(self, name: str | None = None) -> Any:
        """The next element: tensors in its structure. Each step that needs one takes an element.

        After the last, such a step raises OutOfRangeError.
        """
        structure, dtypes, shapes = self._element
        op = GetNext(dtypes, shapes)
        node = self._node.graph._add(op, [self._handle], name, beside=[self._node])
        return nest.pack_as(structure, node.outputs)


def _start(last: StageNode, iterator: Operation | None, once: bool) -> Operation:
    """Add the node that starts a pipeline, after those for all that it imports.

    Without an `iterator`, the pipeline is exported.
    """
    graph = last.node.graph
    stages = list(upstream([last], lambda stage: stage.sources))
    captured = list(dict.fromkeys(t for s in stages for t, literal in s.arguments if not literal))
    variables = list(dict.fromkeys(variable for stage in stages for variable in stage.variables))
    if once:
        _check_self_contained([*captured, *variables])
        captured = []
    tickets = {s.node._id: _start(s.copy_of, None, once) for s in stages if s.copy_of is not None}
    for variable in variables:
        tickets[variable.op._id] = graph._add(ExportVariable(), [variable], beside=[variable.op])
    fields = last.node._id, tuple(tensor._ref for tensor in captured), tuple(tickets), once
    inputs = [*captured, *(node.outputs[0] for node in tickets.values())]
    if iterator is not None:
        return graph._add(MakeIterator(*fields), [*iterator.outputs, *inputs], beside=[iterator])
    with graph._scopes.set(devices=(last.device,), colocate=()):
        return graph._add(ExportDataset(*fields), inputs)


def _check_self_contained(tensors: list[Tensor]) -> None:
    """A one-shot pipeline computes these itself, outside any step."""
    for node in upstream((tensor.op for tensor in tensors), prerequisites):
        if node._op.stateful or isinstance(node._op, Placeholder):
            raise ValueError(
                f"a one-shot iterator cannot depend on {node.type} {node.name!r}, "
                "whose value belongs to a step; use make_initializable_iterator"
            )

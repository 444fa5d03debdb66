"""Iterators: the graph's handles on a pipeline's position, which a worker keeps for a session."""

import contextlib
from typing import Any

from graphspan.data import structure
from graphspan.data.stages import StageNode, add_copy, within
from graphspan.data.structure import ElementType, HasElements
from graphspan.graph import nest
from graphspan.graph.defaults import get_default_graph, name_scope
from graphspan.graph.device_spec import merge_device_names
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.user_code import warn
from graphspan.graph.walks import upstream
from graphspan.ops.base.core import Placeholder, convert_to_tensor, emit
from graphspan.ops.control.ancestry import prerequisites
from graphspan.ops.io.iterators import (
    ExportDataset,
    ExportVariable,
    FromStringHandle,
    GetNext,
    IteratorOp,
    MakeIterator,
    ToStringHandle,
)

_NO_INITIALIZER = "a one-shot iterator has no initializer; use make_initializable_iterator"


class Iterator(HasElements):
    """A position in a dataset. Each session has its own, on the task that runs the pipeline.

    `make_one_shot_iterator`, `make_initializable_iterator` and the static methods make these.
    """

    def __init__(
        self, last: StageNode | Operation, element: ElementType, *, one_shot: bool
    ) -> None:
        """`last` ends the dataset. An iterator that has none is given the node that names it."""
        self._element = element
        self._one_shot = one_shot
        self._declared = isinstance(last, Operation)
        self._initializer: Operation | None = None
        if isinstance(last, Operation):
            self._node, self._handle = last, last.outputs[0]
            return
        graph = last.node.graph
        outside = graph.control_dependencies(None) if one_shot else contextlib.nullcontext()
        with outside, graph.name_scope("Iterator"):
            with graph.control_dependencies(None):
                self._node = graph._add(IteratorOp(), [])
            self._node.device = within(self._node.device, last.device)
            start = _start(last, self._node, one_shot)
        self._handle = (start if one_shot else self._node).outputs[0]
        self._initializer = None if one_shot else start

    @staticmethod
    def from_structure(
        output_types: Any,
        output_shapes: Any = None,
        shared_name: str | None = None,
        output_classes: Any = None,
    ) -> "Iterator":
        """An iterator for any dataset with such elements. `make_initializer` gives it one.

        Without `output_shapes`, any shapes will do. Each session has its own position, so a
        `shared_name` only warns.
        """
        element = _declared(output_types, output_shapes, output_classes)
        if shared_name:
            warn("shared_name has no effect: each session has its own position in a dataset")
        graph = get_default_graph()
        with graph.control_dependencies(None), graph.name_scope("Iterator"):
            return Iterator(graph._add(IteratorOp(), []), element, one_shot=False)

    @staticmethod
    def from_string_handle(
        string_handle: Any, output_types: Any, output_shapes: Any = None, output_classes: Any = None
    ) -> "Iterator":
        """An iterator that reads, in each step, from the one that `string_handle` names.

        That is usually a placeholder, fed with the fetched `string_handle()` of an iterator on the
        same task as this one.
        """
        element = _declared(output_types, output_shapes, output_classes)
        with name_scope(None, "IteratorFromStringHandle", [string_handle]) as scope:
            handle = convert_to_tensor(string_handle, dtypes.string, "string_handle")
            return Iterator(
                emit(FromStringHandle(), handle, name=scope).op, element, one_shot=False
            )

    @property
    def initializer(self) -> Operation:
        """Starts, or starts again, with the current values of the tensors that the dataset uses."""
        if self._one_shot:
            raise ValueError(_NO_INITIALIZER)
        if self._initializer is None:
            raise ValueError("this iterator has no dataset of its own; use make_initializer")
        return self._initializer

    def make_initializer(self, dataset: Any, name: str | None = None) -> Operation:
        """An operation that starts the iterator at the beginning of `dataset`.

        A dataset that asks for another device runs there, and its elements are copied. Raises
        ValueError if they are nested differently, and TypeError if a dtype or shape does not fit.
        """
        last = getattr(dataset, "_stage", None)
        if not isinstance(last, StageNode):
            raise TypeError(f"dataset must be a Dataset; got {dataset!r}")
        if self._one_shot:
            raise ValueError(_NO_INITIALIZER)
        dataset._element.check_fits(self._element)
        if not self._declared:  # Its `get_next` would not check what only a step can tell.
            dataset._element.check_as_exact(self._element)
        graph, own = self._node.graph, self._node.device
        graph._check_member(last.node)
        with graph.as_default(), graph.name_scope(name or "make_initializer") as scope:
            if merge_device_names(own, last.device) != own:
                with graph._scopes.set(devices=(), colocate=()):
                    last = add_copy(last, "", own)
            return _start(last, self._node, False, scope)

    def string_handle(self, name: str | None = None) -> Tensor:
        """A string whose value, in this session, names the iterator for `from_string_handle`."""
        graph = self._node.graph
        name = name or "IteratorToStringHandle"
        return graph._add(ToStringHandle(), [self._handle], name, beside=[self._node]).outputs[0]

    def get_next(self, name: str | None = None) -> Any:
        """The next element: tensors in its structure. Each step that needs one takes an element.

        After the last, such a step raises OutOfRangeError.
        """
        outline, types, shapes = self._element
        op = GetNext(types, shapes, self._declared)
        node = self._node.graph._add(op, [self._handle], name, beside=[self._node])
        return nest.pack_as(outline, node.outputs)


def _declared(types: Any, shapes: Any, classes: Any) -> ElementType:
    if any(own not in (None, Tensor) for own in nest.flatten(classes)):
        raise TypeError(f"output_classes can hold only Tensor; got {classes!r}")
    return structure.from_types(types, shapes)


def _start(last: StageNode, iterator: Operation, once: bool, name: str | None = None) -> Operation:
    """Add the node that starts a pipeline, after those that export what it copies."""
    graph = last.node.graph
    stages = upstream([last], lambda stage: [stage.copy_of] if stage.copy_of else stage.sources)
    exports: dict[StageNode, Operation] = {}
    for copy in sorted(stages, key=lambda stage: stage.node._id):
        if (source := copy.copy_of) is not None:
            fields, inputs = _imports(source, exports, once)
            with graph._scopes.set(devices=(source.device,), colocate=()):
                exports[copy] = graph._add(ExportDataset(*fields), inputs)
    fields, inputs = _imports(last, exports, once)
    return graph._add(MakeIterator(*fields), [*iterator.outputs, *inputs], name, beside=[iterator])


def _imports(
    last: StageNode, exports: dict[StageNode, Operation], once: bool
) -> tuple[tuple[Any, ...], list[Tensor]]:
    """The fields and the inputs of the `StartPipeline` for the stages on one device."""
    graph = last.node.graph
    stages = list(upstream([last], lambda stage: stage.sources))
    captured = list(dict.fromkeys(t for s in stages for t, literal in s.arguments if not literal))
    variables = list(dict.fromkeys(variable for stage in stages for variable in stage.variables))
    if once:
        _check_self_contained([*captured, *variables])
        captured = []
    tickets = {s.node._id: exports[s] for s in stages if s.copy_of is not None}
    for variable in variables:
        tickets[variable.op._id] = graph._add(ExportVariable(), [variable], beside=[variable.op])
    fields = last.node._id, tuple(tensor._ref for tensor in captured), tuple(tickets), once
    return fields, [*captured, *(node.outputs[0] for node in tickets.values())]


def _check_self_contained(tensors: list[Tensor]) -> None:
    """A one-shot pipeline computes these itself, outside any step."""
    for node in upstream((tensor.op for tensor in tensors), prerequisites):
        if node._op.stateful or isinstance(node._op, Placeholder):
            raise ValueError(
                f"a one-shot iterator cannot depend on {node.type} {node.name!r}, "
                "whose value belongs to a step; use make_initializable_iterator"
            )

"""A step as the algorithms see it: units with times, tensors with sizes, and weights."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

from graphspan.graph.node import Node, Ref
from graphspan.graph.types import dtypes
from graphspan.ops.base.core import Const
from graphspan.ops.control.control_flow import (
    RESULTS,
    Exit,
    If,
    LoopCond,
    LoopVariable,
    While,
    loop_updates,
)
from graphspan.ops.io.checkpoints import RestoreShard
from graphspan.ops.state.variable_ops import Assign, ReadVariable, VariablePart
from graphspan.placement.model.hardware import Hardware
from graphspan.placement.model.repeats import repeats
from graphspan.placement.model.shapes import Shapes
from graphspan.placement.model.stacks import stacks_of
from graphspan.placement.model.timing import Measured, node_times
from graphspan.protocol.partition import Feed, Fetch, LargeConst

FED = -1  # In place of a tensor's producer.
_CONTROL = -1  # In place of an output's index.


class Weight(NamedTuple):
    """A variable or a constant. One memory holds it once, however many units use it."""

    key: Hashable
    name: str
    nbytes: int


class Value(NamedTuple):
    """A tensor, or with no bytes a control edge."""

    name: str
    producer: int
    nbytes: int
    # With every dynamic dimension at its bound.
    max_bytes: int
    # How often it is made in one step.
    repeats: float = 1.0
    narrowable: bool = False


class WorkUnit(NamedTuple):
    """A node that runs on one device. `inputs` and `outputs` are indices of values."""

    name: str
    # On each of the hardware's kinds, over all its repeats.
    seconds: tuple[float, ...]
    inputs: tuple[int, ...] = ()
    outputs: tuple[int, ...] = ()
    weights: tuple[Weight, ...] = ()
    # Its outputs take no memory: they show this value, or with FED a weight.
    view_of: int | None = None
    in_place: bool = False
    updates: bool = False
    # It only hands on weights or feeds, so it belongs wherever they are needed.
    source: bool = False
    # The value that it gives a variable as its first.
    stores: int | None = None


class Work:
    """Units in a topological order. A branch or loop is laid flat, with its times multiplied."""

    def __init__(
        self, units: Sequence[WorkUnit], values: Sequence[Value], fetched: Collection[int] = ()
    ) -> None:
        self.units = units
        self.values = values
        self.fetched = frozenset(fetched)
        self.users: list[list[int]] = [[] for _ in values]
        for index, unit in enumerate(units):
            for value in unit.inputs:
                self.users[value].append(index)
        self.producers = [value.producer for value in values]
        self.fed_bytes = sum(value.nbytes for value in values if value.producer == FED)
        self.fetched_bytes = sum(values[value].nbytes for value in self.fetched)


class Described(NamedTuple):
    """`nodes` has the node of each unit."""

    work: Work
    nodes: list[Node]
    measured: bool


def is_copied(node: Node) -> bool:
    """Whether the node has no device of its own, and goes to whoever uses it."""
    if node.op.is_constant:
        return not node.device and not node.controls
    return isinstance(node.op, Feed)


def initial_constants(nodes: Sequence[Node]) -> set[int]:
    """The ids of the constants that are only initial values. They become their variables."""
    used = {
        source
        for node in nodes
        if not (isinstance(node.op, Assign) and node.op.initializes)
        for source, _ in node.inputs
    }
    return {node.id for node in nodes if node.op.is_constant} - used


def describe(
    nodes: Sequence[Node],
    usual: Shapes,
    largest: Shapes,
    hardware: Hardware,
    measured: Measured,
    setup: Collection[int] = (),
) -> Described:
    """`nodes` are pruned and have their reads. Those in `setup` take memory, but no time."""
    by_id = {node.id: node for node in nodes}
    counts = repeats(nodes, usual.specs) | dict.fromkeys(setup, 0.0)
    own = [n for n in nodes if not is_copied(n) and not isinstance(n.op, If | While | Fetch)]
    views = {node.id for node in own if _is_view(node, by_id)}
    stacks, saved_bytes = stacks_of(own, counts, largest)
    # Whatever carries a stack shows the empty one, which stands for all that is pushed.
    views |= {node for node, _ in stacks.keys() - saved_bytes.keys()}
    views -= {n.id for n in own if isinstance(n.op, Exit) and _has_grown(n, largest)}
    times = node_times(own, usual.specs, counts, views, hardware, measured)
    unit_of = {node.id: index for index, node in enumerate(own)}
    values: list[Value] = []
    value_of: dict[Ref, int] = {}
    outputs: list[list[int]] = [[] for _ in own]

    def value(ref: Ref) -> int:
        if ref not in value_of:
            node = by_id[ref[0]]
            producer = unit_of.get(node.id, FED)
            value_of[ref] = len(values)
            if producer != FED:
                outputs[producer].append(len(values))
            if ref[1] == _CONTROL:
                values.append(Value(node.name, producer, 0, 0, counts[node.id]))
            else:
                nbytes = usual.nbytes(ref)
                narrowable = node.outputs[ref[1]].dtype is dtypes.float32 and not node.exact
                most = max(nbytes, largest.nbytes(ref), saved_bytes.get(ref, 0))
                values.append(Value(node.name, producer, nbytes, most, counts[node.id], narrowable))
        return value_of[ref]

    waits, initial = _Waits(nodes), initial_constants(nodes)
    units: list[WorkUnit] = []
    constant: set[int] = {node.id for node in nodes if isinstance(node.op, Const)}
    for node in own:
        op = node.op
        stays = op.is_variable or (op.is_constant and node.id not in initial)
        weights = [_weight(node, largest)] if stays else []
        view_of = FED if weights or node.id in views or op.updates_variables else None
        inputs = []
        for position, ref in enumerate(node.inputs[op.variable_inputs :]):
            source = by_id[ref[0]]
            if source.id in unit_of or isinstance(source.op, Feed):
                inputs.append(value(ref))
                if node.id in views and not position and not op.variable_inputs:
                    view_of = inputs[0]
            elif source.id not in initial:
                weights.append(_weight(source, largest))
        stores = inputs[0] if inputs and _gives_first_value(node, by_id) else None
        earlier = [c for c in waits.of(node) if c in unit_of and unit_of[c] < len(units)]
        inputs += [value((control, _CONTROL)) for control in earlier]
        for index in range(len(node.outputs)):
            value((node.id, index))
        if node.inputs and op.is_pure and all(ref[0] in constant for ref in node.inputs):
            constant.add(node.id)  # The optimiser folds it.
        idle = op.constant_time or view_of is not None or node.id in constant
        makers = (values[index].producer for index in inputs)
        hands_on = idle and not op.updates_variables
        hands_on = hands_on and all(maker == FED or units[maker].source for maker in makers)
        units.append(
            WorkUnit(
                node.name,
                times.seconds[node.id],
                tuple(dict.fromkeys(inputs)),
                (),
                tuple(weights),
                view_of,
                op.in_place or isinstance(op, LoopVariable),  # It takes over its first value.
                op.updates_variables,
                hands_on or not counts[node.id],
                stores,
            )
        )
    results = [n.inputs[0] for n in nodes if isinstance(n.op, Fetch) and n.inputs[0][0] in unit_of]
    fetched = list(map(value, results))
    units = [unit._replace(outputs=tuple(made)) for unit, made in zip(units, outputs, strict=True)]
    return Described(Work(units, values, fetched), own, times.measured)


def _gives_first_value(node: Node, by_id: Mapping[int, Node]) -> bool:
    """A restored part is taken to be one: there is seldom room for two, and its task checks."""
    if not isinstance(node.op, Assign):
        return False
    variable, value = (by_id[source].op for source, _ in node.inputs)
    restores_part = isinstance(variable, VariablePart) and isinstance(value, RestoreShard)
    return node.op.initializes or restores_part


def _has_grown(node: Node, shapes: Shapes) -> bool:
    return shapes.nbytes((node.id, 0)) > shapes.nbytes(node.inputs[0])


class _Waits:
    """Control edges, with those that a branch or loop implies.

    A schedule also keeps the user's order where that is likely to matter: among the nodes that may
    wait for each other, such as a barrier's, and between a read and a later update.
    """

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._predicates: dict[int, int] = {}
        self._updates = loop_updates(nodes)
        self._implied: dict[int, list[int]] = {}
        reads: dict[int, list[int]] = {}
        waiting: list[int] = []
        for node in nodes:
            held = [source for source, _ in node.inputs[: node.op.variable_inputs]]
            if node.op.updates_variables:
                self._implied[node.id] = [read for own in held for read in reads.pop(own, ())]
            elif isinstance(node.op, ReadVariable):
                reads.setdefault(held[0], []).append(node.id)
            elif node.op.steps_awaited:
                self._implied[node.id], waiting = waiting, [node.id]
            elif isinstance(node.op, If):
                self._predicates[node.id] = node.inputs[0][0]
            elif isinstance(node.op, LoopCond) and node.region is not None:
                self._predicates[node.region[0]] = node.id

    def of(self, node: Node) -> list[int]:
        earlier = [*node.controls, *self._implied.get(node.id, ())]
        if node.region is not None and node.region[0] in self._predicates:
            earlier.append(self._predicates[node.region[0]])
        if isinstance(node.op, Exit) and node.inputs[0][0] in self._updates:
            earlier.append(self._updates[node.inputs[0][0]].id)
        return earlier


def _is_view(node: Node, by_id: Mapping[int, Node]) -> bool:
    """Whether its outputs are its first input's memory."""
    if isinstance(node.op, RESULTS):
        return True
    return bool(node.inputs) and node.op.is_view_of(by_id[node.inputs[0][0]].op)


def _weight(node: Node, shapes: Shapes) -> Weight:
    key: Hashable = node.name
    if isinstance(node.op, LargeConst):
        key = node.op.digest
    return Weight(key, node.name, shapes.nbytes((node.id, 0)))

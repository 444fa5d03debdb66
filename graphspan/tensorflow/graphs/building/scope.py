"""Converting the nodes of one graph, function or loop body, in order."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from graphspan._wording import clipped, counted
from graphspan.graph.defaults import control_dependencies, get_default_graph, name_scope
from graphspan.graph.tensor import Operation, Tensor
from graphspan.onnx.open_shapes import for_any_shape
from graphspan.onnx.scope import blame, learn_value, node_name
from graphspan.onnx.values import map_tensors
from graphspan.ops.array.shapes import ensure_shape
from graphspan.ops.base.core import PlaceholderWithDefault, constant, identity, no_op
from graphspan.tensorflow.graphs.building.branches import (
    Branches,
    Condition,
    Predicate,
    joint,
    merged,
    sides_of,
)
from graphspan.tensorflow.graphs.converting import CONVERTERS, Call
from graphspan.tensorflow.graphs.reading.faults import MAX_NODES, Fault
from graphspan.tensorflow.graphs.reading.frames import PASS
from graphspan.tensorflow.graphs.reading.functions import Function, Library
from graphspan.tensorflow.graphs.reading.nodes import MERGES, SWITCHES, Node, Ref
from graphspan.tensorflow.graphs.reading.tensors import shape_of
from graphspan.tensorflow.graphs.values import Effects, Resource, is_variable, tensors_in


@dataclasses.dataclass
class Model:
    """What all scopes of one import share."""

    library: Library
    device_for: Callable[[str], str]
    # Whether any node changes a variable. If none does, nothing need wait for a read.
    has_updates: bool
    # Converters for single nodes, such as the variables, in place of those for their ops.
    overrides: dict[str, Callable[..., Any]] = dataclasses.field(default_factory=dict)
    # By container and shared name.
    variables: dict[tuple[str, str], Tensor] = dataclasses.field(default_factory=dict)
    nodes_built: int = 0


class _Built(NamedTuple):
    """A node. The users of an output that it only hands on have to wait for `done` themselves."""

    outputs: Sequence[Any]
    done: tuple[Operation, ...] = ()
    condition: Condition = ()
    handed_on: Sequence[bool] = ()
    predicate: Predicate | None = None  # Of a Switch.


class Scope:
    """The values of the nodes built so far. A trial builds in a graph that is thrown away."""

    def __init__(self, model: Model, is_trial: bool = False, is_top: bool = False) -> None:
        self.model = model
        self.is_trial = is_trial
        # The name in the graph for each name in the file.
        self.names: dict[str, str] = {}
        self._is_top = is_top
        self._built: dict[str, _Built] = {}

    def define(self, names: Iterable[str], values: Iterable[Any]) -> None:
        """Give values to the arguments of a function or loop."""
        self._built |= {n: _Built([value]) for n, value in zip(names, values, strict=True)}

    def claim_names(self, names: Iterable[str]) -> None:
        """Set aside a name in the current name scope for each: its own, if that is free."""
        graph, taken = get_default_graph(), []
        prefix = f"{graph.get_name_scope()}/".lstrip("/")
        for name in names:
            if (full := prefix + node_name(name)) in graph._by_name or node_name(name) != name:
                taken.append(name)
            else:
                self.names[name] = graph._node_name(f"{full}/")
        self.names |= {name: graph.unique_name(node_name(name)) for name in taken}

    def call(self, name: str, arguments: Sequence[Any], is_trial: bool = False) -> Effects:
        """Build a function's nodes."""
        function: Function = self.model.library[name]
        if len(arguments) != len(function.arguments):
            takes = counted(len(function.arguments), "argument")
            raise ValueError(f"the function {clipped(name)!r} takes {takes}, not {len(arguments)}")
        inner = Scope(self.model, self.is_trial or is_trial)
        inner.define(function.arguments, arguments)
        inner.claim_names(node.name for node in function.body)
        inner.run(function.body)
        return inner.results(function.results, function.effects)

    def results(self, refs: Sequence[Ref], effects: Sequence[str] = ()) -> Effects:
        """These outputs, and what else has to be done by then."""
        values, waits, conditions = self._gather(refs, effects)
        if any(conditions):
            raise ValueError("a result comes from one side of a Switch, and has no Merge")
        return Effects(values, waits)

    def value(self, ref: Ref) -> Any:
        """One output, or None if there is none such outside the loops."""
        outputs = self.outputs(ref.node)
        return outputs[ref.output] if ref.output < len(outputs) else None

    def outputs(self, name: str) -> Sequence[Any]:
        """Those of a node outside the loops."""
        return self._built[name].outputs if name in self._built else ()

    def is_conditional(self, name: str) -> bool:
        """Whether the node runs only on one side of a Switch."""
        built = self._built[name]
        return bool(built.condition) or built.predicate is not None

    def run(self, nodes: Iterable[Node]) -> None:
        """Convert nodes that are in order."""
        branches = Branches()
        for node in nodes:
            self.model.nodes_built += 1
            if self.model.nodes_built > MAX_NODES:
                raise Fault(f"it takes more than {MAX_NODES:,} nodes to build")
            with blame(node.label):
                self._built[node.name] = self._run_node(node, branches)

    def _gather(
        self, refs: Sequence[Ref], controls: Sequence[str]
    ) -> tuple[list[Any], list[Operation], list[Condition]]:
        """The values of some inputs, what their user must wait for, and the conditions of all."""
        waits: list[Operation] = []
        values, conditions = [], []
        for name, output in (*refs, *((name, None) for name in controls)):
            built = self._built.get(name)
            if built is None or (output is not None and output >= len(built.outputs)):
                missing = name if output is None else f"{name}:{output}"
                raise Fault(f"it uses {clipped(missing)!r}, which is not defined at that point")
            if output is None or (built.handed_on and built.handed_on[output]):
                waits += built.done
            if output is not None:
                values.append(built.outputs[output])
            side = () if built.predicate is None or output is None else ((built.predicate, output),)
            conditions.append((*built.condition, *side))
        return values, list(dict.fromkeys(waits)), conditions

    def _run_node(self, node: Node, branches: Branches) -> _Built:
        if node.op in MERGES:
            return self._merge(node, branches)
        if node.op == "ControlTrigger":  # It orders the uses of stacks, which are now lists.
            return _Built([])
        inputs, waits, conditions = self._gather(node.inputs, node.controls)
        condition = joint(conditions)
        if node.op in SWITCHES:
            if not isinstance(inputs[1], Tensor):
                raise ValueError("its predicate is not a tensor")
            predicate = Predicate(node.inputs[1], inputs[1])
            return _Built(inputs[:1] * 2, tuple(waits), condition, [True] * 2, predicate)
        if node.op == PASS:
            return _Built(inputs, tuple(waits), condition, [True] * len(inputs))
        if node.op == "NoOp" and not self._is_top and len(waits) < 2:
            return _Built([], tuple(waits), condition)
        graph = get_default_graph()
        with branches.under(condition, [*inputs, *waits]), self._name_scope(node):
            inputs = [branches.reach(_read_late(value) if waits else value) for value in inputs]
            waits = [branches.reach(operation) for operation in waits]
            start = graph.version
            with control_dependencies(waits), graph.device(self.model.device_for(node.device)):
                result = self._convert(node, inputs)
                return self._finish(node, result, start, waits)._replace(condition=condition)

    def _name_scope(self, node: Node) -> Any:
        return name_scope(f"{self.names[node.name]}/" if node.name in self.names else "while")

    def _convert(self, node: Node, inputs: list[Any]) -> Effects:
        call = Call(node, self)
        if self._is_top and node.name in self.model.overrides:
            return _as_effects(self.model.overrides[node.name](call, *inputs))
        if node.op in self.model.library:
            return self.call(node.op, inputs)
        converter = CONVERTERS[node.op]
        if converter.any_values:
            return _as_effects(converter.function(call, *inputs))
        if not all(isinstance(value, Tensor) for value in inputs):
            raise ValueError("it takes only plain tensors, and no resource or list")

        def convert(values: list[Any]) -> list[Any]:
            return list(_as_effects(converter.function(call, *values)).outputs)

        return Effects(for_any_shape(convert, inputs), ())

    def _finish(self, node: Node, result: Effects, start: int, waits: list[Operation]) -> _Built:
        """Make the outputs new nodes that come after the node's effects, and name them."""
        graph, effects = get_default_graph(), list(result.operations)
        for operation in graph._nodes[start:]:
            if not isinstance(operation._op, PlaceholderWithDefault):
                learn_value(operation)
        handed_on = [is_variable(x) or isinstance(x, Resource) for x in result.outputs]
        declared = node.attr["_output_shapes"].list.shape if "_output_shapes" in node.attr else []

        def fresh(x: Tensor) -> Tensor:
            return identity(x) if effects or x.op._id < start else x

        outputs = list(result.outputs)
        with control_dependencies(effects):
            for at, value in enumerate(outputs):
                if not handed_on[at]:
                    value = outputs[at] = map_tensors(fresh, value)
                    if isinstance(value, Tensor) and value.spec.shape is None and declared[at:]:
                        outputs[at] = _of_declared_rank(value, declared[at])
                    handed_on[at] = not tensors_in(value)
        made = [x for x, is_old in zip(outputs, handed_on, strict=True) if not is_old]
        done = list(dict.fromkeys(x.op for x in tensors_in(tuple(made)))) or effects
        if not done and not outputs:
            done = [no_op()]
        if node.name in self.names and not self.is_trial:
            self._name(self.names[node.name], outputs, done, start)
        if node.op in _READS and not self.model.has_updates and not waits:
            done = []
        return _Built(outputs, tuple(done or waits), handed_on=handed_on)

    def _name(self, name: str, outputs: list[Any], done: list[Operation], start: int) -> None:
        """Give the node's name to the node that makes its first output, or that ends it."""
        graph = get_default_graph()
        first = outputs[0] if outputs else None
        if name not in graph._by_name:
            if isinstance(first, Tensor) and not is_variable(first):
                if first.value_index:
                    first = outputs[0] = identity(first)
                graph._rename(first.op, name)
            elif len(done) == 1 and done[0]._id >= start:
                graph._rename(done[0], name)
            elif self._is_top:
                with control_dependencies(done):
                    no_op(f"{name}/")
        for at, value in enumerate(outputs if self._is_top else ()):
            x = value.tensor if isinstance(value, Resource) else value
            if isinstance(x, Tensor) and x.name != f"{name}:{at}":
                graph._aliases[f"{name}:{at}"] = x

    def _merge(self, node: Node, branches: Branches) -> _Built:
        if len(node.inputs) != 2:
            raise ValueError(f"only a Merge of two inputs is supported; it has {len(node.inputs)}")
        inputs = [self._gather([ref], ()) for ref in node.inputs]
        condition, (predicate, side) = sides_of(*(conditions[0] for _, _, conditions in inputs))
        # A control input may lie on one side, and then only that side waits for it.
        for name in node.controls:
            _, controls, [behind] = self._gather((), [name])
            for at, (_, waits, _) in enumerate(inputs):
                waits += [] if (predicate, 1 - (side ^ at)) in behind else controls
        uses = [own for values, waits, _ in inputs for own in (*values, *waits)]
        graph, values, places = get_default_graph(), {}, {}
        with self._name_scope(node):
            for at, ([value], waits, _) in enumerate(inputs):
                with branches.under((*condition, (predicate, side ^ at)), uses):
                    region = graph._scopes.region
                    assert region is not None
                    value = branches.reach(value)
                    with control_dependencies([branches.reach(own) for own in waits]):
                        values[region] = map_tensors(identity, value) if waits else value
                        places[region] = constant(at, name="value_index")
            order = functools.partial(sorted, key=lambda item: item[0].index)
            with branches.under(condition):
                outputs = [merged(dict(order(own.items()))) for own in (values, places)]
        done = [x.op for x in tensors_in(outputs[0])]
        if isinstance(outputs[0], Tensor) and not self.is_trial and node.name in self.names:
            self._name(self.names[node.name], outputs, done, 0)
        return _Built(outputs, tuple(done), condition)


_READS = ("Const", "ReadVariableOp", "ResourceGather", "ResourceGatherNd")


def _as_effects(result: Any) -> Effects:
    if isinstance(result, Effects):
        return result
    if isinstance(result, Operation):
        return Effects([], [result])
    return Effects(list(result) if isinstance(result, list | tuple) else [result], ())


def _read_late(value: Any) -> Any:
    """The variable, for a user of its "read" node that waits for something, such as an update.

    In TensorFlow that node shares the variable's memory, and programs rely on it.
    """
    if not isinstance(value, Tensor) or value.op.type != "Identity" or value.op.control_inputs:
        return value
    [source] = value.op.inputs
    return source if is_variable(source) and value.op.name == f"{source.op.name}/read" else value


def _of_declared_rank(x: Tensor, declared: Any) -> Tensor:
    """Lengths go stale when a graph is edited, so only the rank is taken, and steps check it."""
    shape = shape_of(declared)
    return x if shape is None else ensure_shape(x, [None] * len(shape))

"""Compiling a partition to a Python generator.

The generator yields a transfer's key when it has to wait for that tensor. It yields None when it
must not go on where it is: its step is dead, its time is up, or large work is ahead and it is on
the event loop. `worker.run` drives it.
"""

import collections
import itertools
import sys
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from graphspan.graph.node import Node, Ref, RegionId
from graphspan.graph.op import Kernel
from graphspan.graph.region import BODY, CONDITION, ELSE, THEN
from graphspan.graph.types.spec import Spec
from graphspan.ops.base.core import Const, NoOp, PassThrough
from graphspan.ops.control import control_flow
from graphspan.ops.state.variable_ops import ReadVariable, VariableOp
from graphspan.protocol.partition import Feed, Fetch, LargeConst, Partition, Recv, Send
from graphspan.wire.memory.pool import BufferPool
from graphspan.worker.codegen import transfers
from graphspan.worker.codegen.function import Names, Statement, free_values, render
from graphspan.worker.codegen.kernels import (
    LEAVE_LOOP,
    Hosted,
    NodeContext,
    hosted_statement,
    kernel_statement,
    takes_fresh_array,
)
from graphspan.worker.codegen.source import Source
from graphspan.worker.codegen.transfers import Outlet

if TYPE_CHECKING:
    from graphspan.worker.gpu.device import Gpu

_CHECK_TIME = "if not step.alive or clock() > run.slice_end: yield"
# Only a loop gives up its device's thread: steps that took turns would travel in convoy.
_CHECK_LOOP_TIME = "if not step.alive or (run.on_loop and clock() > run.slice_end): yield"
_STATEMENTS_BETWEEN_CHECKS = 64
_CONTEXT = ("run", "step", "inbox")

# The code for these is part of their branch or loop, or they need none.
_NO_STATEMENT = (
    Const,
    LargeConst,
    VariableOp,
    NoOp,
    control_flow.Merge,
    control_flow.LoopVariable,
    control_flow.Exit,
)


# The ops that `Compiler._survey` notes.
_SURVEYED = (Const, LargeConst, VariableOp, control_flow.Merge, control_flow.Exit, Send, Fetch)
# The ops whose statements the compiler writes itself, in place of a kernel's call.
_BUILT_IN = (PassThrough, Feed, ReadVariable, Recv, Send, control_flow.If, control_flow.While)
_LEAVING = (Send, Fetch)

Instrument = Callable[[Statement, Source], Statement]


class Environment(Protocol):
    """What a partition is bound to when it is compiled."""

    pool: BufferPool

    def context(self, node: Node) -> NodeContext:
        """What the node's kernel is given."""

    def variable(self, node: Node) -> Any:
        """The `Variable` that the node names."""

    def constant(self, digest: bytes) -> Any:
        """An object whose `value` will be the large constant by the time that a step runs."""

    def outlet(self, node: Node) -> Outlet:
        """Where a Send or Fetch node's tensor goes."""

    def hosted(self, node: Node) -> Hosted | None:
        """What runs the node in place of a kernel, if anything does."""

    def gpu(self, device: str) -> "Gpu | None":
        """The GPU of this name; None for a CPU."""


class Program(NamedTuple):
    """A compiled partition. `start` takes the run, its step and the step's inbox."""

    device: str
    start: Callable[..., Generator[Any, None, None]]
    source: Source
    gpu: "Gpu | None" = None


def compile_partition(
    partition: Partition, environment: Environment, instrument: Instrument | None = None
) -> Program:
    """Generate and load the code, with each node's statement passed through `instrument`."""
    compiler = Compiler(partition.nodes, environment, instrument)
    return Program(partition.device, compiler.load(), compiler.source)


class Compiler:
    """For a CPU. The compiler for a GPU overrides the statements that touch tensors."""

    def __init__(
        self, nodes: Sequence[Node], environment: Environment, instrument: Instrument | None
    ) -> None:
        self._instrument = instrument
        self.source = Source(refs=sys.getrefcount, clock=time.perf_counter)
        self._environment = environment
        self._pool = environment.pool
        self._by_id = {node.id: node for node in nodes}
        self._blocks: dict[RegionId | None, list[Node]] = collections.defaultdict(list)
        self._results: dict[int, list[Node]] = collections.defaultdict(list)  # By If or While.
        self._globals: dict[Ref, str] = {}
        self._bound_for_shared_memory: set[Ref] = set()
        self._given_fresh_arrays: set[int] = set()
        for node in nodes:
            self._blocks[node.region].append(node)
            if isinstance(node.op, _SURVEYED):
                self._survey(node)
        self._followed = set().union(*map(transfers.sends_with_more_to_come, self._blocks.values()))

    def load(self) -> Callable[..., Generator[Any, None, None]]:
        """Generate the code, and return the function for the whole partition."""
        name, _ = self.function(self.statements(None, ()), ())
        start: Callable[..., Generator[Any, None, None]] = self.source.load(name)
        return start

    def _survey(self, node: Node) -> None:
        op, refer, environment = node.op, self.source.refer, self._environment
        if isinstance(op, Const):
            self._globals[node.id, 0] = refer("c", op.value)
        elif isinstance(op, LargeConst):
            self._globals[node.id, 0] = f"{refer('c', environment.constant(op.digest))}.value"
        elif isinstance(op, VariableOp):
            self._globals[node.id, 0] = refer("x", environment.variable(node))
        elif isinstance(op, control_flow.Merge | control_flow.Exit):
            self._results[op.owner].append(node)
        elif isinstance(op, _LEAVING) and environment.outlet(node).shares_memory:
            self._bound_for_shared_memory.update(node.inputs)

    def _outlet(self, node: Node) -> Outlet:
        return self._environment.outlet(node)._replace(more=node.id in self._followed)

    def _spec(self, ref: Ref) -> Spec:
        return self._by_id[ref[0]].outputs[ref[1]]

    def statements(self, region: RegionId | None, counters: Sequence[str]) -> list[Statement]:
        """The code of one region, inside loops whose iterations `counters` count."""
        statements = []
        if self._instrument is None:  # An instrument looks at the inputs afterwards.
            pairs = itertools.pairwise(self._blocks[region])
            self._given_fresh_arrays.update(b.id for a, b in pairs if takes_fresh_array(a, b))
        for sent, group in itertools.groupby(self._blocks[region], _sent_tensor):
            if sent is None:
                nodes = (node for node in group if not isinstance(node.op, _NO_STATEMENT))
                statements += [self._statement(node, counters) for node in nodes]
            else:
                exits = [(node, self._outlet(node)) for node in group]
                statements.append(self._send_statement(exits, sent, counters))
        if self._instrument is not None:
            statements = [self._instrument(statement, self.source) for statement in statements]
        checked = []
        for start in range(0, len(statements), _STATEMENTS_BETWEEN_CHECKS):
            checked += [_lines(None, _CHECK_LOOP_TIME)] * bool(start)
            checked += statements[start : start + _STATEMENTS_BETWEEN_CHECKS]
        return checked

    def _statement(self, node: Node, counters: Sequence[str]) -> Statement:
        op, environment = node.op, self._environment
        if (hosted := environment.hosted(node)) is not None:
            return self._hosted_statement(node, hosted)
        if not isinstance(op, _BUILT_IN):
            return self._kernel_statement(node)
        if isinstance(op, PassThrough):
            return _lines(node, "{out} = {0}", inputs=node.inputs)
        if isinstance(op, Feed):
            index = int(op.index)
            return _lines(node, f"{{out}} = step.feeds[{index}]")
        if isinstance(op, ReadVariable):
            lines = "{out} = {0}.try_read()", "if {out} is None:", f"    {LEAVE_LOOP}"
            return _lines(node, *lines, "    {out} = {0}.read()", inputs=node.inputs)
        if isinstance(op, Recv):
            return transfers.recv_statement(node, counters)
        if isinstance(op, Send):
            return transfers.control_send_statement(node, self._outlet(node), counters, self.source)
        if isinstance(op, control_flow.If):
            return self._branch(node, counters)
        return self._loop(node, counters)

    def _send_statement(
        self, exits: Sequence[tuple[Node, Outlet]], sent: Ref, counters: Sequence[str]
    ) -> Statement:
        return transfers.send_statement(exits, self._spec(sent), counters, self.source, self._pool)

    def _hosted_statement(self, node: Node, hosted: Hosted) -> Statement:
        return hosted_statement(node, hosted, self.source)

    def _kernel_statement(self, node: Node) -> Statement:
        specs = [self._spec(ref) for ref in node.inputs]
        shared = (node.id, 0) in self._bound_for_shared_memory
        kernel = self._host_kernel(node, specs)
        fresh = node.id in self._given_fresh_arrays
        return kernel_statement(node, specs, self.source, kernel, self._pool, shared, fresh)

    def _host_kernel(self, node: Node, specs: Sequence[Spec]) -> Kernel:
        return node.op.bind(self._environment.context(node))

    def function(
        self, statements: Sequence[Statement], counters: Sequence[str]
    ) -> tuple[str, list[Ref]]:
        """Define a generator function. Return its name and the outer values that it takes."""
        outer = free_values(statements, self._globals)
        names = {ref: f"a{index}" for index, ref in enumerate(outer)}
        body = render(statements, collections.ChainMap(names, self._globals), {})
        return self._define([*counters, *names.values()], body), outer

    def _define(self, parameters: Sequence[str], body: Iterator[tuple[str, Node | None]]) -> str:
        name = self.source.new_name("f")
        self.source.add(
            [
                (f"def {call_of(name, parameters)}:", None),
                *((f"    {line}", node) for line, node in body),
                ("    return", None),
                ("    yield", None),  # Makes it a generator even if it never waits.
            ]
        )
        return name

    def _branch(self, owner: Node, counters: Sequence[str]) -> Statement:
        merges = self._results[owner.id]
        regions = []
        for index in (THEN, ELSE):
            results = [self._merge_input(merge, index) for merge in merges]
            finish = _lines(owner, f"return {_slots(len(results))}", inputs=results, makes=False)
            statements = [*self.statements((owner.id, index), counters), finish]
            regions.append(self.function(statements, counters))
        (when_true, true_outer), (when_false, false_outer) = regions

        def write(names: Names) -> Iterator[str]:
            predicate, *outer = names.inputs
            yes = call_of(when_true, [*counters, *outer[: len(true_outer)]])
            no = call_of(when_false, [*counters, *outer[len(true_outer) :]])
            yield f"{targets_of(names.outputs)}yield from ({yes} if {predicate} else {no})"

        inputs = [*owner.inputs, *true_outer, *false_outer]
        return Statement(owner, inputs, [(merge.id, 0) for merge in merges], write)

    def _merge_input(self, merge: Node, region: int) -> Ref:
        assert isinstance(merge.op, control_flow.Merge)
        if region in merge.op.regions:
            return merge.inputs[merge.op.regions.index(region)]
        absent = merge.id, -1
        self._globals[absent] = self.source.refer("c", np.zeros((), merge.outputs[0].dtype.numpy))
        return absent

    def _loop(self, owner: Node, outer_counters: Sequence[str]) -> Statement:
        counter = f"i{len(outer_counters)}"
        counters = [*outer_counters, counter]
        variables = [
            node
            for node in self._blocks[owner.id, CONDITION]
            if isinstance(node.op, control_flow.LoopVariable)
        ]
        carried = {(node.id, 0): f"l{index}" for index, node in enumerate(variables)}
        updates = {
            node.op.variable: (node.id, 0)
            for node in self._blocks[owner.id, BODY]
            if isinstance(node.op, control_flow.NextIteration)
        }
        exits = self._results[owner.id]
        finals = "".join(f"{carried[node.inputs[0]]}, " for node in exits)
        statements = [
            *self.statements((owner.id, CONDITION), counters),
            _lines(
                owner,
                f"if not {{0}}: return ({finals})",
                inputs=[*owner.inputs, *carried],
                makes=False,
            ),
            *self.statements((owner.id, BODY), counters),
            _lines(
                owner,
                f"{targets_of(list(carried.values()))}{_slots(len(carried))}",
                f"{counter} += 1",
                inputs=[updates[node.id] for node in variables],
                makes=False,
            ),
            _lines(None, _CHECK_TIME),
        ]
        outer = [ref for ref in free_values(statements, self._globals) if ref not in carried]
        names = {ref: f"a{index}" for index, ref in enumerate(outer)}
        body = render(statements, collections.ChainMap(names, self._globals), carried)
        name = self._define(
            [*outer_counters, *carried.values(), *names.values()],
            itertools.chain(
                [(f"{counter} = 0", None), ("while True:", None)],
                ((f"    {line}", node) for line, node in body),
            ),
        )

        def write(names: Names) -> Iterator[str]:
            call = call_of(name, [*outer_counters, *names.inputs])
            yield f"{targets_of(names.outputs)}yield from {call}"

        inputs = [*(node.inputs[0] for node in variables), *outer]
        return Statement(owner, inputs, [(node.id, 0) for node in exits], write)


def _sent_tensor(node: Node) -> Ref | None:
    return node.inputs[0] if isinstance(node.op, _LEAVING) and node.inputs else None


def _lines(
    node: Node | None, *templates: str, inputs: Sequence[Ref] = (), makes: bool = True
) -> Statement:
    """A statement whose templates have `{0}`, ... for the inputs, and `{out}` for the node's."""
    outputs = [(node.id, 0)] if node is not None and makes else []

    def write(names: Names) -> Iterator[str]:
        return (line.format(*names.inputs, out="".join(names.outputs)) for line in templates)

    return Statement(node, inputs, outputs, write)


def _slots(count: int) -> str:
    return "(" + "".join(f"{{{index}}}, " for index in range(count)) + ")"


def targets_of(names: Sequence[str]) -> str:
    """The start of a line that unpacks into these names."""
    return f"{', '.join(names)}, = " if names else ""


def call_of(function: str, arguments: Sequence[str]) -> str:
    """A call of a function that `Compiler.function` defined."""
    return f"{function}({', '.join([*_CONTEXT, *arguments])})"

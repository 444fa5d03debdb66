"""The statements for groups. Each chooses, by the shapes that it meets, between fused and plain."""

import collections
import functools
import itertools
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from graphspan.graph.node import Node
from graphspan.graph.op import Array, Kernel, Op
from graphspan.graph.types.spec import Spec
from graphspan.ops.array.shapes import Measure
from graphspan.ops.base.core import Const
from graphspan.ops.state.updates import Apply
from graphspan.wire.memory.buffers import ONLY_LOCAL
from graphspan.worker.codegen.compiler import Compiler, Environment, Instrument, call_of, targets_of
from graphspan.worker.codegen.function import Names, Statement
from graphspan.worker.codegen.kernels import LEAVE_LOOP
from graphspan.worker.fusion import groups, tiles
from graphspan.worker.fusion.agreement import check_agreement
from graphspan.worker.fusion.fused import Fused, FusedOp
from graphspan.worker.fusion.groups import Group
from graphspan.worker.fusion.layout import Dims, Layout, lay_out
from graphspan.worker.fusion.loop import is_readable
from graphspan.worker.fusion.native import Native
from graphspan.worker.fusion.own_functions import StandIn
from graphspan.worker.fusion.symbols import UnsuitableError
from graphspan.worker.fusion.updates import update_kernel
from graphspan.worker.fusion.warm_up import MAX_SHAPES, Candidate, gain_s
from graphspan.worker.memory.budget import Budget

# With fewer nodes, looking a result up takes as long as computing it.
_MIN_FOLDED_NODES = 3
_MAX_FOLDED_SIZE = 64
# How many of a group's dying inputs are tried as the buffer of its result.
_MAX_SPARES = 8

# The fused form of a group for these inputs, or None to run its nodes one by one.
Choose = Callable[..., Fused | None]


class Jit(NamedTuple):
    """What fusion has to know of a plan."""

    # See `SessionSettings`.
    level: int
    traced: bool
    budget: Budget | None


class _FoldedOp(Op):
    """Stands for a group of shape arithmetic."""

    type = "_Folded"
    constant_time = True


class FusingCompiler(Compiler):
    """At level 0 it is the plain compiler."""

    def __init__(
        self,
        nodes: Sequence[Node],
        environment: Environment,
        instrument: Instrument | None,
        jit: Jit,
    ) -> None:
        super().__init__(nodes, environment, instrument)
        self._level, self._budget = jit.level, jit.budget
        self._groups: dict[int, Group] = {}
        if not self._level:
            return
        self._uses = collections.Counter(ref for node in nodes for ref in node.inputs)
        # A traced step has to see each of these results being made.
        folded = set() if jit.traced else groups.shape_arithmetic(nodes)
        for region, block in list(self._blocks.items()):
            if len(folded) >= _MIN_FOLDED_NODES:
                parts = groups.gather(block, lambda node: node.id in folded, lambda node: False)
                block = self._joined(parts, _FoldedOp(), lambda n: len(n) >= _MIN_FOLDED_NODES)
            closes = functools.partial(groups.ends_a_group, specs=self._spec)
            self._blocks[region] = self._joined(
                groups.gather(block, self._fuses, closes), FusedOp(), self._pays
            )

    def _joined(
        self, parts: Iterator[list[Node]], op: Op, pays: Callable[[list[Node]], bool]
    ) -> list[Node]:
        """The nodes, with one of `op` in the place of each group."""
        nodes = []
        for part in parts:
            is_group = len(part) > 1 and pays(part)
            group = groups.make_group(part, self._spec, self._uses) if is_group else None
            if group is None or not group.outputs:
                nodes += part
            else:
                self._groups[part[-1].id] = group
                outputs = tuple(map(self._spec, group.output_refs))
                nodes.append(part[-1]._replace(op=op, inputs=group.inputs, outputs=outputs))
        return nodes

    def _fuses(self, node: Node) -> bool:
        return groups.can_fuse(node, self._spec)

    def _pays(self, part: list[Node]) -> bool:
        """Whether these nodes may gain by being a group. One that does not costs a little."""
        if gain_s(len(part), 1, 0) > 0:
            return True
        sizes = [max(map(_most_bytes, (*n.outputs, *map(self._spec, n.inputs)))) for n in part]
        second_largest = sorted(sizes)[-2]
        return second_largest >= tiles.least_bytes() or gain_s(len(part), 1, second_largest) > 0

    def _statement(self, node: Node, counters: Sequence[str]) -> Statement:
        if not isinstance(node.op, FusedOp | _FoldedOp):
            return super()._statement(node, counters)
        group = self._groups[node.id]
        plain = self._plain_call(node, group, counters)
        write = self._write_fused if isinstance(node.op, FusedOp) else self._write_folded
        return Statement(
            node, group.inputs, group.output_refs, functools.partial(write, group, plain)
        )

    def _host_kernel(self, node: Node, specs: Sequence[Spec]) -> Kernel:
        kernel = (
            update_kernel(node.op, specs) if self._level and isinstance(node.op, Apply) else None
        )
        return kernel or super()._host_kernel(node, specs)

    def _plain_call(
        self, node: Node, group: Group, counters: Sequence[str]
    ) -> Callable[[Names], str]:
        """Define a function for the nodes one by one, in which errors and traces name each."""
        region = node.id, -1
        self._blocks[region] = list(group.nodes)
        finish = Statement(
            node, group.output_refs, (), lambda names: [f"return {', '.join(names.inputs)},"]
        )
        name, outer = self.function([*self.statements(region, counters), finish], counters)

        def call(names: Names) -> str:
            known = dict(zip(group.inputs, names.inputs, strict=True))
            return f"yield from {call_of(name, [*counters, *map(known.__getitem__, outer)])}"

        return call

    def _write_fused(
        self, group: Group, plain: Callable[[Names], str], names: Names
    ) -> Iterator[str]:
        inputs, targets = ", ".join(names.inputs), targets_of(names.outputs)
        spare = "".join(
            f"{name} if refs({name}) == {ONLY_LOCAL} and {name}.size == fused.size else "
            for name in names.dying[:_MAX_SPARES]
        )
        yield f"fused = {self.source.refer('j', self._chooser(group))}({inputs})"
        yield f"if fused is None: {targets}{plain(names)}"
        yield "else:"
        yield "    if fused.is_large:"
        yield f"        {LEAVE_LOOP}"
        yield f"    {targets}fused({spare}None, {inputs})"

    def _chooser(self, group: Group) -> Choose:
        """The compiler for a GPU has its own."""
        pool, exact, budget = self._pool, self._level == 1, self._budget
        refs = zip(group.outputs, group.output_refs, strict=True)
        shared = {value for value, ref in refs if ref in self._bound_for_shared_memory}

        forms = by_shapes(group, lambda layout: (layout, tiles.tiled(group, layout, pool, shared)))
        dtypes = [dtype.numpy for dtype in group.dtypes]
        itemsize = max(dtype.size for dtype in group.dtypes)
        # Without a loop, our own functions take several calls each.
        calls = sum(3 if isinstance(node.op, StandIn) else 1 for node in group.nodes)

        def build(shapes: tuple[Dims, ...], strides: tuple[Dims, ...]) -> Fused:
            layout, tiled = forms(shapes) or (None, None)
            if layout is None:
                raise UnsuitableError
            loop = Native(group, layout, pool, shared, strides, tiled, exact)
            check_agreement(group, layout, exact)
            return loop

        @functools.lru_cache(MAX_SHAPES)
        def candidate(*arrays: tuple[Dims, Dims]) -> Candidate[Fused]:
            shapes, strides = zip(*arrays, strict=True)
            columns = itertools.zip_longest(*[shape[::-1] for shape in shapes], fillvalue=1)
            nbytes = math.prod(map(max, columns)) * itemsize
            # Laying out a long chain of small tensors would delay its first step.
            _, tiled = (nbytes >= tiles.least_bytes() and forms(shapes)) or (None, None)
            gain = gain_s(calls, len(shapes), nbytes)
            return Candidate(tiled, lambda: build(shapes, strides), len(group.nodes), gain)

        def choose(*inputs: Array) -> Fused | None:
            found = candidate(*[(value.shape, value.strides) for value in inputs])
            chosen = found.loop_if_ready()
            if chosen is None or not all(map(is_readable, inputs, dtypes)):
                chosen = found.meanwhile
            if budget is not None and chosen is not None:
                budget.admit_growth(sum(map(chosen.nbytes, group.outputs)), inputs)
            return chosen

        return choose

    def _write_folded(
        self, group: Group, plain: Callable[[Names], str], names: Names
    ) -> Iterator[str]:
        computed = {ref for n in group.nodes if not isinstance(n.op, Measure) for ref in n.inputs}
        parts = [
            f"{name}.shape, {name}.tobytes(), " if ref in computed else f"{name}.shape, "
            for ref, name in zip(group.inputs, names.inputs, strict=True)
            if not isinstance(self._by_id[ref[0]].op, Const)
        ]
        folded = self.source.refer("j", _Folded())
        yield f"shapes = ({''.join(parts)})"
        yield (
            f"{targets_of(names.outputs)}{folded}.get(shapes) "
            f"or {folded}.keep(shapes, ({plain(names)}))"
        )


def _most_bytes(spec: Spec) -> int:
    nbytes = spec.nbytes
    return sys.maxsize if nbytes is None else nbytes


def by_shapes(
    group: Group, specialise: Callable[[Layout], Any]
) -> Callable[[tuple[Dims, ...]], Any]:
    """A function from the inputs' shapes to what `specialise` made for them, or else None."""

    @functools.lru_cache(MAX_SHAPES)
    def form(shapes: tuple[Dims, ...]) -> Any:
        layout = lay_out(group, shapes)
        return None if layout is None else specialise(layout)

    return form


class _Folded(dict[Any, Sequence[Array]]):
    """The results of some shape arithmetic, by the shapes and sizes that it started from."""

    def keep(self, key: tuple[Any, ...], results: Sequence[Array]) -> Sequence[Array]:
        sizes = [value.size for value in results] + [len(part) // 8 for part in key]
        if max(sizes) <= _MAX_FOLDED_SIZE:
            if len(self) >= MAX_SHAPES:
                self.clear()
            self[key] = results
        return results

"""The fusion pass: finding the nodes of a partition that can run as one."""

import collections
from collections.abc import Callable, Collection, Container, Iterator, Mapping, Sequence
from typing import NamedTuple

from graphspan.graph.disjoint_sets import DisjointSets
from graphspan.graph.inference import infer_outputs
from graphspan.graph.node import Node, Ref
from graphspan.graph.op import Op
from graphspan.graph.types.dtypes import DType
from graphspan.graph.types.spec import Spec
from graphspan.worker.codegen.instructions import (
    Code,
    Group,
    Grouped,
    Opcode,
    by_region,
    opcode_of,
    to_instructions,
)

Specs = Mapping[Ref, Spec]
Pays = Callable[[Sequence[Node]], bool]

# Stands for a rank that is not known: NumPy's highest.
_ANY_RANK = 64
# This bounds the time and the memory that compiling a group's loop takes.
MAX_NODES = 4096
# With fewer nodes, looking a result up takes as long as computing it.
_MIN_FOLDED_NODES = 3


class Jit(NamedTuple):
    """What fusion has to know of a plan. See `SessionSettings` for the level."""

    level: int = 0
    traced: bool = False


def fuse(nodes: Sequence[Node], specs: Specs, jit: Jit, pays: Pays) -> Code:
    """A partition's instructions, with one for each group that `pays` on its device."""
    if not jit.level:
        return to_instructions(nodes)
    ops = {node.id: node.op for node in nodes}
    uses = collections.Counter(ref for node in nodes for ref in node.inputs)

    def grouped(
        block: Sequence[Node], opcode: Opcode, joins: Container[int], pays: Pays
    ) -> Iterator[Node]:
        for part in _gather(block, joins, ending, ops):
            group = _make_group(part, specs, uses) if part[0].id in joins and pays(part) else None
            if group is None or not group.outputs:
                yield from part
            else:
                op, outputs = Grouped(group, opcode), tuple(specs[r] for r in group.output_refs)
                yield part[-1]._replace(op=op, inputs=group.inputs, outputs=outputs)

    # A traced step has to see each result of shape arithmetic being made.
    folded = set() if jit.traced else _shape_arithmetic(nodes)
    fusable = {node.id for node in nodes if _can_fuse(node, specs)} - folded
    ending = {node.id for node in nodes if node.id in fusable and _ends_a_group(node, specs)}
    fused: list[Node] = []
    for block in by_region(nodes).values():
        if len(folded) >= _MIN_FOLDED_NODES:
            block = [*grouped(block, Opcode.FOLDED, folded, lambda n: len(n) >= _MIN_FOLDED_NODES)]
        fused += grouped(block, Opcode.FUSED, fusable, pays)
    return to_instructions(fused)


def _make_group(nodes: Sequence[Node], specs: Specs, uses: Mapping[Ref, int]) -> Group:
    """`uses` counts the uses of each tensor in the whole partition."""
    made = [(node.id, 0) for node in nodes]
    outside = {ref: uses.get(ref, 0) for ref in made}
    inputs: dict[Ref, None] = {}
    for node in nodes:
        for ref in node.inputs:
            if ref in outside:
                outside[ref] -= 1
            else:
                inputs[ref] = None
    values = {ref: value for value, ref in enumerate([*inputs, *made])}
    return Group(
        tuple(nodes),
        tuple(inputs),
        tuple(tuple([values[ref] for ref in node.inputs]) for node in nodes),
        tuple(values[ref] for ref in made if outside[ref]),
        tuple(specs[ref].dtype for ref in values),
    )


def _gather(
    nodes: Sequence[Node], wanted: Container[int], ending: Container[int], ops: Mapping[int, Op]
) -> Iterator[list[Node]]:
    """Cut one region's nodes into lists, in an order in which they can run.

    A list of several is a connected run of `wanted` nodes, of which none uses one of `ending`.
    """
    run: list[Node] = []
    members: set[int] = set()
    closed: set[int] = set()
    for node in nodes:
        joins = node.id in wanted
        apart = not joins or (closed and any(source in closed for source, _ in node.inputs))
        if len(run) >= MAX_NODES or (
            run and apart and (joins or not _moves_ahead(node, members, ops))
        ):
            yield from _connected(run)
            run, members, closed = [], set(), set()
        if not joins:
            yield [node]
            continue
        run.append(node)
        members.add(node.id)
        if node.id in ending:
            closed.add(node.id)
    yield from _connected(run)


def _moves_ahead(node: Node, members: set[int], ops: Mapping[int, Op]) -> bool:
    """Whether the node takes no time, waits for no member and changes nothing.

    That includes views, since a stencil slices between its sums.
    """
    op, sources = node.op, [source for source, _ in node.inputs]
    if op.is_constant or op.is_variable or opcode_of(op) in (Opcode.FEED, Opcode.READ):
        return True
    return (
        op.is_pure
        and bool(sources)
        and op.is_view_of(ops[sources[0]])
        and members.isdisjoint(sources)
    )


def _connected(run: Sequence[Node]) -> Collection[list[Node]]:
    if len(run) < 2:
        return [list(run)] if run else []
    sets, members = DisjointSets(), {node.id for node in run}
    for node in run:
        for source, _ in node.inputs:
            if source in members:
                sets.join(node.id, source)
    parts: dict[int, list[Node]] = {}
    for node in run:
        parts.setdefault(sets.leader_of(node.id), []).append(node)
    return parts.values()


def mixed_axes(op: Op, rank: int) -> tuple[int, ...]:
    """`Op.mixed_axes` of an op that can be fused, counted from the front."""
    return tuple([axis % (rank or 1) for axis in op.mixed_axes(rank) or ()])


def is_total(op: Op, rank: int) -> bool:
    """Whether the op reduces a tensor of this rank to one element."""
    return op.kernel_reduction is not None and len(mixed_axes(op, rank)) == rank


def is_slow_alone(op: Op, dtype: DType) -> bool:
    """Whether even one such node gains by a loop. NumPy takes 16-bit floats one at a time."""
    return dtype.is_floating and dtype.size == 2 and not (op.is_cast or op.is_identity)


def _rank(node: Node, specs: Specs) -> int:
    ranks = [specs[ref].rank for ref in node.inputs]
    return max([_ANY_RANK if rank is None else rank for rank in ranks], default=0)


def _can_fuse(node: Node, specs: Specs) -> bool:
    """Whether the kernel gives the same on a block of rows, and fails only for a wrong shape."""
    op, count = node.op, len(node.inputs)
    rank = 0 if op.is_elementwise else _rank(node, specs)
    if not count or op.mixed_axes(rank) is None or not op.is_pure or len(node.outputs) != 1:
        return False
    if op.host_inputs and any(op.reads_on_host(index, count) for index in range(count)):
        return False
    result = node.outputs[0].dtype
    # Arithmetic on integers can fail on a value, as in a division by zero.
    kinds = "fbiu" if result.kind == "f" else "fb"
    if result.kind in "cO" or any(specs[ref].dtype.kind not in kinds for ref in node.inputs):
        return False
    # Rounded to 16 bits, the tiles' shares of a total would not add up to it.
    is_narrow_row = result.is_floating and rank < _ANY_RANK and not is_total(op, rank)
    if op.kernel_reduction and result.numpy.char not in "fd" and not is_narrow_row:
        return False
    return rank < 2 or is_total(op, rank) or 0 not in mixed_axes(op, rank)


def _ends_a_group(node: Node, specs: Specs) -> bool:
    """Whether the result no longer lines up with the rows that it came from."""
    op, result = node.op, node.outputs[0]
    if op.is_elementwise:
        return False
    rank = _rank(node, specs)
    if op.kernel_reduction and result.rank is None:
        [result] = infer_outputs(op, [Spec(result.dtype, (None,) * rank)])
    return is_total(op, rank) or result.rank not in (rank, None)


def _shape_arithmetic(nodes: Sequence[Node]) -> set[int]:
    """The nodes whose few integers follow from constants and from the shapes of tensors."""
    found: set[int] = set()
    constants: set[int] = set()
    for node in nodes:
        op = node.op
        if op.reads_only_shape:
            found.add(node.id)
        elif op.is_constant:
            constants.add(node.id)
        elif found and len(node.outputs) == 1 and op.is_pure and not op.is_identity:
            sources = {source for source, _ in node.inputs} - constants
            spec = node.outputs[0]
            if sources and sources <= found and spec.dtype.kind in "iub" and spec.rank in (0, 1):
                found.add(node.id)
    return found

"""Finding the nodes of a partition that can run as one."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, cast

from graphspan.graph.disjoint_sets import DisjointSets
from graphspan.graph.node import Node, Ref
from graphspan.graph.op import Op
from graphspan.graph.types.dtypes import DType
from graphspan.graph.types.spec import Spec
from graphspan.ops.array.shapes import Measure, Reshape
from graphspan.ops.array.slicing import Slice, StridedSlice
from graphspan.ops.base.core import Const, PassThrough
from graphspan.ops.state.variable_ops import ReadVariable, VariableOp
from graphspan.protocol.partition import Feed, Hold, LargeConst

Specs = Callable[[Ref], Spec]

# Stands for a rank that is not known: NumPy's highest.
_ANY_RANK = 64
# This bounds the time and the memory that compiling a group's loop takes.
MAX_NODES = 4096
# These wait for no pure node and change nothing, so they can move ahead of a group.
_MOVABLE = Const, LargeConst, VariableOp, Feed, ReadVariable


class Group(NamedTuple):
    """Pure nodes with one output each, in an order in which they can run.

    Its values are numbered: first the inputs, then the result of each node.
    """

    nodes: tuple[Node, ...]
    inputs: tuple[Ref, ...]
    # The values that each node takes.
    operands: tuple[tuple[int, ...], ...]
    # The values that other nodes use.
    outputs: tuple[int, ...]
    dtypes: tuple[DType, ...]

    def members(self) -> Iterator[tuple[int, Op, tuple[int, ...]]]:
        """Yield each node's value, op and operands."""
        for index, node in enumerate(self.nodes):
            yield len(self.inputs) + index, node.op, self.operands[index]

    @property
    def output_refs(self) -> list[Ref]:
        """The outputs, as the partition knows them."""
        return [(self.nodes[value - len(self.inputs)].id, 0) for value in self.outputs]


def make_group(nodes: Sequence[Node], specs: Specs, uses: Mapping[Ref, int]) -> Group:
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
        tuple(specs(ref).dtype for ref in values),
    )


def gather(
    nodes: Sequence[Node], wanted: Callable[[Node], bool], closes: Callable[[Node], bool]
) -> Iterator[list[Node]]:
    """Cut one region's nodes into lists, in an order in which they can run.

    A list of several is a connected run of `wanted` nodes, of which none uses one that `closes`.
    """
    run: list[Node] = []
    members: set[int] = set()
    closed: set[int] = set()
    for node in nodes:
        joins = wanted(node)
        apart = not joins or (closed and any(source in closed for source, _ in node.inputs))
        if len(run) >= MAX_NODES or (run and apart and (joins or not _moves_ahead(node, members))):
            yield from _connected(run)
            run, members, closed = [], set(), set()
        if not joins:
            yield [node]
            continue
        run.append(node)
        members.add(node.id)
        if closes(node):
            closed.add(node.id)
    yield from _connected(run)


def _moves_ahead(node: Node, members: set[int]) -> bool:
    """A view does, unless it is of the group's own values: a stencil slices between its sums."""
    op = node.op
    if isinstance(op, StridedSlice | Slice | Reshape):
        return all(source not in members for source, _ in node.inputs)
    return isinstance(op, _MOVABLE)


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
    return op.reduction is not None and len(mixed_axes(op, rank)) == rank


def _rank(node: Node, specs: Specs) -> int:
    ranks = [specs(ref).rank for ref in node.inputs]
    return max([_ANY_RANK if rank is None else rank for rank in ranks], default=0)


def can_fuse(node: Node, specs: Specs) -> bool:
    """Whether the kernel gives the same on a block of rows, and fails only for a wrong shape."""
    op, count = node.op, len(node.inputs)
    rank = 0 if op.elementwise else _rank(node, specs)
    if op.mixed_axes(rank) is None or op.stateful or len(node.outputs) != 1 or not count:
        return False
    if op.host_inputs and any(op.reads_on_host(index, count) for index in range(count)):
        return False
    result = node.outputs[0].dtype.numpy
    # Arithmetic on integers can fail on a value, as in a division by zero.
    kinds = "fbiu" if result.kind == "f" else "fb"
    if result.hasobject or any(specs(ref).dtype.numpy.kind not in kinds for ref in node.inputs):
        return False
    if op.reduction and result.char not in "fd":
        return False
    return rank < 2 or is_total(op, rank) or 0 not in mixed_axes(op, rank)


def ends_a_group(node: Node, specs: Specs) -> bool:
    """Whether the result no longer lines up with the rows that it came from."""
    op, result = node.op, node.outputs[0]
    if op.elementwise:
        return False
    rank = _rank(node, specs)
    if op.reduction and result.rank is None:
        result = cast(Spec, op.infer(Spec(result.dtype, (None,) * rank)))
    return is_total(op, rank) or result.rank not in (rank, None)


def shape_arithmetic(nodes: Sequence[Node]) -> set[int]:
    """The nodes whose few integers follow from constants and from the shapes of tensors."""
    found: set[int] = set()
    constants: set[int] = set()
    for node in nodes:
        op = node.op
        if isinstance(op, Measure):
            found.add(node.id)
        elif isinstance(op, Const):
            constants.add(node.id)
        elif found and len(node.outputs) == 1 and _is_plain_kernel(op):
            sources = {source for source, _ in node.inputs} - constants
            spec = node.outputs[0]
            if (
                sources
                and sources <= found
                and spec.dtype.numpy.kind in "iub"
                and spec.rank in (0, 1)
            ):
                found.add(node.id)
    return found


def _is_plain_kernel(op: Op) -> bool:
    own = type(op).kernel is not Op.kernel and not isinstance(op, PassThrough | Hold)
    return own and not op.stateful and not op.variable_inputs

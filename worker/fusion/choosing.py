"""Choosing how a group runs on a CPU: node by node, on tiles, or as a native loop."""

import functools
import itertools
import math
import sys
from collections.abc import Collection, Mapping, Sequence

from graphspan.graph.node import Node, Ref
from graphspan.graph.op import Array
from graphspan.graph.types.spec import Spec
from graphspan.wire.memory.pool import BufferPool
from graphspan.worker.codegen.emitter import MAX_SHAPES
from graphspan.worker.codegen.instructions import Group
from graphspan.worker.fusion import tiles
from graphspan.worker.fusion.agreement import check_agreement
from graphspan.worker.fusion.fused import Choose, Fused
from graphspan.worker.fusion.groups import is_slow_alone
from graphspan.worker.fusion.layout import Dims, Layout, lay_out
from graphspan.worker.fusion.loop import is_readable
from graphspan.worker.fusion.native import Native
from graphspan.worker.fusion.own_functions import StandIn
from graphspan.worker.fusion.symbols import UnsuitableError
from graphspan.worker.fusion.warm_up import Candidate, gain_s
from graphspan.worker.memory.budget import Budget
from graphspan.worker.memory.margins import Margins

# NumPy takes at least this many times as long for each byte of a node that `is_slow_alone`.
_SLOWNESS = 8


def pays(part: Sequence[Node], specs: Mapping[Ref, Spec]) -> bool:
    """Whether these nodes may gain by being a group. One that does not costs a little."""
    is_slow = _has_slow_node(part)
    if len(part) + is_slow < 2:
        return False
    if gain_s(len(part), 1, 0) > 0:
        return True
    sizes = [max(map(_most_bytes, (*n.outputs, *[specs[ref] for ref in n.inputs]))) for n in part]
    if is_slow:
        return gain_s(len(part) + 1, 1, _SLOWNESS * max(sizes)) > 0
    second_largest = sorted(sizes)[-2]
    return second_largest >= tiles.least_bytes() or gain_s(len(part), 1, second_largest) > 0


def _has_slow_node(nodes: Sequence[Node]) -> bool:
    return any(is_slow_alone(node.op, node.outputs[0].dtype) for node in nodes)


def _most_bytes(spec: Spec) -> int:
    nbytes = spec.nbytes
    return sys.maxsize if nbytes is None else nbytes


def chooser(
    group: Group,
    pool: BufferPool,
    shared: Collection[int],
    margins: Mapping[int, Margins],
    exact: bool,
    budget: Budget | None,
) -> Choose:
    """The values in `shared` are best made in shared memory. If `exact`, a loop changes no bit."""
    dtypes = [dtype.numpy for dtype in group.dtypes]
    itemsize = max(dtype.size for dtype in group.dtypes)
    # Without a loop, our own functions take several calls each.
    calls = sum(3 if isinstance(node.op, StandIn) else 1 for node in group.nodes)
    is_slow = _has_slow_node(group.nodes)

    @functools.lru_cache(MAX_SHAPES)
    def forms(shapes: tuple[Dims, ...]) -> tuple[Layout | None, tiles.Tiled | None]:
        layout = lay_out(group, shapes)
        if layout is None:
            return None, None
        fitting = {v: own for v, own in margins.items() if own.inner_shape == layout.shapes[v]}
        layout = layout._replace(margins=fitting)
        return layout, tiles.tiled(group, layout, pool, shared)

    def build(shapes: tuple[Dims, ...], strides: tuple[Dims, ...]) -> Fused:
        layout, tiled = forms(shapes)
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
        tiled = forms(shapes)[1] if nbytes >= tiles.least_bytes() else None
        gain = gain_s(calls + is_slow, len(shapes), nbytes * (_SLOWNESS if is_slow else 1))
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

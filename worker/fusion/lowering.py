"""A group's fused nodes as a list of primitives, from which a loop or a CUDA kernel is written."""

import itertools
import logging
import math
from collections.abc import Container, Iterator, Sequence
from typing import Any

import numpy as np

from graphspan.graph.op import Op
from graphspan.graph.types import dtypes
from graphspan.graph.types.dtypes import DType
from graphspan.worker.codegen.instructions import Group
from graphspan.worker.fusion.groups import mixed_axes
from graphspan.worker.fusion.layout import Dims, Layout
from graphspan.worker.fusion.symbols import XP, Primitive, Symbol, Trace, UnsuitableError

logger = logging.getLogger(__name__)


def traced(
    op: Op, operands: Sequence[int], value: int, dtype: np.dtype[Any], temporaries: Iterator[int]
) -> list[Primitive]:
    """The primitives with which the op's loop form makes `value`. Empty if it has none."""
    trace = Trace(dtype, temporaries)
    try:
        trace.finish(op.loop_form(XP, *[Symbol(trace, operand) for operand in operands]), value)
    except Exception as error:  # A kernel is free to do what no symbol can.
        logger.info("%s has no loop form: %r", op.type, error)
        return []
    return trace.primitives


def loop_dtype(group: Group, layout: Layout, foreign: Container[str] = ()) -> DType:
    """What the fused nodes are computed in. Values of the `foreign` dtypes are held as float32."""
    found = {group.dtypes[v] for value, _, used in layout.fused for v in (value, *used)}
    dtype, *others = {dtypes.float32 if own.name in foreign else own for own in found}
    if others or dtype.numpy.char not in "fd":
        raise UnsuitableError
    return dtype


def lower(
    group: Group, layout: Layout, known: Container[str], foreign: Container[str] = ()
) -> list[Primitive]:
    """All the fused nodes but the totals, in `known` primitives. Or else raise UnsuitableError."""
    dtype = loop_dtype(group, layout, foreign)
    primitives, rank = [], len(layout.full)
    temporaries = itertools.count(len(layout.shapes))
    for value, op, operands in layout.loop_members():
        own = _node_primitives(op, operands, value, group.dtypes, dtype, temporaries)
        axes = (rank - 1,) if any(p.name.startswith("row_") for p in own) else ()
        shapes = {operand: layout.padded(operand) for operand in operands}
        if (
            not own
            or any(primitive.name not in known for primitive in own)
            or mixed_axes(op, rank) != axes
            # Or the loop would write too little, or past the end of the result.
            or _size_of_result(own, shapes, rank) != math.prod(layout.shapes[value])
        ):
            raise UnsuitableError
        primitives += own
    return primitives


def _node_primitives(
    op: Op,
    operands: Sequence[int],
    value: int,
    types: Sequence[DType],
    dtype: DType,
    temporaries: Iterator[int],
) -> list[Primitive]:
    """`traced`, with a rounding to the node's own dtype if that is not the loop's."""
    if all(types[own] is dtype for own in (value, *operands)):
        return traced(op, operands, value, dtype.numpy, temporaries)
    if not op.is_cast and not all(types[own].is_floating for own in (value, *operands)):
        return []
    # NumPy's inner loops read their operands from memory, where they must have the loop's dtype.
    copies = {
        v: Primitive("copy", next(temporaries), (v,)) for v in operands if types[v] is not dtype
    }
    given = [copies[v].result if v in copies else v for v in operands]
    wide = value if types[value] is dtype else next(temporaries)
    if op.is_cast:
        own = [Primitive("copy", wide, (*given,))]
    elif not (own := traced(op, given, wide, dtype.numpy, temporaries)):
        return []
    rounding = [Primitive(f"to_{types[value].name}", value, (wide,))] * (wide != value)
    return [*copies.values(), *own, *rounding]


def _size_of_result(primitives: Sequence[Primitive], shapes: dict[int, Dims], rank: int) -> int:
    for name, result, operands, _ in primitives:
        shape = tuple(map(max, zip((1,) * rank, *[shapes[v] for v in operands], strict=True)))
        if name.startswith("row_") and shape[-1] == 1:
            raise UnsuitableError
        shapes[result] = (*shape[:-1], 1) if name.startswith("row_") else shape
    return math.prod(shapes[result])

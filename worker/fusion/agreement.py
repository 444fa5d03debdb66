"""Trying an op's loop form against its kernel, on this machine and this NumPy."""

import logging
import math
from collections.abc import Hashable, Sequence

import numpy as np

from graphspan.graph.op import Array, Op
from graphspan.graph.types.dtypes import DType
from graphspan.ops.base.accumulation import widened
from graphspan.wire.memory.pool import BufferPool
from graphspan.worker.codegen.instructions import Group
from graphspan.worker.fusion.layout import Dims, Layout
from graphspan.worker.fusion.native import MAX_ROW, Native
from graphspan.worker.fusion.symbols import XP, UnsuitableError

logger = logging.getLogger(__name__)

# IEEE 754 defines these ufuncs to the bit.
_DEFINED = {"add", "subtract", "multiply", "true_divide", "negative", "absolute", "sqrt", "square"}
# A kernel may treat a few elements otherwise than many, and a row's end otherwise than its start.
_SHAPES = (3, 17), (37, 131), (2, MAX_ROW)
_EDGES = 0.0, -0.0, np.nan, np.inf, -np.inf, 1e-40, -1e-310, 1.0, 6.0, -90.0, 1e30
_TOLERANCE = 1e-3
_MAX_VERDICTS = 1024

# An operand's rank, whether it has all the rows, and whether it has all the columns.
_Pattern = tuple[int, bool, bool]

_verdicts: dict[Hashable, bool] = {}


def check_agreement(group: Group, layout: Layout, exact: bool) -> None:
    """For a group that lowers. Raise UnsuitableError if a loop form does not match its kernel.

    If `exact`, a loop of each op alone must give the same bits. Otherwise close values will do.
    """
    for value, op, operands in layout.loop_members():
        if op.kernel_ufunc in _DEFINED:
            continue
        types = tuple(group.dtypes[v] for v in (*operands, value))
        patterns = _patterns([layout.shapes[v] for v in operands])
        key = op.type, repr(op.attrs()), types, patterns, exact
        if (verdict := _verdicts.get(key)) is None:
            if len(_verdicts) >= _MAX_VERDICTS:
                _verdicts.clear()
            verdict = _verdicts[key] = _agrees(op, types, patterns, exact)
        if not verdict:
            raise UnsuitableError


def _patterns(shapes: Sequence[Dims]) -> tuple[_Pattern, ...]:
    *outer, columns = np.broadcast_shapes((1,), *shapes)
    ranked = [shape or (1,) for shape in shapes]
    return tuple((len(s), math.prod(s[:-1]) == math.prod(outer), s[-1] == columns) for s in ranked)


def _agrees(op: Op, types: Sequence[DType], patterns: Sequence[_Pattern], exact: bool) -> bool:
    """`types` has the operands' dtypes, and then the result's."""
    try:
        for shape in _SHAPES:
            for edges in {False, exact}:
                with np.errstate(all="ignore"):
                    samples = [
                        _sample(i, x, shape, edges, types[i]) for i, x in enumerate(patterns)
                    ]
                    (_compare_bits if exact else _compare_values)(op, types, samples)
    except Exception as error:  # Also whatever a user's kernel makes of these shapes.
        logger.info("%s stays out of loops for %s: %r", op.type, types[0].name, error)
        return False
    return True


def _compare_values(op: Op, types: Sequence[DType], samples: list[Array]) -> None:
    expected = op.kernel(np, *samples)
    actual = op.loop_form(XP, *map(widened, samples)).reshape(expected.shape)
    actual, expected = widened(actual.astype(expected.dtype)), widened(expected)
    if not np.allclose(actual, expected, _TOLERANCE, _TOLERANCE, equal_nan=True):
        raise ValueError("its loop form gives other values than its kernel")


def _compare_bits(op: Op, types: Sequence[DType], samples: list[Array]) -> None:
    expected, count = np.asarray(op.kernel(np, *samples)), len(samples)
    shapes, strides = [x.shape for x in samples], [x.strides for x in samples]
    group = Group((), (), (), (count,), tuple(types))
    full, member = np.broadcast_shapes(*shapes), (count, op, tuple(range(count)))
    layout = Layout([*shapes, expected.shape], full, 1, [], [member], frozenset())
    loop = Native(group, layout, BufferPool(share=False), (), strides, None, exact=True)
    [actual] = loop(None, *samples)
    numbers = ~np.isnan(expected)
    same_nans = np.array_equal(np.isnan(actual), ~numbers)
    if not same_nans or actual[numbers].tobytes() != expected[numbers].tobytes():
        raise ValueError("its loop gives other bits than its kernel")


def _sample(index: int, pattern: _Pattern, full: Dims, edges: bool, dtype: DType) -> Array:
    """Numbers of many sizes. With `edges`, two samples begin with each pair of edge cases."""
    rank, has_rows, has_columns = pattern
    shape = full[0] if has_rows and rank > 1 else 1, full[1] if has_columns else 1
    rng = np.random.default_rng([index, *full])
    sample = rng.normal(size=shape) * 2.0 ** rng.integers(-6, 4, shape)
    first = np.meshgrid(_EDGES, _EDGES)[index % 2].reshape(-1)[: shape[1] * edges]
    sample[0, : len(first)] = first
    return sample.reshape((1,) * (rank - 2) + shape[-rank:]).astype(dtype.numpy)

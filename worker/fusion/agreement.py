"""Whether a native loop gives an op the bits of its own kernel, on this machine and this NumPy."""

import dataclasses
import logging
from typing import Any

import numpy as np

from graphspan.graph.op import Array, Op
from graphspan.graph.types.dtypes import DType
from graphspan.ops.nn.softmax import Normalizer
from graphspan.wire.memory.pool import BufferPool
from graphspan.worker.fusion.groups import REDUCTIONS, Group
from graphspan.worker.fusion.layout import Dims, Layout
from graphspan.worker.fusion.native import MAX_ROW, Native

logger = logging.getLogger(__name__)

# IEEE 754 defines these to the bit.
_DEFINED = {"AddV2", "AddN", "BiasAdd", "Sub", "Mul", "RealDiv", "Neg", "Abs", "Sqrt", "Square"}
# A kernel may treat a few elements otherwise than many, and a row's end otherwise than its start.
_SHAPES = (3, 17), (37, 131), (2, MAX_ROW)
_EDGES = 0.0, -0.0, np.nan, np.inf, -np.inf, 1e-40, -1e-310, 1.0, 6.0, -90.0, 1e30

_verdicts: dict[tuple[str, DType], bool] = {}


def agrees(op: Op, inputs: int, dtype: DType) -> bool:
    """For an op that lowers. The first call for its type compiles a loop, and tries it."""
    key = op.type, dtype
    if op.type not in _DEFINED and key not in _verdicts:
        if isinstance(op, (*REDUCTIONS, Normalizer)):
            last: dict[str, Any] = {"axis": -1 if isinstance(op, Normalizer) else (-1,)}
            op = dataclasses.replace(op, **last)
        _verdicts[key] = all(_agrees_at(op, inputs, dtype, shape) for shape in _SHAPES)
        if not _verdicts[key]:
            logger.info("%s stays off native loops for %s, since its bits differ", *key)
    return _verdicts.get(key, True)


def _agrees_at(op: Op, inputs: int, dtype: DType, shape: Dims) -> bool:
    with np.errstate(all="ignore"):
        samples = [_sample(index, shape).astype(dtype.numpy) for index in range(inputs)]
        expected = op.kernel(np, *samples)
    group = Group((), (), (), (inputs,), (dtype,) * (inputs + 1))
    member = inputs, op, tuple(range(inputs))
    layout = Layout([shape] * inputs + [expected.shape], shape, 1, [], [member], frozenset())
    strides = [sample.strides for sample in samples]
    loop = Native(group, layout, BufferPool(share=False), (), strides, None, exact=True)
    [actual] = loop(None, *samples)
    numbers = ~np.isnan(expected)
    same_nans = np.array_equal(np.isnan(actual), ~numbers)
    return same_nans and actual[numbers].tobytes() == expected[numbers].tobytes()


def _sample(index: int, shape: Dims) -> Array:
    """Numbers of many sizes. Two samples begin with each pair of edge cases."""
    rng = np.random.default_rng(index)
    sample = rng.normal(size=shape) * 2.0 ** rng.integers(-6, 4, shape)
    edges = np.meshgrid(_EDGES, _EDGES)[index].reshape(-1)[: shape[1]]
    sample[0, : len(edges)] = edges
    return sample

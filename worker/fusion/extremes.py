"""The maximum or minimum of a tensor that is larger than the caches.

It waits for memory, and a core gets more from memory when it reads at several places at once.
"""

import functools
from typing import Any

import numpy as np

from graphspan.graph.op import Array, Kernel
from graphspan.graph.types.spec import Spec
from graphspan.ops.math.reductions import Extreme, Max
from graphspan.worker.fusion.groups import is_total
from graphspan.worker.fusion.loop import Loop, is_readable
from graphspan.worker.fusion.lowering import Primitive
from graphspan.worker.fusion.warm_up import MAX_SHAPES, Candidate

MIN_BYTES = 16 << 20
_STREAMS = 4
# The running extremes, of this many elements, stay in the level 1 cache.
_WIDTH = 256
# What the loop saves on each byte.
_BYTE_S = 2e-11


def extreme_kernel(op: Extreme, spec: Spec) -> Kernel | None:
    """A kernel that takes up a loop once that would have paid; None if that cannot happen."""
    dtype, most_bytes = spec.dtype.numpy, spec.nbytes
    is_small = most_bytes is not None and most_bytes < MIN_BYTES
    if is_small or dtype.char not in "fd" or not is_total(op, spec.rank):
        return None

    @functools.lru_cache(MAX_SHAPES)
    def candidate(rows: int) -> Candidate[Loop]:
        build = functools.partial(_compile, op, dtype, rows)
        return Candidate(None, build, _STREAMS, rows * _STREAMS * _WIDTH * dtype.itemsize * _BYTE_S)

    def kernel(x: Array) -> Array:
        suits = x.nbytes >= MIN_BYTES and x.flags.c_contiguous and is_readable(x, dtype)
        if suits and is_total(op, x.ndim):
            found = candidate(x.size // (_STREAMS * _WIDTH))
            if (loop := found.loop_if_ready()) is not None:
                result = op.kernel(np, _contenders(loop, x))
                if result != 0:
                    return result
                # The sign of a zero depends on the order, and such a node tends to meet more.
                found.loop = None
        return op.kernel(np, x)

    return kernel


def _contenders(loop: Loop, x: Array) -> Array:
    """A small array with the rank and the extreme of `x`."""
    flat = x.reshape(-1)
    length = flat.size // (_STREAMS * _WIDTH) * _WIDTH
    left = np.concatenate([flat[:_WIDTH], flat[_STREAMS * length :]])
    streams = [flat.ctypes.data + k * length * flat.itemsize for k in range(_STREAMS)]
    loop.run(0, length, [*streams, left.ctypes.data, left.ctypes.data])
    return left.reshape((1,) * (x.ndim - 1) + (-1,))


def _compile(op: Extreme, dtype: np.dtype[Any], rows: int) -> Loop:
    """The values are the streams, the running extremes, and those after each stream."""
    name = "maximum" if isinstance(op, Max) else "minimum"
    primitives = [Primitive(name, _STREAMS + k + 1, (k, _STREAMS + k)) for k in range(_STREAMS)]
    steps = {k: [_WIDTH * dtype.itemsize, dtype.itemsize] for k in range(_STREAMS)}
    steps[_STREAMS] = steps[2 * _STREAMS] = [0, dtype.itemsize]
    return Loop(primitives, dtype, [rows, _WIDTH], _WIDTH, steps)

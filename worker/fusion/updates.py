"""An optimizer's update of a variable and its slots, as one loop over them."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphspan.graph.op import Array, ArrayModule, Kernel, Op
from graphspan.graph.types.spec import Spec
from graphspan.ops.distributed.products import ApplyProduct
from graphspan.ops.state.updates import Apply
from graphspan.worker.codegen.emitter import MAX_SHAPES
from graphspan.worker.fusion.loop import Loop, is_readable
from graphspan.worker.fusion.symbols import Symbol, Trace, UnsuitableError
from graphspan.worker.fusion.warm_up import Candidate, gain_s

# IEEE 754 defines these to the bit.
_ARITHMETIC = {"fill", "add", "subtract", "multiply", "divide", "sqrt"}


def update_kernel(op: Op, specs: Sequence[Spec]) -> Kernel | None:
    """A kernel that takes up a loop once that would have paid; None if that cannot happen."""
    kernel, op = op.kernel, op.update if isinstance(op, ApplyProduct) else op
    if not isinstance(op, Apply):
        return None
    dtype, most_bytes = specs[0].dtype.numpy, specs[0].nbytes
    alike = specs[: op.variable_inputs + len(op.scalars) + 1]
    if dtype.char not in "fd" or any(spec.dtype is not specs[0].dtype for spec in alike):
        return None
    if most_bytes is not None and gain_s(op.passes, len(specs), most_bytes) <= 0:
        return None

    @functools.lru_cache(MAX_SHAPES)
    def candidate(size: int, factors: int, uniform: bool) -> Candidate[Loop]:
        build = functools.partial(_compile, op, dtype, size, factors, uniform)
        return Candidate(
            None, build, op.passes, gain_s(op.passes, len(specs), size * dtype.itemsize)
        )

    def sweep(xp: ArrayModule, factors: Sequence[Array], gradient: Array, *buffers: Array) -> None:
        size, uniform = buffers[0].size, not gradient.ndim
        arrays = buffers if uniform else (gradient, *buffers)
        loop = None
        if all(x.size == size and x.flags.c_contiguous and is_readable(x, dtype) for x in arrays):
            loop = candidate(size, len(factors), uniform).loop_if_ready()
        if loop is None:
            op.sweep(xp, factors, gradient, *buffers)
        else:
            scalars = [x.item() for x in ((*factors, gradient) if uniform else factors)]
            loop.run(0, size, [array.ctypes.data for array in arrays], scalars)

    return functools.partial(kernel, np, sweep=sweep)


def _compile(op: Apply, dtype: np.dtype[Any], size: int, factors: int, uniform: bool) -> Loop:
    """The loop comes from a run of the op's own `step` on symbols, and so gives its bits."""
    numbers = itertools.count()
    trace = Trace(dtype, numbers)

    def symbol() -> Symbol:
        return Symbol(trace, next(numbers))

    scalars = [symbol() for _ in range(factors)]
    arrays = [symbol() for _ in range(1 + 2 * op.variable_inputs)]
    op.step(np, scalars, symbol(), *arrays)
    if any(primitive.name not in _ARITHMETIC for primitive in trace.primitives):
        raise UnsuitableError
    if uniform:
        scalars.append(arrays.pop(0))
    steps = {array.value: [dtype.itemsize] for array in arrays}
    loop = Loop(trace.primitives, dtype, [size], size, steps, [x.value for x in scalars])
    # Only within one stage does every load of `old` come before the stores to `out`.
    if loop.buffer_bytes or len(steps) != len(arrays):
        raise UnsuitableError
    return loop

"""An optimizer's update of a variable and its slots, as one loop over them."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from graphspan.graph.op import Array, ArrayModule, Kernel
from graphspan.graph.types.spec import Spec
from graphspan.ops.state.updates import Apply
from graphspan.worker.fusion.loop import Loop, UnsuitableError, is_readable
from graphspan.worker.fusion.lowering import Program
from graphspan.worker.fusion.warm_up import MAX_SHAPES, Candidate, gain_s

# IEEE 754 defines these to the bit.
_ARITHMETIC = np.add, np.subtract, np.multiply, np.divide, np.sqrt


def update_kernel(op: Apply, specs: Sequence[Spec]) -> Kernel | None:
    """A kernel that takes up a loop once that would have paid; None if that cannot happen."""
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

    return functools.partial(op.kernel, np, sweep=sweep)


def _compile(op: Apply, dtype: np.dtype[Any], size: int, factors: int, uniform: bool) -> Loop:
    """The loop comes from a run of the op's own `step` on symbols, and so gives its bits."""
    numbers = itertools.count()
    program = Program(numbers)

    def symbol() -> _Symbol:
        return _Symbol(program, next(numbers))

    scalars = [symbol() for _ in range(factors)]
    arrays = [symbol() for _ in range(1 + 2 * op.variable_inputs)]
    op.step(np, scalars, symbol(), *arrays)
    if uniform:
        scalars.append(arrays.pop(0))
    steps = {array.value: [dtype.itemsize] for array in arrays}
    loop = Loop(program.primitives, dtype, [size], size, steps, [x.value for x in scalars])
    # Only within one stage does every load of `old` come before the stores to `out`.
    if loop.buffer_bytes or len(steps) != len(arrays):
        raise UnsuitableError
    return loop


class _Symbol(NDArrayOperatorsMixin):
    """Stands for an array, and notes what ufuncs do with it. `value` is what it holds now."""

    def __init__(self, program: Program, value: int) -> None:
        self._program, self.value = program, value

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any
    ) -> "_Symbol":
        if ufunc is np.square:
            ufunc, inputs = np.multiply, inputs * 2
        if ufunc not in _ARITHMETIC or method != "__call__" or options.keys() - {"out"}:
            raise UnsuitableError
        operands = [x.value if isinstance(x, _Symbol) else float(x) for x in inputs]
        made = _Symbol(self._program, self._program.emit(ufunc.__name__, *operands))
        result: _Symbol = options.get("out", [made])[0]
        result.value = made.value
        return result

    def __setitem__(self, everything: Any, other: "_Symbol") -> None:
        self.value = other.value

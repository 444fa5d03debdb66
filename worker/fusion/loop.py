"""A loop of machine code, and how it is called."""

import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphspan.graph.op import Array
from graphspan.worker.fusion import llvm_source, machine_code
from graphspan.worker.fusion.symbols import Primitive, UnsuitableError

CACHE_LINE = 64
# This bounds the time and the memory that LLVM takes.
_MAX_LINES = 50_000
# The elements of a block, and the primitives, for which wider vectors pay.
_LONG_BLOCK, _LONG_CHAINS = 512, range(24, 128)


def is_readable(array: Array, dtype: np.dtype[Any]) -> bool:
    """Whether a loop for `dtype` may take its address. A user's op can break its promised dtype."""
    return bool(array.dtype == dtype and array.flags.aligned)


class Loop:
    """Making one compiles it. It goes over the shape `dims`, in blocks of up to `width` elements.

    `steps` has each value that is loaded or stored, with the bytes between its elements along each
    axis. See `LoopSource` for the rest.
    """

    def __init__(
        self,
        primitives: Sequence[Primitive],
        dtype: np.dtype[Any],
        dims: Sequence[int],
        width: int,
        steps: Mapping[int, Sequence[int]],
        scalars: Sequence[int] = (),
        exact: bool = True,
        foreign: Mapping[int, str] | None = None,
    ) -> None:
        varying = {value: [step != 0 for step in own] for value, own in steps.items()}
        is_long = width >= _LONG_BLOCK and len(primitives) in _LONG_CHAINS
        source = llvm_source.LoopSource(
            primitives, dtype, varying, scalars, exact, foreign or {}, is_long
        )
        if source.text.count("\n") > _MAX_LINES:
            raise UnsuitableError
        self._run = machine_code.compiled(source.text)
        # An odd number of cache lines, so that the buffers do not all map to the same sets. They
        # never touch: some of NumPy's loops take that for overlap, and then round otherwise.
        pitch = ((width * dtype.itemsize // CACHE_LINE + 1) | 1) * CACHE_LINE
        self.buffer_bytes = source.buffers * pitch
        numbers = [width, pitch, *dims, *(step for own in steps.values() for step in own)]
        self._geometry = struct.pack(f"{len(numbers)}q", *numbers)
        self._pack = struct.Struct(f"{len(steps) + 1}Q{len(scalars)}d").pack

    def run(
        self,
        start: int,
        stop: int,
        addresses: Sequence[int],
        scalars: Sequence[float] = (),
        buffers: int = 0,
    ) -> None:
        """Compute this range of the flattened shape, which is not empty, without the GIL.

        `buffers` is the address of `buffer_bytes` of scratch. Arithmetic of one stage needs none.
        """
        self._run(start, stop, self._geometry, self._pack(*addresses, buffers, *scalars))

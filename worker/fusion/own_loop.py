"""A loop compiled for one group of plain arithmetic, once that group has run for long.

It keeps each element in a register from the first node to the last, where the interpreter passes
over a tile for each node. Its bits are the interpreter's: nothing is reordered or contracted.
"""

import logging
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphspan.worker.fusion.lowering import Primitive

logger = logging.getLogger(__name__)

_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_MAX_PRIMITIVES = 64
# About what compiling takes.
REPAYS_AFTER_S = 0.5
# numba never frees machine code.
_MAX_LOOPS = 64


class OwnLoop:
    """`run` takes the rows, the columns, the scalars, and a matrix for each array."""

    def __init__(self, source: str, dtype: np.dtype[Any], loaded: int, stored: int) -> None:
        self.run: Any = None
        self._form = source, dtype, loaded, stored
        self._spent_s = 0.0
        self._once = threading.Lock()

    def miss(self, spent_s: float) -> None:
        """Note time in the interpreter. Compiling starts on a thread, so that no step waits."""
        self._spent_s += spent_s
        if self._spent_s >= REPAYS_AFTER_S and self._once.acquire(blocking=False):
            threading.Thread(target=self.compile, name="graphspan-numba", daemon=True).start()

    def compile(self) -> None:
        """Block until the loop is there, or has failed to compile, which only costs speed."""
        import numba

        source, dtype, loaded, stored = self._form
        names: dict[str, Any] = {}
        exec(source, names)
        number = numba.from_dtype(dtype)
        given = numba.types.Array(number, 2, "C", readonly=True)
        arguments = [numba.int64] * 2 + [number[::1]] + [given] * loaded + [number[:, ::1]] * stored
        try:
            jit = numba.njit(numba.void(*arguments), nogil=True, error_model="numpy")
            self.run = jit(names["loop"])
        except Exception as error:
            logger.warning("a group stays on the shared native loop, since numba failed: %s", error)


_loops: dict[tuple[str, np.dtype[Any]], OwnLoop] = {}


def own_loop(source: str, dtype: np.dtype[Any], loaded: int, stored: int) -> OwnLoop | None:
    """The process's loop for this text, unless there are too many."""
    if len(_loops) >= _MAX_LOOPS:
        for key, loop in list(_loops.items()):
            if loop.run is None:
                _loops.pop(key, None)
    if len(_loops) >= _MAX_LOOPS:
        return _loops.get((source, dtype))
    return _loops.setdefault((source, dtype), OwnLoop(source, dtype, loaded, stored))


def loop_source(
    primitives: Sequence[Primitive],
    scalars: Sequence[int],
    loaded: Sequence[tuple[int, bool, bool]],
    stored: Sequence[int],
) -> str | None:
    """None unless it is all arithmetic. `loaded` says if a value varies by row, and by column."""
    if len(primitives) > _MAX_PRIMITIVES or any(p.name not in _OPERATORS for p in primitives):
        return None
    arrays = [f"a{value}" for value, _, _ in loaded] + [f"out{value}" for value in stored]
    body = [
        *(
            f"v{v} = a{v}[{'i' if down else 0}, {'j' if across else 0}]"
            for v, down, across in loaded
        ),
        *(
            f"v{p.result} = v{p.operands[0]} {_OPERATORS[p.name]} v{p.operands[1]}"
            for p in primitives
        ),
        *(f"out{value}[i, j] = v{value}" for value in stored),
    ]
    return "\n".join(
        [
            f"def loop(rows, columns, scalars, {', '.join(arrays)}):",
            *(f"    v{value} = scalars[{index}]" for index, value in enumerate(scalars)),
            "    for i in range(rows):",
            "        for j in range(columns):",
            *(f"            {line}" for line in body),
        ]
    )

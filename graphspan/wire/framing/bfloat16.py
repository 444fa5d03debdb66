"""float32 as bfloat16 bits, which travel as uint16."""

import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Elements in one pass, so that the temporaries stay in the cache.
_TILE = 1 << 16
# From this magnitude up, rounding would give infinity, or would damage a NaN.
SPECIAL_BITS = 0x7F7F8000
_SPECIAL = np.uint32(SPECIAL_BITS).view(np.float32)
INFINITY_BITS = 0x7F800000
QUIET_NAN_BIT = 0x40


def narrow(values: NDArray[Any], out: NDArray[np.uint16]) -> NDArray[np.uint16]:
    """Round to nearest even into the contiguous `out`. A finite value stays finite."""
    source, target = np.ascontiguousarray(values).reshape(-1), out.reshape(-1)
    for start in range(0, source.size, _TILE):
        tile = source[start : start + _TILE]
        bits = tile.view(np.uint32)
        rounded = bits >> 16
        rounded &= 1
        rounded += 0x7FFF
        rounded += bits
        rounded >>= 16
        if not -_SPECIAL < tile.min() <= tile.max() < _SPECIAL:
            magnitude = bits & 0x7FFFFFFF
            np.copyto(rounded, bits >> 16, where=magnitude >= SPECIAL_BITS)
            rounded[magnitude > INFINITY_BITS] |= QUIET_NAN_BIT
        target[start : start + _TILE] = rounded
    return out


def widen(bits: NDArray[np.uint16], out: NDArray[np.float32]) -> NDArray[np.float32]:
    """The exact float32 of each value, into the contiguous `out`."""
    source, target = bits.reshape(-1), out.reshape(-1).view(np.uint32)
    for start in range(0, source.size, _TILE):
        tile = target[start : start + _TILE]
        tile[...] = source[start : start + _TILE]
        tile <<= 16
    return out


class Narrowing:
    """A large tensor that sockets narrow as its bytes go out, once for however many of them."""

    def __init__(self, values: NDArray[np.float32], out: NDArray[np.uint16]) -> None:
        self.array = out
        self.dtype, self.nbytes = out.dtype, out.nbytes
        self._source = np.ascontiguousarray(values).reshape(-1)
        self._done = 0
        self._lock = threading.Lock()

    def fill(self, nbytes: int) -> None:
        """Make the first `nbytes` of `array` valid."""
        with self._lock:
            part = slice(self._done, max(self._done, nbytes // self.dtype.itemsize))
            narrow(self._source[part], self.array.reshape(-1)[part])
            self._done = part.stop

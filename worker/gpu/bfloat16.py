"""`wire.bfloat16` on the device, with the same bits, so that half as many bytes are copied."""

import numpy as np

from graphspan.graph.op import Array, ArrayModule
from graphspan.wire.framing.bfloat16 import INFINITY_BITS, QUIET_NAN_BIT, SPECIAL_BITS

# Elements in one pass. It bounds the temporaries, which count against the device's limit.
_TILE = 1 << 21


def narrow(xp: ArrayModule, values: Array) -> Array:
    """Round float32 to nearest even. A finite value stays finite."""
    source = values.reshape(-1).view(np.uint32)
    out = xp.empty(source.shape, np.uint16)
    for start in range(0, source.size, _TILE):
        bits = source[start : start + _TILE]
        upper, magnitude = bits >> 16, bits & 0x7FFFFFFF
        rounded = (bits + ((upper & 1) + 0x7FFF)) >> 16
        upper = xp.where(magnitude > INFINITY_BITS, upper | QUIET_NAN_BIT, upper)
        out[start : start + _TILE] = xp.where(magnitude >= SPECIAL_BITS, upper, rounded)
    return out.reshape(values.shape)


def widen(bits: Array) -> Array:
    """The exact float32 of each value."""
    wide = bits.astype(np.uint32)
    wide <<= 16
    return wide.view(np.float32)

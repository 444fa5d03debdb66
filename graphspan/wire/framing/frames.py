"""The format of a connection after its handshake: frames of a kind, a length and a body.

MESSAGE  msgpack `(message, tensors)`, where each tensor is `(dtype code, shape, payload)` and the
         payload is one of:
           bytes                       the elements themselves, for a small tensor;
           (segment, offset, lease)    where they are in shared memory;
           None                        they follow in CHUNK frames.
         The payload of a string tensor is a uint8 tensor that holds a msgpack list.
CHUNK    The next bytes of the one message that is incomplete. Complete messages may come between
         chunks, so that a request or an abort never waits behind a large tensor.
SEGMENT  A segment's id. Its descriptor comes as ancillary data.
RELEASE  Leases that the receiver of a tensor no longer needs.
RETIRE   The same, but it passed them on to a peer that was lost, and may still be reading.
FORGET   Segments that their owner has freed.
OFFER    msgpack `(offer, bytes, message)`, for a message whose chunks wait until they are wanted.
WANT     Offers that the receiver takes now.
DECLINE  Offers that it never will.
MAILBOX  Nothing, and the descriptor of a `Mailbox` that later frames may come through.
RECEIPT  Leases on tensors whose chunks came before it, straight from their pages. Gets a RELEASE.
FULL     The sender had no descriptor for a SEGMENT, and reads no further. The receiver hangs up.
"""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphspan._bfloat16 import bfloat16_dtype, is_bfloat16
from graphspan.wire.memory.pool import SMALL_BYTES

Message = tuple[Any, ...]
Arrays = Sequence[Any]

MESSAGE, CHUNK, SEGMENT, RELEASE, RETIRE, FORGET = range(6)
OFFER, WANT, DECLINE, MAILBOX, RECEIPT, FULL = range(6, 12)

PREFIX = struct.Struct("<BI")

CHUNK_BYTES = 2 << 20
# Once a message holds this much in small tensors, the others follow in chunks.
MAX_INLINE_BYTES = 32 * SMALL_BYTES
# On a link that asks first, this many bytes in chunks are worth the round trip of an offer.
OFFERED_BYTES = 512 << 10

# The position is the dtype code, so new ones go at the end, after bfloat16's.
_NAMES = "O", "?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"
STRINGS = 0
# It joins the tables below when it is first sent or received.
_BFLOAT16 = 15


class _Dtypes(dict[int, np.dtype[Any]]):
    def __missing__(self, code: int) -> np.dtype[Any]:
        if code != _BFLOAT16:
            raise KeyError(code)
        return self.setdefault(code, bfloat16_dtype())


class _Codes(dict[np.dtype[Any], int]):
    def __missing__(self, dtype: np.dtype[Any]) -> int:
        if not is_bfloat16(dtype):
            raise KeyError(dtype)
        return self.setdefault(dtype, _BFLOAT16)


DTYPES = _Dtypes(enumerate(map(np.dtype, _NAMES)))
CODES = _Codes({dtype: code for code, dtype in DTYPES.items()})


def unpacked(tensor: Any) -> NDArray[Any]:
    """Return an array for what a relaying link delivered, which leaves small tensors packed."""
    if type(tensor) is tuple:
        code, shape, data = tensor
        if code == STRINGS:
            raise ProtocolError("a string tensor is not packed like the others")
        return np.ndarray(shape, DTYPES[code], data)
    array: NDArray[Any] = tensor
    return array


class ProtocolError(Exception):
    """The peer sent something that is not the protocol."""

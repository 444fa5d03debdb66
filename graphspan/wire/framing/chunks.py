"""Cutting a message's large tensors into the pieces that a socket is given."""

import dataclasses
import os
import socket
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphspan.wire.framing.bfloat16 import Narrowing
from graphspan.wire.framing.frames import CHUNK, CHUNK_BYTES, PREFIX
from graphspan.wire.memory.buffers import Segment, shareable_segment

# A smaller tensor is copied sooner than its receipt is dealt with.
MIN_LENT_BYTES = 1 << 20


@dataclasses.dataclass
class Pages:
    """Part of a segment. A socket refers to these pages until its peer has read them."""

    segment: Segment
    span: range

    def __len__(self) -> int:
        return len(self.span)

    def __getitem__(self, part: slice) -> "Pages":
        return Pages(self.segment, self.span[part])

    def send(self, sock: socket.socket) -> int:
        """Like `socket.send`, without its copy."""
        assert self.segment.descriptor is not None
        return os.sendfile(sock.fileno(), self.segment.descriptor, self.span.start, len(self))


Piece = bytes | memoryview | Pages
Streamed = NDArray[Any] | Narrowing
Stream = Iterator[list[Piece]]


def stream(
    frame: bytes, arrays: list[Streamed], lend: Callable[[NDArray[Any]], bytes] | None
) -> Stream:
    """Yield the pieces of each write: the message with its first chunk, then the other chunks.

    With `lend`, a tensor in shared memory goes as `Pages`, and the frame that this returns follows.
    """
    pieces: list[Piece] = [frame]
    for array in arrays:
        whole = array.array if isinstance(array, Narrowing) else np.ascontiguousarray(array)
        data: memoryview | Pages = whole.reshape(-1).view(np.uint8).data
        receipt = None
        if lend and len(data) >= MIN_LENT_BYTES and (segment := shareable_segment(whole)):
            offset = whole.__array_interface__["data"][0] - segment.address
            data, receipt = Pages(segment, range(offset, offset + len(data))), lend(whole)
        for start in range(0, len(data), CHUNK_BYTES):
            chunk = data[start : start + CHUNK_BYTES]
            if isinstance(array, Narrowing):
                array.fill(start + len(chunk))
            yield [*pieces, PREFIX.pack(CHUNK, len(chunk)), chunk]
            pieces = []
        if receipt is not None:
            yield [receipt]

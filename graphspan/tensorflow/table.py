"""Reading the sorted table, in LevelDB's format, that is a checkpoint's `.index`."""

from collections.abc import Iterator
from typing import NamedTuple

from graphspan.checkpoint.manifest import TENSORFLOW_MAGIC
from graphspan.tensorflow.encoding import Malformed, crc32c, masked, varint

_FOOTER_BYTES = 48
# After each block: how it is compressed, and a checksum.
_TRAILER_BYTES = 5
_PLAIN, _SNAPPY = 0, 1
# A key repeats the start of the one before, but every 16th is whole. So a block's keys cannot be
# much larger than the block. Nor can Snappy expand its input by more than this.
_MAX_EXPANSION = 32


class Row(NamedTuple):
    """`offset` is where the value is in the file, or its block if that is compressed."""

    key: bytes
    value: bytes
    offset: int


def rows(data: bytes) -> Iterator[Row]:
    """All of a table's rows. Raises Malformed."""
    footer = len(data) - _FOOTER_BYTES
    if footer < 0 or not data.endswith(TENSORFLOW_MAGIC):
        raise Malformed(len(data), "it ends without its footer")
    at = footer
    for _ in range(2):  # The place of a block of filters, which TensorFlow leaves empty.
        _, at = varint(data, at, len(data))
    start, at = varint(data, at, len(data))
    size, _ = varint(data, at, len(data))
    if start + size + _TRAILER_BYTES > footer:
        raise Malformed(footer, "the footer points past the end")
    free, previous = 0, None
    for _, handle, offset in _block(data, start, size):
        try:
            first, at = varint(handle, 0, len(handle))
            length, _ = varint(handle, at, len(handle))
        except Malformed as error:
            raise Malformed(offset, error.cause) from None
        if first < free or (free := first + length + _TRAILER_BYTES) > start:
            raise Malformed(offset, "a block overlaps another, or lies past the end")
        for row in _block(data, first, length):
            if previous is not None and row.key <= previous:
                raise Malformed(row.offset, "the keys are out of order")
            previous = row.key
            yield row


def _block(data: bytes, start: int, size: int) -> list[Row]:
    end = start + size
    if masked(crc32c(data[start : end + 1])) != int.from_bytes(data[end + 1 : end + 5], "little"):
        raise Malformed(start, "a block fails its checksum")
    if data[end] not in (_PLAIN, _SNAPPY):
        raise Malformed(end, "a block is compressed in an unknown way")
    try:
        if data[end] == _SNAPPY:
            return [row._replace(offset=start) for row in _rows(unsnap(data[start:end]))]
        return [row._replace(offset=start + row.offset) for row in _rows(data[start:end])]
    except Malformed as error:
        raise Malformed(start + (error.offset if data[end] == _PLAIN else 0), error.cause) from None


def _rows(block: bytes) -> Iterator[Row]:
    # It ends with the offsets of the whole keys, for a binary search, and their count.
    end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
    if end < 0:
        raise Malformed(0, "a block is too short")
    at, key, budget = 0, b"", _MAX_EXPANSION * len(block)
    while (start := at) < end:
        shared, at = varint(block, at, end)
        own, at = varint(block, at, end)
        size, at = varint(block, at, end)
        if shared > len(key) or at + own + size > end or (budget := budget - shared) < 0:
            raise Malformed(start, "a row is longer than its block")
        key, at = key[:shared] + block[at : at + own], at + own + size
        yield Row(key, block[at - size : at], at - size)


def unsnap(data: bytes) -> bytes:
    """Undo Snappy, which the format allows for each block. Raises Malformed."""
    size, at = varint(data, 0, len(data))
    if size > _MAX_EXPANSION * len(data):
        raise Malformed(0, "a compressed block claims more bytes than it can hold")
    out = bytearray()
    while at < len(data) and len(out) <= size:
        length, kind = divmod(data[at], 4)
        extra = max(length - 59, 0) if kind == 0 else 1 << kind - 1
        number, at = int.from_bytes(data[at + 1 : at + 1 + extra], "little"), at + 1 + extra
        if kind == 0:  # Bytes as they are.
            length = (number if extra else length) + 1
            out += data[at : (at := at + length)]
            continue
        length, back = (
            (length % 8 + 4, length >> 3 << 8 | number) if kind == 1 else (length + 1, number)
        )
        if not 0 < back <= len(out):
            raise Malformed(0, "a compressed block refers to bytes before its start")
        source = out[len(out) - back : len(out) - back + length]
        out += (source * -(-length // len(source)))[:length]
    if len(out) != size or at != len(data):
        raise Malformed(0, "a compressed block has the wrong length")
    return bytes(out)

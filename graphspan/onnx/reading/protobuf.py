"""Protocol buffers' wire format, for walking a message without parsing all of it."""

import mmap
from collections.abc import Iterator
from typing import NamedTuple

from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

# Protocol buffers' wire types.
_VARINT, _FIXED64, BYTES, _FIXED32 = 0, 1, 2, 5
Bytes = bytes | mmap.mmap


class Field(NamedTuple):
    """`start`, `payload` and `end` are offsets in the data."""

    number: int
    wire_type: int
    start: int
    payload: int
    end: int


def fields(data: Bytes, position: int, limit: int) -> Iterator[Field]:
    """Yield the fields of a message. Raises EOFError if one runs past `limit`."""
    while position < limit:
        key, payload = _read_varint(data, position, limit)
        number, wire_type = divmod(key, 8)
        if wire_type == _VARINT:
            end = _read_varint(data, payload, limit)[1]
        elif wire_type == BYTES:
            length, payload = _read_varint(data, payload, limit)
            end = payload + length
        elif wire_type in (_FIXED64, _FIXED32):
            end = payload + (8 if wire_type == _FIXED64 else 4)
        else:
            raise DecodeError
        if not number:
            raise DecodeError
        if end > limit:
            raise EOFError
        yield Field(number, wire_type, position, payload, end)
        position = end


def _read_varint(data: Bytes, position: int, limit: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[position : min(position + 10, limit)]):
        value |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            return value, position + count + 1
    raise EOFError if position + 10 > limit else DecodeError


def varint(value: int) -> bytes:
    """The encoding of a whole number, 0 or more."""
    groups = [(value >> shift) & 0x7F for shift in range(0, value.bit_length() or 1, 7)]
    return bytes([group | 0x80 for group in groups[:-1]] + groups[-1:])

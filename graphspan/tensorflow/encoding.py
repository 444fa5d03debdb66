"""What TensorFlow's formats share: varints, masked checksums, and the error for a damaged file."""

from typing import Any

import google_crc32c

from graphspan import errors

_MAX_VARINT_BYTES = 10


class Malformed(Exception):
    """Raised by a parser that knows the offset of a fault, but not the file's name."""

    def __init__(self, offset: int, cause: str) -> None:
        super().__init__(offset, cause)
        self.offset = offset
        self.cause = cause


def corrupt(
    what: str, offset: int, cause: str, remedy: str = "copy the file again, or write it anew."
) -> errors.OpError:
    """The error for a file that is cut short or damaged. `what` has its name in it."""
    return errors.DataLossError(
        message=f"{what} is damaged at offset {offset}: {cause}.", remedy=remedy
    )


def varint(data: bytes | memoryview, at: int, end: int) -> tuple[int, int]:
    """The number at an offset, and the offset after it. Raises Malformed."""
    value = 0
    for index in range(at, min(end, at + _MAX_VARINT_BYTES)):
        value |= (data[index] & 0x7F) << 7 * (index - at)
        if data[index] < 0x80:
            return value, index + 1
    raise Malformed(at, "a number does not end")


def crc32c(data: Any, earlier: int = 0) -> int:
    """The CRC-32C of bytes or of a flat uint8 array, after data whose CRC-32C was `earlier`."""
    return int(google_crc32c.extend(earlier, data))


def masked(crc: int) -> int:
    """A CRC-32C as the files store it."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF

"""Files of records: TFRecords, records of one length, and lines.

Each generator opens its file at the first `next`, and closes it when it ends or is closed. It
raises DataLossError when it comes to damage.
"""

import struct
from collections.abc import Generator

from graphspan.tensorflow.compression import Path, opened
from graphspan.tensorflow.encoding import Malformed, crc32c, masked

Records = Generator[bytes, None, None]
Compression = str | bytes | None

# A TFRecord is its length, a checksum of that, its bytes, and a checksum of those.
_LENGTH = struct.Struct("<Q")
_CHECKSUM_BYTES = 4
_HEADER_BYTES = _LENGTH.size + _CHECKSUM_BYTES
_LARGE_BYTES = 1 << 16


def _checksum(data: bytes) -> bytes:
    return masked(crc32c(data)).to_bytes(_CHECKSUM_BYTES, "little")


def framed(record: bytes) -> bytes:
    """A record as a TFRecord file has it."""
    length = _LENGTH.pack(len(record))
    return b"".join([length, _checksum(length), record, _checksum(record)])


def tfrecords(path: Path, compression: Compression = None) -> Records:
    """The records of a TFRecord file."""
    with opened(path, compression) as source:
        while header := source.read(_HEADER_BYTES):
            start = source.offset - len(header)
            if len(header) < _HEADER_BYTES:
                raise Malformed(start, "it ends within the length of a record")
            if header[_LENGTH.size :] != _checksum(header[: _LENGTH.size]):
                raise Malformed(start, "the length of a record fails its checksum")
            [length] = _LENGTH.unpack_from(header)
            left = source.left() if length > _LARGE_BYTES else None
            record = source.read(length) if left is None or length <= left else b""
            checksum = source.read(_CHECKSUM_BYTES)
            if len(record) < length or len(checksum) < _CHECKSUM_BYTES:
                raise Malformed(start, f"it ends within a record of {length} bytes")
            if checksum != _checksum(record):
                raise Malformed(start, "a record fails its checksum")
            yield record


def fixed_length_records(
    path: Path,
    record_bytes: int,
    header_bytes: int = 0,
    footer_bytes: int = 0,
    hop_bytes: int = 0,
    compression: Compression = None,
) -> Records:
    """The records between a header and a footer, which must fill that space.

    With `hop_bytes`, a record begins every so many bytes, and what is left over is dropped.
    """
    if record_bytes < 1 or min(header_bytes, footer_bytes, hop_bytes) < 0:
        raise ValueError("record_bytes must be positive, and no other size may be negative")
    hop, wanted = hop_bytes or record_bytes, record_bytes + footer_bytes
    with opened(path, compression) as source:
        source.skip(header_bytes)
        ahead = source.read(wanted)
        if source.offset < header_bytes + footer_bytes:
            raise Malformed(source.offset, "it is shorter than its header and footer")
        while len(ahead) == wanted:
            yield ahead[:record_bytes]
            source.skip(hop - wanted)
            ahead = ahead[hop:] + source.read(min(hop, wanted))
        if hop == record_bytes and (rest := len(ahead) - footer_bytes):
            cause = f"its last record has only {rest} of {record_bytes} bytes"
            raise Malformed(source.offset - len(ahead), cause)


def lines(path: Path, compression: Compression = None) -> Records:
    """The lines of a file. As in TensorFlow, they lose their newline and every carriage return."""
    with opened(path, compression) as source:
        while line := source.line():
            if text := line.replace(b"\r", b""):
                yield text.removesuffix(b"\n")

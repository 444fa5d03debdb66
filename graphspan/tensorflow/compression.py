"""Files that are plain, or compressed as a whole with GZIP or ZLIB."""

import contextlib
import io
import os
import stat
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from graphspan import errors
from graphspan.checkpoint.files import file_errors
from graphspan.tensorflow.encoding import Malformed, corrupt

# The most that one record or line of a compressed file may have, as its size proves nothing.
MAX_INFLATED_BYTES = 256 << 20
# What zlib's `wbits` adds to the window's bits, to ask for each header.
HEADERS = {"ZLIB": 0, "GZIP": 16}

_CHUNK_BYTES = 256 << 10
_GZIP_MAGIC = b"\x1f\x8b\x08"

Path = str | bytes | os.PathLike[str]


def compression_name(compression: str | bytes | None) -> str:
    """One of "", "ZLIB" and "GZIP". Raises ValueError."""
    name = compression.decode(errors="replace") if isinstance(compression, bytes) else compression
    if name not in (None, "", *HEADERS):
        raise ValueError(f'compression_type must be "GZIP", "ZLIB" or ""; got {compression!r}')
    return name or ""


def local_path(path: Path) -> str:
    """The path as text. Raises UnimplementedError for a URL."""
    text = os.fsdecode(path).removeprefix("file://")
    if "://" in text:
        raise errors.UnimplementedError(
            message=f"cannot use {text!r}: only local files are read and written.",
            remedy="mount the storage, and give its path.",
        )
    return text


def reading(path: str) -> contextlib.AbstractContextManager[None]:
    """Turn an OSError into the `OpError` for it."""
    remedy = "check the path; the process that reads the file must be able to open it"
    return file_errors(f"cannot read {path!r}", remedy)


class _Inflated(io.RawIOBase):
    """What a compressed file holds. It never inflates more than it is asked for."""

    def __init__(self, file: BinaryIO, compression: str) -> None:
        self._file = file
        self._compression = compression
        self._stream: Any = None
        self._pending = b""
        self._offset = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            self._pending = self._pending or self._file.read(io.DEFAULT_BUFFER_SIZE)
            ended = not self._pending
            if self._stream is None or self._stream.eof:  # Another stream may follow.
                if ended:
                    return 0
                self._stream = zlib.decompressobj(zlib.MAX_WBITS + HEADERS[self._compression])
            try:
                data = self._stream.decompress(self._pending, len(buffer))
            except zlib.error as error:
                reason = str(error).rpartition(": ")[2]
                cause = f"it is not valid {self._compression} ({reason})"
                raise Malformed(self._offset, cause) from None
            self._pending = self._stream.unused_data or self._stream.unconsumed_tail
            if data:
                buffer[: len(data)] = data
                self._offset += len(data)
                return len(data)
            if ended and not self._stream.eof:
                raise Malformed(self._offset, f"its {self._compression} stream is cut short")


class Source:
    """An open file. `offset` counts the bytes that were read, after decompression."""

    def __init__(self, file: io.BufferedReader, compression: str) -> None:
        self._file = file
        self._stream = io.BufferedReader(_Inflated(file, compression)) if compression else file
        self._is_sized = not compression and stat.S_ISREG(os.fstat(file.fileno()).st_mode)
        self.offset = 0

    def left(self) -> int | None:
        """How many bytes are still to come, if that can be told."""
        return os.fstat(self._file.fileno()).st_size - self.offset if self._is_sized else None

    def read(self, size: int) -> bytes:
        """Fewer bytes only at the end. Raises Malformed."""
        if size > _CHUNK_BYTES:
            if (left := self.left()) is None:
                self._check_length(size)
                chunks = (min(size - at, _CHUNK_BYTES) for at in range(0, size, _CHUNK_BYTES))
                return b"".join(map(self.read, chunks))
            size = max(min(size, left), 0)
        data = self._stream.read(size)
        self.offset += len(data)
        return data

    def skip(self, size: int) -> None:
        """Go past so many bytes, or to the end."""
        while size > 0 and (data := self.read(min(size, _CHUNK_BYTES))):
            size -= len(data)

    def line(self) -> bytes:
        """With its newline. Empty at the end. Raises Malformed."""
        line = self._stream.readline(-1 if self._is_sized else MAX_INFLATED_BYTES + 1)
        if not self._is_sized:
            self._check_length(len(line))
        self.offset += len(line)
        return line

    def _check_length(self, size: int) -> None:
        if size > MAX_INFLATED_BYTES:
            limit = f"{MAX_INFLATED_BYTES >> 20} MiB"
            cause = f"a record is longer than {limit}, which only an uncompressed file may have"
            raise Malformed(self.offset, cause)


@contextlib.contextmanager
def opened(path: Path, compression: str | bytes | None) -> Iterator[Source]:
    """Open a file. Malformed becomes DataLossError, and an OSError its `OpError`."""
    name, compression = local_path(path), compression_name(compression)
    with reading(name), open(name, "rb") as file:
        is_gzip = file.peek(len(_GZIP_MAGIC)).startswith(_GZIP_MAGIC)
        try:
            yield Source(file, compression)
        except Malformed as error:
            what = f"{name!r}, once decompressed," if compression else repr(name)
            if is_gzip and compression != "GZIP":
                remedy = 'it begins as a GZIP file does; pass compression_type="GZIP".'
            elif error.offset == 0:
                remedy = "check that it has this format, and this compression_type."
            else:
                remedy = "copy the file again, or write it anew."
            raise corrupt(what, error.offset, error.cause, remedy) from None

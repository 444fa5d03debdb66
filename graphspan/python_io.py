"""Writing and reading TFRecord files in this process, as in `tf.python_io`."""

import contextlib
import dataclasses
import threading
import weakref
import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, BinaryIO, Self

from graphspan import errors
from graphspan._absent import explainer
from graphspan.checkpoint.files import file_errors
from graphspan.graph.user_code import warn_ignored
from graphspan.tensorflow import records
from graphspan.tensorflow.compression import HEADERS, Path, compression_name, local_path

__all__ = ["TFRecordCompressionType", "TFRecordOptions", "TFRecordWriter", "tf_record_iterator"]


class TFRecordCompressionType:
    """Numbers that can stand for "", "ZLIB" and "GZIP"."""

    NONE = 0
    ZLIB = 1
    GZIP = 2


@dataclasses.dataclass
class TFRecordOptions:
    """How a TFRecord file is compressed: "GZIP", "ZLIB" or not at all, and zlib's settings."""

    compression_type: Any = None
    flush_mode: int | None = None
    input_buffer_size: int | None = None
    output_buffer_size: int | None = None
    window_bits: int | None = None
    compression_level: int | None = None
    compression_method: int | None = None
    mem_level: int | None = None
    compression_strategy: int | None = None

    def __post_init__(self) -> None:
        self.get_compression_type_string(self)
        warn_ignored(
            "graphspan chooses its own buffers",
            flush_mode=self.flush_mode,
            input_buffer_size=self.input_buffer_size,
            output_buffer_size=self.output_buffer_size,
        )

    @classmethod
    def get_compression_type_string(cls, options: Any) -> str:
        """Give "", "ZLIB" or "GZIP" for options, a name, a number or None. Raises ValueError."""
        kind = options.compression_type if isinstance(options, TFRecordOptions) else options
        return ("", "ZLIB", "GZIP")[kind] if kind in range(3) else compression_name(kind)


def _compressor(options: Any) -> Any:
    if not (name := TFRecordOptions.get_compression_type_string(options)):
        return None
    own = options if isinstance(options, TFRecordOptions) else TFRecordOptions()
    return zlib.compressobj(
        zlib.Z_DEFAULT_COMPRESSION if own.compression_level is None else own.compression_level,
        own.compression_method or zlib.DEFLATED,
        (own.window_bits or zlib.MAX_WBITS) % 16 + HEADERS[name],
        own.mem_level or zlib.DEF_MEM_LEVEL,
        own.compression_strategy or zlib.Z_DEFAULT_STRATEGY,
    )


class TFRecordWriter:
    """Writes records to a new file. `options` is a `TFRecordOptions`, "GZIP" or "ZLIB".

    The file is complete once the writer is closed, collected, or the program ends.
    """

    def __init__(self, path: Path, options: Any = None) -> None:
        self._path = local_path(path)
        self._compressor = _compressor(options)
        self._lock = threading.Lock()
        with self._writing():
            self._file = open(self._path, "wb")  # noqa: SIM115
        self._finish = weakref.finalize(self, _finish, self._file, self._compressor)

    def _writing(self) -> contextlib.AbstractContextManager[None]:
        remedy = "check that its folder exists, can be written to, and has room"
        return file_errors(f"cannot write {self._path!r}", remedy)

    def _check_open(self) -> None:
        if self._file.closed:
            raise errors.FailedPreconditionError(
                message=f"the writer of {self._path!r} is closed.", remedy="make a new one."
            )

    def write(self, record: bytes | str) -> None:
        """Add a record, such as `example.SerializeToString()`. Text is encoded as UTF-8."""
        if not isinstance(record, bytes | bytearray | memoryview | str):
            raise TypeError(
                f"a record must be bytes, such as example.SerializeToString(); "
                f"got a {type(record).__name__}"
            )
        data = records.framed(record.encode() if isinstance(record, str) else bytes(record))
        with self._lock, self._writing():
            self._check_open()
            self._file.write(self._compressor.compress(data) if self._compressor else data)

    def flush(self) -> None:
        """Let readers see all the records so far."""
        with self._lock, self._writing():
            self._check_open()
            if self._compressor:
                self._file.write(self._compressor.flush(zlib.Z_SYNC_FLUSH))
            self._file.flush()

    def close(self) -> None:
        """Complete the file. It may be called again."""
        with self._lock, self._writing():
            self._finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _finish(file: BinaryIO, compressor: Any) -> None:
    with file:
        if compressor:
            file.write(compressor.flush())


def tf_record_iterator(path: Path, options: Any = None) -> Iterator[bytes]:
    """The records of a file. `options` is as for the writer.

    Iterating raises NotFoundError if there is no file, and DataLossError where it is damaged.
    """
    return records.tfrecords(path, TFRecordOptions.get_compression_type_string(options))


if not TYPE_CHECKING:
    __getattr__ = explainer(__name__)

"""Readers, which give the records of the files that a queue names."""

import operator
from typing import Any

from graphspan.graph.defaults import name_scope
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.ops.base.arguments import convert_indices
from graphspan.ops.base.core import add_node
from graphspan.ops.io.inputs.files import working_folder
from graphspan.ops.queues import reader_ops
from graphspan.python_io import TFRecordOptions
from graphspan.queue.queues import QueueBase, private_resource


class ReaderBase:
    """Reads one file after another, on the task of the queue that names them.

    Each session has its own place in them. Steps that read at once get different records.
    """

    def __init__(self, kind: str, options: tuple[Any, ...], name: str | None) -> None:
        self._fields = kind, options, working_folder()
        with name_scope(name, type(self).__name__) as scope:
            self._resource = private_resource(scope)

    def _read(self, queue: QueueBase, count: list[Tensor], name: str) -> tuple[Tensor, Tensor]:
        if not isinstance(queue, QueueBase) or queue.dtypes != [dtypes.string]:
            raise TypeError(
                "a reader takes a queue of file names, such as train.string_input_producer makes; "
                f"got {queue!r}"
            )
        # It is beside its queue, wherever it was made.
        self._resource.op.device = queue.queue_ref.device
        node = queue._add(reader_ops.Read, self._fields, [self._resource, *count], name)
        queue._takers.append(node)
        return node.outputs[0], node.outputs[1]

    def read(self, queue: QueueBase, name: str | None = None) -> tuple[Tensor, Tensor]:
        """The next record: a key that says where it is, and its bytes.

        Raises OutOfRangeError once the queue is closed and all its files are read.
        """
        return self._read(queue, [], name or "ReaderRead")

    def read_up_to(
        self, queue: QueueBase, num_records: Any, name: str | None = None
    ) -> tuple[Tensor, Tensor]:
        """Vectors of the next keys and records, which are shorter at the end of a file."""
        with name_scope(name, "ReaderReadUpTo", [self._resource]) as scope:
            return self._read(queue, [convert_indices(num_records, "num_records")], scope)

    def _counts(self, name: str | None) -> Operation:
        with self._resource.graph.colocate_with(self._resource, ignore_existing=True):
            return add_node(reader_ops.Counts(), [self._resource], name)

    def num_records_produced(self, name: str | None = None) -> Tensor:
        """How many records it has given."""
        return self._counts(name).outputs[0]

    def num_work_units_completed(self, name: str | None = None) -> Tensor:
        """How many files it has finished."""
        return self._counts(name).outputs[1]


class WholeFileReader(ReaderBase):
    """Each file is one record, whose key is the file's name."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__("whole", (), name)


class TextLineReader(ReaderBase):
    """Each line is a record, without its newline. It skips each file's header lines."""

    def __init__(self, skip_header_lines: int | None = None, name: str | None = None) -> None:
        super().__init__("lines", _sizes(skip_header_lines=skip_header_lines), name)


class FixedLengthRecordReader(ReaderBase):
    """Records of one length, between a header and a footer. `encoding` is "GZIP" or "ZLIB"."""

    def __init__(
        self,
        record_bytes: int,
        header_bytes: int | None = None,
        footer_bytes: int | None = None,
        hop_bytes: int | None = None,
        name: str | None = None,
        encoding: str | None = None,
    ) -> None:
        if operator.index(record_bytes) < 1:
            raise ValueError(f"record_bytes must be at least 1; got {record_bytes}")
        sizes = _sizes(header_bytes=header_bytes, footer_bytes=footer_bytes, hop_bytes=hop_bytes)
        super().__init__("fixed", (int(record_bytes), *sizes, encoding), name)


class TFRecordReader(ReaderBase):
    """The records of TFRecord files. `options` is a `TFRecordOptions`, "GZIP" or "ZLIB"."""

    def __init__(self, name: str | None = None, options: Any = None) -> None:
        super().__init__("tfrecord", (TFRecordOptions.get_compression_type_string(options),), name)


def _sizes(**given: int | None) -> tuple[int, ...]:
    for name, size in given.items():
        if operator.index(size or 0) < 0:
            raise ValueError(f"{name} cannot be negative; got {size}")
    return tuple(int(size or 0) for size in given.values())

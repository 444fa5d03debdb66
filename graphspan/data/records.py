"""Datasets of the records in files."""

from typing import Any

from graphspan.data.dataset import Dataset
from graphspan.data.stages import add_stage, scalar, stage_scope
from graphspan.data.structure import ElementType
from graphspan.graph.types import dtypes
from graphspan.ops.base.core import is_tensor
from graphspan.ops.io.inputs import record_datasets
from graphspan.ops.io.inputs.files import as_names, working_folder


class _RecordDataset(Dataset):
    def __init__(
        self,
        kind: type[record_datasets.RecordStage],
        filenames: Any,
        compression: Any,
        width: Any,
        name: str | None,
        **sizes: Any,
    ) -> None:
        from graphspan.tensorflow.compression import compression_name

        names = filenames
        if not isinstance(names, Dataset):
            names = Dataset.from_tensors(as_names(filenames))
        if names._element[:2] != (None, (dtypes.string,)):
            raise TypeError(
                f"filenames must be strings, or a dataset of them; got {names._element}"
            )
        if not is_tensor(compression):
            compression = compression_name(compression)
        with stage_scope(name, type(self).__name__, [names._stage.node]) as scope:
            arguments = [
                scalar(compression, "compression_type", dtypes.string),
                scalar(1 if width is None else width, "num_parallel_reads"),
                *(scalar(0 if size is None else size, role) for role, size in sizes.items()),
            ]
            stage = add_stage(kind(names._ids, working_folder()), scope, [names._stage], arguments)
        super().__init__(stage, ElementType(None, (dtypes.string,), ((),)))


class TFRecordDataset(_RecordDataset):
    """The records of TFRecord files, as strings. The pipeline's task reads them.

    `filenames` is a path, a list or a tensor of them, or a dataset of them. `compression_type` is
    "GZIP", "ZLIB" or None. With `num_parallel_reads`, that many files give a record each in turn.
    `buffer_size` is only a hint, and is not used.
    """

    def __init__(
        self,
        filenames: Any,
        compression_type: Any = None,
        buffer_size: Any = None,
        num_parallel_reads: Any = None,
        name: str | None = None,
    ) -> None:
        kind = record_datasets.TFRecords
        super().__init__(kind, filenames, compression_type, num_parallel_reads, name)


class TextLineDataset(_RecordDataset):
    """The lines of text files, without their ends. The arguments are as for `TFRecordDataset`."""

    def __init__(
        self,
        filenames: Any,
        compression_type: Any = None,
        buffer_size: Any = None,
        num_parallel_reads: Any = None,
        name: str | None = None,
    ) -> None:
        kind = record_datasets.TextLines
        super().__init__(kind, filenames, compression_type, num_parallel_reads, name)


class FixedLengthRecordDataset(_RecordDataset):
    """The strings of `record_bytes` that fill each file between its header and its footer.

    The other arguments are as for `TFRecordDataset`.
    """

    def __init__(
        self,
        filenames: Any,
        record_bytes: Any,
        header_bytes: Any = None,
        footer_bytes: Any = None,
        buffer_size: Any = None,
        compression_type: Any = None,
        num_parallel_reads: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            record_datasets.FixedLengthRecords,
            filenames,
            compression_type,
            num_parallel_reads,
            name,
            record_bytes=record_bytes,
            header_bytes=header_bytes,
            footer_bytes=footer_bytes,
        )

"""The stages of an input pipeline that read files."""

import collections
import contextlib
from collections.abc import Generator
from typing import Any

import numpy as np

from graphspan.errors import NotFoundError, OpError
from graphspan.graph.op import Array, op_base, register_op
from graphspan.ops.io.datasets import Item, Items, Stage, StageContext, tunable, whole_number
from graphspan.ops.io.inputs.files import matches, resolved

_Records = Generator[bytes, None, None]


@register_op("gs.MatchingFilesDataset")
class ListFiles(Stage):
    """Its input is the patterns."""

    folder: bytes

    def items(self, context: StageContext, patterns: Array) -> Items:
        if not (names := matches(self.folder, patterns)):
            raise NotFoundError(
                message=f"no file matches {patterns.tolist()!r}.",
                remedy="check the pattern; the pipeline's task must see the files.",
            )
        for name in names:
            yield (np.array(name, object),)


@op_base
class RecordStage(Stage):
    """Its source gives the names of files. Its first inputs are their compression, and how many
    are open at once, to give a record each in turn."""

    folder: bytes

    def records(self, path: str, compression: bytes, *sizes: Any, **unused: Any) -> _Records:
        """Those of one file."""
        raise NotImplementedError

    def check(self, compression: Array, width: Array, *sizes: Array) -> None:
        from graphspan.tensorflow.compression import compression_name

        compression_name(compression.item())
        tunable(width, "num_parallel_reads", 1)

    def items(
        self, context: StageContext, compression: Array, width: Array, *sizes: Array
    ) -> Items:
        with contextlib.closing(context.read()) as source:
            files = (
                self._file(context, name, compression.item(), *map(int, sizes))
                for item in source
                for name in ([item] if isinstance(item, OpError) else item[0].flat)
            )
            yield from _in_turn(files, tunable(width, "num_parallel_reads", 1))

    def _file(self, context: StageContext, name: bytes | OpError, *arguments: Any) -> Items:
        """An error ends the file, and the next one follows."""
        if isinstance(name, OpError):
            yield name
            return
        try:
            with contextlib.closing(self.records(resolved(self.folder, name), *arguments)) as own:
                for record in own:
                    yield (np.array(record, object),)
        except OpError as error:
            yield context.explain(error)


def _in_turn(passes: Generator[Items, None, None], width: int) -> Items:
    """An item from each of `width` passes in turn. A new pass replaces each that ends."""
    slots: collections.deque[Items | None] = collections.deque()
    unused = width
    try:
        while unused or slots:
            own, unused = (None, unused - 1) if unused else (slots.popleft(), 0)
            if own is None and (own := next(passes, None)) is None:
                unused = 0
                continue
            item: Item | None = next(own, None)
            slots.append(None if item is None else own)
            if item is not None:
                yield item
    finally:
        for own in filter(None, slots):
            own.close()


@register_op("gs.TFRecordDataset")
class TFRecords(RecordStage):
    def records(self, path: str, compression: bytes) -> _Records:
        from graphspan.tensorflow.records import tfrecords

        return tfrecords(path, compression)


@register_op("gs.TextLineDataset")
class TextLines(RecordStage):
    def records(self, path: str, compression: bytes) -> _Records:
        from graphspan.tensorflow.records import lines

        return lines(path, compression)


@register_op("gs.FixedLengthRecordDataset")
class FixedLengthRecords(RecordStage):
    """Its other inputs are the sizes of a record, of the header and of the footer."""

    def check(self, compression: Array, width: Array, *sizes: Array) -> None:
        super().check(compression, width)
        record, header, footer = sizes
        whole_number(record, "record_bytes", 1)
        whole_number(header, "header_bytes", 0)
        whole_number(footer, "footer_bytes", 0)

    def records(self, path: str, compression: bytes, *sizes: int) -> _Records:
        from graphspan.tensorflow.records import fixed_length_records

        record, header, footer = sizes
        return fixed_length_records(path, record, header, footer, compression=compression)

"""What the `.index` of a TensorFlow checkpoint says: its tensors, and where their bytes are."""

import itertools
from typing import Any, NamedTuple

from graphspan import errors
from graphspan.checkpoint.manifest import (
    Box,
    Entry,
    Extent,
    Piece,
    any_overlap,
    checked_shape,
    whole,
)
from graphspan.graph.types import dtypes
from graphspan.graph.types.dtypes import DType
from graphspan.tensorflow import schemas, table
from graphspan.tensorflow.encoding import Malformed, corrupt
from graphspan.tensorflow.table import Row

_VERSION = 1
# The key of a part of a partitioned variable starts with it.
_SLICE_PREFIX = b"\0"


class Unreadable(NamedTuple):
    """A tensor of a type that graphspan lacks, such as an iterator's state."""

    type_name: str
    shape: tuple[int, ...]


class Index(NamedTuple):
    """Each extent has one checksum, a masked CRC-32C of all its bytes."""

    shard_count: int
    variables: dict[str, Entry]
    unreadable: dict[str, Unreadable]


def parse_index(data: bytes, file: str) -> Index:
    """Raises DataLossError, or UnimplementedError for a kind of checkpoint that is not read."""
    try:
        return _Parser(data, repr(file)).index()
    except Malformed as error:
        raise corrupt(repr(file), error.offset, error.cause) from None


class _Parser:
    def __init__(self, data: bytes, what: str) -> None:
        self._what = what
        self._rows = {row.key: row for row in table.rows(data)}
        if b"" not in self._rows:
            raise Malformed(0, "it has no header")
        self._header = self._message(schemas.BundleHeaderProto, self._rows.pop(b""))
        # The shard, start and end of each piece, and the offset of its row.
        self._spans: list[tuple[int, int, int, int]] = []

    def _message(self, kind: Any, row: Row) -> Any:
        return schemas.parse_binary(kind, row.value, self._what, row.offset)

    def index(self) -> Index:
        if self._header.endianness or self._header.version.min_consumer > _VERSION:
            raise errors.UnimplementedError(
                message=f"{self._what} is big-endian, or of a later version than {_VERSION}.",
                remedy="load it with TensorFlow on a little-endian machine, and save it again.",
            )
        index = Index(self._header.num_shards, {}, {})
        for key, row in self._rows.items():
            if key.startswith(_SLICE_PREFIX):
                continue
            name = key.decode(errors="surrogateescape")
            stored = self._message(schemas.BundleEntryProto, row)
            shape = _shape(stored, row)
            if (dtype := schemas.dtype_of(stored.dtype)) is None:
                index.unreadable[name] = Unreadable(schemas.type_name(stored.dtype), shape)
                continue
            pieces = [self._slice(row, part, shape, dtype) for part in stored.slices]
            if any_overlap([piece.box for piece in pieces]):
                raise Malformed(row.offset, f"two parts of {name!r} overlap")
            pieces = pieces or [self._piece(row, whole(shape), dtype)]
            index.variables[name] = Entry(dtype, shape, tuple(pieces))
        # So the tensors together are no larger than the files.
        for before, (shard, start, _, offset) in itertools.pairwise(sorted(self._spans)):
            if shard == before[0] and start < before[2]:
                raise Malformed(offset, "two tensors share their bytes")
        return index

    def _slice(self, row: Row, part: Any, shape: tuple[int, ...], dtype: DType) -> Piece:
        spans = [(own.start, own.length if own.HasField("length") else -1) for own in part.extent]
        own = self._rows.get(_slice_key(row.key, spans))
        if own is None or len(spans) != len(shape):
            raise Malformed(row.offset, "a part of a partitioned variable is not listed")
        lengths = (
            dim if length == -1 else length for (_, length), dim in zip(spans, shape, strict=True)
        )
        box = Box(tuple(start for start, _ in spans), tuple(lengths))
        if box.meet(whole(shape)) != box:
            raise Malformed(row.offset, "a part lies outside its variable")
        return self._piece(own, box, dtype)

    def _piece(self, row: Row, box: Box, dtype: DType) -> Piece:
        stored = self._message(schemas.BundleEntryProto, row)
        if _shape(stored, row) != box.shape or schemas.dtype_of(stored.dtype) is not dtype:
            raise Malformed(row.offset, "a part differs from its variable in shape or dtype")
        # Each string has a length of one byte or more, and a checksum follows the lengths.
        if (
            stored.size < box.size + 4
            if dtype is dtypes.string
            else stored.size != box.size * dtype.size
        ):
            raise Malformed(
                row.offset, f"a tensor of the shape {box.shape} has {stored.size} bytes"
            )
        if stored.offset < 0 or not 0 <= stored.shard_id < self._header.num_shards:
            raise Malformed(row.offset, "a tensor lies outside the shards")
        if stored.size:
            end = stored.offset + stored.size
            self._spans.append((stored.shard_id, stored.offset, end, row.offset))
        return Piece(box, stored.shard_id, Extent(stored.offset, stored.size, (stored.crc32c,)))


def _shape(stored: Any, row: Row) -> tuple[int, ...]:
    try:
        return checked_shape([dim.size for dim in stored.shape.dim])
    except ValueError as error:
        raise Malformed(row.offset, str(error)) from None


def _slice_key(name: bytes, spans: list[tuple[int, int]]) -> bytes:
    """A part's key, in an encoding that sorts as the name and the numbers do."""
    escaped = b"\0\xff".join(run.replace(b"\xff", b"\xff\0") for run in name.split(b"\0"))
    rank = len(spans).to_bytes(-(-len(spans).bit_length() // 8))
    numbers = map(_ordered, itertools.chain.from_iterable(spans))
    return b"".join([_SLICE_PREFIX, escaped, b"\0\1", bytes([len(rank)]), rank, *numbers])


def _ordered(number: int) -> bytes:
    """Two's complement, with one leading bit flipped for each byte."""
    size = max(number, ~number).bit_length() // 7 + 1
    return (number % (1 << 8 * size) ^ ((1 << size) - 1 << 7 * size)).to_bytes(size)

"""Writing and reading shards, which are safetensors files.

They are streamed block by block, straight from and into the arrays: that makes no copy, releases
the GIL, checksums the bytes while they are in the cache, and lets an aborted step stop. Nothing is
memory-mapped, so a file that shrinks or goes away gives an error and not a bus error.
"""

import functools
import itertools
import json
import math
import os
import zlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from graphspan.checkpoint.files import file_errors, shard_path
from graphspan.checkpoint.manifest import (
    BLOCK_BYTES,
    LENGTH_BYTES,
    Box,
    Extent,
    Manifest,
    Piece,
    damaged,
)
from graphspan.checkpoint.reader import Empty, Reader
from graphspan.graph.types import dtypes
from graphspan.graph.types.dtypes import DType
from graphspan.sharding.boxes import read_box

_LENGTH = np.dtype(f"<u{LENGTH_BYTES}")


def write_shard(
    path: str, tensors: Mapping[str, NDArray[Any]], check: Callable[[], None]
) -> list[Extent]:
    """Write a new file, durably. Return where its header is, and then each tensor.

    `check` is called before each block, and may raise. Raises OSError.
    """
    stored = {key: _storable(value) for key, value in tensors.items()}
    described, end = {}, 0
    for key, value in stored.items():
        span = end, (end := end + value.nbytes)
        described[key] = {
            "dtype": dtype_code(dtypes.as_dtype(value.dtype)),
            "shape": value.shape,
            "data_offsets": span,
        }
    text = json.dumps(described).encode()
    text += b" " * (-len(text) % 8)
    header = np.frombuffer(len(text).to_bytes(8, "little") + text, np.uint8)
    extents = []
    with open(path, "xb") as file:
        for value in (header, *stored.values()):
            start, raw, checksums = file.tell(), value.reshape(-1).view(np.uint8), []
            for at in range(0, raw.size, BLOCK_BYTES):
                check()
                block = raw[at : at + BLOCK_BYTES].data
                checksums.append(zlib.crc32(block))
                file.write(block)
            extents.append(Extent(start, raw.size, tuple(checksums)))
        file.flush()
        os.fsync(file.fileno())
    return extents


def _storable(value: NDArray[Any]) -> NDArray[Any]:
    value = np.asarray(value, order="C")
    if value.dtype == np.complex128:  # safetensors has no such dtype.
        return value.reshape(-1).view(np.float64).reshape(*value.shape, 2)
    if value.dtype != object:
        return value
    items = value.reshape(-1).tolist()
    lengths = np.array([len(item) for item in items], _LENGTH)
    return np.frombuffer(b"".join([lengths.tobytes(), *items]), np.uint8)


def dtype_code(dtype: DType) -> str:
    """What a safetensors header calls it."""
    if dtype is dtypes.bfloat16:
        return "BF16"
    return "BOOL" if dtype.kind == "b" else f"{dtype.kind.upper()}{8 * dtype.size}"


def check_shards(path: str, manifest: Manifest, indices: Iterable[int]) -> None:
    """Raise NotFoundError or DataLossError unless these shards are there, at their full size."""
    for index in indices:
        file = shard_path(path, manifest.id, index, len(manifest.shards))
        with file_errors(f"cannot read a shard of the checkpoint {path!r}"):
            size, expected = os.stat(file).st_size, manifest.shards[index].size
        if size != expected:
            raise damaged(f"the shard {file!r}", f"it has {size} bytes, not {expected}")


class ShardReader(Reader):
    """Reads a checkpoint in graphspan's own format."""

    def __init__(
        self,
        path: str,
        manifest: Manifest,
        check: Callable[[], None] = lambda: None,
        empty: Empty = np.empty,
    ) -> None:
        super().__init__(path, manifest.variables, check, empty)
        self._manifest = manifest
        self._verified: set[int] = set()

    def check_pieces(self, pieces: Iterable[Piece]) -> None:
        check_shards(self.path, self._manifest, sorted({piece.shard for piece in pieces}))

    def read(self, name: str, box: Box) -> NDArray[Any]:
        pieces = self.overlaps(name, box)
        dtype = self.variables[name].dtype
        if len(pieces) == 1 and pieces[0].box.shape[1:] == box.shape[1:]:
            return self._read_part(pieces[0], box, dtype, None)
        result = self._empty(tuple(box.shape), dtype.numpy)
        for piece in pieces:
            part = piece.box.meet(box)
            place: Any = (*part.within(box), ...)
            self._read_part(piece, part, dtype, result[place])
        return result

    def _read_part(
        self, piece: Piece, part: Box, dtype: DType, out: NDArray[Any] | None
    ) -> NDArray[Any]:
        """Fill `out`, a block at a time. Whole rows need none, and stay where they are read."""
        manifest, held, extent = self._manifest, piece.box, piece.extent
        path = shard_path(self.path, manifest.id, piece.shard, len(manifest.shards))
        with open(path, "rb") as file:
            if piece.shard not in self._verified:
                header = manifest.shards[piece.shard].header
                self._read_bytes(file, header, 0, header.size)
                self._verified.add(piece.shard)
            if dtype is dtypes.string:
                texts = _strings(self._read_bytes(file, extent, 0, extent.size), held.size)
                index: Any = (*part.within(held), ...)
                values: NDArray[Any] = texts.reshape(held.shape)[index]
                if out is not None:
                    out[...] = values
                return values
            spans = tuple((span.start, span.stop) for span in part.within(held))
            if out is not None:
                read, limit = self._stream(file, extent, dtype), BLOCK_BYTES // (4 * dtype.size)
                read_box(read, held.shape, spans, out, limit)
                return out
            start = spans[0][0] * math.prod(held.shape[1:]) if spans else 0
            raw = self._read_bytes(
                file, extent, start * dtype.size, (start + part.size) * dtype.size
            )
            return raw.view(dtype.numpy).reshape(part.shape)

    def _stream(
        self, file: BinaryIO, extent: Extent, dtype: DType
    ) -> Callable[[int, int], NDArray[Any]]:
        """A function that gives a range of the elements. Ascending ranges read each block once."""
        count = BLOCK_BYTES // dtype.size

        @functools.lru_cache(1)
        def block(first: int) -> NDArray[Any]:
            start = first * dtype.size
            end = min(start + BLOCK_BYTES, extent.size)
            return self._read_bytes(file, extent, start, end).view(dtype.numpy)

        def read(start: int, stop: int) -> NDArray[Any]:
            firsts = range(start - start % count, stop, count)
            runs = [block(first)[max(start - first, 0) : stop - first] for first in firsts]
            return runs[0] if len(runs) == 1 else np.concatenate(runs)

        return read

    def _read_bytes(self, file: BinaryIO, extent: Extent, start: int, end: int) -> NDArray[Any]:
        first = start - start % BLOCK_BYTES
        size = min(end + -end % BLOCK_BYTES, extent.size) - first
        buffer = self._empty((size,), np.dtype(np.uint8))
        file.seek(extent.start + first)
        for at in range(0, buffer.size, BLOCK_BYTES):
            self._check()
            block = buffer[at : at + BLOCK_BYTES].data
            if file.readinto(block) != len(block):  # type: ignore[attr-defined]
                raise damaged(f"the shard {file.name!r}", "it is cut short")
            if zlib.crc32(block) != extent.crc32[(first + at) // BLOCK_BYTES]:
                cause = f"the block at byte {extent.start + first + at} fails its checksum"
                raise damaged(f"the shard {file.name!r}", cause)
        return buffer[start - first : end - first]


def _strings(raw: NDArray[Any], count: int) -> NDArray[Any]:
    lengths = raw[: count * LENGTH_BYTES].view(_LENGTH).tolist()
    bounds = itertools.accumulate(lengths, initial=count * LENGTH_BYTES)
    return np.array([raw[a:b].tobytes() for a, b in itertools.pairwise(bounds)], object)

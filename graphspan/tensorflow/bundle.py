"""Reading the tensors of a TensorFlow checkpoint: an `.index`, and one or more `.data-*` shards."""

import collections
import functools
import itertools
import os
from collections.abc import Callable, Iterable
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from graphspan import errors
from graphspan.checkpoint.files import file_errors, manifest_path, read_index
from graphspan.checkpoint.manifest import BLOCK_BYTES, Box, Entry, Piece, whole
from graphspan.checkpoint.reader import Empty, Reader
from graphspan.graph.types import dtypes
from graphspan.graph.types.dtypes import DType
from graphspan.sharding.boxes import read_box
from graphspan.tensorflow import schemas
from graphspan.tensorflow.bundle_index import parse_index
from graphspan.tensorflow.encoding import Malformed, corrupt, crc32c, masked, varint

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"


class Bundle(Reader):
    """The checkpoint at a path such as "model.ckpt-100" or "saved/variables/variables".

    `variables` has each tensor's dtype and shape by its key, and `read` gives its value, or a part
    of it. In an object-based checkpoint, a variable is also found by the name that it had.
    """

    def __init__(
        self,
        path: str,
        index: bytes | None = None,
        check: Callable[[], None] = lambda: None,
        empty: Empty = np.empty,
    ) -> None:
        """`index` is the content of the `.index`. Raises NotFoundError or DataLossError."""
        index = read_index(path) if index is None else index
        self._index = parse_index(index, manifest_path(path))
        super().__init__(path, self._index.variables, check, empty)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return super().shapes() | {key: own.shape for key, own in self._index.unreadable.items()}

    def object_graph(self) -> Any:
        """The `TrackableObjectGraph`, which is empty unless the checkpoint is object-based."""
        entry = self.variables.get(OBJECT_GRAPH_KEY)
        if entry is None or entry.dtype is not dtypes.string or entry.shape:
            return schemas.TrackableObjectGraph()
        what = f"the object graph of the checkpoint {self.path!r}"
        encoded = self.value(OBJECT_GRAPH_KEY).item()
        return schemas.parse_binary(schemas.TrackableObjectGraph, encoded, what)

    @functools.cached_property
    def _keys_by_name(self) -> dict[str, list[str]]:
        keys = collections.defaultdict(list)
        for node in self.object_graph().nodes:
            for stored in node.attributes:
                if stored.full_name and stored.checkpoint_key in self.variables:
                    keys[stored.full_name].append(stored.checkpoint_key)
        return dict(keys)

    def names(self) -> list[str]:
        return [*self.variables, *self._keys_by_name]

    def entry(self, name: str) -> Entry:
        if name in self._index.unreadable:
            raise errors.UnimplementedError(
                message=f"{name!r} in the checkpoint {self.path!r} is of the type "
                f"{self._index.unreadable[name].type_name}, which graphspan lacks.",
                remedy="leave it out; the other variables can be read.",
            )
        keys = [name] if name in self.variables else self._keys_by_name.get(name, [name])
        if len(keys) > 1:
            raise errors.InvalidArgumentError(
                message=f"{len(keys)} variables of the checkpoint {self.path!r} were named "
                f"{name!r}, among them those with the keys {keys[:3]}.",
                remedy="give the Saver a dict from the keys in train.list_variables(path) to "
                "variables.",
            )
        return super().entry(keys[0])

    def _file(self, shard: int) -> str:
        return f"{self.path}.data-{shard:05d}-of-{self._index.shard_count:05d}"

    def check_pieces(self, pieces: Iterable[Piece]) -> None:
        ends: dict[int, int] = {}
        for _, shard, extent in pieces:
            ends[shard] = max(ends.get(shard, 0), extent.start + extent.size)
        for shard, end in sorted(ends.items()):
            with file_errors(f"cannot read a shard of the checkpoint {self.path!r}"):
                size = os.stat(self._file(shard)).st_size
            if size < end:
                cause = f"it ends there, and the index has a tensor that goes on to offset {end}"
                raise corrupt(repr(self._file(shard)), size, cause)

    def read(self, name: str, box: Box | None = None) -> NDArray[Any]:
        """A stored piece has one checksum, so all of it passes by, a block at a time."""
        entry = self.entry(name)
        box = whole(entry.shape) if box is None else box
        pieces = self.overlaps(name, box)
        for piece in pieces:  # Before anything is allocated.
            if os.stat(self._file(piece.shard)).st_size < piece.extent.start + piece.extent.size:
                self.check_pieces([piece])
        result = self._empty(tuple(box.shape), entry.dtype.numpy)
        for piece in pieces:
            part = piece.box.meet(box)
            place: Any = (*part.within(box), ...)
            with open(self._file(piece.shard), "rb") as file:
                try:
                    _Stream(file, piece, self._check).fill(result[place], part, entry.dtype)
                except Malformed as error:
                    raise corrupt(
                        repr(file.name), error.offset, f"{name!r} {error.cause}"
                    ) from None
        return result


class _Stream:
    """Reads one piece from its start to its end, and checksums it on the way."""

    def __init__(self, file: BinaryIO, piece: Piece, check: Callable[[], None]) -> None:
        self._file = file
        self._piece = piece
        self._check = check
        self._at = 0
        self._crc = 0
        file.seek(piece.extent.start)

    def fill(self, out: NDArray[Any], part: Box, dtype: DType) -> None:
        """Raises Malformed."""
        held, _, extent = self._piece
        if dtype is dtypes.string:
            index: Any = (*part.within(held), ...)
            out[...] = self._strings().reshape(held.shape)[index]
        elif part == held and out.flags.c_contiguous:
            self._into(out.reshape(-1).view(np.uint8))
        else:

            def read(start: int, stop: int) -> NDArray[Any]:
                self._skip_to(start * dtype.size)
                return self._next((stop - start) * dtype.size).view(dtype.numpy)

            spans = tuple((span.start, span.stop) for span in part.within(held))
            read_box(read, held.shape, spans, out, BLOCK_BYTES // (4 * dtype.size))
            self._skip_to(extent.size)
        if masked(self._crc) != extent.crc32[0]:
            raise Malformed(extent.start, "fails its checksum")

    def _into(self, buffer: NDArray[Any]) -> NDArray[Any]:
        for at in range(0, buffer.size, BLOCK_BYTES):
            self._check()
            block = buffer[at : at + BLOCK_BYTES]
            if self._file.readinto(block.data) != block.size:  # type: ignore[attr-defined]
                raise Malformed(self._file.tell(), "is cut short")
            self._crc = crc32c(block, self._crc)
        self._at += buffer.size
        return buffer

    def _next(self, size: int) -> NDArray[Any]:
        return self._into(np.empty(size, np.uint8))

    def _skip_to(self, offset: int) -> None:
        while self._at < offset:
            self._next(min(offset - self._at, BLOCK_BYTES // 4))

    def _strings(self) -> NDArray[Any]:
        """The lengths as varints, a checksum of those, and then the strings."""
        box, _, extent = self._piece
        raw, at, lengths = self._next(extent.size).tobytes(), 0, []
        try:
            for _ in range(box.size):
                length, at = varint(raw, at, len(raw))
                lengths.append(length)
        except Malformed:
            raise Malformed(extent.start + at, "has a length that does not end") from None
        if at + 4 + sum(lengths) != len(raw):
            raise Malformed(extent.start, "has strings whose lengths do not add up to its size")
        # The checksum takes the lengths as fixed-width numbers.
        wide = b"".join(length.to_bytes(8 if length >> 32 else 4, "little") for length in lengths)
        self._crc = crc32c(raw[at:], crc32c(wide))
        bounds = itertools.accumulate(lengths, initial=at + 4)
        return np.array([raw[a:b] for a, b in itertools.pairwise(bounds)], object)

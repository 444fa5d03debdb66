"""The manifest: which variables a checkpoint has, and where their bytes are."""

import json
import math
import re
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from graphspan import errors
from graphspan.graph.types import dtypes
from graphspan.graph.types.dtypes import DType

FORMAT = "graphspan-checkpoint"
VERSION = 1
# Each block has a checksum of its own, so a part of a variable can be read without the rest.
BLOCK_BYTES = 16 << 20
# A string is stored with its length, in this many bytes.
LENGTH_BYTES = 8

ID_PATTERN = "[0-9a-f]{16}"
_MAX_RANK = 32
_MAX_ELEMENTS = 1 << 59
# The last bytes of an index that TensorFlow wrote, which is a LevelDB table.
TENSORFLOW_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")


class Box(NamedTuple):
    """A rectangular part of a variable."""

    offset: tuple[int, ...]
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    def meet(self, other: "Box") -> "Box":
        """The part that both cover, which may be empty."""
        starts = tuple(map(max, self.offset, other.offset))
        ends = map(min, self._ends(), other._ends())
        return Box(starts, tuple(max(e - s, 0) for s, e in zip(starts, ends, strict=True)))

    def within(self, outer: "Box") -> tuple[slice, ...]:
        """The index of this box in an array that holds `outer`."""
        bounds = zip(self.offset, self._ends(), outer.offset, strict=True)
        return tuple(slice(start - origin, end - origin) for start, end, origin in bounds)

    def _ends(self) -> list[int]:
        return [start + length for start, length in zip(self.offset, self.shape, strict=True)]

    def __str__(self) -> str:
        spans = zip(self.offset, self._ends(), strict=True)
        return f"[{','.join(f'{start}:{end}' for start, end in spans)}]"


def whole(shape: Sequence[int]) -> Box:
    """All of a variable."""
    return Box((0,) * len(shape), tuple(shape))


class Extent(NamedTuple):
    """A range of a shard's bytes, with the CRC-32 of each block."""

    start: int
    size: int
    crc32: tuple[int, ...]


class Piece(NamedTuple):
    """A variable, or one part of a partitioned one, as one tensor of a shard."""

    box: Box
    shard: int
    extent: Extent


class Entry(NamedTuple):
    """A variable. Its pieces do not overlap."""

    dtype: DType
    shape: tuple[int, ...]
    pieces: tuple[Piece, ...]


class Shard(NamedTuple):
    """The file that one task wrote."""

    size: int
    header: Extent


class Manifest(NamedTuple):
    """One save. Its `id` is in the names of its shards, so no save overwrites another's."""

    id: str
    shards: tuple[Shard, ...]
    variables: dict[str, Entry]

    def encode(self) -> bytes:
        """The content of the manifest's file."""
        content = {
            "format": FORMAT,
            "version": VERSION,
            "id": self.id,
            "shards": [{"size": s.size, "header": s.header._asdict()} for s in self.shards],
            "variables": {
                name: {
                    "dtype": entry.dtype.name,
                    "shape": entry.shape,
                    "pieces": [
                        {**piece.box._asdict(), "shard": piece.shard, **piece.extent._asdict()}
                        for piece in entry.pieces
                    ],
                }
                for name, entry in self.variables.items()
            },
        }
        return _canonical({**content, "crc32": zlib.crc32(_canonical(content))})


def is_tensorflows(index: bytes) -> bool:
    """Whether this `.index` is TensorFlow's, perhaps cut short, and not a manifest."""
    # Its first row is the header, whose key is empty: two lengths of zero.
    return index.endswith(TENSORFLOW_MAGIC) or (index.startswith(b"\0\0") and any(index[2:3]))


def parse_manifest(data: bytes, path: str) -> Manifest:
    """Raises DataLossError, or UnimplementedError for a format that this version cannot read."""
    try:
        content = json.loads(data)
        _require(content["format"] == FORMAT, "it is not a checkpoint's manifest")
        if (version := _count(content["version"])) != VERSION:
            raise errors.UnimplementedError(
                message=f"the checkpoint {path!r} has format version {version}, and this graphspan "
                f"reads version {VERSION}.",
                remedy="upgrade graphspan.",
            )
        _require(re.fullmatch(ID_PATTERN, content["id"]), "its id is malformed")
        shards = tuple(Shard(_count(s["size"]), _extent(s["header"])) for s in content["shards"])
        _require(all(_fits(s.header, s) for s in shards), "a header lies outside its shard")
        variables = {name: _entry(own, shards) for name, own in content["variables"].items()}
        checksum = content.pop("crc32")
        _require(checksum == zlib.crc32(_canonical(content)), "its checksum is wrong")
        return Manifest(content["id"], shards, variables)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        # So little may be left that it does not show whose format it was.
        offset = error.start if isinstance(error, UnicodeDecodeError) else error.pos
        cause = f"{f'{path}.index'!r} is cut short or garbled at offset {offset}"
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
    raise damaged(f"the manifest of the checkpoint {path!r}", cause)


def damaged(what: str, cause: str) -> errors.OpError:
    """The error for a file whose content is wrong."""
    return errors.DataLossError(
        message=f"{what} is damaged: {cause}.",
        remedy="restore an earlier checkpoint, or copy this one again.",
    )


def _entry(fields: Any, shards: Sequence[Shard]) -> Entry:
    dtype = next((known for known in dtypes.ALL if known.name == fields["dtype"]), None)
    if dtype is None:
        raise ValueError(f"{fields['dtype']!r} is not a dtype")
    shape = checked_shape(fields["shape"])
    pieces = []
    for own in fields["pieces"]:
        box, extent = Box(checked_shape(own["offset"]), checked_shape(own["shape"])), _extent(own)
        _require(len(box.offset) == len(box.shape) == len(shape), "a piece has the wrong rank")
        _require(box.meet(whole(shape)) == box, "a piece lies outside its variable")
        _require(_fits(extent, shards[_count(own["shard"])]), "a piece lies outside its shard")
        if dtype is dtypes.string:
            _require(extent.size >= box.size * LENGTH_BYTES, "a piece has the wrong size")
        else:
            _require(extent.size == box.size * dtype.size, "a piece has the wrong size")
        pieces.append(Piece(box, own["shard"], extent))
    _require(not any_overlap([piece.box for piece in pieces]), "two pieces overlap")
    return Entry(dtype, shape, tuple(pieces))


def any_overlap(boxes: Sequence[Box]) -> bool:
    """Whether two of these parts of one variable share an element."""
    earlier: list[Box] = []
    for box in sorted(boxes):
        if box.offset:
            earlier = [b for b in earlier if b.offset[0] + b.shape[0] > box.offset[0]]
        if any(box.meet(other).size for other in earlier):
            return True
        earlier.append(box)
    return False


def _extent(fields: Any) -> Extent:
    crc32 = tuple(map(_count, fields["crc32"]))
    extent = Extent(_count(fields["start"]), _count(fields["size"]), crc32)
    _require(len(crc32) == -(-extent.size // BLOCK_BYTES), "a block has no checksum")
    return extent


def _fits(extent: Extent, shard: Shard) -> bool:
    return extent.start + extent.size <= shard.size


def checked_shape(values: Any) -> tuple[int, ...]:
    """A list of lengths from a file, as a shape that an array can have. Raises ValueError."""
    _require(isinstance(values, list) and len(values) <= _MAX_RANK, "a shape is malformed")
    dimensions = tuple(map(_count, values))
    _require(math.prod(filter(None, dimensions)) < _MAX_ELEMENTS, "a shape is too large")
    return dimensions


def _count(value: Any) -> int:
    if type(value) is not int or not 0 <= value < 1 << 63:
        raise ValueError(f"{value!r:.40} is not a size or an index")
    return value


def _require(condition: object, cause: str) -> None:
    if not condition:
        raise ValueError(cause)


def _canonical(content: Any) -> bytes:
    return json.dumps(content, sort_keys=True, separators=(",", ":")).encode()

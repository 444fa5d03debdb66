"""The formats that Arrays are saved in, of which several processes can each write a part."""

import contextlib
import importlib
import io
import math
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from graphspan import errors
from graphspan.graph.op import Array
from graphspan.graph.types import dtypes
from graphspan.ops.base.arguments import Ints
from graphspan.ops.io.npy import file_error, map_npy
from graphspan.sharding.boxes import Box, blocks, clipped, dense_strides, key_of, shape_of

BLOCK_BYTES = 16 << 20
DTYPES = tuple(dtype.numpy for dtype in dtypes.NUMPY_NUMBERS)
_ZARR_METADATA = "zarr.json", ".zarray"


class Header(NamedTuple):
    """What a file says of its array."""

    is_zarr: bool
    dtype: np.dtype[Any]
    is_fortran: bool
    shape: Ints


def read_header(path: str) -> Header:
    """A folder is taken for a Zarr array. Raises OpError."""
    if is_zarr := os.path.isdir(os.path.expanduser(path)):
        stored = open_zarr(path)
        is_fortran = stored.order == "F"
    else:
        stored = map_npy(path)
        is_fortran = not stored.flags.c_contiguous
    dtype = stored.dtype if stored.dtype.isnative else stored.dtype.newbyteorder("=")
    if dtype not in DTYPES:
        raise errors.UnimplementedError(
            message=f"{path} holds {dtype}, and an Array holds numbers or bools of up to 128 bits.",
            remedy=f"read it with {'zarr' if is_zarr else 'numpy.load'}, and convert it.",
        )
    return Header(is_zarr, dtype, is_fortran, tuple(stored.shape))


class Format(Protocol):
    """Each method may raise OSError."""

    def create(self, path: str, header: Header, chunks: Ints) -> None:
        """Make a new array, whose elements are still to be written."""

    def write(self, path: str, shape: Ints, box: Box, part: Array) -> None:
        """Write a box of whole chunks. For a Fortran file, all three are of the transpose."""

    def replace(self, draft: str, path: str) -> None:
        """Give a finished array its name."""

    def discard(self, draft: str) -> None:
        """Remove an unfinished one, if it is there."""


class Npy:
    """As `numpy.save` writes it."""

    def create(self, path: str, header: Header, chunks: Ints) -> None:
        text = io.BytesIO()
        fields = {"fortran_order": header.is_fortran, "shape": header.shape}
        np.lib.format.write_array_header_1_0(text, {"descr": header.dtype.str, **fields})
        with open(path, "xb") as file:
            file.write(text.getvalue())
            file.truncate(text.tell() + math.prod(header.shape) * header.dtype.itemsize)

    def write(self, path: str, shape: Ints, box: Box, part: Array) -> None:
        # Not through a map, whose pages would overwrite those of other hosts.
        with open(path, "r+b") as file:
            first = file.seek(0, os.SEEK_END) - math.prod(shape) * part.itemsize
            for start, run in _runs(shape, box, part):
                file.seek(first + start * part.itemsize)
                for _, block in blocks(run.shape, BLOCK_BYTES // part.itemsize):
                    file.write(np.ascontiguousarray(run[key_of(block)]).data)

    def replace(self, draft: str, path: str) -> None:
        if os.path.isfile(path):
            open(path, "r+b").close()  # A file that is read-only stays as it is.
            shutil.copymode(path, draft)
        os.replace(draft, path)

    def discard(self, draft: str) -> None:
        Path(draft).unlink(missing_ok=True)


def _runs(shape: Ints, box: Box, part: Array) -> Iterator[tuple[int, Array]]:
    """The pieces of a part that are contiguous in the whole, each with its flat index there."""
    last = max((axis for axis, n in enumerate(shape) if part.shape[axis] < n), default=0)
    steps = dense_strides(shape)
    corner = sum(start * step for (start, _), step in zip(box, steps, strict=True))
    for index in np.ndindex(part.shape[:last]):
        offset = sum(at * step for at, step in zip(index, steps, strict=False))
        yield corner + offset, part[(*index, ...)]


class Zarr:
    """Through the `zarr` library, in a local folder."""

    def create(self, path: str, header: Header, chunks: Ints) -> None:
        zarr = zarr_library(path)
        os.mkdir(path)
        zarr.create_array(Path(path), shape=header.shape, dtype=header.dtype, chunks=chunks)

    def write(self, path: str, shape: Ints, box: Box, part: Array) -> None:
        stored = zarr_library(path).open_array(Path(path), mode="r+")
        for in_file, in_part in chunk_blocks(box, stored.chunks, part.itemsize):
            stored[in_file] = part[in_part]

    def replace(self, draft: str, path: str) -> None:
        if not os.path.exists(path) or (os.path.isdir(path) and not os.listdir(path)):
            os.replace(draft, path)
            return
        try:
            open_zarr(path)
        except errors.OpError:
            raise errors.FailedPreconditionError(
                message=f"{path} exists and is no Zarr array, so it was not replaced.",
                remedy="remove it, or choose another name.",
            ) from None
        # A folder cannot be renamed over another.
        os.rename(path, older := f"{draft}.older")
        try:
            os.rename(draft, path)
        except OSError:
            os.rename(older, path)
            raise
        self.discard(older)

    def discard(self, draft: str) -> None:
        shutil.rmtree(draft, ignore_errors=True)


def format_of(is_zarr: bool) -> Format:
    """One of the two."""
    return Zarr() if is_zarr else Npy()


def chunk_blocks(box: Box, chunks: Sequence[int], itemsize: int) -> Iterator[tuple[Any, Any]]:
    """Cut a box between chunks into pieces of bounded size, as keys of the whole and the box."""
    if not math.prod(shape_of(box)):
        return
    firsts = [start // n for (start, _), n in zip(box, chunks, strict=True)]
    counts = [-(-stop // n) - at for (_, stop), n, at in zip(box, chunks, firsts, strict=True)]
    for _, block in blocks(counts, max(BLOCK_BYTES // (math.prod(chunks) * itemsize), 1)):
        in_file, in_box = [], []
        for (low, high), n, first, span in zip(block, chunks, firsts, box, strict=True):
            in_box.append(own := clipped(((first + low) * n, (first + high) * n), *span))
            in_file.append((span[0] + own[0], span[0] + own[1]))
        yield key_of(in_file), key_of(in_box)


def zarr_library(path: str) -> Any:
    """Raises FailedPreconditionError if it is not installed."""
    try:
        return importlib.import_module("zarr")
    except ImportError:
        raise errors.FailedPreconditionError(
            message=f"a Zarr array such as {path} needs the zarr library, which is not installed.",
            remedy='pip install "graphspan[zarr]", on the workers too.',
        ) from None


@contextlib.contextmanager
def reading_zarr(path: str) -> Iterator[None]:
    """Turn the errors of the library and of its codecs, which are of any class, into OpError."""
    try:
        yield
    except (errors.OpError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            remedy = "put it where this task's host can read it."
            raise file_error(f"cannot open {path}", error, remedy) from None
        raise errors.DataLossError(
            message=f"{path} is not a whole Zarr array ({error}).",
            remedy="write it again. For a group, give the path of an array within it.",
        ) from None


def open_zarr(path: str) -> Any:
    """For reading. Raises OpError."""
    folder = Path(os.path.expanduser(path))
    with reading_zarr(path):
        if not {*os.listdir(folder)} & {*_ZARR_METADATA}:
            raise ValueError(f"it has no {' or '.join(_ZARR_METADATA)}")
        stored = zarr_library(path).open_array(folder, mode="r")
        if "pickle" in repr([stored.filters, stored.compressors]).lower():
            raise ValueError("its chunks are pickled, and could run any code")
    return stored

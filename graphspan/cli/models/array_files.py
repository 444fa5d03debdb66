"""Reading `.npy` and `.npz` files. Arrays are mapped, not loaded, and nothing is unpickled."""

import contextlib
import functools
import math
import os
import shutil
import struct
import tempfile
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import numpy as np

from graphspan.graph.op import Array

_NPY_MAGIC, _ZIP_MAGIC = b"\x93NUMPY", b"PK"
_LFS_MAGIC = b"version https://git-lfs"
# A zip member's own header, of which only the lengths of its name and its extra field matter.
_LOCAL_HEADER = struct.Struct("<26xHH")
_CHUNK_BYTES = 1 << 20
# What NumPy's parser of headers and `zipfile` raise for bad bytes.
_DAMAGE = (
    ValueError,
    SyntaxError,
    tokenize.TokenError,
    EOFError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
)

# The arrays of a file by name, each read when it is called for. That of a `.npy` file has none.
Contents = dict[str | None, Callable[[], Array]]


@contextlib.contextmanager
def open_arrays(path: Path) -> Iterator[Contents]:
    """The kind of file is told by its content. Arrays stay valid after the block.

    Raises OSError, and ValueError for a file of another kind or a damaged one.
    """
    with contextlib.ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(path.open("rb"))
        if not file.seekable():  # A pipe.
            file = stack.enter_context(_copy_of(file))
        start = file.read(len(_LFS_MAGIC))
        if start.startswith(_NPY_MAGIC):
            yield {None: functools.partial(_mapped, file, 0, None, str(path))}
        elif start.startswith(_ZIP_MAGIC):
            with _naming_damage(str(path)):
                archive = stack.enter_context(zipfile.ZipFile(file))
            yield {
                name: functools.partial(_member, file, archive, info, f"{name!r} in {path}")
                for info in archive.infolist()
                if (name := info.filename.removesuffix(".npy")) != info.filename
            }
        elif start == _LFS_MAGIC:
            raise ValueError(f"{path} is a Git LFS pointer, not the data; run `git lfs pull`")
        else:
            what = "is not a .npy or .npz file" if start else "is empty"
            raise ValueError(f"{path} {what}; write it with numpy.save or numpy.savez")


@contextlib.contextmanager
def _naming_damage(what: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise ValueError(f"{what} is truncated or damaged ({error}); write it again") from None


@contextlib.contextmanager
def _copy_of(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy, _CHUNK_BYTES)
        copy.seek(0)
        yield copy


def _member(file: IO[bytes], archive: zipfile.ZipFile, info: zipfile.ZipInfo, what: str) -> Array:
    with contextlib.ExitStack() as stack:
        with _naming_damage(what), archive.open(info) as member:
            if info.compress_type == zipfile.ZIP_STORED:
                while member.read(_CHUNK_BYTES):  # The checksum is compared at the end.
                    pass
                file.seek(info.header_offset)
                lengths = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
                start = file.tell() + sum(lengths)
            else:
                file, start = stack.enter_context(_copy_of(member)), 0
        return _mapped(file, start, start + info.file_size, what)


def _mapped(file: IO[bytes], start: int, end: int | None, what: str) -> Array:
    end = file.seek(0, os.SEEK_END) if end is None else end
    file.seek(start)
    with _naming_damage(what):
        if np.lib.format.read_magic(file) == (1, 0):
            shape, fortran, dtype = np.lib.format.read_array_header_1_0(file)
        else:
            shape, fortran, dtype = np.lib.format.read_array_header_2_0(file)
        if min(shape, default=0) < 0:
            raise ValueError(f"its shape is {shape}")
        needed, left = math.prod(shape) * dtype.itemsize, end - file.tell()
        if needed > left and not dtype.hasobject:
            raise ValueError(f"it has {left:,} of the {needed:,} bytes of its data")
    if dtype.hasobject:
        raise ValueError(
            f"{what} holds Python objects, which are never unpickled; save numbers or text, "
            "with rows padded to one length"
        )
    if not needed:
        return np.zeros(shape, dtype)
    flat = np.memmap(file, dtype, "r", file.tell(), (math.prod(shape),))
    return np.asarray(flat).reshape(shape, order="F" if fortran else "C")

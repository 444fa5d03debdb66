"""Collecting a model's outputs batch by batch, on disk, and writing them as `.npz` or `.npy`."""

import shutil
import zipfile
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

from graphspan._bfloat16 import is_bfloat16
from graphspan.cli.destination import Destination
from graphspan.graph.op import Array
from graphspan.graph.types.spec import format_shape

_CHUNK_BYTES = 1 << 20


class Joined:
    """An output that grows along `axis`. Its rows wait in `file`, which the caller closes."""

    def __init__(self, name: str, axis: int, file: IO[bytes]) -> None:
        self._name, self._axis, self._file = name, axis, file
        self._count = 0
        self._row_shape: tuple[int, ...] | None = None
        self.dtype: np.dtype[Any] = np.dtype(object)
        # How wide an array of text is, is known only at the end.
        self._texts: list[Array] = []

    def append(self, rows: Array) -> None:
        """Add rows whose first axis has been swapped with `axis`."""
        if self._row_shape not in (None, rows.shape[1:]):
            raise ValueError(
                f"the rows of the output {self._name!r} have the shape "
                f"{format_shape(self._row_shape)} in one batch and {format_shape(rows.shape[1:])} "
                "in another, so they cannot be joined; leave out --batch-size"
            )
        rows = _storable(rows)
        self._row_shape, self.dtype = rows.shape[1:], rows.dtype
        self._count += len(rows)
        if rows.dtype.hasobject:
            self._texts.append(rows)
        else:
            self._file.write(np.ascontiguousarray(rows).reshape(-1).data)
            self._file.flush()

    @property
    def shape(self) -> tuple[int, ...]:
        """Of all the rows so far."""
        shape = [self._count, *(self._row_shape or ())]
        shape[0], shape[self._axis] = shape[self._axis], shape[0]
        return tuple(shape)

    def write(self, file: IO[bytes]) -> None:
        """Write it all in the `.npy` format."""
        if self._texts:
            _write_array(file, np.concatenate(self._texts).swapaxes(0, self._axis))
        elif self._axis and all(self.shape):
            stored = (self._count, *(self._row_shape or ()))
            rows = np.memmap(self._file, self.dtype, "r", shape=stored)
            _write_array(file, rows.swapaxes(0, self._axis))
        else:
            header = {"descr": self.dtype.str, "fortran_order": False, "shape": self.shape}
            np.lib.format.write_array_header_1_0(file, header)
            self._file.seek(0)
            shutil.copyfileobj(self._file, file, _CHUNK_BYTES)


def holds_one_array(destination: Destination) -> bool:
    """Whether the file is to be `.npy`, and not `.npz`."""
    return destination.path.suffix.lower() == ".npy"


def write_results(destination: Destination, results: Mapping[str, Array | Joined]) -> None:
    """Write the file, without another copy of the results in memory."""
    with destination.writing() as file:
        if holds_one_array(destination):
            [result] = results.values()
            _write_array(file, result)
            return
        with zipfile.ZipFile(file, "w") as archive:
            for name, result in results.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    _write_array(member, result)


def _write_array(file: IO[bytes], result: Array | Joined) -> None:
    if isinstance(result, Joined):
        result.write(file)
    else:
        array = _plain_text(result) if result.dtype.kind in "OS" else _storable(result)
        np.lib.format.write_array(file, array, allow_pickle=False)


def _storable(array: Array) -> Array:
    """A file cannot say that it holds bfloat16, and float32 holds each of its values exactly."""
    return array.astype(np.float32) if is_bfloat16(array.dtype) else array


def _plain_text(strings: Array) -> Array:
    """A string tensor as an array that needs no pickle: of text, or of bytes if it is no UTF-8."""
    raw = strings.astype(np.bytes_)
    try:
        return np.asarray(np.strings.decode(raw, "utf-8"))
    except UnicodeDecodeError:
        return raw

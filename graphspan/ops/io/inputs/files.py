"""Reading and listing files on a task."""

import contextlib
import glob
import os
from pathlib import Path
from typing import Any

import numpy as np

from graphspan.graph.op import Array, ArrayModule, register_op
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.ops.base.arguments import apply
from graphspan.ops.base.rules import STRING, check_kind, check_rank
from graphspan.ops.base.waiting import BlockingOp


def working_folder() -> bytes:
    """Where relative paths start. A node keeps it, as a task has a working directory of its own."""
    with contextlib.suppress(FileNotFoundError):
        return os.getcwdb()
    return b""


def resolved(folder: bytes, name: bytes) -> str:
    """The path of a file that a program in `folder` has named. Raises UnimplementedError."""
    from graphspan.tensorflow.compression import local_path

    return os.path.join(os.fsdecode(folder), local_path(name))


def as_names(paths: Any) -> Any:
    """A path, or a list of them, in a form that converts to a tensor."""
    if isinstance(paths, list | tuple):
        return list(map(as_names, paths)) if paths else np.empty(0, object)
    return os.fsencode(paths) if isinstance(paths, str | os.PathLike) else paths


@register_op("gs.ReadFile")
class ReadFile(BlockingOp):
    folder: bytes

    def infer(self, filename: Spec) -> Spec:
        check_kind(STRING, filename.dtype, "filename")
        check_rank(filename.shape, 0, "filename")
        return Spec(dtypes.string, ())

    def kernel(self, xp: ArrayModule, filename: Array) -> Array:
        from graphspan.tensorflow.compression import reading

        check_rank(filename.shape, 0, "filename")
        with reading(path := resolved(self.folder, filename.item())):
            return np.array(Path(path).read_bytes(), object)


def read_file(filename: Any, name: str | None = None) -> Tensor:
    """All the bytes of a file, as one string. The node's task reads it, each time that it runs."""
    return apply(ReadFile(working_folder()), name, "ReadFile", filename=as_names(filename))


def matches(folder: bytes, patterns: Array) -> list[bytes]:
    """The sorted names that fit any of the patterns, each of them once."""
    from graphspan.tensorflow.compression import local_path

    root = os.fsdecode(folder) or None
    found = (
        glob.glob(local_path(own), root_dir=root, include_hidden=True) for own in patterns.flat
    )
    return sorted({os.fsencode(name) for names in found for name in names})


@register_op("gs.MatchingFiles")
class MatchingFiles(BlockingOp):
    folder: bytes

    def infer(self, pattern: Spec) -> Spec:
        check_kind(STRING, pattern.dtype, "pattern")
        return Spec(dtypes.string, (None,))

    def kernel(self, xp: ArrayModule, pattern: Array) -> Array:
        return np.array(matches(self.folder, pattern), object)


def matching_files(pattern: Any, name: str | None = None) -> Tensor:
    """The sorted names of the files that fit a pattern such as `data/*.png`, or any of several."""
    return apply(MatchingFiles(working_folder()), name, "MatchingFiles", pattern=as_names(pattern))

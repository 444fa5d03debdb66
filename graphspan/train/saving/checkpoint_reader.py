"""Looking into a checkpoint from the client, without a graph or a session."""

import os
from typing import Any

from graphspan.checkpoint.files import file_errors, read_manifest
from graphspan.checkpoint.manifest import whole
from graphspan.checkpoint.shards import ShardReader, check_shards
from graphspan.graph.types.dtypes import DType
from graphspan.train.saving.checkpoint_state import StrPath, latest_checkpoint


class NewCheckpointReader:
    """Reads the checkpoint at a path that `Saver.save` returned. Raises NotFoundError."""

    def __init__(self, filepattern: StrPath) -> None:
        self._path = os.fspath(filepattern)
        self._manifest = read_manifest(self._path)

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        """The shape of each variable, by name. A partitioned variable counts as one."""
        return {name: list(entry.shape) for name, entry in self._manifest.variables.items()}

    def get_variable_to_dtype_map(self) -> dict[str, DType]:
        """The dtype of each variable, by name."""
        return {name: entry.dtype for name, entry in self._manifest.variables.items()}

    def debug_string(self) -> bytes:
        """A line for each variable, with its name, dtype and shape."""
        return "".join(
            f"{name} ({entry.dtype.name}) {list(entry.shape)}\n"
            for name, entry in sorted(self._manifest.variables.items())
        ).encode()

    def has_tensor(self, name: str) -> bool:
        """Whether the checkpoint has this variable."""
        return name in self._manifest.variables

    def get_tensor(self, name: str) -> Any:
        """The value of a variable. Raises NotFoundError or DataLossError."""
        entry = self._manifest.entry(name, self._path)
        check_shards(self._path, self._manifest, {piece.shard for piece in entry.pieces})
        with file_errors(f"cannot read the checkpoint {self._path!r}"):
            return ShardReader(self._path, self._manifest).read(name, whole(entry.shape))[()]


def load_checkpoint(ckpt_dir_or_file: StrPath) -> NewCheckpointReader:
    """A reader for a checkpoint, or for a folder's latest. Raises ValueError if it has none."""
    path = ckpt_dir_or_file
    if os.path.isdir(path):
        if (latest := latest_checkpoint(path)) is None:
            raise ValueError(f"the folder {os.fspath(path)!r} has no checkpoint")
        path = latest
    return NewCheckpointReader(path)


def list_variables(ckpt_dir_or_file: StrPath) -> list[tuple[str, list[int]]]:
    """The name and shape of each variable of a checkpoint, or of a folder's latest, sorted."""
    return sorted(load_checkpoint(ckpt_dir_or_file).get_variable_to_shape_map().items())


def load_variable(ckpt_dir_or_file: StrPath, name: str) -> Any:
    """The value of one variable of a checkpoint, or of a folder's latest."""
    return load_checkpoint(ckpt_dir_or_file).get_tensor(name.removesuffix(":0"))

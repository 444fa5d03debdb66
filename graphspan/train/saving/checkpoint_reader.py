"""Looking into a checkpoint from the client, without a graph or a session."""

import os
from typing import Any

from graphspan.checkpoint.files import read_index
from graphspan.graph.types.dtypes import DType
from graphspan.ops.io.checkpoints import open_checkpoint
from graphspan.train.saving.checkpoint_state import StrPath, latest_checkpoint


class NewCheckpointReader:
    """Reads the checkpoint at a path that `Saver.save` returned, or TensorFlow's.

    Raises NotFoundError or DataLossError.
    """

    def __init__(self, filepattern: StrPath) -> None:
        path = os.fspath(filepattern)
        self._reader = open_checkpoint(path, read_index(path))

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        """The shape of each variable, by name. A partitioned variable counts as one."""
        return {name: list(shape) for name, shape in self._reader.shapes().items()}

    def get_variable_to_dtype_map(self) -> dict[str, DType]:
        """The dtype of each variable, by name."""
        return {name: entry.dtype for name, entry in self._reader.variables.items()}

    def debug_string(self) -> bytes:
        """A line for each variable, with its name, dtype and shape."""
        return "".join(
            f"{name} ({entry.dtype.name}) {list(entry.shape)}\n"
            for name, entry in sorted(self._reader.variables.items())
        ).encode()

    def has_tensor(self, name: str) -> bool:
        """Whether the checkpoint has this variable."""
        return name in self._reader.variables or name in self._reader.shapes()

    def get_tensor(self, name: str) -> Any:
        """The value of a variable. Raises NotFoundError or DataLossError."""
        return self._reader.value(name)[()]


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

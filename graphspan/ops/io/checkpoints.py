"""The ops with which each task writes and reads its own share of a checkpoint."""

import functools
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from graphspan.checkpoint.files import (
    draft_path,
    file_errors,
    manifest_path,
    read_index,
    shard_path,
    unseen,
)
from graphspan.checkpoint.manifest import Box, is_tensorflows, parse_manifest, whole
from graphspan.checkpoint.reader import Empty, Reader
from graphspan.checkpoint.shards import ShardReader, write_shard
from graphspan.graph.op import Array, register_op
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Shape, Spec
from graphspan.ops.base.waiting import Waiter, Waiting, WaitingOp


def open_checkpoint(
    path: str, index: bytes, check: Callable[[], None] = lambda: None, empty: Empty = np.empty
) -> Reader:
    """A reader for the checkpoint whose `.index` has this content, in either format."""
    if not is_tensorflows(index):
        return ShardReader(path, parse_manifest(index, path), check, empty)
    from graphspan.tensorflow.bundle import Bundle

    return Bundle(path, index, check, empty)


@register_op("SaveShard")
class SaveShard(WaitingOp):
    """Inputs: the checkpoint's path, the save's id, and a tensor for each of `keys`.

    Returns JSON: the shape of each tensor, and what `write_shard` returned.
    """

    index: int
    count: int
    keys: tuple[str, ...]

    cpu_only = True
    steps_awaited = 0

    def infer(self, *inputs: Spec) -> Spec:
        return Spec(dtypes.string, ())

    def run(self, waiter: Waiter, *inputs: Array) -> Waiting[Sequence[Array]]:
        return waiter.call(self._write, waiter, *inputs[self.variable_inputs :])

    def _write(self, waiter: Waiter, name: Array, save_id: Array, *values: Array) -> list[Array]:
        path, save = os.fsdecode(name.item()), save_id.item().decode()
        if not os.path.exists(draft_path(path, save)):
            raise unseen(waiter.task, path)
        file = shard_path(path, save, self.index, self.count)
        with file_errors(f"cannot write the shard {file!r}"):
            try:
                tensors = dict(zip(self.keys, values, strict=True))
                extents = write_shard(file, tensors, waiter.check_alive)
                waiter.check_alive()
            except BaseException:
                Path(file).unlink(missing_ok=True)
                raise
        report = json.dumps([[value.shape for value in values], extents])
        return [np.array(report.encode(), object)]


@register_op("RestoreShard")
class RestoreShard(WaitingOp):
    """Inputs: the checkpoint's path and its `.index`. Returns a value for each of `names`."""

    names: tuple[str, ...]
    # The fields of the `Box` to read, or None for all of the variable.
    boxes: tuple[tuple[tuple[int, ...], ...] | None, ...]
    output_types: tuple[dtypes.DType, ...]
    # A value is reshaped to its shape here, if that is fully known.
    output_shapes: tuple[Shape, ...]

    cpu_only = True
    steps_awaited = 0

    def infer(self, *inputs: Spec) -> list[Spec]:
        return list(map(Spec, self.output_types, self.output_shapes))

    def run(self, waiter: Waiter, *inputs: Array) -> Waiting[Sequence[Array]]:
        return waiter.call(self._read, waiter, *inputs[self.variable_inputs :])

    def _read(self, waiter: Waiter, name: Array, encoded: Array) -> list[Array]:
        path = os.fsdecode(name.item())
        reader = open_checkpoint(path, encoded.item(), waiter.check_alive, waiter.empty)
        values = []
        for key, box, shape in zip(self.names, self.boxes, self.output_shapes, strict=True):
            wanted = whole(reader.entry(key).shape) if box is None else Box(*box)
            with file_errors(f"cannot read the checkpoint {path!r}"):
                try:
                    value = reader.read(key, wanted)
                except FileNotFoundError:  # The client has just seen it.
                    raise unseen(waiter.task, path) from None
            known = [dim for dim in shape or () if dim is not None]
            values.append(value.reshape(known) if tuple(known) == shape else value)
        return values


@register_op("SaveShardBeside")
class SaveBeside(SaveShard):
    """It first takes a variable, only to run wherever that is."""

    variable_inputs = 1
    is_movable = True


@register_op("RestoreShardBeside")
class RestoreBeside(RestoreShard):
    """It first takes a variable, only to run wherever that is."""

    variable_inputs = 1
    is_movable = True


@register_op("gs.ReadCheckpoint")
class ReadCheckpoint(WaitingOp):
    """One variable of the checkpoint at `path`, which must have it with this dtype and shape."""

    path: bytes
    name: str
    dtype: dtypes.DType
    shape: tuple[int, ...]
    # The fields of the `Box` to read, or None for all of the variable.
    box: tuple[tuple[int, ...], ...] | None

    cpu_only = True
    steps_awaited = 0

    def _box(self) -> Box:
        return whole(self.shape) if self.box is None else Box(*self.box)

    def infer(self) -> Spec:
        return Spec(self.dtype, self._box().shape)

    def run(self, waiter: Waiter) -> Waiting[Sequence[Array]]:
        return waiter.call(self._read, waiter)

    def _read(self, waiter: Waiter) -> list[Array]:
        path = os.fsdecode(self.path)
        if not os.path.exists(manifest_path(path)):
            raise unseen(waiter.task, path)
        reader = _opened(path, read_index(path)).using(waiter.check_alive, waiter.empty)
        if (found := Spec(*reader.entry(self.name)[:2])) != (own := Spec(self.dtype, self.shape)):
            raise ValueError(f"the checkpoint {path!r} now has {self.name!r} as {found}, not {own}")
        with file_errors(f"cannot read the checkpoint {path!r}"):
            return [reader.read(self.name, self._box())]


# A model has a node for each variable, and they all parse the same index.
_opened = functools.lru_cache(1)(open_checkpoint)

"""The two steps behind a `Saver`, in which all tasks write, or read, their variables at once."""

import collections
import json
import os
from collections.abc import Sequence
from typing import Any

from graphspan import errors
from graphspan.checkpoint import files
from graphspan.checkpoint.manifest import Entry, Extent, Manifest, Piece, Shard, whole
from graphspan.checkpoint.shards import check_shards
from graphspan.graph import dtypes
from graphspan.graph.device_spec import DeviceSpec
from graphspan.graph.tensor import Operation, Tensor
from graphspan.ops.checkpoints import RestoreShard, SaveShard
from graphspan.ops.core import add_node, emit, group, identity, placeholder
from graphspan.ops.state import assign
from graphspan.train.saveables import Saveable


class SaverSteps:
    """Adds the nodes for a non-empty list of saveables to their graph, and runs them."""

    def __init__(self, items: Sequence[Saveable], name: str | None) -> None:
        self._by_task: dict[str, list[Saveable]] = collections.defaultdict(list)
        for item in items:
            spec = DeviceSpec.from_string(item.variable.device)
            cpu = DeviceSpec(spec.job, None, spec.task, "CPU")
            self._by_task[cpu.to_string()].append(item)
        self._graph = graph = items[0].variable.graph
        with (
            graph.as_default(),
            graph._scopes.set(devices=(), colocate=(), controls=(), arm=None, exact=True),
            graph.name_scope(name or "save"),
        ):
            self._path = placeholder(dtypes.string, [], "path")
            self._id = placeholder(dtypes.string, [], "id")
            self._manifest = placeholder(dtypes.string, [], "manifest")
            self._writes = list(map(self._add_write, range(len(self._by_task)), self._by_task))
            self._restore = self._add_restore()

    def _add_write(self, index: int, device: str) -> Tensor:
        items, values = self._by_task[device], []
        for item in items:
            # An exact copy, in case automatic placement puts the variable on another task.
            with self._graph.colocate_with(item.variable):
                values.append(identity(item.variable, "value"))
        op = SaveShard(index, len(self._by_task), tuple(item.key for item in items))
        with self._graph.device(device):
            return emit(op, self._path, self._id, *values)

    def _add_restore(self) -> Operation:
        reads = {}
        for device, items in self._by_task.items():
            op = RestoreShard(
                tuple(item.name for item in items),
                tuple(item.box and tuple(item.box) for item in items),
                tuple(item.variable.dtype for item in items),
                tuple(item.variable._spec.shape for item in items),
            )
            with self._graph.device(device):
                reads[device] = add_node(op, [self._path, self._manifest])
        updates = []
        for device, items in self._by_task.items():
            # No variable changes until every task has read and checked all of its values.
            with self._graph.device(device):
                all_read = group(list(reads.values()), name="all_read")
            with self._graph.control_dependencies([all_read]):
                updates += map(assign, (item.variable for item in items), reads[device].outputs)
        return group(updates, name="restore_all")

    def save(self, session: Any, path: str) -> None:
        """Write the shards, and then commit the manifest."""
        with files.file_errors(f"cannot save the checkpoint {path!r}"), files.Draft(path) as draft:
            feeds = {self._path: _for_tasks(path), self._id: draft.id}
            manifest = self._describe(draft.id, session.run(self._writes, feeds))
            try:
                check_shards(path, manifest, range(len(manifest.shards)))
            except errors.NotFoundError:
                raise files.unseen("the client", path) from None
            draft.commit(manifest)

    def _describe(self, save_id: str, reports: Sequence[bytes]) -> Manifest:
        shards: list[Shard] = []
        variables: dict[str, Entry] = {}
        for items, report in zip(self._by_task.values(), reports, strict=True):
            shapes, rows = json.loads(report)
            header, *extents = (Extent(*row) for row in rows)
            for item, shape, extent in zip(items, shapes, extents, strict=True):
                empty = Entry(item.variable.dtype, item.full_shape or tuple(shape), ())
                entry = variables.get(item.name, empty)
                piece = Piece(item.box or whole(shape), len(shards), extent)
                variables[item.name] = entry._replace(pieces=(*entry.pieces, piece))
            shards.append(Shard(extents[-1].start + extents[-1].size, header))
        return Manifest(save_id, tuple(shards), variables)

    def restore(self, session: Any, path: str, reshape: bool) -> None:
        """Check the checkpoint against the graph, and then assign every variable or none."""
        manifest = files.read_manifest(path)
        needed = {
            piece.shard
            for items in self._by_task.values()
            for item in items
            for piece in item.find(manifest, path, reshape)
        }
        check_shards(path, manifest, sorted(needed))
        feeds = {self._path: _for_tasks(path), self._manifest: manifest.encode()}
        session.run(self._restore, feeds)


def _for_tasks(path: str) -> bytes:
    """A task has a working directory of its own."""
    return os.fsencode(os.path.join(os.getcwd(), path))

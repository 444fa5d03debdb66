"""The two steps behind a `Saver`, in which all tasks write, or read, their variables at once."""

import collections
import contextlib
import json
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

from graphspan import errors
from graphspan.checkpoint import files
from graphspan.checkpoint.manifest import Entry, Extent, Manifest, Piece, Shard, whole
from graphspan.checkpoint.shards import check_shards
from graphspan.graph.device_spec import DeviceSpec
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.ops.base.core import add_node, emit, group, identity, no_op, placeholder
from graphspan.ops.io.checkpoints import RestoreBeside, RestoreShard, SaveBeside, SaveShard
from graphspan.ops.state.variable_ops import assign
from graphspan.protocol.settings import task_of
from graphspan.train.saving.saveables import Saveable

# The saveables of each shard.
_Groups = tuple[tuple[Saveable, ...], ...]


class SaverSteps:
    """Adds the nodes for a non-empty list of saveables to their graph, and runs them.

    There is a shard for each task that the variables ask for. If a session has put them elsewhere,
    it adds nodes for that placement too, also to a finalized graph.
    """

    def __init__(self, items: Sequence[Saveable], name: str | None) -> None:
        self._items = items
        self._graph = items[0].variable.graph
        self._name = name or "save"
        self._lock = threading.RLock()  # A signal handler may save during a save.
        specs = [DeviceSpec.from_string(item.variable.device) for item in items]
        self._tasks_named = all(spec.job and spec.task is not None for spec in specs)
        cpus = [DeviceSpec(spec.job, None, spec.task, "CPU").to_string() for spec in specs]
        with self._adding():
            self._asked = _Layout(_grouped(items, cpus), list(dict.fromkeys(cpus)))
        self._placed: dict[_Groups, _Layout] = {}

    @contextlib.contextmanager
    def _adding(self) -> Iterator[None]:
        graph = self._graph
        with (
            graph.as_default(),
            graph._scopes.set(devices=(), colocate=(), controls=(), region=None, exact=True),
            graph.name_scope(self._name),
        ):
            yield

    def _layout(self, session: Any) -> "_Layout":
        """The nodes with which no value leaves its task in this session."""
        if self._tasks_named or not session.sess_str:
            return self._asked
        variables = [item.variable.op for item in self._items]
        where = session.explain([*variables, *self._asked.markers.values()]).placement
        if all(
            task_of(where[item.variable.op.name]) == task_of(where[marker.name])
            for items, marker in self._asked.markers.items()
            for item in items
        ):
            return self._asked
        groups = _grouped(self._items, [where[variable.name] for variable in variables])
        with self._lock:
            if groups not in self._placed:
                finalized, self._graph._finalized = self._graph.finalized, False
                try:
                    with self._adding():
                        self._placed[groups] = _Layout(groups, None)
                finally:
                    self._graph._finalized |= finalized
            return self._placed[groups]

    def save(self, session: Any, path: str) -> None:
        """Write the shards, and then commit the manifest."""
        layout = self._layout(session)
        with files.file_errors(f"cannot save the checkpoint {path!r}"), files.Draft(path) as draft:
            feeds = {layout.path: _for_tasks(path), layout.id: draft.id}
            manifest = layout.describe(draft.id, session.run(layout.writes, feeds))
            try:
                check_shards(path, manifest, range(len(manifest.shards)))
            except errors.NotFoundError:
                raise files.unseen("the client", path) from None
            draft.commit(manifest)

    def restore(self, session: Any, path: str, reshape: bool) -> None:
        """Check the checkpoint against the graph, and then assign every variable or none."""
        manifest = files.read_manifest(path)
        pieces = (piece for item in self._items for piece in item.find(manifest, path, reshape))
        needed = sorted({piece.shard for piece in pieces})
        check_shards(path, manifest, needed)
        layout = self._layout(session)
        feeds = {layout.path: _for_tasks(path), layout.manifest: manifest.encode()}
        try:
            session.run(layout.restore, feeds)
        except errors.NotFoundError:
            check_shards(path, manifest, needed)  # Another saver may have deleted them meanwhile.
            raise


def _grouped(items: Sequence[Saveable], devices: Sequence[str]) -> _Groups:
    groups = collections.defaultdict(list)
    for item, device in zip(items, devices, strict=True):
        groups[device].append(item)
    return tuple(map(tuple, groups.values()))


class _Layout:
    """The nodes for one division of the variables into shards.

    Without a device for each shard, its nodes sit with its first variable. So they name no task,
    and other sessions of the graph, which may lack that task, can still place it.
    """

    def __init__(self, groups: _Groups, devices: Sequence[str] | None) -> None:
        self._groups = groups
        self._devices = devices
        self._graph = groups[0][0].variable.graph
        self.path = placeholder(dtypes.string, [], "path")
        self.id = placeholder(dtypes.string, [], "id")
        self.manifest = placeholder(dtypes.string, [], "manifest")
        # Each is placed as its shard's nodes are.
        self.markers: dict[tuple[Saveable, ...], Operation] = {}
        for index, items in enumerate(groups):
            with self._home(index):
                self.markers[items] = no_op("shard")
        self.writes = [self._add_write(index) for index in range(len(groups))]
        self.restore = self._add_restore()

    def _home(self, index: int) -> AbstractContextManager[None]:
        if self._devices is None:
            return self._graph.colocate_with(self._groups[index][0].variable)
        return self._graph.device(self._devices[index])

    def _add_write(self, index: int) -> Tensor:
        items, values = self._groups[index], []
        for item in items:
            with self._graph.colocate_with(item.variable):
                values.append(identity(item.variable, "value"))
        fields = index, len(self._groups), tuple(item.key for item in items)
        with self._home(index):
            if self._devices is None:
                return emit(SaveBeside(*fields), items[0].variable, self.path, self.id, *values)
            return emit(SaveShard(*fields), self.path, self.id, *values)

    def _add_read(self, index: int) -> Operation:
        items = self._groups[index]
        fields = (
            tuple(item.name for item in items),
            tuple(item.box and tuple(item.box) for item in items),
            tuple(item.variable.dtype for item in items),
            tuple(item.variable.spec.shape for item in items),
        )
        inputs = [self.path, self.manifest]
        with self._home(index):
            if self._devices is None:
                return add_node(RestoreBeside(*fields), [items[0].variable, *inputs])
            return add_node(RestoreShard(*fields), inputs)

    def _add_restore(self) -> Operation:
        reads = [self._add_read(index) for index in range(len(self._groups))]
        updates: list[Tensor] = []
        for index, items in enumerate(self._groups):
            # No variable changes until every task has read and checked all of its values.
            with self._home(index):
                all_read = group(reads, name="all_read")
            with self._graph.control_dependencies([all_read]):
                updates += map(assign, (item.variable for item in items), reads[index].outputs)
        return group(updates, name="restore_all")

    def describe(self, save_id: str, reports: Sequence[bytes]) -> Manifest:
        """The manifest of a save whose `writes` gave these reports."""
        shards: list[Shard] = []
        variables: dict[str, Entry] = {}
        for items, report in zip(self._groups, reports, strict=True):
            shapes, rows = json.loads(report)
            header, *extents = (Extent(*row) for row in rows)
            for item, shape, extent in zip(items, shapes, extents, strict=True):
                empty = Entry(item.variable.dtype, item.full_shape or tuple(shape), ())
                entry = variables.get(item.name, empty)
                piece = Piece(item.box or whole(shape), len(shards), extent)
                variables[item.name] = entry._replace(pieces=(*entry.pieces, piece))
            shards.append(Shard(extents[-1].start + extents[-1].size, header))
        return Manifest(save_id, tuple(shards), variables)


def _for_tasks(path: str) -> bytes:
    """A task has a working directory of its own."""
    return os.fsencode(files.absolute(path))

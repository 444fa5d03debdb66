"""The two steps behind a `Saver`, in which all tasks write, or read, their variables at once."""

import collections
import contextlib
import json
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from graphspan import errors
from graphspan.checkpoint import files
from graphspan.checkpoint.foreign import moved_aside
from graphspan.checkpoint.manifest import Entry, Extent, Manifest, Piece, Shard, whole
from graphspan.checkpoint.shards import check_shards
from graphspan.graph.device_spec import DeviceSpec
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.ops.base.arguments import all_known
from graphspan.ops.base.core import add_node, emit, group, identity, no_op, placeholder
from graphspan.ops.distributed.sharded import Anchor, FromParts, PartOf
from graphspan.ops.io.checkpoints import (
    RestoreBeside,
    RestoreShard,
    SaveBeside,
    SaveShard,
    open_checkpoint,
)
from graphspan.ops.state.variable_ops import assign
from graphspan.protocol.settings import task_of
from graphspan.sharding.mesh import Sharding
from graphspan.train.saving.saveables import Saveable, on_mesh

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
        self._unsharded = [item for item in items if item.part is None]
        specs = [DeviceSpec.from_string(item.variable.device) for item in self._unsharded]
        self._tasks_named = all(spec.job and spec.task is not None for spec in specs)
        self._sharded = [item for item in items if item.part is not None]
        with self._adding():
            self._asked = _Layout({**_by_task(self._unsharded), **_by_task(self._sharded)})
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
        variables = [item.variable.op for item in self._unsharded]
        plan = session.explain([*variables, *self._asked.markers.values()])
        where, shardings = plan.placement, plan.shardings
        unsharded, sharded = [], list(self._sharded)
        for item in self._unsharded:  # Automatic placement may have sharded it.
            if sharding := shardings.get(item.variable.op.name):
                sharded += on_mesh(item, sharding)
            else:
                unsharded.append(item)
        if unsharded == self._unsharded and all(
            task_of(where[item.variable.op.name]) == task_of(where[marker.name])
            for items, marker in self._asked.markers.items()
            for item in items
            if item.part is None
        ):
            return self._asked
        beside = _grouped(unsharded, [where[item.variable.op.name] for item in unsharded])
        shards = {**dict.fromkeys(beside), **_by_task(sharded)}
        groups = tuple(shards)
        with self._lock:
            if groups not in self._placed:
                finalized, self._graph._finalized = self._graph.finalized, False
                try:
                    with self._adding():
                        self._placed[groups] = _Layout(shards, sharded != self._sharded)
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
            with moved_aside(path):
                draft.commit(manifest)

    def restore(self, session: Any, path: str, reshape: bool) -> None:
        """Check the checkpoint against the graph, and then assign every variable or none."""
        index = files.read_index(path)
        reader = open_checkpoint(path, index)
        needed = [piece for item in self._items for piece in item.find(reader, reshape)]
        reader.check_pieces(needed)
        layout = self._layout(session)
        feeds = {layout.path: _for_tasks(path), layout.manifest: index}
        try:
            session.run(layout.restore, feeds)
        except errors.NotFoundError:
            reader.check_pieces(needed)  # Another saver may have deleted them meanwhile.
            raise


def _grouped(items: Sequence[Saveable], devices: Sequence[str]) -> _Groups:
    groups = collections.defaultdict(list)
    for item, device in zip(items, devices, strict=True):
        groups[device].append(item)
    return tuple(map(tuple, groups.values()))


def _by_task(items: Sequence[Saveable]) -> dict[tuple[Saveable, ...], str]:
    """The items of each task that they ask for, with its CPU."""
    cpus = list(map(cpu_of, items))
    return dict(zip(_grouped(items, cpus), dict.fromkeys(cpus), strict=True))


def cpu_of(item: Saveable) -> str:
    """The CPU of the task that the item asks for."""
    sharding = item.sharding
    device = sharding.mesh.devices[item.part or 0] if sharding else item.variable.device
    spec = DeviceSpec.from_string(device)
    return DeviceSpec(spec.job, None, spec.task, "CPU").to_string()


def _value_of(item: Saveable) -> Tensor:
    if (sharding := item.sharding) is None:
        return identity(item.variable, "value")
    return emit(PartOf(sharding._encoded(), item.part or 0), item.variable)


class _Layout:
    """The nodes for one division of the variables into shards.

    Without a device, a shard's nodes sit with its first variable. So they name no task,
    and other sessions of the graph, which may lack that task, can still place it. For the same
    reason, if `anchored`, the other shards' nodes sit with an `Anchor`.
    """

    def __init__(
        self, shards: Mapping[tuple[Saveable, ...], str | None], anchored: bool = False
    ) -> None:
        # Those with something to write come first. The others only restore copies.
        self._groups = groups = sorted(shards, key=lambda items: all(own.is_copy for own in items))
        self._devices = [shards[items] for items in groups]
        written = ([item for item in items if not item.is_copy] for items in groups)
        self._written = [items for items in written if items]
        self._graph = groups[0][0].variable.graph
        devices = filter(None, self._devices if anchored else ())
        self._anchors = {device: add_node(Anchor(device), []) for device in devices}
        self.path = placeholder(dtypes.string, [], "path")
        self.id = placeholder(dtypes.string, [], "id")
        self.manifest = placeholder(dtypes.string, [], "manifest")
        # Each is placed as its shard's nodes are.
        self.markers: dict[tuple[Saveable, ...], Operation] = {}
        for index, items in enumerate(groups):
            with self._home(index):
                self.markers[items] = no_op("shard")
        self.writes = [self._add_write(index) for index in range(len(self._written))]
        self.restore = self._add_restore()

    def _home(self, index: int) -> AbstractContextManager[None]:
        if (device := self._devices[index]) is None:
            return self._graph.colocate_with(self._groups[index][0].variable)
        if device in self._anchors:
            return self._graph.colocate_with(self._anchors[device])
        return self._graph.device(device)

    def _add_write(self, index: int) -> Tensor:
        items, values = self._written[index], []
        for item in items:
            with self._graph.colocate_with(item.variable):
                values.append(_value_of(item))
        fields = index, len(self._written), tuple(item.key for item in items)
        with self._home(index):
            if self._devices[index] is None:
                return emit(SaveBeside(*fields), items[0].variable, self.path, self.id, *values)
            return emit(SaveShard(*fields), self.path, self.id, *values)

    def _add_read(self, index: int) -> Operation:
        items = self._groups[index]
        fields = (
            tuple(item.name for item in items),
            tuple(item.box and tuple(item.box) for item in items),
            tuple(item.variable.dtype for item in items),
            tuple(
                item.variable.spec.shape if item.part is None else item.box and item.box.shape
                for item in items
            ),
        )
        inputs = [self.path, self.manifest]
        with self._home(index):
            if self._devices[index] is None:
                return add_node(RestoreBeside(*fields), [items[0].variable, *inputs])
            return add_node(RestoreShard(*fields), inputs)

    def _add_restore(self) -> Operation:
        reads = [self._add_read(index) for index in range(len(self._groups))]
        updates: list[Tensor] = []
        parts: dict[tuple[Tensor, Sharding], dict[int, Tensor]] = collections.defaultdict(dict)
        for index, items in enumerate(self._groups):
            # No variable changes until every task has read and checked all of its values.
            with self._home(index):
                all_read = group(reads, name="all_read")
            with self._graph.control_dependencies([all_read]):
                for item, value in zip(items, reads[index].outputs, strict=True):
                    if item.sharding is None:
                        updates.append(assign(item.variable, value))
                    else:
                        parts[item.variable, item.sharding][item.part or 0] = value
        with self._graph.control_dependencies(reads):
            for (variable, sharding), own in parts.items():
                op = FromParts(sharding._encoded(), all_known(variable.spec.shape) or ())
                updates.append(assign(variable, emit(op, *[own[i] for i in sorted(own)])))
        return group(updates, name="restore_all")

    def describe(self, save_id: str, reports: Sequence[bytes]) -> Manifest:
        """The manifest of a save whose `writes` gave these reports."""
        shards: list[Shard] = []
        variables: dict[str, Entry] = {}
        for items, report in zip(self._written, reports, strict=True):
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

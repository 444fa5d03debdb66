"""Cutting what a device needs out of the parts of a tensor, or out of a whole one."""

import itertools
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from graphspan.master.passes.sharding.expansion.builder import Builder, parts_of_node
from graphspan.master.passes.sharding.expansion.values import Value
from graphspan.ops.base.core import Const
from graphspan.ops.distributed import exchange
from graphspan.ops.distributed.pieces import Piece
from graphspan.protocol.partition import Feed, LargeConst
from graphspan.protocol.parts import constant_part
from graphspan.sharding import conversions
from graphspan.sharding.boxes import Box, Grid, Selection, clipped, key_of, shape_of
from graphspan.sharding.layout import Layout
from graphspan.sharding.mesh import Mesh
from graphspan.sharding.rules import Part


class Cutter:
    """Adds its nodes in the builder's scope."""

    def __init__(
        self,
        builder: Builder,
        devices_of: Callable[[Mesh], Sequence[str]],
        host_of: Callable[[str], Hashable],
    ) -> None:
        self.devices_of, self.host_of = devices_of, host_of
        # What each new Feed node has of its feed, by its id.
        self.fed_boxes: dict[int, Box] = {}
        self._free: dict[Hashable, Part] = {}
        self._builder = builder

    def handed_out(self, value: Value, target: Layout, index: int) -> Part:
        """One device's part of a tensor that is on no mesh."""
        builder, [part], selection = self._builder, value.parts, target.selection(index)
        is_known = value.is_free or (value.spec.has_value and not value.node.controls)
        if is_known and (value.spec.size is not None or not selection):
            if (key := (value, selection)) not in self._free:
                self._free[key] = self._for_free(value, target, index)
            return self._free[key]
        if selection:
            device = part.device or self.devices_of(target.mesh)[index]
            [part] = builder.emit(Piece(value.spec.shape, selection), [part], device)
        return builder.as_sent(part) if target.copied_along else part

    def _for_free(self, value: Value, target: Layout, index: int) -> Part:
        op, builder = value.node.op, self._builder
        box = target.box(value.spec.shape, index)
        if not isinstance(op, Feed | LargeConst):
            whole = op.value if isinstance(op, Const) else value.spec.value
            return builder.constant(whole[key_of(box)])
        spec = target.part_spec(value.spec, index)
        if spec.size == 0 and spec.shape is not None:
            return builder.constant(np.empty(shape_of(box), spec.dtype.numpy))
        if isinstance(op, LargeConst) and target.cuts:
            op = constant_part(op, box)
        node = builder.add(op, (), "", [spec])
        if isinstance(op, Feed) and target.cuts:
            self.fed_boxes[node.id] = box
        return parts_of_node(node)[0]

    def piece(self, part: Part, selection: Selection, user: str) -> Part:
        """It is cut where the part is, or for a constant or a feed, on the device `user`."""
        shape = part.spec.shape or ()
        if all(entry in (None, (0, shape[axis])) for axis, entry in enumerate(selection)):
            return part
        return self._builder.emit(Piece(None, selection), [part], part.device or user)[0]

    def narrowed(self, part: Part, wide: Layout, target: Layout, index: int) -> Part:
        """A device's part in `target`, out of its part in a layout with wider halos."""
        pairs = zip(target.selection(index), wide.selection(index), strict=True)
        selection = tuple(own and around and clipped(own, *around) for own, around in pairs)
        return self.piece(part, selection, self.devices_of(target.mesh)[index])

    def assembled(
        self, value: Value, wanted: Selection, device: str, op: type[exchange.Joining]
    ) -> Part:
        """What `wanted` selects of a value that owes no sum, on `device`."""
        pieces, grid = self.pieces(value, wanted, device)
        if len(pieces) == 1 and pieces[0].device in ("", device):
            return pieces[0]
        return self._builder.emit(op(grid), pieces, device)[0]

    def pieces(self, value: Value, wanted: Selection, device: str) -> tuple[list[Part], Grid]:
        """The pieces that make up a selection, from the copies that are nearest to `device`."""
        layout = value.layout
        assert layout is not None
        mesh, devices = layout.mesh, self.devices_of(layout.mesh)
        near = _nearest(devices, device, self.host_of)
        entries = dict(enumerate(wanted))
        by_cut = [
            list(
                conversions.overlaps(
                    cut, entries.get(cut.axis), mesh._places[near][cut.along], mesh
                )
            )
            for cut in layout.cuts
        ]
        pieces = []
        for picks in itertools.product(*by_cut):
            source, own = near, dict(entries)
            for cut, (place, span) in zip(layout.cuts, picks, strict=True):
                source, own[cut.axis] = mesh._neighbour(source, cut.along, place), span
            selection = tuple(map(own.get, range(max(own, default=-1) + 1)))
            pieces.append(self.piece(value.parts[source], selection, device or devices[source]))
        grid = [(cut.axis, len(own)) for cut, own in zip(layout.cuts, by_cut, strict=True)]
        return pieces, tuple(entry for entry in grid if entry[1] > 1)


def _nearest(devices: Sequence[str], device: str, host_of: Callable[[str], Hashable]) -> int:
    if device in devices:
        return devices.index(device)
    return next(
        (i for i, own in enumerate(devices) if device and host_of(own) == host_of(device)), 0
    )

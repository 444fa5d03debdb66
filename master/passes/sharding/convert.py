"""Bringing a tensor from the layout that it has into one that a node needs."""

import bisect
import itertools
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from graphspan.graph.node import Node, RegionId
from graphspan.graph.op import Op
from graphspan.graph.types.spec import Spec
from graphspan.master.passes.sharding.builder import Builder, Scope, parts_of_node
from graphspan.ops.base.core import Const
from graphspan.ops.distributed import exchange
from graphspan.ops.distributed.pieces import Bundle, Piece, Unbundle
from graphspan.protocol.partition import Feed, LargeConst, carried_name
from graphspan.protocol.parts import constant_part
from graphspan.sharding.boxes import Box, Grid, Range, Selection, clipped, key_of, shape_of
from graphspan.sharding.layout import Cut, Layout
from graphspan.sharding.mesh import Mesh
from graphspan.sharding.rules import Part

# Sums of up to this size that are owed at one time share one all-reduce.
_MAX_BUNDLED_BYTES = 64 << 10
_MAX_BUNDLE = 64

# Stands for a length that is not known: that to which these axes of some values broadcast.
Length = frozenset[tuple["Value", int]]


class Value:
    """One of the step's tensors, as `parts`: one for each device of the layout, or else one."""

    def __init__(
        self, node: Node, spec: Spec, layout: Layout | None, parts: Sequence[Part]
    ) -> None:
        self.node, self.spec, self.layout, self.parts = node, spec, layout, parts
        # The same tensor in other layouts, by the region in which it has them.
        self.forms: dict[tuple[Layout, RegionId | None], Sequence[Part]] = {}
        # A layout with a halo wide enough for all its users, so that one exchange serves them.
        self.hull: Layout | None = None
        # For each axis that is cut at an unknown length: what is the same for equal lengths.
        self.lengths: dict[int, Length] = {}
        # The constant or feed that it is the parts of, from which any other layout comes for free.
        self.origin: Value | None = None

    def length(self, axis: int) -> Length:
        """What stands for the length of an axis."""
        return self.lengths.get(axis) or frozenset([(self, axis)])

    @property
    def is_free(self) -> bool:
        """Whether it is a constant or a feed, whose pieces any device can have."""
        op, is_bare = self.node.op, not self.node.controls and self.layout is None
        return is_bare and isinstance(op, Const | LargeConst | Feed)


class Converter:
    """Adds its nodes in the region of the builder's scope, for the node of that scope."""

    def __init__(
        self,
        builder: Builder,
        devices_of: Callable[[Mesh], Sequence[str]],
        host_of: Callable[[str], Hashable],
    ) -> None:
        self.devices_of = devices_of
        # What each new Feed node has of its feed, by its id.
        self.fed_boxes: dict[int, Box] = {}
        self._free: dict[Hashable, Part] = {}
        # Small partial values that will be all-reduced, and have not been.
        self.owed: dict[Hashable, dict[Value, None]] = {}
        self._builder, self._host_of = builder, host_of

    def owe(self, value: Value) -> None:
        """Note that a partial value will be needed whole."""
        if value.spec.nbytes is not None and value.spec.nbytes <= _MAX_BUNDLED_BYTES:
            self.owed.setdefault(_bundle_key(value), {})[value] = None

    def to_layout(
        self, value: Value, target: Layout, regions: Sequence[RegionId | None]
    ) -> Sequence[Part]:
        """`regions` are those that the user can see, from that in which to add nodes outwards."""
        if value.layout == target:
            return value.parts
        value = value.origin or value
        for region in regions:
            if (target, region) in value.forms:
                return value.forms[target, region]
        cause, region = self._builder.scope, regions[0]
        with self._builder.within(Scope(value.node, region, (), bool(target.copied_along))):
            parts = self._converted(value, target, regions, cause)
        value.forms[target, region] = parts
        return parts

    def _converted(
        self, value: Value, target: Layout, regions: Sequence[RegionId | None], cause: Scope
    ) -> Sequence[Part]:
        source, devices = value.layout, self.devices_of(target.mesh)
        if spread := target.partial - (
            source.partial if source and source.mesh == target.mesh else set()
        ):
            with self._builder.within(cause):
                parts = self.to_layout(
                    value, target._replace(partial=target.partial - spread), regions
                )
            return self._as_terms(parts, target.mesh, spread)
        if source is None:
            return [self._handed_out(value, target, index) for index in range(len(devices))]

        def through(layout: Layout) -> Sequence[Part]:
            with self._builder.within(cause):
                between = Value(
                    value.node, value.spec, layout, self.to_layout(value, layout, regions)
                )
                return self.to_layout(between, target, regions)

        if owed := source.partial - target.partial:
            scattered = _scattered(source, target, min(owed))
            step = scattered or source._replace(partial=source.partial - {min(owed)})
            if step != target:
                return through(step)
            kind = "reduce-scatter" if scattered else "all-reduce"
            if not scattered and cause.region == regions[0] and self._bundle(value, cause.node):
                return value.forms[target, regions[0]]
            with self._builder.collective(kind, carried_name(value.node), cause.node):
                if scattered:
                    return self._reduce_scatter(value, target, min(owed))
                return self.all_reduce(value.parts, target.mesh, min(owed), "add")
        if (step := _known_first(source, target)) not in (source, target):
            return through(step)
        if (hull := value.hull) and hull != target and hull_of([hull, target]) == hull:
            with self._builder.within(cause):
                wide = self.to_layout(value, hull, regions)
            return [self._narrowed(part, hull, target, index) for index, part in enumerate(wide)]
        op = _joining(source, target)
        with self._builder.collective(op.collective_kind, carried_name(value.node), cause.node):
            return [
                self._assembled(value, target.selection(index), device, op)
                for index, device in enumerate(devices)
            ]

    def _as_terms(self, copies: Sequence[Part], mesh: Mesh, axes: Collection[int]) -> list[Part]:
        """Along these mesh axes, the first device keeps its copy and the others get zeros."""
        builder, nothing = self._builder, self._builder.constant(False)
        return [
            builder.emit(exchange.TERM_IF, [part, nothing], device)[0]
            if any(places[along] for along in axes)
            else part
            for part, device, places in zip(
                copies, self.devices_of(mesh), mesh._places, strict=True
            )
        ]

    def _handed_out(self, value: Value, target: Layout, index: int) -> Part:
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

    def _piece(self, part: Part, selection: Selection, user: str) -> Part:
        """It is cut where the part is, or for a constant or a feed, on the device `user`."""
        shape = part.spec.shape or ()
        if all(entry in (None, (0, shape[axis])) for axis, entry in enumerate(selection)):
            return part
        return self._builder.emit(Piece(None, selection), [part], part.device or user)[0]

    def _narrowed(self, part: Part, wide: Layout, target: Layout, index: int) -> Part:
        pairs = zip(target.selection(index), wide.selection(index), strict=True)
        selection = tuple(own and around and clipped(own, *around) for own, around in pairs)
        return self._piece(part, selection, self.devices_of(target.mesh)[index])

    def _assembled(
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
        near = _nearest(devices, device, self._host_of)
        entries = dict(enumerate(wanted))
        by_cut = [
            list(_overlaps(cut, entries.get(cut.axis), mesh._places[near][cut.along], mesh))
            for cut in layout.cuts
        ]
        pieces = []
        for picks in itertools.product(*by_cut):
            source, own = near, dict(entries)
            for cut, (place, span) in zip(layout.cuts, picks, strict=True):
                source, own[cut.axis] = mesh._neighbour(source, cut.along, place), span
            selection = tuple(map(own.get, range(max(own, default=-1) + 1)))
            pieces.append(self._piece(value.parts[source], selection, device or devices[source]))
        grid = [(cut.axis, len(own)) for cut, own in zip(layout.cuts, by_cut, strict=True)]
        return pieces, tuple(entry for entry in grid if entry[1] > 1)

    def to_device(self, value: Value, device: str, regions: Sequence[RegionId | None]) -> Part:
        """The whole value, for a node on this device."""
        value = value.origin or value
        layout, builder, cause = value.layout, self._builder, self._builder.scope.node
        if layout is None:
            return value.parts[0]
        is_member = device in self.devices_of(layout.mesh)
        is_sum = (
            len(layout.partial) == 1 and not layout.cuts and layout.mesh.size <= exchange.MAX_GROUP
        )
        is_bundled = value in self.owed.get(_bundle_key(value), ()) or any(
            (layout.summed, region) in value.forms for region in regions
        )
        with builder.within(Scope(value.node, regions[0])):
            if is_sum and not (is_member and is_bundled):
                line = layout.mesh._line(0, min(layout.partial))
                with builder.collective("all-reduce", carried_name(value.node), cause):
                    terms = [value.parts[index] for index in line]
                    return builder.emit(exchange.AllReduce("add"), terms, device)[0]
        summed = self.summed(value, regions)
        with (
            builder.within(Scope(value.node, regions[0])),
            builder.collective("all-gather", carried_name(value.node), cause),
        ):
            pieces, grid = self.pieces(summed, (), device)
            return builder.emit(exchange.AllGather(grid), pieces, device)[0] if grid else pieces[0]

    def summed(self, value: Value, regions: Sequence[RegionId | None]) -> Value:
        """The value of a mesh, with no sum still owed."""
        assert value.layout is not None
        layout = value.layout.summed
        return Value(value.node, value.spec, layout, self.to_layout(value, layout, regions))

    def all_reduce(self, parts: Sequence[Part], mesh: Mesh, along: int, ufunc: str) -> list[Part]:
        """Combine the parts along one axis of the mesh."""
        devices, results = self.devices_of(mesh), list(parts)
        for first in (i for i, places in enumerate(mesh._places) if not places[along]):
            line = mesh._line(first, along)

            def emit(
                at: int, op: Op, given: Sequence[Part], line: list[int] = line
            ) -> Sequence[Part]:
                return self._builder.emit(op, given, devices[line[at]])

            own, hosts = [parts[i] for i in line], [self._host_of(devices[i]) for i in line]
            with self._builder.within(self._builder.scope._replace(copies=True)):
                totals = exchange.reduce_among(own, own[0].spec, ufunc, hosts, emit)
            for index, total in zip(line, totals, strict=True):
                results[index] = total
        return results

    def _reduce_scatter(self, value: Value, target: Layout, along: int) -> list[Part]:
        [axis] = [cut.axis for cut in target.cuts if cut.along == along]
        results: list[Part] = []
        for index, device in enumerate(self.devices_of(target.mesh)):
            own = *[None] * axis, target.selection(index)[axis]
            line = target.mesh._line(index, along)
            terms = [self._piece(value.parts[i], own, device) for i in line]
            results += self._builder.emit(exchange.ReduceScatter("add"), terms, device)
        return results

    def _bundle(self, value: Value, cause: Node) -> bool:
        """All-reduce a small value together with the others that are owed. False if it is alone."""
        owed, builder = self.owed.get(_bundle_key(value), {}), self._builder
        layout, region = value.layout, value.node.region
        if (
            value not in owed
            or builder.scope.region != region
            or not layout
            or len(layout.partial) > 1
        ):
            return False
        del owed[value]
        values = [value, *itertools.islice(owed, _MAX_BUNDLE - 1)]
        if len(values) < 2:
            return False
        devices = self.devices_of(layout.mesh)
        given = [[own.parts[index] for own in values] for index in range(len(devices))]
        bundles = [builder.emit(Bundle(), own, d)[0] for own, d in zip(given, devices, strict=True)]
        with builder.collective("all-reduce", ", ".join(own.node.name for own in values), cause):
            totals = self.all_reduce(bundles, layout.mesh, min(layout.partial), "add")
        shapes: list[Any] = [tuple(part.spec.shape for part in own) for own in given]
        results = [
            builder.emit(Unbundle(s), [t], d)
            for s, t, d in zip(shapes, totals, devices, strict=True)
        ]
        for own, parts in zip(values, zip(*results, strict=True), strict=True):
            assert own.layout is not None
            own.forms[own.layout.summed, region] = parts
            owed.pop(own, None)
        return True


def _bundle_key(value: Value) -> Hashable:
    assert value.layout is not None
    node = value.node
    return value.layout.mesh, value.layout.partial, value.spec.dtype, node.region, node.exact


def _nearest(devices: Sequence[str], device: str, host_of: Callable[[str], Hashable]) -> int:
    if device in devices:
        return devices.index(device)
    return next(
        (i for i, own in enumerate(devices) if device and host_of(own) == host_of(device)), 0
    )


def _scattered(source: Layout, target: Layout, along: int) -> Layout | None:
    """The layout after a reduce-scatter along this mesh axis, if that leads towards the target."""
    for cut in target.cuts if source.mesh == target.mesh else ():
        if cut.along == along and source.cut(cut.axis) is None and _is_disjoint(cut):
            return Layout(source.mesh, tuple(sorted([*source.cuts, cut])), source.partial - {along})
    return None


def _is_disjoint(cut: Cut) -> bool:
    ranges = cut.ranges or ((0, 0),)
    return not ranges[0][0] and all(a[1] == b[0] for a, b in itertools.pairwise(ranges))


def _known_first(source: Layout, target: Layout) -> Layout:
    """A cut at an unknown length can only stay or go, so it goes before another takes its place."""
    mesh = source.mesh

    def is_direct(cut: Cut) -> bool:
        other = target.cut(cut.axis)
        if other is None or (cut.ranges is not None and other.ranges is not None):
            return True
        return mesh == target.mesh and cut == other

    return source._replace(cuts=tuple(filter(is_direct, source.cuts)))


def hull_of(layouts: Sequence[Layout]) -> Layout | None:
    """The least layout in which each device has what it has in any of these, if they are alike."""
    first = layouts[0]
    if any(own.pattern != first.pattern or own.partial for own in layouts):
        return None
    cuts = []
    for alike in zip(*(own.cuts for own in layouts), strict=True):
        ranges = [cut.ranges for cut in alike if cut.ranges is not None]
        if len(ranges) < len(alike):
            return None
        filled = [[s for s in own if s[0] < s[1]] or own[:1] for own in zip(*ranges, strict=True)]
        spans = [(min(s[0] for s in own), max(s[1] for s in own)) for own in filled]
        cuts.append(alike[0]._replace(ranges=tuple(spans)))
    return Layout(first.mesh, tuple(cuts))


def _joining(source: Layout, target: Layout) -> type[exchange.Joining]:
    if source.pattern == target.pattern:
        return exchange.HaloExchange
    if not target.cuts or {cut[:2] for cut in target.cuts} < {cut[:2] for cut in source.cuts}:
        return exchange.AllGather
    return exchange.AllToAll


def _overlaps(cut: Cut, wanted: Any, own: int, mesh: Mesh) -> Iterator[tuple[int, Range | None]]:
    """Each place along the mesh that has some of the wanted range, and which of its part."""
    if cut.ranges is None:
        yield from ((place, None) for place in ([own] if wanted else range(mesh._sizes[cut.along])))
        return
    start, stop = wanted or (0, cut.ranges[-1][1])
    if start >= stop:
        yield own, (0, 0)
        return
    for place in range(bisect.bisect_right(cut.ranges, start, key=lambda s: s[1]), len(cut.ranges)):
        low, high = cut.ranges[place]
        if low >= stop:
            return
        if low < high:
            yield place, clipped((start, stop), low, high)

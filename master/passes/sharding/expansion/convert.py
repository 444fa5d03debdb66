"""Bringing a tensor from the layout that it has into one that a node needs."""

from collections.abc import Sequence

from graphspan.graph.node import RegionId
from graphspan.master.passes.sharding.expansion.builder import Builder, Scope
from graphspan.master.passes.sharding.expansion.cutting import Cutter
from graphspan.master.passes.sharding.expansion.sums import Sums
from graphspan.master.passes.sharding.expansion.values import Value
from graphspan.ops.distributed import exchange
from graphspan.protocol.partition import carried_name
from graphspan.sharding import conversions
from graphspan.sharding.layout import Layout
from graphspan.sharding.rules import Part


class Converter:
    """Adds its nodes in the region of the builder's scope, for the node of that scope."""

    def __init__(self, builder: Builder, cutter: Cutter) -> None:
        self.cutter, self.sums = cutter, Sums(builder, cutter)
        self._builder = builder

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
        source, devices = value.layout, self.cutter.devices_of(target.mesh)
        has = source.partial if source and source.mesh == target.mesh else frozenset()
        if spread := target.partial - has:
            copies = target._replace(partial=target.partial - spread)
            with self._builder.within(cause):
                parts = self.to_layout(value, copies, regions)
            return self.sums.as_terms(parts, target.mesh, spread)
        if source is None:
            return [self.cutter.handed_out(value, target, index) for index in range(len(devices))]

        def through(layout: Layout) -> Sequence[Part]:
            with self._builder.within(cause):
                between = Value(
                    value.node, value.spec, layout, self.to_layout(value, layout, regions)
                )
                return self.to_layout(between, target, regions)

        if owed := source.partial - target.partial:
            scattered = conversions.scattered(source, target, min(owed))
            step = scattered or source._replace(partial=source.partial - {min(owed)})
            if step != target:
                return through(step)
            kind = "reduce-scatter" if scattered else "all-reduce"
            if not scattered and cause.region == regions[0] and self.sums.bundle(value, cause.node):
                return value.forms[target, regions[0]]
            with self._builder.collective(kind, carried_name(value.node), cause.node):
                if scattered:
                    return self.sums.reduce_scatter(value, target, min(owed))
                return self.sums.all_reduce(value.parts, target.mesh, min(owed), "add")
        if (step := conversions.known_first(source, target)) not in (source, target):
            return through(step)
        if (hull := value.hull) and hull != target and conversions.hull_of([hull, target]) == hull:
            with self._builder.within(cause):
                wide = self.to_layout(value, hull, regions)
            return [
                self.cutter.narrowed(part, hull, target, index) for index, part in enumerate(wide)
            ]
        op = _joining(source, target)
        with self._builder.collective(op.collective_kind, carried_name(value.node), cause.node):
            return [
                self.cutter.assembled(value, target.selection(index), device, op)
                for index, device in enumerate(devices)
            ]

    def to_device(self, value: Value, device: str, regions: Sequence[RegionId | None]) -> Part:
        """The whole value, for a node on this device."""
        value = value.origin or value
        layout, builder, cause = value.layout, self._builder, self._builder.scope.node
        if layout is None:
            return value.parts[0]
        is_member = device in self.cutter.devices_of(layout.mesh)
        is_sum = (
            len(layout.partial) == 1 and not layout.cuts and layout.mesh.size <= exchange.MAX_GROUP
        )
        is_bundled = self.sums.is_owed(value) or any(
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
            pieces, grid = self.cutter.pieces(summed, (), device)
            return builder.emit(exchange.AllGather(grid), pieces, device)[0] if grid else pieces[0]

    def summed(self, value: Value, regions: Sequence[RegionId | None]) -> Value:
        """The value of a mesh, with no sum still owed."""
        assert value.layout is not None
        layout = value.layout.summed
        return Value(value.node, value.spec, layout, self.to_layout(value, layout, regions))


def _joining(source: Layout, target: Layout) -> type[exchange.Joining]:
    if source.pattern == target.pattern:
        return exchange.HaloExchange
    if not target.cuts or {cut[:2] for cut in target.cuts} < {cut[:2] for cut in source.cuts}:
        return exchange.AllGather
    return exchange.AllToAll

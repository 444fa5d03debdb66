"""Adding up the terms that the devices hold of a partial tensor."""

import itertools
from collections.abc import Collection, Hashable, Sequence
from typing import Any

from graphspan.graph.node import Node
from graphspan.graph.op import Op
from graphspan.master.passes.sharding.expansion.builder import Builder
from graphspan.master.passes.sharding.expansion.cutting import Cutter
from graphspan.master.passes.sharding.expansion.values import Value
from graphspan.ops.distributed import exchange
from graphspan.ops.distributed.pieces import Bundle, Unbundle
from graphspan.sharding.layout import Layout
from graphspan.sharding.mesh import Mesh
from graphspan.sharding.rules import Part

# Sums of up to this size that are owed at one time share one all-reduce.
_MAX_BUNDLED_BYTES = 64 << 10
_MAX_BUNDLE = 64


class Sums:
    """Adds its nodes in the builder's scope."""

    def __init__(self, builder: Builder, cutter: Cutter) -> None:
        self._builder, self._cutter = builder, cutter
        # Small partial values that will be all-reduced, and have not been.
        self._owed: dict[Hashable, dict[Value, None]] = {}

    def owe(self, value: Value) -> None:
        """Note that a partial value will be needed whole."""
        if value.spec.nbytes is not None and value.spec.nbytes <= _MAX_BUNDLED_BYTES:
            self._owed.setdefault(_bundle_key(value), {})[value] = None

    def is_owed(self, value: Value) -> bool:
        """Whether it is waiting to share an all-reduce."""
        return value in self._owed.get(_bundle_key(value), ())

    def all_reduce(self, parts: Sequence[Part], mesh: Mesh, along: int, ufunc: str) -> list[Part]:
        """Combine the parts along one axis of the mesh."""
        devices, results = self._cutter.devices_of(mesh), list(parts)
        for first in (i for i, places in enumerate(mesh._places) if not places[along]):
            line = mesh._line(first, along)

            def emit(
                at: int, op: Op, given: Sequence[Part], line: list[int] = line
            ) -> Sequence[Part]:
                return self._builder.emit(op, given, devices[line[at]])

            own, hosts = [parts[i] for i in line], [self._cutter.host_of(devices[i]) for i in line]
            with self._builder.within(self._builder.scope._replace(copies=True)):
                totals = exchange.reduce_among(own, own[0].spec, ufunc, hosts, emit)
            for index, total in zip(line, totals, strict=True):
                results[index] = total
        return results

    def reduce_scatter(self, value: Value, target: Layout, along: int) -> list[Part]:
        """Sum along one axis of the mesh, so that each device gets its range in `target`."""
        [axis] = [cut.axis for cut in target.cuts if cut.along == along]
        results: list[Part] = []
        for index, device in enumerate(self._cutter.devices_of(target.mesh)):
            own = *[None] * axis, target.selection(index)[axis]
            line = target.mesh._line(index, along)
            terms = [self._cutter.piece(value.parts[i], own, device) for i in line]
            results += self._builder.emit(exchange.ReduceScatter("add"), terms, device)
        return results

    def bundle(self, value: Value, cause: Node) -> bool:
        """All-reduce a small value together with the others that are owed. False if it is alone."""
        owed, builder = self._owed.get(_bundle_key(value), {}), self._builder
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
        devices = self._cutter.devices_of(layout.mesh)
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

    def as_terms(self, copies: Sequence[Part], mesh: Mesh, axes: Collection[int]) -> list[Part]:
        """Along these mesh axes, the first device keeps its copy and the others get zeros."""
        builder, nothing = self._builder, self._builder.constant(False)
        return [
            builder.emit(exchange.TERM_IF, [part, nothing], device)[0]
            if any(places[along] for along in axes)
            else part
            for part, device, places in zip(
                copies, self._cutter.devices_of(mesh), mesh._places, strict=True
            )
        ]


def _bundle_key(value: Value) -> Hashable:
    assert value.layout is not None
    node = value.node
    return value.layout.mesh, value.layout.partial, value.spec.dtype, node.region, node.exact

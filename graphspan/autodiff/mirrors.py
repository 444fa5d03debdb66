"""Where the gradients of the nodes in a `cond` are built.

Each forward If node gets a mirror: a new If node on the same predicate. The gradient of a node in a
forward region goes into the matching mirror region, so it runs only if that branch was taken.
"""

import functools
from contextlib import AbstractContextManager

from graphspan.autodiff.loops import BackwardLoop
from graphspan.graph.graph import Graph
from graphspan.graph.region import Region, scopes_of, sees
from graphspan.graph.tensor import Operation, Tensor, assume_spec
from graphspan.ops.control.control_flow import branch, merge


class Mirrors:
    """The mirror regions of one call of `gradients`, which is made in the graph's current scopes.

    With `loop`, those inside its body, for the branches in the body of the forward loop.
    """

    def __init__(self, graph: Graph, loop: BackwardLoop | None = None) -> None:
        self._graph = graph
        self._name_scope = graph.get_name_scope()
        self._loop = loop
        self.caller = graph._scopes.region if loop is None else loop.body
        # The gradients of the nodes that this region sees go to `caller`.
        self._forward = self.caller if loop is None else loop.forward_body
        self._open = {None, *scopes_of(self._forward)}
        self._by_forward_if: dict[Operation, tuple[Region, Region]] = {}
        self._by_mirror_if: dict[Operation, tuple[Region, Region]] = {}
        self._exports: dict[Tensor, Tensor] = {}

    def region_for(self, forward: Region | None) -> Region | None:
        """The region for the gradients of the nodes in `forward`."""
        if forward is None or forward in self._open:
            return self.caller
        if forward.owner not in self._by_forward_if:
            parent = self.region_for(forward.parent)
            with self._beside(forward.owner, "grad", parent):
                regions = branch(forward.owner.inputs[0])
            for region in regions:
                region.reach = functools.partial(self._reach, forward.owner, region.index)
            self._by_forward_if[forward.owner] = self._by_mirror_if[regions[0].owner] = regions
        return self._by_forward_if[forward.owner][forward.index]

    def both_regions(self, mirror: Region) -> tuple[Region, Region]:
        """`mirror` and the other region of its If node."""
        return self._by_mirror_if[mirror.owner]

    def _reach(self, forward_if: Operation, index: int, tensor: Tensor) -> Tensor | None:
        home = tensor.op._region
        if home is None or home.owner is not forward_if or home.index != index:
            return None
        while not sees(self._forward, tensor.op):
            tensor = self._export(tensor)
        return tensor if self._loop is None else self._loop.restore(tensor)

    def _export(self, tensor: Tensor) -> Tensor:
        """Carry a forward value out of its region, one level."""
        if tensor not in self._exports:
            home = tensor.op._region
            assert home is not None
            # The Merge joins the forward If node, which must not wait for anything that is later.
            with self._beside(tensor.op, "saved", home), self._graph._scopes.set(controls=()):
                exported = merge({home: tensor})
            # It is used only where the region was taken, so shape rules can rely on its value too.
            assume_spec(exported, tensor.spec)
            self._exports[tensor] = exported
        return self._exports[tensor]

    def _beside(
        self, node: Operation, role: str, region: Region | None
    ) -> AbstractContextManager[None]:
        name = f"{self._name_scope}/{node.name}_{role}"
        return self._graph._scopes.set(name=name, region=region, devices=(), colocate=(node,))

"""Where the gradients of the nodes in a `cond` are built.

Each forward If node gets a mirror: a new If node on the same predicate. The gradient of a node in a
forward arm goes into the matching mirror arm, so it runs only if that branch was taken.
"""

import functools
from contextlib import AbstractContextManager

from graphspan.autodiff.loops import BackwardLoop
from graphspan.graph.graph import Graph
from graphspan.graph.region import Arm, scopes_of, sees
from graphspan.graph.tensor import Operation, Tensor
from graphspan.ops.control.control_flow import branch, merge


class Mirrors:
    """The mirror arms of one call of `gradients`, which is made in the graph's current scopes.

    With `loop`, those inside its body, for the branches in the body of the forward loop.
    """

    def __init__(self, graph: Graph, loop: BackwardLoop | None = None) -> None:
        self._graph = graph
        self._name_scope = graph.get_name_scope()
        self._loop = loop
        self.caller = graph._scopes.arm if loop is None else loop.body
        # The gradients of the nodes that this arm sees go to `caller`.
        self._forward = self.caller if loop is None else loop.forward_body
        self._open = {None, *scopes_of(self._forward)}
        self._by_forward_if: dict[Operation, tuple[Arm, Arm]] = {}
        self._by_mirror_if: dict[Operation, tuple[Arm, Arm]] = {}
        self._exports: dict[Tensor, Tensor] = {}

    def arm_for(self, forward: Arm | None) -> Arm | None:
        """The arm for the gradients of the nodes in `forward`."""
        if forward is None or forward in self._open:
            return self.caller
        if forward.owner not in self._by_forward_if:
            parent = self.arm_for(forward.parent)
            with self._beside(forward.owner, "grad", parent):
                arms = branch(forward.owner.inputs[0])
            for arm in arms:
                arm.reach = functools.partial(self._reach, forward.owner, arm.index)
            self._by_forward_if[forward.owner] = self._by_mirror_if[arms[0].owner] = arms
        return self._by_forward_if[forward.owner][forward.index]

    def both_arms(self, mirror: Arm) -> tuple[Arm, Arm]:
        """`mirror` and the other arm of its If node."""
        return self._by_mirror_if[mirror.owner]

    def _reach(self, forward_if: Operation, index: int, tensor: Tensor) -> Tensor | None:
        home = tensor.op._arm
        if home is None or home.owner is not forward_if or home.index != index:
            return None
        while not sees(self._forward, tensor.op):
            tensor = self._export(tensor)
        return tensor if self._loop is None else self._loop.restore(tensor)

    def _export(self, tensor: Tensor) -> Tensor:
        """Carry a forward value out of its arm, one level."""
        if tensor not in self._exports:
            home = tensor.op._arm
            assert home is not None
            # The Merge joins the forward If node, which must not wait for anything that is later.
            with self._beside(tensor.op, "saved", home), self._graph._scopes.set(controls=()):
                exported = merge({home: tensor})
            # It is used only where the arm was taken, so shape rules can rely on its value too.
            exported._spec = tensor._spec
            self._exports[tensor] = exported
        return self._exports[tensor]

    def _beside(self, node: Operation, role: str, arm: Arm | None) -> AbstractContextManager[None]:
        name = f"{self._name_scope}/{node.name}_{role}"
        return self._graph._scopes.set(name=name, arm=arm, devices=(), colocate=(node,))

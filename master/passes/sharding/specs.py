"""The shapes of a step's tensors, given those of its feeds."""

from collections.abc import Mapping, Sequence

from graphspan.graph.inference import try_infer
from graphspan.graph.node import Node, Ref
from graphspan.graph.types.spec import Shape, Spec, common_shape, compatible, merge_shapes
from graphspan.ops.base.rules import with_value
from graphspan.ops.control.control_flow import LoopVariable, NextIteration
from graphspan.ops.control.stacks import Pop
from graphspan.protocol.partition import Feed, Fetch


class StepSpecs(dict[Ref, Spec]):
    """A static shape counts only where no shape rule knows better, since it is only a claim."""

    def __init__(self, nodes: Sequence[Node], fed: Mapping[int, Shape]) -> None:
        """`fed` has the shapes of the feeds, by their index."""
        # The nodes whose shape rules refuse their inputs. Each is left to fail as it always does.
        self.refused: set[int] = set()
        self._fed = fed
        # A loop variable is taken to keep its first shape, until its next value shows otherwise.
        self._loosened: dict[int, Shape] = {}
        while True:
            before = dict(self._loosened)
            self.refused.clear()
            for node in nodes:
                self.add(node)
            if before == self._loosened:
                break

    def add(self, node: Node) -> None:
        """Take in a node whose inputs are known."""
        self.update(((node.id, i), spec) for i, spec in enumerate(self._outputs(node)))

    def _outputs(self, node: Node) -> Sequence[Spec]:
        op, claims = node.op, [Spec(claim.dtype, claim.shape) for claim in node.outputs]
        inputs = [self[ref] for ref in node.inputs]
        if isinstance(op, Feed):
            return [filled(claims[0], claims[0]._replace(shape=self._fed.get(op.index)))]
        if isinstance(op, LoopVariable):
            shape = common_shape(inputs[0].shape, self._loosened.get(node.id, inputs[0].shape))
            return [filled(claims[0]._replace(shape=shape), claims[0])]
        if isinstance(op, NextIteration):
            own = self[op.variable, 0].shape
            if (shape := common_shape(own, inputs[0].shape)) != own:
                self._loosened[op.variable] = shape
        if op.is_identity and len(inputs) == 1:
            return [filled(inputs[0], claims[0])]
        if isinstance(op, Pop) and op.saved in self:
            return [self[op.saved]._replace(value=None), claims[1]]
        if isinstance(op, Fetch):
            return []
        if (specs := try_infer(op, inputs)) is None or len(specs) != len(claims):
            self.refused.add(node.id)
            return claims
        specs = list(map(filled, specs, claims))
        if len(specs) == 1 and inputs and op.is_pure and not specs[0].has_value:
            return [with_value(op, specs[0], read=inputs)]
        return specs


def filled(known: Spec, claim: Spec) -> Spec:
    """With the claim's lengths where it lacks them, unless the two disagree."""
    if known.shape == claim.shape or not compatible(known.shape, claim.shape):
        return known
    return known._replace(shape=merge_shapes(known.shape, claim.shape))

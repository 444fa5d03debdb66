"""Letting each op simplify its own nodes. The rules are the ops' `simplify` methods."""

from collections.abc import Sequence

from graphspan import errors
from graphspan.graph.node import Node, Ref
from graphspan.graph.op import Array, Op
from graphspan.graph.types.dtypes import DType
from graphspan.graph.types.spec import Spec
from graphspan.master.passes.optimize.certain import CertainSpecs
from graphspan.master.passes.optimize.draft import Draft, is_at_hand
from graphspan.ops.base.core import Const, Identity
from graphspan.protocol.messages import node_error


def simplify(nodes: Sequence[Node], *, shape_only: bool) -> list[Node]:
    """Apply the rules of the pure ops that are `shape_only`, or of those that are not.

    An input that a rule drops is still computed, and waited for: it may fail, or follow an effect.
    """
    candidates = [
        node
        for node in nodes
        if node.op.shape_only == shape_only and type(node.op).simplify is not Op.simplify
    ]
    if not candidates:
        return list(nodes)
    draft = Draft(nodes)
    specs = CertainSpecs(draft.nodes)
    for node in candidates:
        try:
            rewrite = node.op.simplify(*[_Operand(ref, node, draft, specs) for ref in node.inputs])
            if rewrite is not None and len(node.outputs) == 1 and node.op.is_pure:
                op, operands = rewrite if isinstance(rewrite, tuple) else (Identity(), [rewrite])
                _replace(node, op, operands, draft)  # type: ignore[arg-type]
        except Exception as error:
            raise node_error(
                errors.InternalError,
                node.id,
                f"cannot simplify {node.label}: {type(error).__name__}: {error}",
                remedy="make the op's simplify return None, an operand, or an op and its operands.",
            ) from error
    return draft.finish()


class _Operand:
    """An `Operand`. `through` is the id of the node between it and `user`, if there is one."""

    __slots__ = ("_draft", "_specs", "_user", "ref", "through")

    def __init__(self, ref: Ref, user: Node, draft: Draft, specs: CertainSpecs) -> None:
        self.ref, self._user, self._draft, self._specs = ref, user, draft, specs
        self.through: int | None = None

    @property
    def dtype(self) -> DType:
        return self._draft.source(self.ref).outputs[self.ref[1]].dtype

    @property
    def spec(self) -> Spec:
        return self._specs[self.ref]

    @property
    def constant(self) -> Array | None:
        op = self._draft.source(self.ref).op
        return op.value if type(op) is Const else None

    @property
    def op(self) -> Op | None:
        source, user = self._draft.source(self.ref), self._user
        beside = source.device == user.device and source.region == user.region
        unary = len(source.inputs) == 1 == len(source.outputs)
        return (
            source.op if beside and unary and self.through is None and source.op.is_pure else None
        )

    @property
    def input(self) -> "_Operand":
        if self.op is None:
            raise LookupError("an operand has an input only if its op is not None")
        inner = _Operand(
            self._draft.source(self.ref).inputs[0], self._user, self._draft, self._specs
        )
        inner.through = self.ref[0]
        return inner


def _replace(node: Node, op: Op, operands: Sequence[_Operand], draft: Draft) -> None:
    """Unless that would drop an input from another device: the user placed that transfer."""
    inputs = [operand.ref for operand in operands]
    if all(ref in inputs or is_at_hand(draft.source(ref), node) for ref in node.inputs):
        if type(op) is Const:
            op.value.flags.writeable = False
        draft.replace(node, op, inputs, [x.through for x in operands if x.through is not None])

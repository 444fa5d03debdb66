"""Computing forward values again for their gradients, so that a step need not keep them."""

import contextlib
import copy
from collections.abc import Sequence

from graphspan.autodiff.snapshots import Snapshots
from graphspan.graph.defaults import get_default_graph
from graphspan.graph.region import sees
from graphspan.graph.tensor import Operation, Tensor, assume_spec
from graphspan.graph.walks import upstream
from graphspan.ops.base.core import PlaceholderWithDefault, identity
from graphspan.ops.control.function_boundary import FunctionBoundary
from graphspan.ops.distributed.sharded import ShardOp


class _Recomputed:
    """A context manager that can be entered any number of times."""

    def __init__(self) -> None:
        self._entered: list[contextlib.ExitStack] = []

    def __enter__(self) -> "_Recomputed":
        scopes, stack = get_default_graph()._scopes, contextlib.ExitStack()
        stack.enter_context(scopes.set(recomputed=scopes.recomputed or self))
        self._entered.append(stack)
        return self

    def __exit__(self, *error: object) -> None:
        self._entered.pop().close()


def recomputed() -> contextlib.AbstractContextManager[object]:
    """A region of the default graph whose values `gradients` computes again, to save memory.

    Nodes that are made under it join it, and it can be entered more than once. Until the backward
    pass reaches the region, a step keeps only its inputs and the results of its stateful nodes.
    """
    return _Recomputed()


class Copies:
    """The second runs of forward nodes, for one call of `gradients`.

    A copy waits for a gradient. That holds it back until the backward pass is there, and makes it
    differ from its original, so that the optimiser does not merge the two.
    """

    def __init__(self, snapshots: Snapshots, name_scope: str) -> None:
        self._snapshots, self._name_scope = snapshots, name_scope
        self._views: dict[Operation, Operation] = {}
        self._reads: dict[tuple[Tensor, object, object], Tensor] = {}

    def view(self, node: Operation, gradients: Sequence[Operation]) -> Operation:
        """What the gradient rule of `node` gets in its place, once `gradients` have run."""
        if node._recomputed is None:
            return self._snapshots.view(node)

        def missing(user: Operation) -> list[Operation]:
            sources = (tensor.op for tensor in user.inputs if _is_repeated(tensor.op, node))
            return [source for source in sources if source not in self._views]

        if node not in self._views:
            region = node.graph._scopes.region
            # A gradient may be a constant or a feed, which nothing waits for.
            due = tuple(other for other in (node, *gradients) if sees(region, other))
            for own in sorted(upstream([node], missing), key=lambda own: own._id):
                self._views[own] = self._again(own, due)
        return self._views[node]

    def _again(self, node: Operation, due: tuple[Operation, ...]) -> Operation:
        view = copy.copy(self._snapshots.view(node))
        if node._op.variable_inputs:
            return view
        kept = view.inputs
        view.inputs = tuple(self._input(tensor, node, due) for tensor in kept)
        if not _is_repeated(node, node):
            return view
        is_late = view.inputs != kept
        if not is_late and not any(map(_may_be_large, (*kept, *node.outputs))):
            return view
        graph = node.graph
        with graph._scopes.set(
            name=self._name_scope,
            controls=() if is_late else due,
            devices=(node.device,),
            colocate=node._colocate,
            exact=node._exact,
        ):
            again = graph._add(node._op, view.inputs, f"{node.name}_again")
        again._origin = node._origin
        for new, old in zip(again.outputs, node.outputs, strict=True):
            assume_spec(new, old.spec)
        view.outputs = again.outputs
        return view

    def _input(self, tensor: Tensor, user: Operation, due: tuple[Operation, ...]) -> Tensor:
        if _is_repeated(tensor.op, user):
            return self._views[tensor.op].outputs[tensor.value_index]
        if not tensor.op._op.is_variable:
            return tensor
        key = tensor, user._recomputed, user._region
        if key not in self._reads:
            scopes = user.graph._scopes
            # The value is that from before the step's updates. Only its transfers are made again.
            with scopes.set(controls=(), devices=(), colocate=(tensor.op,)):
                early = identity(tensor, "kept")
                with scopes.set(controls=due):
                    self._reads[key] = identity(early, "read_again")
        return self._reads[key]


def _is_repeated(node: Operation, user: Operation) -> bool:
    """Whether `node` runs again for `user`, which is in a `recomputed` region."""
    op = node._op
    if node._recomputed is not user._recomputed or node._region is not user._region:
        return False
    if op.reads_only_shape or op.handles_objects or isinstance(op, PlaceholderWithDefault):
        return False
    return op.is_pure or op.is_composite or isinstance(op, ShardOp | FunctionBoundary)


def _may_be_large(tensor: Tensor) -> bool:
    """Scalars and shapes are kept: planning knows more of them if they wait for nothing."""
    rank = tensor.spec.rank
    return rank is None or rank > int(tensor.dtype.is_integer)

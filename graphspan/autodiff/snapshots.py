"""Making a gradient use the same value of a variable as its forward node did.

Each use of a variable reads it anew. That is harmless unless the step updates the variable on the
way to the loss: then a forward node and its gradient can be on different sides of the update.
"""

import copy
from collections.abc import Iterable

from graphspan.graph.tensor import Operation
from graphspan.graph.walks import downstream, upstream
from graphspan.ops.base.core import emit
from graphspan.ops.control.ancestry import prerequisites
from graphspan.ops.state.variable_ops import Snapshot


class Snapshots:
    """Pins the reads of the variables that are updated on the way to `roots`."""

    def __init__(self, roots: Iterable[Operation]) -> None:
        users = upstream(roots, prerequisites)
        updates = [node for node in users if node._op.updates_variables]
        self._variables = {t for node in updates for t in node.inputs[: node._op.variable_inputs]}
        self._after_updates = downstream(updates, users)

    def view(self, node: Operation) -> Operation:
        """Return `node`, or a stand-in that reads its variables after the same updates."""
        if self._variables.isdisjoint(node.inputs):
            return node
        earlier = [*node.control_inputs, *(tensor.op for tensor in node.inputs)]
        controls = tuple(other for other in dict.fromkeys(earlier) if other in self._after_updates)
        view = copy.copy(node)
        with node.graph._scopes.set(
            region=node._region, controls=controls, devices=(), colocate=(node,)
        ):
            view.inputs = tuple(
                emit(Snapshot(node._id), tensor, name="snapshot")
                if tensor in self._variables
                else tensor
                for tensor in node.inputs
            )
        return view

"""The variables of a native loop. Each read and update calls back, so other steps see every one."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from graphspan import errors
from graphspan.graph.node import Node
from graphspan.graph.op import Kernel
from graphspan.ops.base.waiting import Waiting
from graphspan.ops.state.variable_ops import ReadVariable
from graphspan.wire.memory.pool import SMALL_BYTES
from graphspan.worker.codegen.emitter import Environment
from graphspan.worker.codegen.instructions import Opcode
from graphspan.worker.executor.expressions.lowering import VariableUse
from graphspan.worker.executor.nests import Buffer
from graphspan.worker.executor.passes import Action
from graphspan.worker.fusion.updates import update_kernel
from graphspan.worker.memory.budget import Budget


class Variables:
    """A large value is read where it lies. Whoever holds it makes an update take a new array."""

    def __init__(
        self,
        uses: Mapping[int, VariableUse],
        actions: Sequence[Action],
        environment: Environment,
        budget: Budget | None,
    ) -> None:
        self._uses, self._environment, self._budget = uses, environment, budget
        nodes = {node.id: node for use in uses.values() for node in use.variables}
        bound = {key: environment.variable(node) for key, node in nodes.items()}
        self._shapes = [(bound[key], node.outputs[0]) for key, node in nodes.items()]
        # By node: its first inputs, and the values to let go of before it runs.
        self.inputs = {key: [bound[x.id] for x in use.variables] for key, use in uses.items()}
        self.stale: dict[int, list[Buffer]] = {key: [] for key in uses}
        # What the Python path would not have to copy in an iteration.
        self.copied_bytes = 0
        last_reads = {buffer: at for at, action in enumerate(actions) for buffer in action.reads()}
        calls = [*_calls(actions, uses)]
        for at, node, update in calls:
            if node.op.stores_last_input and (size := uses[node.id].specs[-1].nbytes or 0):
                self.copied_bytes += size * (size > SMALL_BYTES)
            changed = {own.id for own in uses[node.id].variables if node.op.updates_variables}
            for made_at, source, action in calls:
                if any(own.id in changed for own in uses[source.id].variables):
                    for buffer in [own for own in action.writes() if own.nbytes > SMALL_BYTES]:
                        if made_at >= at or last_reads.get(buffer, -1) < at:
                            self.stale[node.id].append(buffer)
                        elif buffer not in update.reads():
                            self.copied_bytes += buffer.nbytes

    def kernel(self, node: Node) -> Kernel:
        """It takes the node's variables first."""
        op, budget, variables = node.op, self._budget, self.inputs[node.id]
        if isinstance(op, ReadVariable):
            return type(variables[0]).read  # type: ignore[no-any-return]
        faster = update_kernel(op, self._uses[node.id].specs) if op.updates_variables else None
        kernel = faster or op.bind(self._environment.context(node))
        if budget is None or not op.updates_variables:
            return kernel

        def counted(*inputs: Any) -> Any:
            returned = kernel(*inputs)
            budget.after_update(None, *variables)
            return returned

        return counted

    def fit(self) -> Waiting[bool]:
        """Whether each has a value of its static shape. If not, the Python path knows best."""
        try:
            for variable, spec in self._shapes:
                if (value := variable.try_read()) is None:
                    yield None
                    value = variable.read()
                if value.shape != spec.shape:
                    return False
        except errors.OpError:
            return False
        return True


def _calls(
    actions: Sequence[Action], uses: Mapping[int, VariableUse]
) -> Iterator[tuple[int, Node, Action]]:
    for position, action in enumerate(actions):
        if action.opcode is Opcode.CALL and action.node is not None and action.node.id in uses:
            yield position, action.node, action

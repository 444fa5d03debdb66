"""What a kernel is given, and what becomes of its results and its errors."""

import logging
from collections.abc import Callable, Generator, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

from graphspan import errors
from graphspan.graph.node import Node
from graphspan.graph.op import Array, ArrayModule, Kernel, VariableRef
from graphspan.graph.types import dtypes
from graphspan.ops.distributed.stored import Store
from graphspan.ops.state.variable_ops import ReadVariable
from graphspan.protocol.messages import node_error

logger = logging.getLogger(__name__)

_T = TypeVar("_T")

# Runs a node that may have to wait: (run, step, *inputs) -> a generator that yields as a partition
# does, and returns all the node's outputs.
Hosted = Callable[..., Generator[Any, None, Sequence[Array]]]

# A kernel that touches fewer elements takes about as long as a handover to the device's thread.
SMALL_WORK = 1 << 16


class NodeContext:
    """See `KernelContext`."""

    def __init__(
        self, xp: ArrayModule, states: dict[Any, Any], key: Hashable, store: Store | None = None
    ) -> None:
        self.xp = xp
        self.store = store
        self._states = states
        self._key = key

    def on_numpy(self) -> "NodeContext":
        """The context for a node in a GPU's partition that has no GPU kernel."""
        return NodeContext(np, self._states, self._key, self.store)

    def state(self, create: Callable[[], _T]) -> _T:
        if self._key not in self._states:
            self._states[self._key] = create()
        state: _T = self._states[self._key]
        return state


def apply_to_variables(
    node: Node, variables: Sequence[VariableRef], inputs: Sequence[Array]
) -> tuple[Array, ...]:
    """Run a node with `variable_inputs` outside any partition, and return all its outputs."""
    if isinstance(node.op, ReadVariable):
        return (variables[0].read(),)
    return outputs_of(node, node.op.bind(NodeContext(np, {}, node.id))(*variables, *inputs))


def outputs_of(node: Node, returned: Any) -> tuple[Array, ...]:
    """What the node's kernel returned, as one array for each output."""
    if len(node.outputs) == 1:
        return (_as_array(returned),)
    return tuple(map(_as_array, returned)) if node.outputs else ()


def explain(error: Exception, node: Node | None, device: str) -> errors.OpError:
    """What the user gets for an exception that came up while `node` ran."""
    if isinstance(error, errors.OpError) and error._node_id is not None:
        return fresh(error)
    kind: type[errors.OpError]
    cause, remedy = str(error), None
    if isinstance(error, errors.OpError):
        kind, cause, remedy = type(error), error._problem, error.remedy
    elif isinstance(error, MemoryError):
        kind = errors.ResourceExhaustedError
    elif isinstance(error, ValueError | TypeError | IndexError | ArithmeticError):
        kind = errors.InvalidArgumentError
    else:
        kind = errors.InternalError
        logger.error("a kernel failed unexpectedly", exc_info=error)
    cause = cause.strip() or type(error).__name__
    if node is None:
        return kind(message=f"a step failed on {device}: {cause}", remedy=remedy)
    return node_error(kind, node.user_id, f"{node.label} failed on {device}: {cause}", remedy)


def fresh(error: errors.OpError) -> errors.OpError:
    """A copy to keep or to raise. An error that is both would hold its frames, and their arrays."""
    copy = type(error)(message=error._problem, remedy=error.remedy)
    copy._node_id = error._node_id
    return copy


def _as_array(value: Any) -> Array:
    """NumPy gives a bare `bytes` where other dtypes get a scalar with a shape and a size."""
    return np.array(value, dtype=object) if isinstance(value, bytes) else value


def with_string_arrays(kernel: Kernel, node: Node) -> Kernel:
    """The kernel, made to give arrays where the node's outputs are strings."""
    if dtypes.string not in [spec.dtype for spec in node.outputs]:
        return kernel
    if len(node.outputs) == 1:
        return lambda *inputs, **out: _as_array(kernel(*inputs, **out))
    return lambda *inputs: [_as_array(value) for value in kernel(*inputs)]

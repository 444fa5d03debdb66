"""The statement that calls one node's kernel."""

import logging
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from graphspan import errors
from graphspan.graph.node import Node
from graphspan.graph.op import Array, ArrayModule, Kernel, Op, VariableRef
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec, compatible
from graphspan.ops.state.variable_ops import ReadVariable
from graphspan.protocol.messages import node_error
from graphspan.wire.memory.buffers import ONLY_LOCAL, owns_its_memory, shareable_segment
from graphspan.wire.memory.pool import SMALL_BYTES, BufferPool
from graphspan.worker.codegen.function import Names, Statement
from graphspan.worker.codegen.source import Source

logger = logging.getLogger(__name__)

_T = TypeVar("_T")

# Runs a node that may have to wait: (run, step, *inputs) -> a generator that yields as a partition
# does, and returns all the node's outputs.
Hosted = Callable[..., Generator[Any, None, Sequence[Array]]]

# A kernel that touches fewer elements takes about as long as a handover to the device's thread.
SMALL_WORK = 1 << 16

LEAVE_LOOP = "if run.on_loop or not step.alive: yield"
CHECK_ALIVE = "if not step.alive: yield"


class NodeContext:
    """See `KernelContext`."""

    def __init__(self, xp: ArrayModule, states: dict[Any, Any], key: Hashable) -> None:
        self.xp = xp
        self._states = states
        self._key = key

    def on_numpy(self) -> "NodeContext":
        """The context for a node in a GPU's partition that has no GPU kernel."""
        return NodeContext(np, self._states, self._key)

    def state(self, create: Callable[[], _T]) -> _T:
        if self._key not in self._states:
            self._states[self._key] = create()
        state: _T = self._states[self._key]
        return state


def kernel_statement(
    node: Node,
    specs: list[Spec],
    source: Source,
    kernel: Kernel,
    pool: BufferPool,
    shared: bool,
    fresh: bool,
) -> Statement:
    """`specs` describe the inputs. With `shared`, the result is best made in shared memory.

    `fresh` is `takes_fresh_array` of the node.
    """
    op = node.op
    if dtypes.string in [spec.dtype for spec in node.outputs]:
        kernel = _with_string_arrays(kernel, node.outputs)
    sizes = [spec.size for spec in (*specs, *node.outputs)]
    small = op.constant_time or (None not in sizes and sum(filter(None, sizes)) < SMALL_WORK)

    def render(names: Names) -> Iterator[str]:
        arguments = ", ".join(names.inputs)
        target = f"{', '.join(names.outputs)} = " if names.outputs else ""
        call = f"{target}{source.refer('k', kernel)}({arguments})"
        if op.stateful:
            yield CHECK_ALIVE
        if small:
            yield f"{call[:-1]}, {arguments})" if fresh and names.dying else call
            return
        is_large = f"{source.refer('w', op.work)}({arguments}) >= {SMALL_WORK}"
        if type(op).result_shape is Op.result_shape or node.outputs[0].dtype is dtypes.string:
            yield f"if {is_large}:"
            yield f"    {LEAVE_LOOP}"
            yield call
            return
        into_buffer = source.refer("b", _into_buffer(node, kernel, pool, shared))
        spare = "".join(
            f"{name} if refs({name}) == {ONLY_LOCAL} else "
            for name, spec in zip(names.inputs, specs, strict=True)
            if op.in_place and name in names.dying and _could_hold(spec, node.outputs[0])
        )
        yield f"if {is_large}:"
        yield f"    {LEAVE_LOOP}"
        yield f"    {target}{into_buffer}({spare}None, {arguments})"
        if shared and (node.outputs[0].nbytes or 0) > SMALL_BYTES:
            call = f"{target}{into_buffer}(None, {arguments})"  # It would be copied there anyway.
        yield f"else: {call}"

    return Statement(node, node.inputs, [(node.id, i) for i in range(len(node.outputs))], render)


def takes_fresh_array(previous: Node, node: Node) -> bool:
    """Whether `node` is a ufunc whose result fits in the array that a ufunc has just made for it.

    Nothing else can hold that array yet, so writing there needs no check, and saves a tenth of a
    small kernel's time.
    """
    if node.inputs != ((previous.id, 0),) or not (_is_ufunc(node.op) and _is_ufunc(previous.op)):
        return False
    given = previous.outputs[0]
    return bool(given.shape) and given.dtype is node.outputs[0].dtype  # Rank 0 gives no array.


def _is_ufunc(op: Op) -> bool:
    return op.elementwise and op.ufunc is not None


def hosted_statement(node: Node, hosted: Hosted, source: Source) -> Statement:
    """The statement for a node that has no kernel, because the worker runs it."""

    def render(names: Names) -> Iterator[str]:
        target = f"{', '.join(names.outputs)}, = " if names.outputs else ""
        arguments = ", ".join(["run", "step", *names.inputs])
        yield CHECK_ALIVE
        yield f"{target}yield from {source.refer('h', hosted)}({arguments})"

    return Statement(node, node.inputs, [(node.id, i) for i in range(len(node.outputs))], render)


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


def _could_hold(spare: Spec, result: Spec) -> bool:
    return spare.dtype is result.dtype and compatible(spare.shape, result.shape)


def _into_buffer(node: Node, kernel: Kernel, pool: BufferPool, shared: bool) -> Kernel:
    result_shape, dtype = node.op.result_shape, node.outputs[0].dtype.numpy

    def call(spare: Array | None, *inputs: Array) -> Array:
        """`spare` is an input to which the partition holds the only reference."""
        shape = result_shape(*inputs)
        if (
            spare is None
            or spare.shape != shape
            or not owns_its_memory(spare)
            or (shared and shareable_segment(spare) is None)
        ):
            spare = pool.empty(shape, dtype, shared=shared)
        return kernel(*inputs, out=spare)

    return call


def _as_array(value: Any) -> Array:
    """NumPy gives a bare `bytes` where other dtypes get a scalar with a shape and a size."""
    return np.array(value, dtype=object) if isinstance(value, bytes) else value


def _with_string_arrays(kernel: Kernel, outputs: tuple[Spec, ...]) -> Kernel:
    if len(outputs) == 1:
        return lambda *inputs: _as_array(kernel(*inputs))
    return lambda *inputs: [_as_array(value) for value in kernel(*inputs)]

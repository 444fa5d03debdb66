"""The statement that calls one node's kernel."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from graphspan.graph import dtypes
from graphspan.graph.node import Node
from graphspan.graph.op import Array, ArrayModule, Kernel, Op
from graphspan.graph.spec import Spec, compatible
from graphspan.wire.buffers import ONLY_LOCAL, owns_its_memory, shareable_segment
from graphspan.wire.pool import BufferPool
from graphspan.worker.function import Names, Statement
from graphspan.worker.source import Source

_T = TypeVar("_T")

# A kernel that touches fewer elements takes about as long as a handover to the device's thread.
SMALL_WORK = 1 << 16

LEAVE_LOOP = "if run.on_loop or not step.alive: yield"
_CHECK_ALIVE = "if not step.alive: yield"


class NodeContext:
    """See `KernelContext`."""

    def __init__(self, xp: ArrayModule, states: dict[int, Any], node_id: int) -> None:
        self.xp = xp
        self._states = states
        self._node_id = node_id

    def state(self, create: Callable[[], _T]) -> _T:
        if self._node_id not in self._states:
            self._states[self._node_id] = create()
        state: _T = self._states[self._node_id]
        return state


def kernel_statement(
    node: Node,
    specs: list[Spec],
    source: Source,
    context: NodeContext,
    pool: BufferPool,
    shared: bool,
) -> Statement:
    """`specs` describe the inputs. With `shared`, the result is best made in shared memory."""
    op = node.op
    kernel = op.bind(context)
    if any(spec.dtype is dtypes.string for spec in node.outputs):
        kernel = _with_string_arrays(kernel, node.outputs)
    sizes = [spec.size for spec in (*specs, *node.outputs)]
    small = op.constant_time or (None not in sizes and sum(filter(None, sizes)) < SMALL_WORK)

    def render(names: Names) -> Iterator[str]:
        arguments = ", ".join(names.inputs)
        target = "".join(f"{name}, " for name in names.outputs)
        target = f"{target[:-2] if len(names.outputs) == 1 else target} = " if target else ""
        call = f"{target}{source.refer('k', kernel)}({arguments})"
        if op.stateful:
            yield _CHECK_ALIVE
        if small:
            yield call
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
        yield f"else: {call}"

    return Statement(node, node.inputs, [(node.id, i) for i in range(len(node.outputs))], render)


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


def _with_string_arrays(kernel: Kernel, outputs: tuple[Spec, ...]) -> Kernel:
    """NumPy gives a bare `bytes` where other dtypes get a scalar with a shape and a size."""

    def wrap(value: Any) -> Array:
        return np.array(value, dtype=object) if isinstance(value, bytes) else value

    if len(outputs) == 1:
        return lambda *inputs: wrap(kernel(*inputs))
    return lambda *inputs: [wrap(value) for value in kernel(*inputs)]

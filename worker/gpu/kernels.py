"""Calling a kernel in a GPU's partition, where each value is on the device or on the host.

Shapes, counters and predicates begin on the host, and stay there for as long as they meet only
each other. So reading them never waits for the device.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphspan.graph.node import Node
from graphspan.graph.op import Array, Kernel, KernelContext
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.ops.control.stacks import Push
from graphspan.protocol.partition import FromBfloat16
from graphspan.wire.memory.pool import BufferPool
from graphspan.worker.codegen.kernels import NodeContext, outputs_of
from graphspan.worker.gpu import bfloat16
from graphspan.worker.gpu.device import Gpu
from graphspan.worker.gpu.variables import GpuVariable

# The most integers or booleans that count as a shape, and the most work on them that the host does.
LIGHT_SIZE = 64
_LIGHT_WORK = 4 * LIGHT_SIZE

Convert = Callable[[Any], Any]


def is_light(value: Array) -> bool:
    """Whether this is a scalar or a few integers or booleans, on the host."""
    return (
        isinstance(value, np.ndarray | np.generic)
        and value.size <= LIGHT_SIZE
        and (not value.ndim or value.dtype.kind in "iub")
    )


def needs_numpy(node: Node, inputs: Sequence[Spec]) -> bool:
    """Whether the node has no GPU kernel. It may still sit with a variable that is on a GPU."""
    return node.op.cpu_only or any(s.dtype is dtypes.string for s in (*inputs, *node.outputs))


def converters(node: Node, gpu: Gpu, pool: BufferPool, on_numpy: bool) -> list[Convert]:
    """For each input, the function that puts it where the node wants it."""

    def to_host(value: Any) -> Any:
        return value.on_host if type(value) is GpuVariable else gpu.to_host(value, pool)

    def to_numbers(value: Array) -> Array:
        # CuPy takes NumPy's scalars as operands, but none of its arrays.
        return gpu.to_host(value, pool)[()]

    op, count = node.op, len(node.inputs)
    if on_numpy:
        return [to_host] * count
    if isinstance(op, Push):
        return [_as_it_is] * count
    rest = range(op.variable_inputs, count)
    variables: list[Convert] = [_as_it_is] * op.variable_inputs
    return variables + [to_numbers if op.reads_on_host(i, count) else gpu.to_device for i in rest]


def _as_it_is(value: Any) -> Any:
    return value


def bind(
    node: Node, specs: Sequence[Spec], context: KernelContext, gpu: Gpu, pool: BufferPool
) -> Kernel:
    """Return the function of the inputs that gives a tuple of all the node's outputs."""
    op, on_numpy = node.op, needs_numpy(node, specs)
    convert = converters(node, gpu, pool, on_numpy)
    kernel = bfloat16.widen if isinstance(op, FromBfloat16) else op.bind(context)
    if len(node.outputs) == 1 and node.outputs[0].dtype is dtypes.bfloat16:
        kernel = functools.partial(_as_bfloat16, kernel)

    def call(*inputs: Array) -> tuple[Array, ...]:
        operands = [f(x) for f, x in zip(convert, inputs, strict=True)]
        try:
            return outputs_of(node, kernel(*operands))
        except RuntimeError as error:
            # Any other op may already have changed something.
            if not (op.is_pure and gpu.recover(error)):
                raise
        return outputs_of(node, kernel(*operands))

    light_results = all(s.shape == () or s.dtype.kind in "iub" for s in node.outputs)
    if on_numpy or op.stateful or op.variable_inputs or not light_results:
        return call
    return functools.partial(_where_cheaper, node, op.bind(NodeContext(np, {}, node.id)), call)


def _as_bfloat16(kernel: Kernel, *inputs: Any) -> Any:
    """Some of CuPy's functions, such as `where`, have no loop for bfloat16, and give float32."""
    result = kernel(*inputs)
    is_wide = getattr(result, "dtype", None) == np.float32
    return result.astype(dtypes.bfloat16.numpy) if is_wide else result


def _where_cheaper(node: Node, on_host: Kernel, on_device: Kernel, *inputs: Array) -> Any:
    op = node.op
    if all(map(is_light, inputs)) and (op.constant_time or op.work(*inputs) <= _LIGHT_WORK):
        return outputs_of(node, on_host(*inputs))
    return on_device(*inputs)

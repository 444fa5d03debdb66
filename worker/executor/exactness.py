"""Which nodes the core computes with the bits of the Python path, and so may be in a section.

How NumPy rounds a sum or a product depends on how its operands lie in memory. The core keeps them
in C order, so this works out where the Python path does too, on arrays that stand in for the data.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from graphspan.graph.node import Node, Ref
from graphspan.graph.op import Array, Op
from graphspan.graph.types.spec import Spec
from graphspan.ops.base.core import Const
from graphspan.wire.memory.pool import SMALL_BYTES
from graphspan.worker.executor.expressions.functions import SHORT_TOTAL
from graphspan.worker.executor.expressions.positions import Dims


def is_exact(op: Op) -> bool:
    """Whether its bits are the same however its operands lie."""
    return op.is_pure and op.is_traceable and not (op.accumulates or op.handles_objects)


def largest(nodes: Iterable[Node], specs: Mapping[Ref, Spec]) -> int | None:
    """The bytes of their largest tensor. None unless all have fixed shapes and real numbers."""
    most = 0
    for node in nodes:
        for spec in (*node.outputs, *[specs[ref] for ref in node.inputs]):
            if (nbytes := spec.nbytes) is None or spec.dtype.numpy.kind not in "biuf":
                return None
            most = max(most, nbytes)
    return most


def exact_sums(nodes: Sequence[Node], specs: Mapping[Ref, Spec]) -> set[int]:
    """The ids of the small sums, means and products for which both paths make one call of NumPy's.

    What does not come from a small, exact node is an input of the section, which checks its order.
    """
    found = {node.id for node in nodes if node.op.accumulates and _is_one_call(node, specs)}
    if not found:
        return found
    layouts = _Layouts(specs)
    for node in nodes:
        if node.id not in found:
            layouts.add(node)
        elif not all(map(layouts.is_dense, node.inputs)):
            found.remove(node.id)
    return found


def _is_small(node: Node, specs: Mapping[Ref, Spec]) -> bool:
    nbytes = largest([node], specs)
    return nbytes is not None and nbytes <= SMALL_BYTES


def _is_one_call(node: Node, specs: Mapping[Ref, Spec]) -> bool:
    op, inputs = node.op, [specs[ref] for ref in node.inputs]
    if not _is_small(node, specs) or any(
        not spec.size or spec.dtype.numpy.char not in "fd" for spec in inputs
    ):
        return False
    [result, *_], terms = node.outputs, inputs[0].size or 0
    if op.kernel_reduction in ("sum", "mean"):
        return (result.size or 0) < terms <= SHORT_TOTAL
    if (transposed := op.kernel_product) is None or any((spec.rank or 0) > 2 for spec in inputs):
        return False
    # NumPy multiplies a matrix by its own transpose in another way than by a copy's.
    may_be_own = transposed[0] != transposed[1] and inputs[0].shape == inputs[1].shape
    return terms <= SHORT_TOTAL if result.size == 1 else not may_be_own


class _Layouts:
    """Of a partition's tensors, as far as its nodes have been added in their order."""

    def __init__(self, specs: Mapping[Ref, Spec]) -> None:
        self._specs = specs
        self._constants: dict[Ref, Array] = {}
        # Of those that are not dense. None is for one whose order is not known to be C's.
        self._strides: dict[Ref, Dims | None] = {}
        self._zeros = bytes(SMALL_BYTES)

    def is_dense(self, ref: Ref) -> bool:
        """Whether the tensor lies in one piece, in C order."""
        return ref not in self._strides

    def add(self, node: Node) -> None:
        """Note how its outputs lie."""
        if isinstance(node.op, Const):
            self._constants[node.id, 0] = node.op.value
        for index, array in enumerate(self._outputs(node)):
            if array is None or not _keeps_order(array):
                self._strides[node.id, index] = None
            elif not array.flags.c_contiguous:
                self._strides[node.id, index] = array.strides

    def _outputs(self, node: Node) -> Sequence[Array | None]:
        """Their stand-ins. There need be none if they are dense."""
        op, unknown = node.op, [None] * len(node.outputs)
        if op.is_constant:
            return [op.value] if isinstance(op, Const) else unknown
        if not (op.is_identity or is_exact(op)) or not _is_small(node, self._specs):
            return ()
        if any(self._strides.get(ref, ()) is None for ref in node.inputs):
            return unknown
        try:
            if op.is_identity:
                return [self._stand_in(node.inputs[0])]
            if op.is_elementwise:
                return ()
            given = op.kernel(np, *map(self._stand_in, node.inputs))
        except Exception:  # It depends on its inputs' values.
            return unknown
        return [*map(np.asarray, [given] if len(node.outputs) == 1 else given)]

    def _stand_in(self, ref: Ref) -> Array:
        if ref in self._constants:
            return self._constants[ref]
        shape: Any = (spec := self._specs[ref]).shape
        return np.ndarray(shape, spec.dtype.numpy, self._zeros, 0, self._strides.get(ref))


def _keeps_order(array: Array) -> bool:
    """Whether what NumPy computes from it is in C order."""
    strides = [own for own, n in zip(array.strides, array.shape, strict=True) if own and n > 1]
    return strides == sorted(map(abs, strides), reverse=True)

"""`TensorArray`: a list of tensors of one shape, for loops to fill.

Its state is an ordinary tensor, the `flow`, with a row for each element. So it can cross devices
and has a gradient. It is written in place, and grows in place, as long as nothing else holds it.
"""

import copy
from collections.abc import Sequence
from typing import Any, Self

from graphspan.graph.defaults import name_scope
from graphspan.graph.indexed_slices import IndexedSlices
from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.tensor import Operation, Tensor, assume_spec
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Shape, Spec, format_shape, merge_shapes
from graphspan.graph.types.tensor_shape import TensorShape, as_shape
from graphspan.ops.array import shapes
from graphspan.ops.array.creation import Fill, zeros, zeros_like
from graphspan.ops.array.joining import concat
from graphspan.ops.base.arguments import Gradients, Ints, all_known, convert_indices, leading
from graphspan.ops.base.core import convert_to_tensor, emit, identity
from graphspan.ops.base.rules import (
    ANY,
    INDEX,
    check_kind,
    check_min_rank,
    check_rank,
    common_dtype,
)
from graphspan.ops.base.unsupported import warn_if_set
from graphspan.ops.control.control_flow import Flowing
from graphspan.ops.indexing.gathering import Gather, gather
from graphspan.ops.indexing.row_kernels import check_indices
from graphspan.ops.math.ranges import range as range_of
from graphspan.sharding.rules import Axes, Rule, Specs, numbered

# The shape of a row until the first write shows the real one.
_BLANK = (0, 0, 0)
_UNWRITTEN = "nothing was written to this TensorArray; write, or give an element_shape"


def starts_blank(op: Op, result: Spec | None) -> bool:
    """Whether the op makes the first flow of an array whose elements have no shape yet."""
    return isinstance(op, Fill) and result is not None and (result.shape or ())[1:] == _BLANK


def starts_with(shape: Ints | None) -> Op:
    """What makes a first flow of this shape instead, from the first input of that op."""
    return Fill(shape)


def _has_shape(flow: Spec) -> bool:
    """Whether its rows are known not to be blank."""
    return flow.shape is not None and None not in flow.shape[1:] and flow.shape[1:] != _BLANK


def _labels(flow: Spec) -> Axes:
    """Each device has its part of every element. One axis stays whole if a part could be blank."""
    dims = flow.shape or ()
    is_risky = len(dims) == len(_BLANK) + 1
    return numbered(flow, [0, *[axis for axis in (3, 2, 1) if is_risky and dims[axis]][:1]])


def _check_written(flow: Array) -> None:
    if flow.shape[1:] == _BLANK and len(flow):
        raise ValueError(_UNWRITTEN)


@register_op("_TensorArrayCheck")
class CheckWritten(Op):
    """Fails as the read of a blank array does, unless its input is true."""

    constant_time = True
    cpu_only = True

    def infer(self, is_written: Spec) -> list[Spec]:
        return []

    def kernel(self, xp: ArrayModule, is_written: Array) -> tuple[()]:
        if not is_written:
            raise ValueError(_UNWRITTEN)
        return ()


@register_op("TensorArrayWriteV3")
class Write(Op):
    """Inputs: the flow, indices, a row for each, and if the array may grow, its length."""

    in_place = True
    extends_first_input = True
    host_inputs = (3,)

    def infer(self, flow: Spec, indices: Spec, rows: Spec, length: Spec | None = None) -> Spec:
        check_kind(INDEX, indices.dtype, "the index")
        keeps_shape = _has_shape(flow) and length is None
        return Spec(common_dtype(ANY, flow, rows), flow.shape if keeps_shape else None)

    def result_shape(self, flow: Array, indices: Array, rows: Array, length: Array = None) -> Ints:
        count = len(flow)
        if length is not None and indices.size:
            count = max(count, int(indices.max()) + 1)
        return (count, *rows.shape[indices.ndim :])

    def work(self, flow: Array, indices: Array, rows: Array, length: Array = None) -> int:
        return int(flow.size + rows.size)

    def kernel(
        self,
        xp: ArrayModule,
        flow: Array,
        indices: Array,
        rows: Array,
        length: Array = None,
        *,
        out: Array = None,
    ) -> Array:
        shape = self.result_shape(flow, indices, rows, length)
        check_indices(indices, shape[0])
        if flow.shape[1:] not in (shape[1:], _BLANK) or rows.shape[: indices.ndim] != indices.shape:
            raise ValueError(
                f"the elements of a TensorArray need one shape, {format_shape(flow.shape[1:])},"
                f" and one index each; got {format_shape(rows.shape)}"
            )
        if out is None or out is rows or out is indices:
            out = xp.empty(shape, flow.dtype)
        if out is not flow:
            kept = 0 if flow.shape[1:] == _BLANK else len(flow)
            out[kept:] = b"" if flow.dtype.hasobject else 0
            if kept and (out.base is None or out.base is not flow.base):
                out[:kept] = flow
        out[indices.reshape(-1)] = rows.reshape(indices.size, *shape[1:])
        return out

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        _, indices, _, *length = node.inputs
        rows = gather(dy, indices)
        rest = emit(Write(), dy, indices, zeros_like(rows))
        return leading(node, rest[: length[0]] if length else rest, None, rows)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        flow, indices, rows, *_ = inputs
        labels, lead = _labels(flow), indices.rank or 0
        if not _has_shape(flow) or (rows.shape or ())[lead:] != (flow.shape or ())[1:]:
            return None
        return Rule([labels, None, [*[None] * lead, *labels[1:]]], [labels])


@register_op("TensorArrayReadV3")
class Read(Gather):
    on_variable = Op.on_variable

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        labels, lead = _labels(inputs[0]), [None] * (inputs[1].rank or 0)
        return Rule([labels], [[*lead, *labels[1:]]]) if _has_shape(inputs[0]) else None

    def kernel(self, xp: ArrayModule, x: Array, indices: Array, axis: Array = None) -> Array:
        _check_written(x)
        return super().kernel(xp, x, indices)

    def gradient(self, node: Operation, dy: Tensor) -> Sequence[Any]:
        flow, index = node.inputs
        if index.spec.rank != 0:
            return super().gradient(node, dy)
        # Only the dense shape needs the flow, which a loop would have to save in each iteration.
        row, place = shapes.expand_dims(dy, 0), shapes.reshape(index, [1])
        return [IndexedSlices(row, place, shapes.shape(flow)), None]


@register_op("TensorArrayStack")
class Stack(Op):
    """The flow itself. `element_shape` is for an array without elements."""

    element_shape: Shape

    constant_time = True

    def infer(self, flow: Spec) -> Spec:
        return Spec(flow.dtype, flow.shape if _has_shape(flow) else None)

    def kernel(self, xp: ArrayModule, flow: Array) -> Array:
        _check_written(flow)
        if flow.shape[1:] != _BLANK:
            return flow
        return flow.reshape(0, *(dim or 0 for dim in self.element_shape or ()))

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [dy]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        labels = _labels(inputs[0])
        return Rule([labels], [labels]) if _has_shape(inputs[0]) else None


class TensorArray(Flowing):
    """`size` tensors of one dtype and shape, which `while_loop` and `cond` can carry.

    An array never changes: `write` returns the next one. With `dynamic_size` it grows to fit an
    index. An element that was not written is zeros, and any can be read or written repeatedly. It
    is wherever its last write ran, whatever `colocate_with_first_write_call` says.
    """

    def __init__(
        self,
        dtype: Any,
        size: Any = None,
        dynamic_size: bool | None = None,
        clear_after_read: bool | None = None,
        tensor_array_name: str | None = None,
        handle: Any = None,
        flow: Any = None,
        infer_shape: bool = True,
        element_shape: Any = None,
        colocate_with_first_write_call: bool = True,
        name: str | None = None,
    ) -> None:
        if size is None or handle is not None or flow is not None:
            raise ValueError("a TensorArray needs a size, and takes no handle or flow")
        warn_if_set(clear_after_read=clear_after_read or None, tensor_array_name=tensor_array_name)
        self._dtype = dtypes.as_dtype(dtype)
        self._dynamic_size = bool(dynamic_size)
        self._infer_shape = infer_shape
        # All later arrays share this list, so what a loop's body learns is known after the loop.
        self._element_shape = [as_shape(element_shape)]
        with name_scope(name, "TensorArray", [size]):
            count = convert_indices(size, "size")
            check_rank(count.spec.shape, 0, "size")
            known = all_known(self._element_shape[0])
            self._flow = zeros([count, *(_BLANK if known is None else known)], self._dtype)
        value = count.spec.value
        self._size = None if dynamic_size or value is None else value.item()

    @property
    def dtype(self) -> dtypes.DType:
        """The type of the elements."""
        return self._dtype

    @property
    def flow(self) -> Tensor:
        """A tensor that is ready when all writes so far are done."""
        return self._flow

    @property
    def dynamic_size(self) -> bool:
        """Whether a write past the end makes it grow."""
        return self._dynamic_size

    @property
    def element_shape(self) -> TensorShape:
        """The shape of each element, as far as it is known."""
        return TensorShape(self._element_shape[0])

    def _with_flow(self, flow: Tensor) -> Self:
        array = copy.copy(self)
        array._flow = flow
        return array

    @classmethod
    def _around(cls, flow: Tensor, element_shape: Shape, dynamic_size: bool) -> Self:
        """An array with this flow, for an importer that keeps track of the rest itself."""
        array = object.__new__(cls)
        array._flow, array._dtype, array._size = flow, flow.dtype, None
        array._dynamic_size, array._infer_shape = dynamic_size, True
        array._element_shape = [element_shape]
        return array

    def identity(self) -> Self:
        """The same array, under the current control dependencies."""
        return self._with_flow(identity(self._flow))

    def size(self, name: str | None = None) -> Tensor:
        """The number of elements."""
        return identity(shapes.shape(self._flow)[0], name)

    def write(self, index: Any, value: Any, name: str | None = None) -> Self:
        """The array with `value` as its element `index`."""
        return self._write(index, value, 0, name)

    def scatter(self, indices: Any, value: Any, name: str | None = None) -> Self:
        """The array with each row of `value` at its place in the vector `indices`."""
        return self._write(indices, value, 1, name)

    def unstack(self, value: Any, name: str | None = None) -> Self:
        """The array with the rows of `value` as its first elements."""
        with name_scope(name, "TensorArrayUnstack", [self._flow]):
            rows = convert_to_tensor(value, self._dtype, "value")
            return self.scatter(range_of(shapes.shape(rows)[0]), rows)

    def _write(self, indices: Any, value: Any, rank: int, name: str | None) -> Self:
        with name_scope(name, "TensorArrayWrite", [self._flow]) as scope:
            picks = convert_indices(indices, "index")
            rows = convert_to_tensor(value, self._dtype, "value")
            check_rank(picks.spec.shape, rank, "the index")
            check_min_rank(rows.spec.shape, rank, "the value")
            if self._infer_shape and rows.spec.shape is not None:
                shape = merge_shapes(self._element_shape[0], rows.spec.shape[rank:])
                self._element_shape[0] = shape
            length = [self.size()] if self._dynamic_size else []
            return self._with_flow(emit(Write(), self._flow, picks, rows, *length, name=scope))

    def read(self, index: Any, name: str | None = None) -> Tensor:
        """The element `index`."""
        return self._read(index, 0, name)

    def gather(self, indices: Any, name: str | None = None) -> Tensor:
        """The elements at the vector `indices`, stacked."""
        return self._read(indices, 1, name)

    def _read(self, indices: Any, rank: int, name: str | None) -> Tensor:
        with name_scope(name, "TensorArrayRead", [self._flow]) as scope:
            picks = convert_indices(indices, "index")
            check_rank(picks.spec.shape, rank, "the index")
            # A gather of nothing from an array without elements has their shape.
            flow = emit(Stack(self._element_shape[0]), self._flow) if rank else identity(self._flow)
            assume_spec(flow, Spec(self._dtype, None))  # Its rows may still be blank.
            rows = emit(Read(0, 0), flow, picks, name=scope)
        return self._shaped(rows, picks.spec.shape or (None,) * rank)

    def stack(self, name: str | None = None) -> Tensor:
        """All elements, along a new first axis."""
        rows = emit(Stack(self._element_shape[0]), self._flow, name=name)
        return self._shaped(rows, (self._size,))

    def concat(self, name: str | None = None) -> Tensor:
        """All elements, joined along their first axis."""
        with name_scope(name, "TensorArrayConcat", [self._flow]) as scope:
            rows = self.stack()
            return shapes.reshape(rows, concat([[-1], shapes.shape(rows)[2:]], 0), scope)

    def _shaped(self, rows: Tensor, leading_dims: tuple[int | None, ...]) -> Tensor:
        if self._element_shape[0] is not None:
            rows.set_shape((*leading_dims, *self._element_shape[0]))
        return rows

"""TensorList and TensorArray ops, as graphspan's `TensorArray`: all elements have one shape."""

import dataclasses
import functools
from typing import Any

from graphspan.graph.defaults import control_dependencies
from graphspan.graph.tensor import Tensor
from graphspan.graph.types.dtypes import DType
from graphspan.graph.types.spec import Shape, merge_shapes
from graphspan.onnx.values import as_tensor, dim
from graphspan.ops.array import creation, joining, shapes
from graphspan.ops.array.casting import cast
from graphspan.ops.base.core import no_op
from graphspan.ops.control.checks import assert_equal
from graphspan.ops.control.tensor_array import TensorArray
from graphspan.ops.indexing.gathering import gather
from graphspan.ops.math.elementwise import arithmetic
from graphspan.ops.math.elementwise.division import floordiv
from graphspan.ops.math.reductions import reduce_max
from graphspan.tensorflow import schemas
from graphspan.tensorflow.graphs.converting import Call, converts, converts_own
from graphspan.tensorflow.graphs.reading import stacks
from graphspan.tensorflow.graphs.values import NESTED_GRADIENT, ArrayHandle, TensorList

_converts = functools.partial(converts, any_values=True)


def _element_shape(given: Tensor) -> Shape:
    """A vector in which -1 is an unknown length, or a scalar for an unknown rank."""
    count = given.spec.size
    if given.spec.rank != 1 or count is None or count > 64:
        return None
    lengths = [None] * count if given.spec.value is None else given.spec.value.tolist()
    return tuple(None if length is None or length < 0 else int(length) for length in lengths)


def _new(dtype: DType, size: Any, shape: Shape, grows: bool = False) -> TensorList:
    flow = TensorArray(dtype, size, element_shape=shape).flow
    return TensorList(flow, shape, grows)


def _knowing(values: TensorList, shape: Shape) -> TensorList:
    return dataclasses.replace(values, element_shape=merge_shapes(values.element_shape, shape))


def _of(x: Tensor) -> TensorList:
    return TensorList(x, None if x.spec.shape is None else x.spec.shape[1:])


def _growing(values: TensorList) -> TensorArray:
    return dataclasses.replace(values, grows=True).array


def _read(values: TensorList, index: Any) -> Tensor:
    # Only a flow that may still be blank has to be checked, which hides its shape.
    if values.flow.spec.shape and values.flow.spec.shape[1:] == values.element_shape:
        return gather(values.flow, index)
    return gather(values.array.stack(), index) if index.spec.rank else values.array.read(index)


@_converts("TensorListReserve")
def _reserve(call: Call, shape: Tensor, count: Tensor) -> TensorList:
    dtype, lengths = call.dtype("element_dtype"), _element_shape(shape)
    return _new(dtype, count, lengths)


def _kept_dtype(call: Call, attribute: str) -> DType:
    """That of the values which a loop keeps for its gradient. They have to be plain tensors."""
    if schemas.type_name(call[attribute]) in ("variant", "resource"):
        raise ValueError(NESTED_GRADIENT)
    return call.dtype(attribute)


@_converts("EmptyTensorList")
def _empty(call: Call, shape: Tensor, limit: Tensor) -> TensorList:
    return _new(_kept_dtype(call, "element_dtype"), 0, _element_shape(shape))


@_converts("TensorListFromTensor")
def _from_tensor(call: Call, x: Tensor, shape: Tensor) -> TensorList:
    return _knowing(_of(x), _element_shape(shape))


@_converts("TensorListGetItem TensorListGather")
def _get(call: Call, values: TensorList, index: Tensor, shape: Tensor) -> Tensor:
    return _read(_knowing(values, _element_shape(shape)), index)


@_converts("TensorListSetItem")
def _set(call: Call, values: TensorList, index: Tensor, x: Tensor) -> TensorList:
    array = _growing(values) if call.get("resize_if_index_out_of_bounds") else values.array
    return values.following(array.write(index, x))


@_converts("TensorListPushBack")
def _push(call: Call, values: TensorList, x: Tensor) -> TensorList:
    if not isinstance(x, Tensor):
        raise ValueError(NESTED_GRADIENT)
    array = _growing(values)
    return values.following(array.write(array.size(), x))


@_converts("TensorListPopBack", "output_handle tensor")
def _pop(call: Call, values: TensorList, shape: Tensor) -> list[Any]:
    values = _knowing(values, _element_shape(shape))
    last = values.array.size() - 1
    return [dataclasses.replace(values, flow=values.flow[:last]), _read(values, last)]


@converts_own(stacks.EMPTY)
def _empty_stack(call: Call, limit: Tensor) -> TensorList:
    return _new(_kept_dtype(call, "elem_type"), 0, None)


@converts_own(stacks.PUSH)
def _push_stack(call: Call, values: TensorList, x: Any) -> TensorList:
    """The gradient of a write keeps each flow, though only to wait for it."""
    return _push(call, values, creation.zeros([]) if isinstance(x, TensorList) else x)


@converts_own(stacks.POP)
def _pop_stack(call: Call, values: TensorList) -> list[Any]:
    return _pop(call, values, as_tensor(-1))


@_converts("TensorListStack")
def _stack(call: Call, values: TensorList, shape: Tensor) -> Tensor:
    rows = _knowing(values, _element_shape(shape)).array.stack()
    count = call.get("num_elements", -1)
    if count < 0 or rows.spec.shape is None:
        return rows
    return shapes.ensure_shape(rows, [count, *rows.spec.shape[1:]])


@_converts("TensorListConcat TensorListConcatV2", "tensor lengths")
def _concat(call: Call, values: TensorList, *hints: Tensor) -> list[Tensor]:
    rows = values.array.stack()
    lengths = creation.fill([dim(rows, 0)], as_tensor(dim(rows, 1)))
    return [values.array.concat(), lengths]


@_converts("TensorListLength")
def _length(call: Call, values: TensorList) -> Tensor:
    return values.array.size()


@_converts("TensorListElementShape")
def _shape(call: Call, values: TensorList) -> Tensor:
    shape, dtype = values.element_shape, call.dtype("shape_type")
    if shape is not None and None not in shape:
        return as_tensor(list(shape), dtype)
    return shapes.shape(values.array.stack(), out_type=dtype)[1:]


@_converts("TensorListScatterIntoExistingList")
def _scatter_into(call: Call, values: TensorList, x: Tensor, indices: Tensor) -> TensorList:
    return values.following(_growing(values).scatter(indices, x))


@_converts("TensorListScatter TensorListScatterV2")
def _scatter(call: Call, x: Tensor, indices: Tensor, shape: Tensor, count: Any = -1) -> TensorList:
    size = arithmetic.maximum(reduce_max(joining.concat([indices, [-1]], 0)) + 1, count)
    values = _new(x.dtype, size, _element_shape(shape))
    return values.following(values.array.scatter(indices, x))


@_converts("TensorListResize")
def _resize(call: Call, values: TensorList, size: Tensor) -> TensorList:
    kept = values.flow[:size]
    rest = joining.concat([[size - shapes.shape(kept)[0]], shapes.shape(kept)[1:]], 0)
    flow = joining.concat([kept, creation.zeros(rest, kept.dtype)], 0)
    return dataclasses.replace(values, flow=flow)


def _pieces(x: Tensor, lengths: Tensor) -> TensorList:
    count = shapes.size(lengths)
    length = floordiv(shapes.shape(x)[0], arithmetic.maximum(count, 1))
    message = "the elements of a list need one shape, so it can only be split evenly"
    with control_dependencies(
        [assert_equal(lengths, cast(length, lengths.dtype), message=message)]
    ):
        return _of(shapes.reshape(x, joining.concat([[count, length], shapes.shape(x)[1:]], 0)))


@_converts("TensorListSplit")
def _split(call: Call, x: Tensor, shape: Tensor, lengths: Tensor) -> TensorList:
    return _pieces(x, lengths)


@_converts("TensorArrayV3", "handle flow")
def _array(call: Call, size: Tensor) -> list[Any]:
    grows = call.get("dynamic_size", False)
    return [ArrayHandle(), _new(call.dtype("dtype"), size, call.get("element_shape"), grows)]


@_converts("TensorArrayGradV3", "grad_handle flow_out")
def _array_gradient(call: Call, handle: ArrayHandle, flow: Any) -> list[Any]:
    return [ArrayHandle(is_gradient=True), flow]


@_converts("TensorArrayWriteV3 TensorArrayScatterV3")
def _write(call: Call, handle: ArrayHandle, index: Tensor, x: Tensor, flow: Any) -> TensorList:
    if handle.is_gradient:  # The flow is that of the array itself, and gradients are added later.
        flow = dataclasses.replace(flow, flow=creation.zeros_like(flow.flow))
    write = flow.array.write if call.node.op == "TensorArrayWriteV3" else flow.array.scatter
    written: TensorList = flow.following(write(index, x))
    return written


@_converts("TensorArrayReadV3 TensorArrayGatherV3")
def _array_read(call: Call, handle: ArrayHandle, index: Tensor, flow: Any) -> Tensor:
    index = shapes.ensure_shape(index, [] if call.node.op == "TensorArrayReadV3" else [None])
    if handle.is_gradient and isinstance(flow, Tensor):  # Nothing has used the array's elements.
        return creation.zeros([], call.dtype("dtype"))
    return _read(_knowing(flow, call.get("element_shape")), index)


@_converts("TensorArrayConcatV3", "value lengths")
def _array_concat(call: Call, handle: ArrayHandle, flow: TensorList) -> list[Tensor]:
    return _concat(call, flow)


@_converts("TensorArraySplitV3")
def _array_split(call: Call, handle: Any, x: Tensor, lengths: Tensor, flow: Any) -> TensorList:
    return _pieces(x, lengths)


@_converts("TensorArraySizeV3")
def _array_size(call: Call, handle: ArrayHandle, flow: TensorList) -> Tensor:
    return flow.array.size()


@_converts("TensorArrayCloseV3")
def _close(call: Call, handle: ArrayHandle) -> Any:
    return no_op()

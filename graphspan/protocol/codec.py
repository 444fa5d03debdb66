"""Nodes and task plans as bytes. Decoding evaluates nothing: it looks ops up by name.

The bytes travel as a uint8 tensor, so a large graph moves like any large tensor and is parsed off
the event loop.
"""

import functools
import struct
from collections.abc import Iterable
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

from graphspan import errors
from graphspan.graph.node import Node
from graphspan.graph.op import OPS, Op
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Shape, Spec
from graphspan.graph.types.values import string_array
from graphspan.ops.catalogue import load_all_ops
from graphspan.protocol.partition import Partition, TaskPlan
from graphspan.protocol.pipeline import Pipeline

_DTYPE, _ARRAY, _COMPLEX = 1, 2, 3
_PARTS = struct.Struct("<dd")


def encode_nodes(nodes: Iterable[Node]) -> NDArray[np.uint8]:
    """Static values in the output specs are left out; only shape rules use them."""
    return _pack([_row(node) for node in nodes])


def decode_nodes(data: NDArray[np.uint8]) -> list[Node]:
    """Raises InvalidArgumentError for an unknown op, or for bytes that are not nodes."""
    try:
        return list(map(_node, _unpack(data)))
    except (TypeError, ValueError, AttributeError, LookupError, OverflowError) as error:
        raise errors.InvalidArgumentError(message=f"the graph is malformed: {error}") from None


def encode_task_plan(plan: TaskPlan) -> NDArray[np.uint8]:
    """For a worker."""
    partitions = [(device, [_row(node) for node in nodes]) for device, nodes in plan.partitions]
    return _pack((partitions, *plan[1:]))


def decode_task_plan(data: NDArray[np.uint8]) -> TaskPlan:
    """The reverse of `encode_task_plan`."""
    encoded, *flags = _unpack(data)
    partitions = (Partition(device, tuple(map(_node, rows))) for device, rows in encoded)
    return TaskPlan(tuple(partitions), *flags)


def encode_pipeline(pipeline: Pipeline) -> bytes:
    """For the attribute of the node that starts it."""
    groups = [pipeline.stages, pipeline.arguments, *pipeline.functions.values()]
    rows = [[_row(node) for node in group] for group in groups]
    return _pack((list(pipeline.functions), rows)).tobytes()


def decode_pipeline(data: bytes) -> Pipeline:
    """The reverse of `encode_pipeline`."""
    owners, groups = _unpack(np.frombuffer(data, np.uint8))
    stages, arguments, *functions = (tuple(map(_node, rows)) for rows in groups)
    return Pipeline(stages, arguments, dict(zip(owners, functions, strict=True)))


def _row(node: Node) -> tuple[Any, ...]:
    node_id, name, op, inputs, controls, outputs, *rest = node
    specs = [(spec.dtype.name, spec.shape) for spec in outputs]
    return node_id, name, op.type, op.attrs(), inputs, controls, specs, *rest


def _node(row: tuple[Any, ...]) -> Node:
    node_id, name, op_type, attrs, inputs, controls, specs, *rest = row
    if op_type not in OPS:
        load_all_ops()
    if op_type not in OPS:
        raise ValueError(
            f"node {name!r} has the op {op_type!r}, which this process does not know; start the "
            "cluster with op_modules=[the module that registers it]"
        )
    if type(node_id) is not int or type(name) is not str:
        raise TypeError("a node needs an id and a name")
    op = OPS[op_type](**attrs) if attrs else _plain_op(op_type)
    return Node(node_id, name, op, inputs, controls, _specs(specs), *rest)


# Most nodes of a large graph repeat a few ops and shapes.
@functools.cache
def _plain_op(op_type: str) -> Op:
    return OPS[op_type]()


@functools.lru_cache(maxsize=1024)
def _specs(encoded: tuple[tuple[str, Shape], ...]) -> tuple[Spec, ...]:
    return tuple(Spec(_dtype(dtype), _checked(shape)) for dtype, shape in encoded)


@functools.lru_cache(maxsize=64)
def _dtype(name: Any) -> dtypes.DType:
    # NumPy would parse any other text as a little language of its own.
    if type(name) is not str or not name.isidentifier():
        raise ValueError(f"{name!r} is not a dtype")
    return dtypes.as_dtype(name)


def _checked(shape: Any) -> Shape:
    if shape is not None and not (
        type(shape) is tuple
        and all(dim is None or (type(dim) is int and dim >= 0) for dim in shape)
    ):
        raise ValueError(f"{shape!r} is not a shape")
    checked: Shape = shape
    return checked


def _pack(content: Any) -> NDArray[np.uint8]:
    return np.frombuffer(msgpack.packb(content, default=_encode_attribute), np.uint8)


def _unpack(data: NDArray[np.uint8]) -> Any:
    return msgpack.unpackb(data.data, use_list=False, ext_hook=_decode_attribute)


def _encode_attribute(value: Any) -> Any:
    if isinstance(value, dtypes.DType):
        return _encoded_dtype(value.name)
    if isinstance(value, complex | np.complexfloating):
        return msgpack.ExtType(_COMPLEX, _PARTS.pack(value.real, value.imag))
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        dtype = dtypes.as_dtype(value.dtype)
        content = value.reshape(-1).tolist() if dtype is dtypes.string else value.tobytes()
        return msgpack.ExtType(_ARRAY, msgpack.packb((dtype.name, value.shape, content)))
    raise TypeError(f"an op attribute cannot be {value!r}")


@functools.cache
def _encoded_dtype(name: str) -> Any:
    return msgpack.ExtType(_DTYPE, name.encode())


def _decode_attribute(code: int, data: bytes) -> Any:
    if code == _DTYPE:
        return _dtype(data.decode())
    if code == _COMPLEX and len(data) == _PARTS.size:
        return complex(*_PARTS.unpack(data))
    name, shape, content = msgpack.unpackb(data)
    dtype = _dtype(name)
    flat = string_array(content) if dtype is dtypes.string else np.frombuffer(content, dtype.numpy)
    array = flat.reshape(shape)
    array.flags.writeable = False
    return array

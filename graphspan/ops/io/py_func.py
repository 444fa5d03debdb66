"""Nodes that run the user's Python on a task.

The function travels as a constant that holds its pickle, so to the master it is only bytes.
"""

import pickle
import sys
import uuid
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphspan.graph.defaults import get_default_graph, name_scope
from graphspan.graph.op import Op, op_base, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.ops.base.core import Const, add_node, convert_to_tensor

_PYTHON = "{}.{}".format(*sys.version_info)


class PythonMismatchError(Exception):
    """A function comes from another minor version of Python."""


@op_base
class PythonCall(Op):
    """Calls its first input, a pickled function, with the others. The worker runs it."""

    output_types: tuple[dtypes.DType, ...]

    cpu_only = True
    may_wait = True

    def infer(self, code: Spec, *arguments: Spec) -> list[Spec]:
        return [Spec(dtype, None) for dtype in self.output_types]

    def gradient(self, node: Operation, *output_gradients: Any) -> list[None]:
        return [None] * len(node.inputs)


@register_op("PyFunc")
class PyFunc(PythonCall):
    stateful = True


@register_op("PyFuncStateless")
class PyFuncStateless(PythonCall):
    """A dataset function runs it only if its result is used."""


class _Shipment:
    """Unpickles to the function itself in the process that made it, and to a copy elsewhere."""

    def __init__(self, function: Callable[..., Any]) -> None:
        import cloudpickle

        self.function = function
        self._key = uuid.uuid4().bytes
        self._copy, self._problem = b"", ""
        try:
            self._copy = cloudpickle.dumps(function)
        except Exception as error:
            self._problem = f"{function!r} cannot be shipped: {error}"
        _shipments[self._key] = self

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self._key, self._copy, self._problem, _PYTHON
        self._copy = b""  # The constant has it from now on.
        return _unpack, arguments


_shipments: weakref.WeakValueDictionary[bytes, _Shipment] = weakref.WeakValueDictionary()


def _unpack(key: bytes, copy: bytes, problem: str, python: str) -> Any:
    if (own := _shipments.get(key)) is not None:
        return own.function
    if problem:
        raise pickle.PicklingError(problem)
    if python != _PYTHON:  # Its bytecode could crash the process.
        raise PythonMismatchError(f"it was made by Python {python}, and the task runs {_PYTHON}")
    return pickle.loads(copy)


def pickled(function: Callable[..., Any]) -> Tensor:
    """A constant that holds `function` as it is now. It asks for no device."""
    shipment = _Shipment(function)
    code = np.frombuffer(pickle.dumps(shipment), np.uint8)
    graph = get_default_graph()
    with graph._scopes.set(controls=()):
        node = graph._add(Const(code), [], "code", beside=[])
    node._keeps_alive = shipment
    return node.outputs[0]


def py_func(
    func: Callable[..., Any],
    inp: Sequence[Any],
    Tout: Any,
    stateful: bool = True,
    name: str | None = None,
) -> Any:
    """Call `func` with the values of `inp`, on the task that this node is placed on.

    For a cluster, `func` is copied now, with all that it refers to, and each session loads that
    copy once; an in-process session calls `func` itself. It gets read-only arrays, and returns one
    value of exactly each dtype in `Tout`. The result is a tensor of unknown shape, a list of them
    if `Tout` is a list, or the operation if that is empty.

    Without `stateful`, a dataset function runs the node only if its result is used, and a one-shot
    iterator may depend on it.
    """
    if not callable(func):
        raise TypeError(f"func must be a function; got {func!r}")
    if not isinstance(inp, list | tuple):
        raise TypeError(f"inp must be a list of the function's arguments; got {inp!r}")
    several = isinstance(Tout, list | tuple)
    types = tuple(map(dtypes.as_dtype, Tout if several else [Tout]))
    op = PyFunc(types) if stateful else PyFuncStateless(types)
    with name_scope(name, op.type, inp) as scope:
        inputs = [convert_to_tensor(value, name="input") for value in inp]
        node = add_node(op, [pickled(func), *inputs], scope)
    if not types:
        return node
    return list(node.outputs) if several else node.outputs[0]


numpy_function = py_func  # Its name in TensorFlow 2.

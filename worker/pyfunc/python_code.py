"""Running the user's Python. Nothing else leads to anything being unpickled."""

import contextlib
import pickle
import threading
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphspan import errors
from graphspan.graph.node import Node
from graphspan.graph.op import Array
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Shape, compatible, format_shape
from graphspan.graph.types.values import string_array
from graphspan.ops.io.datasets import Generated, Item, Items
from graphspan.ops.io.py_func import PythonMismatchError
from graphspan.protocol.messages import node_error
from graphspan.worker.pyfunc.output import Output

# As in TensorFlow. Anything else is an UnknownError.
_ERROR_CLASSES: dict[type[BaseException], type[errors.OpError]] = {
    ValueError: errors.InvalidArgumentError,
    TypeError: errors.InvalidArgumentError,
    StopIteration: errors.OutOfRangeError,
    MemoryError: errors.ResourceExhaustedError,
    NotImplementedError: errors.UnimplementedError,
}
_END = object()


class PythonCode:
    """One node's function in one session. Its methods block for as long as the user's code does."""

    def __init__(self, node: Node, task: str, output: Output | None = None) -> None:
        """Without `output`, what the function prints stays in this process."""
        self._capturing = contextlib.nullcontext if output is None else output.capturing
        self._node = node
        self._task = task
        self._lock = threading.Lock()
        self._function: Callable[..., Any] | None = None

    def call(self, code: Array, *inputs: Array) -> list[Array]:
        """Run a `PythonCall` node, and return its outputs. Raises OpError."""
        returned = self._run(self._load(code), *map(_argument, inputs))
        if not isinstance(returned, list | tuple):
            returned = [] if returned is None else [returned]
        specs = self._node.outputs
        if len(returned) != len(specs):
            raise self._invalid(
                f"it returned {len(returned)} value(s), but Tout lists {len(specs)}",
                "return one array for each dtype; a list or tuple counts as several",
            )
        return [self._result(value, s.dtype) for value, s in zip(returned, specs, strict=True)]

    def generate(self, code: Array, *inputs: Array) -> Items:
        """Make one pass of a `Generated` stage. Raises OpError if the user's code does."""
        iterator, split = self._run(self._load(code), *map(_argument, inputs))
        try:
            while (value := self._run(next, iterator, _END)) is not _END:
                yield self._element(split, value)
        finally:
            # Nobody is left to hear of an error in the generator's own clean-up.
            with contextlib.suppress(errors.OpError):
                self._run(getattr(iterator, "close", tuple))

    def _load(self, code: Array) -> Callable[..., Any]:
        with self._lock:
            if self._function is None:
                try:
                    self._function = pickle.loads(code.tobytes())
                except BaseException as error:
                    raise self._error(
                        errors.FailedPreconditionError,
                        f"its function cannot be loaded there: {_summary(error)}.",
                        f"{_loading_fix(error)}.",
                    ) from None
            return self._function

    def _run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            with self._capturing():
                return function(*arguments)
        except BaseException as error:
            kinds = (kind for cause, kind in _ERROR_CLASSES.items() if isinstance(error, cause))
            kind, report = next(kinds, errors.UnknownError), _report(error)
        raise self._error(kind, report)

    def _result(self, value: Any, dtype: dtypes.DType) -> Array:
        """A copy, since the function may keep its array and change it later."""
        try:
            array = string_array(value) if dtype is dtypes.string else np.array(value, order="C")
        except (TypeError, ValueError) as error:
            raise self._invalid(str(error), f"return a {dtype.name} array") from None
        if array.dtype != dtype.numpy:
            raise self._invalid(
                f"it returned {array.dtype} where Tout says {dtype.name}",
                "convert the result with astype, or change Tout",
            )
        return array

    def _element(self, split: Callable[[Any], Sequence[Any]], value: Any) -> Item:
        op = self._node.op
        assert isinstance(op, Generated)
        try:
            return tuple(map(_component, split(value), op.output_types, op.output_shapes))
        except (TypeError, ValueError, OverflowError) as error:
            return self._invalid(
                f"the generator yielded an element that does not fit: {error}",
                "change what it yields, or output_types and output_shapes",
            )

    def _invalid(self, problem: str, fix: str) -> errors.OpError:
        return self._error(errors.InvalidArgumentError, f"{problem}.", f"{fix}.")

    def _error(
        self, kind: type[errors.OpError], cause: str, remedy: str | None = None
    ) -> errors.OpError:
        message = f"{self._node.label} failed on {self._task}: {cause}"
        # Text from the user's code may hold surrogates, which no message can carry.
        message = message.encode(errors="backslashreplace").decode()
        return node_error(kind, self._node.id, message, remedy)


def refusal(node: Node, task: str) -> errors.OpError:
    """The error for a node that would run Python on a task that does not allow it."""
    return node_error(
        errors.PermissionDeniedError,
        node.id,
        f"{node.label} would run Python code on {task}, which does not allow that.",
        remedy="build the computation from ops, or start the cluster with "
        "allow_py_func=True (--allow-py-func).",
    )


def _loading_fix(error: BaseException) -> str:
    if isinstance(error, PythonMismatchError):
        return "run the client on the cluster's version of Python, or do without py_func"
    if isinstance(error, pickle.PicklingError):
        return "make locks, files and connections inside the function, and pass tensors as inputs"
    return (
        "install what it imports on that task, or ship your own module with "
        "cloudpickle.register_pickle_by_value(module)"
    )


def _summary(error: BaseException) -> str:
    return traceback.format_exception_only(error)[0].partition("\n")[0]


def _report(error: BaseException) -> str:
    # Not in the function that caught it, whose frame and the traceback would keep each other.
    own = error.__traceback__ and error.__traceback__.tb_next
    lines = "".join(traceback.format_exception(type(error), error, own)).splitlines()
    return "\n".join([_summary(error), *(f"  {line}" for line in lines)])


def _argument(value: Array) -> Any:
    """A read-only view; for rank 0, a NumPy scalar or `bytes`."""
    view = np.asarray(value).view()
    view.flags.writeable = False
    return view if view.ndim else view[()]


def _component(value: Any, dtype: dtypes.DType, shape: Shape) -> Array:
    if dtype is dtypes.string:
        array = string_array(value)
    else:
        array = np.array(value, dtype.numpy, order="C")
    if not compatible(array.shape, shape):
        raise ValueError(f"expected shape {format_shape(shape)}; got {format_shape(array.shape)}")
    return array

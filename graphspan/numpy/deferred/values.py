"""A value never changes. It is on the client, on the workers, or still to be computed."""

import functools
import itertools
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphspan import errors

if TYPE_CHECKING:
    from graphspan.session.session import Session

Dims = tuple[int, ...]
Kind = tuple[np.dtype[Any], Dims]
# An op's class and attributes; or a function that builds nodes, and its arguments before tensors.
Primitive = tuple[Any, tuple[Any, ...]]
# The user's file and line.
Origin = tuple[str, int]

_serials = itertools.count()


class Call:
    """One use of a primitive, which has `count` results."""

    __slots__ = ("count", "inputs", "origin", "primitive", "serial")

    def __init__(
        self, primitive: Primitive, inputs: "tuple[Value, ...]", origin: Origin, count: int
    ) -> None:
        self.primitive, self.inputs, self.origin, self.count = primitive, inputs, origin, count
        self.serial = next(_serials)


class Value:
    """Until it has `data`, it is result `index` of `call`.

    `data` is a NumPy array, a `Stored`, a `Failure`, or the mark of the trace that it belongs to.
    """

    __slots__ = ("__weakref__", "call", "data", "facts", "index", "kind", "session")

    def __init__(
        self,
        kind: Kind,
        session: "Session | None",
        data: Any = None,
        call: Call | None = None,
        index: int = 0,
    ) -> None:
        self.kind, self.session, self.data, self.call, self.index = kind, session, data, call, index
        # What has been found out about its elements, such as how many are true.
        self.facts: dict[Any, Any] | None = None

    @property
    def is_on_client(self) -> bool:
        """Whether `data` is a NumPy array."""
        return type(self.data) is np.ndarray

    @property
    def has_gradient(self) -> bool:
        """Whether it is traced, and depends on what `grad` differentiates by."""
        return self.facts is not None and "has_gradient" in self.facts

    def settle(self, data: Any) -> None:
        """It has been computed, or has failed. Its inputs are no longer needed."""
        self.data = data
        self.call = None


def on_client(array: NDArray[Any], session: "Session | None" = None) -> Value:
    """The value of an array that nothing will change."""
    return Value((array.dtype, array.shape), session, array)


class Failure(NamedTuple):
    """Why a value cannot be had. Each use raises a new error, which holds no old frames."""

    kind: type[errors.OpError]
    problem: str
    remedy: str | None

    @classmethod
    def of(cls, error: errors.OpError) -> "Failure":
        """It is also of the class that NumPy raises, if the op at fault names one."""
        kind = type(error)
        if kind is errors.InvalidArgumentError and error.op is not None:
            kind = also(kind, getattr(error.op._op, "raises", None) or ValueError)
        return cls(kind, error._problem, error.remedy)

    def error(self) -> errors.OpError:
        """What to raise."""
        return self.kind(message=self.problem, remedy=self.remedy)


@functools.cache
def also(ours: type[errors.OpError], builtin: type[Exception]) -> type[errors.OpError]:
    """A class of error that programs written for NumPy catch too."""

    def reduce(error: errors.OpError) -> tuple[Any, ...]:
        return ours, *errors.OpError.__reduce__(error)[1:]

    body = {"__module__": ours.__module__, "__reduce__": reduce}
    return type(ours.__name__, (ours, builtin), body)

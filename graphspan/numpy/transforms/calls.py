"""What the transforms share: tracing a function of Arrays, and calling what was traced."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphspan.graph import nest
from graphspan.graph.tensor import Tensor
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.operands import PYTHON_NUMBERS, as_array
from graphspan.numpy.deferred.programs import Lowering, Nested, Program
from graphspan.numpy.deferred.recording import session_of
from graphspan.numpy.deferred.traces import Buffer, NeedsValues, Trace, current, using
from graphspan.numpy.deferred.values import Dims, Kind, Value
from graphspan.session.session import Session

# Whether a leaf of the arguments can be traced.
TRACEABLE = Array, np.ndarray, np.generic, *PYTHON_NUMBERS


def argument(leaf: Any) -> Array:
    """An Array for a leaf. That of a Python number takes on the dtype of what it meets."""
    array = as_array(leaf)
    if type(leaf) in (bool, *PYTHON_NUMBERS):
        array._python_type = type(leaf)
    return array


def session_among(leaves: Sequence[Any]) -> Session | None:
    """That of those which are Arrays."""
    return session_of([leaf._buffer.value for leaf in leaves if type(leaf) is Array])


class Form(NamedTuple):
    """All that a traced function can tell of an argument."""

    kind: Kind
    strides: Dims | None
    python_type: type | None
    is_scalar: bool
    is_writeable: bool

    @classmethod
    def of(cls, array: Array) -> "Form":
        """Its strides count only if a reshape or a ravel might copy."""
        is_plain = not array.ndim or not (array._view or array._is_permuted)
        strides = None if is_plain or array.flags.c_contiguous else array._ghost.strides
        flags = array._python_type, array._is_scalar, array._is_writeable
        return cls((array.dtype, array.shape), strides, *flags)

    def around(self, value: Value) -> Array:
        """A new Array of this form."""
        array = Array._of(value, self.strides)
        array._python_type, array._is_scalar, array._is_writeable = self[2:]
        return array


class _Result(NamedTuple):
    """An Array that a function returns, as a view of one of its buffers.

    Those are numbered: the arguments, those that it has captured, and then the new ones.
    """

    buffer: int
    # It has the view and the flags, and no buffer.
    like: Array


class Traced:
    """A function's effect on Arrays of certain forms, which must not share a buffer that it writes.

    The program's outputs are the new values of the buffers `changed`, and then those of new ones.
    """

    def __init__(
        self,
        trace: Trace,
        function: Callable[..., Any],
        forms: Sequence[Form],
        outer: Sequence[Value | None] = (),
    ) -> None:
        """`outer` has the arguments' values, for a trace that may look at them."""
        with using(trace):
            given = zip(forms, outer or [None] * len(forms), strict=True)
            arguments = [form.around(trace.add_input(form.kind, value)) for form, value in given]
            first = [array._buffer.value for array in arguments]
            own = [array._buffer for array in arguments]
            self.returned = returned = function(*arguments)
            # It has set the shape or the flags of an argument.
            if trace.outer is None and [*map(Form.of, arguments)] != [*forms]:
                raise NeedsValues
            leaves = _detached(trace, nest.flatten(returned), own)
            used = [current(leaf._buffer) for leaf in leaves if type(leaf) is Array]
        self.buffers = [source for source in trace.captured if isinstance(source, Buffer)]
        known, written = [*own, *map(trace.stand_in, self.buffers)], trace.written()
        self.changed = [at for at, buffer in enumerate(own) if buffer.value is not first[at]]
        self.changed += [
            at for at, buffer in enumerate(self.buffers, len(own)) if buffer in written
        ]
        new = [buffer for buffer in dict.fromkeys(used) if buffer not in known]
        numbers = iter([[*known, *new].index(buffer) for buffer in used])
        self._leaves = [_Result(next(numbers), x) if type(x) is Array else x for x in leaves]
        self._strides = [buffer.strides for buffer in new]
        self.outputs = [buffer.value for buffer in (*[known[at] for at in self.changed], *new)]
        self.kinds = [value.kind for value in self.outputs]

    def has_aliases(self, arguments: Sequence[Array]) -> bool:
        """Whether a buffer that it writes to would also be seen under another name."""
        buffers = [*[array._buffer for array in arguments], *self.buffers]
        return any(buffers.count(buffers[at]) > 1 for at in self.changed)

    def finish(self, arguments: Sequence[Array], values: Sequence[Value]) -> Any:
        """Given the program's outputs, make the function's writes, and return its result."""
        for at, value in zip(self.changed, values, strict=False):
            if at < len(arguments):
                arguments[at]._write(value, replaces=True)
            else:
                current(self.buffers[at - len(arguments)]).value = value
        new = list(map(Buffer, values[len(self.changed) :], self._strides))
        others = [*self.buffers, *new]
        made: dict[int, Array] = {}

        def rebuilt(leaf: Any) -> Any:
            if type(leaf) is not _Result:
                return leaf.copy() if isinstance(leaf, np.ndarray) else leaf
            number, like = leaf
            if number >= len(arguments):
                return made.setdefault(id(like), _alike(like, others[number - len(arguments)], ()))
            given = arguments[number]
            return _alike(like, given._buffer, given._view) if like._view else given

        return nest.pack_as(self.returned, map(rebuilt, self._leaves))


def _detached(trace: Trace, leaves: Sequence[Any], arguments: Sequence[Buffer]) -> list[Any]:
    """A view that begins at a traced index means nothing after the trace, so it is copied.

    Raises NeedsValues if the caller could tell.
    """
    seen = [*arguments, *[leaf._buffer for leaf in leaves if type(leaf) is Array]]

    def detached(leaf: Any) -> Any:
        if type(leaf) is not Array or not any(map(_holds_values, leaf._view)):
            return leaf
        is_shared = leaf._buffer.mark is not trace.mark or seen.count(leaf._buffer) > 1
        if is_shared and trace.outer is None:
            raise NeedsValues
        return leaf.copy()

    return [*map(detached, leaves)]


def _holds_values(step: Any) -> bool:
    return any(isinstance(part, Value) for part in nest.flatten(tuple(step)))


def _alike(like: Array, buffer: Buffer, view: tuple[Any, ...]) -> Array:
    array = object.__new__(Array)
    for name in Array.__slots__[1:]:
        setattr(array, name, getattr(like, name))
    array._buffer, array._view = buffer, (*view, *like._view)
    return array


@dataclasses.dataclass(frozen=True)
class Called(Nested):
    """A program, in line."""

    program: Program

    @functools.cached_property
    def weight(self) -> int:  # type: ignore[override]
        return max(self.program.weight, 1)

    def __call__(self, lowering: Lowering, *inputs: Tensor) -> Sequence[Tensor]:
        return lowering.replay(self.program, inputs)


def values_before(leaves: Sequence[Any], arguments: Sequence[Array]) -> list[Value | None]:
    """For `write_back`. Holding an Array's old value would keep an update from reusing it."""
    pairs = zip(leaves, arguments, strict=True)
    return [array._read() if isinstance(leaf, np.ndarray) else None for leaf, array in pairs]


def write_back(
    leaves: Sequence[Any], arguments: Sequence[Array], before: Sequence[Value | None]
) -> None:
    """Let the NumPy arrays among the arguments see what was written to their Arrays."""
    for leaf, array, value in zip(leaves, arguments, before, strict=True):
        if isinstance(leaf, np.ndarray) and array._read() is not value:
            leaf[...] = array._export()

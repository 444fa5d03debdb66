"""Recording a function's calls as a program, without running them."""

import functools
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

from graphspan.numpy.deferred.programs import Instruction, Program
from graphspan.numpy.deferred.values import Dims, Kind, Origin, Primitive, Value

if TYPE_CHECKING:
    from graphspan.session.session import Session

_F = TypeVar("_F", bound=Callable[..., Any])


class Mark:
    """What a trace's values and buffers know it by. It holds nothing, so they make no cycle."""


class NeedsValues(BaseException):
    """A traced function needs its data to go on, so it has to run as plain Python.

    It is no `Exception`, which the function might catch.
    """


class Buffer:
    """What an Array and its views share. A write gives it a new value."""

    __slots__ = ("mark", "strides", "value")

    def __init__(self, value: Value, strides: Dims | None = None) -> None:
        self.value = value
        # As NumPy would have them, in elements, unless it would be in row-major order. They only
        # decide what is a view and what is a copy.
        self.strides = strides
        self.mark = context.mark


class Trace:
    """Its inputs are its arguments, and then the outer buffers and values in `captured`."""

    def __init__(self, name: str, session: "Session | None") -> None:
        """`name` is that of the transform, for errors."""
        self.name, self.session, self.parent, self.mark = name, session, context.trace, Mark()
        self.captured: list[Buffer | Value] = []
        self.instructions: list[Instruction] = []
        self.inputs: list[Value] = []
        self.results: list[Value] = []
        # The outer value of each input and result, if the trace may look at those.
        self.outer: dict[int, Value] | None = None
        self.replayed = 0
        self.assumptions: dict[Hashable, Callable[[], bool]] = {}
        self._stand_ins: dict[Any, Any] = {}

    def add_input(self, kind: Kind, outer: Value | None = None) -> Value:
        """Arguments must come before anything is captured."""
        value = Value(kind, self.session, self.mark, index=~len(self.inputs))
        self.inputs.append(value)
        if self.outer is not None and outer is not None:
            self.outer[value.index] = outer
        return value

    def stand_in(self, buffer: Buffer) -> Buffer:
        """What takes the reads and writes of an outer buffer, while the function is traced."""
        if buffer not in self._stand_ins:
            with using(self.parent):
                outer = current(buffer).value
            with using(self):
                own = Buffer(self._capture(buffer, outer), buffer.strides)
            self._stand_ins[buffer] = own, own.value
        stand_in: Buffer = self._stand_ins[buffer][0]
        return stand_in

    def _capture(self, source: Buffer | Value, outer: Value) -> Value:
        self.captured.append(source)
        if self.session is None and not outer.is_on_client:
            self.session = outer.session
        return self.add_input(outer.kind, outer)

    def written(self) -> list[Buffer]:
        """The outer buffers that the function has written to."""
        pairs = [(own, self._stand_ins[own]) for own in self.captured if isinstance(own, Buffer)]
        return [buffer for buffer, (own, first) in pairs if own.value is not first]

    def slot(self, value: Value) -> int:
        """See `Instruction`."""
        if value.data is not self.mark:
            if value not in self._stand_ins:
                self._stand_ins[value] = self.constant(value) or self._capture(value, value)
            value = self._stand_ins[value]
        return value.index

    def constant(self, value: Value) -> Value | None:
        """A value that the program computes in place of an outer one. None to capture that."""
        return None

    def add(
        self, primitive: Primitive, inputs: Sequence[Value], origin: Origin, kinds: Sequence[Kind]
    ) -> list[Value]:
        """Record a call, and return its results."""
        self.instructions.append((primitive, tuple(map(self.slot, inputs)), origin))
        numbered = enumerate(kinds, len(self.results))
        results = [Value(kind, self.session, self.mark, index=at) for at, kind in numbered]
        self.results += results
        return results

    def program(self, outputs: Sequence[Value]) -> Program:
        """What has been recorded."""
        slots = [self.slot(value) for value in outputs]
        return Program([value.kind for value in self.inputs], self.instructions, slots)


class _Context(threading.local):
    trace: Trace | None = None
    mark: Mark | None = None
    # That of the Arrays which a NumPy function has been called with.
    session: "Session | None" = None


context = _Context()


class using:
    """Record this thread's calls in that trace, or with None, in their sessions."""

    __slots__ = ("_before", "_trace")

    def __init__(self, trace: Trace | None) -> None:
        self._trace = trace

    def __enter__(self) -> None:
        self._before = context.trace, context.mark
        context.trace, context.mark = self._trace, self._trace.mark if self._trace else None

    def __exit__(self, *exception: object) -> None:
        context.trace, context.mark = self._before


def restoring(transform: _F) -> _F:
    """Ctrl-C can land as an `__exit__` begins, and would leave the thread in a dead trace."""

    @functools.wraps(transform)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        before = context.trace, context.mark, context.session
        try:
            return transform(*args, **kwargs)
        finally:
            context.trace, context.mark, context.session = before

    return cast(_F, guarded)


def assume(key: Hashable, holds: Callable[[], bool]) -> None:
    """What is being traced, if anything is, may be replayed only while this holds."""
    trace = context.trace
    while trace is not None:
        trace.assumptions.setdefault(key, holds)
        trace = trace.parent


def current(buffer: Buffer) -> Buffer:
    """The buffer to read and write in its place."""
    if buffer.mark is context.mark:
        return buffer
    if context.trace is None:
        raise escaped()
    return context.trace.stand_in(buffer)


def values_of(captured: Sequence[Buffer | Value]) -> list[Value]:
    """What a trace's captured inputs are now."""
    return [current(own).value if isinstance(own, Buffer) else own for own in captured]


def leave_replays() -> None:
    """Before an effect on the client, which the replay of a trace would not repeat."""
    trace = context.trace
    while trace is not None:
        if trace.outer is None:
            raise NeedsValues
        trace = trace.parent


def escaped() -> TypeError:
    """The error for a traced value that is used after its trace."""
    return TypeError(
        "this Array was made while jit, grad, cond or while_loop traced a function, and has no "
        "data outside that; return it from the function, and use the result"
    )


class working_in:
    """For a while, make new Arrays in this session, if it is one and is open."""

    __slots__ = ("_before", "_session")

    def __init__(self, session: "Session | None") -> None:
        self._session = session

    def __enter__(self) -> None:
        self._before = context.session
        if self._session is not None and not self._session._closed:
            context.session = self._session

    def __exit__(self, *exception: object) -> None:
        context.session = self._before

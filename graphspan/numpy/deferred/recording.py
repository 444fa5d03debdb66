"""Recording a call, and getting at the data of a value, inside a trace or outside any."""

import os
import sys
import threading
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from graphspan.numpy.deferred.programs import infer
from graphspan.numpy.deferred.runtime import runtime_of
from graphspan.numpy.deferred.traces import Mark, NeedsValues, Trace, context, escaped, using
from graphspan.numpy.deferred.values import Call, Kind, Origin, Primitive, Value
from graphspan.session.default import get_default_session
from graphspan.session.session import Session

_NOT_THE_USERS = ("graphspan.", "numpy.", "contextlib")

_own_sessions: dict[int, Session] = {}  # By process, since a fork cannot use its parent's.
_opening = threading.Lock()


def default_session() -> Session:
    """That of the Arrays at hand; or the innermost `with Session()`; or one in this process."""
    if context.session is not None and not context.session._closed:
        return context.session
    session = (context.trace and context.trace.session) or get_default_session()
    if session is not None:
        return session
    with _opening:
        if (session := _own_sessions.get(os.getpid())) is None or session._closed:
            session = _own_sessions[os.getpid()] = Session()
    return session


def session_of(values: Sequence[Value]) -> Session | None:
    """Raises ValueError if they are on the workers of different sessions."""
    session = fallback = None
    for value in values:
        if (own := value.session) is not session and own is not None:
            if value.is_on_client:
                fallback = fallback if own._closed else own
            elif session is None:
                session = own
            else:
                raise ValueError(
                    "these Arrays belong to different sessions; copy one over with "
                    "session.put(array)"
                )
    return session or fallback


def _site() -> tuple[Origin, int]:
    frame = sys._getframe(3)  # Only graphspan's own functions record.
    while frame.f_globals.get("__name__", "").startswith(_NOT_THE_USERS) and frame.f_back:
        frame = frame.f_back
    code, place = frame.f_code, frame.f_lasti
    # While Python 3.11 has a subscript specialised, it points past that, into its inline cache.
    while not code.co_code[place]:
        place -= 2
    return (code.co_filename, frame.f_lineno), place


def record(
    primitive: Primitive,
    inputs: tuple[Value, ...],
    kinds: Sequence[Kind] | None = None,
    origin: Origin | None = None,
) -> list[Value]:
    """Return the pending results of a call. Their `kinds`, if not given, come from shape rules."""
    if kinds is None:
        kinds = infer(primitive, tuple([value.kind for value in inputs]))
    origin, place = _site() if origin is None else (origin, 0)
    if (trace := context.trace) is not None:
        return trace.add(primitive, inputs, origin, kinds)
    session = session_of(inputs) or default_session()
    call = Call(primitive, inputs, origin, len(kinds))
    results = [Value(kind, session, None, call, index) for index, kind in enumerate(kinds)]
    runtime_of(session).add(call, results, place)
    return results


def untraced(value: Value, asked_by: str = "") -> Value:
    """The value outside all traces.

    `grad` can find that out. Any other trace raises TypeError if the user's code has asked, as
    `asked_by` describes; and otherwise `NeedsValues`.
    """
    trace = context.trace
    while type(value.data) is Mark:
        while trace is not None and trace.mark is not value.data:
            trace = trace.parent
        if trace is None:
            raise escaped()
        if trace.outer is None:
            raise _unknown(trace, asked_by) if asked_by else NeedsValues
        _catch_up(trace, trace.outer)
        value = trace.outer[value.index]
    return value


def _catch_up(trace: Trace, outer: dict[int, Value]) -> None:
    count = len(outer) - len(trace.inputs)
    with using(trace.parent):
        for primitive, operands, origin in trace.instructions[trace.replayed :]:
            results = record(primitive, tuple(outer[slot] for slot in operands), origin=origin)
            outer.update(enumerate(results, count))
            count += len(results)
            trace.replayed += 1


def _unknown(trace: Trace, asked_by: str) -> TypeError:
    return TypeError(
        f"{asked_by} needs the data of an Array, which has none while gs.{trace.name} traces the "
        "function.\n"
        "  fix:        to branch, write gs.cond(x > 0, lambda: x, lambda: -x), or use np.where. "
        "To loop, use gs.while_loop. To make an array, pass like=x, or use graphspan.numpy. "
        "For an argument that is a size or a count, use jit(f, static_argnums=...)."
    )


def evaluate(value: Value, alone: bool = False) -> Value:
    """Compute an `untraced` value, or raise its error."""
    if not value.is_on_client:
        assert value.session is not None
        runtime_of(value.session).evaluate(value, alone)
    return value


def fetch(value: Value, keeps: bool = True) -> NDArray[Any]:
    """The caller's own copy of an `untraced` value. See `Runtime.fetch`."""
    if value.is_on_client:
        copy: NDArray[Any] = value.data.copy()
        return copy
    assert value.session is not None
    return runtime_of(value.session).fetch(value, keeps)

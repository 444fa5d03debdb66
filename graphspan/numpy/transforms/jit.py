"""`jit`."""

import functools
import inspect
import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from graphspan.graph import nest
from graphspan.graph.tensor import Tensor
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.operands import upload
from graphspan.numpy.deferred.recording import default_session, record
from graphspan.numpy.deferred.runtime import runtime_of
from graphspan.numpy.deferred.traces import (
    Buffer,
    Mark,
    NeedsValues,
    Trace,
    assume,
    restoring,
    values_of,
    working_in,
)
from graphspan.numpy.deferred.values import Kind, Value
from graphspan.numpy.products import sparse, sparse_copies
from graphspan.numpy.transforms.calls import (
    TRACEABLE,
    Called,
    Form,
    Traced,
    argument,
    session_among,
    values_before,
    write_back,
)
from graphspan.numpy.transforms.effects import unchanged, without_draws
from graphspan.ops.base.core import constant
from graphspan.wire.memory.pool import SMALL_BYTES

MAX_SIGNATURES = 64


class _JitTrace(Trace):
    def constant(self, value: Value) -> Value | None:
        """What the function makes from Python's and NumPy's values is the same at every call."""
        if not value.is_on_client or value.data.nbytes > SMALL_BYTES:
            return None
        primitive = _constant, (value.kind, value.data.tobytes())
        return self.add(primitive, (), ("", 0), [value.kind])[0]


def _constant(kind: Kind, data: bytes) -> Tensor:
    return constant(np.frombuffer(data, kind[0]).reshape(kind[1]))


class _Entry:
    """What is known for one signature. Without `traced`, the function runs as plain Python."""

    is_known = False
    traced: Traced | None = None
    called: Called
    captured: Sequence[Buffer | Value]
    assumptions: Sequence[Callable[[], bool]] = ()


def jit(
    fun: Callable[..., Any] | None = None,
    /,
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
) -> Any:
    """Trace a function of Arrays once for each signature, and after that only replay the trace.

    Arguments and results may nest in tuples, lists and dicts. Arrays, NumPy arrays and numbers are
    traced, so that other values of the same shape and dtype do not trace again. Any other leaf,
    such as a bool or a string, is part of the signature, and so are the static arguments.

    What the function writes to an argument, or to an Array that it captures, is seen by the caller.
    Its Python code runs only while it is traced. If no replay could do the same, as when a shape
    depends on the data, it runs untraced.
    """
    if fun is None:
        return functools.partial(
            jit, static_argnums=static_argnums, static_argnames=static_argnames
        )
    if not callable(fun):
        raise TypeError(f"jit needs a function; got {fun!r}")
    static = _static_keys(fun, static_argnums, static_argnames)
    entry_for = functools.lru_cache(MAX_SIGNATURES)(lambda signature: _Entry())

    @restoring
    @functools.wraps(fun)
    def jitted(*args: Any, **kwargs: Any) -> Any:
        given = _Arguments(args, kwargs, static)
        with working_in(session_among(given.traced)):
            arrays = _arrays_for(given.traced)
            forms = tuple(map(Form.of, arrays))
            entry = entry_for((runtime_of(default_session()), given.signature(), forms))
            if not entry.is_known or not all(holds() for holds in entry.assumptions):
                _trace(entry, fun, given, forms)
            for holds in entry.assumptions:
                assume(holds, holds)
            before = values_before(given.traced, arrays)
            if (entry.traced is None or entry.traced.changed) and _overlap(given.traced):
                return fun(*args, **kwargs)
            if entry.traced is None or entry.traced.has_aliases(arrays):
                result = given.call_untraced(fun, arrays)
            else:
                result = _run(entry, arrays)
            write_back(given.traced, arrays, before)
            return result

    vars(jitted).update(cache_info=entry_for.cache_info, cache_clear=entry_for.cache_clear)
    return jitted


class _Arguments:
    """Those of one call. The leaves that are not `traced` are part of its signature."""

    def __init__(self, args: Sequence[Any], kwargs: Mapping[str, Any], static: set[Any]) -> None:
        self._count = len(args)
        self._dynamic: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        keys = [key + len(args) if type(key) is int and key < 0 else key for key in static]
        self._static = {key: self._dynamic.pop(key) for key in keys if key in self._dynamic}
        self._leaves = nest.flatten(self._dynamic)
        self.traced = list(filter(_is_traced, self._leaves))

    def signature(self) -> Hashable:
        """Raises TypeError for what cannot be hashed."""
        fixed = [(key, _as_key(value, key)) for key, value in self._static.items()]
        return _structure(self._dynamic), *fixed

    def call(self, function: Callable[..., Any], *traced: Any) -> Any:
        """Trace it, with these in place of the traced leaves. Raises NeedsValues."""
        remaining = iter(traced)
        leaves = [next(remaining) if _is_traced(leaf) else leaf for leaf in self._leaves]
        dynamic = nest.pack_as(self._dynamic, leaves)
        with without_draws(function, [*leaves, *self._static.values()]), unchanged(dynamic):
            return self._apply(function, dynamic | self._static)

    def call_untraced(self, function: Callable[..., Any], arrays: Sequence[Array]) -> Any:
        """It may change a list or a dict, so it gets the caller's, with all that they hold."""
        pairs = zip(self.traced, arrays, strict=True)
        own = {id(leaf): array for leaf, array in pairs if isinstance(leaf, np.ndarray)}
        for leaf in nest.flatten([x for x in self._dynamic.values() if not _is_traced(x)]):
            own.pop(id(leaf), None)
        values = {key: own.get(id(x), x) for key, x in self._dynamic.items()} | self._static
        return self._apply(function, values)

    def _apply(self, function: Callable[..., Any], values: dict[Any, Any]) -> Any:
        positional = [values.pop(position) for position in range(self._count)]
        return function(*positional, **values)


def _is_traced(leaf: Any) -> bool:
    if type(leaf) is int:
        return -(1 << 63) <= leaf < 1 << 63
    # A bool and a member of an IntEnum are ints, and one of NumPy's strings is a scalar.
    return isinstance(leaf, TRACEABLE) and not isinstance(leaf, int | str)


def _overlap(leaves: Sequence[Any]) -> bool:
    """Whether any NumPy arrays among them may share memory, which their Arrays would not."""
    arrays = {id(leaf): leaf for leaf in leaves if isinstance(leaf, np.ndarray)}
    spans = sorted(np.lib.array_utils.byte_bounds(x) for x in arrays.values() if x.size)
    return any(start < stop for (_, stop), (start, _) in itertools.pairwise(spans))


def _arrays_for(leaves: Sequence[Any]) -> list[Array]:
    """A NumPy array that is given twice is one Array."""
    distinct = {id(leaf): leaf for leaf in leaves if isinstance(leaf, np.ndarray)}
    made = {key: argument(leaf) for key, leaf in distinct.items()}
    return [made[id(leaf)] if id(leaf) in made else argument(leaf) for leaf in leaves]


def _static_keys(fun: Any, numbers: Any, names: Any) -> set[Any]:
    """The positions and the names of the static parameters."""
    keys = {numbers} if isinstance(numbers, int) else set(numbers)
    keys |= {names} if isinstance(names, str) else set(names)
    if not keys:
        return keys
    parameters = inspect.signature(fun).parameters.values()
    kinds = {own.kind for own in parameters}
    positional = [own.name for own in parameters if own.kind <= own.POSITIONAL_OR_KEYWORD]
    for key in keys:
        if isinstance(key, str):
            is_known = (
                key in [own.name for own in parameters] or inspect.Parameter.VAR_KEYWORD in kinds
            )
        else:
            is_known = (
                -len(positional) <= key < len(positional)
                or inspect.Parameter.VAR_POSITIONAL in kinds
            )
        if not is_known:
            raise ValueError(f"the function has no parameter {key!r} to make static")
    for position, name in enumerate(positional):
        if position in keys or name in keys:
            keys |= {position, name}
    return keys


def _structure(value: Any) -> Hashable:
    """All but the leaves that are traced."""
    if isinstance(value, list | tuple):
        return type(value), *map(_structure, value)
    if isinstance(value, Mapping):
        return type(value), *[(key, _structure(item)) for key, item in value.items()]
    return ... if _is_traced(value) else _as_key(value, None)


def _as_key(value: Any, static: Any) -> Any:
    """1, 1.0 and True are equal, but may give other results."""
    if isinstance(value, tuple):
        return type(value), *[_as_key(item, static) for item in value]
    if type(value) is slice:
        return slice, _as_key((value.start, value.stop, value.step), static)
    if sparse.is_sparse(value):
        return sparse_copies.as_key(value)
    try:
        hash(value)
    except TypeError:
        role = "an argument that is no array or number" if static is None else "a static argument"
        raise TypeError(
            f"{role} is part of the signature, so it must be hashable; got {type(value).__name__}"
        ) from None
    return type(value), repr(value) if isinstance(value, float) else value


def _trace(
    entry: _Entry, fun: Callable[..., Any], given: _Arguments, forms: Sequence[Form]
) -> None:
    session = default_session()
    trace = _JitTrace("jit", session)
    try:
        traced = Traced(trace, functools.partial(given.call, fun), forms)
    except NeedsValues:
        entry.traced, entry.is_known, entry.assumptions = None, True, ()
        return
    entry.called = Called(trace.program(traced.outputs))
    entry.captured = [
        upload(own.data, session, None) if isinstance(own, Value) and own.is_on_client else own
        for own in trace.captured
    ]
    entry.traced, entry.assumptions = traced, [*trace.assumptions.values()]
    # What it has captured from an enclosing trace will be gone by the next call.
    entry.is_known = not any(
        own.mark if isinstance(own, Buffer) else type(own.data) is Mark for own in trace.captured
    )


def _run(entry: _Entry, arrays: Sequence[Array]) -> Any:
    assert entry.traced is not None
    inputs = (*[array._read() for array in arrays], *values_of(entry.captured))
    values = record((entry.called, ()), inputs, entry.traced.kinds) if entry.traced.kinds else []
    return entry.traced.finish(arrays, values)

"""`cond` and `while_loop` for Arrays."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphspan.graph import hooks, nest
from graphspan.graph.tensor import Tensor
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.operands import PYTHON_NUMBERS, as_array, cast_value, result_type
from graphspan.numpy.core.reshaping import reshape
from graphspan.numpy.deferred.programs import Lowering, Nested, Program
from graphspan.numpy.deferred.recording import record
from graphspan.numpy.deferred.runtime import BATCH_WEIGHT
from graphspan.numpy.deferred.traces import (
    Buffer,
    Mark,
    NeedsValues,
    Trace,
    context,
    current,
    restoring,
    using,
    values_of,
    working_in,
)
from graphspan.numpy.deferred.values import Dims, Value
from graphspan.numpy.transforms.calls import (
    Form,
    argument,
    session_among,
    values_before,
    write_back,
)
from graphspan.ops.control import control_flow

_BOOL = np.dtype(bool)

# A program, and which of the enclosing call's inputs it takes.
_Part = tuple[Program, Dims]


def _replay(lowering: Lowering, part: _Part, inputs: Sequence[Tensor]) -> list[Tensor]:
    return lowering.replay(part[0], [inputs[position] for position in part[1]])


@dataclasses.dataclass(frozen=True)
class _Branch(Nested):
    """Its first input is the predicate."""

    when_true: _Part
    when_false: _Part

    @functools.cached_property
    def weight(self) -> int:  # type: ignore[override]
        return self.when_true[0].weight + self.when_false[0].weight + 1

    def __call__(self, lowering: Lowering, *inputs: Tensor) -> Sequence[Tensor]:
        results: list[Tensor] = control_flow.cond(
            inputs[0],
            lambda: _replay(lowering, self.when_true, inputs),
            lambda: _replay(lowering, self.when_false, inputs),
            strict=True,
        )
        return results


@dataclasses.dataclass(frozen=True)
class _Loop(Nested):
    """Its first inputs are the loop variables, one for each output of the body."""

    test: _Part
    body: _Part

    weight = BATCH_WEIGHT

    def __call__(self, lowering: Lowering, *inputs: Tensor) -> Sequence[Tensor]:
        count = len(self.body[0].outputs)

        def run(part: _Part, *variables: Tensor) -> list[Tensor]:
            return _replay(
                lowering, part, [*map(lowering.alike, variables, inputs), *inputs[count:]]
            )

        results: list[Tensor] = control_flow.while_loop(
            lambda *variables: run(self.test, *variables)[0],
            functools.partial(run, self.body),
            list(inputs[:count]),
            return_same_structure=True,
        )
        return results


def _predicate(value: Any) -> Array:
    array = as_array(value)
    if array.size != 1:
        raise ValueError(f"the condition must be a single value; got the shape {array.shape}")
    return Array._of(cast_value(reshape(array, ()) if array.ndim else array, _BOOL))


def _part(trace: Trace, outputs: Sequence[Value], count: int, sources: list[Any]) -> _Part:
    """The trace's arguments are the first `count` of the `sources`, which gets what it lacks."""
    program = trace.program(outputs)
    sources += [source for source in trace.captured if not any(source is own for own in sources)]
    positions = {id(source): position for position, source in enumerate(sources)}
    return program, (*range(count), *[positions[id(source)] for source in trace.captured])


@restoring
def cond(pred: Any, true_fn: Callable[[], Any], false_fn: Callable[[], Any]) -> Any:
    """Outside a trace it is Python's `if`. Its results are copies there too, as in a trace."""
    test = _predicate(pred)
    if type(test._read().data) is Mark and context.trace and context.trace.outer is None:
        return _traced_cond(test, true_fn, false_fn)
    return nest.map_structure(_copied, true_fn() if test._fetch() else false_fn())


def _copied(leaf: Any) -> Any:
    return leaf.copy() if type(leaf) is Array and not leaf._is_scalar else leaf


def _traced_cond(test: Array, *functions: Callable[[], Any]) -> Any:
    traces, returned, leaves = [Trace("cond", test._session) for _ in functions], [], []
    for trace, function in zip(traces, functions, strict=True):
        with using(trace):
            returned.append(function())
            leaves.append([x if x is None else argument(x) for x in nest.flatten(returned[-1])])
    gaps = [[leaf is None for leaf in own] for own in leaves]
    if not nest.same_structure(*returned) or gaps[0] != gaps[1]:
        raise ValueError("both branches must return the same structure")
    pairs = [pair for pair in zip(*leaves, strict=True) if pair[0] is not None]
    for yes, no in pairs:
        if yes.shape != no.shape:
            raise ValueError(f"both branches must return one shape; got {yes.shape} and {no.shape}")
    written = list(dict.fromkeys(buffer for trace in traces for buffer in trace.written()))
    sources: list[Any] = [test._read()]
    parts = []
    for side, trace in enumerate(traces):
        with using(trace):
            outputs = [cast_value(pair[side], result_type(*pair)) for pair in pairs]
            outputs += [trace.stand_in(buffer).value for buffer in written]
        parts.append(_part(trace, outputs, 0, sources))
    kinds = [value.kind for value in outputs]
    values = iter(record((_Branch(*parts), ()), (*values_of(sources),), kinds) if kinds else ())
    results = [
        _merged(next(values), *pair) if pair[0] is not None else None
        for pair in zip(*leaves, strict=True)
    ]
    for buffer, value in zip(written, values, strict=True):
        current(buffer).value = value
    return nest.pack_as(returned[0], results)


def _merged(value: Value, *sides: Array) -> Array:
    result = Array._of(value)
    result._python_type = _wider(*[side._python_type for side in sides])
    return result


@restoring
def while_loop(
    test: Callable[..., Any], body: Callable[..., Any], arguments: Any, limit: Any
) -> Any:
    """`arguments` is a list or tuple. The loop runs on the workers, unless it needs its data."""
    leaves = nest.flatten(arguments)

    def step(*variables: Any) -> list[Any]:
        result = body(*nest.pack_as(arguments, variables[: len(leaves)]))
        result = result if nest.same_structure(arguments, result) else [result]
        if not nest.same_structure(arguments, result):
            raise ValueError("body must return the structure of the loop variables")
        return [*nest.flatten(result), *[count + 1 for count in variables[len(leaves) :]]]

    def goes_on(*variables: Any) -> Array:
        tests = [count < limit for count in variables[len(leaves) :]]
        tests.append(_predicate(test(*nest.pack_as(arguments, variables[: len(leaves)]))))
        return functools.reduce(operator.and_, map(_predicate, tests))

    with working_in(session_among(leaves)):
        variables = [*map(argument, leaves), *[argument(0)] * (limit is not None)]
        initial = variables[: len(leaves)]
        before = values_before(leaves, initial)
        try:
            variables = _traced_loop(goes_on, step, variables)
        except NeedsValues:
            while goes_on(*variables)._fetch():
                variables = step(*variables)
        write_back(leaves, initial, before)
    return nest.pack_as(arguments, variables)


class _Pass:
    """One trace of a loop's body or condition."""

    def __init__(self, function: Callable[..., Any], forms: Sequence[Form]) -> None:
        self.trace = trace = Trace("while_loop", context.session)
        with using(trace):
            self.given = [form.around(trace.add_input(form.kind)) for form in forms]
            self.results = [*map(argument, nest.flatten(function(*self.given)))]

    def writes_to(self, position: int) -> bool:
        """Whether it has written to this loop variable."""
        return self.given[position]._buffer.value is not self.trace.inputs[position]


def _traced_loop(
    test: Callable[..., Any], step: Callable[..., Any], initial: Sequence[Array]
) -> list[Array]:
    forms = [*map(Form.of, initial)]
    while True:  # A Python number takes the dtype that the body gives it.
        body, before = _Pass(step, forms), forms
        forms = list(map(_next_form, forms, body.results))
        if forms == before:
            break
    condition, count, written = _Pass(test, forms), len(forms), body.trace.written()
    in_place = [at for at in range(count) if body.writes_to(at)]
    if condition.trace.written() or any(map(condition.writes_to, range(count))):
        raise NeedsValues
    # An update that is also seen under another name, or only by the caller, needs the real loop.
    buffers = [*[x._buffer for x in initial], *body.trace.captured, *condition.trace.captured]
    if any(buffers.count(initial[at]._buffer) > 1 for at in in_place):
        raise NeedsValues
    is_handed_on = all(body.results[at] is body.given[at] for at in in_place)
    if not is_handed_on or any(x._buffer in written for x in initial):
        raise NeedsValues
    with using(body.trace):
        updated = [*[body.given[at]._buffer for at in in_place], *map(current, written)]
        others = [x for at, x in enumerate(body.results) if at not in in_place]
        if any(current(x._buffer) in updated for x in others):
            raise NeedsValues
        outputs = [cast_value(x, form.kind[0]) for x, form in zip(body.results, forms, strict=True)]
        outputs += [body.trace.stand_in(buffer).value for buffer in written]
    sources: list[Buffer | Value] = [
        *[cast_value(x, form.kind[0]) for x, form in zip(initial, forms, strict=True)],
        *written,
    ]
    sources[:count] = [Buffer(value) for value in values_of(sources[:count])]
    loop = _Loop(
        _part(condition.trace, [condition.results[0]._buffer.value], count, sources),
        _part(body.trace, outputs, count, sources),
    )
    values = record((loop, ()), (*values_of(sources),), [value.kind for value in outputs])
    for buffer, value in zip(written, values[count:], strict=True):
        current(buffer).value = value
    results = [form.around(value) for form, value in zip(forms, values, strict=False)]
    for at in in_place:
        initial[at]._write(values[at], replaces=True)
    passed = map(operator.is_, body.results, body.given)
    return [
        old if is_same else new for old, new, is_same in zip(initial, results, passed, strict=True)
    ]


def _next_form(form: Form, result: Array) -> Form:
    dtype, shape = form.kind
    if form.python_type is not None and result.shape == shape:
        python_type = _wider(form.python_type, result._python_type)
        dtype = np.result_type(form.python_type(), result.dtype)
        return form._replace(kind=(dtype, shape), python_type=python_type)
    follows = result._python_type is not None and result_type(dtype, result) == dtype
    if result.shape != shape or not (follows or result.dtype == dtype):
        raise ValueError(
            f"a loop variable must stay {dtype}{list(shape)}, but the body returns "
            f"{result.dtype}{list(result.shape)}"
        )
    own = Form.of(result)
    strides = form.strides if own.strides == form.strides else None
    return form._replace(strides=strides, is_writeable=form.is_writeable or own.is_writeable)


def _wider(*python_types: type | None) -> type | None:
    order: list[type | None] = [bool, *PYTHON_NUMBERS, None]
    return max(python_types, key=order.index)


hooks.arrays.update(cond=cond, while_loop=while_loop, is_tracing=lambda: context.trace is not None)

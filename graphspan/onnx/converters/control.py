"""If, Loop and Scan."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import onnx

from graphspan.graph.graph import Graph
from graphspan.graph.region import THEN
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Shape, Spec, common_shape
from graphspan.graph.types.tensor_shape import TensorShape
from graphspan.onnx.converters.sequences import Packed, joined, packed
from graphspan.onnx.converting import Call, converts
from graphspan.onnx.values import as_tensor, dim, known, moved, scalar, stand_in
from graphspan.ops.array import rearranging
from graphspan.ops.array.creation import zeros
from graphspan.ops.base.core import placeholder
from graphspan.ops.control import control_flow
from graphspan.ops.indexing.rows import append_rows


def _carriable(values: Sequence[Any]) -> list[Tensor | Packed]:
    if any(value is None for value in values):
        raise ValueError("an empty optional cannot pass through a branch or a loop")
    return [value if isinstance(value, Tensor) else packed(value) for value in values]


@converts("If")
def _if(call: Call, condition: Tensor) -> list[Any]:
    yes, no = (
        functools.partial(call.scope.run_subgraph, call[key], [])
        for key in ("then_branch", "else_branch")
    )
    if (value := known(condition)) is not None:
        # The other branch may not even fit these shapes.
        return yes() if value.item() else no()
    return branched(scalar(condition), yes, no)


def branched(
    condition: Tensor, if_true: Callable[[], list[Any]], if_false: Callable[[], list[Any]]
) -> list[Any]:
    """`cond` for lists of ONNX's values: tensors and sequences."""
    regions, results = control_flow.branch(condition), []
    for region in regions:
        with condition.graph._scopes.set(region=region):
            results.append(_carriable(if_true() if region.index == THEN else if_false()))
    if list(map(type, results[0])) != list(map(type, results[1])):
        raise ValueError("both branches must have outputs of the same number and kinds")

    def merge(*pair: Any) -> Any:
        if isinstance(pair[0], Tensor):
            return control_flow.merge(dict(zip(regions, pair, strict=True)))
        no, yes = pair
        common = joined(*no.common, *yes.common)
        return Packed(merge(no.data, yes.data), merge(no.shapes, yes.shapes), common)

    return list(map(merge, *results))


@converts("Loop")
def _loop(call: Call, limit: Any = None, condition: Any = None, *carried: Any) -> list[Any]:
    # With a trip count alone it is a `for` loop, which ignores the body's condition.
    counted = limit is not None and condition is None
    going = as_tensor(True, dtypes.bool) if condition is None else condition
    limit = None if limit is None else scalar(limit)

    def test(count: Tensor, going: Tensor, *_: Any) -> Any:
        if limit is None:
            return scalar(going)
        return count < limit if counted else (count < limit) & scalar(going)

    return _repeat(call, test, lambda count, values: [count, *values], [going, *carried])[1:]


@converts("Scan")
def _scan(call: Call, *inputs: Tensor) -> list[Any]:
    split = len(inputs) - call["num_scan_inputs"]

    def settings(kind: str) -> Iterator[tuple[int, int]]:
        axes, directions = (call.get(f"scan_{kind}_{key}", ()) for key in ("axes", "directions"))
        yield from itertools.zip_longest(axes, directions, fillvalue=0)
        yield from itertools.repeat((0, 0))

    sources = [
        rearranging.reverse(moved(x, axis, 0), [0]) if backward else moved(x, axis, 0)
        for x, (axis, backward) in zip(inputs[split:], settings("input"), strict=False)
    ]
    length = dim(sources[0], 0)

    def arguments(count: Tensor, values: list[Any]) -> list[Any]:
        return [*values, *((x if x.graph is count.graph else stand_in(x))[count] for x in sources)]

    results = _repeat(call, lambda count, *_: count < length, arguments, inputs[:split], length)
    return results[:split] + [
        moved(rearranging.reverse(y, [0]) if backward else y, 0, axis)
        for y, (axis, backward) in zip(results[split:], settings("output"), strict=False)
    ]


# What stays true of a carried value: a tensor's static shape, or `Packed.common`.
_Invariant = Any
# Given the iteration's number and the carried values, it returns the inputs of the body.
_Arguments = Callable[[Tensor, list[Any]], list[Any]]


def _repeat(
    call: Call, test: Callable[..., Any], arguments: _Arguments, given: Any, length: Any = None
) -> list[Any]:
    """Run the node's body in a loop. Returns the carried values, then its other outputs stacked."""
    initial = _carriable(given)
    invariants, stacked = _settle(call, arguments, initial)
    rows: list[Shape] = [None if x.shape is None else (None, *x.shape) for x in stacked]
    declared = call["body"].output[len(initial) :]
    empty = [_no_rows(x, info) for x, info in zip(stacked, declared, strict=True)]
    shapes = _leaves(initial, invariants, lambda value: [(None,), (None, None)])

    def rebuilt(leaves: Sequence[Tensor]) -> list[Any]:
        rest = iter(leaves)
        return [
            next(rest) if isinstance(value, Tensor) else Packed(next(rest), next(rest), invariant)
            for value, invariant in zip(initial, invariants, strict=True)
        ]

    def body(count: Tensor, *leaves: Tensor) -> list[Tensor]:
        outputs = call.scope.run_subgraph(call["body"], arguments(count, rebuilt(leaves)))
        pairs = zip(leaves[len(shapes) :], outputs[len(initial) :], strict=True)
        longer = [append_rows(stack, row[None]) for stack, row in pairs]
        return [count + 1, *_tensors(_carriable(outputs[: len(initial)])), *longer]

    loose = [TensorShape(shape) for shape in [(), *shapes, *rows]]
    first = [as_tensor(0), *_tensors(initial), *empty]
    last = control_flow.while_loop(test, body, first, loose, return_same_structure=True)[1:]
    for stack in last[len(shapes) :]:
        if isinstance(length, int) and stack.spec.shape:
            stack.set_shape([length, *stack.spec.shape[1:]])
    return [*rebuilt(last), *last[len(shapes) :]]


def _no_rows(row: Spec, declared: onnx.ValueInfoProto) -> Tensor:
    """The stack of a loop that never ran. It takes from the declaration what only a row shows."""
    hint = [max(dim.dim_value, 0) for dim in declared.type.tensor_type.shape.dim]
    lengths = [None] * len(hint) if row.shape is None else row.shape
    hint = hint if len(hint) == len(lengths) else [0] * len(lengths)
    pairs = zip(lengths, hint, strict=True)
    return zeros([0, *(hinted if n is None else n for n, hinted in pairs)], row.dtype)


def _leaves(values: list[Any], for_tensors: list[Any], for_packed: Callable[[Any], Any]) -> Any:
    pairs = zip(values, for_tensors, strict=True)
    return [
        leaf for x, own in pairs for leaf in ([own] if isinstance(x, Tensor) else for_packed(x))
    ]


def _tensors(values: list[Any]) -> Any:
    return _leaves(values, values, lambda sequence: [sequence.data, sequence.shapes])


def _settle(
    call: Call, arguments: _Arguments, initial: list[Any]
) -> tuple[list[_Invariant], list[Spec]]:
    """Find what holds in every iteration, by building the body until that stops changing.

    Also returns the specs of the body's other outputs.
    """
    invariants: list[_Invariant] = [
        x.spec.shape if isinstance(x, Tensor) else x.common for x in initial
    ]
    while True:
        with Graph().as_default():
            inputs = arguments(placeholder(dtypes.int64, []), list(map(_any, initial, invariants)))
            outputs = call.scope.without_variables().run_subgraph(call["body"], inputs)
            carried = _carriable(outputs[: len(initial)])
        if list(map(type, carried)) != list(map(type, initial)):
            raise ValueError("its body must give back the kinds of values that the loop carries")
        looser = [
            common_shape(old, x.spec.shape) if isinstance(x, Tensor) else joined(*old, *x.common)
            for old, x in zip(invariants, carried, strict=True)
        ]
        if looser == invariants:
            return invariants, [x.spec for x in outputs[len(initial) :]]
        invariants = looser


def _any(like: Tensor | Packed, invariant: _Invariant) -> Any:
    """A value of which only the invariant is known."""
    if isinstance(like, Tensor):
        return placeholder(like.dtype, invariant)
    rows = placeholder(dtypes.int64, [None, None])
    return Packed(placeholder(like.data.dtype, [None]), rows, invariant)

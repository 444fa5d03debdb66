"""Building a loop of either form, once trial runs have shown what stays true in it."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from graphspan.graph.defaults import control_dependencies, get_default_graph
from graphspan.graph.graph import Graph
from graphspan.graph.tensor import Tensor
from graphspan.graph.types.spec import Shape, common_shape
from graphspan.graph.types.tensor_shape import TensorShape
from graphspan.onnx.values import map_tensors, scalar, stand_in
from graphspan.ops.base.core import constant, emit, identity, placeholder
from graphspan.ops.control.control_flow import while_loop
from graphspan.tensorflow.graphs.values import Effects, TensorList, is_variable

# Given the values of an iteration, and whether this is a trial, it builds the condition. It returns
# the predicate, and a function that builds the body and returns the next values.
Iteration = Callable[[list[Any], bool], tuple[Effects, Callable[[], Effects]]]


def repeat(
    iteration: Iteration, initial: Sequence[Any], changing: list[int], window: int, is_trial: bool
) -> Effects:
    """The last values. Only those at `changing` are carried; the body gives the next of each."""
    values = list(initial)
    kept = [at for at in changing if isinstance(values[at], Tensor | TensorList)]
    shapes: dict[int, Shape] = {
        at: values[at].spec.shape if isinstance(values[at], Tensor) else None for at in kept
    }
    last, has_effects = _settle(iteration, values, changing, shapes)

    def given(tensors: Sequence[Tensor]) -> list[Any]:
        carried = {at: _like(values[at], x) for at, x in zip(kept, tensors, strict=False)}
        return [carried.get(at, value) for at, value in enumerate(values)]

    # The condition waits for a further variable, so that each iteration's effects come in turn,
    # whichever result a step needs.
    token = [constant(True, name="effects")] if has_effects or not kept else []
    bodies = []

    def test(*tensors: Tensor) -> Tensor:
        with control_dependencies(tensors[len(kept) :]):
            predicate, body = iteration(given(tensors), False)
            bodies.append(body)
            with control_dependencies(predicate.operations):
                return identity(scalar(predicate.outputs[0]))

    def step(*tensors: Tensor) -> list[Tensor]:
        result = bodies[0]()
        following = dict(zip(changing, result.outputs, strict=True))
        with control_dependencies(result.operations):
            done = [identity(x) for x in tensors[len(kept) :]]
        return [*(_tensor(following[at]) for at in kept), *done]

    first = [*(_tensor(values[at]) for at in kept), *token]
    invariants = [*shapes.values(), *[()] * len(token)]
    if is_trial:
        ends = [placeholder(x.dtype, shape) for x, shape in zip(first, invariants, strict=True)]
    else:
        loose = list(map(TensorShape, invariants))
        ends = while_loop(
            test, step, first, loose, window, name=_own_scope(), return_same_structure=True
        )
    outputs = given(ends)
    for at in kept:
        if isinstance(last[at], TensorList):  # The body has shown the shape of its elements.
            outputs[at] = dataclasses.replace(last[at], flow=outputs[at].flow)
    return Effects(outputs, [x.op for x in ends[len(kept) :]])


def _own_scope() -> str:
    return f"{get_default_graph().get_name_scope()}/"


def _settle(
    iteration: Iteration, values: list[Any], changing: list[int], shapes: dict[int, Shape]
) -> tuple[dict[int, Any], bool]:
    """Loosen `shapes` until an iteration keeps them. Returns its results, and if it has effects."""
    while True:
        with Graph().as_default():
            inputs = [
                _like(value, placeholder(_tensor(value).dtype, shapes[at]))
                if at in shapes
                else map_tensors(_stand_in, value)
                for at, value in enumerate(values)
            ]
            predicate, body = iteration(inputs, True)
            result = body()
        last, before = dict(zip(changing, result.outputs, strict=True)), dict(shapes)
        is_settled = True
        for at, value in last.items():
            if isinstance(value, TensorList) and isinstance(values[at], Tensor):
                # The gradient of a TensorArray starts as a plain zero.
                values[at], shapes[at], is_settled = TensorList(values[at]), None, False
            elif type(value) is not type(values[at]) and not (
                isinstance(value, Tensor) and isinstance(values[at], Tensor)
            ):
                raise ValueError(f"its body changes the kind of its variable number {at}")
            elif isinstance(value, Tensor):
                shapes[at] = common_shape(shapes[at], value.spec.shape)
            elif at not in shapes and value != inputs[at]:
                raise ValueError(f"its body changes the resource that is its variable number {at}")
        if is_settled and shapes == before:
            return last, bool(result.operations or predicate.operations)


def _stand_in(x: Tensor) -> Tensor:
    return emit(x.op._op) if is_variable(x) else stand_in(x)


def _tensor(value: Any) -> Tensor:
    x: Tensor = value.flow if isinstance(value, TensorList) else value
    return x


def _like(value: Any, x: Tensor) -> Any:
    return dataclasses.replace(value, flow=x) if isinstance(value, TensorList) else x

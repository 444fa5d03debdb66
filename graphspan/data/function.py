"""Building the function of a `map` or `filter` as a region of the graph."""

from collections.abc import Callable
from typing import Any, NamedTuple

from graphspan.data import structure
from graphspan.data.stages import Argument
from graphspan.data.structure import ElementType
from graphspan.graph import nest
from graphspan.graph.defaults import get_default_graph
from graphspan.graph.node import Ref
from graphspan.graph.region import Region, scopes_of
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.user_code import warn
from graphspan.ops.base.core import convert_to_tensor, emit, identity
from graphspan.ops.io.datasets import DatasetArgument, DatasetFunction
from graphspan.ops.io.iterators import InputOp
from graphspan.ops.state.variable_ops import sharding_of


class Traced(NamedTuple):
    """A function, once it has been called to build its nodes."""

    # The fields of a `FunctionStage` that follow `sources`.
    fields: tuple[int, tuple[Ref, ...], tuple[Ref, ...], tuple[int, ...]]
    result: ElementType
    captured: list[Argument]
    variables: list[Tensor]


def trace(function: Callable[..., Any], role: str, element: ElementType) -> Traced:
    """Call `function` on a symbolic element. A plain tuple is unpacked into its arguments."""
    if not callable(function):
        raise TypeError(f"{role} must be a function; got {function!r}")
    graph = get_default_graph()
    with graph._scopes.set(devices=(), colocate=()):
        region = Region(graph._add(DatasetFunction(), [], role), 0)
        with graph._scopes.set(region=region):
            parameters = [
                emit(DatasetArgument(*spec), name="element")
                for spec in zip(element.dtypes, element.shapes, strict=True)
            ]
            given = nest.pack_as(element.structure, parameters)
            returned = function(*given) if type(given) is tuple else function(given)
            if returned is None:
                raise ValueError(f"{role} must return a value")
            outline, values = structure.split(
                tuple(returned) if isinstance(returned, list) else returned, f"what {role} returns"
            )
            results = [identity(convert_to_tensor(value), name="result") for value in values]
    inside = dict.fromkeys(
        n for n in graph._nodes[region.owner._id :] if region in scopes_of(n._region)
    )
    for node in inside:
        _check(node, inside, role)
    outer = dict.fromkeys(t for node in inside for t in node.inputs if t.op not in inside)
    variables = [tensor for tensor in outer if tensor.op._op.is_variable]
    if (sharded := next(filter(sharding_of, variables), None)) is not None:
        raise ValueError(
            f"{role} runs on one device, so it cannot use the sharded variable "
            f"{sharded.op.name!r}; use the variable on what the iterator's get_next() returns"
        )
    if asker := next((node for node in inside if node.device and not node._colocate), None):
        warn(
            f"{asker.name!r} runs on its pipeline's device, not on {asker.device}; "
            "put the device scope around the dataset, outside the function"
        )
    effects = tuple(node._id for node in inside if node._op.stateful)
    return Traced(
        (region.owner._id, _refs(parameters), _refs(results), effects),
        structure.from_tensors(outline, results),
        [Argument(tensor, False) for tensor in outer if not tensor.op._op.is_variable],
        variables,
    )


def _refs(tensors: list[Tensor]) -> tuple[Ref, ...]:
    return tuple(tensor._ref for tensor in tensors)


def _check(node: Operation, inside: dict[Operation, None], role: str) -> None:
    if isinstance(node._op, InputOp):
        raise ValueError(
            f"{role} cannot read a dataset, as {node.name!r} does; "
            "combine datasets with Dataset.zip"
        )
    for control in node.control_inputs:
        if control not in inside:
            raise ValueError(
                f"{node.name!r} cannot wait for {control.name!r}, which is outside {role}; "
                "make that operation inside the function, or run it before the initializer"
            )

"""Converting a node that needs a rank, or a vector's length, which only a step knows.

The model may declare it, but declarations go stale when a model is edited. So the node is converted
once for each value that its op accepts, and each step takes the branch that fits.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from graphspan.graph.graph import Graph
from graphspan.graph.tensor import Tensor
from graphspan.graph.types.spec import Shape
from graphspan.onnx.converters.control import branched
from graphspan.onnx.values import UnknownShapeError, map_tensors, stand_in
from graphspan.ops.array import shapes
from graphspan.ops.math.elementwise.logic import equal

# What a converter raises for a node that it cannot convert.
CONVERSION_ERRORS = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError)

# Given a node's inputs, it returns the node's outputs.
_Convert = Callable[[list[Any]], list[Any]]


def for_any_shape(convert: _Convert, inputs: list[Any], most: int = 200) -> list[Any]:
    """`convert(inputs)`, with a branch for each possible shape of an input that it must know.

    Each further such input multiplies the branches, of which there may be `most`.
    """
    try:
        return convert(inputs)
    except UnknownShapeError as error:
        unknown = error
    x = _input_behind(unknown.tensor, inputs)
    # If the op asked about a value that it made from `x`, that says nothing of the rank of `x`.
    possible = (unknown if x is None or x is unknown.tensor else UnknownShapeError(x)).possible
    if x is None or len(possible) > most:
        raise ValueError(f"{unknown}; declare the shapes of the model's inputs, or reshape it")

    def given(shape: Shape, values: Sequence[Any]) -> list[Any]:
        pairs = list(zip(inputs, values, strict=True))
        fixed = shapes.ensure_shape(next(new for old, new in pairs if old is x), shape)
        narrowed = [fixed if old is x else new for old, new in pairs]
        return for_any_shape(convert, narrowed, most // len(possible))

    def first_that_fits(candidates: list[Any]) -> list[Any]:
        shape, *others = candidates
        if not others:
            return given(shape, inputs)
        found, wanted = (
            (shapes.rank(x), len(shape)) if x.spec.shape is None else (shapes.size(x), shape[0])
        )
        return branched(
            equal(found, wanted), lambda: given(shape, inputs), lambda: first_that_fits(others)
        )

    errors = {shape: _error_of(functools.partial(given, shape), inputs) for shape in possible}
    if not (accepted := [shape for shape, error in errors.items() if error is None]):
        raise next(error for error in reversed(errors.values()) if error)
    return first_that_fits(accepted)


def _input_behind(tensor: Tensor, inputs: list[Any]) -> Tensor | None:
    """`tensor` if it is an input, or else the nearest input of unknown rank that it comes from."""
    given = set(map(id, inputs))
    found, seen = [tensor], set()
    for each in found:
        if id(each) in given and (each is tensor or each.spec.shape is None):
            return each
        if id(each) not in given and id(each) not in seen:
            seen.add(id(each))
            found += each.op.inputs
    return None


def _error_of(convert: _Convert, inputs: list[Any]) -> Exception | None:
    """Try a conversion in a graph that is then thrown away."""
    try:
        with Graph().as_default():
            convert([map_tensors(stand_in, value) for value in inputs])
    except CONVERSION_ERRORS as error:
        return error
    return None

"""Concrete shapes for every tensor of a step, from those of its feeds."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphspan.graph.inference import MAX_VALUE_SIZE, try_infer
from graphspan.graph.node import Node, Ref
from graphspan.graph.op import ASSUMED_DIMENSION
from graphspan.graph.types.spec import Shape, Spec, compatible, merge_shapes
from graphspan.ops.base.core import Const
from graphspan.ops.base.rules import with_value
from graphspan.ops.control.control_flow import Exit, LoopVariable, NextIteration
from graphspan.ops.control.stacks import Pop
from graphspan.ops.control.tensor_array import Write
from graphspan.protocol.partition import Feed

# A guessed size is cut to so many times the largest certain one so far, which counts as at least
# `_LEAST_CEILING` elements.
_MAX_GROWTH = ASSUMED_DIMENSION
_LEAST_CEILING = ASSUMED_DIMENSION**3


class Shapes(NamedTuple):
    """`specs` has no unknown dimension. Those in `guessed` follow from the nodes `assumed`."""

    specs: dict[Ref, Spec]
    guessed: set[Ref]
    assumed: list[str]

    def nbytes(self, ref: Ref) -> int:
        """The size of one tensor."""
        return self.specs[ref].nbytes or 0


def propagate(
    nodes: Sequence[Node], hints: Sequence[Mapping[Ref, Shape]], max_dimension: int = 0
) -> Shapes:
    """Apply the shape rules again, in order, with the dimensions that the graph left open.

    Each of `hints` in turn fills in what the rules leave unknown. What remains is `max_dimension`
    long, or else is a guess. Guesses can multiply from node to node, so they are bounded.
    """
    shapes = Shapes({}, set(), [])
    specs, guessed = shapes.specs, shapes.guessed
    updates: dict[int, Spec] = {}  # By loop variable.
    ceiling = _LEAST_CEILING
    for node in nodes:
        inputs = [specs[ref] for ref in node.inputs]
        if isinstance(node.op, NextIteration):
            updates[node.op.variable] = inputs[0]
        elif isinstance(node.op, Exit) and (last := updates.get(node.inputs[0][0])):
            inputs = [max(inputs[0], last._replace(value=None), key=lambda spec: spec.size or 0)]
        follows_guess = bool(guessed) and not guessed.isdisjoint(node.inputs)
        for index, spec in enumerate(_outputs(node, inputs)):
            ref = node.id, index
            if follows_guess and node.outputs[index].size is None:
                guessed.add(ref)
            if spec.size is None:
                spec = spec._replace(shape=_filled(spec.shape, _carried(node, inputs, specs)))
                for hint in hints:
                    spec = spec._replace(shape=_filled(spec.shape, hint.get(ref)))
            if spec.size is None:
                dims = _guess(node, spec.shape, inputs, max_dimension)
                if not _is_bounded(spec.shape, dims, max_dimension):
                    guessed.add(ref)
                    shapes.assumed.append(node.name)
                spec = Spec(spec.dtype, dims)
            if ref not in guessed:
                ceiling = max(ceiling, spec.size or 0)
            elif (spec.size or 0) > ceiling * _MAX_GROWTH:
                spec = _shortened(spec, node.outputs[index].shape, ceiling * _MAX_GROWTH)
            specs[ref] = spec
    return shapes


def _outputs(node: Node, inputs: list[Spec]) -> Sequence[Spec]:
    claims = node.outputs
    if isinstance(node.op, Feed):
        return [Spec(claim.dtype, claim.shape) for claim in claims]
    if isinstance(node.op, Const):
        return [node.op.infer()]  # Static values do not travel.
    if not inputs or isinstance(node.op, LoopVariable) or not any(map(_is_open, claims)):
        return claims
    try:
        specs = [
            Spec(claim.dtype, merge_shapes(claim.shape, spec.shape), spec.value)
            for claim, spec in zip(claims, try_infer(node.op, inputs) or claims, strict=True)
        ]
    except ValueError:
        return claims  # A guess may not suit the op. If the real shapes do not, the step says so.
    if len(specs) == 1 and not specs[0].has_value and node.op.is_pure:
        return [with_value(node.op, specs[0], read=inputs)]
    return specs


def _carried(node: Node, inputs: list[Spec], specs: Mapping[Ref, Spec]) -> Shape:
    """The shape of what a loop saves for later, which no shape rule follows."""
    if isinstance(node.op, Pop) and node.op.saved in specs:
        return specs[node.op.saved].shape
    if isinstance(node.op, Write):
        flow, indices, rows = (spec.shape or () for spec in inputs[:3])
        return (max((*flow[:1], 1), key=lambda dim: dim or 0), *rows[len(indices) :])
    return None


def _is_open(spec: Spec) -> bool:
    """Whether there is more to learn of the shape, or of a value that may describe one."""
    size = spec.size
    return size is None or (size <= MAX_VALUE_SIZE and not spec.has_value)


def _filled(shape: Shape, hint: Shape) -> Shape:
    if shape is None or hint is None or len(shape) != len(hint):
        return hint if shape is None else shape
    return tuple(given if dim is None else dim for dim, given in zip(shape, hint, strict=True))


def _is_bounded(shape: Shape, dims: tuple[int, ...], max_dimension: int) -> bool:
    """Whether the user's bound covers each dimension that was filled in."""
    if not max_dimension or shape is None:
        return False
    return all(
        own is not None or dim <= max_dimension for own, dim in zip(shape, dims, strict=True)
    )


def _shortened(spec: Spec, static: Shape, size: int) -> Spec:
    """Cut the dimensions that the graph leaves open, longest first, to fit `size` elements."""
    dims = [dim or 0 for dim in spec.shape or ()]
    open_axes = [i for i in range(len(dims)) if static is None or static[i] is None]
    for axis in sorted(open_axes, key=lambda axis: -dims[axis]):
        least = min(dims[axis], ASSUMED_DIMENSION)
        dims[axis] = max(least, min(dims[axis], dims[axis] * size // math.prod(dims)))
    for axis in open_axes:  # With many open axes, even the usual guess for each is too much.
        if math.prod(dims) > size * ASSUMED_DIMENSION:
            dims[axis] = 1
    return Spec(spec.dtype, tuple(dims))


def _guess(node: Node, shape: Shape, inputs: list[Spec], max_dimension: int) -> tuple[int, ...]:
    """A result whose size depends on the data is as a rule no larger than the largest input."""
    length = max_dimension or ASSUMED_DIMENSION
    largest = max(inputs, key=lambda spec: spec.size or 0, default=None)
    if largest is not None and (shape is None or isinstance(node.op, LoopVariable)):
        shape = largest.shape if compatible(shape, largest.shape) else shape
    dims = (None,) if shape is None else shape
    known = math.prod(dim for dim in dims if dim is not None)
    room = 0 if largest is None else (largest.size or 0) // max(known, 1)
    fills = iter([room, *[1] * len(dims)] if room > length else [length] * len(dims))
    return tuple(next(fills) if dim is None else dim for dim in dims)

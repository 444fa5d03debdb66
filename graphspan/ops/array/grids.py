"""Coordinates for every point of a grid."""

from typing import Any

from graphspan.graph.defaults import name_scope
from graphspan.graph.tensor import Tensor
from graphspan.ops.array.broadcast import broadcast_to
from graphspan.ops.array.joining import stack
from graphspan.ops.array.shapes import reshape, size
from graphspan.ops.base.core import convert_to_tensor


def meshgrid(*args: Any, indexing: str = "xy", name: str | None = None) -> list[Tensor]:
    """Each vector, repeated along the axes of all others. "xy" swaps the first two axes."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij'; got {indexing!r}")
    if not args:
        return []
    with name_scope(name, "meshgrid", args):
        vectors = [convert_to_tensor(vector) for vector in args]
        order = list(range(len(vectors)))
        if indexing == "xy":
            order[:2] = order[:2][::-1]
        shape = stack([size(vectors[index]) for index in order])
        return [
            broadcast_to(reshape(vector, [-1 if own == index else 1 for own in order]), shape)
            for index, vector in enumerate(vectors)
        ]

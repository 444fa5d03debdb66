"""What is known about a tensor before it is computed."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from graphspan.graph.types.dtypes import DType

# None stands for an unknown dimension, and in place of the tuple for an unknown rank.
Shape = tuple[int | None, ...] | None


class Spec(NamedTuple):
    """A tensor's dtype and static shape.

    `value` is the tensor itself where shape rules can know it: a NumPy array for a constant, or an
    object array with None in the unknown places, such as the shape of a `[None, 3]` tensor.
    """

    dtype: DType
    shape: Shape
    value: Any = None

    @property
    def rank(self) -> int | None:
        """The number of dimensions, if known."""
        return None if self.shape is None else len(self.shape)

    @property
    def size(self) -> int | None:
        """The number of elements, if known."""
        if self.shape is None or None in self.shape:
            return None
        return math.prod(self.shape)  # type: ignore[arg-type]

    @property
    def nbytes(self) -> int | None:
        """The bytes of all elements, if known. A string counts as one pointer."""
        size = self.size
        return None if size is None else size * self.dtype.size

    @property
    def has_value(self) -> bool:
        """Whether `value` is all known, and is numbers or bools."""
        return self.value is not None and not self.value.dtype.hasobject

    def __str__(self) -> str:
        return f"{self.dtype.name}{format_shape(self.shape)}"


def format_shape(shape: Iterable[int | str | None] | None) -> str:
    """Write a shape as in error messages: `[?, 3]`, or `[...]` for an unknown rank."""
    if shape is None:
        return "[...]"
    return "[" + ", ".join("?" if dim is None else str(dim) for dim in shape) + "]"


def compatible(a: Shape, b: Shape) -> bool:
    """Whether some tensor could have both shapes."""
    if a is None or b is None or a == b:
        return True
    return len(a) == len(b) and all(
        x is None or y is None or x == y for x, y in zip(a, b, strict=True)
    )


def merge_shapes(a: Shape, b: Shape) -> Shape:
    """Return all that is known of a tensor with both shapes. Raises ValueError if none has."""
    if not compatible(a, b):
        raise ValueError(f"shapes {format_shape(a)} and {format_shape(b)} are incompatible")
    if a is None or b is None:
        return b if a is None else a
    return tuple(y if x is None else x for x, y in zip(a, b, strict=True))


def common_shape(a: Shape, b: Shape) -> Shape:
    """Return what is known of a tensor that has one shape or the other."""
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(x if x == y else None for x, y in zip(a, b, strict=True))

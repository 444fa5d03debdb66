"""Static shapes as users see them: TensorFlow 1's `TensorShape` and `Dimension`."""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, overload

import numpy as np

from graphspan.graph.types.shape_proto import TensorShapeProto
from graphspan.graph.types.spec import Shape, common_shape, compatible, merge_shapes


def _arithmetic(function: Callable[[int, int], int]) -> Callable[["Dimension", Any], "Dimension"]:
    def method(self: "Dimension", other: Any) -> "Dimension":
        try:
            value = Dimension(other).value
        except TypeError:
            return NotImplemented  # type: ignore[no-any-return]
        if self.value is None or value is None:
            return Dimension(None)
        return Dimension(function(self.value, value))

    return method


def _comparison(function: Callable[[int, int], bool]) -> Callable[["Dimension", Any], Any]:
    def method(self: "Dimension", other: Any) -> Any:
        value = other.value if isinstance(other, Dimension) else other
        return None if self.value is None or value is None else function(self.value, value)

    return method


class Dimension:
    """One dimension of a `TensorShape`. `value` is None when it is unknown.

    Arithmetic with an unknown dimension is unknown, and a comparison with one gives None.
    """

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        if isinstance(value, Dimension):
            value = value.value
        self.value: int | None = None if value is None else operator.index(value)
        if self.value is not None and self.value < 0:
            raise ValueError(f"a dimension must be None or at least 0; got {value}")

    def is_compatible_with(self, other: Any) -> bool:
        """Whether both could be the same number."""
        return compatible((self.value,), (Dimension(other).value,))

    def merge_with(self, other: Any) -> "Dimension":
        """Whichever of the two is known. Raises ValueError if they disagree."""
        return TensorShape([self]).merge_with([other])[0]

    def __index__(self) -> int:
        if self.value is None:
            raise TypeError("this dimension is unknown until the step runs; use shape(tensor)")
        return self.value

    def __bool__(self) -> bool:
        return bool(self.value)

    def __hash__(self) -> int:
        return hash(self.value)

    def __repr__(self) -> str:
        return f"Dimension({self.value})"

    def __str__(self) -> str:
        return "?" if self.value is None else str(self.value)

    __add__ = __radd__ = _arithmetic(operator.add)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __sub__ = _arithmetic(operator.sub)
    __rsub__ = _arithmetic(lambda a, b: b - a)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(lambda a, b: b // a)
    __mod__ = _arithmetic(operator.mod)
    __rmod__ = _arithmetic(lambda a, b: b % a)
    __eq__ = _comparison(operator.eq)
    __ne__ = _comparison(operator.ne)
    __lt__ = _comparison(operator.lt)
    __le__ = _comparison(operator.le)
    __gt__ = _comparison(operator.gt)
    __ge__ = _comparison(operator.ge)


def as_shape(dims: Any) -> Shape:
    """Return the plain form of anything that users write as a static shape."""
    if dims is None:
        return None
    if isinstance(dims, TensorShape):
        return dims._dims
    if isinstance(dims, TensorShapeProto):
        return None if dims.unknown_rank else tuple(None if n == -1 else n for n in dims)
    try:
        items = iter(dims)
    except TypeError:
        items = iter([dims])
    return tuple(Dimension(dim).value for dim in items)


def truncate_floats(dims: Any) -> Any:
    """Turn the floats in a list of dimensions, such as `[n / 2]`, into integers.

    TensorFlow does this for the shapes of `zeros`, `ones` and `constant`, and for no others.
    """
    if isinstance(dims, np.ndarray) and dims.ndim == 1:
        dims = dims.tolist()
    if not isinstance(dims, list | tuple):
        return dims
    return [math.floor(dim) if isinstance(dim, float | np.floating) else dim for dim in dims]


def _bounded(key: slice) -> bool:
    """Whether both ends count from the front, so that the slice's length needs no rank."""
    return key.stop is not None and min(key.start or 0, key.stop, key.step or 1) >= 0


class TensorShape:
    """A static shape, whose rank or single dimensions may be unknown."""

    __slots__ = ("_dims",)

    def __init__(self, dims: Any) -> None:
        self._dims: Shape = as_shape(dims)

    @property
    def rank(self) -> int | None:
        """The number of dimensions, or None if unknown."""
        return None if self._dims is None else len(self._dims)

    ndims = rank

    @property
    def dims(self) -> list[Dimension] | None:
        """The dimensions, or None if the rank is unknown."""
        return None if self._dims is None else list(self)

    def as_list(self) -> list[int | None]:
        """The dimensions as integers and None. Raises ValueError if the rank is unknown."""
        if self._dims is None:
            raise ValueError("the rank of this shape is unknown, so it has no list of dimensions")
        return list(self._dims)

    def is_fully_defined(self) -> bool:
        """Whether the rank and every dimension are known."""
        return self._dims is not None and None not in self._dims

    def num_elements(self) -> int | None:
        """The product of the dimensions, or None if any is unknown."""
        return math.prod(map(int, self)) if self.is_fully_defined() else None

    def is_compatible_with(self, other: Any) -> bool:
        """Whether some tensor could have both shapes."""
        return compatible(self._dims, as_shape(other))

    def assert_is_compatible_with(self, other: Any) -> None:
        """Raise ValueError unless some tensor could have both shapes."""
        self.merge_with(other)

    def assert_has_rank(self, rank: int) -> None:
        """Raise ValueError if the rank is known to be another."""
        self.with_rank(rank)

    def assert_same_rank(self, other: Any) -> None:
        """Raise ValueError if both ranks are known, and differ."""
        if (dims := as_shape(other)) is not None:
            self.assert_has_rank(len(dims))

    def assert_is_fully_defined(self) -> None:
        """Raise ValueError unless the rank and every dimension are known."""
        if not self.is_fully_defined():
            raise ValueError(f"shape {self} is not fully defined")

    def most_specific_compatible_shape(self, other: Any) -> "TensorShape":
        """What both shapes agree on."""
        return TensorShape(common_shape(self._dims, as_shape(other)))

    def as_proto(self) -> TensorShapeProto:
        """This shape, with the fields of TensorFlow's proto."""
        return TensorShapeProto(self._dims)

    def merge_with(self, other: Any) -> "TensorShape":
        """Combine what both shapes know. Raises ValueError if they disagree."""
        return TensorShape(merge_shapes(self._dims, as_shape(other)))

    def with_rank(self, rank: int) -> "TensorShape":
        """This shape, known to have `rank`. Raises ValueError if it has another."""
        return self.merge_with([None] * rank)

    def with_rank_at_least(self, rank: int) -> "TensorShape":
        """This shape. Raises ValueError if its rank is known to be lower."""
        if self._dims is not None and len(self._dims) < rank:
            raise ValueError(f"shape {self} must have rank {rank} or more")
        return self

    def with_rank_at_most(self, rank: int) -> "TensorShape":
        """This shape. Raises ValueError if its rank is known to be higher."""
        if self._dims is not None and len(self._dims) > rank:
            raise ValueError(f"shape {self} must have rank {rank} or less")
        return self

    def concatenate(self, other: Any) -> "TensorShape":
        """These dimensions followed by those of `other`."""
        dims = as_shape(other)
        return TensorShape(None if self._dims is None or dims is None else self._dims + dims)

    __add__ = concatenate

    def __radd__(self, other: Any) -> "TensorShape":
        return TensorShape(other).concatenate(self)

    @overload
    def __getitem__(self, key: int) -> Dimension: ...
    @overload
    def __getitem__(self, key: slice) -> "TensorShape": ...
    def __getitem__(self, key: int | slice) -> "Dimension | TensorShape":
        dims = self._dims
        if dims is None and isinstance(key, slice) and _bounded(key):
            dims = (None,) * key.stop
        found = None if dims is None else dims[key]
        return TensorShape(found) if isinstance(key, slice) else Dimension(found)

    def __len__(self) -> int:
        return len(self.as_list())

    def __iter__(self) -> Iterator[Dimension]:
        return map(Dimension, self.as_list())

    def __bool__(self) -> bool:
        return self._dims is not None

    def __eq__(self, other: object) -> bool:
        try:
            return self._dims == as_shape(other)
        except (TypeError, ValueError):
            return False

    def __hash__(self) -> int:
        return hash(self._dims)

    def __repr__(self) -> str:
        return f"TensorShape({self.dims})"

    def __str__(self) -> str:
        if self._dims is None:
            return "<unknown>"
        return f"({', '.join(map(str, self))}{',' if len(self._dims) == 1 else ''})"

"""Shapes in descriptions and measurements, with the field names of TensorFlow's proto."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self


class Dim(NamedTuple):
    """One dimension. `size` is -1 if it is unknown."""

    size: int


class TensorShapeProto(tuple[int, ...]):
    """A tuple of sizes, with -1 for an unknown one. Made from None, it has `unknown_rank`."""

    unknown_rank = False

    def __new__(cls, sizes: Iterable[int | None] | None) -> Self:
        known = () if sizes is None else sizes
        shape = super().__new__(cls, [-1 if size is None else size for size in known])
        if sizes is None:
            shape.unknown_rank = True
        return shape

    @property
    def dim(self) -> list[Dim]:
        """The dimensions; none if the rank is unknown."""
        return [] if self.unknown_rank else list(map(Dim, self))

    # These keep a shape of unknown rank from passing for a scalar's.

    def __iter__(self) -> Iterator[int]:
        if self.unknown_rank:
            raise ValueError("this shape has unknown_rank, so it has no list of dimensions")
        return super().__iter__()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, tuple):
            return NotImplemented
        return self.unknown_rank == getattr(other, "unknown_rank", False) and super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return super().__hash__()

    def __repr__(self) -> str:
        return "<unknown>" if self.unknown_rank else super().__repr__()

"""Nested lists, tuples, named tuples and dicts, as in `tf.nest`. Anything else is a leaf."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from graphspan._absent import explainer
from graphspan.graph import nest
from graphspan.graph.nest import flatten

__all__ = ["assert_same_structure", "flatten", "is_nested", "map_structure", "pack_sequence_as"]


def is_nested(seq: Any) -> bool:
    """Whether it is a structure, and not a leaf."""
    return isinstance(seq, list | tuple | Mapping)


def assert_same_structure(nest1: Any, nest2: Any) -> None:
    """Raise ValueError unless both nest alike. A list and a tuple count as the same."""
    if not nest.same_structure(nest1, nest2):
        raise ValueError(f"the structures differ: {nest1!r} and {nest2!r}")


def pack_sequence_as(structure: Any, flat_sequence: Sequence[Any]) -> Any:
    """`structure`, with these leaves in the order of `flatten`."""
    if len(flat_sequence) != (count := len(flatten(structure))):
        raise ValueError(f"the structure has {count} leaves; got {len(flat_sequence)} values")
    return nest.pack_as(structure, flat_sequence)


def map_structure(func: Callable[..., Any], *structure: Any) -> Any:
    """The structure that they all have, with `func` of their matching leaves."""
    if not structure:
        raise ValueError("map_structure needs at least one structure")
    for other in structure[1:]:
        assert_same_structure(structure[0], other)
    return nest.pack_as(structure[0], list(map(func, *map(flatten, structure))))


if not TYPE_CHECKING:
    __getattr__ = explainer(__name__)

"""Nested lists, tuples, named tuples and dicts, with anything else as a leaf."""

import collections
from collections.abc import Callable, Iterable, Mapping
from typing import Any


def map_structure(function: Callable[[Any], Any], structure: Any) -> Any:
    """Return the same structure, with `function` applied to each leaf in `flatten`'s order."""
    if isinstance(structure, list | tuple):
        items = [map_structure(function, item) for item in structure]
        kind: Any = type(structure)
        return kind(*items) if hasattr(structure, "_fields") else kind(items)
    if isinstance(structure, Mapping):
        mapped = {key: map_structure(function, structure[key]) for key in ordered_keys(structure)}
        pairs = [(key, mapped[key]) for key in structure]
        if isinstance(structure, collections.defaultdict):
            return collections.defaultdict(structure.default_factory, pairs)
        return type(structure)(pairs) if isinstance(structure, dict) else dict(pairs)
    return function(structure)


def flatten(structure: Any) -> list[Any]:
    """Return the leaves, depth first, and those of a dict in the order of its sorted keys."""
    leaves: list[Any] = []
    try:
        map_structure(leaves.append, structure)
    except RecursionError:
        raise ValueError(
            "this structure contains itself, or nests deeper than Python's recursion limit allows"
        ) from None
    return leaves


def pack_as(structure: Any, leaves: Iterable[Any]) -> Any:
    """Return `structure` with these leaves in place of its own."""
    remaining = iter(leaves)
    return map_structure(lambda _: next(remaining), structure)


def same_structure(a: Any, b: Any) -> bool:
    """Whether both nest alike. A list and a tuple count as the same."""
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(same_structure, a, b))
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        return a.keys() == b.keys() and all(same_structure(a[key], b[key]) for key in a)
    return not any(isinstance(item, list | tuple | Mapping) for item in (a, b))


def ordered_keys(mapping: Mapping[Any, Any]) -> list[Any]:
    """The keys in the order in which a dict is walked: sorted, if they can be."""
    try:
        return sorted(mapping)
    except TypeError:
        return list(mapping)

"""Noticing what a function does on the client, which the replay of its trace would not repeat."""

import contextlib
import functools
import inspect
import random
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from graphspan.graph import nest
from graphspan.numpy.deferred.traces import NeedsValues


@contextlib.contextmanager
def unchanged(containers: Any) -> Iterator[None]:
    """Raises NeedsValues if the block changes what these nested lists and dicts hold."""
    before = nest.map_structure(lambda leaf: leaf, containers)
    yield
    if not _holds_the_same(before, containers):
        raise NeedsValues


def _holds_the_same(a: Any, b: Any) -> bool:
    if isinstance(a, Mapping) and type(a) is type(b):
        return [*a] == [*b] and all(map(_holds_the_same, a.values(), b.values()))
    if isinstance(a, list | tuple) and type(a) is type(b):
        return len(a) == len(b) and all(map(_holds_the_same, a, b))
    return a is b


@contextlib.contextmanager
def without_draws(function: Any, arguments: Iterable[Any]) -> Iterator[None]:
    """Raises NeedsValues, and undoes the draws, if the block uses a generator on the client.

    A trace would hold those numbers as constants. It watches the global generators of NumPy and
    Python, and those that the function has as arguments or variables, or as attributes of these.
    """
    reached = [np.random.mtrand._rand, random.random.__self__]  # type: ignore[attr-defined]
    for value in (*arguments, *_variables(function)):
        reached.append(value)
        if not inspect.ismodule(value) and not inspect.isclass(value):
            reached += getattr(value, "__dict__", {}).values()
    sources = [own for own in reached if type(own) in _KINDS]
    before = [_state(source) for source in sources]
    try:
        yield
    except NeedsValues:
        is_replayable = False
    else:
        is_replayable = True
    for source, state in zip(sources, before, strict=True):
        if not all(map(np.array_equal, nest.flatten(_state(source)), nest.flatten(state))):
            is_replayable = False
            _restore(source, state)
    if not is_replayable:
        raise NeedsValues


_KINDS = np.random.Generator, np.random.RandomState, random.Random


def _variables(function: Any) -> list[Any]:
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return [*function.args, *function.keywords.values(), *_variables(function.func)]
    found = [function, getattr(function, "__self__", None)]
    found += [*getattr(function, "__globals__", {}).values()]
    found += getattr(function, "__defaults__", None) or ()
    for cell in getattr(function, "__closure__", None) or ():
        with contextlib.suppress(ValueError):  # It has no value yet.
            found.append(cell.cell_contents)
    return found


def _state(source: Any) -> Any:
    if type(source) is np.random.Generator:
        return source.bit_generator.state
    return source.getstate() if type(source) is random.Random else source.get_state(legacy=False)


def _restore(source: Any, state: Any) -> None:
    if type(source) is np.random.Generator:
        source.bit_generator.state = state
    elif type(source) is random.Random:
        source.setstate(state)
    else:
        source.set_state(state)

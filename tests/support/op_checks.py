"""Running one expression under each level of static shape knowledge, and comparing the results."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pytest

import graphspan as gs

FLOATS = [np.float16, np.float32, np.float64]
SIGNED = [np.int8, np.int32, np.int64]
NUMBERS = [*FLOATS, *SIGNED, np.uint8]

# What a placeholder is told of the shape of the array that will feed it.
KNOWLEDGE = {
    "static": lambda shape: shape,
    "rank": lambda shape: [None] * len(shape),
    "nothing": lambda shape: None,
}

_TOLERANCE = {"float16": 1e-2, "float32": 1e-5, "float64": 1e-12}
_TOLERANCE |= {"complex64": 1e-5, "complex128": 1e-12}


def sample(*shape, dtype=np.float64, low=-2.0, high=2.0, seed=0):
    """Distinct values in random order, which keep away from 0 and from those of other seeds."""
    rng = np.random.default_rng([seed, *shape])
    size = int(np.prod(shape))
    positions = (rng.permutation(size) + rng.uniform(0.1, 0.4, size)) / max(size, 1)
    return (low + (high - low) * positions).reshape(shape).astype(dtype)


def complex_sample(*shape, dtype=np.complex128, seed=0):
    return np.asarray(sample(*shape, seed=seed) + 1j * sample(*shape, seed=seed + 100), dtype)


def ints(value, dtype=np.int32):
    return np.array(value, dtype)


def texts(value):
    return np.array(value, object)


@contextlib.contextmanager
def fed(arrays, knowledge="static"):
    """Yield a placeholder in a new graph for each array, and the feed dict for them."""
    with gs.Graph().as_default():
        feeds = {}
        for array in arrays:
            dtype = gs.string if array.dtype == object else array.dtype
            feeds[gs.placeholder(dtype, KNOWLEDGE[knowledge](array.shape))] = array
        yield list(feeds), feeds


def run(fetches, feeds=None):
    with gs.Session() as session:
        return session.run(fetches, feeds)


def evaluate(build, *arrays, knowledge="static"):
    with fed(arrays, knowledge) as (inputs, feeds):
        return run(build(*inputs), feeds)


def as_list(value):
    return list(value) if isinstance(value, list | tuple) else [value]


def assert_same(actual, expected):
    """Compare shape, dtype and values; floats to the precision of their dtype."""
    actual, expected = (texts(v) if type(v) is bytes else np.asarray(v) for v in (actual, expected))
    if (tolerance := _TOLERANCE.get(expected.dtype.name)) is None:
        np.testing.assert_array_equal(actual, expected, strict=True)
    else:
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)


def check(build, expected, *arrays, knowledge=tuple(KNOWLEDGE), inferred=True):
    """Check values, dtypes and static shapes. If `inferred`, static inputs give a full shape."""
    with np.errstate(all="ignore"):
        wanted = as_list(expected(*arrays) if callable(expected) else expected)
    for level in knowledge:
        with fed(arrays, level) as (inputs, feeds):
            outputs = as_list(build(*inputs))
            for output, actual, want in zip(outputs, run(outputs, feeds), wanted, strict=True):
                assert_same(actual, want)
                assert np.dtype(output.dtype.as_numpy_dtype) == np.asarray(want).dtype
                assert output.shape.is_compatible_with(np.shape(want))
                assert output.shape.is_fully_defined() or level != "static" or not inferred


def check_rejected(build, *arrays, match, early=True):
    """The step fails, and if `early`, so does building when the static shapes show the fault."""
    if early:
        with fed(arrays) as (inputs, _), pytest.raises(ValueError, match=match):
            build(*inputs)
    with fed(arrays, "nothing") as (inputs, feeds):
        fetches = build(*inputs)
        with pytest.raises(gs.errors.InvalidArgumentError, match=match):
            run(fetches, feeds)


class Case(NamedTuple):
    """An expression, and the arrays to try it on."""

    build: Callable[..., Any]
    arrays: tuple[np.ndarray, ...]
    knowledge: tuple[str, ...] = tuple(KNOWLEDGE)

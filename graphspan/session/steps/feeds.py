"""Checking and converting fed values."""

import numbers
from collections.abc import Iterator, Mapping
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from graphspan._bfloat16 import kind_of
from graphspan.graph import hooks
from graphspan.graph.indexed_slices import IndexedSlices
from graphspan.graph.inference import infer_outputs
from graphspan.graph.tensor import Tensor, TensorLike
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import compatible, format_shape
from graphspan.graph.types.values import from_torch, string_array
from graphspan.graph.user_code import warn
from graphspan.session.steps.blame import created_at

_SINGLE_KEYS = frozenset({Tensor, str})


def flat_feeds(feed_dict: Mapping[Any, Any]) -> Iterator[tuple[Any, Any]]:
    """Yield each key and value. A tuple of keys takes a sequence with a value for each."""
    for key, value in feed_dict.items():
        if isinstance(key, IndexedSlices):
            parts = tuple(key._components())
            if not isinstance(value, tuple | list):
                raise TypeError(f"{key!r} must be fed an IndexedSlicesValue; got {value!r}")
            yield from flat_feeds({parts: value[: len(parts)]})
        elif not isinstance(key, tuple):
            yield key, value
        elif len(key) != len(value):
            raise ValueError(f"the feed key {key} needs {len(key)} values; got {len(value)}")
        else:
            yield from flat_feeds(dict(zip(key, value, strict=True)))


def feeds_of(feed_dict: Mapping[Any, Any] | None) -> Mapping[Any, Any]:
    """A `feed_dict` in which each key stands for one tensor."""
    if feed_dict is None:
        return {}
    if type(feed_dict) is dict and _SINGLE_KEYS.issuperset(map(type, feed_dict)):
        return feed_dict
    if not isinstance(feed_dict, Mapping):
        raise TypeError(f"feed_dict must be a Mapping; got {feed_dict!r}")
    return dict(flat_feeds(feed_dict))


def feed_array(tensor: Tensor, value: Any) -> NDArray[Any]:
    """Return `value` in the tensor's dtype, without a copy if it has that already."""
    dtype, shape, known = tensor._spec
    array: NDArray[Any] = value
    if type(value) is not np.ndarray or value.dtype != dtype.numpy or dtype is dtypes.string:
        array = _convert(tensor, value)
    if array.shape != shape and not compatible(array.shape, shape):
        raise ValueError(
            f"Cannot feed value of shape {array.shape} for {tensor.name!r}, "
            f"which has shape {format_shape(shape)}.\n{created_at(tensor.op)}"
        )
    if known is not None and not np.array_equal(array, known) and (shaped := _shaped_by(tensor)):
        # Kernels follow the fed value, and TensorFlow allows most such feeds.
        warn(
            f"{tensor.name!r} is fed another value, but the static shape of {shaped!r} was "
            "worked out from it, and sizes and gradients built on that shape keep the old one. "
            f"Use a placeholder.\n{created_at(tensor.op)}",
            RuntimeWarning,
        )
    return array


def _shaped_by(tensor: Tensor) -> str | None:
    """The name of a tensor whose static shape came from the value of this one."""
    unknown = {tensor}
    pending = [tensor]
    while pending:
        for node in pending.pop().consumers():
            specs = [t.spec._replace(value=None) if t in unknown else t.spec for t in node.inputs]
            inferred = infer_outputs(node._op, specs)
            known = infer_outputs(node._op, [t.spec for t in node.inputs])
            for output, without, with_value in zip(node.outputs, inferred, known, strict=True):
                if without.shape != with_value.shape:
                    return output.name
                if with_value.value is not None and output not in unknown:
                    unknown.add(output)
                    pending.append(output)
    return None


def _convert(tensor: Tensor, value: Any) -> NDArray[Any]:
    try:
        if isinstance(value, TensorLike) or value is None:
            raise TypeError("a feed is a number, a string, a list or an array")
        if tensor.dtype is dtypes.string:
            return string_array(value)
        if isinstance(value, hooks.RemoteArray):  # It stays one, unless it is a scalar.
            return cast(NDArray[Any], hooks.arrays["feed"](value, tensor.dtype.numpy))
        given = np.asarray(value := from_torch(value))
        if given.dtype.hasobject and all(isinstance(item, numbers.Real) for item in given.flat):
            given = given.astype(np.float64)
        if kind_of(given.dtype) not in ("biufc" if tensor.dtype.is_complex else "biuf"):
            raise ValueError(f"it holds {given.dtype} values")
        with np.errstate(all="ignore"):
            array = np.asarray(value, tensor.dtype.numpy)
    except (TypeError, ValueError, OverflowError) as error:
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(
            f"Cannot feed this {type(value).__name__} for {tensor.name!r}, which is "
            f"{tensor.dtype.name}: {error}\n{created_at(tensor.op)}"
        ) from None
    if (
        tensor.dtype.is_integer
        and not np.can_cast(given.dtype, array.dtype)
        and (array != given).any()
    ):
        # TensorFlow converts these too, so a ported program must keep running.
        warn(
            f"the {given.dtype} values fed for {tensor.name!r} changed when they were converted "
            f"to {tensor.dtype.name}\n{created_at(tensor.op)}",
            RuntimeWarning,
        )
    return array

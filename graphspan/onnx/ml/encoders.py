"""Ops that look each element up in a list of categories."""

import numpy as np

from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.onnx.converting import Call, converts
from graphspan.onnx.ml.operands import DOMAIN, Array, array, required
from graphspan.ops.array.casting import cast
from graphspan.ops.base.core import constant, emit
from graphspan.ops.control.checks import Assert
from graphspan.ops.indexing.gathering import gather
from graphspan.ops.indexing.searching import SearchSorted
from graphspan.ops.math.elementwise.logic import equal, is_nan
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.math.ranges import one_hot
from graphspan.ops.math.reductions import reduce_all

_KINDS = "strings", "int64s", "floats", "tensor"
_DEFAULTS = {"O": "default_string", "i": "default_int64", "f": "default_float"}


def position_in(keys: Array, x: Tensor, last: bool = False) -> Tensor:
    """Where each element is in `keys`, or -1. A repeated key has its first place, or its `last`."""
    if (wanted := dtypes.as_dtype(keys.dtype)) is not x.dtype:
        raise ValueError(f"its categories are {wanted.name}, but its input is {x.dtype.name}")
    distinct, places = np.unique(keys[::-1] if last else keys, return_index=True)
    places = len(keys) - 1 - places if last else places
    # What is beyond all the other keys can be only the last one.
    nearest = emit(SearchSorted(), constant(distinct[:-1]), x)
    is_there = equal(gather(constant(distinct), nearest), x)
    return where_v2(is_there, gather(constant(places), nearest), -1)


def _picked(values: Array, default: Array, positions: Tensor) -> Tensor:
    return gather(constant(np.concatenate([default.astype(values.dtype), values])), positions + 1)


def _default(call: Call, values: Array) -> Array:
    default = array(call, "default_tensor", _DEFAULTS[values.dtype.kind])
    if default.size != 1 or default.dtype.kind != values.dtype.kind:
        raise ValueError("its default must be one element of the same type as its values")
    return default


def _check_pairs(keys: Array, values: Array) -> None:
    if keys.size != values.size:
        raise ValueError(f"it has {keys.size} keys but {values.size} values")


def _other_way(call: Call, x: Tensor, strings: Array, numbers: Array) -> Tensor:
    """Strings become their numbers, and numbers their strings."""
    _check_pairs(strings, numbers)
    keys, values = (strings, numbers) if x.dtype is dtypes.string else (numbers, strings)
    return _picked(values, _default(call, values), position_in(keys, x, last=True))


@converts(f"{DOMAIN}.CategoryMapper")
def _map_categories(call: Call, x: Tensor) -> Tensor:
    return _other_way(call, x, required(call, "cats_strings"), required(call, "cats_int64s"))


@converts(f"{DOMAIN}.LabelEncoder")
def _encode_labels(call: Call, x: Tensor) -> Tensor:
    if call.version == 1:
        classes = required(call, "classes_strings")
        return _other_way(call, x, classes, np.arange(classes.size))
    keys = required(call, *(f"keys_{kind}" for kind in _KINDS))
    values = required(call, *(f"values_{kind}" for kind in _KINDS))
    _check_pairs(keys, values)
    positions = position_in(keys, x)
    if call.version >= 4 and x.dtype.is_floating and np.isnan(keys).any():
        positions = where_v2(is_nan(x), constant(np.isnan(keys).argmax()), positions)
    return _picked(values, _default(call, values), positions)


@converts(f"{DOMAIN}.OneHotEncoder")
def _encode_one_hot(call: Call, x: Tensor) -> Tensor:
    categories = required(call, "cats_strings", "cats_int64s")
    x = x if x.dtype is dtypes.string else cast(x, dtypes.int64)
    positions = position_in(categories, x, last=True)
    checks = []
    if not call["zeros"]:
        unknown = x[positions < 0]
        checks.append(Assert(reduce_all(positions >= 0), ["unknown categories:", unknown]))
    with x.graph.control_dependencies(checks):
        return one_hot(positions, categories.size)

"""Taking the features of serialized `Example` and `SequenceExample` messages as arrays."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from graphspan.graph.types.dtypes import DType
from graphspan.graph.types.spec import format_shape
from graphspan.tensorflow import schemas

# The values of one feature in each example or step, or None where it is missing.
Rows = Sequence[Sequence[Any] | None]

_LISTS = {"string": "bytes_list", "float32": "float_list", "int64": "int64_list"}


def parse(kind: str, serialized: bytes) -> Any:
    """The message of this name. Raises ValueError."""
    try:
        return getattr(schemas, kind).FromString(serialized)
    except DecodeError:
        size, start = len(serialized), serialized[:20]
        raise ValueError(f"these {size} bytes are not a serialized {kind}: {start!r}") from None


def values_of(feature: Any, key: str, dtype: DType) -> Sequence[Any] | None:
    """The list in a `Feature`, or None if it has none. Raises ValueError for another type."""
    if feature is None or (kind := feature.WhichOneof("kind")) is None:
        return None
    if kind != _LISTS[dtype.name]:
        stored = next(name for name, own in _LISTS.items() if own == kind)
        raise ValueError(f"the feature {key!r} is stored as {stored}, not as {dtype.name}")
    values: Sequence[Any] = getattr(feature, kind).value[:]
    return values


def _wrong_count(key: str, row: Sequence[Any], index: int, wanted: str) -> ValueError:
    return ValueError(f"the feature {key!r} has {len(row)} values at index {index}, not {wanted}")


def fixed(
    rows: Rows, key: str, dtype: DType, shape: tuple[int, ...], default: NDArray[Any] | None
) -> NDArray[Any]:
    """`[len(rows), *shape]`. Raises ValueError."""
    size = math.prod(shape)
    filled = []
    for index, row in enumerate(rows):
        if row is None:
            if default is None:
                raise ValueError(
                    f"the feature {key!r} is required, and is missing at index {index}; "
                    "check its key, or give it a default_value"
                )
            row = default.reshape(-1).tolist()
        if len(row) != size:
            raise _wrong_count(key, row, index, f"the {size} of its shape {format_shape(shape)}")
        filled.append(row)
    return np.array(filled, dtype.numpy).reshape(len(rows), *shape)


def padded(
    rows: Rows, key: str, dtype: DType, shape: tuple[int, ...], padding: NDArray[Any]
) -> NDArray[Any]:
    """`[len(rows), longest, *shape]`. Raises ValueError."""
    size, longest = math.prod(shape), max((len(row or ()) for row in rows), default=0)
    result = np.empty((len(rows), longest), dtype.numpy)
    result[...] = padding.reshape(())
    for index, row in enumerate(rows):
        if row:
            if len(row) % size:
                raise _wrong_count(key, row, index, f"a multiple of {size}")
            result[index, : len(row)] = np.array(row, dtype.numpy)
    return result.reshape(len(rows), longest // size, *shape)


def sparse(rows: Rows, dtype: DType) -> list[NDArray[Any]]:
    """The indices, values and dense shape of a matrix with these rows."""
    lengths = np.array([len(row or ()) for row in rows], np.int64)
    values = np.array([value for row in rows for value in row or ()], dtype.numpy)
    columns = np.arange(values.size) - np.repeat(lengths.cumsum() - lengths, lengths)
    indices = np.stack([np.repeat(np.arange(len(rows)), lengths), columns], 1)
    return [indices, values, np.array([len(rows), lengths.max(initial=0)], np.int64)]

"""Checking that arrays can be fed to a model, and making feeds of them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphspan._bfloat16 import kind_of
from graphspan.cli.models.signature import Model, Port
from graphspan.cli.output import warn
from graphspan.graph.op import Array
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import format_shape

_CHUNK_ITEMS = 1 << 20


def as_meant(port: Port, array: Array) -> Array:
    """The array of a file, which for bfloat16 can say only that each element has two bytes."""
    is_bfloat16 = port.tensor.dtype is dtypes.bfloat16 and array.dtype == "V2"
    return array.view(dtypes.bfloat16.numpy) if is_bfloat16 else array


def check_dtype(model: Model, port: Port, array: Array) -> None:
    """Raise ValueError unless the cast keeps every value, apart from the rounding of floats."""
    wanted = port.tensor.dtype
    problem = f"the input {port.name!r} is {array.dtype.name}, but must be {wanted.name}"
    kinds = "SU" if wanted is dtypes.string else "biuf" if wanted.is_floating else "biu"
    if kind_of(array.dtype) not in kinds:
        raise model.mismatch(f"{problem}; convert it, and save it again")
    # NumPy calls int64 to float64 safe, though it rounds.
    rounds = wanted.is_floating and array.dtype.kind in "iu" and array.itemsize == 8
    if wanted is dtypes.string or (np.can_cast(array.dtype, wanted.numpy) and not rounds):
        return
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    chunk: Any
    for chunk in np.nditer(array, flags, buffersize=_CHUNK_ITEMS):
        with np.errstate(all="ignore"):
            cast = chunk.astype(wanted.numpy)
            if chunk.dtype.kind == "f":
                lost = np.isinf(cast) & np.isfinite(chunk)
            else:
                lost = (cast != chunk) | (cast.astype(chunk.dtype) != chunk)
        if lost.any():
            raise model.mismatch(f"{problem}, which cannot hold its value {chunk[lost][0]}")


def check_shapes(model: Model, shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Raise ValueError unless one step can have these shapes.

    Two lengths for one symbol only get a warning, since exporters reuse symbols carelessly.
    """
    bound: dict[str, tuple[int, str]] = {}
    for name, shape in shapes.items():
        port = model.inputs[name]
        if not port.fits(shape):
            raise model.mismatch(
                f"the input {name!r} has the shape {format_shape(shape)}, but must have "
                f"{format_shape(port.dims)}{_shape_hint(port, shape)}"
            )
        for dim, length in zip(port.dims or (), shape, strict=False):
            if (
                isinstance(dim, str)
                and (first := bound.setdefault(dim, (length, name)))[0] != length
            ):
                warn(
                    f"the dimension {dim!r} is {first[0]} in {first[1]!r} but {length} in {name!r}"
                )


def _shape_hint(port: Port, shape: tuple[int, ...]) -> str:
    if port.fits((1, *shape)):
        return "; add a first axis, as x[None] does"
    if port.dims and shape and isinstance(rows := port.dims[0], int):
        return f"; pass --batch-size {rows}" if rows and port.fits((rows, *shape[1:])) else ""
    return ""


def feeds_for(model: Model, arrays: Mapping[str, Array]) -> dict[Tensor, Array]:
    """A `feed_dict` of checked arrays, each in its input's dtype, C order and aligned."""
    feeds = {}
    for name, array in arrays.items():
        tensor = model.inputs[name].tensor
        numeric = tensor.dtype is not dtypes.string
        feeds[tensor] = np.require(array, tensor.dtype.numpy, ["C", "A"]) if numeric else array
    return feeds

"""`--shape`: inputs for a model when there is no data."""

import re
from collections.abc import Mapping

import numpy as np

from graphspan.cli.models.batches import batch_symbol
from graphspan.cli.models.signature import Dim, Model, Port
from graphspan.cli.output import warn
from graphspan.graph.op import ASSUMED_DIMENSION, Array
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import format_shape


def fill_in(
    model: Model,
    given: Mapping[str, Array],
    arguments: list[str],
    batch_size: int | None,
    *,
    with_values: bool,
) -> dict[str, Array]:
    """`given`, and an array for every other input. Without values, those take no memory."""
    asked, lengths = _parse(model, given, arguments)
    known = {**asked, **{name: array.shape for name, array in given.items()}}
    for name, dims in known.items():
        for symbol, length in zip(model.declared[name].dims or (), dims, strict=False):
            if isinstance(symbol, str) and isinstance(length, int):
                lengths.setdefault(symbol, length)
    batch = batch_symbol(model)
    if batch and batch_size:
        lengths.setdefault(batch, batch_size)
    arrays = dict(given)
    for name, port in model.inputs.items():
        if name not in given:
            shape = _shape(model, port, asked.get(name), lengths, batch, batch_size)
            arrays[name] = _values(port, shape, with_values)
    return {name: arrays[name] for name in model.inputs}


def _parse(
    model: Model, given: Mapping[str, Array], arguments: list[str]
) -> tuple[dict[str, tuple[Dim, ...]], dict[str, int]]:
    """The shapes that are asked for by input, and the lengths by symbol."""
    symbols = {d for port in model.declared.values() for d in port.dims or () if isinstance(d, str)}
    asked: dict[str, tuple[Dim, ...]] = {}
    lengths: dict[str, int] = {}
    for argument in arguments:
        name, _, text = argument.rpartition("=")
        dims = _dims(model, argument, text, symbols)
        if name in asked or name in lengths or name in given:
            raise ValueError(f"{name!r} is given twice, the second time by --shape {argument}")
        if not name or name in model.declared:
            asked[name] = dims
        elif name not in symbols:
            raise model.mismatch(
                f"--shape {argument}: the model has no input or dimension {name!r}"
            )
        elif len(dims) == 1 and isinstance(dims[0], int):
            lengths[name] = dims[0]
        else:
            raise ValueError(f"--shape {argument}: a dimension takes one length, as in {name}=8")
    if (common := asked.pop("", None)) is not None:
        rest = [port for name, port in model.declared.items() if name not in {*asked, *given}]
        alike = [port for port in rest if port.dims is None or len(port.dims) == len(common)]
        if not alike:
            raise model.mismatch(
                f"no input is left that could have the shape {format_shape(common)}"
            )
        # Beside an input with open dimensions, one whose shape is fixed cannot be meant.
        opened = [port for port in alike if not port.tensor.shape.is_fully_defined()]
        asked |= {port.name: common for port in opened or alike}
    return asked, lengths


def _dims(model: Model, argument: str, text: str, symbols: set[str]) -> tuple[Dim, ...]:
    text = text.strip().strip("[]()").strip().removesuffix(",")
    dims: list[Dim] = []
    for part in (part.strip() for part in text.split(",") if text):
        for word in [part] if part in symbols else re.split(r"\s*[xX]\s*|\s+", part):
            if word.isdecimal():
                dims.append(int(word))
            elif word in symbols or word in ("?", "-1"):
                dims.append(word if word in symbols else None)
            else:
                raise model.mismatch(
                    f"cannot read --shape {argument}; write INPUT=8,128 or DIMENSION=8"
                )
    return tuple(dims)


def _shape(
    model: Model,
    port: Port,
    asked: tuple[Dim, ...] | None,
    lengths: Mapping[str, int],
    batch: str | None,
    batch_size: int | None,
) -> tuple[int, ...]:
    dims = port.dims if asked is None else asked
    if dims is None:
        raise model.mismatch(f"the input {port.name!r} has no rank; add --shape {port.name}=8,128")
    if port.dims is not None and len(dims) == len(port.dims):
        dims = tuple(own if dim is None else dim for dim, own in zip(dims, port.dims, strict=True))
    shape: list[int] = []
    assumed = False
    for axis, dim in enumerate(dims):
        length = lengths.get(dim) if isinstance(dim, str) else dim
        if length is None:
            is_batch = dim == batch if dim else axis == 0
            length = (batch_size or 1) if is_batch else ASSUMED_DIMENSION
            assumed |= not (is_batch and batch_size)
        shape.append(length)
    if assumed:
        warn(
            f"assuming the shape {format_shape(shape)} for {port.name!r}, which is {port}; "
            "--shape sets it"
        )
    return tuple(shape)


def _values(port: Port, shape: tuple[int, ...], with_values: bool) -> Array:
    dtype = port.tensor.dtype
    if with_values and dtype.is_floating:
        return np.asarray(np.random.default_rng(0).random(shape, np.float32), dtype.numpy)
    # One is a valid token, index, length, divisor and mask.
    return np.broadcast_to(np.array("1" if dtype is dtypes.string else dtype.numpy.type(1)), shape)

"""`--batch-size`: which axes are the batch, and the inputs of each step."""

from collections.abc import Iterator, Mapping

import numpy as np

from graphspan._wording import quoted
from graphspan.cli.models.feeding import check_shapes
from graphspan.cli.models.signature import Model, Port
from graphspan.cli.output import warn
from graphspan.graph.op import Array
from graphspan.graph.types.spec import format_shape


def batch_symbol(model: Model) -> str | None:
    """The symbol with "batch" in it, or else that of the first input's first open axis 0."""
    ports = model.inputs.values()
    symbols = [dim for port in ports for dim in port.dims or () if isinstance(dim, str)]
    leading = [port.dims[0] for port in ports if port.dims and not isinstance(port.dims[0], int)]
    named = [symbol for symbol in symbols if "batch" in symbol.lower()]
    return next(iter(named or leading), None)


class Batches:
    """The inputs of each step. Raises ValueError if they do not fit the model.

    size: the rows of a step; None gives one step everything.
    chosen: the inputs to cut, if they are not to be told from the model.
    """

    def __init__(
        self, model: Model, arrays: Mapping[str, Array], size: int | None, chosen: list[str] | None
    ) -> None:
        self._model, self._arrays = model, arrays
        self._symbol = batch_symbol(model)
        if chosen and size is None:
            raise ValueError("--batched needs --batch-size")
        self._axes = {} if size is None else self._find_axes(size, chosen)
        self.rows = self._count_rows()
        self._size = size or 1
        # A model that takes only whole batches gets its last one filled up.
        self._fixed = any(
            isinstance((model.inputs[name].dims or (None,))[0], int) and axis == 0
            for name, axis in self._axes.items()
        )
        shapes = {name: array.shape for name, array in self.first().items()}
        # A wrong shape is reported as the user knows it, and not as that of a batch.
        wrong = {n: arrays[n].shape for n in shapes if not model.inputs[n].fits(shapes[n])}
        check_shapes(model, wrong)
        check_shapes(model, shapes)
        if size is not None and not self._axes and not self._fits_one_batch(size):
            warn("--batch-size has no effect: no input of the model has a batch axis")

    def _fits_one_batch(self, size: int) -> bool:
        return any(array.shape[:1] == (size,) for array in self._arrays.values())

    def _find_axes(self, size: int, chosen: list[str] | None) -> dict[str, int]:
        model, arrays = self._model, self._arrays
        ignored = model.declared.keys() - model.inputs.keys()
        names = [name for name in chosen if name not in ignored] if chosen else list(arrays)
        if chosen and (unknown := [n for n in names if n not in arrays or not arrays[n].ndim]):
            raise model.mismatch(f"--batched: the model has no input {quoted(unknown)} with axes")
        axes = {}
        for name in names:
            dims, shape = model.inputs[name].dims, arrays[name].shape
            if not shape or (dims is not None and len(dims) != len(shape)):
                continue
            first = dims[0] if dims else None
            if dims and self._symbol and self._symbol in dims:
                axes[name] = dims.index(self._symbol)
            elif chosen or first is None or first == size != shape[0]:
                axes[name] = 0
            elif isinstance(first, str):
                warn(
                    f"every batch gets all of {name!r}, whose first dimension {first!r} is not "
                    "the batch's; --batched names the inputs to cut"
                )
        return axes

    def _count_rows(self) -> int:
        counts = {name: self._arrays[name].shape[axis] for name, axis in self._axes.items()}
        if len(set(counts.values())) > 1:
            listed = ", ".join(f"{name!r} has {count}" for name, count in counts.items())
            raise self._model.mismatch(
                f"the inputs differ in their number of rows: {listed}. If some are meant whole "
                "for every batch, name the others with --batched"
            )
        return next(iter(counts.values()), 0)

    @property
    def in_one_piece(self) -> bool:
        """Whether there is one step, whose outputs are the result as they are."""
        return self.rows <= self._size and not self._fixed

    def row_counts(self) -> Iterator[int]:
        """How many of the rows each step has. There is always a step."""
        return (min(self._size, self.rows - start) for start in self._starts())

    def _starts(self) -> range:
        return range(0, max(self.rows, 1), self._size)

    def __iter__(self) -> Iterator[dict[str, Array]]:
        return map(self._batch, self._starts())

    def first(self) -> dict[str, Array]:
        """The inputs of the first step, which no later one exceeds."""
        return self._batch(0)

    def _batch(self, start: int) -> dict[str, Array]:
        batch = dict(self._arrays)
        for name, axis in self._axes.items():
            rows = batch[name].swapaxes(0, axis)[start : start + self._size]
            if self._fixed and (short := self._size - len(rows)):
                filler = rows[-1:] if len(rows) else np.ones((1, *rows.shape[1:]), rows.dtype)
                rows = np.concatenate([rows, filler.repeat(short, 0)])
            batch[name] = rows.swapaxes(0, axis)
        return batch

    def output_axis(self, port: Port) -> int:
        """The axis along which batches of this output are joined. Raises ValueError."""
        dims, static = port.dims or (), port.tensor.spec.shape
        axis = dims.index(self._symbol) if self._symbol and self._symbol in dims else 0
        allowed = (None, self._size) if self._fixed else (None,)
        if static is not None and (len(static) <= axis or static[axis] not in allowed):
            raise _not_batched(port, f"has the shape {format_shape(static)}")
        # These could pass for rows, if their lengths happened to be the batch size.
        inputs = self._model.inputs
        cut = {(inputs[name].dims or (None,))[own] for name, own in self._axes.items()}
        others = {d for x in inputs.values() for d in x.dims or () if isinstance(d, str)} - cut
        if dims and (dims[axis] in others or (self._symbol and dims.count(self._symbol) > 1)):
            raise _not_batched(port, f"has the shape {format_shape(dims)}")
        return axis

    def output_rows(self, port: Port, value: Array, axis: int, count: int) -> Array:
        """The `count` real rows of a step's output, with `axis` first. Raises ValueError."""
        fed = self._size if self._fixed else count
        if value.shape[axis : axis + 1] != (fed,):
            raise _not_batched(port, f"has the shape {format_shape(value.shape)} for {fed} rows")
        return value.swapaxes(0, axis)[:count]


def _not_batched(port: Port, shape: str) -> ValueError:
    return ValueError(
        f"the output {port.name!r} {shape}, which has no single batch axis, so its batches "
        "cannot be joined; leave out --batch-size, or name the other outputs with --fetch"
    )

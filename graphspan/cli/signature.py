"""What a model takes and gives, and whether an array can be fed to it."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphspan.cli.progress import warn
from graphspan.graph import dtypes
from graphspan.graph.graph import Graph
from graphspan.graph.op import Array
from graphspan.graph.tensor import Tensor
from graphspan.master.prune import Signature, new_node_ids, prune
from graphspan.onnx import import_onnx
from graphspan.protocol.partition import Feed

Dim = int | str | None

# What exporters call a dimension that the author did not name. It says nothing of the others.
_UNNAMED = re.compile(r"\?|-1|None|unk(__\d+)?|.*_dynamic_axes_\d+|.*DynamicDimension.*")
_CHUNK_ITEMS = 1 << 20


class Port(NamedTuple):
    """An input or an output. A dimension is a length, a symbol or None."""

    name: str
    tensor: Tensor
    dims: tuple[Dim, ...] | None

    def fits(self, shape: tuple[int, ...]) -> bool:
        """Whether the rank and the fixed dimensions agree."""
        return self.dims is None or (
            len(shape) == len(self.dims)
            and all(n == d for n, d in zip(shape, self.dims, strict=True) if isinstance(d, int))
        )

    def __str__(self) -> str:
        return f"{self.tensor.dtype.name}{format_dims(self.dims)}"


class Model(NamedTuple):
    """An imported model, in a graph of its own.

    `inputs` are those that `outputs` need. The others in `declared` may be given, and are ignored.
    """

    graph: Graph
    inputs: dict[str, Port]
    outputs: dict[str, Port]
    declared: dict[str, Port]

    def mismatch(self, problem: str) -> ValueError:
        """The error for a wrong input: the problem, and then what the model expects."""
        lines = [f"  {port.name}: {port}" for port in self.inputs.values()] or ["  no inputs"]
        return ValueError("\n".join([problem, "The model expects:", *lines]))


def load_model(path: Path, fetches: list[str] | None) -> Model:
    """Import a model, and keep the outputs that `fetches` names, or all."""
    with Graph().as_default() as graph:
        imported = import_onnx(path)
    if unknown := [name for name in fetches or () if name not in imported.outputs]:
        raise ValueError(
            f"the model has no output {quoted(unknown)}; it has {quoted(imported.outputs)}"
        )
    declared = {n: _port(n, x, imported.input_dims[n]) for n, x in imported.inputs.items()}
    outputs = {
        name: _port(name, imported.outputs[name], imported.output_dims[name])
        for name in fetches or imported.outputs
    }
    return Model(
        graph, _needed(graph, list(declared.values()), outputs.values()), outputs, declared
    )


def _needed(graph: Graph, inputs: list[Port], outputs: Iterable[Port]) -> dict[str, Port]:
    nodes = [operation._as_node() for operation in graph.get_operations()]
    feeds, fetches = (tuple(port.tensor._ref for port in ports) for ports in (inputs, outputs))
    step = prune(nodes, Signature(feeds, fetches, ()), new_node_ids())
    fed = {node.op.index for node in step if isinstance(node.op, Feed)}
    return {port.name: port for index, port in enumerate(inputs) if index in fed}


def _port(name: str, tensor: Tensor, dims: tuple[Dim, ...] | None) -> Port:
    if dims is not None:
        dims = tuple(None if isinstance(d, str) and _UNNAMED.fullmatch(d) else d for d in dims)
    return Port(name, tensor, dims)


def quoted(names: Iterable[object]) -> str:
    """Such as "'a', 'b'"."""
    return ", ".join(map(repr, names))


def format_dims(dims: Iterable[Dim] | None) -> str:
    """Such as "[batch, ?, 3]"."""
    if dims is None:
        return "[...]"
    return f"[{', '.join('?' if dim is None else str(dim) for dim in dims)}]"


def check_dtype(model: Model, port: Port, array: Array) -> None:
    """Raise ValueError unless the cast keeps every value, apart from the rounding of floats."""
    wanted = port.tensor.dtype
    problem = f"the input {port.name!r} is {array.dtype.name}, but must be {wanted.name}"
    kinds = "SU" if wanted is dtypes.string else "biuf" if wanted.is_floating else "biu"
    if array.dtype.kind not in kinds:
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
                f"the input {name!r} has the shape {format_dims(shape)}, but must have "
                f"{format_dims(port.dims)}{_shape_hint(port, shape)}"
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

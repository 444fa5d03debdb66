"""Functions of several tensors that give one result for each."""

from collections.abc import Iterable, Sequence
from typing import Any

from graphspan.graph.defaults import colocate_with, control_dependencies, name_scope
from graphspan.graph.indexed_slices import IndexedSlices, map_values
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.ops.array.shapes import shape
from graphspan.ops.base.core import convert_to_tensor, group, identity


def tuple(
    tensors: Iterable[Any], name: str | None = None, control_inputs: Iterable[Any] | None = None
) -> list[Any]:
    """The same values, none of which is ready before all of them and `control_inputs` are.

    Each stays on its device. An operation gives an operation, and None gives None.
    """
    items = list(tensors)
    with name_scope(name, "tuple", items):
        kept = Operation | IndexedSlices | None
        items = [x if isinstance(x, kept) else convert_to_tensor(x) for x in items]
        awaited = [x for x in (*items, *(control_inputs or ())) if x is not None]
        if not awaited:
            raise ValueError("tuple needs at least one tensor or operation")
        with control_dependencies([group(awaited)]):
            return [None if x is None else map_values(_gated, x) for x in items]


def _gated(item: Tensor | Operation) -> Any:
    with colocate_with(item, ignore_existing=True):
        return group() if isinstance(item, Operation) else identity(item, "control_dependency")


def identity_n(input: Any, name: str | None = None) -> list[Tensor]:
    """The same values, as new nodes, none of which is ready before all of `input` is."""
    with name_scope(name, "IdentityN", [input]):
        tensors = _convert_each(input)
        with control_dependencies([group(tensors)]):
            return [identity(x) for x in tensors]


def shape_n(input: Any, out_type: Any = dtypes.int32, name: str | None = None) -> list[Tensor]:
    """The `shape` of each tensor in a list."""
    with name_scope(name, "ShapeN", [input]):
        return [shape(x, out_type=out_type) for x in _convert_each(input)]


def _convert_each(values: Any) -> list[Tensor]:
    if not isinstance(values, Sequence):
        raise TypeError(f"input must be a list of tensors; got {values!r}")
    return [convert_to_tensor(value) for value in values]

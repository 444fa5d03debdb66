"""`IndexedSlices`: some rows of a tensor that is zero elsewhere."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from graphspan.graph import hooks
from graphspan.graph.tensor import Operation, Tensor, TensorLike
from graphspan.graph.types.dtypes import DType
from graphspan.graph.types.tensor_shape import TensorShape

if TYPE_CHECKING:
    from graphspan.graph.graph import Graph


class IndexedSlicesValue(NamedTuple):
    """A fetched `IndexedSlices`, as arrays."""

    values: Any
    indices: Any
    dense_shape: Any


class IndexedSlices(TensorLike):
    """A tensor of `dense_shape` that is zero but for `values[i]` added to each row `indices[i]`.

    The gradient of `gather` has this form, and optimizers update only those rows. An op that does
    not know it takes the whole dense tensor, which `convert_to_tensor` builds.
    """

    def __init__(self, values: Any, indices: Any, dense_shape: Any = None) -> None:
        parts = hooks.operators["slices_parts"](values, indices, dense_shape)
        self._values: Tensor = parts[0]
        self._indices: Tensor = parts[1]
        self._dense_shape: Tensor | None = parts[2]

    @property
    def values(self) -> Tensor:
        """The rows."""
        return self._values

    @property
    def indices(self) -> Tensor:
        """A vector that says which row each of `values` is. A row may come up several times."""
        return self._indices

    @property
    def dense_shape(self) -> Tensor | None:
        """The shape of the whole tensor, as a vector, if it was given."""
        return self._dense_shape

    @property
    def op(self) -> Operation:
        """The operation that makes `values`."""
        return self._values.op

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._values.dtype

    @property
    def shape(self) -> TensorShape:
        """The shape of the whole tensor, as far as it is known before a step runs."""
        rows = self._values.spec.shape
        shape = TensorShape(None if rows is None else (None, *rows[1:]))
        known = None if self._dense_shape is None else self._dense_shape.spec.value
        return shape if known is None else shape.merge_with(TensorShape(known.tolist()))

    @property
    def name(self) -> str:
        """The name of `values`."""
        return self._values.name

    @property
    def graph(self) -> "Graph":
        """The graph that this belongs to."""
        return self._values.graph

    @property
    def device(self) -> str:
        """The device asked for `values`."""
        return self._values.device

    def set_shape(self, shape: Any) -> None:
        """Add to what is known of the shape of a row. Raises ValueError if it contradicts that."""
        merged = self.shape.merge_with(TensorShape(shape))
        if merged.rank is not None:
            self._values.set_shape([None, *merged.as_list()[1:]])

    def _as_tensor(self) -> Tensor:
        dense: Tensor = hooks.operators["densify"](self)
        return dense

    def _with_values(self, values: Tensor) -> "IndexedSlices":
        return IndexedSlices(values, self._indices, self._dense_shape)

    def _components(self) -> list[Tensor]:
        """`values`, `indices` and, if there is one, `dense_shape`."""
        shape = [] if self._dense_shape is None else [self._dense_shape]
        return [self._values, self._indices, *shape]

    def __neg__(self) -> "IndexedSlices":  # type: ignore[override]
        return self._with_values(-self._values)

    def __repr__(self) -> str:
        return f"<graphspan.IndexedSlices {self.name!r} shape={self.shape} dtype={self.dtype.name}>"


def map_values(function: Callable[[Any], Tensor], x: Any) -> Any:
    """Return `function(x)`; for an `IndexedSlices`, the same rows with the function's values."""
    return x._with_values(function(x.values)) if isinstance(x, IndexedSlices) else function(x)

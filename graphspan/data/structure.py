"""The structure of elements: tuples, named tuples and dicts. Here a list is a value, as in TF."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from graphspan.graph import nest
from graphspan.graph.dtypes import DType
from graphspan.graph.spec import Shape
from graphspan.graph.tensor_shape import TensorShape
from graphspan.graph.tensor_spec import TensorSpec


def outline(value: Any) -> Any:
    """The structure of `value`, with None for each leaf."""
    if isinstance(value, tuple):
        items = [outline(item) for item in value]
        kind: Any = type(value)
        return kind(*items) if hasattr(value, "_fields") else tuple(items)
    if isinstance(value, Mapping):
        return {key: outline(item) for key, item in value.items()}
    return None


def plain(structure: Any) -> Any:
    """The structure without named tuples, whose classes a worker may not have."""
    if isinstance(structure, tuple):
        return tuple(map(plain, structure))
    return structure and {key: plain(item) for key, item in structure.items()}


def leaves(structure: Any, value: Any) -> list[Any]:
    """The parts of `value` that stand where `structure` has leaves. Raises TypeError."""
    return list(_leaves(structure, value))


def _leaves(structure: Any, value: Any) -> Iterator[Any]:
    if isinstance(structure, tuple):
        if not isinstance(value, tuple | list) or len(value) != len(structure):
            raise TypeError(f"expected a tuple of {len(structure)}; got {_kind_of(value)}")
        for pair in zip(structure, value, strict=True):
            yield from _leaves(*pair)
    elif isinstance(structure, Mapping):
        if not isinstance(value, Mapping) or value.keys() != structure.keys():
            raise TypeError(f"expected a dict of {list(structure)}; got {_kind_of(value)}")
        for key in nest._keys(structure):
            yield from _leaves(structure[key], value[key])
    else:
        yield value


def _kind_of(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"a dict of {list(value)}"
    size = f" of {len(value)}" if isinstance(value, tuple | list) else ""
    return f"a {type(value).__name__}{size}"


def split(value: Any, role: str) -> tuple[Any, list[Any]]:
    """The structure and the leaves. Raises ValueError if there are none."""
    structure = outline(value)
    if not (found := leaves(structure, value)):
        raise ValueError(f"{role} must hold at least one value; got {value!r}")
    return structure, found


class ElementType(NamedTuple):
    """What is known of a dataset's elements."""

    structure: Any
    dtypes: tuple[DType, ...]
    shapes: tuple[Shape, ...]

    def reshaped(self, change: Callable[[tuple[int | None, ...]], Shape]) -> "ElementType":
        """Change each shape whose rank is known."""
        return self._replace(shapes=tuple(None if s is None else change(s) for s in self.shapes))


class HasElements:
    """What datasets and iterators share."""

    _element: ElementType

    @property
    def element_spec(self) -> Any:
        """A `TensorSpec` for each component, in the structure of an element."""
        structure, dtypes, shapes = self._element
        return nest.pack_as(structure, map(TensorSpec, shapes, dtypes))

    @property
    def output_types(self) -> Any:
        """The dtype of each component, in the structure of an element."""
        return nest.pack_as(self._element.structure, self._element.dtypes)

    @property
    def output_shapes(self) -> Any:
        """The static shape of each component, in the structure of an element."""
        return nest.pack_as(self._element.structure, map(TensorShape, self._element.shapes))

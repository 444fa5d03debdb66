"""The structure of elements: tuples, named tuples and dicts. Here a list is a value, as in TF."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from graphspan.graph import nest
from graphspan.graph.tensor import Tensor
from graphspan.graph.tensor_spec import TensorSpec
from graphspan.graph.types import dtypes
from graphspan.graph.types.dtypes import DType
from graphspan.graph.types.spec import Shape, Spec, compatible, merge_shapes
from graphspan.graph.types.tensor_shape import TensorShape, as_shape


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


def holds(structure: Any, kind: type) -> bool:
    """Whether it is a named tuple of this class, or has one inside."""
    parts = structure.values() if isinstance(structure, Mapping) else structure or ()
    return isinstance(structure, kind) or any(holds(part, kind) for part in parts)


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
        for key in nest.ordered_keys(structure):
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

    def check_fits(self, declared: "ElementType") -> None:
        """Raise ValueError for another structure, and TypeError for other dtypes or shapes."""
        problem = f"the iterator was made for elements of {declared}, but the dataset has {self}"
        if not nest.same_structure(self.structure, declared.structure):
            raise ValueError(problem)
        if self.dtypes != declared.dtypes or not all(map(compatible, self.shapes, declared.shapes)):
            raise TypeError(problem)

    def check_as_exact(self, other: "ElementType") -> None:
        """Raise TypeError unless all that `other` knows of the shapes is known of these too."""
        if tuple(map(merge_shapes, self.shapes, other.shapes)) != self.shapes:
            raise TypeError(
                f"the iterator gives elements of {other}, but the dataset promises only {self}; "
                "make the iterator with Iterator.from_structure"
            )

    def __str__(self) -> str:
        specs = map(Spec, self.dtypes, self.shapes)
        return str(nest.pack_as(self.structure, map(str, specs)))


def from_tensors(structure: Any, tensors: Sequence[Tensor]) -> ElementType:
    """The type of elements that have these tensors as their leaves."""
    return ElementType(
        structure, tuple(t.dtype for t in tensors), tuple(t.spec.shape for t in tensors)
    )


def from_types(output_types: Any, output_shapes: Any) -> ElementType:
    """Read these arguments of `Dataset.from_generator` or of an iterator. Raises TypeError."""
    if isinstance(output_types, list):
        output_types = tuple(output_types)
    structure, types = split(output_types, "output_types")
    try:
        given = [None] * len(types)
        given = given if output_shapes is None else leaves(structure, output_shapes)
    except TypeError as error:
        raise TypeError(f"output_shapes must be nested like output_types: {error}") from None
    return ElementType(structure, tuple(map(dtypes.as_dtype, types)), tuple(map(as_shape, given)))


def from_signature(signature: Any) -> ElementType:
    """Read its `output_signature`. Raises TypeError."""
    structure, specs = split(signature, "output_signature")
    for spec in specs:
        if not isinstance(spec, TensorSpec):
            raise TypeError(
                f"output_signature must nest TensorSpecs in tuples and dicts; got {spec!r}"
            )
    shapes = tuple(as_shape(spec.shape) for spec in specs)
    return ElementType(structure, tuple(spec.dtype for spec in specs), shapes)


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
    def output_classes(self) -> Any:
        """`Tensor` for each component, in the structure of an element."""
        return nest.map_structure(lambda leaf: Tensor, self._element.structure)

    @property
    def output_shapes(self) -> Any:
        """The static shape of each component, in the structure of an element."""
        return nest.pack_as(self._element.structure, map(TensorShape, self._element.shapes))

"""What the shape rules of many ops share: dtype checks, broadcasting, axes and static values."""

import contextlib
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from graphspan.graph.inference import MAX_VALUE_SIZE, evaluate
from graphspan.graph.op import Array, Op
from graphspan.graph.types.dtypes import DType
from graphspan.graph.types.spec import Shape, Spec, compatible, format_shape, merge_shapes

# The dtypes that an op takes, as NumPy's kind codes. FLOAT, SIGNED and NUMBER are real; an op that
# also takes complex numbers says so, as in `NUMBER + COMPLEX`.
FLOAT, COMPLEX, INDEX, BOOL, STRING = "f", "c", "i", "b", "O"
INTEGER, SIGNED, NUMBER, NOT_STRING, ANY = "iu", "if", "iuf", "biufc", "biufcO"

_KIND_NAMES = {
    FLOAT: "floating-point numbers",
    INDEX: "signed integers",
    INTEGER: "integers",
    SIGNED: "signed numbers",
    NUMBER: "numbers",
    BOOL: "bool",
    STRING: "strings",
    BOOL + NUMBER: "numbers or bool",
    COMPLEX: "complex numbers",
}


def check_kind(kinds: str, dtype: DType, what: str = "the input") -> DType:
    """Return `dtype`, or raise TypeError if it is not one of `kinds`."""
    if dtype.kind not in kinds:
        wanted = _KIND_NAMES[kinds.replace(COMPLEX, "") or COMPLEX]
        if dtype.is_complex and FLOAT in kinds:
            wanted = f"real {wanted}"
        raise TypeError(f"{what} must hold {wanted}, not {dtype.name}")
    return dtype


def common_dtype(kinds: str, *inputs: Spec) -> DType:
    """Return the dtype that all inputs have. Raises TypeError unless they share one of `kinds`."""
    dtype = inputs[0].dtype
    for other in inputs:
        if other.dtype is not dtype:
            raise TypeError(
                f"the inputs must have one dtype, not {dtype.name} and {other.dtype.name}; "
                "convert one with cast()"
            )
    return check_kind(kinds, dtype)


def merged_shape(what: str, a: Shape, b: Shape) -> Shape:
    """Return all that is known of the shape that both have. Raises ValueError if they differ."""
    if not compatible(a, b):
        raise ValueError(f"{what} must have one shape, not {format_shape(a)} and {format_shape(b)}")
    return merge_shapes(a, b)


def check_one_shape(inputs: Sequence[Array]) -> None:
    """Raise ValueError if a kernel's inputs differ in shape, where NumPy would broadcast them."""
    shape = inputs[0].shape
    for other in inputs:
        if other.shape != shape:
            merged_shape("the inputs", shape, other.shape)


def check_rank(shape: Shape, rank: int, what: str) -> None:
    """Raise ValueError if the rank is known to be another."""
    if shape is not None and len(shape) != rank:
        raise ValueError(f"{what} must have rank {rank}, but has shape {format_shape(shape)}")


def check_min_rank(shape: Shape, rank: int, what: str) -> None:
    """Raise ValueError if the rank is known to be lower."""
    if shape is not None and len(shape) < rank:
        raise ValueError(
            f"{what} must have rank {rank} or more, but has shape {format_shape(shape)}"
        )


def check_dimensions(shape: Shape) -> None:
    """Raise ValueError if a shape that the user gave has a negative dimension."""
    if any(dim is not None and dim < 0 for dim in shape or ()):
        raise ValueError(f"a dimension cannot be negative; got shape {format_shape(shape)}")


def broadcast_shape(a: Shape, b: Shape) -> Shape:
    """Return the shape that both broadcast to. Raises ValueError if there can be none."""
    if a is None or b is None:
        return None
    if a == b:
        return a
    dims = []
    for x, y in itertools.zip_longest(reversed(a), reversed(b), fillvalue=1):
        if x not in (1, None) and y not in (1, None, x):
            raise ValueError(
                f"shapes {format_shape(a)} and {format_shape(b)} cannot be broadcast together"
            )
        dims.append(y if x == 1 or (x is None and y != 1) else x)
    return tuple(reversed(dims))


def normalize_axis(axis: int, rank: int) -> int:
    """Return the axis counted from the front. Raises ValueError if it is out of range."""
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def normalize_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    """Return the axes counted from the front. Raises ValueError for a bad or repeated one."""
    normalized = tuple([normalize_axis(axis, rank) for axis in axes])
    if len(set(normalized)) < len(normalized):
        raise ValueError(f"an axis is given twice in {list(axes)}")
    return normalized


def unknown_dims(rank: int | None) -> Shape:
    """The shape of which at most the rank is known."""
    # The length of a placeholder can be given as a rank, and must not cost memory.
    return None if rank is None or rank > 1 << 16 else (None,) * rank


def static_value(items: Any, dtype: DType) -> Any:
    """Return numbers, with None for the unknown ones, in the form of `Spec.value`."""
    array = np.asarray(items)
    unknown = sum(item is None for item in array.flat) if array.dtype == object else 0
    if not unknown:
        return array.astype(dtype.numpy)
    return None if unknown == array.size else array


def with_value(
    op: Op, result: Spec, *, moved: Sequence[Spec] = (), read: Sequence[Spec] = ()
) -> Spec:
    """Add to `result` what the kernel gives for the static values of its inputs.

    The inputs are `moved` followed by `read`. The kernel only rearranges the elements of the
    former, so those may be partly unknown. This is how arithmetic on shapes informs shape rules.
    """
    if not all(spec.has_value for spec in read):
        return result
    if moved and all(spec.value is None for spec in moved):
        return result
    sizes = [spec.size for spec in (result, *moved)]
    if result.dtype.kind == STRING or any(n is None or n > MAX_VALUE_SIZE for n in sizes):
        return result
    values = [_partial_value(spec) for spec in moved] + [spec.value for spec in read]
    if (value := evaluate(op, values)) is not None and np.shape(value) == result.shape:
        with contextlib.suppress(ValueError, OverflowError), np.errstate(all="ignore"):
            return result._replace(value=static_value(value, result.dtype))
    return result


def _partial_value(spec: Spec) -> Any:
    if spec.value is not None:
        return spec.value.astype(object)
    return np.full([dim or 0 for dim in spec.shape or ()], None)

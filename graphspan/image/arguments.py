"""Reading an image argument, and checking numbers that may be known only to a step."""

from typing import Any

from graphspan.graph import nest
from graphspan.graph.defaults import control_dependencies, device
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import cast
from graphspan.ops.base.core import convert_to_tensor, identity, is_tensor
from graphspan.ops.control.checks import Assert


def as_images(value: Any, channels: int | None = None) -> Tensor:
    """One image or a batch. A tensor of unknown rank counts as one image."""
    x = convert_to_tensor(value, name="image")
    if x.spec.shape is None:
        return shapes.ensure_shape(x, [None, None, channels])
    if len(x.spec.shape) not in (3, 4) or (channels and x.spec.shape[-1] not in (None, channels)):
        depth = channels or "channels"
        raise ValueError(
            f"an image is [height, width, {depth}], and a batch [count, height, width, {depth}]; "
            f"{x.name!r} is {x.spec}"
        )
    return x


def whole(value: Any) -> Any:
    """A Python integer if the value is known, or else an int32 tensor."""
    if not is_tensor(value):
        return int(value)
    tensor = convert_to_tensor(value)
    known = None if tensor.spec.value is None else tensor.spec.value.item()
    return cast(tensor, dtypes.int32) if known is None else int(known)


def sides(x: Tensor) -> list[Any]:
    """The height and the width, as `whole` gives them."""
    assert x.spec.shape is not None
    return [
        shapes.shape(x)[axis] if x.spec.shape[axis] is None else x.spec.shape[axis]
        for axis in (-3, -2)
    ]


def with_sides(x: Tensor, like: Tensor, height: Any, width: Any) -> Tensor:
    """`x`, which is known to be `like` but for these sides."""
    assert like.spec.shape is not None
    known = [None if is_tensor(side) else side for side in (height, width)]
    x.set_shape([*like.spec.shape[:-3], *known, like.spec.shape[-1]])
    return x


def requiring(x: Tensor, conditions: list[Any], *message: Any) -> Tensor:
    """`x`. If a condition is false, this raises ValueError, or else the step fails."""
    if not all(own for own in conditions if not is_tensor(own)):
        shown = nest.map_structure(lambda part: None if is_tensor(part) else part, message)
        raise ValueError(" ".join(map(str, shown)))
    with device("/cpu:0"):
        checks = [Assert(own, list(message)) for own in conditions if is_tensor(own)]
    if not checks:
        return x
    with control_dependencies(checks):
        return identity(x)

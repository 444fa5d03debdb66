"""What a `Saver` stores: variables, or parts of them, under names."""

import collections
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from graphspan import errors
from graphspan.checkpoint.manifest import Box, Piece, any_overlap, whole
from graphspan.checkpoint.reader import Reader
from graphspan.graph.tensor import Tensor
from graphspan.graph.types.spec import Spec, compatible
from graphspan.ops.base.arguments import all_known
from graphspan.ops.state.variable_ops import sharding_of, variable_tensor
from graphspan.ops.variables.partitioned import PartitionedVariable
from graphspan.sharding.boxes import shape_of
from graphspan.sharding.layout import layout_of
from graphspan.sharding.mesh import Sharding


class Saveable(NamedTuple):
    """A variable of the graph. If it has a `box`, it is that part of what `name` stands for."""

    name: str
    variable: Tensor
    box: Box | None = None
    full_shape: tuple[int, ...] | None = None
    # For a sharded variable: which device's part it is, and whether only restoring concerns that.
    part: int | None = None
    is_copy: bool = False
    sharding: Sharding | None = None

    @property
    def key(self) -> str:
        """The name of its tensor in a shard."""
        return self.name if self.box is None else f"{self.name}{self.box}"

    def find(self, reader: Reader, reshape: bool) -> list[Piece]:
        """The pieces that hold its value. Raises NotFoundError or InvalidArgumentError."""
        entry = reader.entry(self.name)
        own = Spec(self.variable.dtype, self.full_shape or self.variable.spec.shape)
        fits = compatible(own.shape, entry.shape) or (
            reshape and self.box is None and own.size == math.prod(entry.shape)
        )
        if not fits or own.dtype is not entry.dtype:
            raise errors.InvalidArgumentError(
                self.variable.op.node_def,
                self.variable.op,
                f"cannot restore {self.variable.op.name!r}: the "
                f"{'dtype' if fits else 'shape'} differs. The graph has {own}, and the checkpoint "
                f"{reader.path!r} has {self.name!r} as {Spec(entry.dtype, entry.shape)}.",
                remedy="build the model as it was saved, or leave this variable out of "
                "the Saver's var_list.",
            )
        return reader.overlaps(self.name, self.box or whole(entry.shape))


def saveables(var_list: Any) -> list[Saveable]:
    """Read a `Saver`'s `var_list`. Raises TypeError or ValueError."""
    if isinstance(var_list, Mapping):
        for name in var_list:
            # Safetensors keeps that one name for itself.
            if not isinstance(name, str) or name == "__metadata__":
                raise TypeError(f"the keys of var_list must be names for variables; got {name!r}")
        found = [item for name, value in var_list.items() for item in _parts(value, name)]
    elif isinstance(var_list, Collection | Iterator | PartitionedVariable):
        found = [item for value in var_list for item in _parts(value, None)]
    else:
        raise TypeError(f"var_list must be a list or a dict of variables; got {var_list!r}")
    found = list(dict.fromkeys(found))
    by_name: dict[str, list[Saveable]] = collections.defaultdict(list)
    for item in found:
        by_name[item.name] += [] if item.is_copy else [item]
    for name, parts in by_name.items():
        boxes = [part.box for part in parts if part.box is not None]
        kinds = {(part.full_shape, part.variable.dtype) for part in parts}
        if len(parts) > 1 and (len(boxes) < len(parts) or len(kinds) > 1 or any_overlap(boxes)):
            raise ValueError(
                f"at least two variables would be saved as {name!r}: "
                f"{[part.variable.op.name for part in parts]}; give each a name of its own"
            )
    for variable, count in collections.Counter(
        item.variable for item in found if not item.part
    ).items():
        if count > 1:
            raise ValueError(f"{variable.op.name!r} would be saved under two names; keep one")
    return found


def _parts(value: Any, name: str | None) -> Iterator[Saveable]:
    """A variable gives one; a partitioned variable, or a list of its parts, gives one for each."""
    for member in value if isinstance(value, list | tuple | PartitionedVariable) else [value]:
        variable = variable_tensor(member)
        info = getattr(member, "_save_slice_info", None)
        if (sharding := sharding_of(variable)) is not None:
            yield from on_mesh(Saveable(name or variable.op.name, variable), sharding)
        elif info is None:
            yield Saveable(name or variable.op.name, variable)
        else:
            box = Box(tuple(map(int, info.var_offset)), tuple(map(int, info.var_shape)))
            yield Saveable(name or info.full_name, variable, box, tuple(map(int, info.full_shape)))


def on_mesh(item: Saveable, sharding: Sharding) -> Iterator[Saveable]:
    """One for each device's part of the item."""
    name, variable = item.name, item.variable
    shape = all_known(variable.spec.shape) or ()
    offsets, _ = item.box or whole(shape)
    layout = layout_of(sharding, shape)
    originals = layout.originals()
    for device in range(sharding.mesh.size):
        ranges = layout.box(shape, device)
        box = Box(
            tuple(at + start for at, (start, _) in zip(offsets, ranges, strict=True)),
            shape_of(ranges),
        )
        is_copy = device > 0 and (device not in originals or not box.size)
        yield Saveable(name, variable, box, item.full_shape or shape, device, is_copy, sharding)

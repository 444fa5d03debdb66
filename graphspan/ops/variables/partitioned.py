"""Variables that are stored as shards, and the functions that choose how many."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from graphspan.graph import nest
from graphspan.graph.defaults import name_scope
from graphspan.graph.graph import Graph
from graphspan.graph.tensor import Tensor, TensorLike
from graphspan.graph.types import dtypes
from graphspan.graph.types.dtypes import DType
from graphspan.graph.types.tensor_shape import TensorShape
from graphspan.ops.array.joining import concat, split
from graphspan.ops.base.core import convert_to_tensor
from graphspan.ops.base.rules import normalize_axis
from graphspan.ops.variables.variable import SaveSliceInfo, Variable

# (shape, dtype) -> the number of shards along each axis
Partitioner = Callable[..., Sequence[int]]


class PartitionInfo(NamedTuple):
    """What an initializer is told when it builds one shard."""

    full_shape: list[int]
    var_offset: list[int]


class PartitionedVariable(TensorLike):
    """What `get_variable` gives under a partitioner. Iterate over it for the shards.

    Each shard is a `Variable` named `name/part_i`. As a tensor it is all of them joined, which
    moves the whole table; `nn.embedding_lookup` reads only rows.
    """

    def __init__(self, name: str, shards: Sequence[Variable], partitions: Sequence[int]) -> None:
        self._name = name
        self._shards = list(shards)
        self._partitions = list(partitions)
        self._axis = _cut_axis(partitions)

    def __iter__(self) -> Iterator[Variable]:  # type: ignore[override]
        return iter(self._shards)

    def __len__(self) -> int:
        return len(self._shards)

    @property
    def name(self) -> str:
        """The name of the whole variable."""
        return self._name

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._shards[0].dtype

    @property
    def shape(self) -> TensorShape:
        """The shape of the whole variable."""
        info = self._shards[0]._save_slice_info
        assert info is not None
        return TensorShape(info.full_shape)

    @property
    def graph(self) -> Graph:
        """The graph that this belongs to."""
        return self._shards[0].graph

    @property
    def device(self) -> str:
        """The device that all shards asked for, or nothing if they differ."""
        devices = {shard.device for shard in self._shards}
        return devices.pop() if len(devices) == 1 else ""

    def as_tensor(self) -> Tensor:
        """The shards, joined."""
        with name_scope(None, "ConcatPartitions", self._shards) as scope:
            return concat(self._shards, self._axis, scope)

    def _as_tensor(self) -> Tensor:
        return self.as_tensor()

    # TensorFlow programs call these two, private as they are.

    def _get_variable_list(self) -> list[Variable]:
        return list(self._shards)

    def _get_partitions(self) -> list[int]:
        return list(self._partitions)

    def assign(
        self,
        value: Any,
        use_locking: bool = False,
        name: str | None = None,
        read_value: bool = True,
    ) -> list[Any]:
        """`Variable.assign` for each shard, given the whole value or a list with one for each."""
        return self._update(Variable.assign, value, name, read_value)

    def assign_add(
        self,
        value: Any,
        use_locking: bool = False,
        name: str | None = None,
        read_value: bool = True,
    ) -> list[Any]:
        """`Variable.assign_add` for each shard. See `assign`."""
        return self._update(Variable.assign_add, value, name, read_value)

    def assign_sub(
        self,
        value: Any,
        use_locking: bool = False,
        name: str | None = None,
        read_value: bool = True,
    ) -> list[Any]:
        """`Variable.assign_sub` for each shard. See `assign`."""
        return self._update(Variable.assign_sub, value, name, read_value)

    def _update(
        self, method: Callable[..., Any], value: Any, name: str | None, read_value: bool
    ) -> list[Any]:
        if isinstance(value, list | PartitionedVariable):
            parts: list[Any] = list(value)
            if len(parts) != len(self):
                raise ValueError(
                    f"{self.name!r} has {len(self)} shards, but the list has {len(parts)} values; "
                    "give one for each, or the whole value as an array or tensor"
                )
        else:
            with self.graph.as_default():
                lengths = [int(shard.shape[self._axis]) for shard in self]
                parts = split(convert_to_tensor(value, self.dtype), lengths, self._axis)
        return [
            method(shard, part, name=name and f"{name}_{index}", read_value=read_value)
            for index, (shard, part) in enumerate(zip(self, parts, strict=True))
        ]

    def __repr__(self) -> str:
        return (
            f"<graphspan.PartitionedVariable {self.name!r} shape={self.shape} "
            f"dtype={self.dtype.name} shards={len(self)}>"
        )


def shards_of(variables: Any) -> list[Any]:
    """Flatten nested lists, with the shards of each partitioned variable in its place."""
    return [
        shard
        for item in nest.flatten(variables)
        for shard in (item if isinstance(item, PartitionedVariable) else [item])
    ]


def _cut_axis(partitions: Sequence[int]) -> int:
    return max(range(len(partitions)), key=partitions.__getitem__)


def plan_shards(
    name: str, shape: list[int], dtype: DType, partitioner: Partitioner
) -> tuple[list[int], list[SaveSliceInfo]]:
    """Ask the partitioner, and return its answer and the box of each shard. Raises ValueError."""
    if not callable(partitioner):
        raise ValueError(f"a partitioner is a function of shape and dtype; got {partitioner!r}")
    answer = partitioner(shape=TensorShape(shape), dtype=dtype)
    counts = [int(count) for count in answer] if isinstance(answer, Sequence) else []
    if len(counts) != len(shape) or min(counts) < 1 or sum(count > 1 for count in counts) > 1:
        raise ValueError(
            f"the partitioner of {name!r} must give a positive count for each axis of {shape}, "
            f"above 1 for at most one; got {answer!r}"
        )
    axis = _cut_axis(counts)
    length, longer = divmod(shape[axis], counts[axis])
    boxes = []
    for index in range(counts[axis]):
        offset, size = [0] * len(shape), list(shape)
        offset[axis], size[axis] = index * length + min(index, longer), length + (index < longer)
        boxes.append(SaveSliceInfo(name, list(shape), offset, size))
    return counts, boxes


def _along(axis: int, count: Callable[[int, int], int], string_bytes: int = 0) -> Partitioner:
    """A partitioner that makes `count(length, total bytes)` shards, if `axis` is that long."""

    def partitioner(shape: Any, dtype: Any = dtypes.float32) -> list[int]:
        dims, dtype = TensorShape(shape).as_list(), dtypes.as_dtype(dtype)
        known = [dim or 0 for dim in dims]
        at = normalize_axis(axis, len(dims))
        size = math.prod(known) * (string_bytes if dtype is dtypes.string else dtype.size)
        counts = [1] * len(dims)
        counts[at] = max(1, min(known[at], count(known[at], size)))
        return counts

    return partitioner


def _check_positive(**values: Any) -> None:
    for name, value in values.items():
        if value is not None and not value >= 1:
            raise ValueError(f"{name} must be at least 1; got {value!r}")


def fixed_size_partitioner(num_shards: int, axis: int = 0) -> Partitioner:
    """A partitioner that makes `num_shards` shards along `axis`, or one for each row if fewer."""
    _check_positive(num_shards=num_shards)
    return _along(axis, lambda length, size: num_shards)


def min_max_variable_partitioner(
    max_partitions: int = 1,
    axis: int = 0,
    min_slice_size: int = 256 << 10,
    bytes_per_string_element: int = 16,
) -> Partitioner:
    """A partitioner that makes a shard for each `min_slice_size` bytes, up to `max_partitions`."""
    _check_positive(max_partitions=max_partitions, min_slice_size=min_slice_size)
    return _along(
        axis,
        lambda length, size: min(max_partitions, math.ceil(size / min_slice_size)),
        bytes_per_string_element,
    )


def variable_axis_size_partitioner(
    max_shard_bytes: int,
    axis: int = 0,
    bytes_per_string_element: int = 16,
    max_shards: int | None = None,
) -> Partitioner:
    """A partitioner that keeps each shard within `max_shard_bytes`, up to `max_shards` of them."""
    _check_positive(max_shard_bytes=max_shard_bytes, max_shards=max_shards)

    def count(length: int, size: int) -> int:
        rows_in_shard = max(1, max_shard_bytes * length // max(size, 1))
        return min(math.ceil(length / rows_in_shard), max_shards or length)

    return _along(axis, count, bytes_per_string_element)

"""Initializers: functions from a shape and a dtype to the nodes that make a variable's first value.

They build small recipes, so a large value is computed on the variable's device and never travels.
"""

import copy
import math
import zlib
from typing import Any, Self

import numpy as np

from graphspan.graph.defaults import device
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.dtypes import DType
from graphspan.graph.types.tensor_shape import TensorShape
from graphspan.graph.types.values import constant_array
from graphspan.ops.array.creation import fill, ones, zeros
from graphspan.ops.array.shapes import reshape, transpose
from graphspan.ops.base.core import constant, filled_array, identity
from graphspan.ops.math.elementwise.arithmetic import sign
from graphspan.ops.math.ranges import eye
from graphspan.ops.random.distributions import random_normal, random_uniform, truncated_normal
from graphspan.ops.variables.orthonormal import orthonormalize

# The standard deviation of a standard normal that is cut off at -2 and 2.
_TRUNCATED_STDDEV = 0.87962566103423978
# A graph's seed gives each node one by its position, so later draws keep their values only while an
# orthogonal matrix takes the same number of nodes.
_SPARE_NODES = 7


class Initializer:
    """The base class. `dtype` is used when the caller gives none."""

    def __init__(self, dtype: Any = dtypes.float32) -> None:
        self.dtype = dtypes.as_dtype(dtype)

    def __call__(self, shape: Any, dtype: Any = None, partition_info: Any = None) -> Tensor:
        """Build a tensor of this shape.

        With `partition_info`, it is the shard at `.var_offset` of a variable of `.full_shape`.
        """
        dtype = self.dtype if dtype is None else dtypes.as_dtype(dtype)
        if partition_info is None:
            return self._build(shape, dtype)
        whole, offsets = list(partition_info.full_shape), list(partition_info.var_offset)
        return self._build_shard([int(dim) for dim in shape], dtype, whole, offsets)

    def _build(self, shape: Any, dtype: DType) -> Tensor:
        raise NotImplementedError

    def _build_shard(
        self, shape: list[int], dtype: DType, whole: list[int], offsets: list[int]
    ) -> Tensor:
        return self._for_shard(offsets)._build(shape, dtype)

    def _for_shard(self, offsets: list[int]) -> Self:
        """A copy with a seed for that shard, which would else repeat the values of the first."""
        shard, seed = copy.copy(self), getattr(self, "seed", None)
        if seed is not None and any(offsets):
            vars(shard)["seed"] = zlib.crc32(repr((seed, offsets)).encode())
        return shard


def _box(shape: list[int], offsets: list[int]) -> tuple[slice, ...]:
    return tuple(slice(start, start + size) for start, size in zip(offsets, shape, strict=True))


class Zeros(Initializer):
    """All zeros."""

    def _build(self, shape: Any, dtype: DType) -> Tensor:
        return zeros(shape, dtype)


class Ones(Initializer):
    """All ones."""

    def _build(self, shape: Any, dtype: DType) -> Tensor:
        return ones(shape, dtype)


class Constant(Initializer):
    """`value`, reshaped; its last element fills any rest. `verify_shape` demands the same shape."""

    def __init__(
        self, value: Any = 0, dtype: Any = dtypes.float32, verify_shape: bool = False
    ) -> None:
        if not (np.isscalar(value) or isinstance(value, list | tuple | np.ndarray)):
            raise TypeError(f"value must be a number, a list or a NumPy array; got {value!r}")
        super().__init__(dtype)
        self.value = value
        self._verify_shape = verify_shape

    def _build(self, shape: Any, dtype: DType) -> Tensor:
        if np.isscalar(self.value) and not self._verify_shape:
            return fill(shape, constant(self.value, dtype))
        return constant(self.value, dtype, shape, verify_shape=self._verify_shape)

    def _build_shard(
        self, shape: list[int], dtype: DType, whole: list[int], offsets: list[int]
    ) -> Tensor:
        if np.isscalar(self.value):
            return self._build(shape, dtype)
        array = filled_array(constant_array(self.value, dtype), tuple(whole), self._verify_shape)
        return constant(array[_box(shape, offsets)])


class RandomUniform(Initializer):
    """Uniform on `[minval, maxval)`. For floats, `maxval` is 1 by default."""

    def __init__(
        self,
        minval: Any = 0,
        maxval: Any = None,
        seed: int | None = None,
        dtype: Any = dtypes.float32,
    ) -> None:
        super().__init__(dtype)
        self.minval, self.maxval, self.seed = minval, maxval, seed

    def _build(self, shape: Any, dtype: DType) -> Tensor:
        return random_uniform(shape, self.minval, self.maxval, dtype, self.seed)


class RandomNormal(Initializer):
    """Normally distributed."""

    def __init__(
        self,
        mean: Any = 0.0,
        stddev: Any = 1.0,
        seed: int | None = None,
        dtype: Any = dtypes.float32,
    ) -> None:
        super().__init__(dtype)
        self.mean, self.stddev, self.seed = mean, stddev, seed

    def _build(self, shape: Any, dtype: DType) -> Tensor:
        return random_normal(shape, self.mean, self.stddev, dtype, self.seed)


class TruncatedNormal(RandomNormal):
    """Normally distributed, but never more than two `stddev` from the mean."""

    def _build(self, shape: Any, dtype: DType) -> Tensor:
        return truncated_normal(shape, self.mean, self.stddev, dtype, self.seed)


class VarianceScaling(Initializer):
    """Random, with mean 0 and variance `scale / n`.

    By `mode`, `n` is the number of inputs to a unit ("fan_in"), of outputs ("fan_out"), or their
    mean ("fan_avg"). `distribution` is "truncated_normal", "untruncated_normal" or "uniform".
    """

    def __init__(
        self,
        scale: float = 1.0,
        mode: str = "fan_in",
        distribution: str = "truncated_normal",
        seed: int | None = None,
        dtype: Any = dtypes.float32,
    ) -> None:
        if not scale > 0:
            raise ValueError(f"scale must be positive; got {scale!r}")
        if mode not in ("fan_in", "fan_out", "fan_avg"):
            raise ValueError(f"mode must be 'fan_in', 'fan_out' or 'fan_avg'; got {mode!r}")
        # "normal" is TensorFlow's old name for the truncated one.
        if distribution.lower() not in (
            "truncated_normal",
            "normal",
            "untruncated_normal",
            "uniform",
        ):
            raise ValueError(
                "distribution must be 'truncated_normal', 'untruncated_normal' or 'uniform'; "
                f"got {distribution!r}"
            )
        super().__init__(dtype)
        self.scale, self.mode, self.seed = scale, mode, seed
        self.distribution = distribution.lower()

    def _build(self, shape: Any, dtype: DType) -> Tensor:
        return self._draw(shape, dtype, [int(dim) for dim in TensorShape(shape)])

    def _build_shard(
        self, shape: list[int], dtype: DType, whole: list[int], offsets: list[int]
    ) -> Tensor:
        return self._for_shard(offsets)._draw(shape, dtype, whole)

    def _draw(self, shape: Any, dtype: DType, whole: list[int]) -> Tensor:
        fan_in, fan_out = _fans(whole)
        fans = {"fan_in": fan_in, "fan_out": fan_out, "fan_avg": (fan_in + fan_out) / 2}
        stddev = math.sqrt(self.scale / max(1, fans[self.mode]))
        if self.distribution == "uniform":
            limit = math.sqrt(3) * stddev
            return random_uniform(shape, -limit, limit, dtype, self.seed)
        if self.distribution == "untruncated_normal":
            return random_normal(shape, 0.0, stddev, dtype, self.seed)
        return truncated_normal(shape, 0.0, stddev / _TRUNCATED_STDDEV, dtype, self.seed)


def _fans(dims: list[int]) -> tuple[int, int]:
    """The inputs and outputs of a unit. Dimensions before the last two are a filter's window."""
    if len(dims) < 2:
        return math.prod(dims), math.prod(dims)
    window = math.prod(dims[:-2])
    return window * dims[-2], window * dims[-1]


class GlorotUniform(VarianceScaling):
    """Uniform, with variance `2 / (fan_in + fan_out)`: the default of `get_variable`."""

    def __init__(self, seed: int | None = None, dtype: Any = dtypes.float32) -> None:
        super().__init__(1.0, "fan_avg", "uniform", seed, dtype)


class GlorotNormal(VarianceScaling):
    """Truncated normal, with variance `2 / (fan_in + fan_out)`."""

    def __init__(self, seed: int | None = None, dtype: Any = dtypes.float32) -> None:
        super().__init__(1.0, "fan_avg", "truncated_normal", seed, dtype)


class UniformUnitScaling(VarianceScaling):
    """Uniform, with variance `factor² / fan_in`."""

    def __init__(
        self, factor: float = 1.0, seed: int | None = None, dtype: Any = dtypes.float32
    ) -> None:
        super().__init__(factor**2, "fan_in", "uniform", seed, dtype)


class _WholeMatrix(Initializer):
    """Its elements depend on their place, so a shard is cut from the whole."""

    def _build_shard(
        self, shape: list[int], dtype: DType, whole: list[int], offsets: list[int]
    ) -> Tensor:
        return self._build(whole, dtype)[_box(shape, offsets)]


class Identity(_WholeMatrix):
    """`gain` times the identity matrix."""

    def __init__(self, gain: float = 1.0, dtype: Any = dtypes.float32) -> None:
        super().__init__(dtype)
        self.gain = gain

    def _build(self, shape: Any, dtype: DType) -> Tensor:
        dims = TensorShape(shape).as_list()
        if len(dims) != 2:
            raise ValueError(f"the identity initializer makes matrices, not shape {dims}")
        return eye(dims[0], dims[1], dtype=dtype) * self.gain


class Orthogonal(_WholeMatrix):
    """`gain` times a random matrix with orthonormal rows or columns, which are the last axis."""

    def __init__(
        self, gain: float = 1.0, seed: int | None = None, dtype: Any = dtypes.float32
    ) -> None:
        super().__init__(dtype)
        self.gain, self.seed = gain, seed

    def _build(self, shape: Any, dtype: DType) -> Tensor:
        dims = [int(dim) for dim in TensorShape(shape)]
        if len(dims) < 2:
            raise ValueError(f"the orthogonal initializer needs two axes or more; got shape {dims}")
        rows, columns = math.prod(dims[:-1]), dims[-1]
        tall = [max(rows, columns), min(rows, columns)]
        # A GPU has no kernel for this, and draws other numbers.
        with device("/cpu:0"):
            q, diagonal = orthonormalize(random_normal(tall, dtype=dtype, seed=self.seed))
        for _ in range(_SPARE_NODES):
            diagonal = identity(diagonal)
        # With the signs that it chooses, some matrices would be likelier than others.
        q *= sign(diagonal) * self.gain
        return reshape(q if rows >= columns else transpose(q), dims)

    def _build_shard(
        self, shape: list[int], dtype: DType, whole: list[int], offsets: list[int]
    ) -> Tensor:
        if self.seed is None:
            raise ValueError("the shards of an orthogonal matrix need a seed, to agree on it")
        return super()._build_shard(shape, dtype, whole, offsets)


def lecun_normal(seed: int | None = None) -> VarianceScaling:
    """Truncated normal, with variance `1 / fan_in`."""
    return VarianceScaling(1.0, "fan_in", "truncated_normal", seed)


def lecun_uniform(seed: int | None = None) -> VarianceScaling:
    """Uniform, with variance `1 / fan_in`."""
    return VarianceScaling(1.0, "fan_in", "uniform", seed)


def he_normal(seed: int | None = None) -> VarianceScaling:
    """Truncated normal, with variance `2 / fan_in`."""
    return VarianceScaling(2.0, "fan_in", "truncated_normal", seed)


def he_uniform(seed: int | None = None) -> VarianceScaling:
    """Uniform, with variance `2 / fan_in`."""
    return VarianceScaling(2.0, "fan_in", "uniform", seed)


# Their names at the top level.
constant_initializer = Constant
glorot_normal_initializer = GlorotNormal
glorot_uniform_initializer = GlorotUniform
ones_initializer = Ones
orthogonal_initializer = Orthogonal
random_normal_initializer = RandomNormal
random_uniform_initializer = RandomUniform
truncated_normal_initializer = TruncatedNormal
uniform_unit_scaling_initializer = UniformUnitScaling
variance_scaling_initializer = VarianceScaling
zeros_initializer = Zeros

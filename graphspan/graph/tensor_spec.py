"""`TensorSpec`: a tensor's type, as users describe it."""

from dataclasses import dataclass
from typing import Any, Self

from graphspan.graph.tensor import TensorLike
from graphspan.graph.types import dtypes
from graphspan.graph.types.tensor_shape import TensorShape


@dataclass(frozen=True, init=False, repr=False)
class TensorSpec:
    """A dtype and a static shape, with an optional name."""

    shape: TensorShape
    dtype: dtypes.DType
    name: str | None

    def __init__(self, shape: Any, dtype: Any = dtypes.float32, name: str | None = None) -> None:
        vars(self).update(shape=TensorShape(shape), dtype=dtypes.as_dtype(dtype), name=name)

    @classmethod
    def from_tensor(cls, tensor: TensorLike, name: str | None = None) -> Self:
        """Describe `tensor`, by default under the name of its node."""
        if not isinstance(tensor, TensorLike):
            raise ValueError(f"expected a tensor; got {tensor!r}")
        return cls(tensor.shape, tensor.dtype, name or tensor.name.rpartition(":")[0])

    @classmethod
    def from_spec(cls, spec: "TensorSpec", name: str | None = None) -> Self:
        """A copy of `spec`, under `name` if that is given."""
        return cls(spec.shape, spec.dtype, name or spec.name)

    def is_compatible_with(self, spec_or_tensor: Any) -> bool:
        """Whether the dtypes are the same, and some tensor could have both shapes."""
        same_dtype = self.dtype is dtypes.as_dtype(spec_or_tensor.dtype)
        return same_dtype and self.shape.is_compatible_with(spec_or_tensor.shape)

    def __repr__(self) -> str:
        return f"TensorSpec(shape={self.shape}, dtype={self.dtype.name}, name={self.name!r})"

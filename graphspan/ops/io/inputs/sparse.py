"""What a `VarLenFeature` gives, and how it becomes an ordinary tensor."""

from typing import Any, NamedTuple

import numpy as np

from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.dtypes import DType
from graphspan.graph.types.spec import Spec
from graphspan.ops.base.core import convert_to_tensor, emit
from graphspan.ops.base.rules import INDEX, check_kind, check_rank, unknown_dims


class SparseValues(NamedTuple):
    """The parts of TensorFlow's `SparseTensor`. A step fetches it as three arrays."""

    indices: Any
    values: Any
    dense_shape: Any

    @property
    def dtype(self) -> DType:
        """That of the values."""
        return dtypes.as_dtype(self.values.dtype)


@register_op("gs.SparseToDense")
class SparseToDense(Op):
    cpu_only = True

    def infer(self, indices: Spec, values: Spec, shape: Spec, default: Spec) -> Spec:
        check_kind(INDEX, indices.dtype, "indices")
        check_kind(INDEX, shape.dtype, "dense_shape")
        self._check(indices, values, shape, default)
        return Spec(values.dtype, unknown_dims(shape.size))

    def _check(self, *inputs: Any) -> None:
        ranks = {"indices": 2, "values": 1, "dense_shape": 1, "default_value": 0}
        for value, (what, rank) in zip(inputs, ranks.items(), strict=True):
            check_rank(value.shape, rank, what)

    def work(self, indices: Array, values: Array, shape: Array, default: Array) -> int:
        return int(indices.size + shape.prod())

    def kernel(
        self, xp: ArrayModule, indices: Array, values: Array, shape: Array, default: Array
    ) -> Array:
        self._check(indices, values, shape, default)
        dense = np.empty(shape.tolist(), values.dtype)
        dense[...] = default
        if indices.size:
            dense.reshape(-1)[np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
        return dense


def sparse_tensor_to_dense(
    sp_input: SparseValues,
    default_value: Any = None,
    validate_indices: bool = True,
    name: str | None = None,
) -> Tensor:
    """What a `VarLenFeature` gave, as a tensor. Gaps get `default_value`, or else 0 or ""."""
    if not isinstance(sp_input, SparseValues):
        raise TypeError(f"sp_input must be what a VarLenFeature gives; got {sp_input!r}")
    with name_scope(name, "SparseToDense", sp_input) as scope:
        indices, values, shape = map(convert_to_tensor, sp_input)
        if default_value is None:
            is_text = values.dtype is dtypes.string
            default_value = b"" if is_text else np.zeros((), values.dtype.numpy)
        default = convert_to_tensor(default_value, values.dtype, "default_value")
        return emit(SparseToDense(), indices, values, shape, default, name=scope)

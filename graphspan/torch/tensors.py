"""PyTorch's tensors, dtypes and shapes as ours, and back. Feeds and constants take its tensors."""

from typing import Any

import numpy as np
import torch

from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec


def dtype_of(dtype: torch.dtype) -> dtypes.DType:
    """Raises ValueError."""
    try:
        return dtypes.as_dtype(str(dtype).removeprefix("torch."))
    except TypeError:
        raise ValueError(f"graphspan has no dtype like {dtype}") from None


def spec_of(example: torch.Tensor) -> Spec:
    """A length that is symbolic is unknown."""
    return Spec(
        dtype_of(example.dtype), tuple(n if type(n) is int else None for n in example.shape)
    )


def to_torch(value: Any) -> torch.Tensor:
    """It may share the array's memory."""
    array = np.asarray(value)
    if dtypes.as_dtype(array.dtype) is dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)

"""NumPy's dtype for bfloat16, which comes from ml_dtypes.

Importing ml_dtypes takes most of a second, so only a process that meets a bfloat16 does it.
"""

import functools
from typing import Any

import numpy as np


@functools.cache
def bfloat16_dtype() -> np.dtype[Any]:
    """The dtype. To test for it, use `is_bfloat16`, which imports nothing."""
    import ml_dtypes

    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    """Whether a NumPy dtype is bfloat16."""
    return dtype.kind == "V" and dtype.type.__name__ == "bfloat16"


def kind_of(dtype: np.dtype[Any]) -> str:
    """`dtype.kind`, but "f" for bfloat16, which NumPy takes for raw bytes."""
    return "f" if is_bfloat16(dtype) else dtype.kind


def float_info(dtype: np.dtype[Any]) -> Any:
    """`np.finfo`, which does not know bfloat16."""
    if not is_bfloat16(dtype):
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def interface_type(dtype: np.dtype[Any]) -> dict[str, Any]:
    """The entries of an `__array_interface__` that give its dtype."""
    # NumPy reads `descr` only where the type string says raw bytes, as it does for bfloat16.
    return {"typestr": dtype.str, "descr": dtype}

"""Converting between float32 and 16-bit floats, which NumPy does one element at a time."""

from typing import Any

import numpy as np

from graphspan.graph.op import Array
from graphspan.native.narrow.calls import kernels

# NumPy's character codes, of the source and of the result.
_PAIRS = {"ef", "Ef", "fe", "fE"}
# On fewer elements, the call costs more than it saves.
_MIN_SIZE = 4096


def _pays(x: Array, dtype: np.dtype[Any]) -> bool:
    is_large = type(x) is np.ndarray and x.size >= _MIN_SIZE
    return is_large and x.dtype.char + dtype.char in _PAIRS and x.dtype.isnative and dtype.isnative


def convert_natively(x: Array, out: Array) -> bool:
    """Fill `out` from `x` and return True, if a native kernel suits the two."""
    if not _pays(x, out.dtype) or out.shape != x.shape or (native := kernels()) is None:
        return False
    # Arrays whose axes are in the same order in memory are converted as they lie.
    order = sorted(range(x.ndim), key=out.strides.__getitem__, reverse=True)
    source, target = x.transpose(order), out.transpose(order)
    if suits := bool(target.flags.carray):
        native.convert(source, target)
    return suits


def converted(x: Array, dtype: np.dtype[Any], copy: bool = False) -> Array:
    """`x.astype`."""
    if _pays(x, dtype) and convert_natively(x, out := np.empty_like(x, dtype)):
        return out
    return x.astype(dtype, copy=copy)

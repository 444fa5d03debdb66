"""NumPy's own inner loops, as addresses that machine code can call without the GIL."""

import ctypes
import functools
from typing import Any, NamedTuple

import numpy as np

# NumPy gives the capsule another name whenever it changes what is in it.
_CAPSULE_NAME = b"numpy_1.24_ufunc_call_info"
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _CallInfo(ctypes.Structure):
    """As the docstring of `numpy.ufunc._get_strided_loop` lays it out."""

    _fields_ = (
        ("function", ctypes.c_uint64),
        ("context", ctypes.c_uint64),
        ("auxiliary", ctypes.c_uint64),
        ("needs_gil", ctypes.c_bool),
    )


class InnerLoop(NamedTuple):
    """Call `function(context, pointers, &count, strides, auxiliary)`."""

    function: int
    context: int
    auxiliary: int


@functools.cache
def inner_loop(name: str, dtype: np.dtype[Any]) -> InnerLoop:
    """The loop of a unary ufunc, or that which reduces by a binary one.

    Raises if this NumPy does not offer it.
    """
    ufunc = getattr(np, name)
    reduces = ufunc.nin == 2
    dtypes = (None, dtype, None) if reduces else (dtype, None)
    _, capsule = ufunc._resolve_dtypes_and_context(dtypes, reduction=reduces)
    ufunc._get_strided_loop(capsule)
    info = _CallInfo.from_address(_capsule_pointer(capsule, _CAPSULE_NAME))
    if info.needs_gil:
        raise RuntimeError(f"NumPy's loop for {name} needs the GIL")
    # It must outlive the interpreter: at exit, a device's thread may still be in a loop.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(capsule))
    return InnerLoop(info.function, info.context, info.auxiliary)

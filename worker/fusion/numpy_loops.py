"""NumPy's own inner loops, for machine code to call without the GIL."""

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


# A unary ufunc's loop reads only the first two pointers and strides.
_CALLER = """
@strides.{name} = private constant [3 x i64] [i64 {first}, i64 {second}, i64 0]
define internal void @numpy.{name}(ptr %first, ptr %second, i64 %n) noinline nounwind {{
%pointers = alloca [3 x ptr]
%count = alloca i64
%p1 = getelementptr ptr, ptr %pointers, i64 1
%p2 = getelementptr ptr, ptr %pointers, i64 2
store ptr %first, ptr %pointers
store ptr %second, ptr %p1
store ptr %first, ptr %p2
store i64 %n, ptr %count
call i32 inttoptr (i64 {loop.function} to ptr)(ptr inttoptr (i64 {loop.context} to ptr), \
ptr %pointers, ptr %count, ptr @strides.{name}, ptr inttoptr (i64 {loop.auxiliary} to ptr))
ret void
}}"""


class InnerLoop(NamedTuple):
    """The addresses of a strided loop, and of the two arguments that it is always given."""

    function: int
    context: int
    auxiliary: int


@functools.cache
def numpy_loop(
    ufunc: Any, dtypes: tuple[np.dtype[Any] | None, ...], reduces: bool = False
) -> InnerLoop:
    """For the dtypes of the inputs and the output. Raises if this NumPy does not offer the loop."""
    resolved, capsule = ufunc._resolve_dtypes_and_context(dtypes, reduction=reduces)
    ufunc._get_strided_loop(capsule)
    info = _CallInfo.from_address(_capsule_pointer(capsule, _CAPSULE_NAME))
    casts = any(a is not None and a != b for a, b in zip(dtypes, resolved, strict=True))
    if info.needs_gil or casts:
        raise RuntimeError(f"NumPy's loop for {ufunc.__name__} needs the GIL, or a cast")
    # It must outlive the interpreter: at exit, a device's thread may still be in a loop.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(capsule))
    return InnerLoop(info.function, info.context, info.auxiliary)


def caller_source(name: str, dtype: np.dtype[Any]) -> str:
    """LLVM's text for `@numpy.<name>`. Raises if this NumPy does not offer the loop.

    For a unary ufunc it takes the input, the output and their length. A binary one reduces: it
    takes the running result, the input and its length.
    """
    ufunc = getattr(np, name)
    reduces = ufunc.nin == 2
    dtypes = (None, dtype, None) if reduces else (dtype, None)
    first, loop = 0 if reduces else dtype.itemsize, numpy_loop(ufunc, dtypes, reduces)
    return _CALLER.format(name=name, first=first, second=dtype.itemsize, loop=loop)

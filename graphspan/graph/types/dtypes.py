"""The element types of tensors."""

import builtins
import contextlib
from typing import TYPE_CHECKING, Any

import numpy as np

from graphspan._bfloat16 import bfloat16_dtype, float_info, is_bfloat16

_BY_NAME: dict[str, "DType"] = {}
_BY_NUMPY: dict[np.dtype[Any], "DType"] = {}


class DType:
    """An element type, with its `name` and its `numpy` dtype. `as_dtype` finds the one instance.

    `kind` is NumPy's letter for the sort of type, and is "f" for bfloat16 too.
    """

    __slots__ = ("kind", "name", "numpy")

    def __init__(self, name: str, numpy: Any) -> None:
        self.name = name
        self.numpy: np.dtype[Any] = np.dtype(numpy)
        self.kind: str = self.numpy.kind
        _BY_NAME[name] = _BY_NUMPY[self.numpy] = self

    @property
    def as_numpy_dtype(self) -> type[Any]:
        """The NumPy scalar type, or `object` for strings."""
        return object if self.kind == "O" else self.numpy.type

    @property
    def base_dtype(self) -> "DType":
        """This dtype: graphspan has no separate reference types."""
        return self

    @property
    def size(self) -> int:
        """Bytes in one element."""
        return self.numpy.itemsize

    @property
    def is_bool(self) -> builtins.bool:
        """Whether this is `bool`."""
        return self.kind == "b"

    @property
    def is_floating(self) -> builtins.bool:
        """Whether this is a real floating-point type."""
        return self.kind == "f"

    @property
    def is_complex(self) -> builtins.bool:
        """Whether this is `complex64` or `complex128`."""
        return self.kind == "c"

    @property
    def is_inexact(self) -> builtins.bool:
        """Whether this is floating-point or complex. Only such tensors have gradients."""
        return self.is_floating or self.is_complex

    @property
    def real_dtype(self) -> "DType":
        """The type of each part of a complex number. For any other type, itself."""
        return _BY_NUMPY[np.finfo(self.numpy).dtype] if self.is_complex else self

    @property
    def is_integer(self) -> builtins.bool:
        """Whether this is a signed or unsigned integer type."""
        return self.kind in "iu"

    @property
    def is_unsigned(self) -> builtins.bool:
        """Whether this is an unsigned integer type."""
        return self.kind == "u"

    @property
    def min(self) -> Any:
        """The lowest finite value."""
        return self._limits().min

    @property
    def max(self) -> Any:
        """The highest finite value."""
        return self._limits().max

    def _limits(self) -> Any:
        if self.is_floating:
            return float_info(self.numpy)
        if self.is_integer:
            return np.iinfo(self.numpy)
        raise TypeError(f"{self.name} has no lowest or highest value")

    def is_compatible_with(self, other: Any) -> builtins.bool:
        """Whether `other` names this same type."""
        return self is as_dtype(other)

    def __eq__(self, other: object) -> builtins.bool:
        try:
            return self is other or self is as_dtype(other)
        except TypeError:
            return False

    def __hash__(self) -> int:
        return hash(self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)

    def __repr__(self) -> str:
        return f"graphspan.{self.name}"

    def __str__(self) -> str:
        return self.name


class _Bfloat16(DType):
    """It has its `numpy` dtype only from the first use, which imports ml_dtypes."""

    __slots__ = ()

    def __init__(self) -> None:
        self.name, self.kind = "bfloat16", "f"
        _BY_NAME[self.name] = self

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name == "numpy":
                self.numpy = bfloat16_dtype()
            return object.__getattribute__(self, name)


bool = DType("bool", np.bool_)
int8 = DType("int8", np.int8)
int16 = DType("int16", np.int16)
int32 = DType("int32", np.int32)
int64 = DType("int64", np.int64)
uint8 = DType("uint8", np.uint8)
uint16 = DType("uint16", np.uint16)
uint32 = DType("uint32", np.uint32)
uint64 = DType("uint64", np.uint64)
bfloat16: DType = _Bfloat16()
float16 = DType("float16", np.float16)
float32 = DType("float32", np.float32)
float64 = DType("float64", np.float64)
complex64 = DType("complex64", np.complex64)
complex128 = DType("complex128", np.complex128)
string = DType("string", object)  # An object array of `bytes`.

ALL = tuple(_BY_NAME.values())
# The types of bools and numbers that NumPy has by itself.
NUMPY_NUMBERS = tuple(dtype for dtype in ALL if dtype is not string and dtype is not bfloat16)

# TensorFlow reads these as 32 bits where NumPy reads them as 64.
_ALIASES: dict[Any, DType] = {"float": float32, "half": float16, "double": float64, float: float32}


def as_dtype(type_value: Any) -> DType:
    """Return the `DType` for a name, a NumPy type or a Python type. Raises TypeError."""
    if isinstance(type_value, DType):
        return type_value
    if isinstance(type_value, np.dtype) and (known := _BY_NUMPY.get(type_value)) is not None:
        return known
    if isinstance(type_value, str | type):
        known = _ALIASES.get(type_value) or _BY_NAME.get(str(type_value))
        if known is not None:
            return known
    if isinstance(type_value, str | type | np.dtype):
        # NumPy has three ways to refuse a name, and knows more than we do.
        with contextlib.suppress(TypeError, ValueError, SyntaxError, KeyError):
            numpy = np.dtype(type_value)
            if is_bfloat16(numpy):
                return bfloat16
            return string if numpy.kind in "SUT" else _BY_NUMPY[numpy.newbyteorder("=")]
    raise TypeError(f"{type_value!r} is not a graphspan dtype; use one of {', '.join(_BY_NAME)}")

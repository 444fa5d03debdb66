"""Ops on strings, which are object arrays of `bytes` and so stay on the CPU."""

import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from graphspan._bfloat16 import kind_of
from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Shape, Spec, merge_shapes
from graphspan.ops.base.arguments import apply, convert_all, renamed
from graphspan.ops.base.core import emit
from graphspan.ops.base.rules import NUMBER, STRING, check_kind, common_dtype
from graphspan.sharding.rules import Rule, Specs, along

# Python's own parsers take more than C's do, such as "1_000".
_INTEGER = re.compile(rb"\s*[-+]?\d+\s*")
_FLOAT = re.compile(rb"\s*[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)\s*", re.I)
_UTF8_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class StringOp(Op):
    """An op that visits each element in Python."""

    cpu_only = True

    def work(self, *inputs: Any, **unused: Any) -> int:
        # One element takes about as long as this many take in a ufunc.
        return 200 * super().work(*inputs)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule:
        return along((), inputs, outputs)


def _items(x: Array) -> list[Any]:
    return list(x.reshape(-1).tolist())


def _array(items: Iterable[Any], dtype: dtypes.DType, shape: Any) -> Array:
    return np.fromiter(items, dtype.numpy).reshape(shape)


@register_op("StringJoin")
class StringJoin(StringOp):
    separator: bytes

    def infer(self, *parts: Spec) -> Spec:
        return Spec(common_dtype(STRING, *parts), _joined_shape([part.shape for part in parts]))

    def kernel(self, xp: ArrayModule, *parts: Array) -> Array:
        shape: Any = _joined_shape([part.shape for part in parts])
        columns = [_items(np.broadcast_to(part, shape)) for part in parts]
        return _array(map(self.separator.join, zip(*columns, strict=True)), dtypes.string, shape)


def _joined_shape(parts: list[Shape]) -> Shape:
    """The shape that all but the scalars share."""
    shape: Shape = None
    for part in parts:
        shape = merge_shapes(shape, part or None)
    return () if shape is None and None not in parts else shape


def string_join(inputs: Any, separator: str | bytes = "", name: str | None = None) -> Tensor:
    """The corresponding elements of a list of string tensors, joined. Scalars are repeated."""
    op = StringJoin(separator.encode() if isinstance(separator, str) else separator)
    with name_scope(name, "StringJoin", [inputs]) as scope:
        return emit(op, *convert_all(inputs, "inputs"), name=scope)


@register_op("AsString")
class AsString(StringOp):
    precision: int
    scientific: bool
    shortest: bool
    width: int
    fill: str

    def infer(self, x: Spec) -> Spec:
        if self.fill not in ("", " ", "+", "-", "0", "#"):
            raise ValueError(f"fill must be one of the characters ' +-0#'; got {self.fill!r}")
        if self.scientific and self.shortest:
            raise ValueError("choose scientific or shortest, not both")
        if x.dtype.is_complex:
            raise TypeError("as_string takes real numbers; pass it real(x) and imag(x) in turn")
        if not x.dtype.is_floating and (self.precision >= 0 or self.scientific or self.shortest):
            raise ValueError("precision, scientific and shortest are only for floating-point input")
        return Spec(dtypes.string, x.shape)

    def kernel(self, xp: ArrayModule, x: Array) -> Array:
        if x.dtype.kind == "b":
            return _array([b"true" if v else b"false" for v in _items(x)], dtypes.string, x.shape)
        real = "e" if self.scientific else "g" if self.shortest else "f"
        code = {"f": real, "O": "s"}.get(kind_of(x.dtype), "d")
        width = str(self.width) if self.width >= 0 else ""
        precision = f".{self.precision}" if self.precision >= 0 else ""
        template = f"%{self.fill}{width}{precision}{code}".encode()
        return _array([template % item for item in _items(x)], dtypes.string, x.shape)


def as_string(
    input: Any,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: str = "",
    name: str | None = None,
) -> Tensor:
    """Each element as C's `printf` writes it, with `fill` as the flag. -1 leaves a number out."""
    op = AsString(int(precision), bool(scientific), bool(shortest), int(width), fill)
    return apply(op, name, input=input)


@register_op("StringToNumber")
class StringToNumber(StringOp):
    out_type: dtypes.DType

    def infer(self, x: Spec) -> Spec:
        check_kind(STRING, x.dtype)
        return Spec(check_kind(NUMBER, self.out_type, "out_type"), x.shape)

    def kernel(self, xp: ArrayModule, x: Array) -> Array:
        return _array(map(self._parse, _items(x)), self.out_type, x.shape)

    def _parse(self, text: bytes) -> float:
        dtype = self.out_type
        if dtype.is_floating and _FLOAT.fullmatch(text):
            return float(text)
        if _INTEGER.fullmatch(text) and dtype.min <= int(text) <= dtype.max:
            return int(text)
        raise ValueError(f"cannot read {text[:80]!r} as {dtype.name}")


@register_op("gs.StringToTruncated")
class StringToTruncated(StringToNumber):
    """Also reads a number with a fraction or an exponent as an integer, rounded towards zero."""

    def _parse(self, text: bytes) -> float:
        is_real = _FLOAT.fullmatch(text) and not _INTEGER.fullmatch(text)
        if is_real and math.isfinite(number := float(text)):
            text = b"%d" % number
        return super()._parse(text)


def string_to_number(
    string_tensor: Any = None,
    out_type: Any = dtypes.float32,
    name: str | None = None,
    input: Any = None,
) -> Tensor:
    """The decimal number that each string holds. A string that holds none fails the step."""
    text = renamed("input", input, "string_tensor", string_tensor)
    return apply(StringToNumber(dtypes.as_dtype(out_type)), name, string_tensor=text)


@register_op("StringLength")
class StringLength(StringOp):
    unit: str

    def infer(self, x: Spec) -> Spec:
        if self.unit not in ("BYTE", "UTF8_CHAR"):
            raise ValueError(f"unit must be 'BYTE' or 'UTF8_CHAR'; got {self.unit!r}")
        check_kind(STRING, x.dtype)
        return Spec(dtypes.int32, x.shape)

    def kernel(self, xp: ArrayModule, x: Array) -> Array:
        items = _items(x)
        if self.unit == "UTF8_CHAR":
            items = [text.translate(None, _UTF8_CONTINUATION_BYTES) for text in items]
        return _array(map(len, items), dtypes.int32, x.shape)


def length(input: Any, name: str | None = None, unit: str = "BYTE") -> Tensor:
    """The length of each string in bytes, or with `unit="UTF8_CHAR"` in characters."""
    return apply(StringLength(unit), name, input=input)


join = string_join
to_number = string_to_number

"""The ops that turn documents into tokens. Strings are read as UTF-8."""

import re
import struct

import numpy as np

from graphspan.graph.op import Array, ArrayModule, register_op
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.ops.array.strings import StringOp
from graphspan.ops.base.rules import STRING, check_kind

_MARKS = b"\x02", b"\x03"
_WORD = 0xFFFFFFFF


@register_op("gs.ChangeCase")
class ChangeCase(StringOp):
    """Each character in upper or lower case, by itself and into one character, as C does it."""

    upper: bool

    def infer(self, x: Spec) -> Spec:
        return Spec(check_kind(STRING, x.dtype), x.shape)

    def kernel(self, xp: ArrayModule, x: Array) -> Array:
        return np.fromiter(map(self._changed, x.flat), object).reshape(x.shape)

    def _changed(self, text: bytes) -> bytes:
        if text.isascii():
            return text.upper() if self.upper else text.lower()
        if self.upper:
            return "".join(c if len(c.upper()) > 1 else c.upper() for c in text.decode()).encode()
        return "".join(c.lower()[0] for c in text.decode()).encode()


@register_op("gs.Tokenize")
class Tokenize(StringOp):
    """The tokens of each string, along a new last axis that `padding` fills.

    Tokens are the matches of the one regular expression in `patterns`, or if they are `separators`,
    what lies between the matches of each in turn. Those under `shortest` characters are dropped.
    `marked` puts the bytes 2 and 3 around each string's tokens.
    """

    patterns: tuple[str, ...]
    separators: bool
    shortest: int
    marked: bool
    padding: bytes

    def infer(self, x: Spec) -> Spec:
        self._compiled()
        return Spec(check_kind(STRING, x.dtype), None if x.shape is None else (*x.shape, None))

    def work(self, x: Array) -> int:
        return super().work(x) + 50 * sum(map(len, x.flat))

    def kernel(self, xp: ArrayModule, x: Array) -> Array:
        patterns = self._compiled()
        rows = [self._tokens(patterns, text.decode()) for text in x.flat]
        if self.marked and any(rows):
            rows = [[_MARKS[0], *row, _MARKS[1]] for row in rows]
        result = np.empty((len(rows), max(map(len, rows), default=0)), object)
        result.fill(self.padding)
        for target, row in zip(result, rows, strict=True):
            target[: len(row)] = np.fromiter(row, object)
        return result.reshape(*x.shape, result.shape[1])

    def _compiled(self) -> list[re.Pattern[str]]:
        try:
            return [re.compile(pattern, re.ASCII) for pattern in self.patterns]
        except re.error as error:
            raise ValueError(f"{error.pattern!r} is no regular expression: {error}") from None

    def _tokens(self, patterns: list[re.Pattern[str]], text: str) -> list[bytes]:
        tokens = [text]
        for pattern in patterns:
            if self.separators:  # `split` also returns the pattern's groups.
                tokens = [part for t in tokens for part in pattern.split(t)[:: pattern.groups + 1]]
            else:
                tokens = [match[0] for match in pattern.finditer(text)]
        return [token.encode() for token in tokens if len(token) >= self.shortest]


@register_op("gs.MurmurHash3")
class MurmurHash3(StringOp):
    """The 32-bit MurmurHash3 of each string, or of each number's little-endian bytes."""

    seed: int

    def infer(self, x: Spec) -> Spec:
        return Spec(dtypes.uint32, x.shape)

    def kernel(self, xp: ArrayModule, x: Array) -> Array:
        flat = x.reshape(-1)
        if x.dtype != object:
            flat = flat.astype(x.dtype.newbyteorder("<")).view(f"V{x.itemsize}")
        return np.array([self._hash(data) for data in flat.tolist()], np.uint32).reshape(x.shape)

    def _hash(self, data: bytes) -> int:
        state, whole = self.seed & _WORD, len(data) // 4 * 4
        for (word,) in struct.iter_unpack("<I", data[:whole]):
            state = (_rotated(state ^ _scrambled(word), 13) * 5 + 0xE6546B64) & _WORD
        state ^= _scrambled(int.from_bytes(data[whole:], "little")) ^ len(data)
        for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1):
            state = (state ^ state >> shift) * factor & _WORD
        return state


def _rotated(word: int, bits: int) -> int:
    return (word << bits | word >> 32 - bits) & _WORD


def _scrambled(word: int) -> int:
    return _rotated(word * 0xCC9E2D51 & _WORD, 15) * 0x1B873593 & _WORD

"""TensorFlow 1's old spellings and program scaffolding. `compat.v1` is the whole of graphspan."""

from typing import TYPE_CHECKING

from graphspan._absent import explainer
from graphspan.compat import app, dtypes, flags, gfile, logging, metrics, nest, v1  # noqa: F401

__all__ = ["as_bytes", "as_str", "as_str_any", "as_text", "v1"]


def as_bytes(bytes_or_text: bytes | bytearray | str, encoding: str = "utf-8") -> bytes:
    """Encode text, and leave bytes as they are."""
    if isinstance(bytes_or_text, str):
        return bytes_or_text.encode(encoding)
    if isinstance(bytes_or_text, bytes | bytearray):
        return bytes(bytes_or_text)
    raise TypeError(f"expected bytes or text; got {bytes_or_text!r}")


def as_text(bytes_or_text: bytes | str, encoding: str = "utf-8") -> str:
    """Decode bytes, and leave text as it is."""
    if isinstance(bytes_or_text, str):
        return bytes_or_text
    return as_bytes(bytes_or_text).decode(encoding)


as_str = as_text


def as_str_any(value: object, encoding: str = "utf-8") -> str:
    """`str(value)`, but bytes are decoded."""
    return as_text(value, encoding) if isinstance(value, bytes) else str(value)


if not TYPE_CHECKING:
    __getattr__ = explainer(__name__)

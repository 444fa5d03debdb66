"""Operations on string tensors, as in `tf.strings`."""

from graphspan.ops.strings import as_string, join, length, to_number

__all__ = [
    "as_string",
    "join",
    "length",
    "to_number",
]

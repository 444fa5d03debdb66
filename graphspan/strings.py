"""Operations on string tensors, as in `tf.strings`."""

from typing import TYPE_CHECKING

from graphspan._absent import explainer
from graphspan.ops.array.strings import as_string, join, length, to_number

__all__ = [
    "as_string",
    "join",
    "length",
    "to_number",
]


if not TYPE_CHECKING:
    __getattr__ = explainer(__name__)

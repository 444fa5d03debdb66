"""TensorFlow's protobuf messages and enums, under its own names: `schemas.GraphDef`, `DT_FLOAT`.

They are declared here because no light package has them. TensorBoard's copies lack SavedModel,
Example and the checkpoint's messages, and come with gRPC and a web server. The packages that do
have those install a `tensorflow` package, which would collide with the real one.

The classes live in a pool of their own, so TensorFlow can be imported in the same process.
"""

from typing import Any

from graphspan.tensorflow.schemas import messages
from graphspan.tensorflow.schemas.declaring import declare, find
from graphspan.tensorflow.schemas.parsing import MAX_DEPTH, parse_binary, parse_text
from graphspan.tensorflow.schemas.types import dtype_of, type_name

__all__ = ["MAX_DEPTH", "declare", "dtype_of", "parse_binary", "parse_text", "type_name"]


def __getattr__(name: str) -> Any:
    try:
        found = find(messages.FILE, name)
    except KeyError:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}") from None
    if isinstance(found, type):
        found.__module__ = __name__  # Where pickle looks for the class.
        found.__doc__ = f"TensorFlow's protobuf message `{name}`."
    globals()[name] = found
    return found

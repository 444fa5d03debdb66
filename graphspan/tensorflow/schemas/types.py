"""TensorFlow's numbers for dtypes."""

from graphspan.graph.types import dtypes
from graphspan.graph.types.dtypes import DType
from graphspan.tensorflow.schemas.messages import DATA_TYPES, REF_OFFSET

_SPELLINGS = {"FLOAT": "float32", "DOUBLE": "float64", "HALF": "float16"}
_NAMES = {number: _SPELLINGS.get(name, name.lower()) for number, name in enumerate(DATA_TYPES)}
_BY_NAME = {dtype.name: dtype for dtype in dtypes.ALL}


def type_name(number: int) -> str:
    """The name of a `DataType` in Python, such as "float32" or "variant", without "_ref"."""
    return _NAMES.get(number - REF_OFFSET if number > REF_OFFSET else number, f"dtype {number}")


def dtype_of(number: int) -> DType | None:
    """The dtype for a `DataType` or its reference type, or None if graphspan has none."""
    return _BY_NAME.get(type_name(number))

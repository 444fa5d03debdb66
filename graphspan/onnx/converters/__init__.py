"""The converters, a module for each family of ops. Importing this package registers them all."""

from graphspan.onnx.converters import (  # noqa: F401
    elementwise,
    indexing,
    layout,
    products,
    reductions,
    sources,
)

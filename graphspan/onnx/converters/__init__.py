"""The converters, a module for each family of ops. Importing this package registers them all."""

from graphspan.onnx.converters import (  # noqa: F401
    attention,
    control,
    elementwise,
    indexing,
    layout,
    normalization,
    products,
    quantization,
    recurrent,
    reductions,
    resize,
    sampling,
    sequences,
    signal,
    sources,
    windows,
)

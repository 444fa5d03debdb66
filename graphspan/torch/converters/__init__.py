"""The converters, by kind. Importing this package registers them."""

from graphspan.torch.converters import (  # noqa: F401
    elementwise,
    indexing,
    layers,
    layout,
    reductions,
    sources,
    windows,
)

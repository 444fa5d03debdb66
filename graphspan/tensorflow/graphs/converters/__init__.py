"""A converter for each TensorFlow op. Importing the package registers them all."""

from graphspan.tensorflow.graphs.converters import (  # noqa: F401
    arithmetic,
    control,
    gradients,
    images,
    indexing,
    inputs,
    layers,
    layout,
    lists,
    products,
    sources,
    state,
)

"""Layers that make their own variables, as in `tf.layers`.

A layer's variables are `kernel` and `bias` in the variable scope `name`, which is by default the
layer's own name with a number, such as `dense_1`. `reuse` shares those of an earlier layer.
"""

from typing import TYPE_CHECKING

from graphspan._absent import explainer
from graphspan.layers.normalization import batch_normalization
from graphspan.layers.objects import (
    AveragePooling2D,
    BatchNormalization,
    Conv2D,
    Dense,
    Dropout,
    Flatten,
    MaxPooling2D,
)
from graphspan.layers.stateless import (
    average_pooling1d,
    average_pooling2d,
    dropout,
    flatten,
    max_pooling1d,
    max_pooling2d,
)
from graphspan.layers.weighted import conv1d, conv2d, conv2d_transpose, dense

__all__ = [
    "AveragePooling2D",
    "BatchNormalization",
    "Conv2D",
    "Dense",
    "Dropout",
    "Flatten",
    "MaxPooling2D",
    "average_pooling1d",
    "average_pooling2d",
    "batch_normalization",
    "conv1d",
    "conv2d",
    "conv2d_transpose",
    "dense",
    "dropout",
    "flatten",
    "max_pooling1d",
    "max_pooling2d",
]

if not TYPE_CHECKING:
    __getattr__ = explainer(__name__)

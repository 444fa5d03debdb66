"""Of `tf.contrib.slim`, the names that `contrib.layers` has too, and `prefetch_queue`."""

from typing import TYPE_CHECKING

from graphspan._absent import explainer
from graphspan.contrib import prefetch_queue
from graphspan.contrib.framework import (
    create_global_step,
    get_global_step,
    get_or_create_global_step,
)
from graphspan.contrib.layers import (
    apply_regularization,
    avg_pool2d,
    batch_norm,
    conv2d,
    convolution2d,
    dropout,
    flatten,
    fully_connected,
    l1_regularizer,
    l2_regularizer,
    max_pool2d,
    variance_scaling_initializer,
    xavier_initializer,
    xavier_initializer_conv2d,
)

__all__ = [
    "apply_regularization",
    "avg_pool2d",
    "batch_norm",
    "conv2d",
    "convolution2d",
    "create_global_step",
    "dropout",
    "flatten",
    "fully_connected",
    "get_global_step",
    "get_or_create_global_step",
    "l1_regularizer",
    "l2_regularizer",
    "max_pool2d",
    "prefetch_queue",
    "variance_scaling_initializer",
    "xavier_initializer",
    "xavier_initializer_conv2d",
]

if not TYPE_CHECKING:
    __getattr__ = explainer(__name__)

"""Of `tf.contrib.slim`, the names that `contrib.layers` has too, and `prefetch_queue`."""

from typing import TYPE_CHECKING

from graphspan._absent import explainer
from graphspan.contrib import layers as _layers
from graphspan.contrib import prefetch_queue
from graphspan.contrib.framework import (
    create_global_step,
    get_global_step,
    get_or_create_global_step,
)
from graphspan.contrib.layers import *  # noqa: F403

__all__ = ["create_global_step", "get_global_step", "get_or_create_global_step", "prefetch_queue"]
__all__ += _layers.__all__

if not TYPE_CHECKING:
    __getattr__ = explainer(__name__)

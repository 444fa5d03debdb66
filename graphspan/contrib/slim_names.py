"""Of `tf.contrib.slim`, only `prefetch_queue`, which the multi-GPU tutorials use."""

from typing import TYPE_CHECKING

from graphspan._absent import explainer
from graphspan.contrib import prefetch_queue

__all__ = ["prefetch_queue"]

if not TYPE_CHECKING:
    __getattr__ = explainer("graphspan.contrib.slim")

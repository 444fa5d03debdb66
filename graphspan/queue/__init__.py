"""Queues of tensors that live on a task, as in `tf.queue`, and the readers that they drive."""

from typing import TYPE_CHECKING

from graphspan._absent import explainer
from graphspan.queue.queues import FIFOQueue, PaddingFIFOQueue, QueueBase, RandomShuffleQueue

__all__ = ["FIFOQueue", "PaddingFIFOQueue", "QueueBase", "RandomShuffleQueue"]

if not TYPE_CHECKING:
    __getattr__ = explainer(__name__)

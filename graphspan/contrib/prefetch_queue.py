"""A queue of batches that are ready, as in `tf.contrib.slim.prefetch_queue`."""

from collections.abc import Mapping
from typing import Any

from graphspan.graph.defaults import name_scope
from graphspan.queue.queues import FIFOQueue, PaddingFIFOQueue, QueueBase
from graphspan.train.inputs.queue_runner import QueueRunner, add_queue_runner

__all__ = ["prefetch_queue"]


def prefetch_queue(
    tensors: Any,
    capacity: int = 8,
    num_threads: int = 1,
    dynamic_pad: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> QueueBase:
    """A queue that a runner fills with the values of a list or dict of tensors."""
    names = list(tensors) if isinstance(tensors, Mapping) else None
    listed = list(tensors.values() if names else tensors)
    with name_scope(name, "prefetch_queue", listed):
        kind = PaddingFIFOQueue if dynamic_pad else FIFOQueue
        dtypes, shapes = [x.dtype for x in listed], [x.shape for x in listed]
        queue = kind(capacity, dtypes, shapes, names, shared_name)
        add_queue_runner(QueueRunner(queue, [queue.enqueue(tensors)] * num_threads))
        return queue

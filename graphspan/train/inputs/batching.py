"""Gathering single examples into batches, through a queue that threads fill."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from graphspan import summary
from graphspan.graph import nest
from graphspan.graph.defaults import name_scope
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Shape, format_shape, merge_shapes
from graphspan.ops.array.casting import cast
from graphspan.ops.base.core import convert_to_tensor
from graphspan.ops.base.rules import check_min_rank
from graphspan.ops.io.inputs.sparse import SparseValues
from graphspan.ops.math.elementwise.arithmetic import maximum
from graphspan.queue.queues import FIFOQueue, PaddingFIFOQueue, QueueBase, RandomShuffleQueue
from graphspan.train.inputs.queue_runner import QueueRunner, add_queue_runner


def batch(
    tensors: Any,
    batch_size: Any,
    num_threads: int = 1,
    capacity: int = 32,
    enqueue_many: bool = False,
    shapes: Any = None,
    dynamic_pad: bool = False,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Any:
    """Batches of the example that a list or dict of `tensors` gives each time that it is run.

    A queue runner computes the examples on `num_threads` threads. With `enqueue_many`, each run
    gives a row for each of several. `dynamic_pad` pads those of unknown lengths with zeros. At the
    end of the input it raises OutOfRangeError.
    """
    return _batches([tensors], num_threads, name or "batch", locals())


def batch_join(
    tensors_list: Sequence[Any],
    batch_size: Any,
    capacity: int = 32,
    enqueue_many: bool = False,
    shapes: Any = None,
    dynamic_pad: bool = False,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Any:
    """`batch`, with a thread for each of several sources of examples."""
    return _batches(tensors_list, 1, name or "batch_join", locals())


def shuffle_batch(
    tensors: Any,
    batch_size: Any,
    capacity: int,
    min_after_dequeue: int,
    num_threads: int = 1,
    seed: int | None = None,
    enqueue_many: bool = False,
    shapes: Any = None,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Any:
    """`batch`, through a `RandomShuffleQueue`."""
    return _batches([tensors], num_threads, name or "shuffle_batch", locals())


def shuffle_batch_join(
    tensors_list: Sequence[Any],
    batch_size: Any,
    capacity: int,
    min_after_dequeue: int,
    seed: int | None = None,
    enqueue_many: bool = False,
    shapes: Any = None,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Any:
    """`batch_join`, through a `RandomShuffleQueue`."""
    return _batches(tensors_list, 1, name or "shuffle_batch_join", locals())


def _batches(sources: Sequence[Any], threads: int, name: str, given: Mapping[str, Any]) -> Any:
    """`given` has the public function's arguments, by name."""
    if operator.index(threads) < 1:
        raise ValueError(f"num_threads must be at least 1; got {threads}")
    with name_scope(name, values=nest.flatten(sources)) as scope:
        examples = _examples(sources)
        queue = _queue(examples, given)
        enqueue = queue.enqueue_many if given["enqueue_many"] else queue.enqueue
        add_queue_runner(QueueRunner(queue, [enqueue(own) for own in examples] * threads))
        kept = given.get("min_after_dequeue", 0)
        full = cast(maximum(queue.size() - kept, 0), dtypes.float32) / (given["capacity"] - kept)
        summary.scalar(f"fraction_of_{given['capacity'] - kept}_full", full)
        take = queue.dequeue_up_to if given["allow_smaller_final_batch"] else queue.dequeue_many
        result = take(given["batch_size"], scope)
    if isinstance(sources[0], Mapping):
        return dict(zip(nest.ordered_keys(sources[0]), nest.flatten(result), strict=True))
    return result


def _examples(sources: Sequence[Any]) -> list[list[Tensor]]:
    if not sources or not all(isinstance(own, list | tuple | Mapping) and own for own in sources):
        raise ValueError(f"an example must be a list or dict of tensors; got {sources!r}")
    examples, signatures = [], set()
    for own in sources:
        keys = nest.ordered_keys(own) if isinstance(own, Mapping) else range(len(own))
        if any(isinstance(own[key], SparseValues) for key in keys):
            raise TypeError(
                "cannot batch what a VarLenFeature gives; batch its values with dynamic_pad=True, "
                "or batch the records and then use parse_example"
            )
        examples.append([convert_to_tensor(own[key]) for key in keys])
        signatures.add(tuple(zip(keys, (x.dtype.name for x in examples[-1]), strict=True)))
    if len(signatures) > 1:
        raise TypeError(f"all sources must give the same components; got {sorted(signatures)}")
    return examples


def _queue(examples: Sequence[Sequence[Tensor]], given: Mapping[str, Any]) -> QueueBase:
    pads, shapes = given.get("dynamic_pad", False), given["shapes"]
    if shapes is None:
        shapes = [_shape(own, given["enqueue_many"], pads) for own in zip(*examples, strict=True)]
    kinds, capacity, shared = (
        [x.dtype for x in examples[0]],
        given["capacity"],
        given["shared_name"],
    )
    if "min_after_dequeue" in given:
        kept, seed = given["min_after_dequeue"], given["seed"]
        return RandomShuffleQueue(capacity, kept, kinds, shapes, seed=seed, shared_name=shared)
    return (PaddingFIFOQueue if pads else FIFOQueue)(capacity, kinds, shapes, shared_name=shared)


def _shape(tensors: Sequence[Tensor], many: bool, pads: bool) -> Shape:
    """That of one component, in all the sources."""
    shape: Shape = None
    for tensor in tensors:
        own = tensor.spec.shape
        check_min_rank(own, int(many), "with enqueue_many, each tensor")
        shape = merge_shapes(shape, own and own[int(many) :])
    if shape is None or (None in shape and not pads):
        raise ValueError(
            f"examples need known shapes to be batched, and {tensors[0].name!r} has "
            f"{format_shape(shape)}; use set_shape() or reshape(), or pass dynamic_pad=True"
        )
    return shape

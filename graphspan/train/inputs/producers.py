"""Queues that go through a list again and again, such as the names of the input files."""

import operator
from collections.abc import Sequence
from typing import Any

from graphspan import summary
from graphspan.graph.defaults import GraphKeys, control_dependencies, name_scope
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import format_shape, merge_shapes
from graphspan.graph.types.tensor_shape import as_shape
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import cast
from graphspan.ops.base.core import add_node, constant, convert_to_tensor, identity, is_tensor
from graphspan.ops.base.rules import check_min_rank
from graphspan.ops.control.checks import Assert
from graphspan.ops.indexing.gathering import gather
from graphspan.ops.io.inputs.files import as_names, matching_files
from graphspan.ops.math.ranges import range as range_of
from graphspan.ops.queues.reader_ops import CountEpoch
from graphspan.ops.random.distributions import random_shuffle
from graphspan.ops.variables.variable import Variable
from graphspan.queue.queues import FIFOQueue
from graphspan.train.inputs.queue_runner import QueueRunner, add_queue_runner


def _local(value: Any, name: str | None, **options: Any) -> Variable:
    return Variable(value, False, [GraphKeys.LOCAL_VARIABLES], name=name, **options)


def match_filenames_once(pattern: Any, name: str | None = None) -> Variable:
    """A local variable with the sorted names of the files that match one or more patterns."""
    with name_scope(name, "matching_filenames", [pattern]) as scope:
        return _local(matching_files(pattern), scope, validate_shape=False)


def limit_epochs(tensor: Any, num_epochs: int | None = None, name: str | None = None) -> Any:
    """`tensor` for `num_epochs` runs, and then OutOfRangeError. A local variable counts them."""
    if num_epochs is None:
        return tensor
    if operator.index(num_epochs) < 1:
        raise ValueError(f"num_epochs must be at least 1, or None; got {num_epochs}")
    with name_scope(name, "limit_epochs", [tensor]) as scope:
        epochs = _local(constant(0, dtypes.int64), "epochs")
        with epochs.graph.colocate_with(epochs, ignore_existing=True):
            counted = add_node(CountEpoch(int(num_epochs)), [epochs.value()])
        with control_dependencies([counted]):
            return identity(tensor, scope)


def input_producer(
    input_tensor: Any,
    element_shape: Any = None,
    num_epochs: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    capacity: int = 32,
    shared_name: str | None = None,
    summary_name: str | None = None,
    name: str | None = None,
    cancel_op: Operation | None = None,
) -> FIFOQueue:
    """A queue that a runner fills with the rows of a tensor, `num_epochs` times or for ever.

    With `shuffle`, each epoch has its own order. `num_epochs` needs `local_variables_initializer`.
    """
    with name_scope(name, "input_producer", [input_tensor]) as scope:
        rows = convert_to_tensor(input_tensor, name="input_tensor")
        check_min_rank(rows.spec.shape, 1, "the input")
        shape = merge_shapes(rows.spec.shape and rows.spec.shape[1:], as_shape(element_shape))
        if shape is None or None in shape:
            raise ValueError(
                f"the input's rows have the shape {format_shape(shape)}; give an element_shape"
            )
        # Without a row, the runner would spin and its queue stay empty.
        with control_dependencies([Assert(shapes.shape(rows)[0] > 0, [f"{scope[:-1]} is empty"])]):
            rows = identity(rows)
        rows = limit_epochs(random_shuffle(rows, seed) if shuffle else rows, num_epochs)
        queue = FIFOQueue(capacity, [rows.dtype], [shape], shared_name=shared_name, name=scope)
        add_queue_runner(QueueRunner(queue, [queue.enqueue_many([rows])], cancel_op=cancel_op))
        if summary_name is not None:
            summary.scalar(summary_name, cast(queue.size(), dtypes.float32) / capacity)
        return queue


def string_input_producer(
    string_tensor: Any,
    num_epochs: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    capacity: int = 32,
    shared_name: str | None = None,
    name: str | None = None,
    cancel_op: Operation | None = None,
) -> FIFOQueue:
    """`input_producer` for a vector of strings, such as the names of the files for a reader."""
    if not is_tensor(string_tensor) and not len(string_tensor):
        raise ValueError("string_input_producer needs at least one string; the list is empty")
    with name_scope(name, "input_producer", [string_tensor]) as scope:
        strings = convert_to_tensor(as_names(string_tensor), dtypes.string)
        options = num_epochs, shuffle, seed, capacity, shared_name, f"fraction_of_{capacity}_full"
        return input_producer(strings, [], *options, scope, cancel_op)


def range_input_producer(
    limit: Any,
    num_epochs: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    capacity: int = 32,
    shared_name: str | None = None,
    name: str | None = None,
) -> FIFOQueue:
    """`input_producer` for the integers from 0 to `limit - 1`."""
    with name_scope(name, "input_producer", [limit]) as scope:
        options = num_epochs, shuffle, seed, capacity, shared_name, f"fraction_of_{capacity}_full"
        return input_producer(range_of(limit), [], *options, scope)


def slice_input_producer(
    tensor_list: Sequence[Any],
    num_epochs: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    capacity: int = 32,
    shared_name: str | None = None,
    name: str | None = None,
) -> list[Tensor]:
    """A row of each tensor, all at the index that a `range_input_producer` gives."""
    with name_scope(name, "input_producer", tensor_list):
        tensors = [convert_to_tensor(value) for value in tensor_list]
        lengths = {own.spec.shape[0] for own in tensors if own.spec.shape} - {None}
        if not tensors or len(lengths) > 1:
            given = ", ".join(str(own.spec) for own in tensors)
            raise ValueError(f"tensor_list needs tensors with equally many rows; got [{given}]")
        count = shapes.shape(tensors[0])[0]
        indices = range_input_producer(count, num_epochs, shuffle, seed, capacity, shared_name)
        index = indices.dequeue()
        return [gather(own, index) for own in tensors]

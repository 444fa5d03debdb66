"""The queues that a graph declares."""

import dataclasses
import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any

from graphspan.graph.defaults import get_default_graph, init_scope, name_scope
from graphspan.graph.device_spec import DeviceSpec
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes as types
from graphspan.graph.types.spec import Shape, format_shape
from graphspan.graph.types.tensor_shape import Dimension, TensorShape, as_shape
from graphspan.ops.base.arguments import convert_indices
from graphspan.ops.base.core import add_node, convert_to_tensor, emit
from graphspan.ops.queues import queue_ops
from graphspan.ops.queues.state import Layout
from graphspan.ops.random.distributions import node_seed
from graphspan.ops.random.streams import Seed
from graphspan.ops.state.variable_ops import SESSION_CONTAINER


class _SharedResources(dict[str, Tensor]):
    """Those of one graph, by their `shared_name`."""


def private_resource(scope: str) -> Tensor:
    """The node that a session's own queue or reader lives beside."""
    with init_scope():
        return emit(queue_ops.Resource(types.bool, (), SESSION_CONTAINER), name=scope)


def _shared_resource(shared_name: str) -> Tensor:
    """Tasks know a variable by its node's name, so that is made of nothing but `shared_name`."""
    graph = get_default_graph()
    shared = graph._state(_SharedResources)
    # Node names ignore case.
    spelt = re.sub(r"[^a-z0-9_]", lambda found: f"-{ord(found[0]):x}-", shared_name)
    name = f"shared_queues/{spelt}/"
    with init_scope():
        op = queue_ops.Resource(types.bool, (), graph._scopes.container)
        if shared_name not in shared:
            shared[shared_name] = emit(op, name=name)
            return shared[shared_name]
        first, again = shared[shared_name], emit(op, name="again")
    if _home(first) != _home(again):
        raise ValueError(
            f"the graph has a queue with the shared_name {shared_name!r} on another task or in "
            f"another container, made at {first.op._origin_text}; give each its own name"
        )
    return first


def _home(resource: Tensor) -> tuple[Any, ...]:
    device = DeviceSpec.from_string(resource.device)
    return device.job, device.task or 0, resource.op.get_attr("container")


class QueueBase:
    """A queue whose elements each have one tensor for each of `dtypes`.

    It lives on the CPU of the task that the device scope names. With a `shared_name`, all sessions
    on a cluster that declare it there share it, until `Session.reset`. Otherwise each has its own.
    With `names`, an element is a dict. A negative `capacity` sets no limit.
    """

    _pads = False

    def __init__(
        self,
        capacity: int,
        dtypes: Any,
        shapes: Any = None,
        names: Any = None,
        shared_name: str | None = None,
        name: str | None = "fifo_queue",
        *,
        _min_after_dequeue: int | None = None,
        _seed: Seed = None,
    ) -> None:
        kinds = tuple(map(types.as_dtype, _as_list(dtypes)))
        if not kinds or not operator.index(capacity):
            raise ValueError(f"a queue needs a capacity and dtypes; got {capacity} and {dtypes!r}")
        self._names = None if names is None else _as_list(names)
        if self._names is not None and len(set(self._names)) != len(kinds):
            raise ValueError(f"a queue needs a different name for each dtype; got {names!r}")
        dims = _component_shapes(shapes, len(kinds), self._pads)
        self._layout = Layout(int(capacity), kinds, dims, _min_after_dequeue)
        self._seed = _seed
        self._fed_by = queue_ops.STEPS if shared_name else queue_ops.NOTHING
        self._takers: list[Operation] = []
        with name_scope(name, "queue") as scope:
            self._name, self._label = scope[:-1], shared_name or scope[:-1]
            self._resource = (
                _shared_resource(shared_name) if shared_name else private_resource(scope)
            )

    @property
    def name(self) -> str:
        """Its name in the graph."""
        return self._name

    @property
    def queue_ref(self) -> Tensor:
        """A tensor that stands for the queue, for `colocate_with`."""
        return self._resource

    @property
    def dtypes(self) -> list[types.DType]:
        """The type of each component."""
        return list(self._layout.dtypes)

    @property
    def shapes(self) -> list[TensorShape]:
        """The shape of each component, as far as it is known."""
        return list(map(TensorShape, self._layout.shapes))

    @property
    def names(self) -> list[str] | None:
        """The name of each component, if they have names."""
        return self._names

    def _add(
        self, kind: Any, fields: Sequence[Any], inputs: Sequence[Tensor], name: str
    ) -> Operation:
        """Add a node of a `QueueOp`, beside the queue."""
        op = kind(self._label, tuple(self._layout), self._seed, self._fed_by, *fields)
        with self._resource.graph.colocate_with(self._resource, ignore_existing=True):
            return add_node(op, [self._resource, *inputs], name)

    def _note_feeder(self, feeder: str) -> None:
        """Tell the nodes that take elements, which may have been made first, what to wait for."""
        if self._fed_by != queue_ops.RUNNERS and self._resource.op.name == self._name:
            if self._fed_by != feeder:
                for node in self._takers:
                    node._op = dataclasses.replace(node._op, fed_by=feeder)  # type: ignore[type-var]
            self._fed_by = feeder

    def _enqueue(self, vals: Any, many: bool, name: str | None, default: str) -> Operation:
        if isinstance(vals, Mapping) != (self._names is not None) or (
            self._names is not None and set(vals) != set(self._names)
        ):
            wanted = "a list of tensors" if self._names is None else f"a dict of {self._names}"
            raise ValueError(f"the queue {self._name!r} takes {wanted}; got {vals!r}")
        values = _as_list(vals) if self._names is None else [vals[key] for key in self._names]
        if len(values) != len(self.dtypes):
            raise ValueError(
                f"the elements of the queue {self._name!r} have {len(self.dtypes)} components; got "
                f"{len(values)}. A list holds the components, so write [[1, 2]] for one vector"
            )
        with name_scope(name, self._scope(default), [self._resource]) as scope:
            tensors = list(map(convert_to_tensor, values, self.dtypes))
            node = self._add(queue_ops.Enqueue, [many], tensors, scope)
        self._note_feeder(queue_ops.STEPS)
        return node

    def _scope(self, action: str) -> str:
        return f"{self._name.rpartition('/')[2]}_{action}"

    def enqueue(self, vals: Any, name: str | None = None) -> Operation:
        """Add one element, once there is room. Raises CancelledError if the queue is closed."""
        return self._enqueue(vals, False, name, "enqueue")

    def enqueue_many(self, vals: Any, name: str | None = None) -> Operation:
        """Add an element for each row of the components. If it is cancelled, some may be in."""
        return self._enqueue(vals, True, name, "EnqueueMany")

    def _dequeue(self, n: Any, or_fewer: bool, name: str | None, default: str) -> Any:
        with name_scope(name, self._scope(default), [self._resource]) as scope:
            count = [] if n is None else [convert_indices(n, "n")]
            node = self._add(queue_ops.Dequeue, [or_fewer], count, scope)
        self._takers.append(node)
        if self._names is not None:
            return dict(zip(self._names, node.outputs, strict=True))
        return node.outputs[0] if len(node.outputs) == 1 else list(node.outputs)

    def dequeue(self, name: str | None = None) -> Any:
        """Take one element, once there is one: a tensor, or a list or dict of several.

        Raises OutOfRangeError if the queue is closed and empty.
        """
        return self._dequeue(None, False, name, "Dequeue")

    def dequeue_many(self, n: Any, name: str | None = None) -> Any:
        """Take `n` elements, stacked. Raises OutOfRangeError if the queue is closed with fewer."""
        return self._dequeue(n, False, name, "DequeueMany")

    def dequeue_up_to(self, n: Any, name: str | None = None) -> Any:
        """Like `dequeue_many`, but a closed queue gives the rest as a smaller batch."""
        return self._dequeue(n, True, name, "DequeueUpTo")

    def close(self, cancel_pending_enqueues: bool = False, name: str | None = None) -> Operation:
        """Refuse later enqueues, and if asked those that wait. What is in can still be taken."""
        fields = [bool(cancel_pending_enqueues)]
        return self._add(queue_ops.Close, fields, [], name or self._scope("Close"))

    def _status(self, name: str, by_runner: bool = False) -> Operation:
        return self._add(queue_ops.Status, [by_runner], [], name)

    def size(self, name: str | None = None) -> Tensor:
        """The number of elements."""
        return self._status(name or self._scope("Size")).outputs[0]

    def is_closed(self, name: str | None = None) -> Tensor:
        """Whether `close` has run."""
        return self._status(name or self._scope("Is_Closed")).outputs[1]


class FIFOQueue(QueueBase):
    """A queue that gives its elements in the order in which they came. See `QueueBase`."""


class PaddingFIFOQueue(QueueBase):
    """A `FIFOQueue` whose `shapes` may have None. A batch is padded with zeros to its longest."""

    _pads = True


class RandomShuffleQueue(QueueBase):
    """A queue that gives its elements in a random order. See `QueueBase`.

    Until it is closed, a dequeue leaves at least `min_after_dequeue` elements, to keep them mixed.
    """

    def __init__(
        self,
        capacity: int,
        min_after_dequeue: int,
        dtypes: Any,
        shapes: Any = None,
        names: Any = None,
        seed: int | None = None,
        shared_name: str | None = None,
        name: str | None = "random_shuffle_queue",
    ) -> None:
        kept = operator.index(min_after_dequeue)
        if kept < 0 or 0 <= capacity <= kept:
            raise ValueError(
                f"min_after_dequeue must be at least 0, and below the capacity of {capacity}; "
                f"got {kept}"
            )
        options = dtypes, shapes, names, shared_name, name
        super().__init__(capacity, *options, _min_after_dequeue=kept, _seed=node_seed(seed))


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _component_shapes(shapes: Any, count: int, pads: bool) -> tuple[Shape, ...]:
    if shapes is None and not pads:
        return (None,) * count
    listed = _as_list(shapes)
    if shapes is not None and all(isinstance(dim, int | Dimension | None) for dim in listed):
        listed = [listed]
    dims = tuple(map(as_shape, listed))
    if len(dims) != count:
        raise ValueError(f"a queue needs a shape for each of its {count} dtypes; got {shapes!r}")
    for shape in dims:
        if shape is None or (None in shape and not pads):
            raise ValueError(
                f"a queue's shapes must have {'known ranks' if pads else 'known lengths'}; got "
                f"{format_shape(shape)}. Use set_shape(), or pad with a PaddingFIFOQueue"
            )
    return dims

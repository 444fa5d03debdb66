"""What a master gives a worker to run, and the ops that exist only there."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from graphspan.graph.node import Node
from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.types.dtypes import DType
from graphspan.graph.types.spec import Spec
from graphspan.wire.framing.bfloat16 import widen

_ADDED_SUFFIX = re.compile(r"(/_(send|recv|hold|read|copy)_\d+|/_widen)+$")


@register_op("_Send")
class Send(Op):
    """Sends its input to the device `to`. Without an input it carries a control edge.

    In a loop's body, `every` makes it act only in every so-many-th iteration. If it is
    `polled`, the tensor may travel by a FIFO.
    """

    edge: int
    to: str
    every: int = 1
    bfloat16: bool = False
    polled: bool = False


@register_op("_Recv")
class Recv(Op):
    """Waits for the Send with the same `edge`, in the same iteration, on the device `source`."""

    edge: int
    source: str
    every: int = 1
    bfloat16: bool = False
    polled: bool = False


@register_op("_Hold")
class Hold(Op):
    """Keeps a large tensor on its task until the control input, its receiver's request, comes."""

    constant_time = True
    is_identity = True


@register_op("_FromBfloat16")
class FromBfloat16(Op):
    """Makes float32 of the bits that a Recv got."""

    def result_shape(self, bits: Array) -> tuple[int, ...]:
        return tuple(bits.shape)

    def kernel(self, xp: ArrayModule, bits: Array, out: Array = None) -> Array:
        return widen(bits, xp.empty(bits.shape, xp.float32) if out is None else out)


@register_op("_Feed")
class Feed(Op):
    """The array at `index` among those that the master sends this task with a step."""

    index: int


@register_op("_Fetch")
class Fetch(Op):
    """Makes its input the array at `index` among those that this task sends back."""

    index: int


@register_op("_LargeConst")
class LargeConst(Op):
    """A constant whose bytes stay on the client until a task needs them."""

    digest: bytes
    dtype: DType
    shape: tuple[int, ...]

    constant_time = True
    certain_shape = True
    is_constant = True

    def infer(self) -> Spec:
        return Spec(self.dtype, self.shape)


def carried_name(node: Node) -> str:
    """The name of the user's node whose tensor a Send, Recv, Hold or read has."""
    return _ADDED_SUFFIX.sub("", node.name)


def work_of(nodes: Sequence[Node]) -> list[Node]:
    """The nodes of a partition that each step runs, outside its branches and loops."""
    return [n for n in nodes if n.region is None and not (n.op.is_constant or n.op.is_variable)]


def collective_users(nodes: Sequence[Node]) -> dict[int, Node]:
    """For each Recv of a partition that serves a collective, by id: the first node of that."""
    brought: dict[int, int] = {}
    users: dict[int, Node] = {}
    for node in nodes:
        if isinstance(node.op, Recv):
            brought[node.id] = node.id
        elif isinstance(node.op, FromBfloat16):
            brought[node.id] = node.inputs[0][0]
        elif node.op.collective_kind:
            for source, _ in node.inputs:
                if source in brought:
                    users.setdefault(brought[source], node)
    return users


class Partition(NamedTuple):
    """One device's nodes.

    Those with the same `region` run in this order. An If or While node comes after the nodes of its
    regions and before its Merge or Exit nodes, and its one input is the predicate.
    """

    device: str
    nodes: tuple[Node, ...]


class TaskPlan(NamedTuple):
    """One task's share of a plan."""

    partitions: tuple[Partition, ...]
    # It begins by waiting for another task, so the first tensor starts it and the master need not.
    starts_on_tensor: bool
    # It ends by sending to another task, whose completion implies its own, so it reports nothing.
    ends_silently: bool

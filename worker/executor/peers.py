"""How the devices of a loop agree to use rings, wake each other, and part.

Two CPUs that send to each other in a loop each begin it with a greeting, even if they run it in
Python. A greeting brings the sender's shared memory, or nothing. If both bring that, all their
edges are rings, and they end with a farewell, which follows every call to wake up. So no message
outlives its step.
"""

import collections
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from graphspan.graph.node import Node
from graphspan.ops.base.waiting import Waiting
from graphspan.protocol.partition import Recv, Send
from graphspan.protocol.settings import is_cpu
from graphspan.wire.framing.frames import Arrays
from graphspan.worker.codegen.instructions import Block, Opcode
from graphspan.worker.codegen.transfers import Outlet

# Each takes the place of the iteration, in the key of a transfer.
GREETING, WAKE_UP, FAREWELL = -1, -2, -3


class Peer(NamedTuple):
    """Another device of a loop."""

    device: str
    outlet: Outlet
    # The first edge to it and the first from it, whose keys these messages borrow.
    edge_out: int
    edge_in: int

    def key(self, counters: Sequence[int], kind: int) -> tuple[int, ...]:
        """Of one of the three messages from it. `counters` count the loops around this one."""
        return self.edge_in, *counters, kind

    def tell(self, step_id: int, counters: Sequence[int], kind: int, arrays: Arrays = ()) -> None:
        """Send it one of the three messages."""
        assert self.outlet.send is not None
        self.outlet.send(step_id, (self.edge_out, *counters, kind), arrays, False)


def other_end(op: Send | Recv) -> str:
    """The device at the other end of a transfer."""
    return op.to if isinstance(op, Send) else op.source


def peers_of(block: Block, outlet: Callable[[Node], Outlet]) -> list[Peer]:
    """Each of them finds this device among its own, since both look at the same edges."""
    sent: dict[str, list[int]] = collections.defaultdict(list)
    received: dict[str, list[int]] = collections.defaultdict(list)
    outlets = {}
    for node in _transfers(block):
        if isinstance(node.op, Send):
            sent[node.op.to].append(node.op.edge)
            outlets[node.op.to] = outlet(node)
        elif isinstance(node.op, Recv):
            received[node.op.source].append(node.op.edge)
    devices = [device for device in sent if device in received and is_cpu(device)]
    return [Peer(own, outlets[own], min(sent[own]), min(received[own])) for own in devices]


def _transfers(block: Block) -> Iterator[Node]:
    """Not those of the loops inside it, which see to their own."""
    for instruction in block.instructions:
        yield from (node for node, _ in instruction.exits)
        if instruction.opcode is Opcode.RECV:
            yield instruction.node
        elif instruction.opcode is Opcode.BRANCH:
            for inner in instruction.blocks:
                yield from _transfers(inner)


def take(inbox: dict[Any, Any], key: Any) -> Waiting[Any]:
    """Wait for a message."""
    if key not in inbox:
        yield key
    return inbox.pop(key)

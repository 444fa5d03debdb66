"""The transfers of a program that the core makes by a FIFO."""

from collections.abc import Iterator
from typing import NamedTuple

from graphspan.native.library import Parcel
from graphspan.protocol.partition import Recv, Send
from graphspan.worker.codegen.emitter import Environment
from graphspan.worker.codegen.instructions import Opcode
from graphspan.worker.executor.passes import Action, Operand, Schedule
from graphspan.worker.fifos import Receiver, Sender, parcel_of


class Polled(NamedTuple):
    """One end of an edge."""

    fifo: Sender | Receiver
    # None if its tensors are too large.
    parcel: Parcel | None
    # What a Recv gives.
    outputs: list[Operand]
    # Another Send to the same FIFO follows, before the program can wait or jump.
    more: bool


def polled_edges(schedule: Schedule, environment: Environment) -> dict[int, Polled]:
    """By edge."""
    found: dict[int, Polled] = {}
    ahead: set[Sender | Receiver] = set()
    for action in reversed(schedule.actions):
        if action.opcode not in (None, Opcode.SEND):
            ahead.clear()
        for op, fifo, plan_id in _fifo_of(action, environment):
            key = (op.edge,) if schedule.repeats else op.edge
            parcel = parcel_of(fifo, plan_id, key, None, ())
            for shape, place in (*action.inputs, *action.outputs):
                parcel = parcel_of(fifo, plan_id, key, place.dtype, shape)
            found[op.edge] = Polled(fifo, parcel, [*action.outputs], fifo in ahead)
            if isinstance(op, Send) and op.every == 1 and parcel is not None:
                ahead.add(fifo)
    return found


def _fifo_of(
    action: Action, environment: Environment
) -> Iterator[tuple[Send | Recv, Sender | Receiver, int]]:
    if (node := action.node) is None or action.opcode is Opcode.CONTINUE:
        return
    if isinstance(node.op, Send) and node.op.polled:
        outlet = environment.outlet(node)
        if outlet.fifo is not None:
            yield node.op, outlet.fifo, outlet.plan_id
    elif isinstance(node.op, Recv) and node.op.polled and (inlet := environment.inlet(node)):
        yield node.op, inlet.fifo, inlet.plan_id

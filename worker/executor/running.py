"""One run of a program: all that the core leaves to Python."""

import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from graphspan.graph.node import Node
from graphspan.graph.op import Array, Op
from graphspan.graph.types.spec import format_shape
from graphspan.native.library import LENT_BYTES, Status
from graphspan.ops.base.waiting import Waiting
from graphspan.protocol.partition import Recv, Send
from graphspan.wire.memory.buffers import ONLY_LOCAL, owns_its_memory, shareable_segment
from graphspan.wire.memory.pool import SMALL_BYTES
from graphspan.worker.codegen.kernels import SMALL_WORK, explain, outputs_of
from graphspan.worker.codegen.transfers import Outlet
from graphspan.worker.executor import peers
from graphspan.worker.executor.passes import Action, Operand
from graphspan.worker.executor.peers import FAREWELL, GREETING, WAKE_UP, Peer
from graphspan.worker.fifos import Receiver, Sender

if TYPE_CHECKING:
    from graphspan.worker.executor.loops import NativeLoop
    from graphspan.worker.runtime.run import Run, TaskStep

# Each message takes this path, and looking up a member of an enum is slow.
_CALLING = int(Status.CALLING)


class LoopRun:
    """Making one greets the loop's peers."""

    def __init__(self, loop: "NativeLoop", step: "TaskStep", counters: Sequence[int]) -> None:
        self._loop, self._step, self._counters = loop, step, counters
        self._program, self._frame = loop.program, loop.take_frame()
        self._machine, self._noted = self._frame.machine, 0
        self._machine.step = step.id
        # The peers that were offered rings, and then those that have them, with their memory.
        self._peers: dict[str, tuple[Peer, Array]] = {}
        # How much of what the rings have sent to each peer has been counted.
        self._ring_bytes: dict[str, int] = {}
        shared = self._frame.shared
        for peer in loop.peers:
            can_read = peer.outlet.shares_memory and shareable_segment(shared) is not None
            if offers := can_read or not peer.outlet.remote:
                self._peers[peer.device] = peer, None
            peer.tell(step.id, counters, GREETING, (shared,) * offers)

    def set_inputs(self, inputs: list[Array]) -> None:
        """Take the arguments and then the large constants out of the list."""
        for position, operand in enumerate(self._loop.inputs):
            value, inputs[position] = inputs[position], None
            is_spare = sys.getrefcount(value) == ONLY_LOCAL and owns_its_memory(value)
            self._frame.set(operand, value, is_spare and value.flags.aligned)
        if self._loop.budget is not None:
            self._loop.budget.hold(self._step.id, False, *self._frame.arrays())

    def finish(self, run: "Run") -> Waiting[list[Array]]:
        """Run the loop, and return its results."""
        step, counters, loop, frame = self._step, self._counters, self._loop, self._frame
        for peer in loop.peers:
            theirs = yield from peers.take(step.inbox, peer.key(counters, GREETING))
            if self._peers.pop(peer.device, None) and theirs is not None:
                self._peers[peer.device] = peer, theirs
                frame.connect(peer.device, theirs)
        yield from self._iterate(run)
        for peer, _ in self._peers.values():
            peer.tell(step.id, counters, FAREWELL)
        results = [frame.result(loop.inputs[position]) for position in loop.results]
        for peer, _ in self._peers.values():
            yield from peers.take(step.inbox, peer.key(counters, FAREWELL))
            step.inbox.pop(peer.key(counters, WAKE_UP), None)
        if not loop.peers and loop.budget is None and frame.reset():
            loop.idle_frames.append(frame)
        return results

    def _iterate(self, run: "Run") -> Waiting[None]:
        step, machine, loop, frame = self._step, self._machine, self._loop, self._frame
        go_on, calls, inbox = loop.core.gs_run, self._program.calls, step.inbox
        variables = loop.variables.inputs
        # Polling for a ring would keep the event loop from everything else.
        needs_thread = bool(self._peers) or loop.has_long_stretch
        while True:
            left_s = run.slice_end - time.perf_counter()
            if not step.alive or left_s <= 0 or (needs_thread and run.on_loop):
                self._note_iterations()
                yield None
                continue
            if loop.receivers:  # What it needs may be in the inbox already.
                machine.patience_ns = 0 if inbox else loop.receivers[0].patience_ns(run.on_loop)
            status = go_on(frame.pointer, int(left_s * 1e9))
            for receiver in loop.receivers:
                receiver.after_polling()
            if status != _CALLING:
                if status == Status.WAKING:
                    self._wake(machine.next - 1)
                elif status == Status.SLEEPING:
                    key = self._peers[self._device_at(machine.next)][0].key(self._counters, WAKE_UP)
                    yield from peers.take(inbox, key)
                elif status == Status.FINISHED:
                    self._note_iterations()
                    return
                continue
            if (action := calls.get(machine.next - 1)) is None:
                frame.reclaim(*self._program.instructions[machine.next - 1, 2:].tolist())
                continue
            node = action.node
            assert node is not None
            try:
                if type(op := node.op) is Recv:
                    fifo = loop.polled[op.edge].fifo if op.edge in loop.polled else None
                    take = fifo.wait if isinstance(fifo, Receiver) else peers.take
                    self._receive(action, (yield from take(inbox, self._key(op.edge))))
                elif type(op) is Send:
                    self._send(action, op, loop.outlets[node.id])
                else:
                    inputs = [*variables.get(node.id, ()), *map(frame.view, action.inputs)]
                    if not step.alive or (run.on_loop and op.work(*inputs) >= SMALL_WORK):
                        yield None
                    self._call(node, inputs, action.outputs)
            except Exception as error:
                raise explain(error, node, node.device) from None

    def _note_iterations(self) -> None:
        self._loop.note_iterations(self._machine.iteration - self._noted)
        self._noted = self._machine.iteration
        for device, (peer, _) in self._peers.items():
            if peer.outlet.fifo is not None:
                total = self._frame.ring_bytes(device)
                peer.outlet.fifo.ring_bytes += total - self._ring_bytes.get(device, 0)
                self._ring_bytes[device] = total

    def _key(self, edge: int) -> Any:
        return edge, *self._counters, self._machine.iteration

    def _edge_at(self, position: int) -> Send | Recv:
        return self._program.edges[self._program.instructions.item(position, 1)]

    def _device_at(self, position: int) -> str:
        return peers.other_end(self._edge_at(position))

    def _wake(self, position: int) -> None:
        if (connected := self._peers.get(self._device_at(position))) is not None:
            connected[0].tell(self._step.id, self._counters, WAKE_UP)
        elif isinstance(fifo := self._loop.polled[self._edge_at(position).edge].fifo, Sender):
            fifo.flush()

    def _receive(self, action: Action, value: Array) -> None:
        for operand in action.outputs:
            _check(value, operand)
            self._frame.receive(operand, value)

    def _send(self, action: Action, op: Send, outlet: Outlet) -> None:
        remote, shares, send = outlet[:3]
        assert send is not None
        arrays = []
        for operand in action.inputs:
            # A ring needs each block to stay where it is.
            lends = remote and not shares and not self._peers
            if lends and operand.place.buffer.nbytes >= LENT_BYTES:
                arrays.append(self._frame.lend(operand))
            else:
                arrays.append(self._loop.pool.copy(self._frame.view(operand), shared=shares))
        if (edge := self._loop.polled.get(op.edge)) is not None and edge.parcel is not None:
            assert isinstance(edge.fifo, Sender)
            edge.fifo.note_refusal()
        send(self._step.id, self._key(op.edge), arrays, False)

    def _call(self, node: Node, inputs: list[Array], outputs: Sequence[Operand]) -> None:
        op, kernel = node.op, self._loop.kernels[node.id]
        if op.variable_inputs:
            for buffer in self._loop.variables.stale[node.id]:
                self._frame.drop(buffer)
            for operand, value in zip(outputs, outputs_of(node, kernel(*inputs)), strict=False):
                _check(value, operand)
                self._frame.receive(operand, value)
            return
        if op.stateful:  # It may keep them.
            inputs = [value.copy() for value in inputs]
        targets = [*map(self._frame.view, outputs)]
        fills = type(op).result_shape is not Op.result_shape and targets[0].nbytes > SMALL_BYTES
        if fills and op.result_shape(*inputs) == targets[0].shape:
            kernel(*inputs, out=targets[0])
            return
        for value, operand, target in zip(
            outputs_of(node, kernel(*inputs)), outputs, targets, strict=True
        ):
            _check(value, operand)
            target[...] = value


def is_as_planned(value: Array, operand: Operand) -> bool:
    """Static shapes can be wrong."""
    return bool(value.shape == operand.shape and value.dtype == operand.place.dtype)


def _check(value: Array, operand: Operand) -> None:
    if not is_as_planned(value, operand):
        raise ValueError(
            f"its loop was planned for {operand.place.dtype} of the static shape "
            f"{format_shape(operand.shape)}, but it gave {value.dtype} of the shape "
            f"{format_shape(value.shape)}"
        )

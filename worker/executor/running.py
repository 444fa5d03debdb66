"""One run of a program: its memory, and all that the core leaves to Python."""

import array
import ctypes
import time
import types
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphspan.graph.node import Node
from graphspan.graph.op import Array, Op
from graphspan.graph.types.spec import format_shape
from graphspan.native.library import PORT_WORDS, RING_WORDS, Machine, Status
from graphspan.ops.base.waiting import Waiting
from graphspan.protocol.partition import Recv, Send
from graphspan.wire.memory.buffers import shareable_segment
from graphspan.wire.memory.pool import SMALL_BYTES
from graphspan.worker.codegen.kernels import SMALL_WORK, explain, outputs_of
from graphspan.worker.executor import peers
from graphspan.worker.executor.memory import Area
from graphspan.worker.executor.passes import Action, Operand
from graphspan.worker.executor.peers import FAREWELL, GREETING, WAKE_UP, Peer
from graphspan.worker.fusion.loop import CACHE_LINE

if TYPE_CHECKING:
    from graphspan.worker.executor.loops import NativeLoop
    from graphspan.worker.runtime.run import Run, TaskStep

_BYTE = np.dtype(np.uint8)
_MAX_VIEWS = 256


def address_of(value: Array) -> int:
    """Of its first element."""
    return int(value.__array_interface__["data"][0])


def _aligned(memory: Array) -> Array:
    start = -address_of(memory) % CACHE_LINE
    return memory[start : start + len(memory) - CACHE_LINE]


class LoopRun:
    """It holds every array that a slot points into."""

    def __init__(self, loop: "NativeLoop", step: "TaskStep", counters: Sequence[int]) -> None:
        self._loop, self._step, self._counters = loop, step, counters
        self._program = program = loop.program
        self._views: dict[tuple[int, int], Array] = {}
        # By the slot that points to each, or for a loop variable's own array, by its address.
        self._held: dict[int, Array] = {}
        self._own: dict[int, Array] = {}
        # The peers with rings, each with its memory.
        self._peers: dict[str, tuple[Peer, Array]] = {}
        sizes, empty = program.memory.sizes, loop.pool.empty
        self._private = _aligned(empty((sizes[Area.PRIVATE] + CACHE_LINE,), _BYTE))
        shares = any(peer.outlet.shares_memory for peer in loop.peers)
        # A smaller array would travel as a copy.
        size = max(sizes[Area.SHARED], (SMALL_BYTES + CACHE_LINE) * shares)
        self._shared = _aligned(empty((size + CACHE_LINE,), _BYTE, shared=shares))
        self._shared[: len(loop.ports)] = loop.ports
        starts = {Area.PRIVATE: address_of(self._private), Area.SHARED: address_of(self._shared)}
        self._slots = array.array("q", loop.constant_addresses)
        for slot, block in enumerate(program.memory.blocks):
            if block is not None and block.area in starts:
                self._slots[slot] = starts[block.area] + block.offset
        self._rings = array.array("q", bytes(8 * RING_WORDS * len(program.edges)))
        addresses = self._slots.buffer_info()[0], self._rings.buffer_info()[0]
        self._machine = Machine(*loop.addresses, *addresses, loop.threads)

    def greet(self) -> None:
        """Offer rings to each peer that can read this memory."""
        is_shared = shareable_segment(self._shared) is not None
        for peer in self._loop.peers:
            if offers := not peer.outlet.remote or (peer.outlet.shares_memory and is_shared):
                self._peers[peer.device] = peer, None
            peer.tell(self._step.id, self._counters, GREETING, (self._shared,) * offers)

    def set_inputs(self, inputs: list[Array], may_overwrite: Sequence[bool]) -> None:
        """Take the arguments and then the large constants out of the list."""
        loop, memory = self._loop, self._program.memory
        for position, operand in enumerate(loop.inputs):
            value, inputs[position] = inputs[position], None
            slot = memory.slot_of(operand.place.buffer)
            if (block := memory.blocks[slot]) is None:
                self._point(slot, value)
            elif block.area is not Area.OWN:
                self._view(operand)[...] = value
            else:
                self._add_own(slot, value if may_overwrite[position] else loop.pool.copy(value))
                for first, second in memory.swaps:
                    if first == slot:
                        self._add_own(second, loop.pool.empty(value.shape, value.dtype))

    def _add_own(self, slot: int, value: Array) -> None:
        self._slots[slot] = address_of(value)
        self._own[self._slots[slot]] = value

    def _point(self, slot: int, value: Array) -> None:
        value = np.asarray(value)
        if not (value.flags.c_contiguous and value.flags.aligned):
            value = self._loop.pool.copy(value)
        self._held[slot], self._slots[slot] = value, address_of(value)

    def _view(self, operand: Operand) -> Array:
        """It does not keep its memory alive, and the next instruction may overwrite that."""
        shape, (buffer, offset, strides, dtype) = operand
        address = self._slots[self._program.memory.slots[buffer]] + offset
        if (view := self._views.get((id(operand), address))) is None:
            if len(self._views) >= _MAX_VIEWS:
                self._views.clear()
            steps = [s if n > 1 else dtype.itemsize for n, s in zip(shape, strides, strict=True)]
            layout = {"shape": shape, "typestr": dtype.str, "strides": tuple(steps), "version": 3}
            layout["data"] = address, False
            view = np.asarray(types.SimpleNamespace(__array_interface__=layout))
            self._views[id(operand), address] = view
        return view

    def finish(self, run: "Run") -> Waiting[list[Array]]:
        """Run the loop, and return its results."""
        step, counters, loop = self._step, self._counters, self._loop
        for peer in loop.peers:
            theirs = yield from peers.take(step.inbox, peer.key(counters, GREETING))
            if self._peers.pop(peer.device, None) and theirs is not None:
                self._connect(peer, theirs)
        yield from self._iterate(run)
        for peer, _ in self._peers.values():
            peer.tell(step.id, counters, FAREWELL)
        results = [self._result(loop.inputs[position]) for position in loop.results]
        for peer, _ in self._peers.values():
            yield from peers.take(step.inbox, peer.key(counters, FAREWELL))
            step.inbox.pop(peer.key(counters, WAKE_UP), None)
        return results

    def _result(self, operand: Operand) -> Array:
        own = self._own.get(self._slots[self._program.memory.slots[operand.place.buffer]])
        return self._loop.pool.copy(self._view(operand)) if own is None else own

    def _connect(self, peer: Peer, theirs: Array) -> None:
        self._peers[peer.device] = peer, theirs
        edges = self._program.edges
        rings = {op.edge: at for at, op in enumerate(edges) if peers.other_end(op) == peer.device}
        own, other = address_of(self._shared), address_of(theirs)
        for edge, offset in peers.port_offsets(theirs, [*rings]).items():
            ring = rings[edge]
            senders = own if isinstance(edges[ring], Send) else other
            fields = own + ring * PORT_WORDS * 8, other + offset, senders
            self._rings[ring * RING_WORDS : ring * RING_WORDS + 3] = array.array("q", fields)

    def _iterate(self, run: "Run") -> Waiting[None]:
        step, machine, program, loop = self._step, self._machine, self._program, self._loop
        go_on, pointer = loop.core.gs_run, ctypes.addressof(machine)
        # Polling for a ring would keep the event loop from everything else.
        needs_thread = bool(self._peers) or program.work >= SMALL_WORK
        noted = 0
        while True:
            left_s = run.slice_end - time.perf_counter()
            if not step.alive or left_s <= 0 or (needs_thread and run.on_loop):
                loop.note_iterations(machine.iteration - noted)
                noted = machine.iteration
                yield None
                continue
            status = go_on(pointer, int(left_s * 1e9))
            if status == Status.CALLING:
                yield from self._carry_out(program.calls[machine.next - 1], run)
            elif status == Status.WAKING:
                self._peer_at(machine.next - 1).tell(step.id, self._counters, WAKE_UP)
            elif status == Status.SLEEPING:
                key = self._peer_at(machine.next).key(self._counters, WAKE_UP)
                yield from peers.take(step.inbox, key)
            elif status == Status.FINISHED:
                loop.note_iterations(machine.iteration - noted)
                return

    def _peer_at(self, position: int) -> Peer:
        edge = self._program.edges[self._program.instructions.item(position, 1)]
        return self._peers[peers.other_end(edge)][0]

    def _carry_out(self, action: Action, run: "Run") -> Waiting[None]:
        node, loop = action.node, self._loop
        assert node is not None
        op, inputs = node.op, [*map(self._view, action.inputs)]
        try:
            if isinstance(op, Recv):
                key = op.edge, *self._counters, self._machine.iteration
                value = yield from peers.take(self._step.inbox, key)
                for operand in action.outputs:
                    _check(value, operand)
                    self._point(self._program.memory.slots[operand.place.buffer], value)
            elif isinstance(op, Send):
                _, shares, send, _ = loop.outlets[node.id]
                assert send is not None
                key = op.edge, *self._counters, self._machine.iteration
                send(self._step.id, key, [loop.pool.copy(x, shared=shares) for x in inputs], False)
            else:
                if not self._step.alive or (run.on_loop and op.work(*inputs) >= SMALL_WORK):
                    yield None
                self._call(node, inputs, action.outputs, loop.kernels)
        except Exception as error:
            raise explain(error, node, node.device) from None

    def _call(
        self,
        node: Node,
        inputs: list[Array],
        outputs: Sequence[Operand],
        kernels: Mapping[int, Any],
    ) -> None:
        op, kernel = node.op, kernels[node.id]
        if op.stateful:  # It may keep them.
            inputs = [value.copy() for value in inputs]
        targets = [*map(self._view, outputs)]
        fills = type(op).result_shape is not Op.result_shape and targets[0].nbytes > SMALL_BYTES
        if fills and op.result_shape(*inputs) == targets[0].shape:
            kernel(*inputs, out=targets[0])
            return
        for value, operand, target in zip(
            outputs_of(node, kernel(*inputs)), outputs, targets, strict=True
        ):
            _check(value, operand)
            target[...] = value


def _check(value: Array, operand: Operand) -> None:
    if value.shape != operand.shape or value.dtype != operand.place.dtype:
        raise ValueError(
            f"its loop was planned for {operand.place.dtype} of the static shape "
            f"{format_shape(operand.shape)}, but it gave {value.dtype} of the shape "
            f"{format_shape(value.shape)}"
        )

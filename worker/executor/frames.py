"""The memory of one run of a program, and its state in the core."""

import array
import ctypes
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphspan._bfloat16 import interface_type
from graphspan.graph.op import Array
from graphspan.native.library import PORT_EDGE, PORT_WORDS, RING_PARCEL, RING_WORDS, Machine
from graphspan.protocol.partition import Send
from graphspan.wire.memory.pool import SMALL_BYTES, BufferPool
from graphspan.worker.executor.memory import Area
from graphspan.worker.executor.nests import Buffer
from graphspan.worker.executor.parcels import Polled
from graphspan.worker.executor.passes import Operand
from graphspan.worker.executor.peers import other_end
from graphspan.worker.executor.program import Program
from graphspan.worker.fusion.loop import CACHE_LINE

_MAX_VIEWS = 256
_MAX_KEPT_BYTES = 8 * SMALL_BYTES


def _address(value: Array) -> int:
    return int(value.__array_interface__["data"][0])


class _Window:
    """The base of an array that shows an operand. It lives as long as any view of that does."""

    def __init__(self, operand: Operand, address: int, owner: Array = None) -> None:
        shape, (_, _, strides, dtype) = operand
        steps = [s if n > 1 else dtype.itemsize for n, s in zip(shape, strides, strict=True)]
        self.owner = owner
        self.__array_interface__: dict[str, Any] = {
            **{"shape": shape, "strides": tuple(steps), "version": 3},
            **interface_type(dtype),
            "data": (address, False),
        }


class Frame:
    """It holds every array that a slot points into."""

    def __init__(
        self,
        program: Program,
        pool: BufferPool,
        shares: bool,
        threads: int,
        polled: Mapping[int, Polled],
    ) -> None:
        """If it `shares`, other processes may be given `shared`, which begins with the ports."""
        self._program, self._pool, self._memory = program, pool, program.memory
        self._views: dict[tuple[int, int], Array] = {}
        # By the slot that points to each, or for a loop variable's own array, by its address.
        self._held: dict[int, Array] = {}
        self._own: dict[int, Array] = {}
        # By address: what has been lent from each block, and the blocks that replace lent ones.
        self._lent: dict[int, weakref.WeakSet[_Window]] = {}
        self._replacements: dict[int, Array] = {}
        # By slot: where a small tensor that comes in a message is copied to.
        self._landings: dict[int, Array] = {}
        sizes = program.memory.sizes
        self._private = self._allocate(sizes[Area.PRIVATE], False)
        # A smaller array would travel as a copy.
        self.shared = self._allocate(max(sizes[Area.SHARED], (SMALL_BYTES + 8) * shares), shares)
        ports = self.shared.view(np.int64)[: len(program.edges) * PORT_WORDS]
        ports.fill(0)
        ports[PORT_EDGE::PORT_WORDS] = [op.edge for op in program.edges]
        starts = {Area.PRIVATE: _address(self._private), Area.SHARED: _address(self.shared)}
        self._slots = array.array("q", bytes(8 * len(program.memory.blocks)))
        for slot, block in enumerate(program.memory.blocks):
            if block is not None and block.area in starts:
                self._slots[slot] = starts[block.area] + block.offset
        for slot, address in program.constants.items():
            self._slots[slot] = address
        self._rings = array.array("q", bytes(8 * RING_WORDS * len(program.edges)))
        for ring, op in enumerate(program.edges):
            if (edge := polled.get(op.edge)) is not None and edge.parcel is not None:
                at = ring * RING_WORDS + RING_PARCEL
                self._rings[at], self._rings[at + 1] = ctypes.addressof(edge.parcel), edge.more
                for operand in edge.outputs:
                    self.receive(operand, np.empty(operand.shape, operand.place.dtype))
        tables = self._slots.buffer_info()[0], self._rings.buffer_info()[0]
        self.machine = Machine(*program.addresses, *tables, threads)
        self.pointer = ctypes.addressof(self.machine)

    def _allocate(self, nbytes: int, shared: bool) -> Array:
        whole = self._pool.empty((nbytes + CACHE_LINE,), np.dtype(np.uint8), shared=shared)
        start = -_address(whole) % CACHE_LINE
        return whole[start : start + nbytes]

    def reset(self) -> bool:
        """After a run without rings. Return whether it is small enough to keep for another."""
        self._held.clear()
        self._own.clear()
        self.machine.next = self.machine.iteration = 0
        return not self._lent and self._private.size + self.shared.size <= _MAX_KEPT_BYTES

    def set(self, operand: Operand, value: Array, may_overwrite: bool = False) -> None:
        """Give the loop an input."""
        slot, pool = self._memory.slots[operand.place.buffer], self._pool
        if (block := self._memory.blocks[slot]) is None:
            value = np.asarray(value)
            if not (value.flags.c_contiguous and value.flags.aligned):
                value = pool.copy(value)
            self._held[slot], self._slots[slot] = value, _address(value)
        elif block.area is not Area.OWN:
            self.view(operand)[...] = value
        else:
            if self._program.streamed and _address(value) % CACHE_LINE:
                may_overwrite = False
            self._add_own(slot, value if may_overwrite else pool.copy(value))
            for first, second in self._memory.swaps:
                if first == slot:
                    self._add_own(second, pool.empty(value.shape, value.dtype))

    def make_room(self, results: Sequence[Operand], shared: Sequence[bool]) -> None:
        """Give each of a section's large results a new array."""
        for (shape, place), is_shared in zip(results, shared, strict=True):
            if self._memory.area_of(place.buffer) is Area.OWN:
                self._add_own(
                    self._memory.slots[place.buffer],
                    self._pool.empty(shape, place.dtype, shared=is_shared),
                )

    def receive(self, operand: Operand, value: Array) -> None:
        """Copying a small tensor is quicker than finding its address."""
        slot = self._memory.slots[operand.place.buffer]
        if (landing := self._landings.get(slot)) is not None:
            landing[...] = value
        elif value.nbytes <= SMALL_BYTES:
            landing = self._landings[slot] = np.array(value, order="C")
            self._slots[slot] = _address(landing)
        else:
            self.set(operand, value)

    def drop(self, buffer: Buffer) -> None:
        """Let go of a large array that was received, and that no instruction will read."""
        self._held.pop(self._memory.slots[buffer], None)

    def arrays(self) -> list[Array]:
        """Those that have its own memory."""
        return [self._private, self.shared, *self._own.values()]

    def lend(self, operand: Operand) -> Array:
        """What is sent, without a copy. It stays as it is if each write follows a `reclaim`."""
        block = self._slots[self._memory.slots[operand.place.buffer]]
        owner = self._replacements.get(block, self.shared)
        window = _Window(operand, block + operand.place.offset, owner)
        self._lent.setdefault(block, weakref.WeakSet()).add(window)
        return np.asarray(window)

    def reclaim(self, slot: int, nbytes: int) -> None:
        """Give the slot a new block, if what was lent from its own is still on its way."""
        if self._lent.pop(self._slots[slot], None):
            self._replacements.pop(self._slots[slot], None)
            block = self._allocate(nbytes, False)
            self._slots[slot] = _address(block)
            self._replacements[self._slots[slot]] = block

    def _add_own(self, slot: int, value: Array) -> None:
        self._slots[slot] = _address(value)
        self._own[self._slots[slot]] = value

    def result(self, operand: Operand, shared: bool = False) -> Array:
        """A loop variable's last value, in an array that outlives the frame."""
        own = self._own.get(self._slots[self._memory.slots[operand.place.buffer]])
        return self._pool.copy(self.view(operand), shared=shared) if own is None else own

    def view(self, operand: Operand) -> Array:
        """It does not keep its memory alive, and the next instruction may overwrite that."""
        address = self._slots[self._memory.slots[operand.place.buffer]] + operand.place.offset
        if (view := self._views.get((id(operand), address))) is None:
            if len(self._views) >= _MAX_VIEWS:
                self._views.clear()
            view = self._views[id(operand), address] = np.asarray(_Window(operand, address))
        return view

    def ring_bytes(self, device: str) -> int:
        """What this run has sent to a device through rings."""
        program, words = self._program, self.shared.view(np.int64)
        return sum(
            int(words[ring * PORT_WORDS]) * program.message_bytes[ring]
            for ring, op in enumerate(program.edges)
            if other_end(op) == device
        )

    def connect(self, device: str, theirs: Array) -> None:
        """Make rings of the edges to and from a device, whose `shared` the caller keeps alive."""
        edges, words = self._program.edges, theirs.view(np.int64)
        rings = {op.edge: ring for ring, op in enumerate(edges) if other_end(op) == device}
        own, other, port = _address(self.shared), _address(theirs), 0
        while rings:
            if (ring := rings.pop(words.item(port + PORT_EDGE), None)) is not None:
                senders = own if isinstance(edges[ring], Send) else other
                fields = array.array("q", [own + ring * PORT_WORDS * 8, other + port * 8, senders])
                self._rings[ring * RING_WORDS : ring * RING_WORDS + len(fields)] = fields
            port += PORT_WORDS

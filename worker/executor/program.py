"""A scheduled loop as the instructions and words that the core runs."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphspan.graph.inference import try_infer
from graphspan.graph.op import Op
from graphspan.graph.types.dtypes import as_dtype
from graphspan.graph.types.spec import Spec
from graphspan.native.library import PORT_WORDS, Job
from graphspan.native.library import Opcode as Native
from graphspan.protocol.partition import Recv, Send
from graphspan.worker.codegen.instructions import Opcode
from graphspan.worker.executor import tiles
from graphspan.worker.executor.expressions import functions
from graphspan.worker.executor.expressions.positions import is_dense
from graphspan.worker.executor.memory import Area, Memory
from graphspan.worker.executor.nests import Buffer, Nest
from graphspan.worker.executor.passes import Action, Schedule

# A peer reads a buffer this large sooner from memory than from what is left of it in our cache.
_MIN_STREAMED_BYTES = 8 << 20


class Program:
    """It does not change as it runs, so steps can share it."""

    def __init__(self, schedule: Schedule) -> None:
        transfers = [a for a in schedule.actions if a.opcode in (Opcode.SEND, Opcode.RECV)]
        # The Send or Recv of each ring.
        self.edges = [_transfer_of(action) for action in transfers]
        # How many bytes each ring sends at a time.
        self.message_bytes = [
            sum(math.prod(shape) * place.dtype.itemsize for shape, place in action.inputs)
            for action in transfers
        ]
        self.memory = memory = Memory(schedule, len(transfers) * PORT_WORDS * 8)
        # What the caller has to do for an instruction, by its position.
        self.calls: dict[int, Action] = {}
        # The positions of those that are reached only if the core's own kernel has failed.
        self.jobs: set[int] = set()
        # Each nest of an iteration, by where its words begin.
        self.nests: dict[int, Nest] = {}
        # About how many elements it touches from each Recv to the next.
        self.stretches = [0]
        self._rows: list[list[int]] = []
        self._words: list[int] = []
        self._rings = {op.edge: ring for ring, op in enumerate(self.edges)}
        self._scratch, self._scratch_bytes = memory.new_slot(Area.PRIVATE, 0), 0
        self._open_jumps: list[list[int]] = []

        for action in schedule.actions[: schedule.hoisted]:
            self._add(action)
        # Where an iteration begins.
        self.top = len(self._rows)
        self.nests.clear()
        repeats = schedule.repeats
        for ring, action in enumerate(transfers if repeats else ()):
            for operand in action.inputs:
                if (slot := memory.written.get(operand.place.buffer)) is not None:
                    self._emit(Native.RECLAIM, ring, slot, operand.place.buffer.nbytes)
        for action in schedule.actions[schedule.hoisted :]:
            if repeats or action.opcode is not Opcode.CONTINUE:
                self._add(action)
        if repeats:
            self._open_jumps.pop()[1] = len(self._rows)
        self._emit(Native.FINISH)
        # It was the last block to be made, so it can grow.
        memory.sizes[Area.PRIVATE] += self._scratch_bytes
        self.instructions = np.array(self._rows, np.int64)
        self.words = np.array(self._words, np.int64)
        self.addresses = self.instructions.ctypes.data, self.words.ctypes.data
        used = [own for action in schedule.actions for own in (*action.reads(), *action.writes())]
        for buffer in (*used, *schedule.arguments, *schedule.constants):
            memory.slot_of(buffer)
        # The address of each small constant, by its slot.
        self.constants = {
            slot: buffer.constant.ctypes.data
            for buffer, slot in memory.slots.items()
            if buffer.constant is not None
        }
        # The buffers that machine code writes past the cache. Each must begin at a cache line.
        self.streamed = self._streamed({own for action in transfers for own in action.writes()})

    def _streamed(self, received: set[Buffer]) -> set[Buffer]:
        """What is sent, and what is made from a received tensor that fills the cache itself."""
        memory, least = self.memory, _MIN_STREAMED_BYTES
        found = {own for own in memory.written if memory.area_of(own) is Area.SHARED}
        for nest in self.nests.values():
            reads = [place.buffer for place in nest.reads()]
            if any(own in received and own.nbytes >= least for own in reads):
                slots = set(map(memory.slot_of, reads))
                targets = [store.target.buffer for store in nest.stores]
                found.update(own for own in targets if memory.slot_of(own) not in slots)
        return {own for own in found if own.nbytes >= least}

    @property
    def nbytes(self) -> int:
        """The memory of one run, with what it receives."""
        own = [block.nbytes for block in self.memory.blocks if block and block.area is Area.OWN]
        arrivals = [action for action in self.calls.values() if action.opcode is Opcode.RECV]
        received = [buffer.nbytes for action in arrivals for buffer in action.writes()]
        return sum(self.memory.sizes.values()) + sum(own) + sum(received)

    def _emit(self, opcode: Native, a: int = 0, b: int = 0, c: int = 0) -> list[int]:
        self._rows.append([opcode, a, b, c])
        return self._rows[-1]

    def _add(self, action: Action) -> None:
        slot_of = self.memory.slot_of
        match action.opcode:
            case None:
                for nest in action.nests:
                    for own in tiles.in_parts(tiles.simplified(nest, slot_of)):
                        self._add_nest(own)
            case Opcode.CALL if action.node is None:
                self._add_product(action)
            case Opcode.CALL:
                action = self.memory.in_place(action)
                work = sum(math.prod(x.shape) for x in (*action.inputs, *action.outputs))
                if (job := _job_of(action)) is not None:
                    self._add_job(job, action, work)
                else:
                    self.stretches[-1] += work
                self.calls[len(self._rows)] = action
                self._emit(Native.CALL)
            case Opcode.SEND | Opcode.RECV:
                self._add_transfer(action)
            case Opcode.BREAK | Opcode.BRANCH:
                test = action.inputs[0].place
                jump = self._emit(Native.JUMP_UNLESS, 0, slot_of(test.buffer), test.offset)
                self._open_jumps.append(jump)
            case Opcode.RETURN:
                jump = self._open_jumps.pop()
                if jump[0] == Native.JUMP_UNLESS:
                    self._open_jumps.append(self._emit(Native.JUMP))
                jump[1] = len(self._rows)
            case Opcode.CONTINUE:
                for ring, op in enumerate(self.edges):
                    if isinstance(op, Recv):
                        self._emit(Native.RELEASE, ring)
                for first, second in self.memory.swaps:
                    self._emit(Native.SWAP, first, second)
                self._emit(Native.REPEAT, self.top)

    def _add_nest(self, nest: Nest) -> None:
        if nest.stores:
            words, scratch_bytes = tiles.encode(nest, self.memory.slot_of, self._scratch)
            self._scratch_bytes = max(self._scratch_bytes, scratch_bytes)
            self.nests[len(self._words)] = nest
            self._add_work(Native.NEST, words, nest.size * len(nest.steps))

    def _add_product(self, action: Action) -> None:
        operands = [*action.inputs, *action.outputs]
        places = [operand.place for operand in operands]
        *batch, rows, terms = operands[0].shape
        lengths = [math.prod(batch), rows, terms, operands[1].shape[-1]]
        words = [*functions.inner_loop(np.matmul, [place.dtype for place in places]), 3]
        words += [self.memory.slot_of(place.buffer) for place in places]
        words += [*(place.offset for place in places), *lengths]
        words += [place.strides[0] if batch else 0 for place in places]
        for shape, place in operands:
            words += _matrix_strides(shape[-2:], place.strides[-2:], place.dtype.itemsize)
        self._add_work(Native.PRODUCT, words, math.prod(lengths) // 4)

    def _add_job(self, job: Job, action: Action, work: int) -> None:
        words = [job.function, len(job.words), job.threads, len(job.operands)]
        for (_, place), word in zip([*action.inputs, *action.outputs], job.operands, strict=True):
            words += self.memory.slot_of(place.buffer), place.offset, word
        self._add_work(Native.JOB, [*words, *job.words], work)
        self.jobs.add(len(self._rows))

    def _add_work(self, opcode: Native, words: Sequence[int], work: int) -> None:
        self._emit(opcode, len(self._words), work)
        self._words += words
        self.stretches[-1] += work

    def _add_transfer(self, action: Action) -> None:
        op = _transfer_of(action)
        if op.every > 1:
            self._emit(Native.JUMP_BETWEEN, len(self._rows) + 2, op.every)
        # A control edge gets a slot that nothing reads, and that points into no block.
        slot, offset = self.memory.slot_of(Buffer(0, is_foreign=True)), 0
        for _, place in (*action.inputs, *action.outputs):
            slot, offset = self.memory.slot_of(place.buffer), place.offset
        self.calls[len(self._rows)] = action
        self.stretches += [0] * bool(action.outputs)
        opcode = Native.SEND if isinstance(op, Send) else Native.RECEIVE
        self._emit(opcode, self._rings[op.edge], slot, offset)


def _job_of(call: Action) -> Job | None:
    """The core's kernels check nothing, so the op's shape rule has to agree with the operands."""
    assert call.node is not None
    op, operands = call.node.op, [*call.inputs, *call.outputs]
    if type(op).native_job is Op.native_job:
        return None
    if not all(is_dense(shape, at.strides, at.dtype.itemsize) for shape, at in operands):
        return None
    specs, count = [Spec(as_dtype(at.dtype), shape) for shape, at in operands], len(call.inputs)
    inferred = [own.shape for own in try_infer(op, specs[:count]) or ()]
    return op.native_job(*specs[:count]) if inferred == [x.shape for x in call.outputs] else None


def _transfer_of(action: Action) -> Send | Recv:
    op: Any = action.node and action.node.op
    assert isinstance(op, Send | Recv)
    return op


def _matrix_strides(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> list[int]:
    """NumPy calls BLAS only if the strides suit it, even those along an axis of length 1."""
    (rows, columns), (down, across) = shape, strides
    across = across if columns > 1 else itemsize
    return [down if rows > 1 else columns * across, across]

"""What a partition calls in the place of a loop: its native program, or else its Python."""

import collections
import ctypes
import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphspan.graph.node import Node, Ref
from graphspan.graph.op import Array
from graphspan.graph.types.spec import Spec
from graphspan.native import library
from graphspan.ops.base.waiting import Waiting
from graphspan.protocol.partition import LargeConst, Send
from graphspan.worker.codegen.emitter import Environment, LoopRunner
from graphspan.worker.codegen.instructions import Instruction, Opcode
from graphspan.worker.codegen.kernels import SMALL_WORK
from graphspan.worker.executor import peers
from graphspan.worker.executor.compiling import candidate_for
from graphspan.worker.executor.expressions.lowering import Lowered, lower
from graphspan.worker.executor.frames import Frame
from graphspan.worker.executor.gain import check_gain, check_memory
from graphspan.worker.executor.nests import place_of
from graphspan.worker.executor.parcels import polled_edges
from graphspan.worker.executor.passes import Operand, schedule
from graphspan.worker.executor.peers import GREETING, Peer
from graphspan.worker.executor.program import Program
from graphspan.worker.executor.running import LoopRun
from graphspan.worker.executor.variables import Variables
from graphspan.worker.fifos import Receiver
from graphspan.worker.fusion.symbols import UnsuitableError
from graphspan.worker.memory.budget import Budget

if TYPE_CHECKING:
    from graphspan.worker.runtime.run import Run, TaskStep

logger = logging.getLogger(__name__)

# So much native work takes about as long as a handover to the device's thread.
_SMALL_STRETCH = 4 * SMALL_WORK


class NativeLoop:
    """A program, and what it is bound to. Making one raises UnsuitableError if it cannot be."""

    def __init__(
        self,
        core: ctypes.CDLL,
        lowered: Lowered,
        environment: Environment,
        others: Sequence[Peer],
        budget: Budget | None = None,
    ) -> None:
        self.core, self.pool, self.peers = core, environment.pool, others
        planned = schedule(lowered)
        self.program = program = Program(planned)
        self.budget = budget
        self.variables = Variables(lowered.variables, planned.actions, environment, budget)
        check_gain(lowered.savings, program, self.variables.copied_bytes)
        if budget is not None:
            check_memory(lowered.savings, program, budget.limit_bytes)
        self.results = lowered.results
        self.polled = polled_edges(planned, environment)
        ends = dict.fromkeys(edge.fifo for edge in self.polled.values())
        self.receivers = [end for end in ends if isinstance(end, Receiver)]
        given = [*lowered.arguments, *lowered.constants], [*planned.arguments, *planned.constants]
        self.inputs = [
            Operand(x.shape, place_of(x, {x: own})) for x, own in zip(*given, strict=True)
        ]
        # Where a section leaves its results.
        self.outputs = [
            Operand(shape, place._replace(buffer=own))
            for (shape, place), own in zip(self.inputs, planned.following, strict=False)
        ]
        large = [node.op for node in lowered.constants.values()]
        self.constants = [
            environment.constant(op.digest) for op in large if isinstance(op, LargeConst)
        ]
        self.kernels, self.outlets = {}, {}
        for action in program.calls.values():
            node = action.node
            assert node is not None
            if isinstance(node.op, Send):
                self.outlets[node.id] = environment.outlet(node)
            elif node.op.variable_inputs:
                self.kernels[node.id] = self.variables.kernel(node)
            elif action.opcode is Opcode.CALL:
                self.kernels[node.id] = node.op.bind(environment.context(node))
        # Setting a frame up can take longer than a short inner loop does.
        self.idle_frames: collections.deque[Frame] = collections.deque(maxlen=1)
        self.threads = 1
        if program.jobs or any(nest.parts > 1 for nest in program.nests.values()):
            neighbours = sum(not peer.outlet.remote for peer in others)
            self.threads = _kernel_threads() // (1 + neighbours)
        self.candidate = candidate_for(program)
        first, *others_work = program.stretches
        longest = max([*others_work[:-1], first + sum(others_work[-1:])])
        self.has_long_stretch = longest >= _SMALL_STRETCH
        self.is_large = sum(x.size for x in given[0]) >= SMALL_WORK

    def fits(self, inputs: Sequence[Array]) -> bool:
        """Whether these are what it was planned for. Static shapes can be wrong."""
        return all(
            isinstance(x, np.ndarray | np.generic) and x.shape == shape and x.dtype == place.dtype
            for x, (shape, place) in zip(inputs, self.inputs, strict=False)
        )

    def has_room(self, inputs: Sequence[Array], step_id: int) -> bool:
        """If not, the Python path has next to none either, and can name the node that runs out."""
        if self.budget is None:
            return True
        carried = zip(inputs, self.inputs, strict=False)
        taken = sum(x.nbytes for x, (_, place) in carried if not place.buffer.is_foreign)
        return self.budget.has_room(self.program.nbytes - taken, step_id)

    def take_frame(self) -> Frame:
        """One that no other run has. Safe on any thread."""
        try:
            return self.idle_frames.pop()
        except IndexError:
            shares = any(peer.outlet.shares_memory for peer in self.peers)
            return Frame(self.program, self.pool, shares, self.threads, self.polled)

    def note_iterations(self, count: int) -> None:
        """A run has made so many more. Once that would have paid, its passes are compiled."""
        if self.candidate.wants_loop:
            self.candidate.miss_many(count)


def native_form(
    lowered: Callable[[], Lowered],
    environment: Environment,
    others: Sequence[Peer],
    label: str,
    budget: Budget | None = None,
) -> NativeLoop | None:
    """None if what has this label has to stay in Python. The log says why."""
    try:
        if (core := library.core()) is not None:
            return NativeLoop(core, lowered(), environment, others, budget)
    except (UnsuitableError, RecursionError) as error:
        logger.info("%s runs in Python: %s", label, error)
    except Exception as error:  # It only costs speed.
        logger.warning("%s runs in Python, since lowering failed: %r", label, error)
    return None


def loop_runner(
    loop: Instruction,
    specs: Mapping[Ref, Spec],
    statics: Mapping[Ref, Node],
    environment: Environment,
    budget: Budget | None,
) -> LoopRunner | None:
    """None if the loop's Python is all that has to run."""
    others = peers.peers_of(loop.blocks[0], environment.outlet)
    lowered = functools.partial(lower, loop, specs, statics, environment.hosted)
    native = native_form(lowered, environment, others, loop.node.label, budget)
    if native is None and not others:
        return None

    def run_loop(
        run: "Run",
        step: "TaskStep",
        in_python: Callable[..., Waiting[Any]],
        counters: Sequence[int],
        inputs: list[Array],
    ) -> Waiting[Sequence[Array]]:
        if (
            native is not None
            and native.fits(inputs)
            and native.has_room(inputs, step.id)
            and (yield from native.variables.fit())
        ):
            if native.is_large and run.on_loop:
                yield None
            started = LoopRun(native, step, counters)
            inputs += [constant.value for constant in native.constants]
            started.set_inputs(inputs)
            return (yield from started.finish(run))
        for peer in others:
            peer.tell(step.id, counters, GREETING)
        block = in_python(run, step, step.inbox, *counters, *inputs)
        inputs.clear()
        results: Sequence[Array] = yield from block
        for peer in others:
            yield from peers.take(step.inbox, peer.key(counters, GREETING))
        return results

    return run_loop


def _kernel_threads() -> int:
    """A task sets its BLAS to the threads that its kernels may use, and so does a session."""
    import threadpoolctl

    counts = [own["num_threads"] for own in threadpoolctl.threadpool_info()]
    return int(min(counts, default=1))

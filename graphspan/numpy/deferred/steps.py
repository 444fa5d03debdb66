"""Running a batch as one step of its session."""

import bisect
import collections
import contextlib
import itertools
import signal
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from graphspan import errors
from graphspan._wording import size
from graphspan.graph.graph import Graph
from graphspan.graph.tensor import Operation
from graphspan.graph.types import dtypes
from graphspan.numpy.deferred.batches import Batch
from graphspan.numpy.deferred.options import TransferWarning, options
from graphspan.numpy.deferred.programs import (
    Lowering,
    Program,
    default_sharding,
    kind_of,
    nbytes_of,
)
from graphspan.numpy.deferred.values import Call
from graphspan.ops.base.core import Placeholder, add_node, identity, placeholder
from graphspan.ops.distributed.stored import ALWAYS, NEVER, UNLESS_LIMITED, Keep
from graphspan.protocol.parts import StepParts, StoredFeed
from graphspan.session.steps.observer import History
from graphspan.session.steps.signature import ResolvedSignature
from graphspan.session.steps.stored import Stored
from graphspan.sharding.mesh import Mesh

if TYPE_CHECKING:
    from graphspan.session.session import Session

MAX_PROGRAMS = 128
# A kernel overwrites no smaller input.
_MIN_TAKEN_BYTES = 64 << 10
# Beside more work than this for each element, the one copy that taking would save does not count.
_MAX_PASSES = 32

# An input's mesh, as its axes and devices; None if it is fed.
_Source = tuple[Any, ...] | None


class _Compiled:
    """A program's graph, whose first `kept` outputs are stored."""

    def __init__(
        self, program: Program, sources: Sequence[_Source], kept: int, mesh: Mesh | None
    ) -> None:
        self.ends: list[int] = []
        with Graph().as_default() as graph:
            lowering = Lowering(graph, mesh)
            feeds = [
                lowering.add_input(kind, _mesh(source), is_fed=source is None)
                for kind, source in zip(program.inputs, sources, strict=True)
            ]
            first_key = placeholder(dtypes.int64, (), "first_key")
            outputs = lowering.replay(program, feeds, self.ends)
            # Such a step can lose nothing by overwriting its inputs, and ends soon.
            self.is_safe = all(map(_cannot_fail, graph._nodes))
            self.flops = sum(map(_flops, graph._nodes)) if self.is_safe else 0
            ends: list[Any] = []
            for offset, output in enumerate(outputs):
                home = lowering.mesh_of(output)
                if offset < kept:
                    sharding = default_sharding(home, kind_of(output.spec))
                    node = add_node(
                        Keep(offset, sharding._encoded() if sharding else None), [output, first_key]
                    )
                else:
                    node = identity(output).op
                node._origin, node.device = output.op._origin, home.devices[0] if home else ""
                ends.append(node if offset < kept else node.outputs[0])
        self.resolved = ResolvedSignature(graph, ends, [*feeds, first_key])
        self.resolved.history = History()
        self.has_warned = False


def _mesh(source: _Source) -> Mesh | None:
    return Mesh(dict(source[0]), source[1]) if source and source[0] else None


def _cannot_fail(node: Operation) -> bool:
    op = node._op
    is_plain = op.is_pure or op.is_identity or op.is_constant or isinstance(op, Placeholder)
    is_checked = getattr(op, "is_checked", False)
    return is_plain and (is_checked or not getattr(op, "raises", None))


def _flops(node: Operation) -> int:
    return node._op.cost([x.spec for x in node.inputs], [y.spec for y in node.outputs]).flops


class StepFailedError(Exception):
    """The step of a batch raised `error`, at this call or input if that is known."""

    def __init__(self, error: errors.OpError, call: Call | None, input: int | None) -> None:
        self.error, self.call, self.input = error, call, input


class Steps:
    """One session's programs. One thread at a time."""

    def __init__(self) -> None:
        self._compiled: collections.OrderedDict[Any, tuple[Any, _Compiled]] = (
            collections.OrderedDict()
        )
        self._numbers = itertools.count(1)
        self._mesh: Mesh | None = None

    def run(self, session: "Session", mesh: Mesh | None, batch: Batch) -> list[NDArray[Any]]:
        """Settle the values that stay or are scalars, and return all that it fetches."""
        data = [value.data for value in batch.inputs]
        sources = tuple([own.place[:2] if type(own) is Stored else None for own in data])
        compiled = self._compile(batch.program, sources, len(batch.kept), mesh)
        taken = _taken(batch, compiled)
        stored = [
            StoredFeed(position, value.kind[1], value.data.place, taken.get(position, NEVER))
            for position, value in enumerate(batch.inputs)
            if sources[position] is not None
        ]
        resolved = compiled.resolved.reading(tuple(stored))
        variants, store = (resolved.plain, resolved.traced), session._runner.stored
        results = store.reserve([nbytes_of(value.kind) for value in batch.kept])
        feeds = [np.array(own.key) if type(own) is Stored else own for own in data]
        feeds.append(np.array(results[0].key if results else 0))
        with _finishing() if taken else contextlib.nullcontext():
            try:
                fetched = session._runner.run(resolved, feeds, None, None, None)[len(results) :]
            except BaseException as error:
                store.abandon(results)
                if isinstance(error, errors.OpError):
                    raise _failure(error, batch, compiled) from None
                raise
            plans = [parts for variant in variants for _, parts in variant.sharded.values()]
            for offset, (value, result) in enumerate(zip(batch.kept, results, strict=True)):
                result.place = plans[0].kept[offset]
                value.settle(result)
            arrays = [np.asarray(array) for array in fetched]
            for value, array in zip(batch.fetched, arrays, strict=True):
                if not array.ndim:
                    value.settle(array.copy())
        if plans and not compiled.has_warned:
            compiled.has_warned = True
            _warn_of_gathers(plans[0], resolved.graph)
        return arrays

    def _compile(
        self, program: Program, sources: tuple[_Source, ...], kept: int, mesh: Mesh | None
    ) -> _Compiled:
        if mesh is not self._mesh:  # The cluster may have been resized.
            if mesh != self._mesh:
                self._compiled.clear()
            self._mesh = mesh
        key = program, sources, kept, options.split_bytes
        if (found := self._compiled.get(key)) is None:
            compiled = _Compiled(program, sources, kept, mesh)
            compiled.resolved.make_program(next(self._numbers))
            if len(self._compiled) >= MAX_PROGRAMS:
                self._compiled.popitem(last=False)
            found = self._compiled[key] = key, compiled
        self._compiled.move_to_end(found[0])  # The first key, which need not be compared again.
        return found[1]


def _taken(batch: Batch, compiled: _Compiled) -> dict[int, int]:
    """The inputs that the step may overwrite: only if it is short, and needs no more memory."""
    sizes = {
        position: value.data.nbytes
        for position, value in enumerate(batch.inputs)
        if batch.spare[position] and type(value.data) is Stored
        if value.data.nbytes >= _MIN_TAKEN_BYTES
    }
    if not sizes or not compiled.is_safe:
        return {}
    elements = sum(nbytes // batch.inputs[at].kind[0].itemsize for at, nbytes in sizes.items())
    growth = sum(nbytes_of(value.kind) for value in batch.kept) - sum(sizes.values())
    pays = compiled.flops <= _MAX_PASSES * elements and growth < _MIN_TAKEN_BYTES
    is_update = len(batch.calls) == 1 and growth == 0
    return dict.fromkeys(sizes if pays else (), ALWAYS if is_update else UNLESS_LIMITED)


@contextlib.contextmanager
def _finishing() -> Iterator[None]:
    """Put off a first Ctrl-C until the block ends, since half an update would lose the Array."""
    previous = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(previous):
        yield
        return
    pressed: list[Any] = []

    def put_off(*event: Any) -> None:
        pressed.append(event)
        signal.signal(signal.SIGINT, previous)

    try:
        signal.signal(signal.SIGINT, put_off)
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
    if pressed:
        previous(*pressed.pop())


def _failure(error: errors.OpError, batch: Batch, compiled: _Compiled) -> StepFailedError:
    node_id = -1 if error.op is None else error.op._id
    if 0 <= node_id < len(batch.inputs):  # A placeholder has no line of the user's.
        lines = [line for line in error._problem.split("\n") if "created at:" not in line]
        problem = "\n".join([lines[0].split(": ", 1)[-1], *lines[1:]])
        return StepFailedError(type(error)(message=problem, remedy=error.remedy), None, node_id)
    at = bisect.bisect_right(compiled.ends, node_id) if node_id >= 0 else len(batch.calls)
    return StepFailedError(error, batch.calls[at] if at < len(batch.calls) else None, None)


def _warn_of_gathers(parts: StepParts, graph: Graph) -> None:
    for node_id, nbytes in dict(sorted(parts.gathers)).items():
        if nbytes >= options.warn_bytes:
            node = graph._nodes[node_id]
            text = (
                f"{node.type.removeprefix('gs.')} needs all of an Array of {size(nbytes)} on one "
                "device, or on each, so that was gathered"
            )
            warnings.warn_explicit(text, TransferWarning, *node._origin)

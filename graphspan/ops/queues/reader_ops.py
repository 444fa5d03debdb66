"""The ops that find files, count epochs, and read records from the files that a queue names."""

import collections
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphspan import errors
from graphspan.graph.op import Array, ArrayModule, Op, VariableRef, register_op
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.ops.base.waiting import Waiter, Waiting, WaitingOp
from graphspan.ops.io.inputs.files import resolved
from graphspan.ops.queues.queue_ops import QueueOp, attached

# A key, and a value.
Record = tuple[bytes, bytes]

# A thread reads ahead until it has this many records, or bytes.
_AHEAD, _AHEAD_BYTES = 256, 1 << 20


class _Reader:
    """The open file, and the records that were read ahead. A cancelled step loses none."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.ready: collections.deque[Record] = collections.deque()
        self.file: Iterator[Record] | None = None
        # It comes after the records that are ready.
        self.error: Exception | None = None
        # One step at a time waits for the next file, or for a thread to read.
        self.busy = False
        self.wakers: set[Callable[[], None]] = set()
        self.produced = 0
        self.completed = 0

    def take(self, count: int) -> list[Record]:
        """Up to `count` records, or none if more have to be read first. Only under the lock."""
        if not self.ready and (error := self.error) is not None:
            self.error = None
            raise error
        if len(self.ready) < count and self.file is not None:
            return []
        taken = [self.ready.popleft() for _ in range(min(count, len(self.ready)))]
        self.produced += len(taken)
        return taken

    def read_ahead(self, count: int) -> None:
        """Blocks. It goes on if its step is cancelled."""
        assert self.file is not None
        nbytes = 0
        try:
            for record in self.file:
                self.ready.append(record)
                nbytes += len(record[1])
                if len(self.ready) >= count and (
                    len(self.ready) >= _AHEAD or nbytes >= _AHEAD_BYTES
                ):
                    return
            self.file, self.completed = None, self.completed + 1
        except Exception as error:
            self.error, self.file = error.with_traceback(None), None
        finally:
            self.release()

    def release(self) -> None:
        """Let the next step have its turn."""
        with self.lock:
            self.busy = False
            while self.wakers:
                self.wakers.pop()()


def _records(kind: str, options: tuple[Any, ...], folder: bytes, name: bytes) -> Iterator[Record]:
    """With TensorFlow's keys: the file's name, and where in it the record is."""
    from graphspan.tensorflow import compression, records

    path = resolved(folder, name)
    if kind == "whole":
        with compression.reading(path):
            contents = Path(path).read_bytes()
        yield name, contents
    elif kind == "lines":
        for number, line in enumerate(records.lines(path), start=1):
            if number > options[0]:
                yield b"%s:%d" % (name, number), line
    elif kind == "fixed":
        for number, record in enumerate(records.fixed_length_records(path, *options)):
            yield b"%s:%d" % (name, number), record
    else:
        offset, frame_bytes = 0, len(records.framed(b""))
        for record in records.tfrecords(path, *options):
            yield b"%s:%d" % (name, offset), record
            offset += frame_bytes + len(record)


@register_op("gs.ReaderRead")
class Read(QueueOp, WaitingOp):
    """Inputs: the queue of file names, the reader and, for a batch, its largest length."""

    kind: str
    options: tuple[Any, ...]
    folder: bytes

    variable_inputs = 2

    def infer(self, queue: Spec, reader: Spec, count: Spec | None = None) -> list[Spec]:
        return [Spec(dtypes.string, () if count is None else (None,))] * 2

    def run(
        self, waiter: Waiter, queue: VariableRef, resource: VariableRef, count: Array = None
    ) -> Waiting[Sequence[Array]]:
        if (wanted := 1 if count is None else int(count)) < 1:
            raise ValueError(f"num_records must be at least 1; got {wanted}")
        reader = attached(resource, _Reader, _Reader)
        try:
            while True:
                with reader.lock:
                    if taken := reader.take(wanted):
                        break
                    is_free, reader.busy = not reader.busy, True
                    if not is_free:
                        reader.wakers.add(waiter.wake)
                yield from self._read(waiter, queue, reader, wanted) if is_free else waiter.sleep()
        finally:
            with reader.lock:
                reader.wakers.discard(waiter.wake)
        columns = zip(*taken, strict=True)
        return [np.array(own[0] if count is None else own, object) for own in columns]

    def _read(
        self, waiter: Waiter, queue: VariableRef, reader: _Reader, count: int
    ) -> Waiting[None]:
        try:
            if reader.file is None:
                [(name,)] = yield from self.take(waiter, queue, 1)
                reader.file = _records(self.kind, self.options, self.folder, name.item())
        except BaseException:
            reader.release()
            raise
        yield from waiter.call(reader.read_ahead, count)


@register_op("gs.ReaderCounts")
class Counts(Op):
    """How many records a reader has given, and how many files it has come to the end of."""

    stateful = True
    cpu_only = True
    variable_inputs = 1

    def infer(self, reader: Spec) -> list[Spec]:
        return [Spec(dtypes.int64, ())] * 2

    def kernel(self, xp: ArrayModule, resource: VariableRef) -> list[Array]:
        reader = attached(resource, _Reader, _Reader)
        with reader.lock:
            unfinished = bool(reader.ready) and reader.file is None and reader.error is None
            return [np.int64(reader.produced), np.int64(reader.completed - unfinished)]


@register_op("gs.CountEpoch")
class CountEpoch(Op):
    """Adds one to its variable, unless that has reached `limit`."""

    limit: int

    stateful = True
    cpu_only = True
    variable_inputs = 1
    updates_variables = True

    def infer(self, epochs: Spec) -> list[Spec]:
        return []

    def kernel(self, xp: ArrayModule, epochs: VariableRef) -> tuple[()]:
        def count(old: Array, out: Array) -> None:
            if old >= self.limit:
                raise errors.OutOfRangeError(
                    message=f"the limit of {self.limit} epochs is reached."
                )
            np.add(old, 1, out=out)

        if not epochs.initialized:
            raise errors.FailedPreconditionError(
                message="the local variable that counts num_epochs is not initialised.",
                remedy="run local_variables_initializer() before you start the queue runners.",
            )
        epochs.update(count)
        return ()

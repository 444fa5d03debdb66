"""Writing TensorBoard's event files."""

import contextlib
import os
import queue
import socket
import struct
import threading
import time
import weakref
from typing import Any, BinaryIO, ClassVar, Self

from graphspan.graph.graph import Graph
from graphspan.graph.graph_def import GraphDef
from graphspan.graph.user_code import warn
from graphspan.summary.messages import Summary, library


class FileWriter:
    """Writes a new event file in `logdir`, which is made if need be. Safe on any thread.

    It needs the `summaries` extra. A reader on this host sees each event at once. It is on the disk
    within `flush_secs`, or once `max_queue` are waiting. With `graph`, TensorBoard also draws that.
    """

    def __init__(
        self,
        logdir: str | os.PathLike[str],
        graph: Graph | GraphDef | None = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        graph_def: GraphDef | None = None,
        filename_suffix: str | None = None,
        session: Any = None,
    ) -> None:
        if session is not None:
            warn("session has no effect: a FileWriter writes by itself")
        self._events = library("proto.event_pb2")
        self._checksum = library("record_writer").masked_crc32c
        self._logdir = os.fspath(logdir)
        if "://" in self._logdir:
            raise ValueError(f"cannot write to {self._logdir!r}; give the path of a folder")
        self._suffix = filename_suffix or ""
        self._max_queue = max_queue
        self._flush_s = flush_secs
        # No lock, and no buffer: a signal handler may add events in the middle of any call.
        self._file: BinaryIO | None = None
        self._waiting = 0
        self._timers: list[queue.SimpleQueue[None]] = []
        self.reopen()
        if (drawn := graph or graph_def) is not None:
            self.add_graph(drawn)

    def get_logdir(self) -> str:
        """The folder."""
        return self._logdir

    def add_summary(self, summary: Any, global_step: Any = None) -> None:
        """Record a fetched summary, or a `Summary`, for this step."""
        if isinstance(summary, bytes):
            summary = Summary.FromString(summary)
        elif not hasattr(summary, "SerializeToString"):
            raise TypeError(
                f"expected what Session.run returns for a summary, or a Summary; got {summary!r}"
            )
        self._add(global_step, summary=summary)

    def add_graph(
        self,
        graph: Graph | GraphDef | None = None,
        global_step: Any = None,
        graph_def: GraphDef | None = None,
    ) -> None:
        """Record the nodes of a graph, with their inputs and devices."""
        graph = graph_def if graph is None else graph
        if not isinstance(graph, Graph | GraphDef):
            raise TypeError(f"expected a Graph, such as session.graph; got {graph!r}")
        message = library("proto.graph_pb2").GraphDef()
        for node in (graph.as_graph_def() if isinstance(graph, Graph) else graph).node:
            message.node.add(name=node.name, op=node.op, input=node.input, device=node.device)
        self._add(global_step, graph_def=message.SerializeToString())

    def add_run_metadata(self, run_metadata: Any, tag: str, global_step: Any = None) -> None:
        """Warns: graphspan shows a traced step in a report of its own, not in TensorBoard."""
        warn(
            "add_run_metadata has no effect; look at the step with "
            "timeline.Timeline(run_metadata.step_stats)"
        )

    def _start_at(self, global_step: int) -> None:
        """Have TensorBoard drop what an earlier run wrote for this step and later ones."""
        log = self._events.SessionLog
        self._add(global_step, session_log=log(status=log.START))

    def _add(self, step: Any, **content: Any) -> None:
        step = None if step is None else int(step)
        self.add_event(self._events.Event(wall_time=time.time(), step=step, **content))

    def add_event(self, event: Any) -> None:
        """Record an `Event` message."""
        if not self._write(self._file, event):
            warn("this FileWriter is closed; call reopen() first")
            return
        self._waiting += 1
        if self._waiting > self._max_queue:
            self.flush()
        elif not self._timers:
            cancel: queue.SimpleQueue[None] = queue.SimpleQueue()
            self._timers.append(cancel)
            threading.Thread(target=self._flush_later, args=[cancel], daemon=True).start()

    def _write(self, file: BinaryIO | None, event: Any) -> bool:
        """Append a TFRecord in one call, so that no other gets into it. False if it is closed."""
        data = event.SerializeToString()
        parts = struct.pack("<Q", len(data)), data
        record = b"".join(part + struct.pack("<I", self._checksum(part)) for part in parts)
        with contextlib.suppress(ValueError):
            while file is not None and record:
                record = record[file.write(record) :]
        return not record

    def _flush_later(self, cancel: "queue.SimpleQueue[None]") -> None:
        try:
            cancel.get(timeout=min(max(self._flush_s, 0), threading.TIMEOUT_MAX))
        except queue.Empty:
            self.flush()

    def flush(self) -> None:
        """Write all events so far to the disk."""
        self._waiting = 0
        while self._timers:
            self._timers.pop().put(None)
        if (file := self._file) is not None:
            try:
                os.fsync(file)
            except (OSError, ValueError):
                if not file.closed:
                    raise

    def close(self) -> None:
        """Flush, and close the file. Safe to call twice."""
        self.flush()
        file, self._file = self._file, None
        if file is not None:
            file.close()

    def reopen(self) -> None:
        """After `close`, go on in a new file."""
        if self._file is not None:
            return
        os.makedirs(self._logdir, exist_ok=True)
        # TensorBoard reads a folder's files in the order of their names.
        seconds, rest = divmod(time.time_ns(), 10**9)
        name = f"events.out.tfevents.{seconds}.{rest:09d}.{socket.gethostname()}{self._suffix}"
        file = open(os.path.join(self._logdir, name), "ab", buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close).atexit = False
        self._write(file, self._events.Event(wall_time=time.time(), file_version="brain.Event:2"))
        self._file = file

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class FileWriterCache:
    """Shares one `FileWriter` for each folder, since TensorBoard follows only its newest file."""

    _writers: ClassVar[weakref.WeakValueDictionary[str, FileWriter]] = weakref.WeakValueDictionary()
    _lock = threading.RLock()

    @classmethod
    def get(cls, logdir: str | os.PathLike[str]) -> FileWriter:
        """The folder's writer, which lasts for as long as anyone holds it."""
        with cls._lock:
            writer = cls._writers.get(key := os.path.abspath(logdir))
            if writer is None:
                writer = cls._writers.setdefault(key, FileWriter(logdir))
            writer.reopen()
            return writer

    @classmethod
    def clear(cls) -> None:
        """Close and forget all the writers."""
        with cls._lock:
            while cls._writers:
                cls._writers.popitem()[1].close()

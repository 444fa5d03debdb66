"""Threads that keep a queue filled, as in `tf.train.queue_runner`."""

import contextlib
import logging
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from graphspan import errors
from graphspan.graph.defaults import GraphKeys, add_to_collection, init_scope
from graphspan.graph.tensor import Operation
from graphspan.ops.queues import queue_ops
from graphspan.queue.queues import QueueBase
from graphspan.session.options.config import RunOptions
from graphspan.session.session import Session
from graphspan.train.coordinator import Coordinator
from graphspan.train.monitored.queue_runners import start_queue_runners

__all__ = ["QueueRunner", "add_queue_runner", "start_queue_runners"]

logger = logging.getLogger(__name__)

_CLOSE_TIMEOUT_MS = 30_000
_LOOK_EVERY_S = 1.0


class QueueRunner:
    """Runs each of `enqueue_ops` again and again, on a thread of its own in this process.

    A thread ends quietly at one of `queue_closed_exception_types`, by default the end of its input.
    The last one to end closes the queue, and so does one that fails.
    """

    def __init__(
        self,
        queue: QueueBase,
        enqueue_ops: Sequence[Any],
        close_op: Operation | None = None,
        cancel_op: Operation | None = None,
        queue_closed_exception_types: Iterable[type[errors.OpError]] | None = None,
    ) -> None:
        if not isinstance(queue, QueueBase):
            raise TypeError(f"a QueueRunner needs a queue, such as a FIFOQueue; got {queue!r}")
        if not isinstance(enqueue_ops, list | tuple) or not enqueue_ops:
            raise ValueError(f"enqueue_ops must be a list of operations; got {enqueue_ops!r}")
        self.queue = queue
        self.name = queue.name
        self.enqueue_ops = list(enqueue_ops)
        with queue.queue_ref.graph.as_default(), init_scope():
            self.close_op = close_op or queue.close()
            self.cancel_op = cancel_op or queue.close(cancel_pending_enqueues=True)
            self._announce = queue._status(queue._scope("Start"), by_runner=True)
        ends = queue_closed_exception_types or [errors.OutOfRangeError]
        self.queue_closed_exception_types = tuple(ends)
        # The errors of threads that had no coordinator.
        self.exceptions_raised: list[Exception] = []
        self._lock = threading.Lock()
        self._running: weakref.WeakKeyDictionary[Session, int] = weakref.WeakKeyDictionary()
        queue._note_feeder(queue_ops.RUNNERS)

    def create_threads(
        self,
        sess: Session,
        coord: Coordinator | None = None,
        daemon: bool = False,
        start: bool = False,
    ) -> list[threading.Thread]:
        """Return the threads, or none if this session has them already.

        They end when `coord` stops, which also closes the queue, or when the session closes. Their
        errors go to `coord`.
        """
        with self._lock:
            if self._running.get(sess):
                return []
            self._running[sess] = len(self.enqueue_ops)
            self.exceptions_raised = []

        def thread(target: Callable[..., None], *args: Any) -> threading.Thread:
            name = f"graphspan-queue-{self.name}"
            return threading.Thread(target=target, args=args, name=name, daemon=daemon)

        threads = [thread(self._fill, sess, coord, op) for op in self.enqueue_ops]
        if coord is not None:
            threads.append(thread(self._cancel_on_stop, sess, coord))
        for own in threads:
            if coord is not None:
                coord.register_thread(own)
            if start:
                own.start()
        return threads

    def _fill(self, sess: Session, coord: Coordinator | None, op: Any) -> None:
        failed = False
        try:
            sess.run(self._announce)
            while coord is None or not coord.should_stop():
                sess.run(op)
        except Exception as error:
            failed = not self._is_end(error, sess)
            if failed and coord is not None:
                coord.request_stop(error)
            elif failed:
                logger.error("the runner of the queue %r failed: %s", self.name, error)
                self.exceptions_raised.append(error)
        with self._lock:
            self._running[sess] -= 1
            is_last = not self._running[sess]
        if failed or is_last:
            self._try(sess, self.cancel_op if failed else self.close_op)

    def _is_end(self, error: Exception, sess: Session) -> bool:
        if sess._closed or isinstance(error, self.queue_closed_exception_types):
            return True
        # That is what an enqueue raises once the queue is closed.
        return isinstance(error, errors.CancelledError) and "is closed" in error.message

    def _cancel_on_stop(self, sess: Session, coord: Coordinator) -> None:
        while not (coord.wait_for_stop(_LOOK_EVERY_S) or sess._closed):
            pass
        self._try(sess, self.cancel_op)

    @staticmethod
    def _try(sess: Session, op: Operation) -> None:
        with contextlib.suppress(errors.OpError, RuntimeError):  # The session may be closed.
            sess.run(op, options=RunOptions(timeout_in_ms=_CLOSE_TIMEOUT_MS))


def add_queue_runner(qr: Any, collection: Any = GraphKeys.QUEUE_RUNNERS) -> None:
    """Have `start_queue_runners`, a `MonitoredSession` or a `Supervisor` start this runner."""
    add_to_collection(collection, qr)

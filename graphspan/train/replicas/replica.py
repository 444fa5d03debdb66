"""One client's part in synchronous training: its nodes, and the chief's threads."""

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import Any

from graphspan import errors
from graphspan.graph.defaults import GraphKeys
from graphspan.graph.indexed_slices import IndexedSlices
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.ops.array.casting import cast
from graphspan.ops.base.core import add_node, constant, convert_to_tensor, group, identity
from graphspan.ops.distributed import accumulators, replicas
from graphspan.ops.distributed.replica_barrier import Rules
from graphspan.ops.indexing.indexed_slices import without_duplicates
from graphspan.ops.variables.variable import Variable
from graphspan.session.options.config import RunOptions
from graphspan.session.session import Session
from graphspan.train.coordinator import Coordinator
from graphspan.train.restarts import is_outage

# How long a replica tries to tell the others that it is leaving.
NOTICE_TIMEOUT_MS = 5000


class Replica:
    """This client's part in the graph: what it last heard of, and how it meets the others."""

    def __init__(self, global_step: Tensor, rules: Rules) -> None:
        self.global_step = global_step
        self._graph = global_step.graph
        # A variable would go to a parameter server; it belongs where the gradients are computed.
        with self._graph.control_dependencies(None):
            anchor = constant(0, name="sync_rep_anchor").op
        self._attributes = os.urandom(8).hex(), anchor.device or "its default task", tuple(rules)
        with self._graph.colocate_with(anchor, ignore_existing=True):
            self._step = _local_counter(global_step.dtype, "sync_rep_local_step")
            self._round = _local_counter(dtypes.int64, "sync_rep_local_round")
        self.round = identity(self._round, "sync_rep_round")
        with self.apart():
            states = "finished", "recovering", "halted"
            self.leave = {state: self.meet(replicas.Leave, state=state) for state in states}

    @contextlib.contextmanager
    def apart(self) -> Iterator[None]:
        """Leave the control dependencies that the program made for its training step."""
        with self._graph.as_default(), self._graph.control_dependencies(None):
            yield

    def meet(self, op: Any, *inputs: Tensor, **attributes: Any) -> Operation:
        """Add a node of one of the ops in `replicas`, beside the global step."""
        with self._graph.colocate_with(self.global_step, ignore_existing=True):
            return add_node(op(*self._attributes, **attributes), [self.global_step, *inputs])

    def note(self, meeting: Operation) -> Tensor:
        """Keep the round and the global step that a meeting returned, and return the latter."""
        round_id, step = meeting.outputs
        with self._graph.colocate_with(self._step, ignore_existing=True):
            noted = self._round.assign(round_id)
            with self._graph.control_dependencies([noted]):
                return self._step.assign(cast(step, self._step.dtype))  # type: ignore[no-any-return]

    def join(self, by_hook: bool) -> Operation:
        """An operation that makes this replica known, and learns the current round."""
        with self.apart():
            return group(self.note(self.meet(replicas.Join, by_hook=by_hook)))

    def add_gradient(self, grad: Any, variable: Variable) -> Operation:
        """An operation that adds a gradient to its variable's accumulator, for this round."""
        op: Any = accumulators.AddGradient()
        if isinstance(grad, IndexedSlices):
            grad = without_duplicates(grad)
            op, parts = accumulators.AddRows(), [grad.values, grad.indices]
        else:
            parts = [convert_to_tensor(grad, dtype_hint=variable.dtype)]
        with self._graph.colocate_with(variable, ignore_existing=True):
            return add_node(op, [variable.value(), self.round, *parts])


def _local_counter(dtype: dtypes.DType, name: str) -> Variable:
    return Variable(0, False, [GraphKeys.LOCAL_VARIABLES], name=name, dtype=dtype)


class UpdateRunner:
    """Has the threads of TensorFlow's queue runner: one applies updates, and one stops it."""

    def __init__(self, update: Operation, replica: Replica) -> None:
        self._update = update
        self._halt = replica.leave["halted"]

    def create_threads(
        self,
        sess: Session,
        coord: Coordinator | None = None,
        daemon: bool = False,
        start: bool = False,
    ) -> list[threading.Thread]:
        """Return the threads, which end when `coord` stops or the session closes."""
        owner, cut_off = coord or Coordinator(), threading.Event()

        def update() -> None:
            try:
                while True:
                    sess.run(self._update)
            except Exception as error:
                ended = sess._closed or isinstance(error, errors.OutOfRangeError)
                if is_outage(error):
                    cut_off.set()
                owner.request_stop(None if ended else error)
                if coord is None and not ended:
                    raise

        def halt() -> None:
            owner.wait_for_stop()
            if cut_off.is_set():  # No update is left to stop, and the chief may recover.
                return
            with contextlib.suppress(errors.OpError, RuntimeError):  # The session may be closed.
                sess.run(self._halt, options=RunOptions(timeout_in_ms=NOTICE_TIMEOUT_MS))

        threads = [
            threading.Thread(target=job, name=f"graphspan-chief-{job.__name__}", daemon=daemon)
            for job in (update, halt)
        ]
        for thread in threads:
            owner.register_thread(thread)
            if start:
                thread.start()
        return threads

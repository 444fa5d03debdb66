"""The values of variables."""

import copy
import math
import sys
import threading
import weakref
from collections.abc import Callable, Collection, Hashable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from graphspan import errors
from graphspan.graph.node import Node
from graphspan.graph.op import Array, ArrayModule
from graphspan.graph.types.spec import compatible, format_shape
from graphspan.ops.state.variable_ops import VariableOp
from graphspan.protocol.messages import node_error
from graphspan.wire.memory.buffers import (
    MAX_PADDED,
    ONLY_LOCAL,
    owner_of,
    owns_its_memory,
    writable_twin,
)
from graphspan.wire.memory.pool import SMALL_BYTES, BufferPool
from graphspan.worker.memory.budget import Budget

if TYPE_CHECKING:
    from graphspan.worker.gpu.device import Gpu

_T = TypeVar("_T")


class Cell:
    """One variable's value. Every graph that names the variable gets the same cell."""

    __slots__ = (
        "__weakref__",
        "attached",
        "gpu",
        "key",
        "lock",
        "origin",
        "reshaped",
        "session",
        "value",
    )

    # The node through which it was last assigned, and when that step was planned.
    origin: tuple[Node, int]
    # The session that did so.
    session: int

    def __init__(self, key: tuple[str, str]) -> None:
        self.key = key
        # Re-entrant, for an op that is given one variable twice.
        self.lock = threading.RLock()
        self.value: Array | None = None
        # Where the value is, if not on the host. Graphs may differ in the device that they name.
        self.gpu: Gpu | None = None
        # Its shape was set without regard to the declared one.
        self.reshaped = False
        self.attached: dict[Hashable, Any] = {}


class VariableStore:
    """Variables by container and name: those that a task shares, or one session's own."""

    def __init__(self, task: str, pool: BufferPool) -> None:
        self.task = task
        self.pool = pool
        # Why what it held is gone, as the end of a sentence.
        self.loss = ""
        self.session = 0
        self.initialized: set[Cell] = set()
        # A cell without a value lasts only as long as some plan uses it.
        self._cells: weakref.WeakValueDictionary[tuple[str, str], Cell]
        self._cells = weakref.WeakValueDictionary()

    def used_by(self, session: int) -> "VariableStore":
        """The same variables. Those that are assigned through it count as that session's."""
        view = copy.copy(self)
        view.session = session
        return view

    def cell(self, node: Node) -> Cell:
        """The cell that this node names. Only on the compiling thread."""
        assert isinstance(node.op, VariableOp)
        key = node.op.container, node.name
        return self._cells.setdefault(key, Cell(key))

    def adopt(self, keys: Collection[tuple[str, str]]) -> None:
        """Count these variables as if they had last been assigned through this view."""
        for cell in list(self.initialized):
            if cell.key in keys:
                cell.session = self.session

    def clear(self, containers: Collection[str]) -> None:
        """Make the variables in these containers uninitialised."""
        for cell in list(self.initialized):
            if cell.key[0] in containers:
                self.free(cell)

    def free(self, cell: Cell) -> None:
        """Make one variable uninitialised."""
        with cell.lock:
            cell.value = cell.gpu = None
            cell.attached.clear()
            self.initialized.discard(cell)


class Variable:
    """A variable as one graph declares it. See `VariableRef`.

    Whoever holds the value's array, or any view of it, keeps it from being changed in place.
    """

    def __init__(
        self, store: VariableStore, node: Node, planned_ns: int, budget: Budget | None = None
    ) -> None:
        self._store = store
        self._budget = budget
        self._cell = store.cell(node)
        self._gpu: Gpu | None = None
        self._xp: ArrayModule = np
        self._node = node
        self._origin = node, planned_ns
        self._dtype = node.outputs[0].dtype.numpy
        self._shape = node.outputs[0].shape

    @property
    def initialized(self) -> bool:
        return self._cell.value is not None

    @property
    def size(self) -> int:
        value = self._cell.value
        return 0 if value is None else int(value.size)

    @property
    def shape_if_idle(self) -> tuple[int, ...] | None:
        cell = self._cell
        if not cell.lock.acquire(blocking=False):
            return None
        try:
            value = cell.value
            return None if value is None or cell.gpu is not self._gpu else tuple(value.shape)
        finally:
            cell.lock.release()

    def attached(self, key: Hashable, create: Callable[[], _T]) -> _T:
        found = self._cell.attached
        state: _T = found[key] if key in found else found.setdefault(key, create())
        return state

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> Array:
        if self._budget is None:
            return self._xp.zeros(shape, dtype)
        self._budget.admit(math.prod(shape) * np.dtype(dtype).itemsize)
        self._budget.hold(None, False, made := self._xp.zeros(shape, dtype))
        return made

    def inspect(self, compute: Callable[[Array], _T]) -> _T:
        with self._cell.lock:
            return compute(self._value())

    def read(self) -> Array:
        with self._cell.lock:
            return self._value()

    def try_read(self) -> Array | None:
        """Like `read`, but return None instead of waiting for an update. For the event loop."""
        lock = self._cell.lock
        if not lock.acquire(blocking=False):
            return None
        try:
            return self._value() if self._cell.gpu is self._gpu else None
        finally:
            lock.release()

    def assign(self, value: Array, validate_shape: bool = True, spare: bool = False) -> Array:
        if validate_shape and not compatible(self._shape, value.shape):
            raise ValueError(
                f"cannot assign a value of shape {format_shape(value.shape)} to the variable "
                f"{self._node.name!r} of shape {format_shape(self._shape)}"
            )
        cell = self._cell
        with cell.lock:
            if spare and self._may_keep(value):
                out = value
            else:
                out = self._writable(value.shape)
                self._xp.copyto(out, value)
            cell.value, cell.gpu, cell.reshaped = out, self._gpu, not validate_shape
            cell.origin, cell.session = self._origin, self._store.session
            self._store.initialized.add(cell)
        return out

    def update(self, compute: Callable[[Array, Array], object]) -> Array:
        cell = self._cell
        with cell.lock:
            if cell.gpu is not self._gpu:
                cell.value, cell.gpu = self._value(), self._gpu
            out = self._writable(self._value().shape)
            compute(cell.value, out)
            cell.value = out
        return out

    def _may_keep(self, value: Array) -> bool:
        """Whether an array can be the value as it is. A client's or a peer's memory never can."""
        if type(value) is not np.ndarray or value.dtype != self._dtype:
            return False
        if value.nbytes <= SMALL_BYTES and not value.dtype.hasobject:
            return False
        if not owns_its_memory(value) and writable_twin(value) is None:
            return False
        if owner_of(value).nbytes > value.nbytes * MAX_PADDED:
            return False
        if not self._store.pool.would_share(value):
            return True
        # Outside shared memory, it will be copied for each read by another task on this host.
        return self._budget is not None and not self._budget.has_room(value.nbytes)

    def _writable(self, shape: tuple[int, ...]) -> Array:
        """The current array if only the cell holds it, or else a new one."""
        cell = self._cell
        value = cell.value
        if (
            value is not None
            and sys.getrefcount(value) == ONLY_LOCAL + 1
            and value.shape == shape
            and value.dtype == self._dtype
        ):
            if self._may_overwrite(value):
                return value
            # It was a large constant, and the last plan that had it is gone.
            if cell.gpu is self._gpu is None and (twin := writable_twin(value)) is not None:
                cell.value = twin
                return twin
        return self._empty(shape)

    def _may_overwrite(self, value: Array) -> bool:
        return owns_its_memory(value)

    def _empty(self, shape: tuple[int, ...]) -> Array:
        # In shared memory, so that tasks on this host can read it without a copy.
        return self._store.pool.empty(shape, self._dtype, shared=True)

    def _value(self) -> Array:
        value = self._cell.value
        if value is None:
            loss = self._store.loss
            raise self._error(
                errors.FailedPreconditionError,
                f"is not initialised{loss}",
                "restore it from a checkpoint, or run its initializer"
                if loss
                else "run its initializer, or global_variables_initializer(), first",
            )
        fits = (
            value.shape == self._shape
            or self._cell.reshaped
            or compatible(value.shape, self._shape)
        )
        if value.dtype != self._dtype or not fits:
            raise self._error(
                errors.InvalidArgumentError,
                f"holds {value.dtype}{format_shape(value.shape)} from another graph, "
                f"not {self._node.outputs[0]}",
                "initialise it again, rename it, or set ConfigProto(isolate_session_state=True)",
            )
        return value if self._cell.gpu is self._gpu else self._from_elsewhere()

    def _from_elsewhere(self) -> Array:
        """The value, which is on another device. A read by the host leaves it there."""
        gpu = self._cell.gpu
        assert gpu is not None
        with gpu.computing():
            return gpu.download(gpu.offer(self._cell.value), self._store.pool, shared=True)

    def _error(self, kind: type[errors.OpError], problem: str, fix: str) -> errors.OpError:
        name = self._node.name
        message = f"the variable {name!r} on {self._store.task} {problem}."
        return node_error(kind, self._node.user_id, message, f"{fix}.")

"""The two ends of a polled transfer, as generated code calls them."""

import ctypes
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphspan.graph.op import Array
from graphspan.graph.types.spec import Spec
from graphspan.native.library import Parcel, Status
from graphspan.ops.base.waiting import Waiting
from graphspan.wire.framing.frames import Arrays
from graphspan.wire.memory.pool import SMALL_BYTES
from graphspan.worker.fifos import Receiver, Sender, notice_of, parcel_of

if TYPE_CHECKING:
    from graphspan.worker.runtime.run import Run, TaskStep

Key = int | tuple[int]

_REFUSED = int(Status.CALLING)
# One for each power of two, since making such a type takes longer than a hop.
_BUFFERS = [ctypes.c_char * (1 << bits) for bits in range(SMALL_BYTES.bit_length())]


class _Form(NamedTuple):
    """The shape that an edge's last tensor had, which the next is likely to have too."""

    shape: tuple[int, ...] | None
    parcel: Parcel | None
    # The parcel's, or 0.
    address: int
    # The type of a buffer for the elements.
    buffer: Any


_UNKNOWN = _Form(None, None, 0, None)


class _Edge:
    def __init__(self, end: Sender | Receiver, plan_id: int, key: Key, spec: Spec | None) -> None:
        """In a loop, the key is a tuple that lacks the iteration. A control edge has no `spec`."""
        self._end, self._plan_id, self._key = end, plan_id, key
        self._dtype = None if spec is None else spec.dtype.numpy
        self._form = _UNKNOWN

    def _key_in(self, iteration: int) -> Any:
        return self._key if isinstance(self._key, int) else (*self._key, iteration)

    def _learn(self, shape: tuple[int, ...]) -> _Form:
        parcel = parcel_of(self._end, self._plan_id, self._key, self._dtype, shape)
        if parcel is None:
            self._form = form = _Form(shape, None, 0, None)
        else:
            buffer = _BUFFERS[max(parcel.nbytes - 1, 0).bit_length()]
            self._form = form = _Form(shape, parcel, ctypes.addressof(parcel), buffer)
        return form


class PolledSend(_Edge):
    """Safe on any number of threads."""

    def __init__(
        self,
        sender: Sender,
        plan_id: int,
        key: Key,
        spec: Spec | None,
        send: Callable[[int, Any, Arrays, bool], None],
    ) -> None:
        """`send` is for an ordinary message."""
        super().__init__(sender, plan_id, key, spec)
        self._sender, self._send, self._post = sender, send, sender.core.gs_post

    def send(self, run: "Run", step_id: int, iteration: int, more: bool, *arrays: Array) -> None:
        """Never waits. See `Link.send` for `more`."""
        sender, form = self._sender, self._form
        if (shape := arrays[0].shape if arrays else ()) != form.shape:
            was_small, form = form.address, self._learn(shape)
            if was_small and not form.address and sender.is_open:
                notice = notice_of(sender, self._plan_id, self._key)
                self._post(ctypes.addressof(notice), step_id, iteration, None, True)
                sender.flush()
        if form.address and (not arrays or arrays[0].dtype == self._dtype):
            if sender.is_open:
                if later := more and run.on_loop:
                    sender.flush_when_idle()
                elements = arrays[0].tobytes() if arrays else None
                if not (status := self._post(form.address, step_id, iteration, elements, later)):
                    return
                if status != _REFUSED:
                    sender.flush()
                    return
            sender.note_refusal()
        self._send(step_id, self._key_in(iteration), arrays, more)


class PolledRecv(_Edge):
    """Safe on any number of threads."""

    def __init__(self, receiver: Receiver, plan_id: int, key: Key, spec: Spec | None) -> None:
        super().__init__(receiver, plan_id, key, spec)
        self._receiver, self._take = receiver, receiver.core.gs_take

    def poll(self, run: "Run", step: "TaskStep", iteration: int) -> Array | None:
        """The tensor, if it comes soon. For a control edge that is True."""
        shape, _parcel, address, buffer = self._form
        if not address or (step.inbox and self._key_in(iteration) in step.inbox):
            return None
        elements, patience_ns = buffer(), self._receiver.patience_ns(run.on_loop)
        has_come = self._take(address, step.id, iteration, elements, patience_ns)
        self._receiver.after_polling()
        if not has_come:
            return None
        return self._dtype is None or np.ndarray(shape or (), self._dtype, elements)

    def wait(self, step: "TaskStep", iteration: int) -> Waiting[Array]:
        """The tensor, however it comes."""
        value = yield from self._receiver.wait(step.inbox, self._key_in(iteration))
        if self._receiver.is_open:
            shape = () if value is None else value.shape
            if shape != self._form.shape:
                self._learn(shape)
        return value

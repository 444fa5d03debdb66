"""One logical GPU: its streams, and the copies to and from it."""

import contextlib
import functools
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from graphspan.graph.op import Array
from graphspan.wire.loop.threads import WorkThread
from graphspan.wire.memory.pool import SMALL_BYTES, BufferPool
from graphspan.worker.gpu.builds import Builds
from graphspan.worker.gpu.driver.arrays import DeviceArrays
from graphspan.worker.gpu.driver.cards import on_card, open_card
from graphspan.worker.gpu.driver.memory import DeviceMemory
from graphspan.worker.gpu.driver.pinned import PinnedChunks, Registrations
from graphspan.worker.gpu.driver.spec import GpuSpec

# Readings further apart than this had a pause between them, which would shift every kernel's time.
_MAX_ANCHOR_S, _ANCHOR_ATTEMPTS = 5e-4, 3


class Offer:
    """A contiguous array on `gpu`, for other streams to use once the event `ready` has passed.

    Whoever copies from it holds it until the copy has ended, so that nothing overwrites it.
    """

    __slots__ = ("array", "gpu", "ready")

    def __init__(self, gpu: "Gpu", array: Array, ready: Any) -> None:
        self.gpu = gpu
        self.array = array
        self.ready = ready


class Gpu:
    """All kernels run on one stream, in the order of their launches, and copies on two others.

    Methods are safe on any thread, but those that say so must be called under `computing`.
    """

    def __init__(self, cupy: Any, spec: GpuSpec) -> None:
        self.xp = DeviceArrays(cupy)
        self.array_type = cupy.ndarray
        self._cupy = cupy
        self._ordinal = spec.ordinal
        with on_card(cupy, spec.ordinal):
            self._card = card = open_card(cupy, spec.ordinal)
            streams = [card.stream(non_blocking=True) for _ in range(4)]
            self._compute, self._inbound, self._outbound, self._idle = streams
            self._memory = DeviceMemory(cupy, card, spec, self._compute)
        self.builds = Builds(cupy, spec.ordinal, self._memory)
        self.memory_limit = self._memory.limit
        self.recover = self._memory.recover
        self._uploads = PinnedChunks(cupy, card, self._inbound)
        self._downloads = PinnedChunks(cupy, card, self._outbound)
        self._registrations = Registrations(cupy)
        # These wait for events, so that the thread that launches kernels never has to.
        self._inbound_thread = WorkThread("graphspan-gpu-inbound")
        self._outbound_thread = WorkThread("graphspan-gpu-outbound")
        # The copy here of each constant, once a kernel has needed it, by the id of the host's.
        self._constants: dict[int, Array | None] = {}
        self._constant_owners: weakref.WeakValueDictionary[int, Array]
        self._constant_owners = weakref.WeakValueDictionary()

    def computing(self) -> contextlib.AbstractContextManager[None]:
        """Send this thread's CuPy calls to this GPU's kernel stream and pool.

        Whichever way CuPy says that memory ran out, ResourceExhaustedError comes out.
        """
        return self._on(self._compute)

    @contextlib.contextmanager
    def _on(self, stream: Any) -> Iterator[None]:
        cupy = self._cupy
        with on_card(cupy, self._ordinal), stream, cupy.cuda.using_allocator(self._memory.allocate):
            try:
                yield
            except (MemoryError, RuntimeError) as error:
                self._memory.raise_if_exhausted(error)
                raise

    def _mark(self, stream: Any) -> Any:
        return stream.record(self._card.event(block=True, disable_timing=True))

    # To the device

    def keep(self, constant: Array) -> Array:
        """Copy this host array at most once, and keep the copy for as long as the array lives."""
        if id(constant) not in self._constants:
            self._constants[id(constant)] = None
            weakref.finalize(constant, self._constants.pop, id(constant), None).atexit = False
        return constant

    def is_constant(self, array: Array) -> bool:
        """Whether this array owns the memory of such a copy."""
        return id(array) in self._constant_owners

    def to_device(self, value: Array | Offer) -> Array:
        """The value as an array for the kernels launched from now on. Under `computing`."""
        if type(value) is self.array_type:
            return value
        if type(value) is Offer:
            offer = value if value.gpu is self else self._copy_from_peer(value)
            self._compute.wait_event(offer.ready)
            return offer.array
        if not isinstance(value, np.ndarray | np.generic):
            return value  # A stack, which holds its arrays where they are.
        if id(value) not in self._constants:
            return self._upload(value)
        if self._constants[id(value)] is None:
            self._constants[id(value)] = array = self._upload(value)
            owner = array if array.base is None else array.base
            self._constant_owners[id(owner)] = owner
        return self._constants[id(value)]

    def _upload(self, host: Array) -> Array:
        if host.nbytes > SMALL_BYTES:
            return self.to_device(self.prefetch(host))
        # Not worth a second stream. CuPy stages a vector in pinned memory and does not wait,
        # whereas it would fill in a scalar, and lose the sign of a zero.
        return self._cupy.array(host.flatten()).reshape(host.shape)

    def prefetch(self, host: Array) -> Offer:
        """Begin to copy a host array here, beside the kernels that are running."""
        host = np.asarray(host, order="C")
        with self._on(self._inbound):
            array = self._memory.inbound_array(host.shape, host.dtype)
            if self._registrations.is_pinned(host):
                array.set(host, self._inbound)
                return self._hold_until_copied(host, array)
            self._uploads.upload(host, array)
            return Offer(self, array, self._mark(self._inbound))

    def _copy_from_peer(self, offer: Offer) -> Offer:
        source = offer.array
        with self._on(self._inbound):
            array = self._memory.inbound_array(source.shape, source.dtype)
            self._inbound.wait_event(offer.ready)
            array.data.copy_from_device_async(source.data, source.nbytes, self._inbound)
            return self._hold_until_copied(source, array)

    def _hold_until_copied(self, source: Array, array: Array) -> Offer:
        ready = self._mark(self._inbound)
        self._inbound_thread.submit(self._wait, ready, source)
        return Offer(self, array, ready)

    def _wait(self, event: Any, *held: Array) -> None:
        with on_card(self._cupy, self._ordinal):
            event.synchronize()

    # From the device

    def offer(self, array: Array) -> Offer:
        """The array as the kernels launched so far leave it. Under `computing`."""
        if not array.flags.c_contiguous:
            array = self._cupy.ascontiguousarray(array)
        return Offer(self, array, self._mark(self._compute))

    def download(self, offer: Offer, pool: BufferPool, shared: bool = False) -> Array:
        """Wait for the offered array, and return a copy. Later kernels run meanwhile."""
        array = offer.array
        host = pool.empty(array.shape, array.dtype, shared=shared)
        with self._on(self._outbound):
            self._outbound.wait_event(offer.ready)
            if self._registrations.is_pinned(host):
                array.get(self._outbound, out=host, blocking=False)
                self._mark(self._outbound).synchronize()
            else:
                self._downloads.download(array, host)
        return host

    def to_host(self, value: Array, pool: BufferPool) -> Array:
        """The value as a NumPy array. If it is on the device, this waits. Under `computing`."""
        if type(value) is not self.array_type:
            return value
        return (
            value.get() if value.nbytes <= SMALL_BYTES else self.download(self.offer(value), pool)
        )

    def soon(self, action: Callable[[], None]) -> None:
        """Queue an action that may wait for the device, and that handles its own errors."""
        self._outbound_thread.put(action)

    def fence(self) -> Callable[[], None]:
        """Return a function that waits for the kernels launched so far. Under `computing`."""
        return functools.partial(self._wait, self._mark(self._compute))

    # Measuring

    def timestamp(self) -> Any:
        """An event for the time at which the kernels launched so far end. Under `computing`."""
        return self._compute.record(self._card.event())

    def host_times(self, timestamps: Sequence[Any]) -> list[float]:
        """When these events passed, on `time.perf_counter`. They must all have."""
        cuda = self._cupy.cuda
        with on_card(self._cupy, self._ordinal):
            # On a stream with no work, an event passes between these two readings of our clock.
            for _ in range(_ANCHOR_ATTEMPTS):
                anchor, before = self._card.event(), time.perf_counter()
                self._idle.record(anchor).synchronize()
                if (after := time.perf_counter()) - before < _MAX_ANCHOR_S:
                    break
            now = (before + after) / 2
            return [now - cuda.get_elapsed_time(event, anchor) / 1000 for event in timestamps]

    @property
    def used_bytes(self) -> int:
        """What live arrays hold of the limit."""
        with self._on(self._idle):
            return self._memory.used_bytes

    # Ending

    def trim(self) -> None:
        """Give idle memory back to the driver, soon."""
        self._outbound_thread.submit(self._trim)

    def _trim(self) -> None:
        with self._on(self._idle):
            self._registrations.trim()
            self._memory.trim()

    def close(self) -> None:
        """Free everything and end the threads, once the work in flight has ended."""
        self._outbound_thread.submit(self._close)
        self._outbound_thread.stop()
        self._inbound_thread.stop()
        self.builds.close()

    def _close(self) -> None:
        with self._on(self._idle):
            self._uploads.close()
            self._downloads.close()
            self._registrations.close()
            self._memory.close()

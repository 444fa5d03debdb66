"""A logical GPU's memory: its own pool, under its own limit."""

import collections
import threading
import weakref
from typing import Any

from graphspan import errors
from graphspan.graph.op import Array
from graphspan.worker.gpu.driver.cards import Card
from graphspan.worker.gpu.driver.spec import GpuSpec

# How many copies the inbound stream may get ahead of the kernels that use them.
_MAX_COOLING = 4
# Kernels' code, cuBLAS and cuFFT take memory from the driver, which cannot ask a pool for any. So
# a pool grows into this last part of the card only once all idle memory has been given back.
HEADROOM_BYTES = 256 << 20

# How the messages of CuPy's errors begin, when memory that no pool provides has run out.
_NO_MEMORY = {
    "cudaErrorMemoryAllocation",
    "CUDA_ERROR_OUT_OF_MEMORY",
    "CUBLAS_STATUS_ALLOC_FAILED",
    "CUFFT_ALLOC_FAILED",
}
# These have other causes too, so they count only if the card is nearly full.
_PERHAPS_NO_MEMORY = {
    "CUBLAS_STATUS_NOT_INITIALIZED",
    "CUBLAS_STATUS_EXECUTION_FAILED",
    "CUFFT_INTERNAL_ERROR",
}
# A sort's C++ code raises this in place of the allocator's error.
_FROM_THRUST = "std::bad_alloc"

# The pools of one card take its memory from each other.
_open: set["DeviceMemory"] = set()


class DeviceMemory:
    """Its methods need the GPU to be the current device, and are safe on any thread.

    CuPy gives freed memory at once to the next array of the stream that allocated it. That is safe
    while one stream does all the work. But an array that the inbound stream allocated and filled is
    read by kernels, so its memory is held here until those have run.
    """

    def __init__(self, cupy: Any, card: Card, spec: GpuSpec, compute: Any) -> None:
        self._cupy = cupy
        self._card = card
        self._compute = compute
        total = int(cupy.cuda.runtime.memGetInfo()[1])
        wanted = total * spec.memory_fraction if spec.memory_limit is None else spec.memory_limit
        self.limit = max(1, min(total, int(wanted)))  # CuPy takes 0 for no limit.
        self._pool = self._new_pool()
        self._lock = threading.Lock()
        # The memory of inbound arrays that are gone; then, with an event that follows their users.
        self._dropped: collections.deque[Any] = collections.deque()
        self._cooling: collections.deque[tuple[Any, list[Any]]] = collections.deque()
        _open.add(self)

    def _new_pool(self) -> Any:
        pool = self._cupy.cuda.MemoryPool(self._grow)
        pool.set_limit(size=self.limit)
        return pool

    def _grow(self, size: int) -> Any:
        if size + HEADROOM_BYTES > self._cupy.cuda.runtime.memGetInfo()[0]:
            self._trim_card()
        return self._card.malloc(size)

    @property
    def used_bytes(self) -> int:
        """What live arrays hold."""
        self._release(0)
        return int(self._pool.used_bytes())

    def allocate(self, size: int) -> Any:
        """The allocator that CuPy calls. It raises CuPy's error, which CuPy's own code expects."""
        try:
            return self._pool.malloc(size)
        except MemoryError:
            self._release(0)
        try:
            return self._pool.malloc(size)
        except MemoryError:
            self._make_room()
        try:
            return self._pool.malloc(size)
        except MemoryError as error:
            error.args = (f"{size:,} more bytes are needed; {self._usage(size)}",)
            raise

    def _usage(self, size: int) -> str:
        used, held = self._pool.used_bytes(), self._pool.total_bytes()
        usage = f"{used:,} of {self.limit:,} are in use"
        if used + size > self.limit:
            return usage
        # The limit is on whole blocks, and one that holds any live array cannot be given back.
        why = "the rest is in pieces" if held + size > self.limit else "the card is full"
        return f"{usage}, but {why}"

    def recover(self, error: Exception) -> bool:
        """If CUDA or a library failed for lack of memory, free what is idle, and return True."""
        if not isinstance(error, RuntimeError):
            return False
        status = str(error).partition(":")[0]
        if status in _PERHAPS_NO_MEMORY:
            free, total = self._cupy.cuda.runtime.memGetInfo()
            if free > max(2 * HEADROOM_BYTES, total // 8):
                return False
        elif status not in _NO_MEMORY:
            return False
        self._make_room()
        return True

    def raise_if_exhausted(self, error: Exception) -> None:
        """If the error means that the GPU is out of memory, raise ResourceExhaustedError."""
        remedy = "use smaller tensors, spread them over devices, or raise the limit."
        if isinstance(error, self._cupy.cuda.memory.OutOfMemoryError):
            problem = str(error)
        elif isinstance(error, MemoryError) and str(error) == _FROM_THRUST:
            used = self._pool.used_bytes()
            problem = f"there is no room to sort; {used:,} bytes of {self.limit:,} are in use"
        elif self.recover(error):
            problem = f"the card has no room for what CUDA or a library needs ({error})"
            remedy = (
                "run the step again, now that idle memory has been freed. If it still fails, "
                "use smaller tensors, or see with nvidia-smi what else is on the card."
            )
        else:
            return
        # The frames say which node failed. Left on `error`, they would hold its arrays in a cycle.
        frames, error.__traceback__ = error.__traceback__, None
        raise errors.ResourceExhaustedError(
            message=f"out of GPU memory: {problem}.", remedy=remedy
        ).with_traceback(frames) from None

    def _make_room(self) -> None:
        # CuPy keeps each thread's latest cuFFT plans, and with them their work areas.
        self._cupy.fft.config.get_plan_cache().clear()
        self._trim_card()

    def _trim_card(self) -> None:
        for memory in _open.copy():
            if memory._card is self._card:
                memory.trim()

    def inbound_array(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """An empty array for the current stream to fill, and for the compute stream to use."""
        self._release(_MAX_COOLING)
        array = self._cupy.empty(shape, dtype)
        # Views keep `array` alive, so this runs after the launch of its last user.
        weakref.finalize(array, self._dropped.append, array.data).atexit = False
        return array

    def trim(self) -> None:
        """Give all idle memory back to the driver."""
        self._release(0)
        self._pool.free_all_blocks()

    def close(self) -> None:
        """Trim. An array that is still alive then frees its memory as it goes, having no pool."""
        _open.discard(self)
        # A step that was aborted may still allocate.
        pool, self._pool = self._pool, self._new_pool()
        self._release(0)
        with self._lock:
            self._dropped = collections.deque()
        pool.free_all_blocks()

    def _release(self, most_left: int) -> None:
        with self._lock:
            if self._dropped:
                batch = [self._dropped.popleft() for _ in range(len(self._dropped))]
                event = self._card.event(block=True, disable_timing=True)
                self._cooling.append((self._compute.record(event), batch))
            while self._cooling and (len(self._cooling) > most_left or self._cooling[0][0].done):
                self._cooling[0][0].synchronize()
                self._cooling.popleft()

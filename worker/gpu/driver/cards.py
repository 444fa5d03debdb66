"""Choosing the card that a thread's CUDA calls go to, those of destructors included."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def on_card(cupy: Any, ordinal: int) -> Iterator[None]:
    """Like CuPy's `Device`, but a thread that has used no card yet stays on this one.

    Selecting a card makes a context there, which takes hundreds of MB. So going back to a new
    thread's default would use card 0, which may be hidden, or full.
    """
    runtime = cupy.cuda.runtime
    previous = runtime.getDevice() if cupy.cuda.driver.ctxGetCurrent() else ordinal
    runtime.setDevice(ordinal)
    try:
        yield
    finally:
        if previous != ordinal:
            runtime.setDevice(previous)


class Card:
    """Makes streams, events and memory that any thread may drop. The card must be current.

    CuPy's own call CUDA as they are destroyed. On a thread that has chosen no card, such as the
    event loop or whichever runs the garbage collector, that would make a context on card 0.
    """

    def __init__(self, cupy: Any, ordinal: int) -> None:
        self._cuda = cupy.cuda
        self._ordinal = ordinal
        self._context = cupy.cuda.driver.ctxGetCurrent()
        self.stream = self._subclass(cupy.cuda.Stream)
        self.event = self._subclass(cupy.cuda.Event)

    def _subclass(self, base: type[Any]) -> type[Any]:
        def destroy(instance: Any) -> None:
            self._destroy(base.__del__, instance)

        return type(base.__name__, (base,), {"__del__": destroy})

    def malloc(self, size: int) -> Any:
        """Memory from the driver, for a pool."""
        cuda = self._cuda
        address = cuda.runtime.malloc(size)
        owner = _Owner(functools.partial(self._destroy, cuda.runtime.free, address))
        return cuda.MemoryPointer(cuda.UnownedMemory(address, size, owner, self._ordinal), 0)

    def _destroy(
        self,
        destructor: Callable[[Any], None],
        target: Any,
        # Bound here, since a module's names may be gone by then.
        is_exiting: Callable[[], bool] = sys.is_finalizing,
    ) -> None:
        if is_exiting():
            return
        driver = self._cuda.driver
        if driver.ctxGetCurrent():
            destructor(target)
            return
        # Unlike `setDevice`, this can be undone, and the thread may be the user's.
        driver.ctxSetCurrent(self._context)
        try:
            destructor(target)
        finally:
            driver.ctxSetCurrent(0)


@functools.cache
def open_card(cupy: Any, ordinal: int) -> Card:
    """The one `Card` of this ordinal, whose context lasts as long as the process."""
    return Card(cupy, ordinal)


class _Owner:
    def __init__(self, free: Callable[[], None]) -> None:
        self._free = free

    def __del__(self) -> None:
        self._free()

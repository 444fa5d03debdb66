"""Choosing the card that a thread's CUDA calls go to."""

import contextlib
from collections.abc import Iterator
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

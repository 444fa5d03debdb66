"""Keeping a Ctrl-C that lands in one of our finalisers, where Python would print and drop it.

Some of those begin in `weakref`'s own code.
"""

import _thread
import signal
import sys
import threading
import traceback
from typing import Any

_OUR_MODULES = ("graphspan", "weakref", "_weakrefset")


class _Hook:
    def __init__(self) -> None:
        self._previous = sys.unraisablehook

    def __call__(self, unraisable: Any) -> None:
        if unraisable.exc_type is KeyboardInterrupt and any(
            frame.f_globals.get("__name__", "").partition(".")[0] in _OUR_MODULES
            for frame, _ in traceback.walk_tb(unraisable.exc_traceback)
        ):
            # From another thread, which has to wait for the GIL. From this one it would land here.
            main = threading.main_thread().ident
            assert main is not None
            _thread.start_new_thread(signal.pthread_kill, (main, signal.SIGINT))
        else:
            self._previous(unraisable)


def keep_interrupts() -> None:
    """From now on, send such a Ctrl-C again. All else goes to the hook that was there before."""
    if not isinstance(sys.unraisablehook, _Hook):
        sys.unraisablehook = _Hook()

"""Runs a signal handler at each place where one can land in a call.

Python looks for signals when a function begins, and when a built-in one returns.
"""

import faulthandler
import sys


def reenter(call, handler, tried, within):
    """Run `handler` at the first place of `call` that is not in `tried`. Say if there was one."""
    before, here = len(tried), sys._getframe().f_code

    def watch(frame, event, arg):
        place = frame.f_code, frame.f_lasti
        if event not in ("call", "c_return") or place in tried or frame.f_code is here:
            return
        if any(part in frame.f_code.co_filename for part in within):
            sys.setprofile(None)
            tried.add(place)
            handler()

    faulthandler.dump_traceback_later(60, exit=True, file=sys.__stderr__)
    sys.setprofile(watch)
    try:
        call()
    finally:
        sys.setprofile(None)
        faulthandler.cancel_dump_traceback_later()
    return len(tried) > before


def at_every_place(scene, within=("graphspan/", "threading.py", "concurrent/")):
    """`scene` is a context manager that gives a call and a handler. Return the count of places.

    It may check their effects on leaving. Only files with one of `within` in their path count.
    """
    tried = set()
    while True:
        with scene() as (call, handler):
            if not reenter(call, handler, tried, within):
                handler()
                return len(tried)

"""Presses Ctrl-C at each place where it can land in a session's calls.

It takes the target, and the route as in `faults.use_route`.
Python looks for signals when a function begins, and when a built-in one returns.
"""

import faulthandler
import math
import signal
import sys
import time

import numpy as np

import graphspan as gs
from graphspan.session.steps import leases

x = gs.placeholder(gs.uint8)
y = x + 1
FEEDS = {x: np.ones(1 << 16, np.uint8)}
ACTIONS = {
    "run": lambda session: session.run(y, FEEDS),
    "submit": lambda session: session.submit(y, FEEDS).result(),
    "map": lambda session: sum(session.map(y, [FEEDS] * 2)) // 2,
}


def run_under_a_new_lease(session):
    session._remote._leases.close()
    return session.run(y, FEEDS)


def interrupt(action, session, tried):
    """At the first place that is not in `tried`. Return that place, if there was one."""
    places = []

    def watch(frame, event, arg):
        if event == "c_return" and arg.__name__ == "__enter__" and sys.version_info >= (3, 14):
            return  # No program can guard this place: CPython's issue 148874.
        place = frame.f_code, frame.f_lasti, frame.f_back.f_code
        if event in ("call", "c_return") and place not in tried and place[0] is not here:
            tried.add(place)
            places.append(f"{frame.f_code.co_filename}:{frame.f_lineno}")
            raise KeyboardInterrupt

    here = sys._getframe().f_code
    try:
        sys.setprofile(watch)
        action(session)
        sys.setprofile(None)
        if places:
            # One that lands in a finaliser is sent again. It may come just before a sleep begins.
            for _ in range(2000):
                time.sleep(0.01)
            raise AssertionError(f"it was lost at {places}")
    except KeyboardInterrupt:
        return places[0]
    except RuntimeError as error:
        # `threading.Condition.wait` has let go of its lock, but is not inside its `try` yet.
        if not isinstance(error.__context__, KeyboardInterrupt) or "threading.py" not in places[0]:
            raise
        return places[0]
    return None


def main(target):
    """Print how many places there were. After each, the session must work."""
    count = 0
    for action in ACTIONS.values():
        tried = set()
        with gs.Session(target) as session:
            action(session)
            while place := interrupt(action, session, tried):
                faulthandler.dump_traceback_later(30, exit=True)
                assert (action(session) == 2).all(), place
                count += 1
    print(count)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    leases.STEPS_BEFORE_LEASE = 0 if sys.argv[2] == "leased" else math.inf
    leases._MAX_COUNTED_PLANS = 0
    if sys.argv[2] == "leased" and sys.argv[1]:
        ACTIONS["take a lease"] = run_under_a_new_lease
    main(sys.argv[1])

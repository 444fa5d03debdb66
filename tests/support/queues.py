"""What the tests of queues share."""

import contextlib
import time

import graphspan as gs

# For a step that cannot end.
BRIEF = gs.RunOptions(timeout_in_ms=100)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def drained(session, fetches):
    """Run the queue runners, and return what the steps give until the input ends."""
    session.run(gs.local_variables_initializer())
    coord, results = gs.train.Coordinator(), []
    threads = gs.train.start_queue_runners(session, coord)
    try:
        with contextlib.suppress(gs.errors.OutOfRangeError):
            while True:
                results.append(session.run(fetches))
    finally:
        coord.request_stop()
        coord.join(threads)
    return results

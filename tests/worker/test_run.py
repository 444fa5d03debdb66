"""Driving one partition."""

import threading
import types

from graphspan.wire.loop.threads import WorkThread
from graphspan.worker.runtime.run import Run


def test_an_aborted_partition_lets_go_of_its_tensors_before_later_steps_run():
    """They would count against the memory limit of those."""
    thread, events, done = WorkThread("device"), [], threading.Event()
    step = types.SimpleNamespace(alive=True, inbox={})

    def partition(run, step, inbox):
        try:
            step.alive = False
            thread.put(lambda: (events.append("later step"), done.set()))
            yield None
        finally:
            events.append("freed")

    thread.put(Run(step, types.SimpleNamespace(start=partition), thread).advance)
    assert done.wait(60)
    thread.stop()
    assert events == ["freed", "later step"]

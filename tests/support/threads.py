"""Waiting for threads that go on after the call that started them."""

import threading


def join_threads(*prefixes, besides=()):
    """Wait for the threads whose names begin so, and for any such that they start."""
    while found := [
        thread
        for thread in threading.enumerate()
        if thread.name.startswith(prefixes) and thread.is_alive() and thread not in besides
    ]:
        found[0].join(60)
        assert not found[0].is_alive(), f"{found[0].name} never ended"

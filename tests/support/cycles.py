"""Checking that code leaves nothing for the collector."""

import collections
import contextlib
import gc
import os
import subprocess
import sys

import cloudpickle


@contextlib.contextmanager
def no_cycles():
    """Nothing that the block drops may need the collector. Use it under `in_own_process`."""
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        yield
        gc.collect()
        left = collections.Counter(type(dropped).__name__ for dropped in gc.garbage)
        assert not left, f"cycles were left: {left}"
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


def in_own_process(function):
    """Call a nested function in a new interpreter, and fail if it does.

    The collector sees the whole process, with whatever earlier tests and their threads drop.
    """
    done = subprocess.run(
        [sys.executable, "-c", "import pickle, sys; pickle.load(sys.stdin.buffer)()"],
        input=cloudpickle.dumps(function),
        capture_output=True,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        timeout=120,
    )
    assert done.returncode == 0, done.stderr.decode()

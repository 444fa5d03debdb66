"""When a process loads LLVM, and what it does where it may not."""

import subprocess
import sys

import pytest

CHAIN = """
import sys, threading, numpy as np, graphspan as gs
x = y = gs.placeholder(gs.float32, [4])
for _ in range(500):
    y = gs.sin(gs.tanh(y))
session, feeds = gs.Session(), {x: np.ones(4)}
compiling = lambda: any(thread.name == "graphspan-llvm" for thread in threading.enumerate())
"""


def run(code):
    return subprocess.run([sys.executable, "-c", CHAIN + code], capture_output=True, text=True)


def test_llvm_is_loaded_only_once_it_would_have_paid_and_the_process_ends_cleanly():
    ended = run("""
short = gs.tanh(x * 2 + 1)
for _ in range(1000):
    session.run(short, feeds)
for _ in range(10):
    session.run(y, feeds)
assert not compiling() and "llvmlite" not in sys.modules
while not compiling() and "llvmlite" not in sys.modules:
    session.run(y, feeds)
""")
    assert (ended.returncode, ended.stderr) == (0, "")


@pytest.mark.skipif(sys.platform != "linux", reason="it needs prctl")
def test_where_no_memory_may_become_executable_steps_go_on_without_loops():
    ended = run("""
import ctypes
from graphspan.worker.fusion import warm_up
PR_SET_MDWE = 65
if ctypes.CDLL(None).prctl(PR_SET_MDWE, *map(ctypes.c_ulong, (1, 0, 0, 0))):
    sys.exit(77)
first = session.run(y, feeds)
while not compiling() and "llvmlite" not in sys.modules:
    session.run(y, feeds)
with warm_up._account.compiling:
    assert session.run(y, feeds).tobytes() == first.tobytes()
""")
    if ended.returncode == 77:
        pytest.skip("this kernel cannot deny a process executable memory")
    assert ended.returncode == 0, ended.stderr
    assert ended.stderr.count("stay on NumPy") == 1

"""Ctrl-C cancels one step, wherever it lands."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

PRELUDE = """
import signal, sys, threading, time
import numpy as np
import graphspan as gs
signal.signal(signal.SIGINT, signal.default_int_handler)
"""

TERMINAL = """
with gs.device("/job:ps/task:0"):
    passes = gs.Variable(0)
with gs.device("/job:worker/task:0"):
    loop = gs.while_loop(lambda n: n >= 0, lambda n: passes.assign_add(n * 0 + 1), [0])
with gs.LocalCluster({"ps": 1, "worker": 1}) as cluster:
    session = gs.Session(cluster.target, config=gs.ConfigProto(isolate_session_state=True))
    session.run(passes.initializer)
    tasks = cluster.tasks()

    def announce():
        while not session.run(passes):
            pass
        print(flush=True)

    threading.Thread(target=announce).start()
    try:
        session.run(loop)
    except KeyboardInterrupt:
        while len({session.run(passes) for _ in range(50)}) > 1:
            pass
    assert session.run(passes) > 0 and cluster.tasks() == tasks
    print("survived")
"""

IN_A_FINALISER = """
from graphspan.wire.memory.pool import BufferPool

def interrupt_finaliser(frame, event, arg):
    if event == "call" and frame.f_code.co_name == name:
        sys.setprofile(None)
        signal.raise_signal(signal.SIGINT)

for name in ("__del__", "_remove"):  # The second is a WeakSet's.
    pool = BufferPool(share=True, max_idle_bytes=0)
    array = pool.empty((1 << 20,), np.dtype("u1"), shared=True)
    try:
        sys.setprofile(interrupt_finaliser)
        del array
        for _ in range(2000):
            time.sleep(0.01)
    except KeyboardInterrupt:
        print("interrupted")
"""


def test_ctrl_c_in_a_terminal_spares_the_session_and_its_cluster():
    command = [sys.executable, "-c", PRELUDE + TERMINAL]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as program:
        try:
            assert program.stdout.readline()
            os.killpg(program.pid, signal.SIGINT)
            assert program.communicate(timeout=60)[0] == b"survived\n"
        finally:
            program.kill()


def test_ctrl_c_that_lands_in_a_finaliser_is_not_lost():
    result = subprocess.run([sys.executable, "-c", PRELUDE + IN_A_FINALISER], capture_output=True)
    assert (result.stdout, result.stderr) == (b"interrupted\n" * 2, b"")


@pytest.mark.parametrize("remote", [False, True])
def test_a_session_works_after_ctrl_c_at_any_place(request, remote, route):
    target = request.getfixturevalue("breakable").target if remote else ""
    program = Path(__file__).parents[1] / "support" / "interrupted.py"
    command = [sys.executable, program, target, route]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) > 150

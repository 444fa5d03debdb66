"""A LocalCluster shares its caller's session, but not its terminal."""

import os
import subprocess
import sys

PROGRAM = """
import errno, fcntl, os, signal, termios
import graphspan as gs

fcntl.ioctl(0, termios.TIOCSCTTY)


def prompt():
    try:
        with open("/dev/tty") as terminal:
            return terminal.readline()
    except OSError as error:
        return errno.errorcode[error.errno]


with gs.LocalCluster({"worker": 1}) as cluster, gs.Session(cluster.target) as session:
    answer = gs.py_func(prompt, [], gs.string)
    assert session.run(answer) == b"ENXIO"
    assert os.getsid(cluster.master_pid) == os.getsid(0)
    tasks = cluster.tasks()
    woken, wake = os.pipe()
    signal.signal(signal.SIGINT, lambda *_: None)
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    print("ready", flush=True)
    assert os.read(woken, 1)[0] == signal.SIGINT
    assert session.run(answer) == b"ENXIO"
    assert cluster.tasks() == tasks
"""


def test_a_prompt_in_the_cluster_fails_at_once_and_ctrl_c_stays_with_the_caller():
    ours, theirs = os.openpty()
    with (
        open(ours, "wb", buffering=0) as keyboard,
        open(theirs) as terminal,
        subprocess.Popen(
            [sys.executable, "-c", PROGRAM],
            stdin=terminal,
            stdout=subprocess.PIPE,
            start_new_session=True,
        ) as program,
    ):
        try:
            assert program.stdout.readline() == b"ready\n"
            keyboard.write(b"\x03")
            assert program.wait() == 0
        finally:
            program.kill()

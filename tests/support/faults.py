"""Breaking the processes of a cluster, and holding its steps at a known point."""

import contextlib
import math
import os
import signal
import time

import numpy as np
import psutil
import pytest
from support.clusters import wait_until

import graphspan as gs
from graphspan.protocol import messages
from graphspan.protocol.client import ask_once
from graphspan.session.steps import leases

# Short, so that the tests are; the slow ones use the default.
HEARTBEAT_TIMEOUT_S = 3.0


def status(target):
    """The master's pid, and each task's address, pid and whether it is up."""
    master, *tasks = ask_once(target, messages.Status(), 30)
    return master.pid, {task.name: (task.address, task.pid, task.up) for task in tasks}


def pid_of(cluster, name):
    """Of a task, or of "master"."""
    master, tasks = status(cluster.target)
    return master if name == "master" else tasks[name][1]


def wait_until_whole(target, without=None):
    """Wait until every task is up, and no process has the pid `without`."""

    def whole():
        with contextlib.suppress(gs.errors.UnavailableError):
            master, tasks = status(target)
            return master != without and all(up and pid != without for _, pid, up in tasks.values())

    wait_until(whole)


def use_route(monkeypatch, route):
    """Have this process's sessions take no lease ("master"), or take each at once ("leased")."""
    monkeypatch.setattr(leases, "STEPS_BEFORE_LEASE", {"master": math.inf, "leased": 0}[route])
    monkeypatch.setattr(leases, "_MAX_COUNTED_PLANS", 0)  # Every step counts as the first.


def warm_up(session, fetches, feed_dict=None):
    """Run enough steps for their connections to have mailboxes."""
    for _ in range(50):
        session.run(fetches, feed_dict)


def restart(cluster, name):
    pid = pid_of(cluster, name)
    os.kill(pid, signal.SIGKILL)
    wait_until_whole(cluster.target, without=pid)


@contextlib.contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_until(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@contextlib.contextmanager
def unavailable(culprit, within_s):
    """The block must fail with an error that names `culprit`, in the time that is promised."""
    began = time.monotonic()
    with pytest.raises(gs.errors.UnavailableError, match=culprit):
        yield
    assert time.monotonic() - began < within_s


class Gate:
    """A node at which steps wait until the test opens it."""

    def __init__(self, folder, device):
        reached, opened = self._reached, self._opened = folder / "reached", folder / "opened"

        def wait():
            reached.touch()
            deadline = time.monotonic() + 100
            while not opened.exists() and time.monotonic() < deadline:
                time.sleep(0.01)
            return np.float32(0)

        with gs.device(device):
            self.zero = gs.py_func(wait, [], gs.float32)
            self.zero.set_shape([])

    def wait_until_reached(self):
        wait_until(self._reached.exists)

    def open(self):
        self._opened.touch()

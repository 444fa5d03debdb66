"""A peer that fails while a native loop polls its ring."""

import os
import signal

import pytest
from support.clusters import WORKER0, WORKER1, held, wait_until
from support.faults import pid_of, wait_until_whole
from support.loops import relay

import graphspan as gs


def test_a_killed_peer_is_named_and_the_loop_runs_again(breakable):
    count, result = relay([WORKER0, WORKER1])
    with gs.Session(breakable.target) as session:
        endless, pid = session.submit(result, {count: 2**62}), pid_of(breakable, WORKER1)
        wait_until(lambda: held(breakable, "leases") == 2)  # Each has the other's rings.
        os.kill(pid, signal.SIGKILL)
        with pytest.raises(gs.errors.UnavailableError, match=WORKER1):
            endless.result()
        wait_until_whole(breakable.target, without=pid)
        assert session.run(result, {count: 500})[0] == 1000

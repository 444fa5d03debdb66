"""A process that fails while small tensors travel by FIFOs, between native sections."""

import os
import signal

import pytest
from support.clusters import WORKER0, WORKER1, held, wait_until
from support.faults import pid_of, wait_until_whole
from support.loops import ping_pong

import graphspan as gs


@pytest.mark.parametrize(
    ("victim", "transport"),
    [
        (WORKER1, "auto"),
        pytest.param(WORKER0, "tcp", marks=pytest.mark.slow),
        pytest.param("master", "auto", marks=pytest.mark.slow),
    ],
)
def test_steps_fail_with_a_killed_process_and_then_go_on(victim, transport, breakable, background):
    x, done = gs.placeholder(gs.float64, []), []
    y = ping_pong(x, [WORKER0, WORKER1], 40)

    def run_steps(count):
        for step in range(count):
            assert session.run(y, {x: step}) == step + 820
            done.append(step)

    with gs.Session(breakable.target, config=gs.ConfigProto(transport=transport)) as session:
        endless, pid = background(run_steps, 2**62), pid_of(breakable, victim)
        wait_until(lambda: len(done) > 400 or endless.done())
        assert held(breakable, "fifos") >= 4
        os.kill(pid, signal.SIGKILL)
        with pytest.raises(gs.errors.UnavailableError, match=victim):
            endless.result()
        wait_until_whole(breakable.target, without=pid)
        run_steps(400)
        assert held(breakable, "fifos") >= 4

"""Where automatically placed sessions find shared variables once the master has restarted."""

import contextlib
import os
import signal

import pytest
from support.clusters import PS, WORKER0, WORKER1, wait_until
from support.faults import frozen, pid_of, restart, status, wait_until_whole

import graphspan as gs


@pytest.fixture
def open_session(breakable):
    """Opens an automatically placed session, whose graph asks for each variable on a device."""
    with contextlib.ExitStack() as sessions:

        def open_session(start=0, filters=(), **devices):
            config = gs.ConfigProto(auto_placement=gs.AutoPlacement(), device_filters=filters)
            with gs.Graph().as_default():
                variables = {}
                for name, device in devices.items():
                    with gs.device(device):
                        variables[name] = gs.Variable(start, name=name)
                return sessions.enter_context(
                    gs.Session(breakable.target, config=config)
                ), variables

        yield open_session


def initialised(session, variables):
    session.run([variable.initializer for variable in variables.values()])
    return session, variables


def reconnect(session):
    """Spend the connections that went with the last master."""

    def answers():
        with contextlib.suppress(gs.errors.UnavailableError):
            return session.list_devices()

    wait_until(answers)


def test_a_restarted_master_learns_where_shared_variables_are(breakable, open_session):
    # Each task gets a stale copy, so the order in which they dial cannot decide.
    initialised(*open_session(1, a=PS, b=WORKER1))[0].close()
    initialised(*open_session(2, a=WORKER1, b=PS))[0].close()
    by_hand, ours = initialised(*open_session(3, c=WORKER1))
    restart(breakable, "master")

    new, theirs = open_session(a="", b="", c="")
    assert new.run(theirs) == {"a": 2, "b": 2, "c": 3}
    new.close()
    # The master has yet to hear from the open session, which must not be left behind.
    initialised(*open_session(4, c=""))[0].close()
    reconnect(by_hand)
    assert by_hand.run(ours) == {"c": 4}

    gs.Session.reset(breakable.target)
    new, theirs = initialised(*open_session(a=""))
    assert new.explain(theirs).placement["a"] == "/job:worker/replica:0/task:0/device:CPU:0"


def test_open_sessions_keep_their_places_and_new_ones_wait_for_every_task(breakable, open_session):
    initialised(*open_session(1, kept=PS, late=WORKER1))[0].close()
    survivor, own = open_session(kept="")
    assert survivor.run(own) == {"kept": 1}
    initialised(*open_session(2, kept=WORKER0))[0].close()  # Newer, but not the survivor's.
    master = pid_of(breakable, "master")

    def the_others_are_back():
        with contextlib.suppress(gs.errors.UnavailableError):
            pid, tasks = status(breakable.target)
            return pid != master and tasks[PS][2] and tasks[WORKER0][2]

    with frozen(pid_of(breakable, WORKER1)):
        os.kill(master, signal.SIGKILL)
        wait_until(the_others_are_back)
        reconnect(survivor)
        assert survivor.run(own) == {"kept": 1}
        new, wanted = open_session(late="")
        with pytest.raises(gs.errors.UnavailableError, match=f"{WORKER1}.*'late'"):
            new.run(wanted)
        for elsewhere in (open_session(5, x=PS), open_session(5, ["/job:ps"], y="")):
            session, variables = initialised(*elsewhere)
            assert session.run([*variables.values()]) == [5]
    wait_until_whole(breakable.target)
    assert new.run(wanted) == {"late": 1}

"""Where automatic placement finds shared variables that have moved, or outlasted a master."""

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


@contextlib.contextmanager
def new_master_without_worker1(cluster):
    master, absent = pid_of(cluster, "master"), pid_of(cluster, WORKER1)

    def the_others_are_back():
        with contextlib.suppress(gs.errors.UnavailableError):
            pid, tasks = status(cluster.target)
            return pid != master and tasks[PS][2] and tasks[WORKER0][2]

    with contextlib.suppress(ProcessLookupError), frozen(absent):
        os.kill(master, signal.SIGKILL)
        wait_until(the_others_are_back)
        yield
    wait_until_whole(cluster.target)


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
    with new_master_without_worker1(breakable):
        reconnect(survivor)
        assert survivor.run(own) == {"kept": 1}
        new, wanted = open_session(late="")
        with pytest.raises(gs.errors.UnavailableError, match=f"{WORKER1}.*'late'"):
            new.run(wanted)
        for elsewhere in (open_session(5, x=PS), open_session(5, ["/job:ps"], y="")):
            session, variables = initialised(*elsewhere)
            assert session.run([*variables.values()]) == [5]
    assert new.run(wanted) == {"late": 1}


def test_a_task_that_stays_away_holds_up_only_the_variables_that_it_may_have(
    breakable, open_session, tmp_path
):
    session, _ = initialised(*open_session(1, here=PS, newer=PS, again=WORKER1, saved=WORKER1))
    with session.graph.as_default():
        path = gs.train.Saver().save(session, tmp_path / "model")
    session.close()
    initialised(*open_session(2, newer=WORKER1))[0].close()
    with gs.container("cleared"), gs.device(WORKER1), gs.Session(breakable.target) as pinned:
        cleared = gs.Variable(1)
        pinned.run(cleared.initializer)

    with new_master_without_worker1(breakable):
        gs.Session.reset(breakable.target, ["cleared"])
        session, own = open_session(3, here="", newer="", again="", saved="")

        def reads():
            with contextlib.suppress(gs.errors.UnavailableError):
                return session.run(own["here"]) == 1

        wait_until(reads)
        for name in ("newer", "again"):
            with pytest.raises(gs.errors.UnavailableError, match=WORKER1):
                session.run(own[name])
        with session.graph.as_default():
            with pytest.raises(gs.errors.UnavailableError, match=WORKER1):
                session.run(own["saved"].assign(own["saved"] + 1))
            gs.train.Saver([own["saved"]]).restore(session, path)
        session.run([own["newer"].initializer, own["again"].initializer])
        expected = {"here": 1, "newer": 3, "again": 3, "saved": 1}
        assert session.run(own) == expected

    assert session.run(own) == expected
    new, theirs = open_session(here="", newer="", again="", saved="")
    assert new.run(theirs) == expected
    new, theirs = open_session(again=WORKER1)
    with gs.Session(breakable.target, cleared.graph) as pinned:
        for reader, variable in [(new, theirs), (pinned, cleared)]:
            with pytest.raises(gs.errors.FailedPreconditionError, match="not initialised"):
                reader.run(variable)


def test_an_older_copy_is_not_used_once_the_master_and_the_newest_are_gone(breakable, open_session):
    initialised(*open_session(1, v=PS))[0].close()
    survivor, own = open_session(v="")
    assert survivor.run(own) == {"v": 1}
    initialised(*open_session(2, v=WORKER1))[0].close()
    holder = pid_of(breakable, WORKER1)
    with new_master_without_worker1(breakable):
        os.kill(holder, signal.SIGKILL)
    reconnect(survivor)
    for session, variables in [open_session(v=""), (survivor, own)]:
        with pytest.raises(gs.errors.FailedPreconditionError, match="the task restarted"):
            session.run(variables)
    pinned, own = open_session(v=PS)
    assert pinned.run(own) == {"v": 1}


@pytest.mark.parametrize("elsewhere", [WORKER1, "/job:ps"])
def test_an_open_session_follows_a_variable_that_is_assigned_elsewhere(open_session, elsewhere):
    first, ours = initialised(*open_session(1, v=""))
    with first.graph.as_default():
        bump = ours["v"].assign_add(1)
    assert (first.run(bump), first.run(ours)) == (2, {"v": 2})
    second, theirs = initialised(*open_session(10, v=elsewhere))
    assert (first.run(ours), first.run(bump), second.run(theirs)) == ({"v": 10}, 11, {"v": 11})
    initialised(first, ours)
    assert second.run(theirs) == {"v": 1}


def test_sessions_that_ask_for_different_tasks_keep_their_own_variables(open_session):
    sessions = [
        initialised(*open_session(index, v=device))
        for index, device in enumerate([WORKER0, WORKER1, "/job:ps"])
    ]
    assert [session.run(own["v"]) for session, own in sessions] == [0, 1, 2]


def test_a_variable_that_moves_leaves_no_copy_behind(open_session):
    initialised(*open_session(1, v=PS))[0].close()
    session, own = initialised(*open_session(2, v=""))
    assert "/job:worker" in session.explain(own).placement["v"]
    session, own = open_session(filters=["/job:ps"], v="/job:ps")
    with pytest.raises(gs.errors.FailedPreconditionError, match="not initialised"):
        session.run(own)

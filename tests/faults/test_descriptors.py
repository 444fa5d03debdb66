"""A process that is out of file descriptors says so, and works again once it has some."""

import contextlib
import os
import resource

import numpy as np
import pytest
from support.clusters import PS, WORKER0
from support.faults import pid_of, restart

import graphspan as gs
from graphspan.tracing import cost_file
from graphspan.wire.auth.token import load_token

EXHAUSTED = gs.errors.ResourceExhaustedError


@contextlib.contextmanager
def starved(pid):
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize(("who", "words"), [("client", "this process"), ("master", "it")])
def test_a_session_that_cannot_connect_says_whose_limit_it_is(breakable, who, words):
    one = gs.constant(1)
    with gs.Session(breakable.target) as session:
        with (
            pytest.raises(EXHAUSTED, match=f"{words} has too many open files"),
            starved(os.getpid() if who == "client" else pid_of(breakable, who)),
        ):
            session.run(one)
        assert session.run(one) == 1


@pytest.mark.parametrize("who", ["client", "master", PS, WORKER0])
def test_a_step_with_large_tensors_runs_or_names_the_cause(breakable, who):
    x = gs.placeholder(gs.float32, [None])
    with gs.device(PS):
        y = x + 1
    with gs.device(WORKER0):
        z = y * 2
    pid = os.getpid() if who == "client" else pid_of(breakable, who)
    feeds = {x: np.ones(1 << 20)}
    with gs.Session(breakable.target) as session:
        session.run(z, {x: [1]})
        try:
            with starved(pid):
                outcome = session.run(z, feeds)
        except (EXHAUSTED, gs.errors.UnavailableError) as error:
            assert "too many open files" in str(error)
        else:
            assert (outcome == 4).all()


def test_tasks_that_cannot_connect_say_so(breakable):
    restart(breakable, PS)  # It now has no connection to another task.
    with gs.device(PS):
        x = gs.placeholder_with_default(np.int64(0), []) + 1
        dataset = gs.data.Dataset.range(1, 3).apply(gs.data.experimental.copy_to_device(WORKER0))
    with gs.device(WORKER0):
        iterator = dataset.make_initializable_iterator()
        results = [2 * x, 2 * iterator.get_next()]
    with gs.Session(breakable.target) as session:
        session.run(x)
        for who in (PS, WORKER0):
            with pytest.raises(EXHAUSTED, match="open files"), starved(pid_of(breakable, who)):
                session.run(results[0])
        session.run(iterator.initializer)
        with pytest.raises(EXHAUSTED, match="open files"), starved(pid_of(breakable, PS)):
            session.run(results[1])
        session.run(iterator.initializer)
        assert session.run(results) == [2, 2]


def test_files_are_not_reported_as_missing(fresh_graph, tmp_path, monkeypatch):
    monkeypatch.delenv("GRAPHSPAN_TOKEN", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    np.save(tmp_path / "one.npy", [1.0])
    one = gs.load_npy(tmp_path / "one.npy", gs.float64, shape=[1])
    variable, saver = gs.Variable(one), gs.train.Saver()
    with gs.Session() as session:
        session.run(variable.initializer)
        path = saver.save(session, tmp_path / "model")
        calls = [
            load_token,
            lambda: session.run(variable.initializer),
            lambda: saver.save(session, path),
            lambda: saver.restore(session, path),
            lambda: gs.train.latest_checkpoint(tmp_path),
            lambda: cost_file.load(tmp_path / "costs.json"),
            lambda read=gs.gfile.GFile: read(tmp_path / "checkpoint"),
        ]
        for call in calls:
            with pytest.raises(EXHAUSTED, match="too many open files"), starved(os.getpid()):
                call()

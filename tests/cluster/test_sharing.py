"""What an operator sees of the sessions of a shared cluster, and can do about them."""

import getpass
import json
import logging
import os
import re
import signal
import socket
import subprocess
import sys
import time
import types

import numpy as np
import pytest
from support.clusters import WORKER0, WORKER1, held, wait_until
from typer.testing import CliRunner

import graphspan as gs
from graphspan.cli import app
from graphspan.cluster import logs
from graphspan.wire.address import Address
from graphspan.wire.auth.token import load_token

MB = 1_000_000
ME = f"{getpass.getuser()}@{socket.gethostname()}"


@pytest.fixture(scope="module")
def team():
    jobs = {"worker": gs.JobSpec(tasks=2, memory_limit=100 * MB)}
    with gs.LocalCluster(jobs, isolate_sessions=True, session_memory_limit="70MB") as cluster:
        yield cluster


def command(*words, status=0):
    result = CliRunner().invoke(app, list(words), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def listed(cluster, user):
    document = json.loads(command("sessions", cluster.target, "--json"))
    return [session for session in document["sessions"] if session["user"] == user]


def session_of(user, cluster, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("LOGNAME", user)
        return gs.Session(cluster.target)


def hog(nbytes):
    """An endless loop that keeps so many bytes from one iteration to the next."""
    start = gs.random_uniform([nbytes // 4])
    return gs.while_loop(lambda x: x[0] < 2, lambda x: gs.minimum(x, 1.0), [start])[0]


@pytest.mark.parametrize("limited", [False, True])
def test_an_endless_step_is_shown_with_its_user_and_memory_and_can_be_cancelled(
    limited, request, fresh_graph, monkeypatch
):
    cluster = request.getfixturevalue("team" if limited else "cluster")
    kept = gs.Variable(gs.zeros([MB]), name="kept")
    with session_of("ana", cluster, monkeypatch) as session:
        session.run(kept.initializer)
        running = session.submit(hog(20 * MB))

        def ana():
            [own] = listed(cluster, "ana")
            return own

        wait_until(lambda: ana()["memory_bytes"] >= 24 * MB)
        shown = ana()
        [step] = shown["steps"]
        assert shown["memory_bytes"] == shown["memory_bytes_by_task"][WORKER0] < 90 * MB
        assert (shown["host"], shown["pid"]) == (socket.gethostname(), os.getpid())
        assert 0 < step["age_s"] < shown["age_s"] and step["tasks"] == [WORKER0]
        row = rf"{shown['id']} +ana .* MB +{step['id']} \("
        assert re.search(row, command("sessions", cluster.target))

        assert "Cancelled 1 step" in command("sessions", cluster.target, "--cancel", step["id"])
        with pytest.raises(gs.errors.CancelledError, match=f"cancelled by {ME}"):
            running.result()
        wait_until(lambda: ana()["memory_bytes"] == 4 * MB)
        again = command("sessions", cluster.target, "--cancel", step["id"], status=1)
        assert "no running step" in again
        assert [own.name for own in session.free_variables([kept])] == ["kept"]


def test_a_closed_session_stays_closed_and_its_client_hears_who_did_it(
    cluster, fresh_graph, monkeypatch
):
    x = gs.placeholder(gs.float32)
    y = x + 1
    with session_of("ana", cluster, monkeypatch) as session:
        array = session.put(np.ones(MB))
        for _ in range(40):
            session.run(y, {x: 1})
        assert held(cluster, "leased_plans") == 1
        running = session.submit(hog(8))
        wait_until(lambda: listed(cluster, "ana")[0]["steps"])
        command("sessions", cluster.target, "--close", listed(cluster, "ana")[0]["id"])
        uses = running.result, lambda: session.run(y, {x: 1}), session.list_devices
        for use in (*uses, lambda: float(array.sum())):
            with pytest.raises(gs.errors.CancelledError, match=f"closed by {ME}"):
                use()
        wait_until(lambda: not held(cluster, "array_bytes"))
        assert not listed(cluster, "ana")
    assert "no open session 'abc'" in command(
        "sessions", cluster.target, "--close", "abc", status=1
    )


def test_sessions_are_isolated_and_capped_and_a_full_task_names_its_holders(
    team, fresh_graph, monkeypatch
):
    first, second = (gs.Variable(gs.zeros([n * MB // 4]), name=f"v{n}") for n in (60, 50))
    with session_of("ana", team, monkeypatch) as ana, session_of("bo", team, monkeypatch) as bo:
        ana.run(first.initializer)
        assert not bo.run(gs.is_variable_initialized(first))
        with pytest.raises(gs.errors.ResourceExhaustedError, match="session_memory_limit"):
            ana.run(second.initializer)
        holders = r"holders: +60 MB: session \w+ \(ana@.*\), with 60 MB in the variable 'v60'"
        with pytest.raises(gs.errors.ResourceExhaustedError, match=holders) as caught:
            bo.run(second.initializer)
        assert "over its memory_limit" in str(caught.value)
        with pytest.raises(gs.errors.ResourceExhaustedError, match=holders):
            bo.run(
                gs.reduce_sum(
                    gs.constant(np.arange(50 * MB // 8)) + gs.random_uniform([], 0, 2, gs.int64)
                )
            )
        ana.close()
        bo.run(second.initializer)


def test_the_log_has_a_line_for_each_event_and_no_secret(team, fresh_graph, monkeypatch):
    follow = [sys.executable, "-m", "graphspan", "logs", team.target, "worker:1", "--follow"]
    with subprocess.Popen(follow, stdout=subprocess.PIPE, text=True) as follower:
        try:
            assert any(f"{WORKER1} joined" in line for line in follower.stdout)
            os.kill(team.tasks()[1].pid, signal.SIGKILL)
            assert any(f"WARNING master: {WORKER1} was lost" in line for line in follower.stdout)
            both = next(follower.stdout) + next(follower.stdout)
            assert f"master: {WORKER1} restarted" in both
            assert f"INFO    {WORKER1}: connected to the master" in both
        finally:
            follower.kill()

    x = gs.placeholder(gs.int32)
    checked = gs.Assert(x < 0, [x], name="negative")
    with session_of(f"eve\n\x1b[2J{load_token()}", team, monkeypatch) as session:
        for _ in range(40):
            session.run(checked, {x: -1})
        with pytest.raises(gs.errors.InvalidArgumentError, match="73519264"):
            session.run(checked, {x: 73519264})
        with pytest.raises(gs.errors.DeadlineExceededError):
            session.run(hog(8), options=gs.RunOptions(timeout_in_ms=300))
    socket.create_connection(Address.from_target(team.target)).close()
    wait_until(lambda: "refused a connection from 127.0.0.1" in command("logs", team.target))
    text = command("logs", team.target)
    eve = re.escape(r"(eve\n\x1b[2J<token>@") + r"[^)]+\)"
    for event in (
        f"{eve} opened",
        f"{eve} failed on {WORKER0}, in Assert 'negative.*': InvalidArgumentError$",
        f"{eve} failed: DeadlineExceededError",
        f"{eve} closed by its client",
    ):
        assert len(re.findall(event, text, re.MULTILINE)) == 1, text
    assert all(re.match(r"\d{4}-\S+Z [A-Z]+ ", line) for line in text.splitlines())
    assert load_token() not in text and "73519264" not in text
    assert "InvalidArgumentError" in command("logs", team.target, WORKER0)
    assert "InvalidArgumentError" not in command("logs", team.target, WORKER1)
    assert "no /job:ps/task:0; it has master" in command("logs", team.target, "ps:0", status=1)


class ManualLoop:
    def __init__(self):
        self.timers = []

    def call_soon(self, callback, *args):
        callback(*args)

    def call_later(self, delay_s, callback):
        self.timers.append(callback)


def test_a_flood_of_one_kind_of_line_is_cut_short_and_hides_no_other(monkeypatch):
    clock = types.SimpleNamespace(**vars(time) | {"monotonic": lambda: 0.0})
    monkeypatch.setattr(logs, "time", clock)
    loop, kept, logger = ManualLoop(), [], logging.Logger("test")
    logger.addHandler(logs.ProcessLog("master", "secret", loop, kept.append))

    def flood(count):
        for index in range(count):
            logger.warning("refused %d", index)

    flood(logs.BURST)
    assert not loop.timers
    kept.clear()
    clock.monotonic = lambda: logs.WINDOW_S
    flood(1000)
    logger.error("broke", exc_info=ValueError("[1.5, 2.5]"))
    for timer in loop.timers:
        timer()
    flood(1)
    assert [line.text for line in kept[logs.BURST - 1 :]] == [
        "refused 49",
        "broke: ValueError at ",
        "left out 950 more lines, of which the last was: refused 999",
        "refused 0",
    ]

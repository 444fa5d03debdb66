"""`graphspan up`, `status`, `devices` and `down` with a private Ray."""

import json
import os
import signal
import socket
import socketserver
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
from support.clusters import DEVICES, WORKER0, wait_until
from support.rays import is_gone
from support.user_ops import import_user_ops

import graphspan as gs
from graphspan.cluster.launch import detached, records
from graphspan.cluster.spec.request import Started
from graphspan.wire.address import Address
from graphspan.wire.auth import handshake
from graphspan.wire.auth.token import load_or_create_token, load_token


def test_a_cluster_outlives_up_and_ends_with_down(graphspan, tmp_path, fresh_graph, request):
    ops = import_user_ops(tmp_path, request)
    file = tmp_path / "cluster.yaml"
    file.write_text("name: mine\nop_modules: [users_ops.py]\njobs:\n  worker: 1\n")
    # Its output is read to the end, which a daemon that kept the pipe would prevent.
    printed = subprocess.check_output([sys.executable, "-m", "graphspan", "up", file], text=True)
    record = records.load("mine")
    target, port = record.started.target, record.started.master.port
    assert target == f"graphspan://127.0.0.1:{port}"
    assert target in printed and f"ssh -N -L {port}:127.0.0.1:{port} " in printed
    assert str(tmp_path / ".graphspan" / "token") in printed and load_token() not in printed

    def status():
        return json.loads(graphspan("status", "--json").stdout)

    v = gs.Variable([2.0, 3.0])
    with gs.Session(target) as session:
        session.run(v.initializer)
        assert f"already up at {target}" in graphspan("up", file).stdout
        other = "--job", "ps=1", "--job", "worker=2,cpus=2", "--isolate-sessions"
        assert graphspan("up", file, *other, status=1).stderr.splitlines()[1:4] == [
            "  the job 'ps' is new",
            "  cpus of the job 'worker' is not set, and would be 2",
            "  isolate_sessions is false, and would be true",
        ]
        assert "was resized" in graphspan("up", file, "--job", "worker=2").stdout
        [listed] = json.loads(graphspan("list", "--json").stdout)["clusters"]
        assert (listed["name"], listed["state"], listed["jobs"]) == ("mine", "up", {"worker": 2})
        assert "cpus of the job" in graphspan("resize", "worker=1,cpus=2", status=2).stderr
        assert "has worker=1" in graphspan("resize", "mine", "worker=1").stdout
        assert "Nothing to remove" in graphspan("down").stdout
        assert session.run(gs.apply_op(ops.Power(2), v)).tolist() == [4, 9]
        with pytest.raises(gs.errors.PermissionDeniedError, match="py_func"):
            session.run(gs.py_func(abs, [v], gs.float32))
        now = status()
    [task] = now["tasks"]
    assert (now["name"], now["target"], now["sessions"]) == ("mine", target, 1)
    assert (task["name"], task["host"], task["state"]) == (WORKER0, "127.0.0.1", "alive")
    assert (task["restarts"], task["variable_bytes"]) == (0, 8)
    assert task["memory_bytes"] == pytest.approx(psutil.Process(task["pid"]).memory_info().rss, 0.5)

    os.kill(task["pid"], signal.SIGKILL)
    wait_until(lambda: status()["tasks"][0]["restarts"] == 1)
    row = graphspan("status", "mine").stdout.splitlines()[-1].split()
    assert row[:5] == [WORKER0, "127.0.0.1", str(status()["tasks"][0]["pid"]), "alive", "1"]

    launcher = psutil.Process(record.pid)
    family = [launcher, *launcher.children(recursive=True)]
    assert "is down" in graphspan("down", file).stdout
    assert all(map(is_gone, family))
    assert not Path(record.folder).exists()
    assert list((tmp_path / ".graphspan" / "clusters").iterdir()) == []
    assert "no cluster named 'mine'" in graphspan("status", "mine", status=1).stderr


@pytest.mark.timeout(400)
def test_two_ups_at_once_start_one_cluster_and_a_crashed_one_is_replaced(graphspan):
    up = ["up", "--job", "worker=1", "--json"]
    command = [sys.executable, "-m", "graphspan", *up]
    both = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    first, second = (json.loads(each.communicate()[0]) for each in both)
    assert first["master"]["pid"] == second["master"]["pid"]
    crashed = records.load("default")
    launcher = psutil.Process(crashed.pid)
    family = [launcher, *launcher.children(recursive=True)]
    launcher.kill()
    wait_until(lambda: is_gone(launcher))
    assert json.loads(graphspan(*up).stdout)["master"]["pid"] != first["master"]["pid"]
    assert all(map(is_gone, family))
    assert not Path(crashed.folder).exists()


def test_down_spares_a_process_that_has_inherited_the_recorded_id(graphspan, tmp_path):
    started = Started("graphspan://127.0.0.1:1", Address("127.0.0.1", 1), None, {})
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        with records.locked("old"):
            records.save(
                records.Record.here("old", started, bystander.pid, str(tmp_path / "graphspan-x"))
            )
        assert "has stopped" in graphspan("status", status=1).stderr
        assert graphspan("list").stdout.splitlines()[-1].split()[:2] == ["old", "stopped"]
        assert "Nothing to remove" in graphspan("down", "old").stdout
        assert bystander.poll() is None
    assert records.names() == []


def test_a_launcher_whose_ray_has_died_counts_as_stopped(graphspan, tmp_path):
    started = Started("graphspan://127.0.0.1:1", Address("127.0.0.1", 1), None, {})
    folder = str(tmp_path / "graphspan-x")
    with subprocess.Popen(["cat", "-", folder], stdin=subprocess.PIPE) as launcher:
        wait_until(lambda: folder in psutil.Process(launcher.pid).cmdline())
        with records.locked("old"):
            records.save(records.Record.here("old", started, launcher.pid, folder))
        assert "has stopped" in graphspan("status", status=1).stderr
        assert "is down" in graphspan("down", "old").stdout
        assert launcher.wait() == -signal.SIGTERM


def test_down_removes_no_folder_that_a_launcher_has_not_made(graphspan, tmp_path):
    started = Started("graphspan://127.0.0.1:1", Address("127.0.0.1", 1), None, {})
    (tmp_path / "work").mkdir()
    with records.locked("old"):
        records.save(records.Record.here("old", started, os.getpid(), str(tmp_path / "work")))
    assert "Nothing to remove" in graphspan("down", "old").stdout
    assert (tmp_path / "work").exists()


def test_down_forgets_a_cluster_whose_ray_is_gone_and_whose_port_is_anothers(cluster, graphspan):
    load_or_create_token()  # Of the new home, so not the cluster's.
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        ray = f"127.0.0.1:{unused.getsockname()[1]}"
        started = Started(cluster.target, Address.from_target(cluster.target), ray, {})
        with records.locked("old"):
            records.save(records.Record.here("old", started))
        assert "Nothing to remove" in graphspan("down", "old").stdout
    assert records.names() == []


def test_a_cluster_of_another_version_is_explained_and_is_no_obstacle_to_down(
    graphspan, monkeypatch
):
    class OlderMaster(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.sendall(handshake.GREETING.pack(handshake.MAGIC, 4, b""))

    monkeypatch.setattr(detached, "_ask", lambda request: True)  # Ray has removed a cluster.
    with socketserver.TCPServer(("127.0.0.1", 0), OlderMaster) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        master = Address(*server.server_address)
        with records.locked("old"):
            records.save(records.Record.here("old", Started(str(master), master, "one:1", {})))
        try:
            explained = graphspan("status", status=1).stderr
            assert "version 4" in explained and "graphspan down" in explained
            assert "is down" in graphspan("down", "old", "--ray", "another:1").stdout
            assert records.names() == ["old"]
            assert "is down" in graphspan("down", "old").stdout
        finally:
            server.shutdown()
    assert records.names() == []


SLOW_RAY = """
import pathlib, sys

def init(**options):
    tried = pathlib.Path(__file__).with_name("tried")
    if tried.exists():
        raise ValueError("the second attempt")
    tried.write_text(options["_temp_dir"])
    raise Exception("The current node timed out during startup.")

sys.path = [entry for entry in sys.path if entry != str(pathlib.Path(__file__).parent)]
del sys.modules["ray"]
import ray
ray.init = init
"""


def test_a_private_ray_that_times_out_is_started_again(tmp_path, monkeypatch):
    (tmp_path / "ray.py").write_text(SLOW_RAY)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(ValueError, match="the second attempt"):
        gs.LocalCluster({"worker": 1})
    assert not Path((tmp_path / "tried").read_text()).parent.exists()


def test_a_record_of_a_later_version_is_kept_and_explained(graphspan, tmp_path):
    path = tmp_path / ".graphspan" / "clusters" / "default.json"
    path.parent.mkdir(parents=True)
    path.write_text('{"version": 2}')
    assert "it has version 2" in graphspan("down", status=1).stderr
    path.unlink()


@pytest.fixture
def token(cluster):
    return load_token()


def test_devices_need_only_the_target_and_the_token(cluster, token, graphspan, monkeypatch):
    assert "no token" in graphspan("devices", cluster.target, status=1).stderr
    monkeypatch.setenv("GRAPHSPAN_TOKEN", token)
    listed = json.loads(graphspan("devices", cluster.target, "--json").stdout)["devices"]
    names = [gs.DeviceSpec.from_string(name).replace(replica=0).to_string() for name in DEVICES]
    assert [(device["name"], device["type"]) for device in listed] == [(n, "CPU") for n in names]
    rows = [line.split() for line in graphspan("devices", cluster.target).stdout.splitlines()[2:]]
    assert rows == [[name, "CPU", "127.0.0.1", "alive"] for name in names]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("up", 2, "no jobs are given"),
        ("up missing.yaml", 1, "missing.yaml: No such file"),
        ("up --job worker=1 --name a/b", 2, "a cluster's name"),
        ("up --job worker=1 --bind 127.0.0.1:80", 2, "bind: must be a host"),
        ("up --job worker=1,gpus=64", 2, f"{WORKER0} lacks 64 GPU"),
        ("status", 1, "no cluster named 'default'"),
        ("status a --name b", 2, "name one cluster"),
        ("status grpc://127.0.0.1:1", 2, "is not a target"),
        ("down graphspan://127.0.0.1:1", 2, "by its name"),
    ],
)
def test_a_failure_is_one_message_and_an_exit_code(graphspan, arguments, status, words):
    result = graphspan(*arguments.split(), status=status)
    assert result.stderr.startswith("error: ") and words in result.stderr
    assert result.stdout == ""

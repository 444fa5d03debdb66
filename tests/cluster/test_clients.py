"""Reaching a cluster through a forwarded port, from another Python, and looking at one."""

import contextlib
import os
import shutil
import socket
import socketserver
import subprocess
import sys
import threading
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import numpy as np
import psutil
import pytest
from support.clusters import PS, WORKER0, WORKER1
from support.rays import ROOT

import graphspan as gs
from graphspan.wire.address import Address


@contextlib.contextmanager
def forwarding(to_port):
    """What `ssh -L` does. Yields the port, and a list of the sizes of what has passed."""
    passed = []

    def pump(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                passed.append(len(data))
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    class Forward(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", to_port)) as far:
                threading.Thread(target=pump, args=(far, self.request), daemon=True).start()
                pump(self.request, far)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Forward) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server.server_address[1], passed
        finally:
            server.shutdown()


def test_everything_fits_through_one_forwarded_port(cluster, fresh_graph):
    x = gs.placeholder(gs.float32, [1 << 20])
    constant = np.arange(1 << 20, dtype=np.float32)
    with gs.device(WORKER0):
        y = x + constant
    with gs.device(WORKER1):
        y = -y
    with (
        forwarding(Address.from_target(cluster.target).port) as (port, passed),
        # On the master's own host a client would otherwise find the shorter way.
        gs.Session(f"graphspan://localhost:{port}", config=gs.ConfigProto(transport="tcp")) as far,
    ):
        np.testing.assert_array_equal(far.run(y, {x: constant}), -2 * constant)
    assert sum(passed) > 3 * constant.nbytes


def test_repeated_steps_never_bypass_a_forwarded_port(cluster, fresh_graph):
    x = gs.placeholder(gs.uint8, [10_000])
    with gs.device(WORKER1):
        y = x + 1
    with (
        forwarding(Address.from_target(cluster.target).port) as (port, passed),
        gs.Session(f"graphspan://localhost:{port}", config=gs.ConfigProto(transport="tcp")) as far,
    ):
        for _ in range(100):
            assert far.run(y, {x: np.zeros(10_000, np.uint8)}).all()
    assert sum(passed) > 100 * 2 * 10_000


def test_the_ports_and_addresses_are_settings(fresh_graph):
    with contextlib.ExitStack() as stack:
        # Bound but not listening, so that they are ours, and free for the cluster.
        def hold(port=0):
            held = stack.enter_context(socket.socket())
            held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            held.bind(("127.0.0.1", port))
            return held

        port = hold().getsockname()[1]
        while True:
            with contextlib.suppress(OSError, OverflowError):
                first = (taken := hold()).getsockname()[1]
                hold(first + 1)
                break
        taken.listen()
        cluster = stack.enter_context(
            gs.LocalCluster(
                {"worker": 1},
                bind="127.0.0.2",
                port=port,
                advertise="localhost:9",
                worker_ports=range(first, first + 2),
            )
        )
        assert cluster.target == "graphspan://localhost:9"
        for pid, address in [
            (cluster.master_pid, ("127.0.0.2", port)),
            (cluster.tasks()[0].pid, ("127.0.0.1", first + 1)),
        ]:
            connections = psutil.Process(pid).net_connections()
            assert address in [each.laddr for each in connections if each.status == "LISTEN"]
        with gs.Session(f"graphspan://127.0.0.2:{port}") as session:
            assert session.run(gs.constant(2) + 2) == 4
    assert cluster._repr_html_() == "<p>LocalCluster closed: 1 worker</p>"


def test_a_cluster_shows_itself_as_a_table(cluster):
    assert repr(cluster) == f"<LocalCluster {cluster.target}: 1 ps, 2 worker>"
    table = ElementTree.fromstring(cluster._repr_html_())
    assert cluster.target in table.find("caption").text
    rows = [[cell.text for cell in row] for row in table.iter("tr")]
    assert [row[:4] for row in rows] == [
        ["task", "host", "pid", "state"],
        ["master", "127.0.0.1", str(cluster.master_pid), "alive"],
        *([task.name, task.host, str(task.pid), "alive"] for task in cluster.tasks()),
    ]


def test_a_cluster_lists_and_frees_its_variables(cluster, fresh_graph):
    with gs.device(PS):
        freed, kept = (gs.Variable(gs.zeros([5]), name=f"listed_{n}") for n in ("freed", "kept"))
    with gs.Session(cluster.target) as session:
        session.run(gs.global_variables_initializer())
        listed = {(v.name, v.task, v.nbytes) for v in cluster.variables()}
        assert listed >= {("listed_freed", PS, 20), ("listed_kept", PS, 20)}
        assert [v.name for v in cluster.free_variables([freed])] == ["listed_freed"]
        assert session.run([gs.is_variable_initialized(v) for v in (freed, kept)]) == [False, True]
    cluster.free_variables(["listed_kept"])


CLIENT = """
import sys
import numpy as np
import graphspan as gs

with gs.device("/job:ps/task:0"):
    w = gs.Variable(np.ones(1 << 16, np.float32))
with gs.device("/job:worker/task:1"):
    batch = gs.data.make_one_shot_iterator(gs.data.Dataset.range(9).map(lambda n: n * n)).get_next()
    train = gs.train.GradientDescentOptimizer(0.25).minimize(gs.reduce_sum(w * w))
with gs.Session(sys.argv[1], config=gs.ConfigProto(isolate_session_state=True)) as session:
    session.run(w.initializer)
    print([int(session.run([train, batch])[1]) for _ in range(3)], session.run(w).mean())
    try:
        session.run(gs.py_func(lambda: 1.0, [], gs.float64))
    except gs.errors.OpError as error:
        print(error)
"""


def another_python():
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for minor in range(14, 10, -1):
        found = [*pyenv.glob(f"versions/3.{minor}.*/bin/python"), shutil.which(f"python3.{minor}")]
        for python in filter(None, found if minor != sys.version_info.minor else []):
            if (
                subprocess.run([python, "-c", "import ensurepip"], capture_output=True).returncode
                == 0
            ):
                return python, f"3.{minor}"
    pytest.skip("no other minor version of Python is installed")


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_client_may_have_another_python_and_no_ray(cluster, tmp_path):
    python, version = another_python()
    subprocess.run([python, "-m", "venv", tmp_path], check=True)
    needs = ["numpy", "msgpack", "ml_dtypes", "cloudpickle", "threadpoolctl", "lazy_loader"]
    subprocess.run([tmp_path / "bin" / "pip", "install", "--quiet", *needs], check=True)
    command = [tmp_path / "bin" / "python", "-c", CLIENT, cluster.target]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": ROOT}, text=True)
    result, _, refusal = printed.partition("\n")
    assert result == "[0, 1, 4] 0.125"
    assert version in refusal and f"3.{sys.version_info.minor}" in refusal
    assert all(task.state == "alive" for task in cluster.tasks())

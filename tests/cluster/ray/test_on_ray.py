"""`Cluster` and `graphspan up --ray`, on a running Ray of two nodes."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from support.clusters import PS, WORKER0, WORKER1, wait_until
from support.rays import is_gone, node_of
from support.user_ops import import_user_ops

import graphspan as gs
from graphspan.cluster.launch import records
from graphspan.timeline import Timeline

pytestmark = pytest.mark.timeout(300)


def test_tasks_are_spread_reserved_and_given_back(running_ray, fresh_graph, tmp_path, request):
    ops = import_user_ops(tmp_path, request)
    jobs = {"ps": gs.JobSpec(cpus=2, resources={"ssd": 1}), "worker": 2}
    with gs.Cluster(jobs, running_ray.address, op_modules=[ops]) as cluster:
        pids = {task.name: task.pid for task in cluster.tasks()}
        assert node_of(cluster.master_pid) == "head"
        assert node_of(pids[PS]) == "other"
        assert "head" in (node_of(pids[WORKER0]), node_of(pids[WORKER1]))
        wait_until(lambda: (running_ray.free("CPU"), running_ray.free("ssd")) == (2, 0))

        x = gs.placeholder(gs.float32, [None])
        with gs.device(PS):
            cubed = gs.apply_op(ops.Power(3), x)
        with gs.device(WORKER0):
            [slope] = gs.gradients(cubed, x)
        metadata = gs.RunMetadata()
        with gs.Session(cluster.target) as session:
            traced = gs.RunOptions(trace_level=gs.RunOptions.FULL_TRACE)
            got = session.run([cubed, slope], {x: [1, 2]}, traced, metadata)
            np.testing.assert_array_equal(got, [[1, 8], [3, 12]])
            with pytest.raises(gs.errors.PermissionDeniedError, match="py_func"):
                session.run(gs.py_func(np.sqrt, [x], gs.float32), {x: [4]})
        # Ray's two nodes are one host, and only trying can tell.
        transports = {transfer.transport for transfer in Timeline(metadata.step_stats).transfers}
        assert transports - {"", "in process"} == {"shared memory"}
        processes = [psutil.Process(pid) for pid in (*pids.values(), cluster.master_pid)]
    wait_until(lambda: all(map(is_gone, processes)), 10)
    assert "ray" not in sys.modules


def test_a_resize_reserves_and_gives_back_and_one_that_fails_changes_nothing(running_ray):
    jobs = {"ps": gs.JobSpec(resources={"ssd": 1}), "worker": 2}
    with gs.Cluster(jobs, running_ray.address) as cluster:
        before = cluster.tasks()
        with pytest.raises(gs.errors.ResourceExhaustedError, match="/job:ps/task:1 lacks 1 ssd"):
            cluster.resize({"ps": 2, "worker": 1}, timeout_s=0.2)
        assert cluster.tasks() == before and running_ray.pending() == []

        waiting = [sys.executable, "-m", "graphspan", "resize", cluster.target, "ps=2"]
        with subprocess.Popen(waiting) as command:
            wait_until(lambda: running_ray.pending() == [{"CPU": 1, "ssd": 1}])
            with pytest.raises(gs.errors.AbortedError, match="another resize"):
                cluster.resize({"worker": 3})
            command.kill()
        wait_until(lambda: not running_ray.pending())

        cluster.resize({"worker": 1})  # It waits until that one has been undone.
        assert cluster.tasks() == before[:2]
        wait_until(lambda: running_ray.free("CPU") == 4)
        cluster.resize({"worker": 2})
        wait_until(lambda: running_ray.free("CPU") == 3)

        with ThreadPoolExecutor() as pool:
            growing = pool.submit(cluster.resize, {"ps": 2})
            wait_until(running_ray.pending)
            psutil.Process(cluster.master_pid).kill()
            assert isinstance(growing.exception(), gs.errors.UnavailableError)
        wait_until(lambda: not running_ray.pending())

        def all_are_back():
            with contextlib.suppress(gs.errors.UnavailableError):
                return [task.state for task in cluster.tasks()] == ["alive"] * 3

        wait_until(all_are_back)
        processes = [psutil.Process(task.pid) for task in cluster.tasks()]
    wait_until(lambda: all(map(is_gone, processes)), 10)


def test_a_shortage_names_each_task_and_what_it_lacks(running_ray):
    jobs = {"worker": gs.JobSpec(tasks=2, resources={"ssd": 1}), "big": gs.JobSpec(cpus=4, gpus=1)}
    with pytest.raises(gs.errors.ResourceExhaustedError) as caught:
        gs.Cluster(jobs, running_ray.address, timeout_s=0.2)
    lines = [line.strip() for line in str(caught.value).splitlines()]
    assert lines[1:3] == [
        f"{WORKER1} lacks 1 ssd: of the 1 free, the other tasks leave 0 on any one node",
        "/job:big/task:0 lacks 4 CPU: no node has more than 3 free; "
        "and lacks 1 GPU: no node has any free",
    ]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("raise ModuleNotFoundError('no graphspan')", "cannot import it in .*: no graphspan"),
        ("__version__ = '0.0.9'", r"node 127.0.0.1 has 0\.0\.9 "),
        (f"__version__ = {gs.__version__!r}", rf"node 127.0.0.1 has {gs.__version__} \(sources"),
    ],
    ids=["missing", "older", "edited"],
)
def test_nodes_with_another_graphspan_are_refused(
    running_ray, tmp_path, monkeypatch, source, words
):
    (tmp_path / "graphspan").mkdir()
    (tmp_path / "graphspan" / "__init__.py").write_text(source)
    environment = {"env_vars": {"PYTHONPATH": str(tmp_path)}}
    # This is how `ray job submit` tells a job about its Ray and its environment.
    monkeypatch.setenv("RAY_ADDRESS", running_ray.address)
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", json.dumps({"runtime_env": environment}))
    with pytest.raises(gs.errors.FailedPreconditionError, match=words) as caught:
        gs.Cluster({"worker": 1})
    assert "pip install" in str(caught.value)


JOB = """
import os, sys
import ray
import graphspan as gs

ray.init(sys.argv[1], runtime_env={"env_vars": {"FROM_THE_JOB": "7"}}, logging_level="ERROR")
cluster = gs.Cluster({"worker": 2}, pack=True, allow_py_func=True)
with gs.Session(cluster.target) as session, gs.device("/job:worker/task:1"):
    cluster.resize({"worker": 1})
    cluster.resize({"worker": 2})  # This one is the master's creation.
    seen = session.run(gs.py_func(lambda: float(os.environ["FROM_THE_JOB"]), [], gs.float64))
print(seen, *(task.pid for task in cluster.tasks()), flush=True)
sys.stdin.read()
"""


def test_a_ray_job_passes_on_its_environment_and_takes_the_cluster_with_it(running_ray):
    command = [sys.executable, "-c", JOB, running_ray.address]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        seen, *pids = job.stdout.readline().split()
        assert seen == b"7.0"
        assert len({node_of(int(pid)) for pid in pids}) == 1
        tasks = [psutil.Process(int(pid)) for pid in pids]
        job.kill()
    wait_until(lambda: all(map(is_gone, tasks)))


def test_a_detached_cluster_is_found_restarted_and_removed(running_ray, graphspan, fresh_graph):
    ray = ("--ray", running_ray.address)
    mine = ("up", "--job", "worker=1", "--name", "mine", "--json", *ray)
    first = json.loads(graphspan(*mine).stdout)
    theirs = json.loads(graphspan("up", "--job", "ps=1", "--name", "theirs", "--json", *ray).stdout)
    v = gs.Variable(3, name="kept")
    with gs.Session(first["target"]) as session:
        session.run(v.initializer)

    os.kill(first["master"]["pid"], signal.SIGKILL)
    records.save(records.load("mine")._replace(name="stale"))
    records.forget("mine")  # As on another host.
    wait_until(lambda: is_serving(first["target"]))
    again = json.loads(graphspan(*mine).stdout)
    assert records.names() == ["mine", "theirs"], "one address has one cluster"
    assert again["target"] == first["target"]
    assert again["master"]["pid"] != first["master"]["pid"]
    assert again["tasks"][0]["pid"] == first["tasks"][0]["pid"]
    with gs.Session(first["target"]) as session:
        assert session.run(v) == 3

    processes = [psutil.Process(p["pid"]) for p in (again["master"], *again["tasks"])]
    assert "is down" in graphspan("down", "mine").stdout
    wait_until(lambda: all(map(is_gone, processes)), 10)
    # A record of an earlier cluster of that name, as after a restart of Ray.
    record = records.load("theirs")
    records.save(record._replace(started=record.started._replace(claim="earlier")))
    assert "left as it is" in graphspan("down", "theirs", status=1).stderr
    assert records.names() == []
    left = json.loads(graphspan("status", "theirs", "--json", *ray).stdout)
    assert (left["target"], left["tasks"][0]["state"]) == (theirs["target"], "alive")
    assert "is down" in graphspan("down", "theirs", *ray).stdout


def is_serving(target):
    try:
        with gs.Graph().as_default(), gs.Session(target) as session:
            return session.run(gs.constant(True))
    except gs.errors.UnavailableError:
        return False


def test_an_up_that_is_killed_while_it_starts_leaves_nothing(running_ray, graphspan):
    up = ["up", "--job", "worker=2", "--ray", running_ray.address]
    with subprocess.Popen([sys.executable, "-m", "graphspan", *up]) as command:
        wait_until(lambda: running_ray.free("CPU") == 4)
        command.kill()
    wait_until(lambda: running_ray.free("CPU") == 6)
    assert "has no cluster" in graphspan("status", "--ray", running_ray.address, status=1).stderr


def test_a_port_that_is_taken_is_named(running_ray):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(gs.errors.FailedPreconditionError, match=f":{port}: Address already"):
            gs.Cluster({"worker": 1}, running_ray.address, port=port)


def test_an_op_module_that_is_missing_is_named(running_ray):
    with pytest.raises(gs.errors.FailedPreconditionError, match="the op module 'no_such_ops'"):
        gs.Cluster({"worker": 1}, running_ray.address, op_modules=["no_such_ops"])


def test_no_ray_at_the_address():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(gs.errors.UnavailableError, match=f"cannot reach Ray at '{address}'"):
            gs.Cluster({"worker": 1}, address)


@pytest.mark.parametrize("address", ["local", "", "head", "http://head:8265", None])
def test_an_address_that_is_not_a_running_ray_is_refused(address):
    with pytest.raises((TypeError, ValueError), match="'auto'"):
        gs.Cluster({"worker": 1}, address)

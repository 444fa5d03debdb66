"""A LocalCluster stays on loopback, and leaves nothing behind however it ends."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support.clusters import wait_until
from support.speed import only_first

import graphspan as gs
from graphspan.cluster.launch.last_words import last_words

PROGRAM = """
import sys
import graphspan as gs

cluster = gs.LocalCluster({"worker": 1})
with gs.Session(cluster.target) as session:
    session.run(gs.ones([1 << 20]) + 1)
print("ready", flush=True)
if sys.stdin.readline() == "raise\\n":
    raise ValueError("the user's bug")
"""


def launcher_folder(process):
    return Path(process.cmdline()[-2])


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


SIGNALS = {"kill": signal.SIGKILL, "hang-up": signal.SIGHUP}
ENDINGS = ["kill", "ctrl-c while starting", "return", "ctrl-c", "hang-up", "raise"]


@pytest.mark.parametrize("ending", only_first(3, ENDINGS))
def test_nothing_is_left_when_the_program_ends(ending, tmp_path):
    (tmp_path / "worker.py").write_text("raise ImportError('the wrong worker')")
    shared_before = set(os.listdir("/dev/shm"))
    with subprocess.Popen(
        [sys.executable, "-c", PROGRAM],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        cwd=tmp_path,
        start_new_session=True,
        preexec_fn=lambda: [
            signal.signal(s, signal.SIG_DFL) for s in (signal.SIGINT, signal.SIGHUP)
        ],
    ) as program:
        family = psutil.Process(program.pid).children
        if ending == "ctrl-c while starting":
            wait_until(lambda: len(family(recursive=True)) >= 3)
        else:
            assert program.stdout.readline() == "ready\n"
        folder, started = launcher_folder(family()[0]), family(recursive=True)
        assert folder.is_dir()
        assert os.getsid(started[0].pid) == program.pid
        if ending == "hang-up":
            # With a stopped member, the launcher's group gets a SIGHUP of its own.
            next(process for process in started if process.name() == "raylet").suspend()
        if ending in ("return", "raise"):
            program.communicate(f"{ending}\n")
        else:
            os.killpg(program.pid, SIGNALS.get(ending, signal.SIGINT))
        assert (program.wait() == 0) == (ending == "return")
    # Only a killed program cannot wait for the clean-up itself.
    wait_until(lambda: all(map(is_gone, started)) and not folder.exists(), 30 * (ending in SIGNALS))
    # Other programs' files come and go there. Nothing is left that could remove one of ours.
    wait_until(lambda: set(os.listdir("/dev/shm")) <= shared_before)


def test_a_second_cluster_is_apart_and_can_have_more_tasks_than_cores(cluster, fresh_graph):
    count = min(os.cpu_count(), 8) + 2
    v = gs.Variable(1, name="apart")
    total = v
    for task in range(count):
        with gs.device(f"/job:pool/task:{task}"):
            total += 1
    before = set(psutil.Process().children(recursive=True))
    with gs.LocalCluster({"pool": count}) as second, gs.Session(second.target) as session:
        session.run(v.initializer)
        assert session.run(total) == count + 1
        assert len({task.pid for task in second.tasks()} | {second.master_pid}) == count + 1
        [launcher] = set(psutil.Process().children()) - before
        started = [launcher, *launcher.children(recursive=True)]
    assert all(map(is_gone, started))
    with gs.Graph().as_default(), gs.Session(cluster.target) as session:
        assert not session.run(gs.is_variable_initialized(gs.Variable(1, name="apart")))
    with pytest.raises(RuntimeError, match="closed"):
        second.tasks()


def test_every_socket_is_on_loopback_and_the_caller_has_no_ray(cluster):
    assert [(task.name, task.host, task.state) for task in cluster.tasks()] == [
        (name, "127.0.0.1", "alive")
        for name in ("/job:ps/task:0", "/job:worker/task:0", "/job:worker/task:1")
    ]
    launcher = psutil.Process(cluster.master_pid).parent().parent()
    assert launcher.ppid() == os.getpid()
    hosts = {
        end.ip
        for process in (launcher, *launcher.children(recursive=True))
        for connection in process.net_connections()
        for end in (connection.laddr, connection.raddr)
        if end
    }
    assert "127.0.0.1" in hosts
    assert hosts <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert "ray" not in sys.modules


def test_a_crash_at_the_start_is_reported_with_what_the_process_said(tmp_path):
    module = tmp_path / "crashing.py"
    module.write_text("import os\nos.write(2, b'bad driver\\n')\nos.abort()\n")
    with pytest.raises(gs.errors.UnavailableError, match="keeps crashing") as raised:
        gs.LocalCluster({"worker": 1}, op_modules=[module])
    message = str(raised.value)
    assert message.count("bad driver") == 1 and 'crashing.py", line 3' in message
    assert len(message.splitlines()) < 20


@pytest.mark.parametrize("unfinished", ["a.err", "c.err"])
def test_a_crash_is_reported_once_while_another_process_is_still_writing_it(tmp_path, unfinished):
    said = 'bad driver\nAborted\n  File "ops.py", line 3 in <module>'
    log = f'{said}\n  File "<frozen runpy>", line 8 in run\n'
    logs = tmp_path / "ray" / "session_latest" / "logs"
    logs.mkdir(parents=True)
    (logs / "b.err").write_text(log)
    for length in range(len(log)):
        (logs / unfinished).write_text(log[:length])
        assert last_words(tmp_path) == said


def test_a_crash_is_reported_once_for_each_place_whatever_called_it(tmp_path):
    logs = tmp_path / "ray" / "session_latest" / "logs"
    logs.mkdir(parents=True)
    for name, files in {"a": "ops master", "b": "ops task", "c": "kernel task"}.items():
        stack = [f'  File "{file}.py", line 3 in run\n' for file in files.split()]
        (logs / f"{name}.err").write_text("".join(["Aborted\n", *stack]))
    said = last_words(tmp_path)
    assert (said.count("ops.py"), said.count("kernel.py")) == (1, 1)


@pytest.mark.parametrize(
    ("jobs", "error"),
    [
        ({}, ValueError),
        (["worker"], TypeError),
        ({"worker": 0}, ValueError),
        ({"worker": 1.5}, TypeError),
        ({"a/b": 1}, ValueError),
    ],
)
def test_bad_jobs_are_refused_before_anything_starts(jobs, error):
    with pytest.raises(error, match="job"):
        gs.LocalCluster(jobs)

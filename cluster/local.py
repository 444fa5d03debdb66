"""`LocalCluster`: a cluster on this host, with a Ray of its own."""

import contextlib
import json
import os
import select
import shutil
import signal
import site
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

from graphspan import errors
from graphspan.cluster.jobs import JobSpec, TaskSpec, task_specs
from graphspan.cluster.quiet import quiet_environment
from graphspan.protocol import messages
from graphspan.protocol.client import ask_once
from graphspan.wire.token import load_or_create_token

_START_TIMEOUT_S = 180.0
_STOP_TIMEOUT_S = 20.0
_STATUS_TIMEOUT_S = 10.0
# Ray adds about 70 characters for its socket files, whose paths may have 107.
_LONGEST_TEMP_DIR = 16


class TaskInfo(NamedTuple):
    """One task. `state` is "alive", or "down" while it restarts; `pid` is then its last one."""

    name: str
    host: str
    pid: int
    state: str


class LocalCluster:
    """Starts a master and the tasks of `jobs`, such as `{"ps": 1, "worker": 2}`, on loopback.

    A job is a number of tasks or a `JobSpec`. The cluster ends, leaving nothing behind, at `close`,
    at the end of a `with` block, when this object is dropped, or when this process dies.
    """

    def __init__(self, jobs: Mapping[str, int | JobSpec]) -> None:
        if sys.platform != "linux":
            raise errors.UnimplementedError(
                message="a cluster needs Linux; here, use Session() or a cluster on another host"
            )
        tasks = task_specs(jobs, len(os.sched_getaffinity(0)))
        token = load_or_create_token()
        self._launcher = _Launcher()
        self._finalizer = weakref.finalize(self, self._launcher.stop)
        try:
            deadline = time.monotonic() + _START_TIMEOUT_S
            self._target = self._launcher.start(tasks, token, deadline)
            self._wait_for_tasks(deadline)
        except BaseException:
            self.close()
            raise

    @property
    def target(self) -> str:
        """What to pass to `Session`."""
        return self._target

    @property
    def master_pid(self) -> int:
        """The master's process id. Raises UnavailableError while it is down."""
        return int(self._status()[0])

    def tasks(self) -> list[TaskInfo]:
        """Every task, as the master sees it now."""
        return [
            TaskInfo(name, address[0] if address else "", pid or 0, "alive" if up else "down")
            for name, address, pid, up in self._status()[1]
        ]

    def _status(self) -> tuple[int, list[tuple[str, tuple[str, int] | None, int | None, bool]]]:
        if not self._finalizer.alive:
            raise RuntimeError("this LocalCluster is closed")
        pid, tasks, _ = ask_once(self._target, (messages.STATUS, False), _STATUS_TIMEOUT_S)
        return pid, tasks

    def _wait_for_tasks(self, deadline: float) -> None:
        while late := [task.name for task in self.tasks() if task.state != "alive"]:
            if time.monotonic() > deadline:
                raise self._launcher.failure(f"{', '.join(late)} did not reach the master")
            time.sleep(0.02)

    def close(self) -> None:
        """Stop every process of the cluster. Its variables are lost. Safe to call twice."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<LocalCluster {self._target if self._finalizer.alive else 'closed'}>"


class _Launcher:
    """The caller's end of `graphspan.cluster.launcher`."""

    def __init__(self) -> None:
        short = len(tempfile.gettempdir()) <= _LONGEST_TEMP_DIR
        self._folder = Path(tempfile.mkdtemp(prefix="graphspan-", dir=None if short else "/tmp"))
        self._owner = os.getpid()
        self._process: subprocess.Popen[bytes] | None = None

    def start(self, tasks: list[TaskSpec], token: str, deadline: float) -> str:
        """Return the target once every actor has started."""
        environment = quiet_environment(self._folder / "home")
        # The actors must import this very graphspan, installed or not.
        root = str(Path(errors.__file__).absolute().parents[1])
        paths = [] if root in (*site.getsitepackages(), site.getusersitepackages()) else [root]
        paths += filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths))
        command = [sys.executable, "-m", "graphspan.cluster.launcher"]
        caller = str(Path.home()), [os.path.abspath(entry) for entry in sys.path]
        ours, theirs = os.pipe()
        with open(ours) as replies:
            with open(theirs, "w"), open(self._folder / "launcher.log", "w") as log:
                self._process = subprocess.Popen(
                    [*command, str(self._folder), str(self._owner)],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    pass_fds=[theirs],
                    cwd=self._folder / "home",
                    env=environment,
                    start_new_session=True,  # Ctrl-C in a terminal is for the caller alone.
                )
            request = {"tasks": tasks, "token": token, "caller": caller, "reply": theirs}
            self._write(json.dumps(request) + "\n")
            waiter = select.poll()
            waiter.register(ours, select.POLLIN)
            if not waiter.poll(1000 * (deadline - time.monotonic())):
                raise self.failure(f"Ray was not ready after {_START_TIMEOUT_S:.0f} s")
            reply = json.loads(replies.readline() or '{"error": "the launcher exited"}')
        if "error" in reply:
            raise self.failure(reply["error"])
        return str(reply["target"])

    def _write(self, text: str) -> None:
        assert self._process is not None and self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(text.encode())

    def failure(self, cause: str) -> errors.OpError:
        """The error for a cluster that did not start."""
        log = self._folder / "launcher.log"
        output = log.read_text(errors="replace")[-2000:] if log.exists() else ""
        return errors.UnavailableError(
            message=f"the local cluster did not start: {cause}\n{output}"
        )

    def stop(self) -> None:
        """Wait until nothing is left."""
        if os.getpid() != self._owner:
            return  # A fork of the caller is exiting, and the cluster is not its own.
        if (process := self._process) is not None:
            self._write("\n")
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=_STOP_TIMEOUT_S)
            if process.returncode != 0:
                # It was killed or is stuck, and has not cleaned up.
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        shutil.rmtree(self._folder, ignore_errors=True)

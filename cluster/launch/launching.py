"""The caller's end of `graphspan.cluster.ray.launcher`."""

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
from pathlib import Path
from typing import Any

from graphspan import errors
from graphspan.cluster.launch.last_words import last_words
from graphspan.cluster.launch.preflight import JOB_CONFIG, absolute_paths
from graphspan.cluster.launch.quiet import quiet_environment
from graphspan.cluster.spec.request import DETACH, Request, Started
from graphspan.cluster.status import list_tasks
from graphspan.protocol.requests import ErrorRecord
from graphspan.wire.address import Address
from graphspan.wire.auth import tls_choice

FOLDER_PREFIX = "graphspan-"
STOP_TIMEOUT_S = 20.0

_START_TIMEOUT_S = 180.0
_RETRIES = 3
_RUNTIME_ENV_TIMEOUT_S = 600.0  # What Ray gives itself to install packages.
_JOIN_TIMEOUT_S = 30.0
# Ray adds about 70 characters for its socket files, whose paths may have 107.
_LONGEST_TEMP_DIR = 16


def _new_folder() -> Path:
    short = len(tempfile.gettempdir()) <= _LONGEST_TEMP_DIR
    return Path(tempfile.mkdtemp(prefix=FOLDER_PREFIX, dir=None if short else "/tmp"))


class Launcher:
    """One launcher process, for one request."""

    def __init__(self) -> None:
        self.folder = _new_folder()
        self._owner = os.getpid()
        self._process: subprocess.Popen[bytes] | None = None
        self._addresses: set[Address] = set()

    @property
    def pid(self) -> int:
        """Known once it has been asked something."""
        assert self._process is not None
        return self._process.pid

    def start(self, request: Request) -> Started:
        """Return once every task has reached the master."""
        started = Started.from_json(self.ask(request))
        if started.description.get("tls") == request.description["tls"]:
            self._addresses, stays = started.addresses, request.name is not None
            tls_choice.remember(self._addresses, request.tls, request.settings.tls, stays)
        deadline = time.monotonic() + _JOIN_TIMEOUT_S
        while not started.existed:
            late = [task.name for task in list_tasks(started.master) if task.state != "alive"]
            if not late:
                break
            if time.monotonic() > deadline:
                raise self._failure(
                    f"{', '.join(late)} did not reach the master at {started.master}; "
                    "is that port open between the nodes?"
                )
            time.sleep(0.02)
        return started

    def ask(self, request: Request) -> Any:
        """Start the process, and return its result or raise its error."""
        timeout_s = _START_TIMEOUT_S + request.settings.timeout_s
        if request.settings.runtime_env or request.inherited_env:
            timeout_s += _RUNTIME_ENV_TIMEOUT_S
        began = time.monotonic()
        reply = self._exchange(request, timeout_s)
        for _ in range(_RETRIES if request.ray is None else 0):
            # Some of the limits that Ray sets on its own start cannot be raised.
            if not reply.get("slow") or time.monotonic() - began > _START_TIMEOUT_S:
                break
            self.stop()
            self.folder = _new_folder()
            reply = self._exchange(request, timeout_s)
        if "error" in reply:
            raise ErrorRecord(*reply["error"]).exception()
        if "refusal" in reply:
            raise ValueError(reply["refusal"])
        if "failure" in reply:
            raise self._failure(reply["failure"])
        return reply["result"]

    def _exchange(self, request: Request, timeout_s: float) -> dict[str, Any]:
        ours, theirs = os.pipe()
        with open(ours) as replies:
            with open(theirs, "w"):
                self._spawn(theirs, private=request.ray is None, stays=request.name is not None)
            self._write(request.to_json() + "\n")
            waiter = select.poll()
            waiter.register(ours, select.POLLIN)
            if not waiter.poll(min(1000 * timeout_s, 2**31 - 1)):
                raise self._failure(f"Ray was not ready after {timeout_s:.0f} s")
            return dict(json.loads(replies.readline() or '{"failure": "the launcher exited"}'))

    def _spawn(self, reply: int, private: bool, stays: bool) -> None:
        environment = quiet_environment(self.folder / "home") if private else dict(os.environ)
        environment.pop(JOB_CONFIG, None)
        # Each session's threads would take another malloc arena, and each keeps what is freed.
        environment.setdefault("MALLOC_ARENA_MAX", "2")
        # The launcher and the actors of a private Ray must import this very graphspan.
        root = str(Path(errors.__file__).absolute().parents[1])
        paths = [] if root in (*site.getsitepackages(), site.getusersitepackages()) else [root]
        paths += filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
        environment["PYTHONPATH"] = os.pathsep.join(absolute_paths(paths))
        command = [sys.executable, "-m", "graphspan.cluster.ray.launcher"]
        with open(self.folder / "launcher.log", "w") as log:
            self._process = subprocess.Popen(
                [*command, str(reply), str(self.folder), str(self._owner)],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[reply],
                # Ray puts this on every actor's import path, so no other user may write there.
                cwd=self.folder / "home" if private else "/",
                env=environment,
                # Either keeps Ctrl-C for the caller alone. But Linux schedules each session apart,
                # so a caller that yields its core while it polls would not yield it to the tasks.
                start_new_session=stays,
                process_group=None if stays else 0,
            )

    def _write(self, text: str) -> None:
        assert self._process is not None and self._process.stdin is not None
        data = memoryview(text.encode())
        with contextlib.suppress(BrokenPipeError):
            while data:
                data = data[self._process.stdin.write(data) :]

    def _failure(self, cause: str) -> errors.OpError:
        output = last_words(self.folder)
        return errors.UnavailableError(message=f"the cluster did not start: {cause}\n{output}")

    def detach(self, *, wait: bool) -> None:
        """Leave the cluster running. Only a launcher without a private Ray then exits."""
        assert self._process is not None and self._process.stdin is not None
        self._write(DETACH)
        self._process.stdin.close()
        if wait:
            self._process.wait(STOP_TIMEOUT_S)

    def stop(self) -> None:
        """Wait until nothing is left."""
        if os.getpid() != self._owner:
            return  # A fork of the caller is exiting, and the cluster is not its own.
        tls_choice.forget(self._addresses)
        if (process := self._process) is not None:
            self._write("\n")
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=STOP_TIMEOUT_S)
            if process.returncode != 0:
                # It was killed or is stuck, and has not cleaned up.
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

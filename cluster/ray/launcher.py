"""The child process that talks to Ray, so that the caller never imports it.

It reads a `Request` from standard input, and answers with a JSON line on a pipe. When its input
ends or its parent dies, at any moment, it removes what it started, kills all its descendants and
removes its folder. After a second line, `DETACH`, the cluster stays: one on a private Ray until
this process gets SIGTERM, and one on a running Ray without this process.
"""

import contextlib
import ctypes
import fcntl
import json
import os
import select
import shutil
import signal
import sys
import termios
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import psutil

from graphspan import errors
from graphspan.cluster.spec.request import DETACH, Crashed, Request
from graphspan.protocol.requests import ErrorRecord

_PR_SET_CHILD_SUBREAPER = 36
_PARENT_POLL_S = 0.5
# Ray's calls wait for minutes when its head is gone.
_UNDO_TIMEOUT_S = 15.0


class _Launch:
    def __init__(self, folder: Path, request: Request) -> None:
        self._folder = folder
        self._request = request
        self._held = contextlib.ExitStack()
        # Held while something is being made in Ray, and for good once the end has begun.
        self._making = threading.RLock()
        self._undo: Callable[[], None] = lambda: None

    def serve(self) -> dict[str, Any]:
        try:
            return {"result": self._act()}
        except errors.OpError as error:
            return {"error": ErrorRecord.of(error)}
        except Crashed as crash:
            where = " See Ray's logs on its node." if self._request.ray else ""
            return {"failure": f"{crash}{where}"}
        except (ValueError, TypeError) as error:
            traceback.print_exc()
            return {"refusal": str(error)}
        except Exception as error:
            if type(error).__name__ == "RuntimeEnvSetupError":
                return {"error": ErrorRecord.of(errors.FailedPreconditionError(message=str(error)))}
            slow = isinstance(error, TimeoutError) or "timed out" in str(error).lower()
            return {"failure": traceback.format_exc(), "slow": slow}

    def _act(self) -> Any:
        request = self._request
        if request.ray is None:
            from graphspan.cluster.ray import private_ray

            return private_ray.start(request, self._folder, self._held)._asdict()

        from graphspan.cluster.ray import on_ray

        on_ray.connect(request)
        if request.action == "remove":
            return on_ray.remove(request.claim)
        if request.action == "find":
            found = on_ray.find(request.settings.timeout_s)
            return found and found._asdict()
        deployment = on_ray.Deployment(request, self._making)
        self._undo = deployment.undo
        return deployment.start()._asdict()

    def watch(self, parent: int) -> None:
        # A fork of the caller can keep the pipe open, so watch the caller as well.
        while not select.select([0], [], [], _PARENT_POLL_S)[0] and os.getppid() == parent:
            pass
        if not select.select([0], [], [], 0)[0] or os.read(0, len(DETACH)) != DETACH.encode():
            self.end()
        if self._request.ray is not None:
            _exit(self._folder)

    def end(self) -> NoReturn:
        threading.Timer(_UNDO_TIMEOUT_S, _exit, [self._folder]).start()
        try:
            self._making.acquire()
            self._undo()
        finally:
            _exit(self._folder)


def main() -> NoReturn:
    """Serve one request, and stay until told to stop."""
    reply, folder, parent = int(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
    os.set_inheritable(reply, False)
    _give_up_terminal()
    # Orphans of Ray's processes become our children, so that none escapes the clean-up.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # A group that loses its caller while a member is stopped gets this, and has yet to clean up.
    signal.signal(signal.SIGHUP, lambda *_: None)
    # Unbuffered, so that what follows the request is left for `watch` to see.
    with open(0, "rb", buffering=0, closefd=False) as requests:
        line = requests.readline()
    if not line.strip():
        _exit(folder)
    launch = _Launch(folder, Request.from_json(line))
    try:
        threading.Thread(target=launch.watch, args=(parent,), daemon=True).start()
        answer = launch.serve()
        signal.signal(signal.SIGTERM, lambda *_: launch.end())  # `ray.init` has set its own.
        with contextlib.suppress(OSError), open(reply, "w") as pipe:
            pipe.write(json.dumps(answer) + "\n")
        while True:
            # A signal can reach another thread, and its handler then waits for this one to wake.
            select.select([], [], [], _PARENT_POLL_S)
            with contextlib.suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:  # Such as the watchdog of a killed task.
                    pass
    finally:
        launch.end()


def _give_up_terminal() -> None:
    """Make a prompt for a password fail. In a background group it would stop every member."""
    with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        fcntl.ioctl(terminal, termios.TIOCNOTTY)


def _exit(folder: Path) -> NoReturn:
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with contextlib.suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(descendants, timeout=1)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main()

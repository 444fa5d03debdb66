"""Telling a process that is frozen or cut off from one that is only busy.

An observer opens a second connection, on which that process's `watchdog` sends heartbeats.
"""

import contextlib
import errno
import math
import select
import socket
import time

from graphspan import errors
from graphspan.wire.address import Address
from graphspan.wire.auth.certificates import Tls
from graphspan.wire.transports.dial import DialledSocket, dial

DEFAULT_TIMEOUT_S = 10.0
_SHORTEST_TIMEOUT_S = 0.1
_LONGEST_TIMEOUT_S = 86400.0

# Silence is counted in slices of the timeout, not read off a clock, so a stall of the observer
# itself counts as one slice at most.
SLICES = 20
# How many silent slices each observer bears. A worker that is cut off drops its steps before the
# master fails them, and the master drops a frozen worker before its peers ask for that. The rest
# of the timeout is for aborting the steps.
OF_MASTER, BY_MASTER, OF_PEER, BY_CLIENT = 12, 14, 16, 14


def check_timeout(heartbeat_timeout_s: float) -> float:
    """Return the setting. Raises TypeError or ValueError if it cannot be one."""
    if isinstance(heartbeat_timeout_s, bool) or not isinstance(heartbeat_timeout_s, int | float):
        raise TypeError(f"heartbeat_timeout_s is a number of seconds; got {heartbeat_timeout_s!r}")
    if not _SHORTEST_TIMEOUT_S <= heartbeat_timeout_s <= _LONGEST_TIMEOUT_S:
        raise ValueError(
            f"heartbeat_timeout_s must be from {_SHORTEST_TIMEOUT_S} to {_LONGEST_TIMEOUT_S:.0f} "
            f"seconds; got {heartbeat_timeout_s}"
        )
    return float(heartbeat_timeout_s)


class Pulse:
    """One thread's view of one process's heartbeats. It connects at the first `wait`."""

    def __init__(
        self,
        address: Address,
        token: str,
        tls: Tls | None,
        timeout_s: float,
        patience: int,
        link: int = -1,
    ) -> None:
        """`patience` is in slices of `timeout_s`. An event on the descriptor `link` is a beat."""
        self._link = link
        self._address = address
        self._token = token
        self._tls = tls
        self._slice_s = timeout_s / SLICES
        self._patience = patience
        self._silent = 0
        self._socket: socket.socket | None = None
        self._interrupted = False

    @classmethod
    def beside(cls, sock: DialledSocket, patience: int) -> "Pulse":
        """Of the process at the other end of a socket."""
        timeout_s = sock.heartbeat_timeout_s
        return cls(sock.address, sock.token, sock.tls, timeout_s, patience, sock.fileno())

    def wait(self, ready: "select.poll", longest_s: float = math.inf) -> bool:
        """Wait for one slice at most, and return whether a socket in `ready` has an event.

        Raises ConnectionError once the process is dead, frozen or cut off, TimeoutError if
        connecting to it used up `longest_s`, and OSError if there is no descriptor for that.
        """
        sock = self._socket or self._connect(longest_s)
        if self._interrupted:
            raise ConnectionAbortedError("nobody is watching any more")
        ready.register(sock, select.POLLIN)
        try:
            events = ready.poll(1000 * min(self._slice_s, longest_s))
        finally:
            ready.unregister(sock)
        if any(descriptor != sock.fileno() for descriptor, _ in events):
            if any(descriptor == self._link for descriptor, _ in events):
                self._silent = 0
            return True
        if events and not sock.recv(4096):
            raise ConnectionResetError("its heartbeats have ended")
        self._silent = 0 if events else self._silent + 1
        if self._silent >= self._patience:
            raise self._silence()
        return False

    def _connect(self, longest_s: float) -> socket.socket:
        patience_s = self._patience * self._slice_s
        try:
            self._socket = dial(
                self._address,
                self._token,
                tls=self._tls,
                prefer_local=False,
                timeout_s=min(patience_s, longest_s),
                for_beats=True,
            )
        except errors.ResourceExhaustedError:
            raise OSError(errno.EMFILE, "too many open files to hear its heartbeats") from None
        except errors.OpError as error:
            if longest_s < patience_s:
                raise TimeoutError from None
            raise ConnectionAbortedError(f"it sends no heartbeats ({error._problem})") from None
        return self._socket

    def _silence(self) -> ConnectionError:
        return ConnectionAbortedError(
            f"it has sent no heartbeat for {self._patience * self._slice_s:.3g} s, "
            "so it is frozen or cut off"
        )

    def interrupt(self) -> None:
        """Make a `wait` on another thread raise ConnectionError."""
        self._interrupted = True
        if self._socket is not None:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        """Stop listening."""
        if self._socket is not None:
            self._socket.close()


def await_input(patience: int, deadline: float | None, sock: DialledSocket) -> None:
    """For `dial`: wait as long as the other end beats. Raises what `Pulse.wait` does."""
    readable = select.poll()
    readable.register(sock, select.POLLIN)
    if not readable.poll(1000 * min(sock.heartbeat_timeout_s / SLICES, time_left_s(deadline))):
        with contextlib.closing(Pulse.beside(sock, patience)) as pulse:
            while not pulse.wait(readable, time_left_s(deadline)):
                pass


def time_left_s(deadline: float | None) -> float:
    """Raises TimeoutError if there is none."""
    if deadline is None:
        return math.inf
    if (left_s := deadline - time.monotonic()) <= 0:
        raise TimeoutError("timed out")
    return left_s

"""Making requests of a master, from any number of threads."""

import contextlib
import functools
import logging
import os
import re
import sys
import time
import weakref
from typing import Any, Protocol

from graphspan import errors
from graphspan.protocol.messages import Printed, Warned
from graphspan.protocol.requests import Answer, R, Request
from graphspan.protocol.settings import task_name
from graphspan.protocol.typed import decode, unknown
from graphspan.wire.address import Address, limit_silence
from graphspan.wire.auth import handshake
from graphspan.wire.auth.certificates import Tls
from graphspan.wire.auth.tls_choice import tls_for_client
from graphspan.wire.framing.frames import Arrays, Message
from graphspan.wire.framing.link import Channel
from graphspan.wire.limits import descriptor_shortage
from graphspan.wire.memory.pool import BufferPool
from graphspan.wire.transports import heartbeat
from graphspan.wire.transports.dial import dial
from graphspan.wire.transports.socket_channel import SocketChannel

_MAX_IDLE_CHANNELS = 32
# The master stops a step at its deadline. The client gives up this much later, if it hears nothing.
GRACE_S = 2.0


class Connector(Protocol):
    """Where a master is. Its `str` names that place in errors."""

    def open_channel(self, timeout_s: float | None) -> Channel:
        """Raises UnavailableError or UnauthenticatedError."""

    def close(self) -> None:
        """Free what the channels shared. Never waits."""


def split_target(target: str) -> tuple[str, str]:
    """The master's part of a target, and the default task that it names, if any."""
    match = re.fullmatch(r"(.+://[^/]+)/job:([\w-]+)(?:/replica:0)?/task:(\d+)/?", target)
    return (match[1], task_name(match[2], int(match[3]))) if match else (target, "")


class ClusterConnector:
    """The master at a target. See `Connector`."""

    def __init__(self, target: str, *, share_memory: bool = False) -> None:
        self._address = Address.from_target(split_target(target)[0])
        self._pool = BufferPool(share=share_memory)
        self._tls: Tls | None = None

    def open_channel(self, timeout_s: float | None) -> Channel:
        deadline = None if timeout_s is None else time.monotonic() + max(timeout_s, 1.0)
        self._tls = self._tls or tls_for_client(self._address)
        sock = dial(
            self._address,
            tls=self._tls,
            prefer_local=self._pool.shares,
            timeout_s=min(max(timeout_s or handshake.TIMEOUT_S, 1.0), handshake.TIMEOUT_S),
            await_input=functools.partial(heartbeat.await_input, heartbeat.BY_CLIENT, deadline),
        )
        return SocketChannel(sock, self._pool)

    def open_task_channel(self, address: Address, timeout_s: float) -> SocketChannel:
        """Raises what `dial` does. No heartbeats tell if it is cut, so TCP has to."""
        sock = dial(address, tls=self._tls, prefer_local=self._pool.shares, timeout_s=timeout_s)
        limit_silence(sock, sock.heartbeat_timeout_s * heartbeat.BY_CLIENT / heartbeat.SLICES)
        return SocketChannel(sock, self._pool)

    def close(self) -> None:
        self._pool.close()

    def __str__(self) -> str:
        return str(self._address)


class Watch(Protocol):
    """Follows one request, to be able to interrupt it. What it raises ends the request."""

    def begin(self, channel: Channel) -> None:
        """The request is about to go out on this channel."""

    def end(self, channel: Channel) -> None:
        """The reply has come, and the channel will serve others."""


class MasterClient:
    """Each request has a channel to itself, so its own thread reads the reply.

    A request that is interrupted, by Ctrl-C or a deadline, closes its channel, and the master then
    cancels that request alone.
    """

    def __init__(self, connector: Connector) -> None:
        self.closed = False
        self._connector = connector
        self._channels: set[Channel] = set()
        self._idle: list[Channel] = []
        self._inherited = False
        _clients.add(self)

    def ask(
        self, request: Request[R], deadline: float | None = None, keep: list[Channel] | None = None
    ) -> R:
        """Return the request's result, or raise OpError. See `call`."""
        reply, arrays = self.call(request.encode(), request.arrays, deadline, keep=keep)
        if not isinstance(answer := decode(reply, arrays), Answer):
            raise unknown(reply)
        return request.result_in(answer)

    def call(
        self,
        message: Message,
        arrays: Arrays = (),
        deadline: float | None = None,
        *,
        keep: list[Channel] | None = None,
        watch: Watch | None = None,
    ) -> tuple[Message, list[Any]]:
        """Return the reply, or raise OpError if none comes. `deadline` is on `time.monotonic`.

        With `keep`, the channel is put there, and is not used again until it is `discard`ed.
        """
        timeout_s = None if deadline is None else deadline - time.monotonic()
        try:
            channel = self._idle.pop()
        except IndexError:
            channel = self._open(timeout_s)
        try:
            if watch is not None:
                watch.begin(channel)
            reply = channel.call(message, arrays, timeout_s)
            if watch is not None:
                watch.end(channel)
        except BaseException as error:
            self.discard(channel)
            if isinstance(error, OSError):
                raise self.explain(error, deadline) from None
            raise
        (self._idle if keep is None else keep).append(channel)
        if self.closed or len(self._idle) > _MAX_IDLE_CHANNELS:
            self._discard_idle()
        return reply

    def check_open(self) -> None:
        """Raise the error for a request that can no longer be made."""
        if self._inherited:
            raise errors.FailedPreconditionError(
                message="this session was opened before the process forked.",
                remedy="open a new one here.",
            )
        if self.closed:
            raise errors.CancelledError(message="the session was closed")

    def _open(self, timeout_s: float | None) -> Channel:
        self.check_open()
        channel = self._connector.open_channel(timeout_s)
        channel.on_notice = _show
        self._channels.add(channel)
        if self.closed:
            self.discard(channel)
        self.check_open()
        return channel

    def open_task_channel(
        self, address: Address, timeout_s: float, keep: list[Channel]
    ) -> SocketChannel:
        """Connect to a task of the cluster. The channel is put in `keep`, to be `discard`ed."""
        assert isinstance(self._connector, ClusterConnector)
        channel = self._connector.open_task_channel(address, timeout_s)
        keep.append(channel)
        self._channels.add(channel)
        self.check_open()
        return channel

    def explain(self, error: OSError, deadline: float | None) -> errors.OpError:
        """The error for a failure of a channel to the master."""
        self.check_open()
        if isinstance(error, TimeoutError) and deadline is not None:
            return errors.DeadlineExceededError(
                message=f"the master ({self._connector}) did not answer within the timeout"
            )
        self._discard_idle()
        lost = f"lost the connection to the master ({self._connector})"
        return descriptor_shortage(lost, error) or errors.UnavailableError(
            message=f"{lost}: {error}. A step that was under way may or may not have finished."
        )

    def discard(self, channel: Channel) -> None:
        """Close a channel that no thread is using."""
        self._channels.discard(channel)
        channel.close()

    def _discard_idle(self) -> None:
        while True:
            try:
                channel = self._idle.pop()
            except IndexError:
                return
            self.discard(channel)

    def close(self) -> None:
        """Make the requests under way raise CancelledError. Never waits."""
        self.closed = True
        for channel in list(self._channels):
            channel.interrupt()
        self._discard_idle()
        self._connector.close()

    def _disown(self) -> None:
        """Let go of the channels without ending them: they are the parent's."""
        self.closed = self._inherited = True
        self._idle.clear()
        for channel in list(self._channels):
            self.discard(channel)


def _show(notice: Message) -> None:
    match decode(notice):
        case Warned(text=text):
            logging.getLogger("graphspan").warning("%s", text)
        case Printed(stream=name, text=text):
            stream = sys.stderr if name == "stderr" else sys.stdout
            # A stream that is closed, or cannot encode the text, must not fail the step.
            with contextlib.suppress(OSError, ValueError):
                print(text, end="", file=stream, flush=True)


_clients: weakref.WeakSet[MasterClient] = weakref.WeakSet()


def _after_fork() -> None:
    for client in list(_clients):
        client._disown()


os.register_at_fork(after_in_child=_after_fork)


def ask_once(target: str, request: Request[R], timeout_s: float | None = None) -> R:
    """Make one request of the master at `target`, and return its result."""
    client = MasterClient(ClusterConnector(target))
    try:
        return client.ask(request, None if timeout_s is None else time.monotonic() + timeout_s)
    finally:
        client.close()

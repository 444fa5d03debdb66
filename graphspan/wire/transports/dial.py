"""Opening an authenticated connection."""

import contextlib
import hmac
import socket
import struct
import time
from typing import Any

from graphspan import errors
from graphspan.wire.address import Address, tune
from graphspan.wire.auth import handshake
from graphspan.wire.auth.token import load_token, token_path
from graphspan.wire.limits import PeerOutOfDescriptors, descriptor_shortage
from graphspan.wire.memory.buffers import CAN_SHARE


class DialledSocket(socket.socket):
    """A socket that has passed the handshake, and remembers how to reach its peer again."""

    address: Address
    token: str
    local_name: bytes
    heartbeat_timeout_s: float


def dial(
    address: Address,
    token: str | None = None,
    *,
    prefer_local: bool = True,
    timeout_s: float = handshake.TIMEOUT_S,
    for_beats: bool = False,
) -> DialledSocket:
    """Connect and shake hands, with this user's token by default. Blocks.

    With `prefer_local`, return a Unix socket if the listener's can be reached. Trying is the only
    sure test for one host: containers can share an address without sharing anything else.

    Raises UnavailableError, UnauthenticatedError, FailedPreconditionError for another version, or
    ResourceExhaustedError if either end is out of descriptors.
    """
    try:
        remote = _open(address, None, token, timeout_s, for_beats)
    except OSError as error:
        raise descriptor_shortage(f"cannot connect to {address}", error) or errors.UnavailableError(
            message=f"cannot reach {address}: {error.strerror or error}.",
            remedy="check the address, and that the cluster is running.",
        ) from None
    with contextlib.ExitStack() as unused:
        unused.enter_context(remote)
        if prefer_local and CAN_SHARE:
            with contextlib.suppress(OSError):
                return _open(address, remote.local_name, remote.token, timeout_s, for_beats)
        unused.pop_all()
    return remote


def _open(
    address: Address, local_name: bytes | None, token: str | None, timeout_s: float, for_beats: bool
) -> DialledSocket:
    def attempt() -> DialledSocket:
        with contextlib.ExitStack() as failed:
            if local_name is None:
                connected = socket.create_connection(address, timeout_s).detach()
                sock = failed.enter_context(DialledSocket(fileno=connected))
                sock.settimeout(timeout_s)
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            else:
                sock = failed.enter_context(DialledSocket(socket.AF_UNIX))
                sock.settimeout(timeout_s)
                sock.connect(handshake.local_address(local_name))
            sock.address = address
            _shake_hands(sock, token, for_beats)
            tune(sock, sock.heartbeat_timeout_s)
            failed.pop_all()
        return sock

    began = time.monotonic()
    try:
        return attempt()
    except ConnectionError:
        if time.monotonic() - began < handshake.TIMEOUT_S:
            raise
    # This process stalled, on the GIL for example, until the listener gave up on it.
    return attempt()


def _shake_hands(sock: DialledSocket, token: str | None, for_beats: bool) -> None:
    magic, version, theirs = _receive(sock, handshake.GREETING)
    if magic != handshake.MAGIC:
        raise ConnectionError("what listens there is not graphspan")
    if version != handshake.VERSION:
        with contextlib.suppress(OSError):  # For the listener's log.
            sock.sendall(handshake.OPENING.pack(handshake.MAGIC, handshake.VERSION))
        raise _other_version(sock.address, version, handshake.release_in(version, theirs))
    sock.token = token = token or load_token()
    ours = handshake.new_nonce()
    proof = handshake.proof(token, b"dialler", theirs, ours)
    sock.sendall(handshake.ANSWER.pack(handshake.MAGIC, handshake.VERSION, ours, proof, for_beats))
    verdict, proof, sock.local_name, sock.heartbeat_timeout_s = _receive(sock, handshake.WELCOME)
    expected = handshake.proof(token, b"listener", theirs, ours)
    if verdict == handshake.REFUSED or not hmac.compare_digest(proof, expected):
        raise errors.UnauthenticatedError(
            message=f"{sock.address} has another token.",
            remedy="get it from the user who started the cluster, and put it in GRAPHSPAN_TOKEN "
            f"or {token_path()}.",
        )
    if verdict == handshake.FULL:
        raise PeerOutOfDescriptors


def _other_version(address: Address, version: int, release: str) -> errors.OpError:
    wanted = f"graphspan=={release}"
    if release == handshake.RELEASE:
        age = "earlier" if version < handshake.VERSION else "later"
        wanted = f"the {age} build of graphspan {release} that the cluster runs"
    return errors.FailedPreconditionError(
        message=f"{address} runs graphspan {release} with protocol version {version}, and this "
        f"process {handshake.RELEASE} with version {handshake.VERSION}.",
        remedy=f"install {wanted} here, or start the cluster again with this graphspan; "
        "`graphspan down` removes a cluster of either version.",
    )


def _receive(sock: socket.socket, layout: struct.Struct) -> tuple[Any, ...]:
    data = b""
    while len(data) < layout.size:
        if not (more := sock.recv(layout.size - len(data))):
            raise ConnectionResetError("the connection was closed during the handshake")
        data += more
    return layout.unpack(data)

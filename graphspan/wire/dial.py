"""Opening an authenticated connection."""

import contextlib
import hmac
import os
import socket
import struct
from typing import Any

from graphspan import errors
from graphspan.wire import handshake
from graphspan.wire.address import Address, tune
from graphspan.wire.buffers import CAN_SHARE
from graphspan.wire.token import load_token, token_path


def dial(
    address: Address,
    token: str | None = None,
    *,
    prefer_local: bool = True,
    timeout_s: float = handshake.TIMEOUT_S,
) -> socket.socket:
    """Connect and shake hands, with this user's token by default. Blocks.

    With `prefer_local`, return a Unix socket if the listener's can be reached. Trying is the only
    sure test for one host: containers can share an address without sharing anything else.

    Raises UnavailableError, UnauthenticatedError, or FailedPreconditionError for another version.
    """
    with contextlib.ExitStack() as unused:
        try:
            remote = unused.enter_context(socket.create_connection(address, timeout_s))
            tune(remote)
            local_name = _shake_hands(remote, address, token)
        except OSError as error:
            raise errors.UnavailableError(
                message=f"cannot reach {address}: {error.strerror or error}. "
                "Check the address, and that the cluster is running."
            ) from None
        if prefer_local and CAN_SHARE:
            with contextlib.ExitStack() as failed, contextlib.suppress(OSError):
                local = failed.enter_context(socket.socket(socket.AF_UNIX))
                local.settimeout(timeout_s)
                local.connect(handshake.local_address(local_name))
                _shake_hands(local, address, token)
                failed.pop_all()
                return local
        unused.pop_all()
        return remote


def _shake_hands(sock: socket.socket, address: Address, token: str | None) -> bytes:
    magic, version, theirs = _receive(sock, handshake.GREETING)
    if magic != handshake.MAGIC:
        raise ConnectionError("what listens there is not graphspan")
    if version != handshake.VERSION:
        raise errors.FailedPreconditionError(
            message=f"{address} speaks protocol version {version}, and this process version "
            f"{handshake.VERSION}; install the same graphspan on both"
        )
    token = token or load_token()
    ours = os.urandom(handshake.NONCE_BYTES)
    our_proof = handshake.proof(token, b"dialler", theirs, ours)
    sock.sendall(handshake.ANSWER.pack(handshake.MAGIC, handshake.VERSION, ours, our_proof))
    accepted, their_proof, local_name = _receive(sock, handshake.WELCOME)
    expected = handshake.proof(token, b"listener", theirs, ours)
    if not accepted or not hmac.compare_digest(their_proof, expected):
        raise errors.UnauthenticatedError(
            message=f"{address} has another token. Get it from the user who started the cluster, "
            f"and put it in GRAPHSPAN_TOKEN or {token_path()}."
        )
    return bytes(local_name)


def _receive(sock: socket.socket, layout: struct.Struct) -> tuple[Any, ...]:
    data = b""
    while len(data) < layout.size:
        if not (more := sock.recv(layout.size - len(data))):
            raise ConnectionResetError("the connection was closed during the handshake")
        data += more
    return layout.unpack(data)

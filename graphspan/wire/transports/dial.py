"""Opening an authenticated connection."""

import contextlib
import functools
import hmac
import select
import socket
import struct
import time
from collections.abc import Callable
from typing import Any, TypeVar

from graphspan import errors
from graphspan.wire.address import Address, tune
from graphspan.wire.auth import handshake
from graphspan.wire.auth.certificates import Tls, context_for
from graphspan.wire.auth.tls_choice import VARIABLES, blaming
from graphspan.wire.auth.tls_socket import TlsError, TlsSocket
from graphspan.wire.auth.token import load_token, token_path
from graphspan.wire.limits import PeerOutOfDescriptors, descriptor_shortage
from graphspan.wire.memory.buffers import CAN_SHARE

_T = TypeVar("_T")


class DialledSocket(socket.socket):
    """A socket that has passed the handshake, and remembers how to reach its peer again."""

    address: Address
    token: str
    tls: Tls | None
    local_name: bytes
    heartbeat_timeout_s: float
    nonces: tuple[bytes, bytes]


class _DialledTlsSocket(TlsSocket, DialledSocket):
    pass


def dial(
    address: Address,
    token: str | None = None,
    *,
    tls: Tls | None = None,
    prefer_local: bool = True,
    timeout_s: float = handshake.TIMEOUT_S,
    for_beats: bool = False,
    await_input: Callable[[DialledSocket], None] | None = None,
) -> DialledSocket:
    """Connect and shake hands, with this user's token by default. Blocks.

    With `prefer_local`, return a Unix socket if the listener's can be reached. Trying is the only
    sure test for one host: containers can share an address without sharing anything else.

    With `tls`, the listener's own process has to answer too, and it may be busy. `await_input` then
    takes the place of the timeout: it returns once the socket is readable, or raises OSError.

    Raises UnavailableError, UnauthenticatedError, FailedPreconditionError for another version, or
    ResourceExhaustedError if either end is out of descriptors.
    """
    try:
        with contextlib.ExitStack() as unused:
            if tls is not None:
                unused.enter_context(blaming("this process", tls))
            remote = unused.enter_context(_open(address, None, token, tls, timeout_s, for_beats))
            if prefer_local and CAN_SHARE:
                name = remote.local_name
                with contextlib.suppress(OSError):
                    return _open(address, name, remote.token, tls, timeout_s, for_beats)
            if isinstance(remote, _DialledTlsSocket) and not for_beats:
                _meet_parent(remote, await_input or functools.partial(_await, timeout_s))
                remote.settimeout(timeout_s)
            unused.pop_all()
            return remote
    except TlsError as error:
        assert tls is not None
        raise errors.UnauthenticatedError(
            message=f"no TLS connection to {address}: {error}.",
            remedy="give each side a current certificate from a CA that the other trusts; that "
            f"side's must list {address.host}. This side has the certificate {tls.cert} and the CA "
            f"{tls.ca}, from {tls.source}.",
        ) from None
    except OSError as error:
        raise descriptor_shortage(f"cannot connect to {address}", error) or errors.UnavailableError(
            message=f"cannot reach {address}: {error.strerror or error}.",
            remedy="check the address, and that the cluster is running.",
        ) from None


def _open(
    address: Address,
    local_name: bytes | None,
    token: str | None,
    tls: Tls | None,
    timeout_s: float,
    for_beats: bool,
) -> DialledSocket:
    def attempt() -> DialledSocket:
        with contextlib.ExitStack() as failed:
            if local_name is None:
                connected = socket.create_connection(address, timeout_s).detach()
                kind = DialledSocket if tls is None else _DialledTlsSocket
                sock = failed.enter_context(kind(fileno=connected))
                sock.settimeout(timeout_s)
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            else:
                sock = failed.enter_context(DialledSocket(socket.AF_UNIX))
                sock.settimeout(timeout_s)
                sock.connect(handshake.local_address(local_name))
            sock.address, sock.tls = address, tls
            if isinstance(sock, _DialledTlsSocket):
                _start_tls(sock)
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


def _start_tls(sock: _DialledTlsSocket) -> None:
    assert sock.tls is not None
    sock.begin(context_for(sock.tls, server=False), sock.address.host)
    in_the_clear = functools.partial(socket.socket.recv, sock)
    if in_the_clear(1, socket.MSG_PEEK) == handshake.MAGIC[:1]:
        magic, version, nonce = _receive(in_the_clear, handshake.GREETING)
        _check_greeting(sock, magic, version, nonce)
        if not handshake.is_tls_only(nonce):
            raise errors.UnauthenticatedError(
                message=f"{sock.address} does not use TLS, but {sock.tls.source} asks this process "
                "to, so it will not talk in plain text.",
                remedy="start the cluster with the tls setting, or take that away here.",
            )
    sock.shake_hands()


def _shake_hands(sock: DialledSocket, token: str | None, for_beats: bool) -> None:
    magic, version, theirs = _receive(sock.recv, handshake.GREETING)
    if magic == handshake.MAGIC and (version != handshake.VERSION or handshake.is_tls_only(theirs)):
        with contextlib.suppress(OSError):  # For the listener's log.
            sock.sendall(handshake.OPENING.pack(handshake.MAGIC, handshake.VERSION))
    _check_greeting(sock, magic, version, theirs)
    if handshake.is_tls_only(theirs):
        raise errors.UnauthenticatedError(
            message=f"{sock.address} takes only TLS, and this process has no certificate.",
            remedy=f"set {', '.join(VARIABLES)} to the files of a certificate that the cluster's "
            "CA has signed, of its key, and of that CA.",
        )
    sock.token = token = token or load_token()
    ours = handshake.new_nonce()
    sock.nonces = theirs, ours
    proof = handshake.proof(token, b"dialler", theirs, ours)
    sock.sendall(handshake.ANSWER.pack(handshake.MAGIC, handshake.VERSION, ours, proof, for_beats))
    welcome = _receive(sock.recv, handshake.WELCOME)
    verdict, proof, sock.local_name, sock.heartbeat_timeout_s = welcome
    expected = handshake.proof(token, b"listener", theirs, ours)
    if verdict == handshake.REFUSED or not hmac.compare_digest(proof, expected):
        raise errors.UnauthenticatedError(
            message=f"{sock.address} has another token.",
            remedy="get it from the user who started the cluster, and put it in GRAPHSPAN_TOKEN "
            f"or {token_path()}.",
        )
    if verdict == handshake.FULL:
        raise PeerOutOfDescriptors


def _meet_parent(sock: _DialledTlsSocket, await_input: Callable[[DialledSocket], None]) -> None:
    """The second TLS session: see `handshake`."""

    def patiently(action: Callable[..., _T], *arguments: Any) -> _T:
        while True:
            try:
                return action(*arguments)
            except BlockingIOError:
                await_input(sock)

    assert sock.tls is not None
    sock.setblocking(False)
    sock.begin(context_for(sock.tls, server=False), sock.address.host)
    patiently(sock.shake_hands)
    ours, expected = handshake.second_proofs(sock.token, *sock.nonces)
    sock.sendall(ours)
    [proof] = _receive(functools.partial(patiently, sock.recv), handshake.SECOND_PROOF)
    if not hmac.compare_digest(proof, expected):
        raise TlsError("a process without the token has taken over the connection")


def _await(timeout_s: float, sock: socket.socket) -> None:
    readable = select.poll()
    readable.register(sock, select.POLLIN)
    if not readable.poll(1000 * timeout_s):
        raise TimeoutError("timed out")


def _check_greeting(sock: DialledSocket, magic: bytes, version: int, nonce: bytes) -> None:
    if magic != handshake.MAGIC:
        raise ConnectionError("what listens there is not graphspan")
    if version != handshake.VERSION:
        raise _other_version(sock.address, version, handshake.release_in(version, nonce))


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


def _receive(recv: Callable[[int], bytes], layout: struct.Struct) -> tuple[Any, ...]:
    data = b""
    while len(data) < layout.size:
        if not (more := recv(layout.size - len(data))):
            raise ConnectionResetError("the connection was closed during the handshake")
        data += more
    return layout.unpack(data)

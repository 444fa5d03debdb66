"""Each side of a TLS port verifies the other, names what is wrong, and shows nothing on the way."""

import contextlib
import functools
import socket
import ssl
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from cryptography.hazmat.primitives import serialization
from numpy.testing import assert_array_equal
from support.certificates import Authority, Forwarder, key_lines, through
from support.clusters import wait_until

from graphspan import errors
from graphspan.wire.auth import handshake
from graphspan.wire.auth.certificates import CertificateError, check_own
from graphspan.wire.auth.tls_socket import TlsSocket
from graphspan.wire.transports import heartbeat
from graphspan.wire.transports.dial import dial


@pytest.fixture
def issue(authority, tmp_path):
    """Makes a certificate of a kind. Each trusts `authority`."""
    return lambda kind="good": {
        "none": lambda: None,
        "good": authority.issue,
        "expired": lambda: authority.issue(days=(-2, -1)),
        "early": lambda: authority.issue(days=(1, 2)),
        "unknown": lambda: Authority(tmp_path / "other").issue(ca=authority.path),
        "mismatched": lambda: authority.issue("elsewhere.test"),
    }[kind]()


@pytest.fixture
def forwarder(monkeypatch):
    with contextlib.closing(Forwarder()) as made:
        monkeypatch.setattr(socket, "create_connection", through(made.port))
        yield made


def connect(bench, address, tls, **options):
    return dial(address, bench.token, tls=tls, prefer_local=False, **options)


@pytest.mark.parametrize(
    ("listener", "dialler", "told", "logged"),
    [
        ("expired", "good", "its certificate has expired", "this side's certificate has expired"),
        ("early", "good", "its certificate is not valid yet", "not valid yet"),
        ("unknown", "good", "its certificate is .* unknown CA", "unknown CA"),
        ("mismatched", "good", "mismatched: it is not issued for 127.0.0.1", "mismatched"),
        ("good", "expired", "this side's certificate has expired", "its certificate has expired"),
        ("good", "unknown", "this side's certificate is .* unknown CA", "unknown CA"),
        ("good", "none", "takes only TLS", "plain text"),
        ("none", "good", "does not use TLS", "it speaks TLS"),
    ],
)
def test_both_sides_name_the_cause(bench, issue, caplog, listener, dialler, told, logged):
    address = bench.listen(issue(listener))
    with pytest.raises(errors.UnauthenticatedError, match=told):
        dial(address, bench.token, tls=issue(dialler))  # Not even by the Unix socket.
    wait_until(lambda: caplog.records)
    [line] = caplog.messages
    assert "from 127.0.0.1" in line and logged in line
    assert bench.accepted.empty()


def test_a_certificate_is_no_token_and_a_client_needs_no_name(bench, issue):
    address = bench.listen(issue())
    with pytest.raises(errors.UnauthenticatedError, match="another token"):
        dial(address, "wrong", tls=issue())
    with connect(bench, address, issue("mismatched")), bench.accepted.get(timeout=30) as far:
        assert isinstance(far, TlsSocket)


def test_a_client_without_a_certificate_is_not_greeted(bench, issue, caplog):
    tls = issue()
    context = ssl.create_default_context(cafile=tls.ca)
    plain = socket.create_connection(bench.listen(tls), 30)
    # It is an ordinary TLS port, unless the caller is so slow that it is told so in the clear.
    with (
        pytest.raises(ssl.SSLError, match=r"CERTIFICATE_REQUIRED|WRONG_VERSION"),
        context.wrap_socket(plain, server_hostname="127.0.0.1") as sock,
    ):
        sock.recv(1000)
    wait_until(lambda: caplog.records)
    assert bench.accepted.empty()


def test_a_client_that_stalls_before_its_hello_gets_in(bench, issue, monkeypatch):
    begin = TlsSocket.begin

    def once_told(sock, context, host=None):
        if host is not None and sock.getblocking():
            assert socket.socket.recv(sock, 1, socket.MSG_PEEK) == handshake.MAGIC[:1]
        begin(sock, context, host)

    monkeypatch.setattr(TlsSocket, "begin", once_told)
    with connect(bench, bench.listen(issue()), issue()), bench.accepted.get(timeout=30) as far:
        assert isinstance(far, TlsSocket)


def test_a_busy_listener_is_awaited_for_as_long_as_it_beats(bench, issue, monkeypatch):
    tls, waited, free = issue(), [], threading.Event()
    address, wait = bench.listen(tls, heartbeat_timeout_s=1), heartbeat.Pulse.wait

    def counted(*arguments):
        waited.append(None)
        if len(waited) > heartbeat.SLICES:
            free.set()
        return wait(*arguments)

    monkeypatch.setattr(heartbeat.Pulse, "wait", counted)
    bench.loop.call_soon(free.wait, 60)
    patient = functools.partial(heartbeat.await_input, heartbeat.OF_PEER, None)
    with connect(bench, address, tls, await_input=patient), bench.accepted.get(timeout=30):
        assert free.is_set()
    free.clear()
    bench.loop.call_soon(free.wait, 60)
    try:
        with pytest.raises(errors.UnavailableError, match="timed out"):
            connect(bench, address, tls, timeout_s=0.3)
    finally:
        free.set()


@pytest.mark.parametrize("side", [0, 1])
def test_the_second_session_needs_the_token_too(bench, issue, monkeypatch, caplog, side):
    proofs, tls = handshake.second_proofs, issue()

    def one_is_wrong(*arguments):
        made = list(proofs(*arguments))
        if (threading.get_ident() == bench.loop.thread_id) == side:
            made[side] = bytes(32)
        return made

    monkeypatch.setattr(handshake, "second_proofs", one_is_wrong)
    with pytest.raises(errors.OpError) as caught:
        connect(bench, bench.listen(tls), tls)
    assert "without the token" in (str(caught.value) if side else caplog.text)
    if side:
        bench.accepted.get(timeout=30).close()
    assert bench.accepted.empty()


def test_renewed_files_are_used_and_half_renewed_ones_are_not(bench, issue):
    tls, client = issue("expired"), issue()
    address = bench.listen(tls)
    with pytest.raises(errors.UnauthenticatedError, match="expired"):
        connect(bench, address, client)
    bench.authority.issue(over=tls)
    for _ in range(2):
        with connect(bench, address, client), bench.accepted.get(timeout=30):
            Path(tls.key).write_text("")


@pytest.mark.parametrize("kind", ["tcp", "tls"])
def test_only_a_plain_link_shows_its_messages_and_its_pages(bench, forwarder, kind):
    near, _ = bench.links(kind)
    near.ask_first()
    bench.serve(near)
    small, large = np.arange(4.0) + 0.1, bench.pool.empty((1 << 19,), np.dtype("f8"), shared=True)
    large[:] = np.arange(large.size) + 0.7
    near.send(("a node's name",), [small, large])
    message, arrays = bench.next()
    assert message == ("a node's name",)
    assert_array_equal(arrays[1], large)
    secrets = b"a node's name", small.tobytes(), large[9000:9004].tobytes()
    assert [forwarder.has_seen(own) for own in secrets] == [kind == "tcp"] * 3


def test_a_byte_that_is_changed_on_the_way_ends_the_link(bench, forwarder):
    near, far = bench.links("tls")
    forwarder.change = lambda data: data[:-1] + bytes([data[-1] ^ 1])
    near.send((1,), [np.arange(9)])
    assert bench.next() == "closed"
    assert "changed on the way" in far.failure


def test_both_ends_may_send_much_at_once_through_small_buffers(bench):
    socks = bench.sockets("tls")
    for sock in socks:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 20_000)
    links = [bench.serve(bench.connection(sock)) for sock in socks]
    sizes = np.random.default_rng(0).integers(0, 40_000, 60).tolist()

    def send(link):
        for size in sizes:
            link.send((size,), [np.arange(size), np.arange(size % 7)])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(send, links * 2))
    for _ in sizes * 4:
        (size,), (first, second) = bench.next()
        assert_array_equal(first, np.arange(size))
        assert_array_equal(second, np.arange(size % 7))


def _locked(tls):
    key = serialization.load_pem_private_key(Path(tls.key).read_bytes(), None)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    path = Path(f"{tls.key}.locked")
    path.write_bytes(key.private_bytes(*form, serialization.BestAvailableEncryption(b"word")))
    return str(path)


@pytest.mark.parametrize(
    ("kind", "change", "words"),
    [
        ("expired", lambda own, other: {}, "has expired"),
        ("unknown", lambda own, other: {}, "unknown CA"),
        ("mismatched", lambda own, other: {}, "not issued for 127.0.0.1"),
        ("good", lambda own, other: {"key": other.key}, "does not belong to the certificate"),
        ("good", lambda own, other: {"key": own.cert}, "holds no private key"),
        ("good", lambda own, other: {"cert": own.key}, "certificate .* holds no certificate"),
        ("good", lambda own, other: {"ca": own.key}, "CA .* holds no certificate"),
        ("good", lambda own, other: {"ca": own.ca + "x"}, "cannot read the CA .* No such file"),
        ("good", lambda own, other: {"key": _locked(own)}, "has a password"),
    ],
)
def test_a_process_finds_the_faults_of_its_own_files(issue, kind, change, words):
    tls, other = issue(kind), issue()
    check_own(other, "127.0.0.1")
    with pytest.raises(CertificateError, match=words) as caught:
        check_own(tls._replace(**change(tls, other)), "127.0.0.1")
    assert not any(line in str(caught.value) for line in key_lines(tls))


def test_a_client_of_an_earlier_version_can_read_this_one_at_a_tls_port(bench, issue):
    """Those up to protocol version 8 wait in silence for these 43 bytes, and compare versions."""
    with socket.create_connection(bench.listen(issue()), 30) as sock:
        magic, version, _ = struct.unpack("<9sH32s", sock.recv(43, socket.MSG_WAITALL))
    assert (magic, version) == (b"graphspan", handshake.VERSION)

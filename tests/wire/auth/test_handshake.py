"""Only a holder of the token gets in."""

import logging
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.clusters import wait_until

from graphspan import errors
from graphspan.wire.address import Address
from graphspan.wire.auth import handshake
from graphspan.wire.auth.token import load_or_create_token, load_token, token_path
from graphspan.wire.transports.dial import dial


def test_wrong_token_is_refused(bench):
    with pytest.raises(errors.UnauthenticatedError):
        dial(bench.address, "another token")
    assert bench.accepted.empty()


@pytest.mark.parametrize("opening", [b"", b"graph", b"GET / HTTP/1.1\r\n"])
def test_a_caller_that_is_silent_or_foreign_is_dropped(request, monkeypatch, opening):
    monkeypatch.setattr(handshake, "TIMEOUT_S", 0.3)
    bench = request.getfixturevalue("bench")
    with socket.create_connection(bench.address, 30) as sock:
        sock.sendall(opening)
        assert len(sock.recv(1000)) == handshake.GREETING.size
        assert sock.recv(1000) == b""
    assert bench.accepted.empty()


@pytest.mark.parametrize(
    ("opening", "cause"),
    [
        (handshake.ANSWER.pack(handshake.MAGIC, handshake.VERSION, b"", b"", 0), "another token"),
        (handshake.OPENING.pack(handshake.MAGIC, 999), "protocol version 999"),
        (b"GET / HTTP/1.1\r\n", "does not speak graphspan's protocol"),
        (b"", "an earlier version"),
    ],
)
def test_each_refusal_is_logged_once_by_the_listeners_own_process(bench, caplog, opening, cause):
    with socket.create_connection(bench.address, 30) as sock:
        sock.recv(1000)
        sock.sendall(opening)
    wait_until(lambda: caplog.records)
    for sock in bench.sockets("unix"):
        sock.close()
    [(name, level, line)] = caplog.record_tuples
    assert (name, level) == ("graphspan.wire", logging.WARNING)
    assert "127.0.0.1" in line and cause in line and bench.token not in line


def dial_impostor(greeting, token):
    """Dial a server that greets so and admits anyone. Return the error and what it was sent."""
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(1) as pool:
        dialling = pool.submit(dial, Address(*server.getsockname()), token)
        with server.accept()[0] as sock:
            sock.sendall(greeting)
            if heard := sock.recv(1000):
                sock.sendall(handshake.WELCOME.pack(True, b"a guess", b"", 10))
            return dialling.exception(), heard


def test_a_listener_without_the_token_neither_learns_it_nor_is_believed():
    greeting = handshake.GREETING.pack(handshake.MAGIC, handshake.VERSION, b"nonce")
    error, heard = dial_impostor(greeting, "the secret")
    assert isinstance(error, errors.UnauthenticatedError)
    assert len(heard) == handshake.ANSWER.size
    assert b"the secret" not in heard


@pytest.mark.parametrize(
    ("version", "nonce", "release"),
    [(999, b"7.1.0rc2", "7.1.0rc2"), (4, b"9.9 by chance", "0.1.0")],
)
def test_another_protocol_version_is_named_with_the_release_to_install(
    version, nonce, release, monkeypatch
):
    monkeypatch.setattr(handshake, "RELEASE", "3.0")
    error, _ = dial_impostor(handshake.GREETING.pack(handshake.MAGIC, version, nonce), "token")
    assert isinstance(error, errors.FailedPreconditionError)
    assert f"version {version}," in str(error)
    assert f"install graphspan=={release} " in error.remedy
    assert f"version {handshake.VERSION}." in str(error)
    assert "graphspan down" in error.remedy


def test_token_file_is_made_once_and_must_be_private(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("GRAPHSPAN_TOKEN", raising=False)
    token = load_or_create_token()
    assert token == load_or_create_token() == load_token()
    assert token_path().stat().st_mode & 0o777 == 0o600
    token_path().chmod(0o644)
    with pytest.raises(errors.UnauthenticatedError, match="other users") as caught:
        load_token()
    assert "chmod 600" in caught.value.remedy
    monkeypatch.setenv("GRAPHSPAN_TOKEN", "from the environment")
    assert load_token() == "from the environment"

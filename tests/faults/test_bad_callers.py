"""Callers without the token, or without the protocol, on the ports of a test's own cluster."""

import contextlib
import os
import select
import socket
from pathlib import Path

import msgpack
import psutil
import pytest
from support.clusters import WORKER1, wait_until
from support.faults import HEARTBEAT_TIMEOUT_S, pid_of, status

import graphspan as gs
from graphspan.protocol import messages
from graphspan.wire.address import Address
from graphspan.wire.auth import handshake
from graphspan.wire.auth.token import load_token
from graphspan.wire.framing import frames
from graphspan.wire.transports.dial import dial
from graphspan.wire.transports.watchdog import MAX_STRANGERS


@pytest.fixture
def ports(breakable):
    return [
        Address.from_target(breakable.target),
        status(breakable.target)[1][WORKER1][0],
    ]


def frame(message, tensors=()):
    body = msgpack.packb((message, tensors))
    return frames.PREFIX.pack(frames.MESSAGE, len(body)) + body


def is_dropped(sock):
    watcher = select.poll()
    watcher.register(sock, select.POLLRDHUP)
    return bool(watcher.poll(0))


def test_a_wrong_token_or_none_is_refused_on_every_port(ports, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("GRAPHSPAN_TOKEN", raising=False)
    for address in ports:
        for token, words in (("wrong", "another token"), (None, "no token")):
            for for_beats in (False, True):
                with pytest.raises(gs.errors.UnauthenticatedError, match=words):
                    dial(address, token, for_beats=for_beats)


def test_a_request_behind_a_wrong_proof_is_not_served(breakable, ports):
    kept = gs.Variable(5)
    answer = handshake.ANSWER.pack(handshake.MAGIC, handshake.VERSION, b"", b"wrong", False)
    with gs.Session(breakable.target) as session, socket.create_connection(ports[0]) as sock:
        session.run(kept.initializer)
        sock.sendall(answer + frame(messages.Reset([""]).encode()))
        wait_until(lambda: is_dropped(sock))
        assert session.run(kept) == 5


def test_the_token_is_in_no_log_and_on_no_command_line(breakable):
    token = load_token().encode()
    processes = [psutil.Process(pid_of(breakable, name)) for name in ("master", WORKER1)]
    for process in [*processes, *processes[0].children(), *processes[1].children()]:
        assert token not in " ".join(process.cmdline()).encode()
    folder = Path(os.readlink(f"/proc/{processes[0].pid}/fd/2")).parent
    logs = [path for path in folder.rglob("*") if path.is_file()]
    assert logs
    assert [path for path in logs if token in path.read_bytes()] == []


def test_nonsense_drops_its_connection_while_others_go_on(breakable, ports):
    x = gs.placeholder(gs.int32, [])
    with gs.device(WORKER1):
        y = x + 1
    byte, long = frames.CODES[gs.uint8.numpy], frames.PREFIX.pack(frames.MESSAGE, 60 << 20)
    garbage = [
        bytes(range(255, 0, -1)),
        frames.PREFIX.pack(frames.MESSAGE, 2**32 - 1),
        frame((999,)),
        frame((messages.RUN, 1, None), [(byte, (9,), b"too few")]),
        frame((messages.RUN, 1, None), [(byte, (1 << 50,), None)]),
    ]
    cut_off = [b"\0", frame(messages.Clock().encode())[:-1], *[long + bytes(100)] * 8]
    cut_off.append(frame((messages.RUN, 1, None), [(byte, (1 << 30,), None)]))
    processes = [psutil.Process(pid_of(breakable, name)) for name in ("master", WORKER1)]
    with gs.Session(breakable.target) as session, contextlib.ExitStack() as stack:
        assert session.run(y, {x: 1}) == 2
        before = [process.memory_info().rss for process in processes]

        def send(opening, authenticated):
            connect = dial if authenticated else socket.create_connection
            socks = [stack.enter_context(connect(address)) for address in ports]
            for sock in socks:
                sock.sendall(opening)
            return socks

        def wait_until_dropped(socks, within_s):
            def dropped():
                assert session.run(y, {x: 1}) == 2
                for process, rss in zip(processes, before, strict=True):
                    assert process.memory_info().rss < rss + (32 << 20)
                return all(map(is_dropped, socks))

            wait_until(dropped, within_s)

        silent = [*send(b"", False), *send(handshake.MAGIC, False)]
        stalled = [sock for opening in cut_off for sock in send(opening, True)]
        for opening in garbage:
            wait_until_dropped([*send(opening, False), *send(opening, True)], 2)
        wait_until_dropped(silent, handshake.TIMEOUT_S + 2)
        wait_until_dropped(stalled, 3 * HEARTBEAT_TIMEOUT_S)


def test_a_crowd_of_silent_callers_keeps_nobody_out(breakable, ports):
    with contextlib.ExitStack() as stack:
        crowd = [
            stack.enter_context(socket.create_connection(ports[0]))
            for _ in range(MAX_STRANGERS + 50)
        ]
        with gs.Session(breakable.target) as session:
            assert session.run(gs.constant(1) + 1) == 2
        assert all(map(is_dropped, crowd[:50]))

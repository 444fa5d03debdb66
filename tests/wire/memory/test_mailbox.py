"""The short cut through shared memory changes nothing about a connection's stream."""

import contextlib
import os
import random
import resource
import select
import socket
import threading

import numpy as np
import pytest

from graphspan.wire.framing.frames import MESSAGE, PREFIX, ProtocolError
from graphspan.wire.framing.link import ignore
from graphspan.wire.framing.reader import Reader
from graphspan.wire.framing.writer import Writer
from graphspan.wire.memory import mailbox
from graphspan.wire.memory.buffers import Segment
from graphspan.wire.memory.pool import BufferPool

pytestmark = pytest.mark.skipif(not mailbox.SUPPORTED, reason="this processor reorders stores")


class Pipe:
    """A writer and a reader on one thread, so a test decides every interleaving."""

    note_progress = staticmethod(ignore)

    def __init__(self):
        self.near, self.far = socket.socketpair()
        self.near.setblocking(False)
        self.far.setblocking(False)
        pool = BufferPool(share=True)
        self.writer = Writer(self.near, pool, ignore)
        self.reader = Reader(self.far, Writer(self.far, pool, ignore), self, pool)
        self.got = []

    def on_message(self, message, arrays):
        self.got.append((message[0], sum(array.size for array in arrays)))

    def send(self, label, size=0, now=True):
        self.writer.write((label,), [np.ones(size, "u1")], False, now)

    def socket_has_input(self):
        return bool(select.select([self.far], [], [], 0)[0])

    def drain(self):
        while True:
            done = self.writer.flush()
            try:
                self.reader.read()
            except BlockingIOError:
                if done:
                    got, self.got = self.got, []
                    return got

    def warm_up(self):
        for _ in range(40):
            self.send(None)
        assert len(self.drain()) == 40


@pytest.fixture
def cold():
    pipe = Pipe()
    with pipe.near, pipe.far:
        yield pipe


@pytest.fixture
def pipe(cold):
    cold.warm_up()
    cold.reader.open_mailbox()
    return cold


def test_only_a_reader_that_polls_gets_mail(pipe):
    for label in range(3):
        pipe.send(label, 4)
        assert not pipe.socket_has_input()
        assert pipe.drain() == [(label, 4)]
    assert not pipe.reader.shut_mailbox()
    pipe.send("asleep")
    assert pipe.socket_has_input()


def test_it_holds_no_descriptor(cold):
    before = len(os.listdir("/proc/self/fd"))
    cold.warm_up()
    assert cold.reader.mailbox is not None
    assert len(os.listdir("/proc/self/fd")) <= before


def test_shutting_finds_the_mail_that_came_just_before(pipe):
    pipe.send("late")
    assert pipe.reader.shut_mailbox()
    assert pipe.drain() == [("late", 0)]


def test_a_reader_that_shuts_during_the_post_is_woken(pipe, monkeypatch):
    post = mailbox.Mailbox.post

    def shut_and_post(*args):
        assert not pipe.reader.shut_mailbox()
        return post(*args)

    monkeypatch.setattr(mailbox.Mailbox, "post", shut_and_post)
    pipe.send("late")
    assert pipe.socket_has_input()
    assert pipe.drain() == [("late", 0)]


def test_mail_that_comes_during_a_read_of_the_socket_is_not_overtaken(pipe):
    class Slow:
        def recvmsg_into(self, *args):
            pipe.reader._socket = pipe.far
            pipe.send("mail")
            pipe.send("socket", 100_000)
            return pipe.far.recvmsg_into(*args)

    pipe.reader._socket = Slow()
    pipe.reader.read()
    counts = pipe.reader.mailbox.counts
    assert counts[mailbox.POSTED] <= counts[mailbox.TAKEN], "a poller would never sleep"
    assert pipe.drain() == [("mail", 0), ("socket", 100_000)]


@pytest.mark.parametrize("seed", range(10))
def test_any_interleaving_keeps_the_order(pipe, seed):
    rng, small, large = random.Random(seed), [], []
    for label in range(1000):
        match rng.randrange(12):
            case 0 | 1 | 2:
                size = rng.choice([0, 4, 4, 4, 4, 4, mailbox.CAPACITY - 20, 30_000, 300_000])
                pipe.send(label, size, now=rng.random() < 0.8)
                (large if size == 300_000 else small).append((label, size))
            case 3:
                pipe.reader.shut_mailbox()
            case 4 | 5:
                pipe.reader.open_mailbox()
            case 6 | 7:
                pipe.writer.flush()
            case _:
                with contextlib.suppress(BlockingIOError):
                    pipe.reader.read()
    got = pipe.drain()
    assert [entry for entry in got if entry[1] < 300_000] == small
    assert [entry for entry in got if entry[1] == 300_000] == large
    assert pipe.reader.mailbox.counts[mailbox.POSTED] > 0


def test_part_of_a_frame_is_refused(pipe):
    box, part = pipe.reader.mailbox, PREFIX.pack(MESSAGE, 100)
    box.post(part, box.counts[mailbox.TAKEN] + len(part))
    with pytest.raises(ProtocolError, match="part of a message"):
        pipe.reader.read()


def test_without_shared_memory_the_socket_does(cold, monkeypatch):
    def full(*args):
        raise OSError("no space left")

    monkeypatch.setattr(Segment, "create", full)
    cold.warm_up()
    assert cold.reader.mailbox is None


def test_a_reader_with_no_descriptor_to_spare_goes_on_without(cold):
    for label in range(40):
        cold.send(label)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        got = cold.drain()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert (len(got), cold.reader.mailbox) == (40, None)


def test_a_loop_loses_no_message_as_it_falls_asleep(bench):
    near, far = bench.links("unix")
    answered = threading.Semaphore(0)
    far.on_message = far.send
    near.on_message = lambda message, arrays: answered.release()
    for index in range(600):
        bench.loop._spinner.waits_to_skip = 0
        near.send((index,))
        assert answered.acquire(timeout=30)
        threading.Event().wait(index % 60 * 1e-5)  # Either side of the time for which it polls.
    assert near._reader.mailbox is not None

"""The promises of `Link`, on every transport."""

import itertools
import os
import socket
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.clusters import wait_until

from graphspan.wire.framing import frames
from graphspan.wire.framing.writer import Writer
from graphspan.wire.memory.buffers import Segment, shareable_segment
from graphspan.wire.transports.connection import Connection

every_transport = pytest.mark.parametrize("kind", ["memory", "tcp", "tls", "unix"])


@every_transport
def test_small_messages_arrive_in_order(bench, kind):
    near, _ = bench.links(kind)
    bench.on_loop(lambda: [near.send((n,), [np.int32(n)], more=n % 3 > 0) for n in range(3000)])
    for n in range(3000):
        message, [array] = bench.next()
        assert (message, array) == ((n,), n)


@every_transport
def test_messages_of_every_size_from_several_threads_stay_whole(bench, kind):
    near, _ = bench.links(kind)
    sizes = [0, 1, 4096, 4097, 70_000, 700_000]

    def send(seed):
        for size in sizes:
            near.send((seed, size, "x" * size), [np.arange(size) + seed, np.full(3, seed)])

    threads = [threading.Thread(target=send, args=(seed,)) for seed in range(4)]
    for thread in threads:
        thread.start()
    seen = set()
    for _ in range(len(threads) * len(sizes)):
        (seed, size, text), (large, small) = bench.next()
        assert text == "x" * size
        assert_array_equal(large, np.arange(size) + seed)
        assert_array_equal(small, [seed] * 3)
        seen.add((seed, size))
    assert len(seen) == len(threads) * len(sizes)


@every_transport
def test_a_link_counts_what_it_sends_and_knows_its_peer(bench, kind):
    near, far = bench.links(kind)
    near.send((), [np.zeros(1000, "u1"), np.zeros(3_000_000, "u1")])
    bench.next()
    assert 3_001_000 <= near.sent_bytes < 3_001_100
    assert far.sent_bytes == 0
    assert near.peer_host == far.peer_host == ("localhost" if near.origin is None else "127.0.0.1")


@every_transport
def test_closing_one_end_closes_the_other(bench, kind):
    near, _ = bench.links(kind)
    bench.on_loop(near.close)
    assert bench.next() == "closed"
    near.send((1,))
    bench.on_loop(near.close)
    assert bench.received.empty()


@pytest.mark.parametrize("kind", ["tcp", "tls"])
def test_a_small_message_does_not_wait_behind_a_large_tensor(bench, kind):
    near, _ = bench.links(kind)
    bench.on_loop(lambda: (near.send(("data",), [np.zeros(64 << 20, "u1")]), near.send(("abort",))))
    assert [bench.next()[0], bench.next()[0]] == [("abort",), ("data",)]


def test_shared_buffer_is_read_only_and_reused_only_after_its_last_view(bench):
    near, _ = bench.links("unix")

    def fresh():
        return bench.pool.empty((100_000,), np.dtype("f4"), shared=True)

    sent = fresh()
    sent[:] = 5
    segment_id = shareable_segment(sent).id
    near.send((), [sent])
    del sent
    view = bench.next()[1][0][10:20]
    assert not view.flags.writeable
    other = fresh()
    other[:] = 6
    assert (near.lease_count, view.tolist()) == (1, [5] * 10)
    del view
    wait_until(lambda: near.lease_count == 0)
    assert shareable_segment(bench.on_loop(fresh)).id == segment_id


@pytest.mark.parametrize("size", [1 << 17, 3_000_001])
def test_a_socket_keeps_its_lease_on_pages_until_they_are_read(size, bench):
    near, far = bench.sockets("tcp")
    near = bench.connection(near)
    sent = bench.pool.empty((size + 3,), np.dtype("f8"), shared=True)
    sent[:] = np.arange(size + 3)
    near._writer.asks_first = True
    near.send(("data",), [sent[3:], np.ones(100_000), sent[1:-2]])
    del sent
    # Answers the offer unseen, so that the pages are in the socket before anyone reads.
    bench.on_loop(near._writer.end_offer, 0, True)
    bench.on_loop(lambda: None)
    assert near.lease_count
    bench.pool.empty((size + 3,), np.dtype("f8"), shared=True).fill(-1)
    bench.on_loop(lambda: bench.serve(Connection(bench.loop, far, bench.pool)))
    first, ones, last = bench.next()[1]
    assert_array_equal([first, last], np.arange(size) + np.array([[3], [1]]))
    assert_array_equal(ones, 1)
    wait_until(lambda: near.lease_count == 0)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_that_drops_a_tensor_does_not_end_its_parents_lease(bench):
    near, far = bench.links("unix")
    bench.serve(near)
    near.send((), [np.full(100_000, 5.0)])
    [kept] = bench.next()[1]
    bench.on_loop(lambda: None)  # By now only `kept` refers to it.
    if not (child := os.fork()):
        del kept
        os._exit(0)
    os.waitpid(child, 0)
    far.send(("after",))
    assert bench.next()[0] == ("after",)
    assert near.lease_count == 1
    bench.pool.empty((100_000,), np.dtype("f8"), shared=True).fill(6)
    assert_array_equal(kept, 5)


def test_buffer_leased_to_a_lost_peer_is_never_reused(bench):
    near, _ = bench.links("unix")
    near.send((), [np.full(100_000, 5.0)])
    [kept] = bench.next()[1]
    bench.on_loop(near.close)
    bench.pool.empty((100_000,), np.dtype("f8"), shared=True)[:] = 6
    bench.pool.trim()
    assert_array_equal(kept, 5)


def test_buffer_relayed_to_a_lost_peer_is_never_reused(bench):
    owner, far = bench.sockets("unix")
    owner = bench.connection(owner)
    onward, _ = bench.links("unix")
    relay = bench.on_loop(lambda: Connection(bench.loop, far, bench.pool, relays=True))
    relay.on_message = onward.send
    owner.send((), [np.full(100_000, 5.0)])
    [kept] = bench.next()[1]
    bench.on_loop(onward.close)
    wait_until(lambda: owner.lease_count == 0)
    bench.on_loop(lambda: bench.pool.empty((100_000,), np.dtype("f8"), shared=True).fill(6))
    assert_array_equal(kept, 5)


def test_sockets_carry_the_tensor_when_shared_memory_is_full(bench, monkeypatch, caplog):
    def full(*args):
        raise OSError("no space left")

    monkeypatch.setattr(Segment, "create", full)
    near, _ = bench.links("unix")
    for _ in range(2):
        near.send((), [np.arange(100_000)])
        assert_array_equal(bench.next()[1][0], np.arange(100_000))
    assert caplog.text.count("no shared memory") == 1


def test_frames_can_be_cut_anywhere(bench):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        writer = Writer(ours, bench.pool, lambda: None)
        writer.write((1,), [np.arange(5000.0)], False, True)
        writer.write((2,), [np.arange(3)], False, True)
        stream = theirs.recv(1 << 20)
    near, far = bench.sockets("tcp")
    bench.serve(bench.connection(far))
    with near:
        cuts = [*range(60), *range(len(stream) - 80, len(stream) + 1)]
        for start, end in itertools.pairwise(cuts):
            near.sendall(stream[start:end])
            bench.on_loop(lambda: None)
        assert_array_equal(bench.next()[1][0], np.arange(5000.0))
        assert_array_equal(bench.next()[1][0], np.arange(3))


def frame(kind, body):
    return frames.PREFIX.pack(kind, len(body)) + body


@pytest.mark.parametrize(
    "garbage",
    [
        b"GET / HTTP/1.1\r\n\r\n",
        frames.PREFIX.pack(frames.MESSAGE, 2**32 - 1),
        frame(frames.MESSAGE, b"\xc1"),
        frame(frames.CHUNK, b"for no tensor"),
        frame(frames.SEGMENT, b"\x91\x01"),
        # Raw bytes as an array of Python objects.
        frame(frames.MESSAGE, b"\x92\x90\x91\x93\x00\x91\x01\xc4\x08" + b"\x01" * 8),
        frame(
            frames.MESSAGE,
            b"\x92\x90\x91\x93" + bytes([256 - 13]) + b"\x91\x01\xc4\x08" + b"\x01" * 8,
        ),
    ],
)
def test_garbage_drops_only_its_connection(bench, garbage):
    healthy, _ = bench.links("tcp")
    near, far = bench.sockets("tcp")
    bench.serve(bench.connection(far))
    with near:
        near.sendall(garbage)
        assert bench.next() == "closed"
    healthy.send(("fine",))
    assert bench.next() == (("fine",), [])

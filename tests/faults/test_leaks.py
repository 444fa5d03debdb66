"""What a step, a connection or a session leaves behind.

Python starts its collector by counting objects, so a cycle can keep megabytes for a long time.
"""

import contextlib
import gc
import socket
import sys
import weakref
from pathlib import Path

import numpy as np
import psutil
import pytest
from support.clusters import PS, WORKER0, wait_until
from support.cycles import in_own_process, no_cycles
from support.faults import pid_of

import graphspan as gs
from graphspan.wire.loop.server_pool import ServerPool
from graphspan.wire.loop.socket_loop import SocketLoop
from graphspan.wire.memory.pool import BufferPool
from graphspan.wire.transports.connection import Connection

MIB = 1 << 20


@pytest.fixture
def loop():
    made = SocketLoop("test")
    yield made
    made.stop()


def test_a_cycle_is_noticed():
    def check():
        with no_cycles():
            cycle = []
            cycle.append(cycle)
            del cycle

    with pytest.raises(AssertionError, match="cycles were left"):
        in_own_process(check)


def test_a_closed_connection_is_freed_at_once():
    def check():
        loop = SocketLoop("test")
        near, far = socket.socketpair()
        link = Connection(loop, near, BufferPool(share=True))
        gone = weakref.ref(link)
        with no_cycles():
            del link
            far.close()
            wait_until(lambda: gone() is None, 10)
        loop.stop()

    in_own_process(check)


def test_a_closed_session_leaves_its_client_no_cycles(breakable):
    target = breakable.target

    def check():
        x = gs.placeholder(gs.uint8)
        y = x + 1

        def use():
            with gs.Session(target) as session:
                assert session.run(y, {x: np.zeros(MIB, np.uint8)}).all()

        use()
        with no_cycles():
            use()

    in_own_process(check)


def test_steps_leave_no_cycles():
    def check():
        x = gs.placeholder(gs.float32, [None])
        numbers = gs.data.Dataset.range(1000).prefetch(2)
        element = gs.data.make_one_shot_iterator(numbers).get_next()
        good = [element, gs.py_func(np.negative, [x], gs.float32), x[1:]]
        bad = [gs.py_func(lambda value: 1 / 0, [x], gs.float32), gs.reshape(x, [gs.size(x) + 1])]

        def use():
            for _ in range(20):
                session.run(good, {x: [1, 2]})
            for fetch in bad:
                with contextlib.suppress(gs.errors.OpError):
                    session.run(fetch, {x: [1, 2]})
                    pytest.fail("the step should fail")

        with gs.Session() as session:
            use()
            with no_cycles():
                use()

    in_own_process(check)


def test_one_collection_frees_the_graph_of_a_closed_session(breakable):
    target = breakable.target

    def check():
        with gs.Session(target, gs.Graph()) as session:
            assert session.run(gs.constant(1)) == 1
        gone = weakref.ref(session.graph)
        cycle = [session]  # As through the traceback of an error that was kept.
        cycle.append(cycle)
        del session, cycle
        gc.collect()
        assert gone() is None

    in_own_process(check)


def test_a_buffer_that_comes_back_just_after_a_trim_is_freed(loop):
    pool = ServerPool(loop)
    leased = [pool.empty((MIB,), np.dtype(np.uint8), shared=True)]
    gone = weakref.ref(leased[0].base.buffer)
    # On the loop, so that the second look cannot come between the two.
    loop.call_soon(lambda: (pool.trim(), leased.clear()))
    wait_until(lambda: gone() is None, 10)


def test_a_task_gives_back_what_a_closed_session_used(breakable):
    def churn():
        sys.kept_by_a_test = [np.ones(MIB, np.uint8) for _ in range(40)]
        return np.float32(len(sys.kept_by_a_test))

    def leave_a_hole_in_the_heap():
        del sys.kept_by_a_test[:-1]

    with gs.device(PS):
        table = gs.Variable(gs.ones([MIB]))
    with gs.device(WORKER0):
        doubled = table * 2 + gs.py_func(churn, [], gs.float32)
        drop = gs.py_func(leave_a_hole_in_the_heap, [], [])
    tasks = [psutil.Process(pid_of(breakable, name)) for name in ("master", PS, WORKER0)]
    config = gs.ConfigProto(isolate_session_state=True)
    with gs.Session(breakable.target, config=config) as session:
        session.run(table.initializer)
        assert (session.run(doubled) == 42).all()
        # Before there is a hole, which the sweep after the fixture's reset could give back.
        busy = tasks[-1].memory_info().rss
        session.run(drop)
    wait_until(lambda: tasks[-1].memory_info().rss < busy - 30 * MIB, 10)
    maps = [Path(f"/proc/{task.pid}/maps") for task in tasks]
    wait_until(lambda: not any("memfd:graphspan-tensors" in own.read_text() for own in maps), 10)

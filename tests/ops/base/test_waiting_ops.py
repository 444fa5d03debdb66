"""An op that blocks or waits holds neither the loop nor its device, and ends with its step."""

import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphspan as gs
from graphspan.graph.op import register_op
from graphspan.graph.types.spec import Spec
from graphspan.ops.base.core import emit
from graphspan.ops.base.waiting import BlockingOp, WaitingOp

EVENTS = queue.SimpleQueue()


@register_op("TestBlocks")
class Blocks(BlockingOp):
    def infer(self):
        return Spec(gs.int64, ())

    def kernel(self, xp):
        answers = queue.SimpleQueue()
        EVENTS.put(answers)
        return xp.asarray(int(answers.get()), np.int64)


@register_op("TestSleeps")
class Sleeps(WaitingOp):
    timeout_s: float | None

    def infer(self):
        return Spec(gs.int64, ())

    def run(self, waiter):
        ended = threading.Event()
        EVENTS.put((waiter, ended))
        try:
            yield from waiter.sleep(self.timeout_s)
        finally:
            ended.set()
        return [np.int64(7)]


def test_other_steps_use_the_device_while_a_kernel_blocks(fresh_graph):
    blocked, large = emit(Blocks()), gs.reduce_sum(gs.random_uniform([1 << 18], 1, 2))
    with gs.Session() as session, ThreadPoolExecutor(1) as pool:
        running = pool.submit(session.run, blocked)
        answers = EVENTS.get()
        assert session.run(large) >= 1 << 18
        answers.put(5)
        assert running.result() == 5
        running = pool.submit(session.run, blocked)
        EVENTS.get().put("five")
        with pytest.raises(gs.errors.InvalidArgumentError, match="TestBlocks"):
            running.result()


def test_a_sleep_ends_by_a_wake_its_timeout_or_its_session(fresh_graph):
    endless, brief = emit(Sleeps(None)), emit(Sleeps(0.01))
    closed = threading.Event()
    with ThreadPoolExecutor(1) as pool, gs.Session() as session:
        assert session.run(brief) == 7
        EVENTS.get()[0].on_session_close("key", lambda master_lost: master_lost or closed.set())
        running = pool.submit(session.run, endless)
        EVENTS.get()[0].wake()
        assert running.result() == 7
        running = pool.submit(session.run, endless)
        waiter, ended = EVENTS.get()
        waiter.check_alive()
        assert not closed.is_set()
    assert ended.wait(60) and closed.wait(60)
    with pytest.raises(gs.errors.CancelledError):
        waiter.check_alive()
    with pytest.raises(gs.errors.CancelledError):
        running.result()

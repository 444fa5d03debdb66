"""Queues in one session: what they give, and how each wait ends."""

import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.queues import BRIEF, until

import graphspan as gs
from graphspan import errors
from graphspan.ops.queues import queue_ops
from graphspan.session import in_process


def test_elements_come_in_order_and_are_copies(sess):
    queue = gs.FIFOQueue(5, [gs.float32, gs.string], [[2], []], names=["x", "word"])
    fed = gs.placeholder(gs.float32, [None, 2])
    rows = np.arange(6, dtype=np.float32).reshape(3, 2)
    sess.run(queue.enqueue_many({"x": fed, "word": ["a", "b\0", "c"]}), {fed: rows})
    rows[:] = -1
    assert sess.run([queue.size(), queue.is_closed()]) == [3, False]
    first = sess.run(queue.dequeue())
    assert (first["x"].tolist(), first["word"]) == ([0, 1], b"a")
    assert sess.run(queue.dequeue_many(0))["x"].shape == (0, 2)
    batch = queue.dequeue_many(2)
    assert batch["x"].shape == [2, 2]
    rest = sess.run(batch)
    assert (rest["x"].tolist(), rest["word"].tolist()) == ([[2, 3], [4, 5]], [b"b\0", b"c"])


def test_a_variables_value_is_taken_when_it_is_enqueued(sess):
    counter, queue = gs.Variable(np.zeros(1 << 18)), gs.FIFOQueue(-1, gs.float64, [1 << 18])
    enqueue, count = queue.enqueue(counter), counter.assign_add(np.ones(1 << 18))
    for step in (counter.initializer, enqueue, count, enqueue, count):
        sess.run(step)
    assert sess.run(gs.reduce_max(queue.dequeue_many(2), 1)).tolist() == [0, 1]


def test_a_closed_queue_gives_the_rest(sess):
    queue = gs.FIFOQueue(9, gs.int32, [[]])
    sess.run(queue.enqueue_many([[1, 2, 3]]))
    sess.run(queue.close())
    with pytest.raises(errors.CancelledError, match="is closed"):
        sess.run(queue.enqueue(4))
    with pytest.raises(errors.OutOfRangeError, match=r"requested 4, current size 3"):
        sess.run(queue.dequeue_many(4))
    assert sess.run(queue.dequeue_up_to(4)).tolist() == [1, 2, 3]
    for take in (queue.dequeue(), queue.dequeue_up_to(4)):
        with pytest.raises(errors.OutOfRangeError):
            sess.run(take)


def test_a_padding_queue_pads_to_the_longest(sess):
    queue = gs.PaddingFIFOQueue(4, [gs.int32, gs.string], [[None], [None]])
    sess.run(queue.enqueue([[1], ["a", "b"]]))
    sess.run(queue.enqueue([[2, 3], ["c"]]))
    numbers, words = sess.run(queue.dequeue_many(2))
    assert (numbers.tolist(), words.tolist()) == ([[1, 0], [2, 3]], [[b"a", b"b"], [b"c", b""]])


def test_a_shuffle_queue_keeps_its_minimum_until_it_is_closed(sess):
    def order(seed):
        queue = gs.RandomShuffleQueue(30, 10, gs.int32, [[]], seed=seed)
        sess.run(queue.enqueue_many([gs.range(30)]))
        first = sess.run(queue.dequeue_many(20))
        with pytest.raises(errors.DeadlineExceededError):
            sess.run(queue.dequeue(), options=BRIEF)
        sess.run(queue.close())
        return [*first, *sess.run(queue.dequeue_many(10))]

    assert order(1) == order(1) != order(2)
    assert order(1) != sorted(order(1)) == list(range(30))


def test_a_batch_may_be_larger_than_the_queue(sess):
    queue = gs.FIFOQueue(2, gs.int32, [[]])
    filling = sess.submit(queue.enqueue_many([gs.range(9)]))
    assert sess.run(queue.dequeue_many(7)).tolist() == list(range(7))
    filling.result()
    assert sess.run(queue.size()) == 2


def test_a_dequeue_that_is_stopped_takes_nothing(sess):
    queue = gs.FIFOQueue(2, gs.int32, [[]])
    take, size = queue.dequeue_many(5), queue.size()
    sess.run(queue.enqueue_many([[0, 1]]))
    with pytest.raises(errors.DeadlineExceededError, match="feeds each queue"):
        sess.run(take, options=BRIEF)
    waiting = sess.submit(take)
    sess.run(queue.enqueue(2))  # There is room for it only while the dequeue waits.
    assert waiting.cancel()
    until(lambda: sess.run(size) == 3)
    assert sess.run(queue.dequeue_many(3)).tolist() == [0, 1, 2]


def test_an_enqueue_that_times_out_adds_nothing(sess):
    queue = gs.FIFOQueue(1, gs.int32)
    sess.run(queue.enqueue(1))
    with pytest.raises(errors.DeadlineExceededError):
        sess.run(queue.enqueue(2), options=BRIEF)
    assert sess.run(queue.dequeue()) == 1
    assert sess.run(queue.size()) == 0


@pytest.mark.parametrize("cancel", [False, True])
def test_close_lets_a_waiting_enqueue_finish_unless_it_cancels(sess, cancel):
    queue = gs.FIFOQueue(1, gs.int32, [[]])
    size, filling = queue.size(), sess.submit(queue.enqueue_many([[1, 2, 3]]))
    until(lambda: sess.run(size))
    sess.run(queue.close(cancel))
    assert sess.run(queue.dequeue_up_to(5)).tolist() == ([1] if cancel else [1, 2, 3])
    assert isinstance(filling.exception(), errors.CancelledError) == cancel


@pytest.mark.parametrize("error", [errors.OutOfRangeError, errors.CancelledError])
def test_closing_the_queue_or_the_session_ends_a_waiting_dequeue(sess, error):
    queue = gs.FIFOQueue(1, gs.int32, [[]])
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(sess.run, queue.dequeue_many(3))
        sess.run(queue.enqueue_many([[1, 2]]))
        sess.run(queue.close()) if error is errors.OutOfRangeError else sess.close()
        assert isinstance(waiting.exception(), error)


def test_many_threads_pass_each_element_once(sess):
    queue, fed = gs.FIFOQueue(3, gs.int32, [[]]), gs.placeholder(gs.int32)
    put, take = queue.enqueue_many([fed]), queue.dequeue_many(4)
    with ThreadPoolExecutor(4) as takers, ThreadPoolExecutor(4) as givers:
        batches = takers.map(sess.run, [take] * 100)
        list(givers.map(lambda rows: sess.run(put, {fed: rows}), np.arange(400).reshape(80, 5)))
        assert_array_equal(np.sort(np.concatenate(list(batches))), np.arange(400))


def test_a_loop_can_use_a_queue(sess):
    queue = gs.FIFOQueue(9, gs.int32, [[]])
    sess.run(queue.enqueue_many([[1, 2, 3, 4]]))
    _, total = gs.while_loop(lambda i, _: i < 3, lambda i, t: (i + 1, t + queue.dequeue()), (0, 0))
    assert (sess.run(total), sess.run(queue.size())) == (6, 1)


def test_elements_count_against_the_memory_limit(fresh_graph, monkeypatch):
    monkeypatch.setattr(
        in_process, "Worker", functools.partial(in_process.Worker, memory_limit=9e6)
    )
    queue = gs.FIFOQueue(-1, gs.float32)
    put, take = queue.enqueue(gs.random_uniform([500_000])), queue.dequeue().op
    with gs.Session() as session:
        with pytest.raises(errors.ResourceExhaustedError, match="memory_limit"):
            for _ in range(5):
                session.run(put)
        for step in (take, take, put):
            session.run(step)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(queue_ops, "PATIENCE_S", 0.02)
    monkeypatch.setattr(queue_ops, "_LOOK_EVERY_S", 0.01)


def test_a_queue_that_nothing_can_feed_fails(sess, impatient):
    with pytest.raises(errors.FailedPreconditionError, match="graph has no enqueue"):
        sess.run(gs.FIFOQueue(1, gs.int32).dequeue())
    queue = gs.FIFOQueue(1, gs.int32)
    take = queue.dequeue()
    gs.train.add_queue_runner(gs.train.QueueRunner(queue, [queue.enqueue(1)]))
    _, line = gs.TextLineReader().read(gs.train.string_input_producer(["unread"]))
    for fetch in (take, line, gs.train.batch([line], 2)):
        with pytest.raises(errors.FailedPreconditionError, match="start_queue_runners"):
            sess.run(fetch)


def test_a_queue_that_may_yet_be_served_says_so_and_waits_on(sess, impatient, capsys):
    empty, full = gs.FIFOQueue(1, gs.int32, name="empty"), gs.FIFOQueue(1, gs.int32, name="full")
    take, put = empty.dequeue(), empty.enqueue(7)
    taking = sess.submit(take)
    until(lambda: "nothing has fed the queue 'empty'" in capsys.readouterr().err)
    putting = sess.submit(full.enqueue_many([[1, 2]]))
    until(lambda: "the queue 'full' on" in capsys.readouterr().err)
    sess.run([put, full.dequeue()])
    assert (taking.result(), putting.result()) == (7, None)


def test_a_fed_value_of_the_wrong_shape_is_refused(sess):
    queue, fed = gs.FIFOQueue(4, [gs.int32] * 2, [[2], []]), gs.placeholder(gs.int32)
    with pytest.raises(errors.InvalidArgumentError, match=r"component 0 .* \[2\]; got \[3\]"):
        sess.run(queue.enqueue([fed, 0]), {fed: [1, 2, 3]})
    with pytest.raises(errors.InvalidArgumentError, match="one length"):
        sess.run(queue.enqueue_many([fed, [0, 1]]), {fed: [[1, 2]]})
    with pytest.raises(errors.InvalidArgumentError, match="cannot dequeue -1"):
        sess.run(queue.dequeue_many(fed), {fed: -1})
    assert sess.run(queue.size()) == 0


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: gs.FIFOQueue(0, gs.int32), "needs a capacity"),
        (lambda: gs.FIFOQueue(1, [gs.int32] * 2, [[1]]), "each of its 2 dtypes"),
        (lambda: gs.FIFOQueue(1, gs.int32, [[None]]), "PaddingFIFOQueue"),
        (lambda: gs.FIFOQueue(1, gs.int32).dequeue_many(2), "its shapes"),
        (lambda: gs.FIFOQueue(1, gs.int32).enqueue([1, 2]), r"\[\[1, 2\]\] for one vector"),
        (lambda: gs.FIFOQueue(1, gs.int32, names=["a"]).enqueue({"b": 1}), "a dict of"),
        (lambda: gs.RandomShuffleQueue(4, 4, gs.int32), "below the capacity"),
    ],
)
def test_a_bad_argument_is_refused(fresh_graph, build, words):
    with pytest.raises(ValueError, match=words):
        build()

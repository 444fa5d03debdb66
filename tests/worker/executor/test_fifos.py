"""Small tensors between tasks, whether a partition polls for them or sleeps."""

import threading

import numpy as np
import pytest
from support.clusters import wait_until
from support.loops import ping_pong, relay

import graphspan as gs
from graphspan.worker import fifos
from graphspan.worker.executor import running

_allowed = threading.Semaphore(0)


def _one_when_allowed():
    assert _allowed.acquire(timeout=60)
    return np.float64(1)


@pytest.fixture(params=["auto", "tcp"])
def session(request, threaded):
    with gs.Session(config=gs.ConfigProto(transport=request.param)) as made:
        yield made


@pytest.fixture
def refused(monkeypatch):
    """Grows with each small tensor that a FIFO does not take."""
    found, note = [], fifos.Sender.note_refusal
    monkeypatch.setattr(fifos.Sender, "note_refusal", lambda own: (found.append(own), note(own)))
    return found


def open_fifos(threaded, session, tasks=2):
    """Between the first so many tasks, in a circle."""
    y = ping_pong(gs.placeholder_with_default(0.0, []), threaded.tasks[:tasks], 3 * tasks)
    session.run(y)
    wait_until(lambda: sum(threaded.fifos(task).count for task in threaded.tasks) == 2 * tasks)


@pytest.mark.parametrize("patience_ns", [0, 10**12])
def test_shapes_may_change_from_step_to_step(patience_ns, threaded, session, refused, monkeypatch):
    """A Recv that polled for a tensor which takes another way would not end."""
    open_fifos(threaded, session)
    monkeypatch.setattr(fifos, "_BRIEF_NS", patience_ns)
    monkeypatch.setattr(fifos, "_PATIENT_NS", patience_ns)
    refused.clear()
    x = gs.placeholder(gs.float64)
    y = ping_pong(x, threaded.tasks[:2], 6)
    for shape in [(), (), (0, 3), (0, 3), (2, 3), (3, 2), (3, 2), 4096, 4096, 4097, 1, 1]:
        value = np.random.default_rng(0).integers(99, size=shape).astype(float)
        np.testing.assert_array_equal(session.run(y, {x: value}), value + 21, strict=True)
    assert not refused


@pytest.mark.parametrize("dtype", [gs.bool, gs.int8, gs.float16, gs.bfloat16, gs.complex128])
def test_a_tensor_keeps_its_dtype_and_its_order(dtype, threaded, session):
    open_fifos(threaded, session)
    x = y = gs.placeholder(dtype, [2, 3])
    for task in threaded.tasks[:2] * 3:
        with gs.device(task):
            y = gs.reshape(gs.transpose(y), [2, 3])[::-1]
    value = expected = np.array([[1, 0, 0], [1, 1, 0]]).astype(dtype.as_numpy_dtype)
    for _ in range(6):
        expected = expected.T.reshape(2, 3)[::-1]
    for _ in range(3):
        np.testing.assert_array_equal(session.run(y, {x: value}), expected, strict=True)


@pytest.mark.parametrize(("count", "size"), [(10, 1), (100, 1), (60, 4096)])
def test_tensors_are_taken_in_any_order_and_number(count, size, threaded, session):
    """The last case is more than a FIFO holds."""
    open_fifos(threaded, session)
    x, terms = gs.placeholder(gs.float64, [size]), []
    with gs.device(threaded.tasks[0]):
        for _ in range(count):
            terms.append((terms[-1] if terms else x) + 1)
    with gs.device(threaded.tasks[1]):
        total = terms.pop()
        while terms:
            total = total + terms.pop()
    for step in range(6):
        expected = count * step + count * (count + 1) / 2
        assert set(session.run(total, {x: np.full(size, step)})) == {expected}


def test_concurrent_steps_of_two_plans_keep_apart(threaded, session, sections_ran):
    open_fifos(threaded, session, 3)
    x = gs.placeholder(gs.float64, [2])
    fetches = [ping_pong(x, threaded.tasks, hops) for hops in (10, 20)]
    steps = [session.submit(fetches[n % 2], {x: [n, -n]}) for n in range(120)]
    for n, step in enumerate(steps):
        assert step.result().tolist() == [[55, 210][n % 2] + own for own in (n, -n)]
    assert sections_ran


@pytest.mark.parametrize("in_core", [False, True])
def test_polling_strands_no_tensor_of_a_step_that_sleeps(in_core, threaded, session, request):
    """Both tensors come while the event loop is busy, so one read of the socket brings them."""
    ran = request.getfixturevalue("sections_ran") if in_core else ()
    open_fifos(threaded, session)
    first, second = threaded.tasks[:2]
    with gs.device(first):
        late = gs.ensure_shape(gs.py_func(_one_when_allowed, [], gs.float64), [])
    with gs.device(second):
        x = gs.placeholder(gs.float64, [])
        y = ((x + 1) * 2 + late) * 3
    for _ in range(3):
        _allowed.release(2)
        assert [session.run(y, {x: 0}) for _ in range(2)] == [9, 9]
    [receiver] = [own for own in threaded.fifos(second)._receivers.values() if own.is_open]
    sleeping = session.submit(y, {x: 1})
    wait_until(lambda: receiver._sleepers)

    def once_both_are_sent(on_loop):
        del receiver.patience_ns
        wait_until(lambda: len(threaded.workers[first]._steps.open) == 2)
        _allowed.release(2)
        wait_until(lambda: not threaded.workers[first]._steps.open)
        return 0

    receiver.patience_ns = once_both_are_sent
    assert session.submit(y, {x: 2}).result(30) == 21
    assert sleeping.result(30) == 15
    assert bool(ran) == in_core


def test_what_failed_steps_leave_behind_harms_no_other(threaded, session, refused):
    open_fifos(threaded, session)
    x = gs.placeholder(gs.float64, [2048])
    with gs.device(threaded.tasks[0]):
        first, second = x + 1, x + 2
    with gs.device(threaded.tasks[1]):
        y = gs.check_numerics(first, "not finite") + second
    for step in range(30):
        with pytest.raises(gs.errors.InvalidArgumentError, match="not finite"):
            session.run(y, {x: np.full(2048, np.nan)})
        if step % 10 == 9:
            assert set(session.run(y, {x: np.full(2048, step)})) == {2 * step + 3}
    wait_until(lambda: not any(own._steps.open for own in threaded.workers.values()))
    assert not any(own._sleepers for own in threaded.fifos(threaded.tasks[1])._receivers.values())


def test_a_fifo_that_is_cut_fails_its_step_and_opens_again(threaded, session):
    open_fifos(threaded, session)
    with gs.device(threaded.tasks[0]):
        passes = gs.Variable(0.0)

    def body(x):
        with gs.device(threaded.tasks[0]):
            x = passes.assign_add(x * 0 + 1)
        return ping_pong(x, threaded.tasks[:2], 2)

    with gs.device(threaded.tasks[0]):
        endless = gs.while_loop(lambda x: x >= 0, body, [0.0])
    session.run(passes.initializer)
    step = session.submit(endless)
    wait_until(lambda: session.run(passes) > 10)
    for receiver in threaded.fifos(threaded.tasks[1])._receivers.values():
        threaded.loops[threaded.tasks[1]].call_soon(receiver.close)
    with pytest.raises(gs.errors.UnavailableError, match=threaded.tasks[1]):
        step.result()
    open_fifos(threaded, session)


def test_the_core_sends_a_loops_tensors_where_there_is_no_ring(threaded, session, ran, monkeypatch):
    open_fifos(threaded, session, 3)
    sent, send = [], running.LoopRun._send
    monkeypatch.setattr(running.LoopRun, "_send", lambda *a: (sent.append(a[1]), send(*a)))
    count, result = relay(threaded.tasks)
    assert set(session.run(result, {count: 200})) == {600}
    assert len(ran) == 3
    assert not [action for action in sent if action.inputs and action.inputs[0].shape == (4,)]


def test_what_fifos_and_rings_send_is_counted(threaded, session, ran):
    open_fifos(threaded, session)
    fifos = threaded.fifos(threaded.tasks[1])

    def sent_bytes():
        return sum(map(fifos.sent_bytes, fifos._senders))

    before = sent_bytes()
    count, result = relay(threaded.tasks[:2])
    message_bytes = session.run(result, {count: 200}).nbytes
    wait_until(lambda: not threaded.workers[threaded.tasks[1]]._steps.open)
    assert 200 * message_bytes <= sent_bytes() - before <= 202 * (message_bytes + 1)


def test_a_task_keeps_few_fifos(threaded, session, monkeypatch):
    monkeypatch.setattr(fifos, "MAX_FIFOS", 1)
    first, *others = threaded.tasks
    x = gs.placeholder(gs.float64, [])
    y = ping_pong(x, [first, others[0], first, others[1]], 12)
    for step in range(20):
        assert session.run(y, {x: step}) == step + 78
    wait_until(lambda: threaded.fifos(first).count == 2)

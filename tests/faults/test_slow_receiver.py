"""What waits between a fast task and a slow one is bounded."""

import psutil
import pytest
from support.clusters import PS, WORKER1, held, wait_until
from support.faults import Gate, pid_of

import graphspan as gs
from graphspan.master.planning.admission import (
    MAX_BYTES_IN_FLIGHT,
    MIN_STEPS_IN_FLIGHT,
    UNKNOWN_BYTES,
)
from graphspan.worker.runtime.intake import MAX_UNASKED_BYTES

MIB = 1 << 20
TCP = gs.ConfigProto(transport="tcp", isolate_session_state=True)


def growth_of(cluster, task):
    process = psutil.Process(pid_of(cluster, task))
    before = process.memory_info().rss
    return lambda: process.memory_info().rss - before


@pytest.mark.parametrize("ending", ["finishes", "is cancelled"])
def test_a_receiver_takes_only_so_much_ahead_of_need(breakable, background, tmp_path, ending):
    count, size = 64, 8 * MIB
    with gs.device(PS):
        table = gs.Variable(gs.range(size // 4 + count))
        views = [table[n : n + size // 4] for n in range(count)]
    gate = Gate(tmp_path, WORKER1)
    with gs.device(WORKER1):
        total = gs.cast(gate.zero, gs.int32)
        for view in reversed(views):  # Those that it has taken are the last that it needs.
            with gs.control_dependencies([total]):
                total += gs.reduce_min(view)
    with gs.Session(breakable.target, config=TCP) as session:
        session.run(table.initializer)
        growth = [growth_of(breakable, task) for task in (PS, WORKER1)]
        running = background(session.run, total)
        gate.wait_until_reached()
        wait_until(lambda: held(breakable, "leases") == count - MAX_UNASKED_BYTES // size)
        assert held(breakable, "unasked_bytes") == MAX_UNASKED_BYTES
        assert max(grown() for grown in growth) < MAX_UNASKED_BYTES + 32 * MIB
        if ending == "finishes":
            gate.open()
            assert running.result() == sum(range(count))
        else:
            session.close()
            assert isinstance(running.exception(), gs.errors.CancelledError)
            gate.open()
        wait_until(lambda: held(breakable, "leases") == held(breakable, "unasked_bytes") == 0)


@pytest.mark.parametrize("transport", ["auto", "tcp"])
def test_a_sender_waits_within_one_step(breakable, background, tmp_path, transport):
    ahead = MAX_BYTES_IN_FLIGHT // UNKNOWN_BYTES
    count = 2 * ahead
    size = gs.placeholder(gs.int32, [])  # Unknown, so that small tensors stand for large ones.
    with gs.device(PS):
        made = gs.Variable(0)
        tensors = [gs.fill([size], made.assign_add(0))]
        for _ in range(count):
            tensors.append(gs.fill([size], made.assign_add(tensors[-1][0] * 0 + 1)))
    gate = Gate(tmp_path, WORKER1)
    with gs.device(WORKER1):
        total = gs.cast(gate.zero, gs.int32)
        for tensor in tensors[1:]:
            with gs.control_dependencies([total]):
                total += gs.reduce_min(tensor)
    config = gs.ConfigProto(transport=transport, isolate_session_state=True)
    with gs.Session(breakable.target, config=config) as session:
        session.run(made.initializer)
        running = background(session.run, total, {size: MIB // 4})
        gate.wait_until_reached()
        wait_until(lambda: session.run(made) > ahead)
        assert {session.run(made) for _ in range(50)} == {ahead + 1}
        gate.open()
        assert running.result() == sum(range(count + 1))


def test_a_tensor_larger_than_the_cap_is_served(breakable):
    x = gs.placeholder(gs.uint8, [])
    with gs.device(PS):
        large = gs.fill([MAX_UNASKED_BYTES + 1], x)
    with gs.device(WORKER1):
        least = gs.reduce_min(large)
    with gs.Session(breakable.target, config=TCP) as session:
        assert session.run(least, {x: 3}) == 3


@pytest.mark.parametrize("transport", ["auto", "tcp"])
def test_steps_wait_before_their_sender_makes_more(breakable, background, tmp_path, transport):
    steps, size = 12, 64 * MIB
    with gs.device(PS):
        made = gs.Variable(0, dtype=gs.uint8)
        large = gs.fill([size], made.assign_add(1))
    gate = Gate(tmp_path, WORKER1)
    with gs.device(WORKER1), gs.control_dependencies([gate.zero]):
        number = gs.reduce_max(large)
    config = gs.ConfigProto(transport=transport, isolate_session_state=True)
    with gs.Session(breakable.target, config=config) as session:
        session.run(made.initializer)
        growth = [growth_of(breakable, task) for task in (PS, WORKER1)]
        running = [background(session.run, number) for _ in range(steps)]
        # The master has them all, and the receiver those that were let in.
        wait_until(lambda: session.run(made) == MIN_STEPS_IN_FLIGHT)
        wait_until(lambda: held(breakable, "steps") == steps + MIN_STEPS_IN_FLIGHT)
        assert max(grown() for grown in growth) < (MIN_STEPS_IN_FLIGHT + 1) * size
        with pytest.raises(gs.errors.DeadlineExceededError):
            session.run(number, options=gs.RunOptions(timeout_in_ms=50))
        assert session.run(made) == MIN_STEPS_IN_FLIGHT
        gate.open()
        assert sorted(step.result() for step in running) == list(range(1, steps + 1))

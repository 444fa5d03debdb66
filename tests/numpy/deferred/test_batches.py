"""Deferred work plans once, stays bounded, and keeps its errors to itself."""

import concurrent.futures
import gc
import tracemalloc

import numpy as np
import pytest
from support.arrays import DEVICES, assert_same, normal
from support.cycles import in_own_process, no_cycles
from support.speed import only_first

import graphspan as gs
import graphspan.numpy as gnp
from graphspan.master.planning.planner import Planner
from graphspan.numpy.deferred import steps


@pytest.fixture
def plans(monkeypatch):
    """Has an item for each plan that the master makes."""
    made, plan = [], Planner.plan
    monkeypatch.setattr(Planner, "plan", lambda *given: made.append(None) or plan(*given))
    return made


def stencil(u, i):
    u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])


def changing_scalars(u, i):
    u *= 1 - 0.01 / (i + 1)


def elements(u, i):
    u[i % 40, i % 7] += u[i % 39 + 1, 3] / 2


def minibatches(u, i):
    u[0] += u[i % 36 : i % 36 + 4].mean(0) / 9


def rotation(u, i):
    u[:] = np.concatenate([u[1:], u[:1]])


def until_small(u, i):
    if abs(u).max() > 0:
        u *= 0.99


@pytest.mark.parametrize(
    "step", only_first(5, [stencil, changing_scalars, elements, minibatches, until_small, rotation])
)
def test_a_python_loop_plans_once_and_then_replays(plans, step):
    u, expected = gnp.asarray(normal(40, 30)), normal(40, 30)
    for i in range(600):
        if i == 300:
            plans.clear()
        step(u, i)
        step(expected, i)
    assert not plans
    assert_same(u, expected)


def test_a_loop_over_elements_has_flat_memory():
    x = gnp.zeros(400)

    def count_up():
        for i in range(1, 400):
            x[i] = x[i - 1] + 1
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    count_up()
    tracemalloc.start()
    try:
        first = count_up()
        assert count_up() - first < 100_000
    finally:
        tracemalloc.stop()
    assert_same(x, np.arange(400.0))


def test_the_programs_that_are_kept_are_bounded(session, monkeypatch):
    monkeypatch.setattr(steps, "MAX_PROGRAMS", 3)
    assert [float(gnp.ones(n).sum()) for n in (1, 2, 3, 4, 5, 1)] == [1, 2, 3, 4, 5, 1]
    assert len(session._arrays._steps._compiled) == 3


def traced_session():
    options = gs.GraphOptions(timeline_step=1)
    return gs.Session(config=gs.ConfigProto(device_count={"CPU": DEVICES}, graph_options=options))


def test_temporaries_are_not_stored_and_dropped_work_is_not_run():
    with traced_session() as session:
        x = session.put(normal(8))
        np.cos(x)
        y = np.tanh(x * 2 + 1).block_until_ready()
        ops = [span.op for span in session.timelines[-1].spans]
        assert "Cos" not in ops and ops.count("gs.KeepArray") == ops.count("Tanh") == DEVICES
        assert_same(y, np.tanh(normal(8) * 2 + 1))


def test_a_timeline_knows_the_users_lines():
    with traced_session() as session:
        float(np.tanh(session.put(normal(8))).sum())
        assert f"{__file__.rpartition('/')[2]}:" in session.timelines[-1]._repr_html_()


def test_an_update_reuses_the_buffer_unless_the_old_value_is_held(session, monkeypatch):
    from graphspan.worker.memory.stored import ArrayStore

    addresses, keep = [], ArrayStore.keep

    def noted(store, key, part, value):
        keep(store, key, part, value)
        addresses.append(store.read(key, part, False).ctypes.data)

    monkeypatch.setattr(ArrayStore, "keep", noted)
    x = session.put(np.zeros(200_000), gs.Mesh({"a": 1}, ["/cpu:0"]).split("a"))
    for _ in range(2):
        x += 1
        x[5] = 7
        x.block_until_ready()
    assert len(set(addresses)) == 1
    old = x.copy()
    x += 1
    assert (float(x[0]), float(old[0])) == (3, 2) and len(set(addresses)) == 2


def test_an_error_names_the_users_line_and_spares_other_work():
    x, picks = gnp.arange(5.0), gnp.arange(2) * 9
    before = x + 1
    bad = x[picks]  # The culprit.
    worse, after = bad * 2, x * 2
    assert_same([after, before], [np.arange(5.0) * 2, np.arange(5.0) + 1])
    for value in worse, bad, bad + 1:
        with pytest.raises(IndexError, match=r"(?s)index 9 is out.*# The culprit") as caught:
            np.asarray(value)
        assert isinstance(caught.value, gs.errors.InvalidArgumentError)


def test_equal_work_from_two_lines_blames_each_its_own():
    x, picks = gnp.arange(5.0), gnp.arange(9, 10).block_until_ready()
    with pytest.raises(IndexError, match="first"):
        x[picks].block_until_ready()  # first
    with pytest.raises(IndexError, match="second"):
        x[picks].block_until_ready()  # second


def test_threads_share_a_session(session):
    shared = session.put(normal(12))

    def work(number):
        own = shared * number
        for _ in range(100):
            own[1:] += shared[1:]
        return float(own[-1])

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        found = list(pool.map(work, range(8)))
    np.testing.assert_allclose(found, normal(12)[-1] * (np.arange(8) + 100))


def test_arrays_leave_nothing_for_the_collector():
    def check():
        import graphspan as gs
        import graphspan.numpy as gnp

        double = gs.jit(lambda x: x * 2)

        def work():
            x = gnp.ones(5)
            x[1:] += double(x)[:-1]
            return float(x[x > 1].sum())

        assert work() == 12
        with no_cycles():
            work()

    in_own_process(check)


def test_an_iteration_of_a_stencil_makes_no_second_copy_of_its_part():
    with traced_session() as session:
        u, expected = session.put(normal(80, 30)), normal(80, 30)
        for i in range(5):
            stencil(u, i)
            stencil(expected, i)
        u.block_until_ready()
        copies = "gs.Assemble", "gs.SetSlice", "gs.HaloExchange"
        made = [s.outputs[0] for s in session.timelines[-1].spans if s.op in copies and s.outputs]
        assert sum(output.shape[0] > 1 for output in made) == (5 + 1) * DEVICES
        assert_same(u, expected)

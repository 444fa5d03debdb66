"""Native loops that use variables, and those of a task with a memory limit."""

import numpy as np
import pytest
from support import meshes
from support.clusters import wait_until
from support.fusion import OFF, ON_1, config_at
from support.loops import assert_close

import graphspan as gs
from graphspan.worker import cpu
from graphspan.worker.executor import gain
from graphspan.worker.memory.budget import Budget
from graphspan.worker.memory.variables import Variable


@pytest.fixture
def always(monkeypatch, ran):
    """`ran`, for loops that are native even if that is slower."""
    monkeypatch.setattr(gain, "_NODE_S", 1.0)
    return ran


def repeated(count, updates):
    def body(i):
        with gs.control_dependencies(updates(i)):
            return i + 1

    return gs.while_loop(lambda i: i < count, body, [0])


def smoothed(u):
    padded = gs.pad(u, [[1, 1], [1, 1]])
    return 0.2 * (padded[2:, 1:-1] + padded[:-2, 1:-1] + padded[1:-1, 2:] + padded[1:-1, :-2] + u)


@pytest.mark.parametrize("side", [3, 100])
@pytest.mark.parametrize("devices", [1, 2])
def test_reads_and_updates_are_those_of_the_python_path(side, devices, always):
    with gs.device(f"/cpu:{devices - 1}"):
        u = gs.Variable(np.random.default_rng(0).random((side, side)))
    optimizer = gs.train.MomentumOptimizer(0.01, 0.9)

    def body(i, oldest, newest):
        before = u.read_value()
        with gs.control_dependencies([before]):
            added = u.assign_add(smoothed(before) - before)
        with gs.control_dependencies([added]):
            row = gs.cond(i > 0, lambda: gs.scatter_add(u, [i], newest[:1]), lambda: added)
        with gs.control_dependencies([row]):
            step = optimizer.apply_gradients([(gs.gather(u, [0] * side) * 0.1, u)])
        with gs.control_dependencies([step]):
            return i + 1, before + oldest * 0.5, u.read_value()

    results = gs.while_loop(lambda i, *_: i < 3, body, (0, *[np.zeros((side, side))] * 2))[1:]
    found = []
    for level in (ON_1, OFF):
        config = config_at(level)
        config.device_count["CPU"] = 2
        with gs.Session(config=config) as session:
            session.run(gs.global_variables_initializer())
            found.append([*session.run(results), session.run(u)])
    assert_close(*found)
    assert len(always) == devices


@pytest.mark.parametrize("side", [3, 100])
def test_a_read_may_serve_only_to_order_an_update(side, always):
    u = gs.Variable(np.zeros((side, side)))

    def updates(i):
        with gs.control_dependencies([i]):
            doubled = gs.identity(u.read_value() * 2)
        with gs.control_dependencies([doubled]):
            return [u.assign_add(np.ones((side, side)))]

    with gs.Session() as session:
        session.run(u.initializer)
        session.run(repeated(3, updates))
        assert set(session.run(u).flat) == {3}
    assert always


def test_a_stencil_on_a_variable_is_native_and_updates_it_in_place(ran, monkeypatch):
    u = gs.Variable(gs.ones([100, 100]))
    loop = repeated(5, lambda i: [u.assign_sub(smoothed(u) * 0.1)])
    with gs.Session() as session:
        session.run(u.initializer)
        monkeypatch.setattr(Variable, "_empty", None)
        session.run(loop)
        assert session.run(u)[50, 50] == pytest.approx(0.9**5)
    assert ran


def test_other_steps_see_its_updates_and_it_sees_theirs(always):
    count, stop = gs.Variable(0), gs.Variable(False)
    loop = gs.while_loop(lambda i: ~stop.read_value(), lambda i: count.assign_add(1), [0])
    with gs.Session() as session:
        session.run(gs.global_variables_initializer())
        running = session.submit(loop)
        wait_until(lambda: session.run(count) > 10)
        session.run(stop.assign(True))
        assert running.result() == session.run(count)
    assert always


def test_a_variable_without_a_value_of_its_shape_takes_the_python_path(always):
    v = gs.Variable([1.0, 2.0], name="weights")
    total = gs.while_loop(lambda x: x < 5, lambda x: x + gs.reduce_sum(v), [0.0])
    with gs.Session() as session:
        with pytest.raises(gs.errors.FailedPreconditionError, match="weights"):
            session.run(total)
        session.run(gs.assign(v, gs.ones([7]), validate_shape=False))
        assert session.run(total) == 7
        assert not always
        session.run(v.initializer)
        assert session.run(total) == 6
        assert always


@pytest.mark.parametrize("grids", [1.5, 30])
def test_a_memory_limit_holds_and_names_the_node(grids, ran, monkeypatch):
    budget, compile_for_cpu = Budget("the task", int(grids * 8 * 400**2)), cpu.compile_for_cpu
    monkeypatch.setattr(
        "graphspan.worker.runtime.plan.compile_for_cpu",
        lambda *given, **named: compile_for_cpu(*given[:4], budget),
    )
    start = gs.random_uniform([400, 400], 1, 1, gs.float64)
    _, u = gs.while_loop(lambda i, u: i < 2, lambda i, u: (i + 1, smoothed(u)), (0, start))
    with meshes.session() as session:
        if grids < 2:
            with pytest.raises(gs.errors.ResourceExhaustedError, match="while/Pad"):
                session.run(u[9, 9])
        else:
            assert session.run(u[9, 9]) == pytest.approx(1)
    assert bool(ran) == (grids > 2)
    assert budget.has_room(budget.limit_bytes)

"""A value that nothing else reads becomes its variable, and no promise about ownership breaks."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.memory import traced_memory

import graphspan as gs
from graphspan.session import in_process
from graphspan.wire.memory.buffers import shareable_segment
from graphspan.wire.memory.pool import BufferPool

MB = 10**6
# 30 MB, which a task with a limit of 50 MB cannot hold twice.
SHAPE = (3750, 1000)
BYTES = 30 * MB


def table():
    return np.arange(BYTES // 8, dtype=np.float64).reshape(SHAPE)


def from_file(folder):
    np.save(folder / "table.npy", table())
    return gs.load_npy(folder / "table.npy", gs.float64, shape=SHAPE)


MADE = {
    "zeros": lambda _: gs.zeros(SHAPE, gs.float64),
    "reshaped": lambda _: gs.reshape(gs.ones([BYTES // 8], gs.float64), SHAPE),
    "uniform": lambda _: gs.random_uniform(SHAPE, -1, 1, gs.float64),
    "normal": lambda _: gs.random_normal(SHAPE, 1, 2, gs.float64),
    "truncated": lambda _: gs.truncated_normal(SHAPE, 0, 0.1, gs.float64),
    "glorot": lambda _: gs.glorot_uniform_initializer()(SHAPE, gs.float64),
    "file": from_file,
    "scaled file": lambda folder: from_file(folder) * 2 + 1,
    "constant": lambda _: gs.constant(table()),
}
OTHERS = {
    "py_func": lambda _: gs.ensure_shape(
        gs.py_func(lambda: np.ones((3750, 1000)), [], gs.float64), SHAPE
    ),
    "range": lambda _: gs.reshape(gs.range(BYTES // 8, dtype=gs.float64), SHAPE),
}


def opened(cluster, **options):
    return gs.Session(cluster.target, config=gs.ConfigProto(isolate_session_state=True, **options))


def check_it_trains(session, variable):
    before = session.run(variable[7])
    session.run(gs.scatter_add(variable, [7], np.ones((1, SHAPE[1]))).op)
    np.testing.assert_array_equal(session.run(variable[7]), before + 1)


@pytest.mark.parametrize(
    ("kind", "automatic"),
    [(kind, None) for kind in MADE | OTHERS]
    + [(kind, gs.AutoPlacement()) for kind in ("normal", "reshaped", "file", "constant")],
)
def test_a_variable_can_take_most_of_the_limit(limited, fresh_graph, tmp_path, kind, automatic):
    with gs.device("/job:worker"):
        variable = gs.Variable((MADE | OTHERS)[kind](tmp_path))
    with opened(limited, auto_placement=automatic) as session:
        session.run(variable.initializer)
        check_it_trains(session, variable)


@pytest.mark.parametrize("transport", ["auto", "tcp"])
@pytest.mark.parametrize("source", ["fed", "received", "restored"])
def test_so_can_one_whose_value_comes_from_elsewhere(
    limited, fresh_graph, tmp_path, source, transport
):
    with gs.device("/job:free"):
        remote = gs.identity(table()) + 0 * gs.random_uniform([], dtype=gs.float64)
    with gs.device("/job:worker"):
        variable = gs.Variable(remote)
    saver, fed = gs.train.Saver(), table()
    with opened(limited, transport=transport) as session:
        if source == "received":
            session.run(variable.initializer)
        else:
            variable.load(fed, session)
        if source == "restored":
            path = saver.save(session, tmp_path / "model")
            session.free_variables()
            saver.restore(session, path)
        check_it_trains(session, variable)
        np.testing.assert_array_equal(session.run(variable[8]), table()[8])
    np.testing.assert_array_equal(fed, table())


@pytest.mark.parametrize("kind", ["zeros", "constant"])
def test_variables_with_equal_values_each_count(limited, fresh_graph, kind):
    with gs.device("/job:worker"):
        for _ in range(2):
            gs.Variable(MADE[kind](None))
    with opened(limited) as session, pytest.raises(gs.errors.ResourceExhaustedError):
        session.run(gs.global_variables_initializer())


@pytest.mark.parametrize("kind", MADE)
def test_the_value_is_made_once_and_then_updated_in_place(fresh_graph, tmp_path, kind):
    variable = gs.Variable(MADE[kind](tmp_path))
    with gs.Session() as session, traced_memory() as traced:
        session.run(variable.initializer)
        check_it_trains(session, variable)
    assert BYTES <= traced.peak < 1.5 * BYTES


@pytest.mark.parametrize("kind", [*MADE, *OTHERS])
def test_a_variable_with_room_is_in_shared_memory(fresh_graph, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(in_process, "BufferPool", lambda share: BufferPool(share=True))
    variable = gs.Variable((MADE | OTHERS)[kind](tmp_path))
    is_shared = gs.py_func(lambda value: shareable_segment(value) is not None, [variable], gs.bool)
    with gs.Session() as session:
        with traced_memory() as traced:  # It does not see shared memory.
            session.run(variable.initializer)
        assert session.run(is_shared)
    assert (traced.peak < BYTES / 2) == (kind in MADE)


@pytest.fixture(params=["here", "auto", "tcp"])
def session(request, fresh_graph):
    if request.param == "here":
        made = gs.Session()
    else:
        made = opened(request.getfixturevalue("cluster"), transport=request.param)
    with made:
        yield made


def test_fed_and_fetched_arrays_stay_the_callers(session):
    ones = np.ones(100_000)
    x = gs.placeholder(gs.float64, ones.shape)
    direct, computed = gs.Variable(x), gs.Variable(x * 2)
    fed = ones.copy()
    fetches = [computed.initial_value, direct.initializer, computed.initializer]
    fetched = session.run(fetches, {x: fed})[0]
    session.run([direct.assign_add(ones).op, computed.assign_add(ones).op])
    np.testing.assert_array_equal([fed, fetched], [ones, 2 * ones])
    fed[:] = fetched[:] = -1
    np.testing.assert_array_equal(session.run([direct, computed]), [2 * ones, 3 * ones])


def test_an_initializer_gives_the_same_value_each_time(session):
    ones = np.ones(100_000)
    constant = gs.constant(ones)
    first, twin = gs.Variable(constant), gs.Variable(ones)
    copy = gs.Variable(first.initialized_value())
    scaled = constant * gs.placeholder_with_default(np.float64(1), [])
    for turn in range(5):
        session.run([first.initializer, twin.initializer])
        session.run(copy.initializer)
        session.run([first.assign_add(ones).op, copy.assign_sub(ones).op])
        np.testing.assert_array_equal(session.run([first, twin, copy]), [2 * ones, ones, 0 * ones])
        if turn:  # From now on another plan holds the constant.
            np.testing.assert_array_equal(session.run(scaled), ones)


def test_many_steps_can_run_one_initializer_at_once(session):
    variable = gs.Variable(np.ones(100_000))
    totals = session.map(gs.reduce_sum(variable.initializer.outputs[0]), [{}] * 30)
    assert list(totals) == [100_000] * 30


def test_an_imported_models_initial_values_do_not_stay(limited, fresh_graph, tmp_path):
    x, y = (helper.make_tensor_value_info(name, TensorProto.DOUBLE, None) for name in "xy")
    weights = [numpy_helper.from_array(table(), "w")]
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"])], "g", [x], [y], weights
    )
    (tmp_path / "model.onnx").write_bytes(helper.make_model(graph).SerializeToString())
    with gs.device("/job:worker"):
        gs.import_onnx(tmp_path / "model.onnx", trainable=True)
    [variable] = gs.trainable_variables()
    with opened(limited) as session:
        for _ in range(2):
            session.run(variable.initializer)
            np.testing.assert_array_equal(session.run(variable[7]), table()[7])
            check_it_trains(session, variable)
            session.free_variables()
        with gs.device("/job:worker"):
            assert session.run(gs.reduce_max(gs.random_uniform([45 * MB // 4]))) > 0.9

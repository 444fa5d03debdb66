"""Where Arrays lie, and how they meet sessions and graphs."""

import copy
import pickle

import numpy as np
import pytest
from support.arrays import DEVICES, assert_same, mesh_of, normal

import graphspan as gs
import graphspan.numpy as gnp

ROWS, COLUMNS = mesh_of(x=3).split("x"), mesh_of(x=3).split(None, "x")


def test_only_a_large_array_is_split_by_default(session, monkeypatch):
    monkeypatch.setattr(gnp.options, "split_bytes", 1 << 20)
    everywhere = mesh_of(rows=DEVICES)
    small = session.put(np.ones(1000))
    assert small.sharding.mesh.size == 1
    for large in session.put(np.ones((1000, 200))), gnp.zeros(1 << 20), small[:, None] * small:
        assert large.sharding == everywhere.split("rows")
    assert gnp.zeros((3, 1 << 20)).sharding == everywhere.split(None, "rows")


def test_results_keep_the_sharding_that_was_given(session, monkeypatch):
    monkeypatch.setattr(gnp.options, "split_bytes", 1 << 20)
    x = session.put(normal(6, 5), COLUMNS)
    x[:] = session.put(normal(6, 5), ROWS)
    x[1:] += 1
    assert (x.sharding, np.tanh(x).sharding, x.T.sharding) == (COLUMNS, COLUMNS, ROWS)
    moved = session.put(x, ROWS)
    moved += 1
    assert moved.sharding == x.to_device(ROWS).sharding == ROWS
    assert_same(moved - 1, np.asarray(x))


def test_what_is_put_or_fetched_is_a_copy(session):
    for length in 3, 100_000:
        given = np.zeros(length)
        x = session.put(given)
        given += 1
        np.asarray(x)[0] = 2
        x[1] = 3
        assert np.asarray(x)[:3].tolist() == [0, 3, 0] and (given == 1).all()


@pytest.mark.parametrize(
    ("error", "text", "arguments"),
    [
        (TypeError, "holds numbers", [np.array(["a"])]),
        (TypeError, "MaskedArray", [np.ma.masked_array([1], [True])]),
        (TypeError, "expected a sharding", [np.ones(2), "rows"]),
        (ValueError, "names 2 axes", [np.ones(2), COLUMNS]),
        (gs.errors.InvalidArgumentError, "no device", [np.ones(2), mesh_of(x=9).split("x")]),
    ],
)
def test_a_bad_put_is_refused(session, error, text, arguments):
    with pytest.raises(error, match=text):
        session.put(*arguments)


def test_a_fed_array_does_not_pass_the_client(session):
    x = gs.placeholder(gs.float32, [None, 50])
    total, table = gs.reduce_sum(gs.square(x), 0), normal(400, 50)
    options, metadata = gs.RunOptions(trace_level=gs.RunOptions.FULL_TRACE), gs.RunMetadata()
    for sharding in ROWS, COLUMNS:
        fed = session.put(table, sharding)[1:] * 2
        result = session.run(total, {x: fed}, options, metadata)
        np.testing.assert_allclose(result, (4 * table[1:] ** 2).sum(0), 1e-4)
        assert max(transfer.wire_bytes for transfer in session.timelines[-1].transfers) < 1000
        assert session.explain(total, {x: fed}).shardings[total.op.inputs[0].op.name] == sharding
    assert np.array_equal(session.submit(x, {x: fed}).result(), np.asarray(fed, np.float32))
    with pytest.raises(ValueError, match="Cannot feed value of shape"):
        session.run(total, {x: fed.T})


def test_a_variable_that_is_assigned_an_array_does_not_share_it(session):
    x, array = gs.placeholder(gs.float64, [100_000]), gnp.zeros(100_000)
    variable = gs.Variable(x, sharding=array.sharding)
    session.run(variable.initializer, {x: array})
    session.run(variable.assign_add(np.ones(100_000)))
    array -= 1
    assert (np.asarray(array) == -1).all() and (session.run(variable) == 1).all()


def test_arrays_do_not_grow_the_graph(session):
    assert float((gnp.ones(5) * 2).sum()) == 10 and not session.graph.get_operations()


def test_arrays_of_two_sessions_do_not_mix(session):
    x, fed = gnp.ones(3), gs.placeholder(gs.float64)
    with gs.Session() as other:
        y = gnp.ones(3)
        assert (
            x.device != y.device and np.zeros(2, like=x).device == np.pad(x, 1).device == x.device
        )
        with pytest.raises(ValueError, match="different sessions"):
            x + y
        with pytest.raises(ValueError, match="its own session"):
            other.run(fed + 1, {fed: x})
        assert_same(x + session.put(y) + y.sum().block_until_ready(), np.full(3, 5.0))


def test_an_array_says_that_its_session_is_closed():
    with gs.Session():
        x = gnp.ones(3).block_until_ready()
    for use in np.asarray, np.sin:
        with pytest.raises(RuntimeError, match="session is closed"):
            use(x)


def test_copies_and_pickles_hold_the_values():
    x = gnp.ones(3)
    copies = [copy.copy(x), copy.deepcopy(x), pickle.loads(pickle.dumps(x))]
    x += 1
    assert [np.asarray(own).tolist() for own in copies] == [[1, 1, 1]] * 3

"""What running a cell again relies on."""

import sys
import weakref

import numpy as np
import pytest
from support.clusters import PS, WORKER0, WORKER1, held, wait_until

import graphspan as gs


def test_an_interactive_session_is_the_default_until_it_closes():
    graph, outside = gs.Graph(), gs.get_default_graph()
    gs.InteractiveSession(graph=graph)
    assert (gs.constant(2) + 1).eval() == 3
    assert graph.get_operations()
    gs.get_default_session().close()
    assert (gs.get_default_session(), gs.get_default_graph()) == (None, outside)


def test_a_replaced_interactive_session_ends_unless_it_is_kept(cluster, fresh_graph):
    wait_until(lambda: held(cluster, "sessions") == 0)
    kept = gs.InteractiveSession(cluster.target)
    for _ in range(3):
        gs.InteractiveSession(cluster.target)
        assert gs.reduce_sum(gs.random_uniform([]) * np.ones(100_000, np.float32)).eval() >= 0
    gs.get_default_session().close()
    assert gs.get_default_session() is kept
    kept.close()
    wait_until(lambda: sum(held(cluster, x) for x in ("sessions", "plans", "constants")) == 0)


def test_graphs_with_large_constants_do_not_pile_up():
    graphs = []
    for _ in range(4):
        with gs.Graph().as_default() as graph, gs.Session() as session:
            session.run(gs.Variable(np.zeros(5_000_000)).initializer)
        graphs.append(weakref.ref(graph))
    assert [graph() for graph in graphs[:2]] == [None, None]


def test_shared_variables_are_listed_and_freed(cluster, fresh_graph):
    with gs.container("listed"), gs.device(PS):
        table = gs.Variable(np.zeros((1000, 10), np.float32), name="listed_table")
        with gs.device(WORKER1):
            count = gs.Variable(0, name="listed_count")
    with gs.Session(cluster.target) as session:
        session.run(gs.global_variables_initializer())
        assert [v for v in session.list_variables() if v.container == "listed"] == [
            ("listed_table", PS, "listed", gs.float32, (1000, 10), 40_000),
            ("listed_count", WORKER1, "listed", gs.int32, (), 4),
        ]
        assert [info.name for info in session.free_variables([table])] == ["listed_table"]
        assert session.run(count) == 0
        with pytest.raises(gs.errors.FailedPreconditionError, match="not initialised"):
            session.run(table)
        assert len(session.free_variables("listed_count:0")) == 1


def test_an_isolated_session_lists_only_its_own_variables(cluster_session):
    assert cluster_session.list_variables() == []
    cluster_session.run(gs.Variable([b"abc", b"de"], name="words").initializer)
    assert [(v.name, v.nbytes) for v in cluster_session.free_variables()] == [("words", 5)]
    assert cluster_session.list_variables() == []


def test_a_variable_takes_a_new_shape_from_a_new_graph(cluster):
    for rows in (3, 5):
        with gs.Graph().as_default(), gs.Session(cluster.target) as session:
            variable = gs.Variable(gs.ones([rows]), name="reshaped_by_a_rerun")
            session.run(variable.initializer)
            assert session.run(gs.reduce_sum(variable)) == rows


def test_what_a_py_func_prints_comes_before_its_result_or_error(cluster_session, capsys):
    def talk(x):
        print("got", x)
        print("careful", end="", file=sys.stderr)
        return np.float32(1 / float(x))

    x = gs.placeholder(gs.float32, [])
    with gs.device(WORKER0):
        talked = gs.py_func(talk, [x], gs.float32)
    with gs.device(WORKER1):
        y = talked + 1
    for _ in range(20):
        assert cluster_session.run(y, {x: 2}) == 1.5
        assert capsys.readouterr() == ("got 2.0\n", "careful")
    with pytest.raises(gs.errors.UnknownError, match="ZeroDivisionError"):
        cluster_session.run(y, {x: 0})
    assert capsys.readouterr().out == "got 0.0\n"


def test_a_generator_prints_to_its_client(cluster_session, capsys):
    def generate():
        for index in range(3):
            print("making", index)
            yield index

    dataset = gs.data.Dataset.from_generator(generate, gs.int32).prefetch(2)
    element = dataset.make_one_shot_iterator().get_next()
    assert [cluster_session.run(element) for _ in range(3)] == [0, 1, 2]
    assert capsys.readouterr().out == "making 0\nmaking 1\nmaking 2\n"


def test_a_flood_of_text_is_cut_short(cluster_session, capsys):
    cluster_session.run(gs.py_func(lambda: print("x" * 30_000_000), [], []))
    out, err = capsys.readouterr()
    assert 0 < len(out) < 4_000_000
    assert "prints too much" in err

"""Whichever placement and order the search settles on, a program's results are the same."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphspan as gs
from graphspan.master.placing import solving
from graphspan.placement.model.simulator import urgent_first
from graphspan.placement.search.evaluator import Evaluator

ROWS = np.linspace(-1, 1, 32, dtype=np.float32).reshape(4, 8)


def weights(rows=8):
    return gs.Variable(gs.random_normal([rows, 8], stddev=0.3, seed=rows))


def train(session, loss, feeds=None):
    step = gs.train.AdamOptimizer(0.01).minimize(loss, gs.train.get_or_create_global_step())
    session.run(gs.global_variables_initializer())
    losses = [session.run([loss, step], feeds)[0] for _ in range(2)]
    return [*losses, *session.run(gs.global_variables())]


def branches_in_a_loop(session, folder):
    x, w, u = gs.placeholder(gs.float32, [None, 8]), weights(), weights()

    def body(n, h):
        return n + 1, gs.cond(n < 2, lambda: gs.tanh(h @ w), lambda: gs.sin(h @ u) + h)

    _, h = gs.while_loop(lambda n, h: n < 4, body, [0, x])
    return train(session, gs.reduce_sum(h * h), {x: ROWS})


def updates_in_a_loop(session, folder):
    total, w = gs.Variable(ROWS), weights()

    def body(n):
        with gs.control_dependencies([total.assign_add(gs.tanh(total @ w))]):
            return n + 1

    loop = gs.while_loop(lambda n: n < 3, body, [0])
    session.run(gs.global_variables_initializer())
    return [session.run(loop), session.run(total)]


def sparse_updates(session, folder):
    ids, table = gs.placeholder(gs.int32, [None]), weights(50)
    rows = gs.nn.embedding_lookup(table, ids) @ weights() + gs.gather(table, ids + 1)
    return train(session, gs.reduce_sum(gs.square(rows)), {ids: [3, 7, 3]})


def dataset_and_python(session, folder):
    data = gs.data.Dataset.from_tensor_slices(ROWS).map(lambda row: row * 2).repeat().batch(3)
    batch = gs.py_func(np.cos, [gs.data.make_one_shot_iterator(data).get_next()], gs.float32)
    return train(session, gs.reduce_sum(gs.tanh(gs.reshape(batch, [-1, 8]) @ weights())))


def growing_and_saved(session, folder):
    x, w = gs.placeholder(gs.float32, [None, 8]), weights()
    session.run(w.initializer)
    first = session.run(hidden := gs.tanh(x @ w), {x: ROWS})
    trained = train(session, gs.reduce_sum(hidden @ weights()), {x: ROWS})
    saver = gs.train.Saver()
    path = saver.save(session, str(folder / "model"))
    session.run(gs.global_variables_initializer())
    saver.restore(session, path)
    return [first, *trained, session.run(w)]


def odd_steps(session, folder):
    x, one, v = gs.placeholder(gs.float32), gs.constant(1.0), gs.Variable(2.0)
    text, empty = gs.placeholder(gs.string, [None]), gs.placeholder(gs.float32, [0, None])
    steps = [
        (v.initializer, {}),
        (gs.no_op(), {}),
        ([], {}),
        (one, {}),
        (v, {}),
        (v + 1, {v: 5}),
        (x, {x: 3}),
        (gs.reduce_sum(x * x), {x: ROWS}),
        (gs.size(text), {text: ["a"]}),
        (gs.reduce_sum(empty @ gs.transpose(empty)), {empty: np.zeros((0, 3))}),
        (gs.group(x), {x: 1}),
        (gs.cond(one > 0, lambda: one, lambda: x), {x: 1}),
    ]
    for fetches, feeds in steps:
        assert session.explain(fetches).summary()
        assert session.explain(fetches, feeds).to_html()
    return [result for step in steps if (result := session.run(*step)) is not None]


def outcome(program, folder, config=None):
    with gs.Graph().as_default(), gs.Session(config=config) as session:
        return program(session, folder)


@pytest.mark.parametrize("seed", [None, 0, 1, 2])
@pytest.mark.parametrize(
    "program",
    [
        branches_in_a_loop,
        updates_in_a_loop,
        sparse_updates,
        dataset_and_python,
        growing_and_saved,
        odd_steps,
    ],
)
def test_results_do_not_depend_on_the_placement(program, seed, tmp_path, monkeypatch):
    rng = random.Random(seed)

    def scatter(problem, objective, hint):
        where = problem.where([rng.choice(allowed) for allowed in problem.allowed])
        found = Evaluator(problem, objective, problem.limits()).outcome(where)
        return found._replace(order=urgent_first(problem.work, problem.hardware, where))

    if seed is not None:
        monkeypatch.setattr(solving, "search", scatter)
    config = gs.ConfigProto(
        auto_placement=gs.AutoPlacement(), device_count={"CPU": 3}, operation_timeout_in_ms=60_000
    )
    config.graph_options.enable_recv_scheduling = seed == 1
    config.graph_options.place_pruned_graph = seed == 2
    found, expected = outcome(program, tmp_path, config), outcome(program, tmp_path)
    for value, wanted in zip(found, expected, strict=True):
        assert_allclose(value, wanted, rtol=1e-4, atol=1e-6)

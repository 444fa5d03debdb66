"""Automatically placed steps, on real processes."""

import numpy as np
import pytest
from support.described import perceptron, used
from support.random_graphs import RandomGraph

import graphspan as gs
from graphspan.tracing.cost_model import NodeCost

OBJECTIVES = ["latency", "throughput"]
MIB = 1 << 20


def automatic(objective, isolate=True, **options):
    placement = gs.AutoPlacement(objective, **options)
    return gs.ConfigProto(auto_placement=placement, isolate_session_state=isolate)


def scattering(seed):
    """A cost model by which every node is slow, so that even small graphs are cut all over."""
    rng = np.random.default_rng(seed)
    return gs.CostModel(
        [
            NodeCost(op.name, op.type, "", index, compute_cost=int(rng.integers(1_000, 50_000)))
            for index, op in enumerate(gs.get_default_graph().get_operations())
        ]
    )


@pytest.mark.parametrize("seed", range(10))
def test_random_graphs_with_branches_and_loops_give_the_same_results(cluster, seed):
    graph = RandomGraph(seed, ["", "", "", "", "/job:worker", "/job:ps"], side=4)
    config = automatic(OBJECTIVES[seed % 2], cost_model=scattering(seed))
    with gs.Session(cluster.target, config=config) as session:
        session.run(gs.global_variables_initializer())
        feeds = graph.random_feeds()
        results = session.run(graph.fetches, feeds)
        np.testing.assert_allclose(results, graph.expected(feeds), rtol=1e-7, atol=1e-9)
        assert len(used(session.explain(graph.fetches))) >= 3


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_training_gives_the_weights_of_one_device(cluster, objective):
    x, layers = perceptron([16] * 6)
    loss = gs.reduce_mean(gs.square(layers[-1] - 0.5))
    train = gs.train.MomentumOptimizer(0.1, 0.9).minimize(loss)
    feeds = {x: np.random.default_rng(0).standard_normal((8, 16))}

    def trained(session):
        session.run(gs.global_variables_initializer())
        for _ in range(3):
            session.run(train, feeds)
        return session.run(gs.trainable_variables())

    with gs.Session() as alone:
        expected = trained(alone)
    with gs.Session(cluster.target, config=automatic(objective, cost_model=scattering(0))) as split:
        np.testing.assert_allclose(trained(split), expected, rtol=1e-4, atol=1e-6)
        assert len(used(split.explain(train))) > 1


def test_a_session_with_another_graph_finds_the_shared_variables(cluster):
    with gs.container("automatic"):
        perceptron([512] * 4, rows=512)
    with gs.Session(cluster.target, config=automatic("throughput", isolate=False)) as session:
        session.run(gs.global_variables_initializer())
        assert len(used(session.explain(gs.global_variables()))) > 1
        expected = session.run(gs.global_variables())
    with gs.Graph().as_default(), gs.container("automatic"):
        variables = [gs.Variable(gs.zeros([512, 512]), name=f"l{i}/w") for i in range(3)]
        with gs.Session(cluster.target, config=automatic("latency", isolate=False)) as session:
            np.testing.assert_array_equal(session.run(variables), expected)
    gs.Session.reset(cluster.target, ["automatic"])


def shared_session(cluster, container, objective, trains):
    """A session of a graph of its own, and its variables. Only `trains` makes them worth moving."""
    with gs.Graph().as_default(), gs.container(container):
        if trains:
            perceptron([512] * 4, rows=512)
        else:
            for index in range(3):
                gs.Variable(gs.ones([512, 512]), name=f"l{index}/w")
        config = objective and automatic(objective, isolate=False)
        return gs.Session(cluster.target, config=config), gs.global_variables()


def initialise(session, variables):
    session.run([variable.initializer for variable in variables])


@pytest.mark.parametrize(
    ("objective", "trains"), [("throughput", True), ("throughput", False), (None, False)]
)
@pytest.mark.parametrize("first_step", ["initialises", "waits"])
def test_an_open_session_sees_what_another_initialises(cluster, objective, trains, first_step):
    first, ours = shared_session(cluster, "again", objective, trains)
    second, theirs = shared_session(cluster, "again", "throughput", not trains)
    with first, second:
        if first_step == "initialises":
            initialise(first, ours)
        else:
            assert not any(first.run(list(map(gs.is_variable_initialized, ours))))
        initialise(second, theirs)
        np.testing.assert_array_equal(first.run(ours), second.run(theirs))
    gs.Session.reset(cluster.target, ["again"])


def test_initialising_may_move_variables_that_no_open_session_uses(cluster):
    for trains in (False, True):
        session, variables = shared_session(cluster, "moved", "throughput", trains)
        with session:
            initialise(session, variables)
            assert (len(used(session.explain(variables))) > 1) == trains
    gs.Session.reset(cluster.target, ["moved"])


def test_a_new_variable_joins_the_shared_one_that_it_must_sit_with(cluster):
    first, ours = shared_session(cluster, "slots", "throughput", True)
    second, theirs = shared_session(cluster, "slots", "latency", False)
    slots = []
    for variable in theirs:
        with second.graph.as_default(), gs.container("slots"), gs.colocate_with(variable):
            slots.append(gs.Variable(gs.zeros([512, 512])))
    with first, second:
        initialise(first, ours)
        initialise(second, slots)
        sums = [slot.assign_add(variable) for slot, variable in zip(slots, theirs, strict=True)]
        np.testing.assert_array_equal(second.run(sums), first.run(ours))
    gs.Session.reset(cluster.target, ["slots"])


def test_input_pipelines_and_savers_work(cluster, tmp_path):
    rows = np.random.default_rng(0).standard_normal((3, 4, 4)).astype(np.float32)
    dataset = gs.data.Dataset.from_tensor_slices(rows).map(gs.tanh)
    element = gs.data.make_one_shot_iterator(dataset).get_next()
    totals = [gs.Variable(np.zeros((4, 4), np.float32)) for _ in range(2)]
    step = [totals[0].assign_add(gs.sin(element)), totals[1].assign_add(gs.cos(element))]
    saver, config = gs.train.Saver(), automatic("latency", cost_model=scattering(0))
    with gs.Session(cluster.target, config=config) as session:
        session.run(gs.global_variables_initializer())
        for _ in rows:
            session.run(step)
        assert len(used(session.explain(totals))) == 2
        path = saver.save(session, str(tmp_path / "model"))
    with gs.Session(cluster.target, config=config) as session:
        saver.restore(session, path)
        expected = [function(np.tanh(rows)).sum(0) for function in (np.sin, np.cos)]
        np.testing.assert_allclose(session.run(totals), expected, atol=1e-5)


def test_a_model_runs_on_workers_that_each_hold_a_part_of_it():
    rng = np.random.default_rng(0)
    matrices = rng.standard_normal((12, 1024, 1024), np.float32) / 32
    x = y = gs.placeholder(gs.float32, [None, 1024])
    expected = batches = rng.standard_normal((6, 16, 1024), np.float32)
    for matrix in matrices:
        y, expected = gs.tanh(y @ matrix), np.tanh(expected @ matrix)
    with gs.LocalCluster({"worker": gs.JobSpec(tasks=3, memory_limit=21 * MIB)}) as limited:
        for objective in OBJECTIVES:
            with gs.Session(limited.target, config=automatic(objective)) as session:
                results = list(session.map(y, ({x: batch} for batch in batches)))
                np.testing.assert_allclose(results, expected, atol=1e-4)
                assert [load.memory_limit for load in session.explain(y).devices] == [21 * MIB] * 3
        bounded = automatic("latency", max_shapes={x: [4096, 1024]})
        with (
            gs.Session(limited.target, config=bounded) as session,
            pytest.raises(gs.errors.ResourceExhaustedError, match="more than its limit"),
        ):
            session.run(y, {x: batches[0]})

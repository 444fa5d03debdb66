"""The simulator, the shapes that it works from, and what `explain` shows."""

import itertools
import random
import statistics

import numpy as np
import pytest
from support.described import Described, perceptron, worker, workers

import graphspan as gs
from graphspan.placement.model.hardware import STEP_S, Hardware
from graphspan.placement.model.simulator import simulate
from graphspan.placement.model.work import Value, Work, WorkUnit
from graphspan.placement.search.choose import search
from graphspan.placement.search.evaluator import Evaluator
from graphspan.placement.search.problem import Problem


def test_the_simulator_overlaps_devices_and_sends_a_tensor_once():
    hardware = Hardware([worker(0), worker(1)], {})
    link = hardware.links[0][1]._replace(latency_s=1, bytes_per_s=50, message_s=0, end_s_per_byte=0)
    hardware.links = [[link] * 2] * 2
    values = [Value("a", 0, 100, 100), Value("b", 1, 50, 50)]
    jobs = [
        WorkUnit("a", (4,), (), (0,)),
        WorkUnit("b", (5,), (0,), (1,)),
        WorkUnit("c", (6,), (0,)),
        WorkUnit("d", (7,), (0,)),
        WorkUnit("e", (1,), (1,)),
    ]
    run = simulate(Work(jobs, values), hardware, [0, 1, 1, 0, 0], range(5))
    assert run.starts == [0, 7, 12, 4, 14]
    assert (run.step_s, run.interval_s, run.busy_s) == (18 + STEP_S, 12, [12, 11])


@pytest.mark.parametrize("objective", ["latency", "throughput"])
def test_plans_are_close_to_the_best_of_all(objective):
    hardware, ratios = Hardware([worker(0), worker(1)], {}), []
    for rng in map(random.Random, range(12)):
        values = [Value(str(i), i, *[rng.randrange(30_000_000)] * 2) for i in range(8)]
        jobs = [
            WorkUnit(str(i), (rng.uniform(1e-3, 1e-2),), tuple(rng.sample(range(i), i // 3)), (i,))
            for i in range(8)
        ]
        problem = Problem(Work(jobs, values), hardware, range(8), [(0, 1)] * 8)
        evaluator = Evaluator(problem, objective, problem.limits())
        best = min(evaluator.outcome([*w]).seconds for w in itertools.product((0, 1), repeat=8))
        ratios.append(search(problem, objective).seconds / best)
    assert 1 <= statistics.fmean(ratios) < 1.05


def computed_shape():
    x = gs.placeholder(gs.float32, [None, None, 12], name="x")
    dims = gs.shape(x, out_type=gs.int64)
    rows = gs.gather(dims, [0]) * gs.gather(dims, [1])
    wanted = gs.concat([rows, gs.constant([-1], gs.int64)], 0)
    wanted = gs.where(gs.equal(wanted, -1), gs.ones_like(wanted) * 12, wanted)
    y = gs.tile(gs.reshape(x, wanted), [2, 1], name="y")
    with gs.device(worker(1)):
        return x, gs.reduce_sum(y)


def test_shapes_that_the_step_computes_follow_from_its_feeds():
    x, total = computed_shape()
    plan = Described(workers(2), None).explain(total, {x: (5, 7, 12)})
    assert plan.transfers == [("y", worker(0), worker(1), 2 * 5 * 7 * 12 * 4)]
    assert plan.assumed_shapes == []


@pytest.mark.parametrize("shapes", [None, (3,)])
def test_without_a_fitting_feed_the_plan_says_what_it_assumed(shapes):
    x, total = computed_shape()
    plan = Described(workers(2), None).explain(total, shapes and {x: shapes})
    assert plan.transfers[0].wire_bytes is None
    assert "Shapes are assumed for x." in str(plan)


def test_a_step_with_nothing_to_compute_can_be_explained():
    x = gs.placeholder(gs.float32)
    for objective in (None, "latency"):
        plan = Described(workers(2), objective).explain([x, gs.constant(1)])
        assert plan.predicted_step_s < 1e-3


def test_text_and_page_show_time_memory_and_cuts():
    x, layers = perceptron([1000] * 3)
    plan = Described(workers(2, memory_limit=10**9), "throughput").explain(
        layers[-1], {x: (250, 1000)}
    )
    time = f"{1e3 * plan.predicted_step_s:.3g} ms"
    assert str(plan).startswith(f"Predicted step time: {time}")
    assert "worker:0 CPU:0 -> worker:1 CPU:0, 1 MB" in str(plan)
    for shown in (time, "6 MB of 1 GB", "1 MB"):
        assert shown in str(plan)
        assert shown in plan.to_html()


def test_any_session_predicts_from_its_own_cost_model_and_scales_it_to_the_feeds():
    x = gs.placeholder(gs.float32, [None, 256])
    y = gs.matmul(x, np.ones((256, 256), np.float32), name="y")
    rows = np.ones((512, 256), np.float32)
    options = gs.GraphOptions(build_cost_model=1)
    with gs.Session(config=gs.ConfigProto(graph_options=options)) as session:
        assert not session.explain(y, {x: rows}).measured
        session.run(y, {x: rows})
        [cost] = [node for node in session.cost_model.node if node.name == "y"]
        same, tall = session.explain(y, {x: rows}), session.explain(y, {x: np.tile(rows, (8, 1))})
    assert same.measured
    assert same.devices[0].busy_s == pytest.approx(cost.compute_cost / 1e6)
    assert tall.devices[0].busy_s == pytest.approx(8 * same.devices[0].busy_s, rel=0.05)

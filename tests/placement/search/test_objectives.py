"""What each objective makes of a graph, on described devices."""

import collections

import numpy as np
import pytest
from support.described import Described, dense, perceptron, used, worker, workers

import graphspan as gs
from graphspan.protocol.placement import TaskTraits
from graphspan.tracing.cost_model import LinkCost, NodeCost

OBJECTIVES = ["latency", "throughput"]


def towers(count, rows=512, width=512, depth=2):
    x, ends = gs.placeholder(gs.float32, [rows, width], name="x"), []
    for tower in range(count):
        y = x
        for layer in range(depth):
            y = dense(y, width, f"t{tower}_{layer}")
        ends.append(gs.reduce_sum(y))
    return x, gs.add_n(ends)


def products(plan):
    """How many matrix products each device has."""
    return collections.Counter(node.device for node in plan.nodes if node.op == "MatMul")


def apart(count, **traits):
    return [TaskTraits(host=f"host{index}", **traits) for index in range(count)]


def test_latency_runs_independent_towers_side_by_side():
    _, total = towers(3)
    plan = Described(workers(3)).explain(total)
    assert list(products(plan).values()) == [2, 2, 2]
    assert [transfer.wire_bytes for transfer in plan.transfers] == [4, 4]
    assert plan.predicted_step_s < 0.4 * Described(workers(3), None).explain(total).predicted_step_s


def test_latency_leaves_a_chain_whole_and_throughput_cuts_it_evenly():
    _, layers = perceptron([512] * 7, rows=256)
    assert used(Described(workers(3)).explain(layers[-1])) == {worker(0)}
    plan = Described(workers(3), "throughput").explain(layers[-1])
    assert list(products(plan).values()) == [2, 2, 2]
    assert [transfer.wire_bytes for transfer in plan.transfers] == [256 * 512 * 4] * 2
    assert plan.predicted_interval_s < 0.4 * plan.predicted_step_s


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_small_graph_stays_on_the_default_device(objective):
    _, total = towers(3, rows=4, width=8)
    assert used(Described(workers(3), objective).explain(total)) == {worker(0)}


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_the_shapes_of_the_feeds_decide_whether_a_split_pays(objective):
    x = gs.placeholder(gs.float32, [None, 16])
    ends = [gs.reduce_sum(gs.exp(gs.sin(x))), gs.reduce_sum(gs.cos(gs.tanh(x)))]
    ends = [end + gs.reduce_sum(gs.matmul(x, x + end, transpose_b=True)) for end in ends]
    session = Described(workers(2), objective)
    assert len(used(session.explain(ends, {x: (2, 16)}))) == 1
    assert len(used(session.explain(ends, {x: (4096, 16)}))) == 2


def test_throughput_cuts_where_the_tensor_is_small():
    _, layers = perceptron([1024, 1024, 1024, 16, 1024, 1024, 1024], rows=512)
    plan = Described(workers(2), "throughput").explain(layers[-1])
    assert [transfer.wire_bytes for transfer in plan.transfers] == [512 * 16 * 4]


def test_throughput_does_not_send_back_and_forth_for_a_slightly_better_balance():
    _, layers = perceptron([64, 64, 1024, 1024, 992, 16], rows=512)
    plan = Described(workers(2), "throughput").explain(layers[-1])
    assert [(cut.source, cut.target) for cut in plan.transfers] == [(worker(0), worker(1))]


def test_throughput_gives_a_faster_device_more():
    _, layers = perceptron([1024] * 10, rows=512)
    plan = Described([TaskTraits(threads=1), TaskTraits(threads=2)], "throughput").explain(
        layers[-1]
    )
    assert products(plan) == {worker(0): 3, worker(1): 6}


def test_latency_takes_a_chain_to_the_fastest_device_that_can_run_it():
    _, layers = perceptron([1024] * 4, rows=512)
    text = gs.as_string(gs.reduce_sum(layers[-1]), name="text")
    fast = [TaskTraits(threads=1), TaskTraits(threads=8)]
    assert products(Described(fast).explain(text)) == {worker(1): 3}
    plan = Described(workers(2), gpus=[1]).explain(text)
    assert products(plan) == {worker(1, "GPU"): 3}
    assert "CPU" in plan.placement["text"]


def test_bfloat16_makes_a_cut_pay_unless_the_tensor_is_exact():
    def plan(bfloat16):
        options = gs.GraphOptions(enable_bfloat16_sendrecv=bfloat16)
        link = LinkCost(worker(0), worker(1), latency_us=100, bytes_per_s=4e7)
        config, model = gs.ConfigProto(graph_options=options), gs.CostModel(link=[link])
        return Described(apart(2), "throughput", config, cost_model=model).explain(layers[-1])

    _, layers = perceptron([1024] * 3, rows=512)
    assert plan(False).transfers == []
    assert [transfer.wire_bytes for transfer in plan(True).transfers] == [512 * 1024 * 2]
    with gs.exact_transfers():
        _, layers = perceptron([1024] * 3, rows=512)
    assert plan(True).transfers == []


def test_measured_costs_override_the_estimates():
    _, layers = perceptron([64] * 7, rows=8)
    costs = [
        NodeCost(f"l{index}/product", "MatMul", worker(0), index, compute_cost=microseconds)
        for index, microseconds in enumerate([50_000, 10_000, 10_000, 10_000, 10_000, 10_000])
    ]
    plan = Described(workers(2), "throughput", cost_model=gs.CostModel(costs)).explain(layers[-1])
    assert products(plan) == {worker(0): 1, worker(1): 5}
    assert plan.measured
    assert plan.predicted_step_s == pytest.approx(0.1, rel=0.01)
    assert plan.predicted_interval_s == pytest.approx(0.05, rel=0.01)


def test_a_device_that_was_measured_to_be_slow_gets_less():
    _, layers = perceptron([64] * 9, rows=8)
    costs = [
        NodeCost(
            f"l{i}/product", "MatMul", worker(i // 4), i, compute_cost=30_000 if i < 4 else 10_000
        )
        for i in range(8)
    ]
    plan = Described(workers(2), "throughput", cost_model=gs.CostModel(costs)).explain(layers[-1])
    assert products(plan) == {worker(0): 2, worker(1): 6}


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_pins_and_colocation_hold(objective):
    x = gs.placeholder(gs.float32, [512, 512])
    with gs.device("/job:worker/task:2"):
        first, second = dense(x, 512, "first"), dense(x, 512, "second")
    third = dense(x, 512, "third")
    with gs.colocate_with(third):
        fourth = dense(x, 512, "fourth")
    plan = Described(workers(4), objective).explain([first, second, third, fourth, dense(x, 512)])
    on = plan.placement
    assert {on[name] for name in on if name.startswith(("first", "second"))} == {worker(2)}
    assert {on[name] for name in on if name.startswith("fourth")} == {on["third"]}
    assert len(used(plan)) >= 3


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_partial_request_and_the_device_filters_narrow_the_choice(objective):
    with gs.device("/cpu:0"):
        _, total = towers(4)
    config = gs.ConfigProto(device_filters=["/job:worker/task:2"])
    plan = Described(workers(4), objective, config, gpus=[0]).explain(total)
    assert used(plan) == {worker(0), worker(2)}


def test_the_body_of_a_loop_is_cut_and_counted_as_often_as_it_runs():
    weights = [gs.Variable(gs.zeros([512, 512])) for _ in range(2)]

    def loop(count):
        def body(i, y):
            return i + 1, gs.tanh(y @ weights[0]) + gs.tanh(y @ weights[1])

        return gs.while_loop(lambda i, y: i < count, body, [0, x])[1]

    x = gs.placeholder(gs.float32, [512, 512])
    short, long = loop(4), loop(40)
    session = Described(workers(2))
    plans = [session.explain(short), session.explain(long)]
    assert [list(products(plan).values()) for plan in plans] == [[1, 1], [1, 1]]
    assert plans[1].predicted_step_s / plans[0].predicted_step_s == pytest.approx(10, rel=0.05)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_the_region_of_a_branch_is_cut(objective):
    x, flag = gs.placeholder(gs.float32, [512, 512]), gs.placeholder(gs.bool, [])
    y = gs.cond(flag, lambda: gs.tanh(x @ x) + gs.tanh(gs.transpose(x) @ x), lambda: x)
    assert list(products(Described(workers(2), objective).explain(y)).values()) == [1, 1]


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_plans_repeat_and_a_run_follows_its_explanation(objective):
    rng = np.random.default_rng(0)
    values = [gs.placeholder(gs.float32, [256, 256])]
    for _ in range(30):
        a, b = rng.integers(len(values), size=2)
        values.append(gs.matmul(values[a], gs.sin(values[b]) + rng.random()))
    first, second = Described(apart(3), objective), Described(apart(3), objective)
    plan = first.explain(values[1:])
    assert len(used(plan)) == 3
    assert second.explain(values[1:]).placement == plan.placement
    ran = second.plan(values[1:], {values[0]: (256, 256)})
    assert all(value.op.name in ran[plan.placement[value.op.name]] for value in values[1:])


def test_a_device_runs_first_what_another_is_waiting_for():
    x = gs.placeholder(gs.float32, [512, 512])
    with gs.device(worker(0)):
        idle, awaited = gs.matmul(x, x, name="idle"), gs.matmul(x, x + 1, name="awaited")
    with gs.device(worker(1)):
        last = awaited @ awaited
    names = Described(workers(2)).plan([idle, last], {x: (512, 512)})[worker(0)]
    assert names.index("awaited") < names.index("idle")


def test_a_wide_graph_is_spread_over_many_devices():
    _, total = towers(32, depth=3)
    plan = Described(apart(16)).explain(total)
    assert set(products(plan).values()) == {6}


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"objective": "speed"}, ValueError, "'latency', 'throughput'"),
        ({"cost_model": "costs.json"}, TypeError, "CostModel.load"),
        ({"max_shapes": [8, 8]}, TypeError, "map tensors"),
        ({"max_shapes": {"x": None}}, ValueError, "list its dimensions"),
        ({"max_dimension": -1}, ValueError, "0 or more"),
    ],
)
def test_bad_options_are_refused(options, error, text):
    with pytest.raises(error, match=text):
        gs.AutoPlacement(**options)


def test_the_config_wants_an_auto_placement():
    with pytest.raises(TypeError, match="AutoPlacement"):
        gs.ConfigProto(auto_placement=True)

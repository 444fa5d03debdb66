"""Memory: what is predicted, what limits do to a plan, and the error when nothing fits."""

import re

import numpy as np
import pytest
from support.described import Described, dense, perceptron, used, worker, workers

import graphspan as gs
from graphspan.protocol.placement import TaskTraits

MIB = 1 << 20
OBJECTIVES = ["latency", "throughput"]


def test_the_peak_counts_weights_once_views_never_and_tensors_while_they_live():
    x = gs.placeholder(gs.float32, [256, 1024])  # 1 MiB
    weights = gs.Variable(gs.zeros([1024, 1024]))
    y = gs.tanh(x @ gs.transpose(weights))  # tanh writes over the product.
    for _ in range(5):
        y = gs.identity(gs.reshape(y, [256, 1024]) @ weights)
    [load] = Described(workers(1), None).explain(y).devices
    assert load.weight_bytes == pytest.approx(4 * MIB, abs=100)
    assert load.peak_bytes - load.weight_bytes == 3 * MIB  # The feed stays to the end.


def test_tensors_that_are_sent_early_count_on_their_receiver():
    with gs.device(worker(0)):
        weights = [gs.Variable(gs.zeros([512, 512])) for _ in range(8)]
    with gs.device(worker(1)):
        y = gs.placeholder(gs.float32, [512, 512])
        for matrix in weights:
            y = y @ matrix

    def peak(scheduled):
        config = gs.ConfigProto(graph_options=gs.GraphOptions(enable_recv_scheduling=scheduled))
        return Described(workers(2), None, config).explain(y).predicted_peak_bytes[worker(1)]

    assert peak(False) >= 9 * MIB
    assert peak(True) <= 4 * MIB


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("limit", [40 * MIB, 33 * MIB])
def test_a_chain_that_no_device_holds_is_cut_no_more_than_it_must(objective, limit):
    x = y = gs.placeholder(gs.float32, [8, 1024])
    for layer in range(24):
        y = gs.tanh(y @ np.full((1024, 1024), layer, np.float32))
    plan = Described(workers(3, memory_limit=limit), objective).explain(y, {x: (8, 1024)})
    assert len(plan.transfers) == 2
    assert all(load.peak_bytes <= load.memory_limit == limit for load in plan.devices)
    assert sum(load.weight_bytes for load in plan.devices) == 96 * MIB


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_unequal_limits_are_each_honoured(objective):
    _, layers = perceptron([1024] * 13, rows=8)
    tasks = [TaskTraits(memory_limit=limit * MIB) for limit in (10, 38, 14)]
    plan = Described(tasks, objective).explain(layers[-1])
    assert all(load.peak_bytes <= load.memory_limit for load in plan.devices)


def test_a_session_can_lower_the_limits_but_not_raise_them():
    _, layers = perceptron([1024] * 5, rows=8)
    tasks = [TaskTraits(), TaskTraits(memory_limit=10 * MIB)]
    plan = Described(tasks, memory_limit=14 * MIB).explain(layers[-1])
    assert [load.memory_limit for load in plan.devices] == [14 * MIB, 10 * MIB]


def test_a_gpu_has_a_limit_of_its_own():
    _, layers = perceptron([1024] * 7, rows=256)
    task = TaskTraits(device_memory=((worker(0, "GPU"), 20 * MIB),))
    peaks = Described([task], gpus=[0]).explain(layers[-1]).predicted_peak_bytes
    assert 12 * MIB < peaks[worker(0, "GPU")] <= 20 * MIB
    assert peaks[worker(0)] > 8 * MIB


def test_the_error_says_by_how_much_and_what_is_largest():
    x = gs.placeholder(gs.float32, [1, 1000])
    y = dense(dense(x, 1000, "small"), 10_000, "huge")
    with pytest.raises(gs.errors.ResourceExhaustedError) as caught:
        Described(workers(2, memory_limit=30_000_000), shard=False).explain(y)
    text = caught.value.message
    assert "needs 40 MB, which is 10 MB more than its limit of 30 MB" in text
    assert "largest:    weight 'huge/w', 40 MB" in text
    assert "'huge/w' fits no device, so shard it" in caught.value.remedy


def test_a_live_tensor_can_be_what_does_not_fit():
    x = gs.placeholder(gs.float32, [None, 1], name="x")
    total = gs.reduce_sum(gs.matmul(x, x, transpose_b=True, name="square"))
    session = Described(workers(2, memory_limit=30_000_000))
    assert len(used(session.explain(total, {x: (1000, 1)}))) == 1
    with pytest.raises(gs.errors.ResourceExhaustedError, match="tensor 'square', 100 MB"):
        session.explain(total, {x: (5000, 1)})


@pytest.mark.parametrize("bound", [{"max_shapes": {"x": [2048, None]}}, {"max_dimension": 2048}])
def test_bounds_plan_the_memory_and_the_feeds_the_time(bound):
    x, layers = perceptron([1024] * 9)
    tasks, fed = workers(2, memory_limit=46 * MIB), {x: (4, 1024)}
    free = Described(tasks).explain(layers[-1], fed)
    bounded = Described(tasks, **bound).explain(layers[-1], fed)
    assert (len(used(free)), len(used(bounded))) == (1, 2)
    assert max(bounded.predicted_peak_bytes.values()) >= 32 * MIB
    assert bounded.predicted_step_s < 1.5 * free.predicted_step_s


def test_a_bound_applies_to_a_size_that_depends_on_the_data():
    count = gs.placeholder(gs.int32, [])
    filled = gs.fill([count], 1.0)
    session = Described(workers(1), max_shapes={filled: [MIB]})
    plan = session.explain(gs.reduce_sum(filled), {count: ()})
    assert plan.predicted_peak_bytes[worker(0)] == pytest.approx(4 * MIB, abs=100)
    assert plan.assumed_shapes == []


@pytest.mark.parametrize(
    ("shapes", "text"), [({"y": [4]}, "'y:0', which is not in"), ({"x": [4]}, r"is \[\?, 8\]")]
)
def test_a_bound_must_suit_a_tensor(shapes, text):
    _, layers = perceptron([8, 8])
    with pytest.raises(gs.errors.InvalidArgumentError, match=text):
        Described(workers(2), max_shapes=shapes).explain(layers[-1])


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_later_step_uses_large_constants_where_they_are(objective):
    layers = [gs.placeholder(gs.float32, [64, 512])]
    for layer in range(8):
        layers.append(layers[-1] @ np.full((512, 512), layer, np.float32))
    session, fed = Described(workers(2, memory_limit=5 * MIB), objective), {layers[0]: (64, 512)}
    session.plan(layers[-1], fed)
    whole, part = session.explain(layers[-1]), session.explain(layers[4])
    assert part.placement.items() <= whole.placement.items()


def test_weights_of_earlier_steps_take_up_room():
    x = gs.placeholder(gs.float32, [1, 1024])
    ys = [x @ np.full((1024, 1024), index, np.float32) for index in range(3)]
    session, fed = Described(workers(2, memory_limit=5 * MIB)), {x: (1, 1024)}
    assert [[*session.plan(y, fed)] for y in ys[:2]] == [[worker(0)], [worker(1)]]
    with pytest.raises(gs.errors.ResourceExhaustedError):
        session.plan(ys[2], fed)


def pairs_of_pairs(x):
    """Only the data says how long the result is, and the planner's guess is a square each time."""
    products = gs.reshape(x[:, None] * x, [-1])
    return products[: gs.cast(x[0], gs.int32)]


@pytest.mark.parametrize("max_dimension", [0, 64])
@pytest.mark.parametrize("grow", [pairs_of_pairs, lambda x: gs.unique(gs.concat([x] * 9, 0))[0]])
def test_guessed_shapes_stay_bounded_and_the_error_names_max_shapes(grow, max_dimension):
    with gs.Graph().as_default():
        x = lengths = gs.Variable([1.0], shape=[None], name="lengths")
        for _ in range(20):
            x = grow(x)

        def session(limit):
            goal = gs.AutoPlacement(memory_limit=limit, max_dimension=max_dimension or None)
            return gs.Session(config=gs.ConfigProto(auto_placement=goal))

        with session(50 * 10**6) as roomy:
            roomy.run(lengths.initializer)
            assert roomy.run(x).tolist() == [1]
        with session(10**6) as tight, pytest.raises(gs.errors.ResourceExhaustedError) as caught:
            tight.explain(x)
    assert re.search(r"needs [\d.]+ MB", caught.value.message)
    assert "guessed:" in caught.value.message
    assert "max_shapes" in caught.value.remedy

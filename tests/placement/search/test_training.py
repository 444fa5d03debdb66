"""Variables under automatic placement."""

import collections

import pytest
from support.described import Described, dense, perceptron, used, worker, workers

import graphspan as gs

MIB = 1 << 20
OBJECTIVES = ["latency", "throughput"]


def trainer(widths, rows, optimizer=gs.train.GradientDescentOptimizer):
    x, layers = perceptron(widths, rows)
    return x, optimizer(0.1).minimize(gs.reduce_mean(gs.square(layers[-1])))


def locations(partitions):
    names = {variable.op.name for variable in gs.global_variables()}
    return {name: device for device, own in partitions.items() for name in own if name in names}


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_initialising_puts_variables_where_the_training_step_wants_them(objective):
    x = gs.placeholder(gs.float32, [512, 512])
    ends = [dense(dense(x, 512, f"{side}0"), 512, f"{side}1") for side in "ab"]
    train = gs.train.AdamOptimizer().minimize(sum(map(gs.reduce_mean, ends)))
    gs.train.Saver()
    session = Described(workers(2), objective)
    initialised = locations(session.plan(gs.global_variables_initializer()))
    assert initialised["a0/w"] == initialised["a1/w"] != initialised["b0/w"] == initialised["b1/w"]
    assert locations(session.plan(train, {x: (512, 512)})) == initialised
    plan = session.explain(train)
    updates = [op for op in x.graph.get_operations() if op.type == "ApplyAdam"]
    assert len(updates) == 4
    for update in updates:
        devices = {plan.placement[tensor.op.name] for tensor in update.inputs[:3]}
        assert devices == {plan.placement[update.name]}
    assert max(transfer.wire_bytes for transfer in plan.transfers) < 100


def test_a_pipeline_keeps_each_layers_forward_and_backward_parts_together():
    _, train = trainer([1024] * 13, rows=128)
    plan = Described(workers(3), "throughput").explain(train)
    counts = collections.Counter(node.device for node in plan.nodes if node.op == "MatMul")
    assert sorted(counts.values()) == [11, 12, 12]
    assert max(transfer.wire_bytes for transfer in plan.transfers) == 128 * 1024 * 4
    assert len(plan.transfers) <= 6


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_variables_with_their_slots_are_spread_to_fit(objective):
    _, train = trainer([1024] * 10, rows=8, optimizer=gs.train.AdamOptimizer)
    session = Described(workers(3, memory_limit=56 * MIB), objective)
    session.plan(gs.global_variables_initializer())
    plan = session.explain(train)
    assert [load.weight_bytes // MIB for load in plan.devices] == [36] * 3
    assert max(plan.predicted_peak_bytes.values()) <= 56 * MIB


def test_variables_that_fit_nowhere_fail_when_they_are_initialised():
    trainer([1024] * 10, rows=8)
    with pytest.raises(gs.errors.ResourceExhaustedError, match=r"weight 'l./w'"):
        Described(workers(2, memory_limit=10 * MIB)).plan(gs.global_variables_initializer())


def test_variables_stay_when_the_graph_grows():
    x, layers = perceptron([512] * 5, rows=512)
    session = Described(workers(2), "throughput")
    before = locations(session.plan(gs.global_variables_initializer()))
    y = layers[-1]
    for _ in range(8):
        y = dense(y, 512)
    train = gs.train.MomentumOptimizer(0.1, 0.9).minimize(gs.reduce_sum(y))
    after = locations(session.plan(gs.global_variables_initializer()))
    assert set(before.values()) == {worker(0), worker(1)}
    assert before.items() <= after.items()
    assert locations(session.plan(train, {x: (512, 512)})) == after


def test_joining_variables_that_are_already_apart_is_an_error():
    perceptron([512] * 3, rows=512)
    session = Described(workers(2), "throughput")
    session.plan(gs.global_variables_initializer())
    first, second = gs.global_variables()
    with gs.colocate_with(first), gs.colocate_with(second):
        total = first + second
    with pytest.raises(gs.errors.InvalidArgumentError, match="has put its state on"):
        session.plan(total)


def test_a_table_is_read_where_it_lies():
    ids = gs.placeholder(gs.int32, [512])
    tables = [gs.Variable(gs.zeros([100_000, 64])) for _ in range(2)]
    loss = gs.reduce_sum(gs.gather(tables[0], ids) * gs.gather(tables[1], ids))
    train = gs.train.GradientDescentOptimizer(0.1).minimize(loss)
    plan = Described(workers(2, memory_limit=40 * MIB)).explain(train)
    assert len(used(plan)) == 2
    assert max(transfer.wire_bytes for transfer in plan.transfers) <= 512 * 64 * 4


def test_a_part_that_cannot_be_placed_fails_only_its_own_steps_when_pruning():
    _, layers = perceptron([512] * 3, rows=512)
    with gs.device("/job:nowhere"):
        gs.sin(layers[-1])
    config = gs.ConfigProto(graph_options=gs.GraphOptions(place_pruned_graph=True))
    assert len(used(Described(workers(2), "throughput", config).explain(layers[-1]))) == 2


def test_an_urgent_update_does_not_overtake_an_earlier_read():
    x = gs.placeholder(gs.float32, [512, 512])
    with gs.device(worker(0)):
        v = gs.Variable(gs.zeros([512, 512]), name="v")
        before = gs.identity(v)
        other = x @ x
        updated = v.assign_add(x, name="update")
    with gs.device(worker(1)):
        slow = updated @ updated
    names = Described(workers(2)).plan([before, other, slow], {x: (512, 512)})[worker(0)]
    assert names.index("v/_read_1") < names.index("update") < names.index(other.op.name)

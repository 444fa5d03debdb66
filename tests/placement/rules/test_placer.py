"""The placement rules, on described devices: ps has a CPU, and worker 1 also has two GPUs."""

import pytest
from support.clusters import PS, WORKER0, WORKER1

import graphspan as gs
from graphspan.placement.rules.devices import DeviceSet
from graphspan.placement.rules.placer import place
from graphspan.protocol.settings import device_name

pytestmark = pytest.mark.usefixtures("fresh_graph")

PS_CPU, HOME_CPU, CPU = (device_name(task, "CPU", 0) for task in (PS, WORKER0, WORKER1))
GPU0, GPU1 = (device_name(WORKER1, "GPU", index) for index in (0, 1))


def choices(*tensors, soft=False, pinned=()):
    nodes = [op._as_node() for op in gs.get_default_graph().get_operations()]
    devices = DeviceSet([PS_CPU, HOME_CPU, CPU, GPU0, GPU1], WORKER0)
    placed = place(nodes, devices, {tensor.op._id: at for tensor, at in pinned}, soft=soft)
    return [placed[tensor.op._id] for tensor in tensors]


def devices_of(*tensors, **options):
    return [choice.device for choice in choices(*tensors, **options)]


@pytest.mark.parametrize(
    ("request_", "device"),
    [
        ("", HOME_CPU),
        ("/job:localhost/replica:0/task:0/device:CPU:0", HOME_CPU),
        ("/job:ps", PS_CPU),
        (WORKER1, GPU0),
        ("/task:1/cpu:0", CPU),
        ("/gpu:1", GPU1),
    ],
)
def test_a_partial_name_is_completed(request_, device):
    with gs.device(request_):
        assert devices_of(gs.constant(1.0)) == [device]


def test_an_op_without_a_gpu_kernel_prefers_the_cpu_of_its_task():
    with gs.device(WORKER1):
        text = gs.constant("a")
        assert devices_of(text, gs.equal(text, text)) == [CPU, CPU]


def no_gpu_kernel():
    with gs.device("/gpu:1"):
        before = gs.constant(1.0)
        return before, gs.as_string(before, name="moved"), CPU, "has no kernel"


def no_such_gpu():
    with gs.device("/gpu:1"):
        before = gs.constant(1.0)
    with gs.device(f"{WORKER1}/gpu:5"):
        return before, gs.exp(before, name="moved"), CPU, "no device matches"


def variable_on_a_cpu():
    with gs.device(PS):
        v = gs.Variable(1.0)
    with gs.device("/gpu:1"):
        before = gs.constant(1.0)
        return before, v.assign_add(before, name="moved"), PS_CPU, "must sit with its variable"


@pytest.mark.parametrize("case", [no_gpu_kernel, no_such_gpu, variable_on_a_cpu])
def test_soft_placement_moves_only_what_must_move(case):
    before, moved, device, cause = case()
    stays, moves = choices(before, moved, soft=True)
    assert (stays.device, moves.device) == (GPU1, device)
    assert cause in moves.reason
    with pytest.raises(gs.errors.InvalidArgumentError) as caught:
        choices(moved)
    for part in ["'moved'", cause, moved.device, f"{WORKER1}: CPU:0, GPU:0, GPU:1", "allow_soft"]:
        assert part in str(caught.value)
    assert caught.value._node_id == moved.op._id


def test_a_colocation_group_combines_its_requests():
    anchor = gs.constant(1.0)
    with gs.colocate_with(anchor), gs.device("/task:1"):
        first = gs.constant(2.0)
    with gs.colocate_with(anchor), gs.device("/gpu:1"):
        second = gs.constant(3.0)
    assert devices_of(anchor, first, second) == [GPU1] * 3
    with gs.colocate_with(anchor), gs.device(PS):
        third = gs.constant(4.0, name="third")
    with pytest.raises(gs.errors.InvalidArgumentError, match="'third': it must sit with"):
        choices(third)
    assert devices_of(anchor, third, soft=True) == [GPU1] * 2


def test_no_later_node_moves_a_variable():
    v = gs.Variable(1.0)
    with gs.device(WORKER1):
        update = v.assign_add(1.0)
    assert devices_of(v, update) == [HOME_CPU] * 2
    with gs.colocate_with(v), gs.device(PS):
        follower = gs.constant(1.0)
    with pytest.raises(gs.errors.InvalidArgumentError, match="must sit with VariableV2"):
        choices(v)
    assert devices_of(v, follower, soft=True) == [HOME_CPU] * 2


def test_a_node_with_state_stays_where_it_ran():
    noise = gs.random_uniform([])
    with gs.colocate_with(noise), gs.device(PS):
        follower = gs.constant(1.0)
    assert devices_of(noise) == [PS_CPU]
    assert devices_of(noise, follower, soft=True, pinned=[(noise, HOME_CPU)]) == [HOME_CPU] * 2


def test_a_shape_is_taken_where_its_tensor_is():
    with gs.device(PS):
        x = gs.placeholder(gs.float32)
    assert devices_of(gs.shape(x)) == [PS_CPU]

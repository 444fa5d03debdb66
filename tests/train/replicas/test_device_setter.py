"""The devices that `replica_device_setter` asks for."""

import pytest

import graphspan as gs

PS0, PS1, WORKER = "/job:ps/task:0", "/job:ps/task:1", "/job:worker"
setter = gs.train.replica_device_setter


@pytest.mark.parametrize(
    "options",
    [{"ps_tasks": 2}, {"cluster": {"ps": 2}}, {"cluster": {"ps": ["a:1", "b:1"], "worker": 3}}],
)
def test_variables_take_turns_and_their_slots_follow_them(sess, options):
    with gs.device(setter(**options)):
        a, b = gs.Variable(1.0), gs.get_variable("b", [])
        optimizer = gs.train.MomentumOptimizer(0.1, 0.9)
        loss = a * b
        optimizer.minimize(loss)
        c = gs.Variable(1.0)
    assert [v.device for v in (a, b, c, loss)] == [PS0, PS1, PS0, WORKER]
    assert [optimizer.get_slot(v, "momentum").device for v in (a, b)] == [PS0, PS1]
    assert [v.initial_value.device for v in (a, b)] == [PS0, PS1]


def test_without_parameter_servers_there_is_no_function():
    assert setter() is None
    assert setter(ps_tasks=2, cluster={"worker": 2}) is None


@pytest.mark.parametrize(
    ("merge", "expected"),
    [
        (True, [f"{PS0}/device:CPU:0", f"{WORKER}/device:CPU:0", "/job:cache", PS1]),
        (False, ["/device:CPU:0", "/device:CPU:0", "/job:cache", PS0]),
    ],
)
def test_inner_scopes_override_fields_or_everything(sess, merge, expected):
    with gs.device(setter(2, merge_devices=merge)):
        with gs.device("/cpu:0"):
            made = [gs.Variable(1), gs.constant(1)]
        with gs.device("/job:cache"):
            made.append(gs.Variable(1))
        made.append(gs.Variable(1))
    assert [item.device for item in made] == expected


def test_the_job_the_ops_and_the_strategy_can_be_chosen(sess):
    def by_size(op):
        return int(op.outputs[0].shape.num_elements() > 1)

    with gs.device(setter(2, "/job:store", ps_ops=["Const"], ps_strategy=by_size)):
        made = [gs.constant([1, 2]), gs.constant([3, 4]), gs.constant(1), gs.Variable(1)]
    tasks = [f"/job:store/task:{task}" for task in (1, 1, 0)]
    assert [item.device for item in made] == [*tasks, WORKER]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"ps_tasks": -1}, ValueError),
        ({"ps_tasks": 1, "ps_device": "ps"}, ValueError),
        ({"ps_tasks": 1, "ps_strategy": "round robin"}, TypeError),
        ({"cluster": ["ps"]}, TypeError),
    ],
)
def test_bad_arguments_are_rejected(options, error):
    with pytest.raises(error):
        setter(**options)

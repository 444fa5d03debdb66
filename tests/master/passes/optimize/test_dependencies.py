"""Identities, groups and control edges go only where they do nothing."""

import numpy as np
import pytest
from support.clusters import PS, WORKER1

import graphspan as gs


@pytest.fixture
def x(fresh_graph):
    return gs.placeholder(gs.float32, [], name="x")


def test_needless_identities_go(run, x):
    inner = gs.square(gs.identity(x), name="inner")
    y = gs.negative(gs.placeholder_with_default(gs.stop_gradient(gs.identity(inner)), []), name="y")
    assert run(y, {x: 3}, passes=[]).count("Identity") == 2
    step = run(y, {x: 3}, passes=["dependencies"])
    assert [node.op for node in step.nodes] == ["_Feed", "Square", "Neg", "_Fetch"]
    assert step.result == -9


def test_fetched_identities_and_targets_stay(run, x):
    fetched, target = gs.identity(-x, name="fetched"), gs.identity(x, name="target")
    step = run([fetched, -fetched, target.op], {x: 3})
    assert step.result == [-3, 3, None]
    assert step.named("fetched").op == step.named("target").op == "Identity"


@pytest.mark.parametrize("fed", [False, True])
def test_an_identity_on_another_device_stays(run, x, fed):
    source = x if fed else -x
    with gs.device("/cpu:1"):
        hop = gs.identity(gs.identity(source))
    step = run(gs.square(hop), {x: 3})
    assert [node.device[-5:] for node in step.nodes if node.op == "Identity"] == ["CPU:1"]
    assert step.count("_Send") == (1 if fed else 2)


def test_an_identity_that_waits_stays(run, x):
    with gs.control_dependencies([gs.Assert(x > 0, [x], name="check")]):
        checked = gs.identity(x, name="checked")
    assert run(-checked, {x: 3}).controls("checked") == ["check/Assert"]


def test_an_identity_that_brings_a_value_into_a_branch_stays(run, x):
    outside = -x
    taken = gs.placeholder(gs.bool, [])
    y = gs.cond(taken, lambda: gs.identity(outside, name="inside"), lambda: x)
    step = run(y, {x: 3, taken: True})
    assert (step.result, step.named("cond/inside").op) == (-3, "Identity")


def test_a_control_edge_on_an_identity_moves_to_its_source(run, x):
    with gs.control_dependencies([gs.identity(gs.sin(x, name="source"))]):
        y = gs.cos(x, name="y")
    step = run(y, {x: 3})
    assert (step.count("Identity"), step.controls("y")) == (0, ["source"])


def test_groups_give_way_to_their_members_once_each(run, x):
    a, b, c = gs.sin(x, name="a"), gs.cos(x, name="b"), gs.exp(x, name="c")
    with gs.control_dependencies([gs.group(gs.group(a, b), a, c), b, gs.no_op()]):
        y = gs.negative(c, name="y")
    assert run(y, {x: 3}, passes=[]).count("NoOp") == 3
    step = run(y, {x: 3}, passes=["dependencies"])
    assert (step.count("NoOp"), sorted(step.controls("y"))) == (0, ["a", "b"])


def test_a_group_between_many_members_and_many_users_stays(run, x):
    with gs.control_dependencies([gs.group(gs.sin(x), gs.cos(x), gs.exp(x))]):
        users = [x + 1, x + 2, x + 3]
    assert run(users, {x: 3}).count("NoOp") == 1


def test_a_group_on_a_device_of_its_own_stays(run, x):
    member = gs.sin(x)
    with gs.device("/cpu:1"):
        group = gs.group(member, name="group")
    with gs.control_dependencies([group]):
        assert run(-x, {x: 3}).named("group").device.endswith("CPU:1")


def test_edges_do_not_pile_up_along_a_chain_of_groups(run, x):
    group = gs.no_op()
    for n in range(200):
        group = gs.group(group, x + float(n + 1))
    with gs.control_dependencies([group]):
        step = run(-x, {x: 3})
    assert step.count("AddV2") == 200
    assert step.count("NoOp") < 20
    assert max(len(node.input) for node in step.nodes) < 20


def test_an_update_behind_groups_and_identities_comes_before_the_read(run):
    with gs.device("/cpu:1"):
        v = gs.Variable(1)
    with gs.control_dependencies([gs.group(gs.group(gs.identity(v.assign_add(1))))]):
        assert run(v * 1).result == 2


EXACT_REWRITES = {
    "identity": lambda fed, made: gs.identity(made),
    "duplicate": lambda fed, made: -fed,
    "arithmetic": lambda fed, made: made * 1,
    "reshape": lambda fed, made: gs.reshape(made, [1]),
    "constant": lambda fed, made: -gs.constant([1.001]),
}


@pytest.mark.parametrize("rewrite", EXACT_REWRITES)
def test_a_rewritten_tensor_still_travels_exactly(cluster, fresh_graph, rewrite):
    fed = gs.placeholder(gs.float32, [1])
    with gs.device(PS):
        made = -fed
        with gs.exact_transfers():
            exact = EXACT_REWRITES[rewrite](fed, made)
    with gs.device(WORKER1):
        received = [gs.identity(made), gs.identity(exact)]
    config = gs.ConfigProto(graph_options=gs.GraphOptions(enable_bfloat16_sendrecv=True))
    with gs.Session(cluster.target, config=config) as session:
        assert session.run(received, {fed: [1.001]}) == [-1, np.float32(-1.001)]

"""What the planner makes of a graph, with no process running."""

import pytest
from support.clusters import PS, WORKER0, WORKER1
from support.random_graphs import RandomGraph

import graphspan as gs
from graphspan.graph.node import Node
from graphspan.master.passes import schedule
from graphspan.master.planning.planner import Planner
from graphspan.ops.base.core import Identity
from graphspan.placement.rules.devices import DeviceSet
from graphspan.protocol.codec import decode_nodes, encode_nodes
from graphspan.protocol.settings import SessionSettings, device_name
from graphspan.session.steps.signature import ResolvedSignature

pytestmark = pytest.mark.usefixtures("fresh_graph")


def planner(**settings):
    devices = DeviceSet([device_name(task, "CPU", 0) for task in (PS, WORKER0, WORKER1)], WORKER0)
    return Planner(devices, SessionSettings(**settings))


def plan(fetches, feeds=(), **settings):
    graph, made = gs.get_default_graph(), planner(**settings)
    made.extend(decode_nodes(encode_nodes(op._as_node() for op in graph.get_operations())), True)
    return made.plan(ResolvedSignature(graph, fetches, feeds).signature)


def op_types(route):
    return [node.op.type for node in route.plan.partitions[0].nodes]


def test_a_false_shape_is_refused_after_like_nodes_have_passed():
    gs.tanh(gs.tanh(gs.tanh(gs.placeholder(gs.float32, [4]))))
    *nodes, last = (op._as_node() for op in gs.get_default_graph().get_operations())
    lie = last._replace(outputs=(last.outputs[0]._replace(shape=(5,)),))
    with pytest.raises(gs.errors.InvalidArgumentError, match=r"claims to make float32\[5\]"):
        planner().extend(decode_nodes(encode_nodes([*nodes, lie])), True)


def test_a_relay_needs_one_start_and_one_report():
    x = y = gs.placeholder(gs.float32)
    for task in (WORKER0, PS, WORKER1):
        with gs.device(task):
            y = gs.tanh(y)
    routes = plan([y], [x])
    assert [task for task, r in routes.items() if not r.plan.starts_on_tensor] == [WORKER0]
    assert [task for task, r in routes.items() if not r.plan.ends_silently] == [WORKER1]


def test_a_parameter_server_sends_to_every_replica_before_it_waits_for_one():
    updates = []
    for task in (WORKER0, WORKER1):
        with gs.device(PS):
            v = gs.Variable(1.0)
        with gs.device(task):
            updates.append(v.assign_add(gs.tanh(v)).op)
    types = [t for t in op_types(plan([gs.group(updates)])[PS]) if t in ("_Send", "_Recv")]
    assert types == ["_Send", "_Send", "_Recv", "_Recv"]


def test_feeds_and_free_constants_go_straight_to_their_users():
    x, two = gs.placeholder(gs.float32), gs.constant(2.0)
    with gs.device(WORKER1):
        y = x * two
    routes = plan([y], [x])
    assert {task: op_types(route) for task, route in routes.items()} == {
        WORKER1: ["_Feed", "Const", "Mul", "_Fetch"]
    }


def test_many_control_inputs_from_one_device_cost_one_message():
    with gs.device(PS):
        effects = [gs.random_uniform([]) for _ in range(5)]
    with gs.device(WORKER1), gs.control_dependencies(effects):
        gate = gs.constant(1)
    assert op_types(plan([gate])[WORKER1]) == ["_Recv", "Const", "_Fetch"]


@pytest.mark.parametrize(
    "node",
    [
        Node(0, "itself", Identity(), ((0, 0),)),
        Node(0, "dangling", Identity(), ((-1, 0),)),
        Node(0, "waits", Identity(), controls=(3,)),
        Node(5, "gap", Identity()),
    ],
)
def test_a_malformed_graph_is_refused(node):
    with pytest.raises(gs.errors.InvalidArgumentError, match=node.name):
        planner().extend([node], True)


def test_an_unknown_op_is_refused():
    class Foreign(Identity):
        type = "Foreign"

    with pytest.raises(gs.errors.InvalidArgumentError, match="Foreign"):
        decode_nodes(encode_nodes([Node(0, "n", Foreign())]))


def test_scheduling_every_transfer_of_random_graphs_makes_no_cycle(monkeypatch):
    monkeypatch.setattr(schedule, "LARGE_BYTES", 1)
    requests = 0
    for seed in range(200):
        with gs.Graph().as_default():
            graph = RandomGraph(seed, [PS, WORKER0, WORKER1], side=4)
            routes = plan(graph.fetches, graph.placeholders, schedule_recvs=True)
        nodes = [node for route in routes.values() for node in route.plan.partitions[0].nodes]
        requests += sum(node.op.type == "_Recv" and bool(node.controls) for node in nodes)
    assert requests > 200

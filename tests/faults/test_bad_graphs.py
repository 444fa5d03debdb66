"""Graphs that no session would send, and requests beyond the limits, at a real master."""

import contextlib
import dataclasses
import tracemalloc

import msgpack
import numpy as np
import pytest
from support.clusters import held, wait_until
from support.faults import Gate
from support.memory import traced_memory

import graphspan as gs
from graphspan.graph.node import MAX_NESTING, Node
from graphspan.graph.op import OPS
from graphspan.graph.types.spec import Spec
from graphspan.master.planning.validate import check_node
from graphspan.ops.array.joining import Split
from graphspan.protocol import messages
from graphspan.protocol.client import ClusterConnector, MasterClient
from graphspan.protocol.codec import encode_nodes
from graphspan.protocol.partition import Recv
from graphspan.protocol.settings import SessionSettings
from graphspan.protocol.typed import decode
from graphspan.wire import limits


@pytest.fixture
def client(breakable):
    with contextlib.closing(MasterClient(ClusterConnector(breakable.target))) as made:
        yield made


def open_session(client):
    return client.ask(messages.Open(SessionSettings())).session


def extend(client, data):
    client.ask(messages.Extend(open_session(client), True, arrays=[data]))


def nodes_of(graph):
    return [operation._as_node() for operation in graph.get_operations()]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({1: {"inputs": ((2, 0),)}}, "no earlier node"),
        ({1: {"inputs": ((1, 0),)}}, "no earlier node"),
        ({1: {"controls": (2,)}}, "does not come before"),
        ({2: {"inputs": ((0, 0), (77, 0))}}, "no earlier node"),
        ({2: {"inputs": ((0, 0), (1, 1))}}, "no earlier node"),
        ({2: {"inputs": ((0, 0),)}}, "not valid"),
        ({2: {"id": 7}}, "out of place"),
        ({1: {"outputs": (Spec(gs.float32, (2, 3)),)}}, r"claims to make float32\[2, 3\]"),
        ({2: {"outputs": (Spec(gs.int32, (3, 3)),)}}, "claims to make int32"),
        ({2: {"outputs": ()}}, "claims to make nothing"),
        ({0: {"outputs": (Spec(gs.float32, (1 << 40,)),)}}, "claims to make"),
        ({0: {"outputs": (Spec(gs.float32, (-3, 3)),)}}, "not a shape"),
        ({1: {"op": Split(num_split=1 << 31, axis=0)}}, "claims only 1 outputs"),
        ({1: {"op": Recv(0, "")}}, "not valid"),
        ({1: {"device": "nowhere"}}, "not valid"),
    ],
)
def test_a_malformed_graph_is_an_invalid_argument(client, fresh_graph, changes, words):
    x = gs.constant(np.ones((3, 3), np.float32))
    gs.matmul(x, gs.tanh(x))
    nodes = nodes_of(fresh_graph)
    extend(client, encode_nodes(nodes))
    broken = [node._replace(**changes.get(node.id, {})) for node in nodes]
    with pytest.raises(gs.errors.InvalidArgumentError, match=words):
        extend(client, encode_nodes(broken))


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (msgpack.packb([(0, "x", "Teleport", {}, (), (), ())]), "'Teleport'"),
        (msgpack.packb([(0, "x", "NoOp", {}, (), (), [("(,)f", ())])]), "not a dtype"),
        (b"\x91" * 100_000, "malformed"),
        (b"\xdd\xff\xff\xff\xff", "malformed"),
    ],
    ids=["unknown op", "dtype", "deep", "long"],
)
def test_bytes_that_are_no_graph_are_an_invalid_argument(client, data, words):
    with pytest.raises(gs.errors.InvalidArgumentError, match=words):
        extend(client, np.frombuffer(data, np.uint8))


def test_a_malformed_request_is_answered_and_its_connection_goes_on(client):
    session = open_session(client)
    reply, _ = client.call(messages.Close(session).encode()[:-1])
    assert "a malformed Close message" in decode(reply).error.problem
    assert client.ask(messages.ListDevices(session))


def test_no_large_number_in_a_small_node_takes_much_memory(fresh_graph):
    large = 1 << 22
    gs.placeholder(gs.float32)
    gs.placeholder(gs.int32, [large])
    graph, greedy = nodes_of(fresh_graph), set()
    with traced_memory():
        for name, kind in OPS.items():
            fields = dataclasses.fields(kind)
            for values in ({int: large}, {int: 1}):
                attributes = {field.name: values.get(field.type) for field in fields}
                for sources in ([0], [1], [0, 1], [1, 0], [0, 1, 1]):
                    inputs = tuple((source, 0) for source in sources)
                    tracemalloc.reset_peak()
                    with contextlib.suppress(Exception):  # Most of these make no sense.
                        op = kind(**attributes)
                        check_node(graph, Node(2, "n", op, inputs, outputs=graph[0].outputs))
                    held_now, peak = tracemalloc.get_traced_memory()
                    if peak - held_now > large:
                        greedy.add(name)
    assert not greedy


def test_a_shape_that_was_set_after_its_node_was_sent_is_no_lie(breakable):
    x = gs.placeholder(gs.float32)
    with gs.Session(breakable.target) as session:
        session.run(x + 1, {x: 1})
        x.set_shape([2, 3])
        assert len(session.run(gs.unstack(x), {x: np.ones((2, 3))})) == 2


def test_nesting_is_limited(client, fresh_graph):
    gs.cond(gs.constant(True), lambda: 1, lambda: 2)
    nodes = nodes_of(fresh_graph)
    owner = next(node for node in nodes if node.op.type == "If")
    nodes = nodes[: owner.id + 1]
    for _ in range(MAX_NESTING + 1):
        nodes.append(owner._replace(id=len(nodes), region=(len(nodes) - 1, 1)))
    extend(client, encode_nodes(nodes[:-1]))
    with pytest.raises(gs.errors.InvalidArgumentError, match=f"the limit is {MAX_NESTING}"):
        extend(client, encode_nodes(nodes))


def test_sessions_are_limited(breakable, client):
    wait_until(lambda: held(breakable, "sessions") == 0)
    sessions = [open_session(client) for _ in range(limits.MAX_SESSIONS)]
    with pytest.raises(gs.errors.ResourceExhaustedError, match="open sessions"):
        open_session(client)
    client.ask(messages.Close(sessions[0]))
    open_session(client)
    client.close()
    wait_until(lambda: held(breakable, "sessions") == 0)


def test_a_header_is_limited(client):
    with pytest.raises(gs.errors.ResourceExhaustedError, match="header"):
        client.ask(messages.Reset(["x" * limits.MAX_HEADER_BYTES]))
    client.ask(messages.Reset(["x" * (limits.MAX_HEADER_BYTES - 100)]))


def test_nodes_are_limited(fresh_graph, monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 3)
    with gs.Session() as session:
        total = gs.constant(1) + 2
        assert session.run(total) == 3
        with pytest.raises(gs.errors.ResourceExhaustedError, match="nodes in one graph"):
            session.run(-total)


def test_steps_in_flight_are_limited(fresh_graph, monkeypatch, background, tmp_path):
    monkeypatch.setattr(limits, "MAX_STEPS", 1)
    gate, one = Gate(tmp_path, ""), gs.constant(1)
    with gs.Session() as session:
        running = background(session.run, gate.zero)
        gate.wait_until_reached()
        with pytest.raises(gs.errors.ResourceExhaustedError, match="steps in flight"):
            session.run(one)
        gate.open()
        assert (running.result(), session.run(one)) == (0, 1)

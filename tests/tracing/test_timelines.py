"""Timelines of real steps: complete, on one clock, and only when asked for."""

import contextlib
import itertools
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from support.clusters import DEVICES, PS, WORKER0, WORKER1, wait_until
from support.random_graphs import RandomGraph

import graphspan as gs
from graphspan.protocol import messages
from graphspan.protocol.client import ask_once
from graphspan.timeline import Span, Timeline
from graphspan.worker.runtime.tracing import MAX_STAMPS

PS_CPU = "/job:ps/replica:0/task:0/device:CPU:0"
WORKER1_CPU = "/job:worker/replica:0/task:1/device:CPU:0"
TRACE = gs.RunOptions(trace_level=gs.RunOptions.FULL_TRACE)


def traced(session, fetches, feed_dict=None):
    metadata = gs.RunMetadata()
    results = session.run(fetches, feed_dict, TRACE, metadata)
    return results, Timeline(metadata.step_stats)


def covered(items):
    """The length of the union of the items' times."""
    total = reached = 0
    for item in sorted(items, key=lambda item: item.start_us):
        total += max(item.end_us - max(item.start_us, reached), 0)
        reached = max(reached, item.end_us)
    return total


def check_one_clock(timeline):
    slack_us = 0.01  # Rounding.
    for item in [*timeline.spans, *timeline.transfers]:
        assert -slack_us <= item.start_us <= item.end_us + slack_us
        assert item.end_us <= timeline.duration_us + slack_us
    for transfer in timeline.transfers:
        sent, taken = timeline.spans[transfer.sender], timeline.spans[transfer.receiver]
        assert (sent.device, taken.device) == (transfer.source, transfer.target)
        assert taken.end_us + slack_us >= sent.start_us
    for device in {span.device for span in timeline.spans}:
        own = [span for span in timeline.spans if span.device == device]
        assert all(a.end_us <= b.start_us + slack_us for a, b in itertools.pairwise(own))


@pytest.mark.parametrize(("seed", "side"), [(200 + n, [4, 200][n % 2]) for n in range(8)])
def test_tracing_changes_no_result_and_accounts_for_the_step(cluster_session, seed, side):
    graph = RandomGraph(seed, DEVICES, side)
    feeds = graph.random_feeds()
    cluster_session.run(gs.global_variables_initializer())
    expected = cluster_session.run(graph.fetches, feeds)
    for _ in range(2):  # With planning, and without.
        results, timeline = traced(cluster_session, graph.fetches, feeds)
        np.testing.assert_array_equal(results, expected)
        check_one_clock(timeline)
        path = timeline.critical_path()
        assert covered(path) >= 0.95 * timeline.duration_us
        assert sum(item.duration_us for item in path) <= 1.001 * timeline.duration_us
        sends = {
            index
            for index, span in enumerate(timeline.spans)
            if span.kind == "send" and span.outputs
        }
        assert sends <= {transfer.sender for transfer in timeline.transfers}


@pytest.mark.parametrize(("bfloat16", "wire"), [(False, ("float32", 4)), (True, ("bfloat16", 2))])
@pytest.mark.parametrize(("transport", "label"), [("auto", "shared memory"), ("tcp", "tcp")])
def test_transfers_feeds_fetches_and_memory(cluster, fresh_graph, bfloat16, wire, transport, label):
    size = 1 << 20
    x = gs.placeholder(gs.float32, [10])
    with gs.device(PS):
        big = gs.tile(x, [size], name="big")
    with gs.device(WORKER1):
        head = gs.exp(big[:3], name="head")
    options = gs.GraphOptions(enable_bfloat16_sendrecv=bfloat16)
    config = gs.ConfigProto(transport=transport, graph_options=options)
    with gs.Session(cluster.target, config=config) as session:
        _, timeline = traced(session, head, {x: np.zeros(10)})
    moves = {(t.source, t.target): t for t in timeline.transfers}
    move = moves[PS_CPU, WORKER1_CPU]
    assert (move.name, move.transport, move.wire_dtype) == ("big", label, wire[0])
    assert move.wire_bytes == 10 * size * wire[1]
    assert moves["client", "master"].wire_bytes == moves["master", PS_CPU].wire_bytes == 40
    assert moves[WORKER1_CPU, "master"].wire_bytes == moves["master", "client"].wire_bytes == 12
    kinds = {span.kind for span in timeline.spans}
    assert kinds >= {"kernel", "send", "wait", "feed", "fetch", "master"}
    peak = max(live for _, live in timeline.memory[PS_CPU])
    assert peak == pytest.approx(40 * size, abs=100)
    assert max(live for _, live in timeline.memory[WORKER1_CPU]) >= move.wire_bytes


def test_live_bytes_count_a_buffer_once_and_fall_when_it_is_dropped(fresh_graph):
    x = gs.placeholder(gs.float32, [])
    v = gs.Variable(gs.ones([1000, 1000]))
    total = gs.reduce_sum(gs.transpose(gs.tanh(v * x)))
    with gs.Session() as session:
        session.run(v.initializer)
        [live] = traced(session, total, {x: 2})[1].memory.values()
    assert max(nbytes for _, nbytes in live) == pytest.approx(4_000_000, abs=100)
    assert live[-1][1] < 100


def test_a_slow_node_is_on_the_critical_path_and_tops_the_cost_model(cluster, fresh_graph):
    x = gs.placeholder(gs.float64, [])
    with gs.device(PS):
        beside = gs.exp(x, name="beside")
    with gs.device(WORKER1):
        slow = gs.py_func(lambda value: time.sleep(0.5) or value, [x], gs.float64, name="slow")
    with gs.device(WORKER0):
        total = slow + beside
    config = gs.ConfigProto(graph_options=gs.GraphOptions(build_cost_model=1))
    with gs.Session(cluster.target, config=config) as session:
        _, timeline = traced(session, total, {x: 0})
        top = session.cost_model.node[0]
    path = {item.name: item for item in timeline.critical_path() if isinstance(item, Span)}
    assert path["slow"].duration_us >= 500_000
    assert "beside" not in path
    assert (top.name, top.device) == ("slow", WORKER1_CPU)


def test_timeline_step_records_every_nth_step_of_each_kind_and_keeps_the_latest(
    cluster, fresh_graph
):
    x = gs.placeholder(gs.float32, [])
    y, other = gs.exp(x, name="y"), gs.sin(x)
    config = gs.ConfigProto(graph_options=gs.GraphOptions(timeline_step=3))
    with gs.Session(cluster.target, config=config) as session:
        session.run(other, {x: 0})
        recorded = []
        for step in range(1, 61):
            metadata = gs.RunMetadata()
            session.run([y, "y:0"][step % 2], {x: 0}, run_metadata=metadata)
            recorded += [step] * len(metadata.step_stats.dev_stats)
        assert recorded == list(range(3, 61, 3))
        assert [timeline.step for timeline in session.timelines] == recorded[-16:]


def test_step_stats_are_on_the_time_of_day_and_a_plain_step_clears_them(fresh_graph):
    x = gs.placeholder(gs.float32, [2])
    y = gs.exp(x, name="y")
    metadata = gs.RunMetadata()
    with gs.Session() as session:
        before = time.time()
        session.run(y, {x: [1, 2]}, TRACE, metadata)
        [stats] = [n for n in metadata.step_stats.dev_stats[0].node_stats if n.node_name == "y"]
        assert before <= stats.all_start_micros / 1e6 <= time.time()
        assert stats.output[0] == ("float32", (2,), 8)
        session.run(y, {x: [1, 2]}, run_metadata=metadata)
        assert metadata.step_stats.dev_stats == []
        assert "plan" in {span.kind for span in session.timelines[0].spans}
        assert traced(session, [])[1].critical_path()[-1].device == "client"


def test_a_long_loop_records_a_bounded_number_of_spans(fresh_graph):
    count = gs.while_loop(lambda i: i < 100_000, lambda i: i + 1, [0])
    with gs.Session() as session:
        result, timeline = traced(session, count)
    assert result == 100_000
    assert MAX_STAMPS <= len(timeline.spans) < 1.1 * MAX_STAMPS


SERVER = """
import sys, time
real, skew = time.perf_counter, float(sys.argv[3])
time.perf_counter = lambda: real() + skew
from graphspan.cluster.spec.jobs import task_specs
from graphspan.cluster.servers import Address, WorkerServer, serve_master
from graphspan.wire.auth.token import load_or_create_token
master, index = Address("127.0.0.1", int(sys.argv[1])), int(sys.argv[2])
tasks, token = task_specs({"ps": 1, "worker": 2}, 1), load_or_create_token()
if index < 0:
    serve_master(master, token, tasks)
else:
    server = WorkerServer(tasks[index], master.host, master, token)
print("ready", flush=True)
sys.stdin.read()
"""


def test_clocks_that_are_seconds_apart_give_one_timeline(fresh_graph):
    x = y = gs.placeholder(gs.float32, [])
    for hop in range(12):
        with gs.device([PS, WORKER0, WORKER1][hop % 3]):
            y = gs.tanh(y, name=f"hop{hop}")
    with contextlib.ExitStack() as stack:
        reserved = stack.enter_context(socket.socket())
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        for index, skew_s in enumerate([40, -25, 90, 7], start=-1):
            command = [sys.executable, "-c", SERVER, *map(str, (port, index, skew_s))]
            server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            assert stack.enter_context(server).stdout.readline() == b"ready\n"
        target = f"graphspan://127.0.0.1:{port}"
        wait_until(lambda: all(process.up for process in ask_once(target, messages.Status())))
        session = stack.enter_context(gs.Session(target))
        for _ in range(20):
            _, timeline = traced(session, y, {x: 1})
            check_one_clock(timeline)
            hops = sorted((s for s in timeline.spans if s.op == "Tanh"), key=lambda s: s.start_us)
            assert [span.name for span in hops] == [f"hop{hop}" for hop in range(12)]


def test_tensors_that_wait_for_their_recv_count_as_live(cluster_session):
    x = gs.placeholder(gs.float32, [])
    with gs.device(PS):
        sources = [gs.fill([1 << 18], x + n) for n in range(10)]
        with gs.control_dependencies(sources):
            last = gs.random_uniform([1 << 18])  # A small one could overtake the others.
    with gs.device(WORKER1):
        tops = [gs.reduce_max(source + last) for source in sources]
    _, timeline = traced(cluster_session, tops, {x: 1})
    assert max(live for _, live in timeline.memory[WORKER1_CPU]) >= 10 << 20


def test_a_slow_dataset_is_waiting_and_not_compute(fresh_graph):
    slow = gs.data.Dataset.range(5).map(
        lambda n: gs.py_func(lambda: time.sleep(1) or 0, [], gs.int64)
    )
    with gs.Session() as session:
        _, timeline = traced(session, gs.data.make_one_shot_iterator(slow).get_next())
    assert max(timeline.spans, key=lambda span: span.duration_us).kind == "input"
    assert "Waiting for input takes" in timeline.to_html()


def test_a_failed_step_leaves_no_earlier_metadata(fresh_graph):
    n = gs.placeholder(gs.int32, [])
    metadata = gs.RunMetadata()
    with gs.Session() as session:
        session.run(1 // n, {n: 1}, TRACE, metadata)
        with pytest.raises(gs.errors.InvalidArgumentError):
            session.run(1 // n, {n: 0}, TRACE, metadata)
    assert metadata.step_stats.dev_stats == []

"""enable_recv_scheduling: large tensors come just ahead of need, and nothing deadlocks."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.clusters import DEVICES, PS, WORKER1, held, partitions, wait_until
from support.random_graphs import RandomGraph
from support.speed import only_first

import graphspan as gs


def scheduled(target, transport="auto", enabled=True):
    options = gs.GraphOptions(enable_recv_scheduling=enabled)
    config = gs.ConfigProto(isolate_session_state=True, transport=transport, graph_options=options)
    return gs.Session(target, config=config)


def fold_over_weights(side):
    h = gs.placeholder(gs.float32, [256, side], name="h")
    for layer in range(6):
        with gs.device(PS):
            w = gs.Variable(gs.eye(side), name=f"w{layer}")
        with gs.device(WORKER1):
            h = gs.tanh(h @ w, name=f"tanh{layer}")
    return h


@pytest.mark.parametrize(
    ("side", "enabled", "expected"),
    [
        (2048, True, [[], [], ["^tanh0"], ["^tanh1"], ["^tanh2"], ["^tanh3"]]),
        (2048, False, [[]] * 6),
        (64, True, [[]] * 6),
    ],
)
def test_only_large_recvs_wait_for_earlier_compute(cluster, fresh_graph, side, enabled, expected):
    h = fold_over_weights(side)
    with scheduled(cluster.target, enabled=enabled) as session:
        session.run(gs.global_variables_initializer())
        nodes = partitions(session, h, {"h:0": np.zeros((256, side))})
    receiver = nodes["/job:worker/replica:0/task:1/device:CPU:0"]
    assert [node.input for node in receiver if node.op == "_Recv"] == expected


def memory_bytes(pid, field):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))


@pytest.mark.parametrize("transport", ["auto", "tcp"])
def test_both_sides_hold_only_a_few_of_many_sources(cluster, fresh_graph, transport):
    count, size = 200, 12_500_000
    x = gs.placeholder(gs.float32, [])
    with gs.device(PS):
        sources = [gs.fill([size], x + n) for n in range(count)]
    with gs.device(WORKER1):
        total = gs.reduce_max(sum(sources[1:], sources[0]))
    pids = [task.pid for task in cluster.tasks() if task.name in (PS, WORKER1)]
    with scheduled(cluster.target, transport) as session:
        before = [memory_bytes(pid, "VmRSS") for pid in pids]
        for pid in pids:
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # Resets the peak.
        assert session.run(total, {x: 1}) == count * (count + 1) / 2
        for pid, idle in zip(pids, before, strict=True):
            assert memory_bytes(pid, "VmHWM") - idle < 7 * 4 * size


@pytest.mark.parametrize("seed", only_first(6, range(100, 116)))
def test_random_graphs_with_steps_in_flight_finish_unchanged(cluster, fresh_graph, seed):
    graph = RandomGraph(seed, DEVICES, side=364, nodes=16)  # Just over 1 MiB for each tensor.
    steps = [graph.random_feeds() for _ in range(3)]
    results = []
    for enabled in (False, True):
        with scheduled(cluster.target, ["auto", "tcp"][seed % 2], enabled) as session:
            session.run(gs.global_variables_initializer())
            with ThreadPoolExecutor(len(steps)) as pool:
                outputs = pool.map(session.run, [graph.fetches] * len(steps), steps)
                results.append([array.tobytes() for step in outputs for array in step])
            wait_until(lambda: held(cluster, "steps") == 0)
    assert results[0] == results[1]


@pytest.mark.parametrize("seed", only_first(12, range(40)))
def test_dense_random_traffic_between_tasks_is_scheduled_without_deadlock(
    cluster, fresh_graph, seed
):
    rng = np.random.default_rng(seed)
    x = gs.placeholder(gs.float32, [])
    tensors, values = [], []
    for n in range(60):
        with gs.device(DEVICES[rng.integers(len(DEVICES))]):
            picks = rng.integers(n, size=rng.integers(3)) if n else []
            tensors.append(sum((tensors[p] for p in picks), gs.fill([1 << 18], x + n)) % 1000)
            values.append((sum(values[p] for p in picks) + 1 + n) % 1000)
    with scheduled(cluster.target) as session, ThreadPoolExecutor(3) as pool:
        tops = [tensor[0] for tensor in tensors[-25:]]
        nodes = [node for own in partitions(session, tops, {x: 1}).values() for node in own]
        assert any(node.op == "_Recv" and node.input for node in nodes)
        assert list(pool.map(lambda _: session.run(tops, {x: 1}), range(3))) == [values[-25:]] * 3


def from_python(x, count):
    return [gs.py_func(lambda v: v + 1, [x], gs.float32) for _ in range(count)]


def from_an_iterator(x, count):
    numbers = gs.data.Dataset.range(1000).map(lambda n: gs.fill([1024, 1024], gs.to_float(n)))
    iterator = gs.data.make_one_shot_iterator(numbers)
    return [iterator.get_next() for _ in range(count)]


def from_each_other(x, count):
    return list(itertools.accumulate(range(count), lambda y, _: gs.sin(y), initial=x))[1:]


@pytest.mark.parametrize("produce", [from_python, from_an_iterator, from_each_other])
@pytest.mark.parametrize("also_used_at_home", [False, True])
def test_any_producer_is_held_back_whatever_is_known_of_its_shape(
    cluster, fresh_graph, produce, also_used_at_home
):
    x = gs.placeholder(gs.float32, [None, 1024])
    with gs.device(PS):
        sources = produce(x, 30)
        fetches = [gs.reduce_max(source) for source in sources if also_used_at_home]
    with gs.device(WORKER1):
        total = x
        for source in sources:
            total = gs.sin(total) + source
        fetches.append(gs.reduce_max(total))
    results = []
    for enabled in (False, True):
        with scheduled(cluster.target, "tcp", enabled) as session:
            trace = gs.RunOptions(trace_level=gs.RunOptions.FULL_TRACE)
            results.append(session.run(fetches, {x: np.ones((1024, 1024))}, trace))
            memory = session.timelines[0].memory
    assert results[0] == results[1]
    assert max(live for samples in memory.values() for _, live in samples) <= 6.1 * 4 * 2**20


@pytest.mark.parametrize(("rows", "holds"), [(1, [3, 0]), (1024, [3, 3])])
def test_measured_sizes_replace_guessed_ones(cluster, fresh_graph, rows, holds):
    x = gs.placeholder(gs.float32)
    with gs.device(PS):
        sources = [x + n for n in (1, 2, 3)]
    with gs.device(WORKER1):
        total = gs.reduce_sum(sum(sources[1:], sources[0]))
    options = gs.GraphOptions(enable_recv_scheduling=True, build_cost_model=1)
    with gs.Session(cluster.target, config=gs.ConfigProto(graph_options=options)) as session:
        steps = [partitions(session, total, {x: np.ones((rows, 1024))}) for _ in holds]
    assert [sum(n.op == "_Hold" for own in s.values() for n in own) for s in steps] == holds

"""Pipelines on a cluster: where they run, and how their elements travel."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.clusters import PS, WORKER0, WORKER1, held, partitions, wait_until
from support.datasets import drain, failing_at, one_shot, outcomes, process_id

import graphspan as gs

Dataset = gs.data.Dataset
copy_to_device = gs.data.experimental.copy_to_device
prefetch_to_device = gs.data.experimental.prefetch_to_device


def test_each_part_runs_on_its_own_task(cluster, cluster_session):
    dataset = (
        Dataset.range(2)
        .map(lambda _: process_id())
        .apply(copy_to_device(WORKER1, PS))
        .map(lambda first: (first, process_id()))
        .apply(copy_to_device(WORKER0))
        .map(lambda *earlier: (*earlier, process_id()))
    )
    pids = {task.name: task.pid for task in cluster.tasks()}
    assert cluster_session.run(one_shot(dataset)) == (pids[PS], pids[WORKER1], pids[WORKER0])


@pytest.mark.parametrize(
    ("source", "target"), [(PS, WORKER1), (f"{WORKER1}/cpu:0", f"{WORKER1}/cpu:1")]
)
@pytest.mark.parametrize("move", [copy_to_device, prefetch_to_device])
def test_large_small_and_string_elements_arrive_in_order(cluster_session, source, target, move):
    # Small elements can overtake large ones on a link.
    sizes = [700_000, 1, 700_000, 0, 3]
    with gs.device(source):
        dataset = Dataset.from_tensor_slices((sizes, list("abcde")))
        dataset = dataset.map(lambda size, name: {"data": gs.range(size * 2)[::2], "name": name})
    element = one_shot(dataset.apply(move(target)).repeat(2))
    for size, name in list(zip(sizes, "abcde", strict=True)) * 2:
        got = cluster_session.run(element)
        assert_array_equal(got["data"], np.arange(0, size * 2, 2, dtype="i4"), strict=True)
        assert got["name"] == name.encode()
    assert outcomes(cluster_session, element["name"], 2) == [gs.errors.OutOfRangeError] * 2


def test_a_step_of_an_initialised_iterator_needs_only_the_target(cluster_session):
    rows = gs.placeholder(gs.int32, [None])
    dataset = Dataset.from_tensor_slices(rows).apply(copy_to_device(WORKER1, PS)).prefetch(2)
    iterator = dataset.make_initializable_iterator()
    element = iterator.get_next()
    cluster_session.run(iterator.initializer, {rows: range(50)})
    [device] = partitions(cluster_session, element)
    assert device.startswith("/job:worker/replica:0/task:1")
    cluster_session.run(iterator.initializer, {rows: [7, 8]})
    assert drain(cluster_session, element) == [7, 8]


def test_an_iterator_belongs_to_its_session_and_survives_planning(cluster, cluster_session):
    table = np.arange(60_000).reshape(6, -1)
    with gs.device(PS):
        dataset = Dataset.from_tensor_slices(table)
    first = one_shot(dataset.apply(copy_to_device(WORKER1)))[0]
    assert [cluster_session.run(first + n) for n in range(3)] == [0, 10_001, 20_002]
    with gs.Session(cluster.target) as other:
        assert other.run(first) == 0
    assert cluster_session.run(first) == 30_000


def test_one_dataset_serves_iterators_on_several_tasks(cluster, cluster_session):
    dataset = Dataset.range(4).map(lambda x: (x, process_id()))
    elements = []
    for index, task in enumerate([WORKER0, WORKER1]):
        with gs.device(task):
            elements.append(one_shot(dataset.shard(2, index)))
    pids = {task.name: task.pid for task in cluster.tasks()}
    assert cluster_session.run(elements) == [(0, pids[WORKER0]), (1, pids[WORKER1])]


@pytest.mark.parametrize("home", [PS, WORKER1])
def test_functions_read_and_update_variables_on_any_task(cluster_session, home):
    with gs.device(home):
        table = gs.Variable(np.arange(40_000.0).reshape(4, -1))
        scale, calls = gs.Variable(np.float64(1)), gs.Variable(0)

    def look_up(index):
        calls.assign_add(1)
        return gs.gather(table, index)[0] * scale

    with gs.device(WORKER1):
        iterator = Dataset.range(4).map(look_up).make_initializable_iterator()
    element = iterator.get_next()
    cluster_session.run(iterator.initializer)
    with pytest.raises(gs.errors.FailedPreconditionError, match="is not initialised"):
        cluster_session.run(element)
    cluster_session.run(gs.global_variables_initializer())
    assert cluster_session.run(element) == 10_000
    cluster_session.run(scale.assign(-1))
    assert drain(cluster_session, element) == [-20_000, -30_000]
    assert cluster_session.run(calls) == 3


def test_an_error_at_the_source_reaches_the_step_that_asks_for_its_element(cluster_session):
    with gs.device(PS):
        dataset = Dataset.range(4).map(failing_at(2, KeyError))
    element = one_shot(dataset.apply(prefetch_to_device(WORKER1, 4)))
    assert outcomes(cluster_session, element, 2) == [0, 1]
    with pytest.raises(gs.errors.UnknownError, match=rf"(?s){PS}: KeyError.*Traceback.*in check"):
        cluster_session.run(element)
    assert drain(cluster_session, element) == [3]


@pytest.mark.parametrize(("buffer_size", "last"), [(None, 0), (3, 4)])
def test_the_source_runs_ahead_only_as_far_as_the_buffer_allows(
    cluster, cluster_session, gate, buffer_size, last
):
    gate.open()
    with gs.device(PS):
        dataset = Dataset.range(10**9).map(gate.stage()).apply(copy_to_device(WORKER1))
    iterator = (dataset.prefetch(3) if buffer_size else dataset).make_initializable_iterator()
    cluster_session.run(iterator.initializer)
    assert cluster_session.run(iterator.get_next()) == 0
    gate.wait_for(last)
    # A second pipeline gives a source that is not held back the time to show it.
    other = one_shot(Dataset.range(50).apply(copy_to_device(WORKER1, PS)))
    assert len(drain(cluster_session, other)) == 50
    assert gate.reached() == list(range(last + 1))


@pytest.mark.parametrize(
    "option", ["place_pruned_graph", "enable_recv_scheduling", "enable_bfloat16_sendrecv"]
)
def test_graph_options_change_no_element(cluster, fresh_graph, option):
    values = np.float32([0.1, 0.2, 0.3])
    dataset = Dataset.from_tensor_slices(values).apply(copy_to_device(f"{WORKER1}/gpu:0", PS))
    element, iterator = one_shot(dataset), dataset.make_initializable_iterator()
    options = gs.GraphOptions(**{option: True})
    config = gs.ConfigProto(allow_soft_placement=True, graph_options=options)
    with gs.Session(cluster.target, config=config) as session:
        session.run(iterator.initializer)
        assert drain(session, element) == drain(session, iterator.get_next()) == values.tolist()
        assert "task:1/device:CPU" in session.explain(element).placement[element.op.name]


def test_concurrent_steps_share_out_the_elements(cluster_session):
    element = one_shot(Dataset.range(200).apply(copy_to_device(WORKER1, PS)).prefetch(2))
    with ThreadPoolExecutor(4) as pool:
        shares = list(pool.map(lambda _: drain(cluster_session, element), range(4)))
    assert sorted(value for share in shares for value in share) == list(range(200))


def test_a_lost_source_is_an_error_until_the_iterator_is_initialised_again(fresh_graph, gate):
    with gs.device(PS):
        dataset = Dataset.range(3).map(gate.stage(first_held=1))
    iterator = dataset.apply(copy_to_device(WORKER0)).make_initializable_iterator()
    element = iterator.get_next()
    with (
        gs.LocalCluster({"ps": 1, "worker": 1}) as cluster,
        gs.Session(cluster.target) as session,
        ThreadPoolExecutor(1) as pool,
    ):
        pid = cluster.tasks()[0].pid
        session.run(iterator.initializer)
        assert session.run(element) == 0
        waiting = pool.submit(session.run, element)
        gate.wait_for(1)
        os.kill(pid, signal.SIGKILL)
        with pytest.raises(gs.errors.UnavailableError, match=f"{PS} is down"):
            waiting.result()
        wait_until(lambda: (task := cluster.tasks()[0]).pid != pid and task.state == "alive")
        assert outcomes(session, element, 2) == [gs.errors.UnavailableError] * 2
        gate.open()
        session.run(iterator.initializer)
        assert drain(session, element) == [0, 1, 2]

        # And a source whose reader is lost drops the stream.
        session.run(iterator.initializer)
        session.run(element)
        assert held(cluster, "streams") == 1
        pid = cluster.tasks()[1].pid
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: (task := cluster.tasks()[1]).pid != pid or task.state != "alive")
        wait_until(lambda: held(cluster, "streams") == 0)

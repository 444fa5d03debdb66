"""Native loops on real processes, over rings and over sockets."""

import numpy as np
import psutil
import pytest
from support.clusters import DEVICES, WORKER0, WORKER1, held, wait_until
from support.faults import pid_of
from support.fusion import OFF, assert_same_bits, config_at
from support.loops import SOLVERS, assert_close, random_loop, relay, solve

import graphspan as gs

pytestmark = pytest.mark.usefixtures("fresh_graph")


def on_both_transports(cluster, compute):
    results = []
    for transport in ("auto", "tcp"):
        with gs.Session(cluster.target, config=gs.ConfigProto(transport=transport)) as session:
            results.append(compute(session))
    assert_same_bits(*results)
    return results[0]


@pytest.mark.parametrize(
    "seed", [*range(16), *[pytest.param(seed, marks=pytest.mark.slow) for seed in range(16, 300)]]
)
def test_generated_loops_agree_with_python_on_each_transport(cluster, seed):
    shapes = [(7, 3), (37, 45), (130, 70), (400, 350)]
    fetches, feeds = random_loop(seed, DEVICES[seed % 2 :: 1 + seed % 3 // 2], shapes)
    results = on_both_transports(cluster, lambda session: session.run(fetches, feeds))
    with gs.Session(cluster.target, config=config_at(OFF)) as session:
        assert_close(results, session.run(fetches, feeds))


@pytest.mark.parametrize("name", SOLVERS)
def test_solvers_give_numpys_answer_on_each_transport(cluster, name):
    data, rows = np.random.default_rng(0).random((600, 600)), gs.Mesh({"rows": 2}).split("rows")
    results = on_both_transports(cluster, lambda own: solve(name, own.put(data, rows), 11))
    assert_close(results, [np.asarray(x) for x in solve(name, data, 11)])


@pytest.mark.parametrize("devices", [DEVICES[1::2], DEVICES[:4]])
def test_a_large_all_reduce_never_reads_a_buffer_that_is_being_written(cluster, devices):
    starts = []
    for index, device in enumerate(devices):
        with gs.device(device):
            starts.append(gs.fill([300_001], np.float64(index)))

    def body(i, *terms):
        totals = gs.all_reduce(list(terms))
        for index, device in enumerate(devices):
            with gs.device(device):
                totals[index] = totals[index] / len(devices) + index
        return i + 1, *totals

    results = gs.while_loop(lambda i, *_: i < 40, body, (0, *starts))[1:]
    with gs.Session(cluster.target) as session:
        for index, result in enumerate(session.run(results)):
            assert set(result) == {40 * (len(devices) - 1) / 2 + index}


def test_concurrent_steps_on_more_devices_than_cores_keep_apart(cluster_session):
    count, result = relay(DEVICES)
    steps = [cluster_session.submit(result, {count: n}) for n in range(150, 156)]
    assert [step.result()[0] for step in steps] == [n * len(DEVICES) for n in range(150, 156)]


def test_finished_and_aborted_loops_leave_nothing_behind(cluster):
    count, result = relay([WORKER0, WORKER1])
    workers = [psutil.Process(pid_of(cluster, task)) for task in (WORKER0, WORKER1)]

    def segments():
        wait_until(lambda: held(cluster, "steps") == held(cluster, "leases") == 0)
        maps = [own for worker in workers for own in worker.memory_maps(grouped=False)]
        return sum("graphspan-tensors" in own.path for own in maps)

    with gs.Session(cluster.target) as session:
        before = segments()
        for n in range(100):
            assert session.run(result, {count: n})[0] == 2 * n
            if n % 20 == 0:
                with pytest.raises(gs.errors.DeadlineExceededError):
                    session.run(result, {count: 2**62}, gs.RunOptions(timeout_in_ms=20))
        assert segments() <= before + 16

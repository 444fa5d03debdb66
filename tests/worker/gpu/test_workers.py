"""Two worker processes that share one GPU, beside a task that has none."""

import os
import pathlib
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import fake_cupy
from support.clusters import PS, WORKER0, WORKER1, held, wait_until
from support.op_checks import sample
from support.random_graphs import RandomGraph

import graphspan as gs
from graphspan.config.runtime import Runtime
from graphspan.wire.framing.bfloat16 import narrow, widen
from graphspan.worker.gpu.driver import discovery

LARGE = sample(600, 600, dtype=np.float32)
JOBS = {"ps": 1, "worker": gs.JobSpec(tasks=2, gpus=0.5, gpu_memory_limits=[64 << 20, 4 << 20])}


def use_stand_in(patch, cards):
    folder = pathlib.Path(fake_cupy.__file__).parent
    paths = [folder / "importable", folder.parents[1], os.environ.get("PYTHONPATH", "")]
    patch.setenv("PYTHONPATH", os.pathsep.join(filter(None, map(str, paths))))
    patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    patch.setattr(discovery, "installed_gpus", lambda: [f"GPU-{n}" for n in range(cards)])


@pytest.fixture(
    scope="module", params=["stand-in", pytest.param("hardware", marks=pytest.mark.gpu)]
)
def gpu_cluster(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "stand-in":
            use_stand_in(patch, cards=1)
        elif not Runtime().usable(Runtime().gpus()):
            pytest.skip("there is no GPU with CuPy")
        cluster = gs.LocalCluster(JOBS)
    with cluster:
        yield cluster


def session_on(cluster, **options):
    return gs.Session(cluster.target, gs.get_default_graph(), gs.ConfigProto(**options))


def ask(session, task, function):
    """What a function returns in the task's process."""
    with gs.device(f"{task}/cpu:0"):
        return session.run(gs.py_func(function, [], gs.string)).decode()


def test_only_the_tasks_that_asked_for_a_gpu_see_one(gpu_cluster, fresh_graph):
    with session_on(gpu_cluster) as session:
        names = [d.name.replace("/replica:0", "") for d in session.list_devices()]
        expected = [f"{task}/device:GPU:{n}" for task in (WORKER0, WORKER1) for n in (0, 1)]
        assert [name for name in names if "GPU" in name] == expected
        shown = [
            ask(session, task, lambda: os.environ["CUDA_VISIBLE_DEVICES"].encode())
            for task in (PS, WORKER0, WORKER1)
        ]
        assert shown[0] == "" != shown[1] == shown[2]
        assert ask(session, PS, lambda: str("cupy" in sys.modules).encode()) == "False"


@pytest.mark.parametrize(("seed", "side"), [(n, [4, 100][n % 2]) for n in range(4)])
def test_a_random_graph_equals_numpy_and_both_transports_agree(
    gpu_cluster, fresh_graph, seed, side
):
    devices = [f"{PS}/cpu:0", f"{WORKER0}/cpu:0", f"{WORKER0}/gpu:0", f"{WORKER1}/gpu:0"]
    devices += [f"{WORKER1}/gpu:1"] * (side == 4)  # It has little memory.
    graph = RandomGraph(seed, devices, side)
    feeds, results = graph.random_feeds(), []
    for transport in ("auto", "tcp"):
        with session_on(gpu_cluster, isolate_session_state=True, transport=transport) as session:
            session.run(gs.global_variables_initializer())
            results.append(session.run(graph.fetches, feeds))
            wait_until(lambda: held(gpu_cluster, "steps") == held(gpu_cluster, "leases") == 0)
    assert_array_equal(*results)
    assert_allclose(results[0], graph.expected(feeds), rtol=1e-7, atol=1e-9, equal_nan=False)


def test_replicas_train_variables_on_ps_as_cpus_do(gpu_cluster, fresh_graph):
    def trained(kind):
        with gs.device(PS):
            weights = gs.Variable(LARGE / 30)
        slopes = []
        for task, rows in [(WORKER0, LARGE[:8]), (WORKER1, LARGE[8:16])]:
            with gs.device(f"{task}/{kind}:0"):
                slopes += gs.gradients(gs.reduce_mean(gs.tanh(rows @ weights) ** 2), weights)
        with gs.device(PS):
            step = weights.assign_sub(gs.add_n(slopes))
        with session_on(gpu_cluster, isolate_session_state=True) as session:
            session.run(weights.initializer)
            return [session.run(step) for _ in range(4)]

    assert_allclose(trained("gpu"), trained("cpu"), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("transport", ["auto", "tcp"])
def test_bfloat16_is_narrowed_before_the_copy(gpu_cluster, fresh_graph, transport):
    def copied_bytes():
        counts = getattr(getattr(sys.modules["cupy"], "streams", None), "counts", None)
        return str(
            counts and [counts.pop(f"{way}loads_bytes", 0) for way in ("up", "down")]
        ).encode()

    with gs.device(f"{WORKER0}/gpu:0"):
        variable = gs.Variable(LARGE)
    with gs.device(f"{WORKER1}/gpu:0"):
        negated = -variable
    options = gs.GraphOptions(enable_bfloat16_sendrecv=True)
    with session_on(
        gpu_cluster, isolate_session_state=True, graph_options=options, transport=transport
    ) as session:
        session.run(variable.initializer)
        for task in (WORKER0, WORKER1):
            ask(session, task, copied_bytes)
        actual = session.run(negated)
        counted = [ask(session, task, copied_bytes) for task in (WORKER0, WORKER1)]
    bits = narrow(LARGE, np.empty(LARGE.shape, np.uint16))
    assert_array_equal(actual, -widen(bits, np.empty_like(LARGE)), strict=True)
    # Only the stand-in counts bytes.
    assert counted in ([str([0, bits.nbytes]), str([bits.nbytes, LARGE.nbytes])], ["None"] * 2)


def test_going_over_a_logical_gpus_limit_fails_only_that_step(gpu_cluster, fresh_graph):
    x = gs.placeholder(gs.float32)
    with gs.device(f"{WORKER1}/gpu:1"):
        total = gs.reduce_sum(gs.tile(x, [4, 1]), name="total")
    with session_on(gpu_cluster) as session:
        with pytest.raises(gs.errors.ResourceExhaustedError, match=r"task:1/device:GPU:1"):
            session.run(total, {x: LARGE})
        assert session.run(total, {x: [[1, 2]]}) == 12


def test_a_shared_variable_follows_the_device_that_each_graph_names(gpu_cluster):
    for step, device in enumerate(["gpu:0", "cpu:0", "gpu:1", "gpu:0", "cpu:0"]):
        with gs.Graph().as_default(), gs.device(f"{WORKER0}/{device}"):
            variable = gs.Variable(gs.zeros([200, 100]), name="wanderer")
            with session_on(gpu_cluster) as session:
                if not step:
                    session.run(variable.initializer)
                assert (session.run(variable) == step).all()
                assert (session.run(variable.assign_add(gs.ones([200, 100]))) == step + 1).all()


@pytest.mark.slow
def test_a_task_whose_gpu_has_no_cupy_stops_the_cluster_from_starting(monkeypatch, tmp_path):
    (tmp_path / "cupy.py").write_text("raise ModuleNotFoundError('no cupy', name='cupy')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(discovery, "installed_gpus", lambda: ["GPU-aa11"])
    with pytest.raises(gs.errors.OpError, match=r"(?s)CuPy is not installed.*graphspan\[cuda1"):
        gs.LocalCluster({"worker": gs.JobSpec(gpus=1)}).close()


@pytest.mark.slow
def test_ray_starts_fractions_that_fit_only_if_they_come_card_by_card(monkeypatch, fresh_graph):
    use_stand_in(monkeypatch, cards=2)
    jobs = {"large": gs.JobSpec(tasks=2, gpus=0.4), "small": gs.JobSpec(tasks=4, gpus=0.30004)}
    with gs.LocalCluster(jobs) as cluster, session_on(cluster) as session:
        shown = [
            ask(session, task.name, lambda: os.environ["CUDA_VISIBLE_DEVICES"].encode())
            for task in cluster.tasks()
        ]
    assert sorted(shown[:2]) == ["0", "1"] and sorted(shown[2:]) == ["0", "0", "1", "1"]

"""graphspan.config, on a runtime of each test's own."""

import sys
import threading

import pytest
import threadpoolctl
from support.clusters import WORKER1, partitions
from support.fusion import OFF, config_at

import graphspan as gs
from graphspan.config.runtime import Runtime, runtime
from graphspan.ops.math.elementwise.transcendental import Sin
from graphspan.worker.gpu.driver import discovery

Part = gs.config.LogicalDeviceConfiguration


@pytest.fixture(autouse=True)
def new_runtime(fresh_graph, monkeypatch):
    """The host is described as having three GPUs, none of which CUDA shows unless a test asks."""
    monkeypatch.setattr(discovery, "installed_gpus", lambda: ["GPU-aa11", "GPU-aa22", "GPU-bb33"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(runtime, "__dict__", vars(Runtime()))


def names(devices):
    return [device.name for device in devices]


@pytest.mark.parametrize(
    ("variable", "count"),
    [
        ("0,2", 2),
        ("-1", 0),
        ("1,7,2", 1),
        ("GPU-bb, GPU-aa2", 2),
        ("GPU-aa", 0),
        (None, 3),
        ("MIG-cc44", 1),
        ("MIG-cc44,MIG-cc55", 1),
    ],
)
def test_physical_gpus_follow_cuda_visible_devices(monkeypatch, variable, count):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    if variable is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", variable)
    expected = [f"/physical_device:GPU:{index}" for index in range(count)]
    assert names(gs.config.list_physical_devices("GPU")) == expected
    assert not runtime.started


def test_gpus_can_be_hidden_and_split(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    cpu, first, second = gs.config.list_physical_devices()
    gs.config.set_visible_devices(second, "GPU")
    assert gs.config.get_visible_devices() == [cpu, second]
    gs.config.set_logical_device_configuration(second, [Part(memory_limit=100)] * 2)
    assert gs.config.get_logical_device_configuration(second) == [Part(100), Part(100)]
    assert gs.config.get_logical_device_configuration(first) is None
    for device, parts in [(first, [Part()]), (cpu, [Part(100)]), (cpu, []), ("cpu", [Part()])]:
        with pytest.raises(ValueError):
            gs.config.set_logical_device_configuration(device, parts)
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.warns(UserWarning, match="CuPy is not installed"):
        assert names(gs.config.list_logical_devices()) == ["/device:CPU:0"]


def test_a_hidden_cpu_gets_no_logical_device_and_no_op():
    gs.config.set_visible_devices([])
    assert gs.config.list_logical_devices() == []
    with pytest.raises(ValueError, match="needs a CPU"):
        gs.Session()


def test_a_session_starts_the_runtime_and_only_changes_are_refused():
    [cpu] = gs.config.list_physical_devices()
    gs.config.set_logical_device_configuration(cpu, [Part()] * 3)
    with gs.Session() as session:
        assert len(session.list_devices()) == 3
    gs.config.set_logical_device_configuration(cpu, [Part()] * 3)
    gs.config.set_visible_devices([cpu])
    with pytest.raises(RuntimeError, match="before the first Session"):
        gs.config.set_logical_device_configuration(cpu, [Part()])


def test_every_listed_device_of_a_cluster_takes_work(cluster):
    gs.config.experimental_connect_to_cluster(cluster.target)
    x = gs.placeholder(gs.float32, [])
    listed = names(gs.config.list_logical_devices("CPU"))
    with gs.Session() as session:
        remote = names(session.list_devices())
        assert len(remote) == 5
        assert listed == ["/device:CPU:0", "/device:CPU:1", *remote]
        for name, expected in zip(listed, [*remote[1:3], *remote], strict=True):
            with gs.device(name):
                assert list(partitions(session, gs.exp(x), {x: 1})) == [expected]


def test_a_failed_connection_changes_nothing():
    with pytest.raises(ValueError, match="graphspan://"):
        gs.config.experimental_connect_to_cluster("somewhere")
    with gs.Session() as session:
        assert names(session.list_devices()) == ["/job:localhost/replica:0/task:0/device:CPU:0"]


def test_intra_op_threads_limit_blas_while_the_session_is_open():
    def threads():
        return {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}

    before = threads()
    with gs.Session(config=gs.ConfigProto(intra_op_parallelism_threads=max(before) + 1)):
        assert threads() == {max(before) + 1}
    assert threads() == before


def test_explain_and_the_log_give_request_device_and_reason(cluster, capsys):
    x = gs.placeholder(gs.float32, [], name="x")
    with gs.device(f"{WORKER1}/gpu:0"):
        v = gs.Variable(0.0, name="v")
    bump = v.assign_add(gs.exp(x, name="y"), name="bump")
    gs.constant(1, name="unneeded")
    config = gs.ConfigProto(
        allow_soft_placement=True, log_device_placement=True, isolate_session_state=True
    )
    home, away = (f"/job:worker/replica:0/task:{task}/device:CPU:0" for task in (0, 1))
    with gs.Session(cluster.target, config=config) as session:
        session.run(v.initializer)
        plan = session.explain(bump, {x: 0})
        assert plan.placement == {"x": home, "v": away, "y": home, "bump": away}
        assert [session.run(bump, {x: 0}) for _ in range(2)] == [1, 2]
    log = capsys.readouterr().out.splitlines()
    assert [log.count(line) for line in map(str, plan.nodes)] == [1] * 4
    assert (
        f"v: (VariableV2): {away}  [asked for {WORKER1}/device:GPU:0; "
        f"soft placement: no device matches {WORKER1}/device:GPU:0]"
    ) in log


def test_place_pruned_graph_works_on_a_cluster(cluster):
    with gs.device("/job:nowhere"):
        bad = gs.constant(1, name="bad") + 1
    with gs.device(WORKER1):
        v = gs.Variable(3)
    options = gs.GraphOptions(place_pruned_graph=True)
    config = gs.ConfigProto(graph_options=options, isolate_session_state=True)
    with gs.Session(cluster.target, config=config) as session:
        session.run(v.initializer)
        with pytest.raises(gs.errors.InvalidArgumentError, match="'bad'"):
            session.run(bad)
        assert session.run(v.assign_add(1)) == 4


def test_logical_cpus_compute_at_the_same_time(monkeypatch):
    def kernel(self, xp, x, *, out=None):
        met.append(both.wait(60))
        return xp.sin(x, out=out)

    both, met = threading.Barrier(2), []
    monkeypatch.setattr(Sin, "kernel_ufunc", None)
    monkeypatch.setattr(Sin, "kernel", kernel)
    x = gs.placeholder(gs.float64, [])
    results = []
    for index in range(2):
        with gs.device(f"/cpu:{index}"):
            results.append(gs.reduce_sum(gs.sin(gs.fill([1 << 20], x + index), name="work")))
    trace = gs.RunOptions(trace_level=gs.RunOptions.FULL_TRACE)
    config = config_at(OFF)  # So that each sine is one call, with a span of its own.
    config.device_count = {"CPU": 2}
    with gs.Session(config=config) as session:
        session.run(results, {x: 1000}, trace)
        first, second = (
            span
            for span in session.timelines[0].spans
            if span.op == "Sin" and span.kind == "kernel"
        )
    assert sorted(met) == [0, 1]
    assert max(first.start_us, second.start_us) < min(first.end_us, second.end_us)

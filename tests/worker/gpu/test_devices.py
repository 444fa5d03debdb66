"""Which GPUs a process has, and how much of their memory."""

import sys
import threading
import types
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import fake_cupy
from support.clusters import wait_until
from support.fake_cupy.card import CARD_BYTES
from support.fake_cupy.memory import pinned

import graphspan as gs
from graphspan.ops.base.core import add_node
from graphspan.ops.indexing.rows import DistinctRows
from graphspan.session.in_process import session_gpus
from graphspan.wire.loop.event_loop import Loop
from graphspan.worker.gpu.devices import Gpus
from graphspan.worker.gpu.driver import loading
from graphspan.worker.gpu.driver.spec import GpuSpec, task_gpus
from graphspan.worker.worker import Worker

MB = 1 << 20


def devices(**options):
    with gs.Session(config=gs.ConfigProto(**options)) as session:
        return [device.name.rpartition("/device:")[2] for device in session.list_devices()]


def split_first_gpu(*limits_mb):
    first = gs.config.list_physical_devices("GPU")[0]
    gs.config.set_visible_devices(first, "GPU")
    parts = [gs.config.LogicalDeviceConfiguration(limit) for limit in limits_mb]
    gs.config.set_logical_device_configuration(first, parts)


@pytest.mark.parametrize(("variable", "count"), [("", 0), ("1", 1), ("1,0", 2)])
def test_a_session_has_the_gpus_that_cuda_shows(stand_in, monkeypatch, variable, count):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", variable)
    expected = ["CPU:0", *(f"GPU:{index}" for index in range(count))]
    assert devices() == expected
    assert [d.name for d in gs.config.list_logical_devices()] == [f"/device:{d}" for d in expected]


def test_hidden_gpus_are_skipped_and_the_rest_are_numbered_from_zero(stand_in):
    gs.config.set_visible_devices(gs.config.list_physical_devices("GPU")[1], "GPU")
    assert devices() == ["CPU:0", "GPU:0"]
    assert session_gpus(gs.ConfigProto()) == [GpuSpec(1)]


def test_a_hidden_card_gets_no_context_and_the_caller_keeps_its_card(stand_in):
    gs.config.set_visible_devices(gs.config.list_physical_devices("GPU")[1], "GPU")
    x = gs.placeholder(gs.float32)
    total = gs.reduce_sum(x * gs.constant([2.0]))
    traced = gs.RunOptions(trace_level=gs.RunOptions.FULL_TRACE), gs.RunMetadata()
    graph = gs.get_default_graph()

    def on_a_new_thread():
        with gs.Session(graph=graph) as session:
            for options in ((), traced):
                assert session.run(total, {x: np.ones(MB)}, *options) == 2 * MB
        return fake_cupy.cuda.runtime.getDevice()

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(on_a_new_thread).result() == 0
    assert stand_in["uses_of_card_0"] == 0 < stand_in["uses_of_card_1"]


def test_options_narrow_a_sessions_gpus(stand_in):
    assert devices(device_count={"GPU": 0}) == ["CPU:0"]
    assert devices(device_count={"GPU": 1}) == ["CPU:0", "GPU:0"]
    assert devices(device_count={"GPU": 9}) == ["CPU:0", "GPU:0", "GPU:1"]
    options = gs.GPUOptions(visible_device_list="1, 0", allow_growth=True)
    with warnings.catch_warnings(action="error"):
        assert len(devices(gpu_options=options)) == 3
    assert session_gpus(gs.ConfigProto(gpu_options=options)) == [GpuSpec(1), GpuSpec(0)]
    for bad in [{"visible_device_list": text} for text in ("2", "0,0", "a")]:
        with pytest.raises(ValueError, match="among 0, 1"):
            devices(gpu_options=gs.GPUOptions(**bad))
    with pytest.raises(ValueError, match="at most 1"):
        devices(gpu_options=gs.GPUOptions(per_process_gpu_memory_fraction=2))


def test_a_memory_fraction_is_a_limit(stand_in):
    size = gs.placeholder(gs.int32, [])
    total = gs.reduce_sum(gs.ones([size]))
    options = gs.GPUOptions(per_process_gpu_memory_fraction=MB / CARD_BYTES)
    with gs.Session(config=gs.ConfigProto(gpu_options=options)) as session:
        assert session.run(total, {size: 1000}) == 1000
        with pytest.raises(gs.errors.ResourceExhaustedError, match="of 1,048,576"):
            session.run(total, {size: MB})


def test_a_limit_that_is_reached_through_fragmentation_does_not_blame_the_card(
    stand_in, monkeypatch
):
    def refuse(pool, size):
        raise fake_cupy.cuda.memory.OutOfMemoryError

    split_first_gpu(4)
    monkeypatch.setattr(fake_cupy.cuda.MemoryPool, "malloc", refuse)
    x = gs.placeholder(gs.float32)
    with gs.Session() as session:
        for held, why in [(4 * MB, "the rest is in pieces"), (0, "the card is full")]:
            monkeypatch.setattr(fake_cupy.cuda.MemoryPool, "total_bytes", lambda _, n=held: n)
            with pytest.raises(gs.errors.ResourceExhaustedError, match=why):
                session.run(gs.exp(x), {x: [1, 2]})


def test_each_logical_gpu_has_its_own_limit_which_all_sessions_share(gpu):
    split_first_gpu(4, 16)
    variables = []
    for device, megabytes in [("/gpu:0", 1.5), ("/gpu:0", 6), ("/gpu:1", 6)]:
        with gs.device(device):
            variables.append(gs.Variable(gs.ones([int(megabytes * MB) // 4]), name="v"))
    small, too_large, elsewhere = variables
    with gs.Session() as session:
        with pytest.raises(gs.errors.ResourceExhaustedError) as caught:
            session.run(too_large.initializer)
        for part in ["GPU:0", "6,291,456 more bytes", "4,194,304", "raise the limit", __file__]:
            assert part in caught.value.message
        session.run([small.initializer, elsewhere.initializer])
        assert session.run(elsewhere).sum() == 6 * MB // 4
        with gs.Session() as second, pytest.raises(gs.errors.ResourceExhaustedError):
            second.run(small.initializer)
    with gs.Session() as session:
        session.run(small.initializer)


def test_a_new_session_gets_the_memory_of_one_that_is_slow_to_close(gpu, monkeypatch):
    awaited, stop, join = threading.Event(), Worker.stop, Loop.join
    split_first_gpu(4)
    variable = gs.Variable(gs.ones([3 * MB // 8]))
    with gs.Session() as session:
        session.run(variable.initializer)
        monkeypatch.setattr(Worker, "stop", lambda worker: (awaited.wait(60), stop(worker)))
        monkeypatch.setattr(Loop, "join", lambda loop: (awaited.set(), join(loop)))
    try:
        with gs.Session() as session:
            session.run(variable.initializer)
            assert session.run(variable).all()
    finally:
        awaited.set()


def test_a_stream_of_inputs_fits_a_limit_that_holds_few_of_them(gpu):
    split_first_gpu(3)
    x = gs.placeholder(gs.float32, [MB // 4])
    total = gs.reduce_max(x)
    with gs.Session() as session:
        for step in range(12):
            assert session.run(total, {x: np.full(MB // 4, step, np.float32)}) == step


def test_closing_the_last_session_frees_threads_and_pinned_memory(stand_in):
    threads, ranges = set(threading.enumerate()), set(pinned)
    with gs.device("/cpu:0"):
        variable = gs.Variable(gs.ones([2 * MB]))
    with gs.Session() as session:
        session.run(variable.initializer)
        for _ in range(3):
            session.run(variable + 1)
        assert set(pinned) - ranges
    wait_until(lambda: set(threading.enumerate()) <= threads and set(pinned) <= ranges)


def no_driver():
    raise RuntimeError("cudaErrorInsufficientDriver: CUDA driver version is insufficient")


WRONG_BUILD = types.SimpleNamespace(
    __version__="14.2.0",
    cuda=types.SimpleNamespace(runtime=types.SimpleNamespace(getDeviceCount=no_driver)),
)
TOO_OLD = types.SimpleNamespace(__version__="14.1.1", cuda=fake_cupy.cuda)


@pytest.mark.parametrize(
    ("cupy", "driver", "message"),
    [
        (None, 12, r"(?s)CuPy is not installed.*graphspan\[cuda12\]"),
        (None, 13, r"(?s)CuPy is not installed.*graphspan\[cuda13\].*cupy-cuda13x\[ctk\]"),
        (None, 11, r"(?s)update the driver.*graphspan\[cuda12\]"),
        (WRONG_BUILD, 12, r"(?s)InsufficientDriver.*uninstall.*graphspan\[cuda12\]"),
        (TOO_OLD, 14, r"(?s)14.1.1 is older than 14.2.*graphspan\[cuda13\]"),
    ],
)
def test_a_gpu_that_cupy_cannot_drive_gets_one_message(
    stand_in, monkeypatch, cupy, driver, message
):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(loading, "driver_cuda_version", lambda: driver)
    with warnings.catch_warnings(action="error"):
        assert devices(device_count={"GPU": 0}) == ["CPU:0"]
    with pytest.warns(UserWarning, match=message) as caught:
        warnings.simplefilter("ignore", ResourceWarning)  # From what earlier tests dropped.
        assert devices() == devices() == ["CPU:0"]
        assert gs.config.list_logical_devices("GPU") == []
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.raises(gs.errors.FailedPreconditionError, match=message):
        Gpus("/job:worker/replica:0/task:0", [GpuSpec(0)])


@pytest.mark.parametrize("version", ["14.2.0", "14.10.1", "15.0.0a1"])
def test_a_newer_cupy_is_accepted(stand_in, monkeypatch, version):
    monkeypatch.setattr(fake_cupy, "__version__", version)
    assert loading.load_cupy() is fake_cupy


@pytest.mark.parametrize("version", ["14.0.1", "14.1.1", "14.2.0"])
def test_no_cupy_that_is_accepted_fails_on_integer_sums_or_empty_counts(
    stand_in, monkeypatch, version
):
    monkeypatch.setattr(fake_cupy, "__version__", version)
    values, none = gs.placeholder(gs.int64, [None]), gs.placeholder(gs.float32, [None])
    sums = gs.unsorted_segment_sum(values, values % 2, 2)
    counts = add_node(DistinctRows(sorted=True), [none]).outputs[2]
    with warnings.catch_warnings(action="ignore"), gs.Session() as session:
        results = session.run([sums, counts], {values: np.arange(100), none: []})
    assert [result.tolist() for result in results] == [[2450, 2500], []]
    assert (stand_in["launches"] > 0) == (version == "14.2.0")


def test_no_cupy_that_is_accepted_corrupts_a_sort_that_lacks_room(stand_in, monkeypatch):
    monkeypatch.setattr(fake_cupy, "__version__", "14.0.1")
    split_first_gpu(4)
    x, places = gs.placeholder(gs.float32, [None]), np.arange(MB // 4)
    with warnings.catch_warnings(action="ignore"), gs.Session() as session:
        np.testing.assert_array_equal(session.run(gs.argsort(x), {x: places}), places)


def test_a_task_splits_each_of_its_cards_and_a_fraction_caps_memory():
    assert task_gpus(0, ()) == []
    assert task_gpus(0.25, ()) == [GpuSpec(0, None, 0.25)]
    assert task_gpus(2, (MB, 2 * MB)) == [GpuSpec(c, n * MB) for c in (0, 1) for n in (1, 2)]

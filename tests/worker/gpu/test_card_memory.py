"""Pools share their card with libraries and each other, and leave nothing behind on any card."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import fake_cupy
from support.fake_cupy import card, streams
from support.threads import join_threads

import graphspan as gs
from graphspan.ops.math.fourier import fourier
from graphspan.worker.gpu.device import Gpu
from graphspan.worker.gpu.driver import memory
from graphspan.worker.gpu.driver.spec import GpuSpec

MB = 1 << 20
SQUARE = np.eye(2, dtype=np.float32)


@pytest.fixture
def crowded(stand_in, monkeypatch):
    """Another process has left 9 MB of card 0, and the last of them is the pools' headroom."""
    monkeypatch.setattr(memory, "HEADROOM_BYTES", MB, raising=False)
    gc.collect()
    card.taken.append(card.malloc(card.mem_get_info()[0] - 9 * MB))


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def temporary(device="/gpu:0"):
    """A function that makes a tensor of so many MB, and leaves its memory idle in the pool."""
    size = gs.placeholder(gs.int32, [])
    with gs.device(device):
        total = gs.reduce_max(gs.ones([size]))
    return lambda session, megabytes: session.run(total, {size: int(megabytes * MB) // 4})


def test_only_live_tensors_take_the_last_part_of_a_card(crowded):
    fill = temporary()
    with gs.Session() as session:
        assert fill(session, 4) == fill(session, 4.5) == 1
        assert card.mem_get_info()[0] > MB
        assert fill(session, 8.5) == 1
        with pytest.raises(gs.errors.ResourceExhaustedError, match="the card is full"):
            fill(session, 10)


USERS = {"kernel": gs.negative, "cublas": lambda x: x @ x, "cufft": fourier}


@pytest.mark.parametrize("library", USERS)
def test_a_library_gets_the_memory_that_the_pool_holds_idle(crowded, library):
    x = gs.placeholder(gs.float32, [2, 2])
    y = USERS[library](x)
    with gs.Session(config=gs.ConfigProto(device_count={"GPU": 0})) as session:
        expected = session.run(y, {x: SQUARE})
    fill = temporary()
    with gs.Session() as session:
        fill(session, 7)
        card.needs[library] = 4 * MB
        np.testing.assert_array_equal(session.run(y, {x: SQUARE}), expected)
    assert not card.needs


@pytest.mark.parametrize("library", USERS)
def test_a_library_that_cannot_fit_is_reported_as_out_of_memory(crowded, library, caplog):
    x = gs.placeholder(gs.float32, [2, 2])
    y = USERS[library](x)
    with gs.Session() as session:
        card.needs[library] = 10 * MB
        with pytest.raises(gs.errors.ResourceExhaustedError, match="no room for") as caught:
            session.run(y, {x: SQUARE})
        assert y.op.name in caught.value.message and __file__ in caught.value.message
        card.needs.clear()
        assert session.run(y, {x: SQUARE}).shape == (2, 2)
    assert not caplog.records


def test_an_update_is_never_repeated_but_finds_room_in_the_next_step(crowded):
    fill, x = temporary(), gs.placeholder(gs.float32, [2, 2])
    variable = gs.Variable(SQUARE)
    update = variable.assign_add(x)
    with gs.Session() as session:
        session.run(variable.initializer)
        fill(session, 7)
        card.needs["kernel"] = 4 * MB
        with pytest.raises(gs.errors.ResourceExhaustedError, match="run the step again"):
            session.run(update, {x: SQUARE})
        np.testing.assert_array_equal(session.run(update, {x: SQUARE}), 2 * SQUARE)


def test_an_error_of_cublas_on_an_empty_card_is_not_blamed_on_memory(stand_in):
    x = gs.placeholder(gs.float32, [2, 2])
    card.needs["cublas"] = 2 * card.CARD_BYTES
    with gs.Session() as session, pytest.raises(gs.errors.InternalError, match="NOT_INITIALIZED"):
        session.run(x @ x, {x: SQUARE})


def test_a_fused_kernel_gets_idle_memory_for_its_code(crowded, monkeypatch):
    monkeypatch.setattr(fake_cupy.RawKernel, "__init__", lambda *args: None)
    monkeypatch.setattr(fake_cupy.RawKernel, "compile", lambda _: card.use("kernel"))
    gpu = Gpu(fake_cupy, GpuSpec(0))
    try:
        with gpu.computing():
            gpu.xp.empty(7 * MB, np.uint8)
        card.needs["kernel"] = 4 * MB
        assert gpu.builds.compile("") is not None
    finally:
        gpu.close()


def test_a_logical_gpu_gets_the_memory_that_another_on_its_card_holds_idle(crowded):
    first = gs.config.list_physical_devices("GPU")[0]
    halves = [gs.config.LogicalDeviceConfiguration(16)] * 2
    gs.config.set_logical_device_configuration(first, halves)
    fills = [temporary("/gpu:0"), temporary("/gpu:1")]
    with gs.Session() as session:
        assert [fill(session, 6) for fill in fills * 2] == [1] * 4


def test_cached_fft_plans_give_way_to_tensors(crowded):
    fill, x = temporary(), gs.placeholder(gs.float32, [None, 2])
    total = gs.reduce_max(fourier(x))
    with gs.Session() as session:
        for length in range(1 << 15, (1 << 15) + 12):
            session.run(total, {x: np.zeros((length, 2), np.float32)})
        assert fill(session, 7) == 1


def test_a_sort_without_room_is_reported_and_prints_nothing(crowded, capsys):
    x = gs.placeholder(gs.float32, [None])
    with gs.Session() as session, pytest.raises(gs.errors.ResourceExhaustedError) as caught:
        session.run(gs.argsort(x), {x: np.ones(MB // 2, np.float32)})
    assert "no room to sort" in caught.value.message
    assert capsys.readouterr().err == ""


def test_a_lack_of_pinned_memory_is_blamed_on_the_host(stand_in, monkeypatch):
    def refuse(size):
        raise streams.CUDARuntimeError(2)

    monkeypatch.setattr(fake_cupy.cuda, "alloc_pinned_memory", refuse)
    x = gs.placeholder(gs.float32)
    with gs.Session() as session, pytest.raises(gs.errors.ResourceExhaustedError, match="host me"):
        session.run(gs.exp(x), {x: np.ones(MB // 4)})


def use_only_card_1():
    """Run steps that leave constants, variables, random state, events and a failure behind."""
    gs.config.set_visible_devices(gs.config.list_physical_devices("GPU")[1], "GPU")
    x = gs.placeholder(gs.float32)
    variable = gs.Variable(gs.ones([MB // 4]))
    step = variable.assign_add(x * np.arange(MB // 4, dtype=np.float32))
    traced = gs.RunOptions(trace_level=gs.RunOptions.FULL_TRACE), gs.RunMetadata()
    earlier = threading.enumerate()
    with gs.Session() as session:
        session.run(variable.initializer)
        for options in ((), traced):
            session.run([step, gs.random_uniform([9])], {x: np.ones(MB // 4)}, *options)
        card.needs["kernel"] = card.CARD_BYTES
        with pytest.raises(gs.errors.ResourceExhaustedError):
            session.run(step, {x: np.ones(MB // 4)})
        assert card.used_bytes(1) > 2 * MB
    join_threads("graphspan-", besides=earlier)


def test_closing_gives_the_memory_back_without_the_collector(stand_in, no_collector):
    use_only_card_1()
    assert card.used_bytes(1) == 0


def test_whichever_thread_drops_a_closed_gpu_chooses_no_card(stand_in, no_collector):
    use_only_card_1()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(gc.collect).result()
        assert pool.submit(fake_cupy.cuda.driver.ctxGetCurrent).result() == 0
    assert stand_in["uses_of_card_0"] == 0


def test_an_array_and_an_event_may_outlive_their_gpu(stand_in, no_collector):
    with ThreadPoolExecutor(1) as pool:
        gpu = pool.submit(Gpu, fake_cupy, GpuSpec(1)).result()
        offers = [pool.submit(lambda: gpu.prefetch(np.ones(MB, np.uint8))).result()]
    gpu.close()
    join_threads("graphspan-gpu")
    assert card.used_bytes(1) == MB
    with ThreadPoolExecutor(1) as pool:
        pool.submit(offers.clear).result()
    assert card.used_bytes(1) == stand_in["uses_of_card_0"] == 0

"""Where tensors are during a step on a GPU, and what is copied or waited for."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.clusters import wait_until
from support.fake_cupy import ndarray, streams
from support.op_checks import sample
from support.random_graphs import RandomGraph

import graphspan as gs
from graphspan.timeline import Timeline
from graphspan.wire.framing import bfloat16 as host_bfloat16
from graphspan.worker.gpu import bfloat16, devices
from graphspan.worker.gpu.driver import loading, pinned

LARGE = sample(300, 300, dtype=np.float32)


def moved(counts):
    """Bytes to the device, and from it."""
    return counts["uploads_bytes"] + counts["small_uploads_bytes"], counts["downloads_bytes"]


def two_logical_gpus():
    first = gs.config.list_physical_devices("GPU")[0]
    parts = [gs.config.LogicalDeviceConfiguration(256)] * 2
    gs.config.set_logical_device_configuration(first, parts)


@pytest.mark.parametrize(("seed", "side"), [(n, [4, 100][n % 2]) for n in range(8)])
def test_a_random_graph_on_a_cpu_and_two_gpus_equals_numpy(gpu, seed, side):
    if gpu == "hardware" or seed % 4 < 2:
        two_logical_gpus()
    graph = RandomGraph(seed, ["/cpu:0", "/gpu:0", "/gpu:1"], side)
    steps = [graph.random_feeds() for _ in range(3)]
    with gs.Session() as session, ThreadPoolExecutor(len(steps)) as pool:
        session.run(gs.global_variables_initializer())
        results = list(pool.map(session.run, [graph.fetches] * len(steps), steps))
    for feeds, actual in zip(steps, results, strict=True):
        for got, want in zip(actual, graph.expected(feeds), strict=True):
            assert_allclose(got, want, rtol=1e-7, atol=1e-9, equal_nan=False, strict=True)


def test_an_op_prefers_the_gpu_unless_it_has_no_kernel_for_it(gpu):
    x = gs.placeholder(gs.float32, [2])
    text = gs.as_string(gs.exp(x, name="exp"), precision=1, name="text")
    with gs.Session() as session:
        placement = session.explain(text, {x: [0, 0]}).placement
        assert [placement[name][-5:] for name in ("exp", "text")] == ["GPU:0", "CPU:0"]
        assert session.run(text, {x: [0, 0]}).tolist() == [b"1.0"] * 2


def test_a_training_step_copies_only_its_feed_and_its_loss(stand_in):
    x = gs.placeholder(gs.float32, [None, 300])
    weights, scale = gs.Variable(LARGE), gs.constant(LARGE / 7)
    hidden = gs.nn.relu(x @ (weights * scale) + LARGE[0])
    loss = gs.reduce_mean(gs.reshape(hidden, [gs.shape(x)[0] * 2, -1]) ** 2)
    train = gs.train.AdamOptimizer(0.01).minimize(loss)
    losses = {}
    for gpus in (0, 1):
        with gs.Session(config=gs.ConfigProto(device_count={"GPU": gpus})) as session:
            session.run(gs.global_variables_initializer())
            session.run([loss, train], {x: LARGE})
            stand_in.clear()
            losses[gpus] = [session.run([loss, train], {x: LARGE})[0] for _ in range(2)]
    assert_allclose(losses[1], losses[0], rtol=1e-4)
    assert moved(stand_in) == (2 * LARGE.nbytes, 2 * 4)
    assert stand_in["stalls"] == stand_in["pageable_bytes"] == 0
    assert stand_in["copy_bytes_on_compute_streams"] == 0


def test_shapes_counters_and_predicates_never_wait_for_the_device(stand_in):
    x, limit = gs.placeholder(gs.float32, [None, None]), gs.placeholder(gs.float32, [])

    def body(i, t, y):
        y = gs.cond(gs.equal(i % 2, 0), lambda: gs.tanh(y), lambda: y + x[i])
        return i + 1, t + 0.5, gs.reshape(y, gs.stack([gs.size(y) // 300, gs.shape(x)[1]]))

    count, _, y = gs.while_loop(
        lambda i, t, _: (i < gs.shape(x)[0]) & (t < limit), body, [0, 0.0, x]
    )
    with gs.Session() as session:
        passes, *_ = session.run([count, y.op, gs.gradients(y, x)[0].op], {x: LARGE, limit: 3})
    assert passes == 6
    assert stand_in["launches"] > 6
    assert stand_in["stalls"] == stand_in["downloads"] == 0


def test_a_predicate_that_depends_on_the_device_waits_once_for_each_pass(stand_in):
    x = gs.placeholder(gs.float32, [2])
    y = gs.while_loop(lambda y: gs.reduce_sum(y) < 30, lambda y: y * 2, [x])
    with gs.Session() as session:
        assert session.run(y, {x: [1, 1]}).tolist() == [16, 16]
    assert stand_in["stalls"] == 5


def test_a_variable_is_updated_in_place_and_its_initial_value_is_not_kept(gpu):
    first = gs.config.list_physical_devices("GPU")[0]
    gs.config.set_logical_device_configuration(first, [gs.config.LogicalDeviceConfiguration(2.5)])
    ones = np.ones((1024, 256), np.float32)  # The limit holds two of these.
    variable = gs.Variable(ones * 2)
    step = variable.assign_add(ones)
    with gs.Session() as session:
        session.run(variable.initializer)
        for _ in range(3):
            session.run(step.op)
        assert_array_equal(session.run(variable), ones * 5)


def test_a_read_keeps_its_value_through_a_later_update(gpu):
    variable = gs.Variable(LARGE)
    before = variable.read_value()
    with gs.control_dependencies([before]):
        after = variable.assign_add(LARGE)
    with gs.Session() as session:
        session.run(variable.initializer)
        assert_array_equal(session.run([before, before[1:] - after[1:]])[1], -LARGE[1:])
        assert_array_equal(session.run([before, after]), [2 * LARGE, 3 * LARGE])


def test_a_strided_view_keeps_its_value_through_a_later_update(gpu):
    variable = gs.Variable(LARGE)
    diagonal = gs.einsum("ii->i", variable)
    with gs.control_dependencies([diagonal]):
        after = variable.assign_add(LARGE)
    with gs.Session() as session:
        session.run(variable.initializer)
        assert_array_equal(session.run(after[0, 0] + diagonal), 2 * LARGE[0, 0] + LARGE.diagonal())


@pytest.mark.parametrize("same_card", [True, False])
def test_gpu_to_gpu_does_not_touch_the_host(stand_in, same_card):
    if same_card:
        two_logical_gpus()
    with gs.device("/gpu:0"):
        variable = gs.Variable(LARGE)
        turned = gs.transpose(variable)
    with gs.device("/gpu:1"):
        corner = gs.exp(turned)[0, 1]
    with gs.Session() as session:
        session.run(variable.initializer)
        stand_in.clear()
        assert session.run(corner) == np.exp(LARGE)[1, 0]
    assert moved(stand_in) == (0, 4)
    assert stand_in["peer_copies"] == 1


@pytest.mark.parametrize("dtype", [np.float32, np.int64, bool])
def test_copies_of_several_chunks_arrive_whole(gpu, monkeypatch, dtype):
    others = set(devices._open.copy().values())
    monkeypatch.setattr(pinned, "CHUNK_BYTES", 20_000)
    monkeypatch.setattr(pinned, "_PART_BYTES", 3000)
    value = np.floor(LARGE * 3).astype(dtype)
    x = gs.placeholder(dtype)
    with gs.Session() as session:
        for fed in (value, value[::2, ::-1], value[:0]):
            fetched = session.run(gs.concat([x, x], 0)[::-1], {x: fed})
            assert_array_equal(fetched, np.concatenate([fed, fed])[::-1], strict=True)
            assert fetched.flags.writeable
    # A session lets go of its device on another thread, and no later one must get these chunks.
    wait_until(lambda: set(devices._open.copy().values()) <= others)


def test_buffers_that_keep_being_copied_are_pinned_and_then_need_no_staging(stand_in, monkeypatch):
    with gs.device("/cpu:0"):
        variable = gs.Variable(gs.ones([1 << 19]))
    doubled = variable * 2
    with gs.Session() as session:
        session.run(variable.initializer)
        for _ in range(3):
            session.run(doubled)
        monkeypatch.setattr(pinned.PinnedChunks, "_copy", None)
        assert (session.run(doubled) == 2).all()
    assert stand_in["pageable_bytes"] == 0


def test_kernels_go_on_while_a_copy_to_the_host_is_under_way(stand_in, monkeypatch):
    later_kernel, get, tanh = threading.Event(), ndarray.get, np.tanh

    def slow_get(*arguments, **options):
        assert later_kernel.wait(30)
        return get(*arguments, **options)

    x = gs.placeholder(gs.float32)
    first = gs.exp(x)
    second = gs.tanh(first)
    monkeypatch.setattr(ndarray, "get", slow_get)
    monkeypatch.setattr(
        loading.load_cupy().tanh, "_compute", lambda x, **_: (later_kernel.set(), tanh(x))[1]
    )
    with gs.Session() as session:
        assert_array_equal(session.run([first, second], {x: LARGE})[1], np.tanh(np.exp(LARGE)))


def test_a_step_ends_only_after_its_kernels_and_reports_their_failure(stand_in, monkeypatch):
    def fault(event):
        raise streams.CUDARuntimeError(719)

    x = gs.placeholder(gs.float32)
    with gs.Session() as session:
        with monkeypatch.context() as broken:
            broken.setattr(streams.Event, "synchronize", fault)
            with pytest.raises(gs.errors.InternalError, match="GPU:0: cudaErrorLaunchFailure"):
                session.run(gs.exp(x).op, {x: [1, 2]})
        assert session.run(gs.exp(x), {x: [0]}) == 1


def test_a_timeout_stops_a_loop_on_the_gpu(gpu):
    x = gs.placeholder(gs.float32, [2])
    _, y = gs.while_loop(lambda i, _: i >= 0, lambda i, y: (i, gs.tanh(y)), [0, x])
    with gs.Session() as session:
        with pytest.raises(gs.errors.DeadlineExceededError):
            session.run(y, {x: [1, 2]}, gs.RunOptions(timeout_in_ms=200))
        assert session.run(x + 1, {x: [1, 2]}).tolist() == [2, 3]


def test_bfloat16_has_the_same_bits_as_on_the_host(gpu, monkeypatch):
    monkeypatch.setattr(bfloat16, "_TILE", 100_000)
    upper = np.arange(1 << 16, dtype=np.uint32)[:, None] << 16
    values = (upper | np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])).view(np.float32)
    cupy = loading.load_cupy()
    with cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc):
        bits = bfloat16.narrow(cupy, cupy.asarray(values).T)
        wide = bfloat16.widen(bits).get()
        bits = bits.get()
    assert_array_equal(bits, host_bfloat16.narrow(values.T, np.empty(bits.shape, np.uint16)))
    assert_array_equal(wide.view(np.uint32), bits.astype(np.uint32) << 16, strict=True)


def test_seeded_streams_repeat_and_go_on(gpu):
    draws = [gs.random_uniform([2000], seed=1), gs.truncated_normal([2000], seed=2)]
    runs = []
    for _ in range(2):
        with gs.Session() as session:
            runs.append([session.run(draws) for _ in range(2)])
    assert_array_equal(*runs)
    (uniform, normal), (next_uniform, _) = runs[0]
    assert (uniform != next_uniform).any()
    assert 0 <= uniform.min() < 0.01 < 0.99 < uniform.max() < 1
    assert 1.8 < abs(normal).max() < 2


def test_a_saver_and_a_pipeline_reach_a_variable_on_the_gpu(gpu, tmp_path):
    variable = gs.Variable(LARGE)
    rows = gs.data.Dataset.range(2).map(lambda i: variable[i])
    element = (iterator := gs.data.make_initializable_iterator(rows)).get_next()
    saver, double = gs.train.Saver(), variable.assign_add(variable)
    with gs.Session() as session:
        session.run(variable.initializer)
        session.run(iterator.initializer)
        path = saver.save(session, str(tmp_path / "model"))
        session.run(double)
        assert_array_equal(session.run(element), 2 * LARGE[0])
        saver.restore(session, path)
        assert_array_equal(session.run(element), LARGE[1])
        assert_array_equal(session.run(double), 2 * LARGE)


def test_copy_to_device_prefetches_into_the_gpus_memory(stand_in):
    batches = gs.data.Dataset.range(5).map(lambda i: (i, gs.cast(i, gs.float32) + LARGE))
    dataset = batches.apply(gs.data.experimental.copy_to_device("/gpu:0")).prefetch(2)
    index, batch = gs.data.make_one_shot_iterator(dataset).get_next()
    corner = batch[0, 0]
    with gs.Session() as session:
        assert session.run([index, corner]) == [0, LARGE[0, 0]]
        wait_until(lambda: stand_in["uploads_bytes"] == 3 * LARGE.nbytes)
        assert [session.run(corner) for _ in range(4)] == [n + LARGE[0, 0] for n in range(1, 5)]
        with pytest.raises(gs.errors.OutOfRangeError):
            session.run(corner)
    assert moved(stand_in) == (5 * LARGE.nbytes, 5 * 4)
    assert stand_in["copy_bytes_on_compute_streams"] == 0


def traced(session, fetches, feeds):
    metadata = gs.RunMetadata()
    session.run(fetches, feeds, gs.RunOptions(trace_level=gs.RunOptions.FULL_TRACE), metadata)
    return Timeline(metadata.step_stats)


def test_a_timeline_has_the_gpus_kernels_in_order_within_the_step(gpu):
    x = gs.placeholder(gs.float32)
    y = gs.tanh(x @ x)
    with gs.Session() as session:
        timeline = traced(session, y, {x: LARGE})
    product, squashed = (span for span in timeline.spans if span.kind == "kernel")
    assert product.device.endswith("GPU:0")
    assert product.new_bytes == LARGE.nbytes
    assert 0 < product.start_us < product.end_us <= squashed.start_us + 0.01
    assert squashed.end_us <= timeline.duration_us


def test_a_pause_while_the_clocks_are_compared_shifts_no_time(stand_in, monkeypatch):
    record, pauses = streams.Stream.record, [0.05]

    def paused_record(stream, event=None):
        time.sleep(pauses.pop() if pauses else 0)
        return record(stream, event)

    with gs.Session():
        device = next(iter(devices._open.values()))
        with device.computing():
            event = device.timestamp()
        monkeypatch.setattr(streams.Stream, "record", paused_record)
        [seen] = device.host_times([event])
    assert not pauses
    assert seen == pytest.approx(event._time, abs=0.02)


def test_times_come_from_events_rather_than_from_launches(stand_in, monkeypatch):
    """The sine takes 50 ms on the device, and the host sees that only when the step ends."""
    record, busy_until = streams.Stream.record, [0.0]

    def late_record(stream, event=None):
        event = record(stream, event)
        if stream._computes:
            event._time = max(event._time, busy_until[0])
        return event

    def wait(event):
        time.sleep(max(0, (event._time or 0) - time.perf_counter()))
        streams._wait(event._clock)

    def slow_sine(x, **options):
        busy_until[0] = time.perf_counter() + 0.05
        return np.sin(x)

    monkeypatch.setattr(streams.Stream, "record", late_record)
    monkeypatch.setattr(streams.Event, "synchronize", wait)
    monkeypatch.setattr(loading.load_cupy().sin, "_compute", slow_sine)
    x = gs.placeholder(gs.float32)
    y = gs.tanh(gs.sin(x, name="slow"), name="next")
    config = gs.ConfigProto(graph_options=gs.GraphOptions(build_cost_model=1))
    with gs.Session(config=config) as session:
        slow, following = (s for s in traced(session, y, {x: [[1]]}).spans if s.kind == "kernel")
        [cost] = [node for node in session.cost_model.node if node.name == "slow"]
    assert slow.end_us - slow.start_us > 25_000
    assert following.start_us + 0.01 >= slow.end_us
    assert cost.compute_cost > 25_000

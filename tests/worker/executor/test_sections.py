"""A section gives the same bits before and after the core has taken it over."""

import numpy as np
import pytest
from support.clusters import wait_until
from support.fusion import assert_same_bits
from support.loops import SUMMING_STEPS, ping_pong, random_steps

import graphspan as gs
from graphspan.native.library import Opcode
from graphspan.worker.executor import sections

RUNS = 5
TRANSPORTS = pytest.mark.parametrize("transport", ["auto", "tcp"])


def seeds(default, slow):
    more = [pytest.param(seed, marks=pytest.mark.slow) for seed in range(default, slow)]
    return pytest.mark.parametrize("seed", [*range(default), *more])


def assert_runs_agree(session, fetches, feeds, ran):
    kept = [value.copy() for value in feeds.values()]
    first = session.run(fetches, feeds)
    for run in range(RUNS):
        assert_same_bits(session.run(fetches, feeds), first, f"run {run}")
    for native in set(ran):
        native.candidate.compile()
    assert_same_bits(session.run(fetches, feeds), first, "with machine code")
    assert_same_bits(list(feeds.values()), kept)


@seeds(10, 500)
def test_generated_steps_keep_their_bits_on_one_device(seed, sections_ran):
    shapes = [(7, 3), (37, 45), (5, 6, 7), (300, 200), (700, 500)]
    with gs.Session() as session:
        steps = random_steps(seed, ["/cpu:0"], shapes)
        assert_runs_agree(session, *steps, sections_ran if seed % 4 == 0 else ())


@seeds(12, 300)
def test_generated_steps_keep_their_bits_on_several_tasks(seed, threaded, sections_ran):
    with gs.Session(config=gs.ConfigProto(transport=["auto", "tcp"][seed % 2])) as session:
        assert_runs_agree(session, *random_steps(seed, threaded.tasks[: 2 + seed % 3 // 2]), ())


@seeds(12, 900)
def test_generated_sums_and_products_keep_their_bits(seed, threaded, sections_ran):
    shapes = [(1, 5), (4, 4), (7, 3), (9, 21), (30, 33), (300, 3), (2, 500), (5, 6, 7), (3, 9, 18)]
    with gs.Session() as session:
        steps = random_steps(seed, threaded.tasks[: 1 + seed % 3 // 2], shapes, SUMMING_STEPS)
        assert_runs_agree(session, *steps, sections_ran if seed % 4 == 0 else ())


def test_an_unrolled_network_is_one_section_with_its_products_and_sums(sections_ran):
    rng = np.random.default_rng(0)
    fed, weights = rng.normal(size=(6, 4, 9)), rng.normal(size=(9 + 20, 20))
    x, state, expected = gs.placeholder(gs.float64, fed.shape), np.zeros((4, 20)), np.zeros((4, 20))
    for time in range(6):
        state = gs.tanh(gs.matmul(gs.concat([x[time], state], 1), weights))
        state -= gs.reduce_mean(state, 1, keepdims=True)
        expected = np.tanh(np.hstack([fed[time], expected]) @ weights)
        expected -= expected.mean(1, keepdims=True)
    with gs.Session() as session:
        for _ in range(RUNS):
            np.testing.assert_array_equal(session.run(state, {x: fed}), expected)
    [native] = set(sections_ran)
    assert native.program.instructions[:, 0].tolist().count(Opcode.PRODUCT) == 6


def test_a_row_times_a_transposed_constant_keeps_its_bits(sections_ran):
    rng, x = np.random.default_rng(0), gs.placeholder(gs.float32, [1, 70])
    product = gs.matmul(gs.roll(x, 1, 1), rng.random((33, 70), np.float32), transpose_b=True)
    with gs.Session() as session:
        assert_runs_agree(session, [product], {x: rng.random((1, 70), np.float32)}, ())
    assert sections_ran


@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("shape", [(1, 1), (1, 3), (20, 9)])
def test_a_sum_of_negative_zeros_keeps_its_sign(shape, axis, sections_ran):
    x = gs.placeholder(gs.float32, shape)
    total = -gs.reduce_sum(gs.roll(-x, 1, 0), axis)
    with gs.Session() as session:
        assert_runs_agree(session, [total], {x: np.zeros(shape, np.float32)}, ())
    assert sections_ran


def test_a_product_with_the_transpose_of_one_array_fed_twice_keeps_its_bits(sections_ran):
    x, y = (gs.placeholder(gs.float32, [33, 70]) for _ in range(2))
    product = gs.roll(gs.matmul(x, y, transpose_b=True), 1, 0) * 3
    fed = np.random.default_rng(0).random((33, 70), np.float32)
    with gs.Session() as session:
        assert_runs_agree(session, [product], {x: fed, y: fed}, ())
    assert sections_ran


@TRANSPORTS
def test_a_relay_is_one_section_on_each_task(transport, threaded, sections_ran):
    x = gs.placeholder(gs.float64, [4])
    y = ping_pong(x, threaded.tasks[:2], 20)
    with gs.Session(config=gs.ConfigProto(transport=transport)) as session:
        for step in range(30):
            sections_ran.clear()
            assert set(session.run(y, {x: np.full(4, step)})) == {step + 210}
        wait_until(lambda: len(sections_ran) == 2)
    assert sorted(len(native.program.edges) for native in sections_ran) == [18, 18]


@pytest.mark.parametrize("size", [40, 700])
def test_a_stencil_stores_no_pad_and_its_results_are_the_callers(size, sections_ran):
    x = gs.placeholder(gs.float64, [size, size])
    padded = gs.pad(x, [[1, 1], [0, 0]])
    y = padded[2:] + padded[:-2] - gs.roll(x, 1, 1)
    fed = [np.random.default_rng(seed).random((size, size)) for seed in range(RUNS)]
    with gs.Session() as session:
        results = [session.run(y, {x: value}) for value in fed]
    for value, result in zip(fed, results, strict=True):
        around = np.pad(value, [[1, 1], [0, 0]])
        np.testing.assert_array_equal(result, around[2:] + around[:-2] - np.roll(value, 1, 1))
    assert sum(sections_ran[-1].program.memory.sizes.values()) < 2 * fed[0].nbytes


def test_a_form_that_is_slower_is_dropped(sections_ran, monkeypatch):
    monkeypatch.setattr(sections, "_is_quicker", lambda native_s, python_s: False)
    x = gs.placeholder(gs.float64, [3])
    y = gs.roll(x + 1, 1, 0) * 2
    with gs.Session() as session:
        for _ in range(64):
            assert session.run(y, {x: [0, 1, 2]}).tolist() == [6, 2, 4]
    assert 1 <= len(sections_ran) <= 6


def test_a_result_that_numpy_would_not_store_in_c_order_stays_in_python(sections_ran):
    x = gs.placeholder(gs.float32, [60, 50])
    total = gs.reduce_sum(gs.transpose(x) * 3 + 1, 1)
    with gs.Session() as session:
        feeds = {x: np.random.default_rng(0).random((60, 50), np.float32)}
        assert_runs_agree(session, [total], feeds, ())
    assert not sections_ran


@pytest.mark.parametrize("of_input", [False, True])
def test_a_product_of_two_views_of_one_matrix_keeps_its_bits(of_input, sections_ran):
    x = gs.placeholder(gs.float32, [33, 70])
    made = gs.roll(x, 1, 0) * 3
    matrix = x if of_input else made
    product = gs.matmul(matrix, gs.reshape(matrix, [1, 33, 70])[0], transpose_b=True)
    with gs.Session() as session:
        feeds = {x: np.random.default_rng(0).random((33, 70), np.float32)}
        assert_runs_agree(session, [product, made], feeds, ())
    assert not sections_ran


def test_an_input_with_a_wrong_static_shape_takes_the_python_path(sections_ran):
    x = gs.placeholder(gs.float32)
    declared = gs.cumsum(x)
    declared.set_shape([3])
    y = gs.roll(declared * 2, 1, 0) + 1
    with gs.Session() as session:
        for size in [3] * RUNS + [2, 3]:
            assert session.run(y, {x: np.ones(size)})[0] == 2 * size + 1
    assert sections_ran


@TRANSPORTS
def test_a_recv_with_a_wrong_static_shape_repeats_no_send(transport, threaded, sections_ran):
    first, second = threaded.tasks[:2]
    x, loose = gs.placeholder(gs.float64, [1]), gs.placeholder(gs.float64)
    y = ping_pong(x, [first, second], 6)
    with gs.device(second):
        y = y + loose
        y.set_shape([1])
    y = ping_pong(y, [first, second], 4)
    with gs.Session(config=gs.ConfigProto(transport=transport)) as session:
        for size in [1] * 10 + [3, 1, 2]:
            assert session.run(y, {x: [0], loose: np.ones(size)}).tolist() == [32] * size
        assert sections_ran
        wait_until(lambda: not any(own._steps.open for own in threaded.workers.values()))


def test_a_read_stays_behind_the_recv_that_orders_it(threaded, sections_ran):
    first, second = threaded.tasks[:2]
    with gs.device(first):
        counter = gs.Variable(0.0)
        x = gs.placeholder(gs.float32, [])
        raised = counter.assign_add(x)
    y = ping_pong(raised, [first, second], 4)
    with gs.device(first), gs.control_dependencies([y]):
        z = y * 0 + counter.read_value() * 2
    with gs.Session() as session:
        session.run(counter.initializer)
        assert [session.run(z, {x: 1}) for _ in range(8)] == [*range(2, 18, 2)]
    assert sections_ran

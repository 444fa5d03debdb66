"""A native loop gives what the Python path does, and the same bits on every run."""

import numpy as np
import pytest
from support import meshes
from support.fusion import OFF, ON_1, assert_same_bits, awkward, config_at
from support.loops import INDEXING_STEPS, SOLVERS, assert_close, random_loop, solve

import graphspan as gs
from graphspan.worker.executor import frames, program
from graphspan.worker.executor.expressions import functions, lowering

CPUS = [f"/cpu:{index}" for index in range(3)]


def seeds(default, slow):
    more = [pytest.param(seed, marks=pytest.mark.slow) for seed in range(default, slow)]
    return pytest.mark.parametrize("seed", [*range(default), *more])


def session_at(level):
    config = config_at(level)
    config.device_count["CPU"] = len(CPUS)
    return gs.Session(config=config)


def run_in_python(fetches, feeds):
    with session_at(OFF) as session:
        return session.run(fetches, feeds)


def compile_all(ran):
    for loop in ran:
        loop.candidate.compile()


@seeds(60, 2000)
def test_generated_loops_agree_with_python_on_any_devices(seed, ran):
    check_against_python(*random_loop(seed, CPUS[: 1 + seed % 3]), ran, seed % 4 == 0)


@seeds(30, 1000)
def test_strided_updates_and_flat_views_agree_with_python(seed, ran):
    fetches, feeds = random_loop(seed, CPUS[: 1 + seed % 2], steps=INDEXING_STEPS)
    check_against_python(fetches, feeds, ran, seed % 3 == 0)


def check_against_python(fetches, feeds, ran, compiles):
    kept = [value.copy() for value in feeds.values()]
    with session_at(ON_1) as session:
        first = session.run(fetches, feeds)
        if compiles:
            compile_all(ran)
        assert_same_bits(session.run(fetches, feeds), first)
    assert_close(first, run_in_python(fetches, feeds))
    assert_same_bits(list(feeds.values()), kept)


@pytest.mark.parametrize("seed", [501, 816])
def test_a_view_that_a_branch_reads_is_stored_before_it(seed, ran):
    test_generated_loops_agree_with_python_on_any_devices(seed, ran)


@seeds(12, 300)
def test_parts_threads_and_streaming_change_no_bit(seed, ran, monkeypatch):
    monkeypatch.setattr(functions, "_PART_SIZE", 500)
    monkeypatch.setattr(program, "_MIN_STREAMED_BYTES", 0)
    monkeypatch.setattr(lowering, "SMALL_BYTES", 64)
    fetches, feeds = random_loop(seed, CPUS[: 1 + seed % 2], [(67, 48), (3, 2001), (900, 3)])
    with session_at(ON_1) as session:
        first = session.run(fetches, feeds)
        for loop in ran:
            loop.threads = 3
            loop.idle_frames.clear()
        assert_same_bits(session.run(fetches, feeds), first)
        compile_all(ran)
        assert_same_bits(session.run(fetches, feeds), first)
    assert_close(first, run_in_python(fetches, feeds))


def test_a_large_all_reduce_streams_its_result_into_an_input_that_lay_anywhere(ran, monkeypatch):
    monkeypatch.setattr(program, "_MIN_STREAMED_BYTES", 1 << 20)
    add_own, addresses = frames.Frame._add_own, []

    def noted(frame, slot, value):
        addresses.append(value.ctypes.data)
        add_own(frame, slot, value)

    monkeypatch.setattr(frames.Frame, "_add_own", noted)
    data = np.sort(np.random.default_rng(0).random((2, 300_000), np.float32))
    x = gs.placeholder(gs.float32, data.shape)

    def on_each(function, values):
        for device, value in zip(CPUS, values, strict=False):
            with gs.device(device):
                result = function(value)
            yield result

    def body(count, *parts):
        return count + 1, *gs.all_reduce([*on_each(lambda own: own * 0.25, parts)])

    starts = on_each(lambda row: gs.sort(x[row]), range(2))  # NumPy allocates these.
    _, *results = gs.while_loop(lambda count, *parts: count < 3, body, (0, *starts))
    expected = (data[0] * 0.25 + data[1] * 0.25) * 0.25
    with session_at(ON_1) as session:
        assert_same_bits(session.run(results, {x: data}), [expected] * 2)
        compile_all(ran)
        assert_same_bits(session.run(results, {x: data}), [expected] * 2)
    assert [len(loop.program.streamed) for loop in ran] == [2] * 4
    assert {address % 64 for address in addresses} == {0}


@pytest.mark.parametrize("threads", [1, 2])
def test_a_large_pass_gets_the_threads_of_its_session(threads, ran):
    results = gs.while_loop(lambda x: x[0] < 3, lambda x: x + 1, [gs.zeros([1 << 18])])
    with gs.Session(config=gs.ConfigProto(intra_op_parallelism_threads=threads)) as session:
        assert set(session.run(results)) == {3}
    assert [loop.threads for loop in ran] == [threads]


def test_nearly_all_generated_loops_are_native(ran):
    for seed in range(20):
        with gs.Graph().as_default(), session_at(ON_1) as session:
            session.run(*random_loop(seed))
    assert len(ran) >= 17


@pytest.mark.parametrize("devices", [1, 3])
@pytest.mark.parametrize("name", SOLVERS)
def test_solvers_give_numpys_answer_with_no_python_in_an_iteration(name, devices, ran):
    data = np.random.default_rng(0).random((70, 70))
    with meshes.session() as session:
        results = solve(name, session.put(data, meshes.mesh_of(rows=devices).split("rows")), 12)
    assert_close(results, [np.asarray(x) for x in solve(name, data, 12)])
    assert len(ran) == devices
    assert not any(loop.kernels for loop in ran)


@pytest.mark.parametrize("name", SOLVERS)
def test_a_device_may_have_no_rows(name, ran):
    data = np.random.default_rng(0).random((3, 3))
    with meshes.session() as session:
        results = solve(name, session.put(data, meshes.mesh_of(rows=5).split("rows")), 2)
    assert_close(results, [np.asarray(x) for x in solve(name, data, 2)])
    assert ran


@pytest.mark.parametrize(("name", "passes", "grids"), [("cg", 3, 4), ("jacobi", 1, 2)])
def test_an_iteration_is_few_passes_over_few_grids(name, passes, grids, ran):
    with meshes.session() as session:
        solve(name, session.put(np.eye(128), meshes.mesh_of(rows=2).split("rows")), 2)
    for own in (ran[0].program, ran[1].program):
        assert sum(nest.size > 128 for nest in own.nests.values()) == passes
        assert sum(b is not None and b.nbytes > 128 * 8 for b in own.memory.blocks) == grids


def grids_of(loop, nbytes):
    return sum(own is not None and own.nbytes >= nbytes for own in loop.program.memory.blocks)


def test_a_stencil_on_the_flattened_grid_is_one_pass(ran):
    def body(i, u):
        flat = gs.reshape(gs.concat([u[:1], u, u[-1:]], 0), [-1])
        parts = [gs.reshape(flat[at : at + 2000], [50, 40]) for at in (0, 39, 41, 80)]
        return i + 1, sum(parts) * np.full(40, 0.25)

    results = gs.while_loop(lambda i, u: i < 3, body, (0, gs.random_uniform([50, 40], seed=1)))
    with session_at(ON_1) as session:
        np.testing.assert_equal(session.run(results), run_in_python(results, {}))
    assert sum(nest.size > 50 for nest in ran[0].program.nests.values()) == 1
    assert grids_of(ran[0], 8000) == 2


def test_updates_of_a_few_elements_are_made_in_place(ran):
    @gs.jit
    def run(u, history):
        def body(i, u, history):
            u[1::2] = u[::2] * 0.5 + u[1::2] * u[1::2] * 0.25
            history[i] = u.max() + u.min() * 2 - u.mean()
            return i + 1, u, history

        return gs.while_loop(lambda i, *_: i < 3, body, (0, u, history))

    with meshes.session() as session:
        _, u, history = run(session.put(np.ones(9000)), session.put(np.zeros(9000)))
        assert np.asarray(u)[:2].tolist() == [1, 0.5 + (0.5 + 0.75**2 / 4) ** 2 / 4]
        assert np.asarray(history)[[0, 3]].tolist() == [1.625, 0]
    assert grids_of(ran[0], 9000 * 8) == 2


def test_what_no_iteration_changes_is_computed_once(ran):
    def step(i, a, x):
        return i + 1, a, x - (0.01 * a.T @ a @ x + np.exp(a) @ x) / a.sum()

    a, x = np.random.default_rng(0).random((2, 80, 80))
    with meshes.session() as session:
        run = gs.jit(lambda *state: gs.while_loop(lambda i, *_: i < 3, step, (0, *state))[2])
        result = np.asarray(run(session.put(a), session.put(x[0])))
    assert_close([result], step(*step(*step(0, a, x[0])))[2:])
    assert max(nest.size for nest in ran[0].program.nests.values()) == 80


def test_a_loop_that_would_only_add_copies_stays_in_python(ran):
    x = gs.placeholder(gs.float32, [300, 300])
    results = gs.while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, gs.transpose(x)), (0, x))
    with session_at(ON_1) as session:
        assert session.run(results, {x: np.tri(300)})[1][0, 1] == 1
    assert not ran


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("columns", [16, 47, 301])
def test_machine_code_gives_the_bits_of_the_tiles(dtype, columns, ran):
    x, y = gs.placeholder(dtype, [70, columns]), gs.placeholder(dtype, [70, columns])

    def body(i, a, *totals):
        b = gs.pad(a, [[0, 0], [1, 0]])[:, :-1] * y[:, :1] - gs.sqrt(gs.abs(a)) / y
        b = gs.where_v2((b > a) & (a <= y), -b, gs.square(a)) + gs.cast(a >= y, dtype)
        b = gs.minimum(gs.maximum(b, a), y)
        return i + 1, b, gs.reduce_sum(b * y), gs.reduce_max(b), gs.reduce_min(b)

    results = gs.while_loop(lambda i, *_: i < 2, body, (0, x, *[dtype(0)] * 3))[1:]
    rng, shape = np.random.default_rng(0), x.shape.as_list()
    cases = [{x: awkward(shape, dtype), y: awkward(shape, dtype, 1)}]
    cases += [{x: rng.normal(size=shape), y: rng.normal(size=shape)}]
    with session_at(ON_1) as session:
        on_tiles = [session.run(results, feeds) for feeds in cases]
        compile_all(ran[:1])
        assert ran[0].candidate.loop
        for feeds, expected in zip(cases, on_tiles, strict=True):
            assert_same_bits(session.run(results, feeds), expected)
            assert_same_bits(run_in_python(results[:1], feeds), expected[:1])


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.float32, np.complex128])
@pytest.mark.parametrize("shape", [(3, 601), (601, 3)])
def test_machine_code_calls_numpy_for_the_steps_that_it_lacks(dtype, shape, ran):
    def step(i, a, *totals):
        b = np.where(a != a[::-1], a * a - a[:, ::-1], -a) + (a == 3)
        if a.dtype.kind == "i":
            b = np.maximum(b // 3, a ^ b) & np.minimum(a, 77) | (b > a)
        wide = np.copysign(np.reciprocal(np.exp(np.abs(b) * np.float32(-1e-3)) + 1), a.real)
        return i + 1, b, wide.sum(0), wide.max(1), wide.sum(1), wide.sum()

    @gs.jit
    def run(a):
        return gs.while_loop(lambda i, *_: i < 2, step, step(0, a))[1:]

    data = np.random.default_rng(0).uniform(-9, 9, shape).astype(dtype)
    with meshes.session() as session:
        on_tiles = [*map(np.asarray, run(session.put(data)))]
        compile_all(ran)
        assert ran[0].candidate.loop
        compiled = [*map(np.asarray, run(session.put(data)))]
    assert [x.tobytes() for x in compiled] == [x.tobytes() for x in on_tiles]
    assert_close(compiled, step(*step(0, data))[1:])


@pytest.mark.parametrize("axis", [None, 0])
def test_a_long_float32_sum_is_accurate(axis, ran):
    x = gs.placeholder(gs.float32, [1 << 20, 2])
    start = gs.zeros([] if axis is None else [2])
    total = gs.while_loop(
        lambda t: gs.reduce_all(t <= 0), lambda t: gs.reduce_sum(x + t, axis), [start]
    )
    with session_at(ON_1) as session:
        result = session.run(total, {x: np.full(x.shape, 0.1)})
    np.testing.assert_allclose(result, 0.1 * 2**20 * (2 if axis is None else 1), 1e-6)
    assert ran


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.uint64, np.float16, np.complex64])
def test_other_dtypes_have_numpys_bits(dtype, ran):
    x = gs.placeholder(dtype, [5, 40])

    def body(i, a, b):
        return i + 1, b, gs.where_v2(gs.equal(a, b), a, gs.roll(a, 1, 1) * b + a)

    results = gs.while_loop(lambda i, *_: i < 3, body, (0, x, x[::-1]))
    feeds = {x: np.random.default_rng(0).uniform(0, 3, x.shape).astype(dtype)}
    with session_at(ON_1) as session:
        np.testing.assert_equal(session.run(results, feeds), run_in_python(results, feeds))
    assert ran


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_numbers_bytes_and_triangles_need_no_python(dtype, ran):
    def step(i, z):
        count = (z.real > 0.5).astype(np.uint8) + (z.imag > 0.5).astype(np.int8).astype(np.uint8)
        return i + 1, np.tril(z * 0.5j + z.imag + z.sum() / z.size) + count.astype(z.real.dtype)

    data = np.random.default_rng(0).random((40, 80)).view(complex).astype(dtype)
    with meshes.session() as session:
        run = gs.jit(lambda z: gs.while_loop(lambda i, z: i < 2, step, (0, z))[1])
        on_tiles = np.asarray(run(session.put(data)))
        compile_all(ran)
        assert np.asarray(run(session.put(data))).tobytes() == on_tiles.tobytes()
    np.testing.assert_allclose(on_tiles, step(*step(0, data))[1], 1e-5, strict=True)
    assert all(position < ran[0].program.top for position in ran[0].program.calls)


def test_einsum_and_any_need_no_python(ran):
    def body(u):
        return u / gs.einsum("ij,ij->", u, u) + gs.einsum("ij,kj->ik", u, u) * 1e-3

    start = np.random.default_rng(0).random((40, 40))
    results = [gs.while_loop(lambda u: gs.reduce_any(u > 0.1), body, [start])]
    with session_at(ON_1) as session:
        assert_close(session.run(results), run_in_python(results, {}))
    assert [loop.kernels for loop in ran] == [{}]


def test_a_long_chain_is_cut_into_passes(ran):
    def body(i, x):
        for step in range(300):
            x = gs.roll(x, 1, 0) if step % 50 == 0 else x * 0.99 + 0.5
        return i + 1, x

    results = gs.while_loop(lambda i, x: i < 3, body, (0, gs.range(40.0)))[1:]
    with session_at(ON_1) as session:
        assert_same_bits(session.run(results), run_in_python(results, {}))
    assert ran


def test_a_small_constant_of_bfloat16_is_an_operand(ran):
    edge = gs.constant([7.0], gs.bfloat16)

    def body(i, x):
        return i + 1, gs.concat([x[1:], edge], 0)

    _, result = gs.while_loop(lambda i, x: i < 2, body, (0, gs.zeros([3], gs.bfloat16)))
    with session_at(ON_1) as session:
        assert session.run(result).astype(float).tolist() == [0, 7, 7]
    assert ran

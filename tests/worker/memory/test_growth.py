"""Ten times as many passes of a loop take ten times the work, and no more."""

import functools
import threading

import numpy as np
import pytest

import graphspan as gs
from graphspan.ops.indexing.row_kernels import combine_in_rounds
from graphspan.session import in_process
from graphspan.wire.memory.pool import BufferPool
from graphspan.worker.memory import budget

WIDTH = 2048


def loop(count, body, initial):
    return gs.while_loop(lambda i, _: i < count, lambda i, x: (i + 1, body(i, x)), [0, initial])[1]


def growing(dtype=gs.float64):
    return gs.TensorArray(dtype, 0, dynamic_size=True)


def row(x, i):
    return x * gs.cast(i, gs.float64)


def appended(n, x):
    return loop(n, lambda i, a: a.write(a.size(), row(x, i)), growing()).stack()


def in_a_branch(n, x):
    def body(i, a):
        return gs.cond(i % 2 > 0, lambda: a.write(i // 2, row(x, i // 2)), lambda: a)

    return loop(2 * n, body, growing()).stack()


def in_an_inner_loop(n, x):
    def body(i, a):
        return loop(2, lambda j, b: b.write(2 * i + j, row(x, 2 * i + j)), a)

    return loop(n // 2, body, growing()).stack()


def from_the_last(n, x):
    return loop(
        n - 1, lambda i, a: a.write(i + 1, a.read(i) + x), growing().write(0, 0 * x)
    ).stack()


def read_after_the_write(n, x):
    def body(i, pair):
        return pair[0].write(i + 1, row(x, i + 1)), pair[1] + pair[0].read(i)

    array, total = loop(n - 1, body, (growing().write(0, 0 * x), x))
    return array.stack() + 0 * total


@pytest.fixture
def allocated(monkeypatch, fresh_graph):
    """A function that runs a step, and returns its result and the elements that the pool gave."""
    sizes, empty = [], BufferPool.empty

    def counted(pool, shape, dtype, **options):
        sizes.append(np.prod(shape))
        return empty(pool, shape, dtype, **options)

    def run(fetch, feeds):
        sizes.clear()
        return session.run(fetch, feeds), sum(sizes)

    monkeypatch.setattr(BufferPool, "empty", counted)
    with gs.Session() as session:
        yield run


@pytest.mark.parametrize(
    "make", [appended, in_a_branch, in_an_inner_loop, from_the_last, read_after_the_write]
)
def test_a_tensor_array_and_its_gradient_copy_each_row_a_few_times(allocated, make):
    n, x = gs.placeholder(gs.int32, []), gs.placeholder(gs.float64, [WIDTH])
    rows, given = make(n, x), np.arange(WIDTH, dtype=float)
    [gradient] = gs.gradients(gs.reduce_sum(rows), x)
    for count in (40, 400):
        value, elements = allocated(rows, {n: count, x: given})
        np.testing.assert_array_equal(value, np.outer(range(count), given))
        assert value.size <= elements < 15 * value.size
        slope, elements = allocated(gradient, {n: count, x: given})
        np.testing.assert_array_equal(slope, np.full(WIDTH, sum(range(count))))
        assert elements < 20 * value.size


@pytest.mark.parametrize(
    "take",
    [
        lambda x, i: x[:, i],
        lambda x, i: gs.squeeze(gs.slice(x, [0, i, 0], [-1, 1, WIDTH]), 1),
        lambda x, i: gs.gather(x, i, axis=1),
        lambda x, i: gs.gather(x, i, axis=-2),
    ],
)
def test_the_gradient_of_a_loop_over_slices_never_makes_them_dense(fresh_graph, take):
    x, count = gs.placeholder(gs.float64, [2, 300, WIDTH]), 300
    total = loop(
        count, lambda i, y: y + take(x, i) * x[:, -1 - i], gs.zeros([2, WIDTH], gs.float64)
    )
    given = np.random.default_rng(0).integers(9, size=x.shape.as_list()).astype(float)
    largest = gs.reduce_max(abs(gs.gradients(total, x)[0] - 2 * x[:, ::-1]))
    with gs.Session() as session:
        assert session.run(largest, {x: given}) == 0
        ops = {node.op for node in session.explain(largest, {x: given}).nodes}
    assert "gs.AddToSlice" in ops
    assert not ops & {"StridedSliceGrad", "_SliceGrad", "_GatherGrad"}


def test_an_array_of_strings_grows_in_place_and_skipped_elements_are_empty(allocated):
    full = loop(500, lambda i, a: a.write(2 * i, gs.as_string(i)), growing(gs.string))
    value, elements = allocated(full.stack(), {})
    assert value.tolist() == [b"" if i % 2 else b"%d" % (i // 2) for i in range(999)]
    assert value.size <= elements < 15 * value.size


def test_an_earlier_array_keeps_its_elements(fresh_graph):
    x = gs.placeholder(gs.float64, [WIDTH])
    stem = loop(20, lambda i, a: a.write(i, x), growing())
    first_rows = stem.stack()[:2]
    left, right = stem.write(20, 2 * x), stem.write(20, 3 * x).write(0, 4 * x)
    with gs.Session() as session:
        got = session.run(
            [left.stack()[:, 0], right.stack()[:, 0], first_rows], {x: np.ones(WIDTH)}
        )
    assert [got[0].tolist(), got[1].tolist()] == [[1] * 20 + [2], [4] + [1] * 19 + [3]]
    assert (got[2] == 1).all()


def lines_run(module, action):
    """How many lines of the module run, on threads that start meanwhile."""
    count = 0

    def trace(frame, event, _):
        nonlocal count
        count += event == "line"
        return trace if frame.f_code.co_filename == module.__file__ else None

    earlier = threading.gettrace()
    threading.settrace(trace)
    try:
        action()
    finally:
        threading.settrace(earlier)
    return count


def test_a_memory_limit_costs_the_same_however_many_tensors_are_alive(fresh_graph, monkeypatch):
    limited = functools.partial(in_process.Worker, memory_limit=10**9)
    monkeypatch.setattr(in_process, "Worker", limited)
    n, x = gs.placeholder(gs.int32, []), gs.placeholder(gs.float64, [WIDTH])
    gradient = gs.gradients(loop(n, lambda _, y: gs.tanh(y), x), x)

    def run(count):
        with gs.Session() as session:
            session.run(gradient, {n: count, x: np.ones(WIDTH)})

    short, long = (lines_run(budget, functools.partial(run, count)) for count in (50, 500))
    assert 5 * short < long < 11 * short


def test_rounds_of_updates_apply_each_rows_in_order():
    rng = np.random.default_rng(0)
    rows, values = rng.integers(0, 5, 200), rng.integers(0, 9, 200)
    table, expected = np.zeros(5, int), np.zeros(5, int)
    combine_in_rounds(np, lambda old, new: (3 * old + new) % 1009, table, rows, values)
    for index, value in zip(rows, values, strict=True):
        expected[index] = (3 * expected[index] + value) % 1009
    np.testing.assert_array_equal(table, expected)

"""Mistakes that are easy to make in a sharded program."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import meshes
from support.op_checks import sample

import graphspan as gs

ROWS = meshes.mesh_of(rows=3).split("rows")


def run(build, array, sharding=ROWS, **feeds):
    x = gs.placeholder(array.dtype, [None] * array.ndim)
    with meshes.session() as session:
        return session.run(build(meshes.split(x, sharding)), {x: array})


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int32, np.uint8])
def test_a_mean_over_uneven_shards_weighs_each_element_alike(dtype):
    assert run(gs.reduce_mean, np.array([200, 200, 100, 100], dtype)) == 150


def test_a_float16_sum_does_not_overflow_in_one_shard():
    assert run(gs.reduce_sum, np.float16([6e4, 6e4, -6e4, -6e4, 1, 1])) == 2


ONES = np.ones((6, 1), np.float16)
FLOAT16_SUMS = {
    "matmul": lambda x: gs.matmul(x, ONES, transpose_a=True),
    "einsum": lambda x: gs.einsum("ij,ik->jk", x, ONES),
    "segments": lambda x: gs.unsorted_segment_sum(x, [0] * 6, 1),
    "scatter": lambda x: gs.scatter_nd([[0]] * 6, x, [1, 1]),
    "convolution": lambda x: gs.nn.conv1d(gs.transpose(x)[None], ONES[None], 1, "VALID"),
    "broadcast": lambda x: gs.gradients(x + (bias := gs.constant(ONES[0])), bias, x)[0],
    "picked-rows": lambda x: gs.reduce_sum(gs.gather(x, np.arange(6)), 0),
}


@pytest.mark.parametrize("name", FLOAT16_SUMS)
@pytest.mark.parametrize(
    ("terms", "total"), [([6e4, 6e4, -6e4, -6e4, 1, 1], 2), ([2048, 1, -2048, 0.5, 0, 0], 1.5)]
)
def test_no_device_rounds_its_term_of_a_float16_sum(name, terms, total):
    result = run(FLOAT16_SUMS[name], np.float16(terms)[:, None])
    assert (result.dtype, result.item()) == (np.float16, total)


def test_rows_of_a_float16_table_travel_as_float16():
    rows = [gs.gather(meshes.split(sample(9, 8, dtype=t), ROWS), [1, 7]) for t in ("f2", "f4")]
    with meshes.session() as session:
        [half], [single] = (session.explain(own).collectives for own in rows)
    assert 2 * half.wire_bytes == single.wire_bytes


def _filled_by_a_loop(array, x, count):
    return gs.while_loop(lambda i, _: i < count, lambda i, a: (i + 1, a.write(i, x)), (0, array))[1]


def _filled_by_a_branch(array, x, count):
    return gs.cond(count > 0, lambda: array.write(0, x), lambda: array)


def _filled_by_a_branch_in_a_loop(array, x, count):
    def body(i, own):
        return i + 1, _filled_by_a_branch(own, x, count * i)

    return gs.while_loop(lambda i, _: i < 2, body, (0, array))[1]


@pytest.mark.parametrize(
    "fill", [_filled_by_a_loop, _filled_by_a_branch, _filled_by_a_branch_in_a_loop]
)
def test_a_tensor_array_that_was_never_written_cannot_be_read(fill):
    rows, count = sample(7, 2), gs.placeholder(gs.int32, [])
    array = fill(gs.TensorArray(gs.float64, 2), meshes.split(rows, ROWS), count)
    with meshes.session() as session:
        for read, expected in (array.read(0), rows), (array.stack(), [rows, 0 * rows]):
            assert_array_equal(session.run(read, {count: 1}), expected)
            assert not session.explain(read, {count: 1}).collectives
            with pytest.raises(gs.errors.InvalidArgumentError, match="nothing was") as caught:
                session.run(read, {count: 0})
            assert caught.value.op is read.op


def test_a_loop_cannot_read_a_tensor_array_before_its_first_write():
    x, first = meshes.split(sample(7, 2), ROWS), gs.placeholder(gs.int32, [])

    def body(i, array):
        return i + 1, array.write(i, x + gs.cond(i >= first, lambda: array.read(0), lambda: x))

    _, array = gs.while_loop(lambda i, _: i < 2, body, (0, gs.TensorArray(gs.float64, 2)))
    with meshes.session() as session:
        assert_allclose(session.run(array.read(1), {first: 1}), 3 * sample(7, 2))
        with pytest.raises(gs.errors.InvalidArgumentError, match="nothing was written"):
            session.run(array.read(1), {first: 0})


def test_an_empty_shard_never_wins():
    def extremes(x):
        return (
            gs.reduce_max(x),
            gs.reduce_min(-x),
            gs.argmax(x),
            gs.argmin(-x),
            gs.nn.top_k(x, 2)[1][0],
        )

    assert run(extremes, np.array([-np.inf, -5.0])) == (-5, 5, 1, 1, 1)
    assert run(gs.argmax, np.array([-np.inf, -np.inf])) == 0


@pytest.mark.parametrize("place", range(6))
def test_a_nan_counts_whoever_holds_it(place):
    x = np.arange(6.0)
    x[[place, 5]] = np.nan
    top, low, first, softmax = run(
        lambda x: (gs.reduce_max(x), gs.reduce_min(x), gs.argmax(x), gs.nn.softmax(x)), x
    )
    assert np.isnan([top, low, *softmax]).all()
    assert first == place


def test_the_first_of_equal_elements_wins_across_shards():
    x = np.array([1, 0, 7, 7, 7, 7])
    assert run(lambda x: (gs.argmax(x), list(gs.unstack(gs.nn.top_k(x, 3)[1]))), x) == (
        2,
        [2, 3, 4],
    )


def test_a_sum_is_finished_before_anything_that_is_not_linear():
    def build(x):
        total = gs.reduce_sum(x, 0)
        return total + 1, gs.nn.relu(total), total * np.inf, total * total, total - 2 * total

    assert run(build, np.array([-3.0, 5.0])) == (3, 2, np.inf, 4, -2)


def test_two_sums_that_are_only_added_share_one_all_reduce():
    x = meshes.split(gs.constant(sample(6, 10_000)), ROWS)
    y = gs.shard(gs.reduce_sum(x, 0) - gs.reduce_sum(x * x, 0), ROWS.mesh.split())
    with meshes.session() as session:
        assert [c.kind for c in session.explain(y).collectives] == ["all-reduce"]


def test_a_halo_may_be_wider_than_the_neighbours_shard():
    x, rows = sample(1, 6, 1), meshes.mesh_of(a=6).split(None, "a")
    result = run(lambda x: gs.nn.conv1d(x, np.ones((7, 1, 1)), 1, "SAME"), x, rows)
    assert_allclose(result.ravel(), np.convolve(x.ravel(), np.ones(7))[3:-3])


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize(("length", "stride"), [(10, 2), (11, 3), (13, 5), (4, 4)])
def test_a_strided_convolution_does_not_shift_at_the_seam(length, stride, padding):
    def build(x):
        y = gs.nn.conv1d(x, sample(3, 1, 1), stride, padding)
        return y, gs.gradients(y * y, x)[0]

    x = sample(1, length, 1)
    with meshes.session() as session:
        expected = session.run(build(gs.constant(x)))
    for actual, want in zip(run(build, x, ROWS.mesh.split(None, "rows")), expected, strict=True):
        assert_allclose(actual, want)


def test_a_slice_at_a_fed_offset_is_clamped_as_a_whole():
    array, start = sample(100, 50), gs.placeholder(gs.int32, [])
    x = meshes.split(gs.constant(array), ROWS)
    y, row, box = x[start : start + 4], x[start], gs.slice(x, [start, 0], [2, -1])
    with meshes.session() as session:
        for at in (0, 32, 66, 98, 100, 200, -6, -2):
            assert_array_equal(session.run(y, {start: at}), array[at : at + 4])
        assert_array_equal(session.run(row, {start: -1}), array[-1])
        assert_array_equal(session.run(box, {start: 33}), array[33:35])
        for fetch, at in (row, 100), (box, 99):
            with pytest.raises(gs.errors.InvalidArgumentError):
                session.run(fetch, {start: at})
        assert "all-gather" not in meshes.kinds(session.explain([y, row, box], {start: 0}))


def test_a_wrong_static_shape_is_an_error_and_not_a_wrong_split():
    x = gs.py_func(lambda: np.arange(7.0), [], gs.float64)
    x.set_shape([6])
    with meshes.session() as session, pytest.raises(gs.errors.InvalidArgumentError, match=r"\[7\]"):
        session.run(gs.reduce_sum(gs.shard(x, ROWS)))


def test_lengths_that_only_the_data_decides_are_split_and_compared():
    a, b = gs.placeholder(gs.float64, [None]), gs.placeholder(gs.float64, [None])
    x, y = (gs.boolean_mask(given, given > 0) for given in (a, b))
    product = gs.shard(x, ROWS) * y
    fetches = product, gs.reduce_mean(product), gs.shape(product)
    with meshes.session() as session:
        assert "all-gather" not in meshes.kinds(session.explain(fetches, {a: [1], b: [1]}))
        for other, expected in ([3, 3, 3, 3], [3, 6, 9, 18]), ([2], [2, 4, 6, 12]):
            values, mean, shape = session.run(fetches, {a: [1, 2, -1, 3, 6], b: other})
            assert (values.tolist(), mean, shape.tolist()) == (expected, np.mean(expected), [4])
        for bad in product, gs.shard(x, ROWS) * gs.shard(y, ROWS):
            with pytest.raises(gs.errors.InvalidArgumentError, match="different lengths"):
                session.run(bad, {a: [1, 2, 3, 4], b: [1, 2, 3]})


def test_the_first_true_element_wins():
    flags = np.array([False, False, True, False, True])
    assert run(lambda x: (gs.argmax(x), gs.argmin(~x)), flags) == (2, 2)


@pytest.mark.parametrize("shape", [(7, 2), (2, 9), (1, 3)])
def test_a_failed_assertion_shows_the_first_elements(shape):
    array = np.arange(np.prod(shape)).reshape(shape)
    shown = r"\[0 1 2\]" if array.size == 3 else r"\[0 1 2\.\.\.\]"
    with pytest.raises(gs.errors.InvalidArgumentError, match=shown):
        run(lambda x: gs.Assert(gs.reduce_all(x < 0), [x]), array)


def test_a_default_value_can_move_to_another_mesh():
    x = gs.placeholder_with_default(sample(3, 5), [3, 5])
    first, second = meshes.mesh_of(a=2).split("a"), meshes.mesh_of(a=2, b=2).split("a", "b")
    with meshes.session() as session:
        assert_array_equal(session.run(-gs.shard(gs.shard(x, first), second)), -sample(3, 5))


def test_updates_keep_their_order_where_only_one_part_links_them():
    v = gs.Variable(np.zeros(3), sharding=ROWS)
    x = gs.placeholder(gs.float64, [3])
    # The last part of the first value is long on its way, and the first part is not.
    slow = meshes.split(x, ROWS)
    for _ in range(4):
        slow = gs.cumsum(slow)
    first = v.assign(slow)
    second = v.assign(gs.fill([3], first[0] + 1))
    with meshes.session() as session:
        session.run(v.initializer)
        session.run(second, {x: [1, 2, 3]})
        assert_array_equal(session.run(v), 2)


def test_unordered_updates_leave_one_of_the_values_whole():
    v = gs.Variable(np.zeros(3), sharding=ROWS)
    x = meshes.split(gs.placeholder_with_default(np.ones(3), [3]) + 0, ROWS)
    updates = [v.assign(gs.cumsum(x, reverse=reverse)) for reverse in (False, True)]
    with meshes.session() as session:
        session.run(v.initializer)
        session.run(updates)
        assert session.run(v).tolist() in ([1, 2, 3], [3, 2, 1])


def test_a_shape_waits_for_its_control_inputs():
    v, x = gs.Variable(0), gs.placeholder(gs.float32, [None])
    rows = meshes.split(x, ROWS)
    with gs.control_dependencies([gs.assert_positive(rows)]):
        count = gs.size(rows)
    with meshes.session() as session:
        session.run(v.initializer)
        with pytest.raises(gs.errors.InvalidArgumentError, match="assertion failed"):
            session.run(v.assign(count), {x: [1, 1, -1]})
        assert session.run(v) == 0


def test_a_variable_that_a_dataset_captures_cannot_be_split():
    v = gs.Variable(np.zeros(3), sharding=ROWS, name="table")
    with pytest.raises(ValueError, match=r"sharded variable 'table'; .*get_next"):
        gs.data.Dataset.range(2).map(lambda i: v[i])


def test_one_row_of_unknown_length_is_not_broadcast_to_an_empty_shard():
    x = gs.placeholder(gs.float64, [None])
    kept = gs.boolean_mask(x, x > 0)
    with meshes.session() as session:
        assert session.run(gs.add_n([meshes.split(kept, ROWS), kept]), {x: [-1, 2]}) == [4]


@pytest.mark.parametrize("shape", [[-1, 2, 6], [1, -1, 2, 3, 2]])
def test_an_empty_part_keeps_an_unknown_length_through_a_reshape(shape):
    def build(x):
        mask = gs.random_uniform([5]) < 2
        rows = meshes.split(gs.boolean_mask(x, mask), ROWS.mesh.split(None, "rows"))
        zeros = gs.boolean_mask(np.zeros_like(array).reshape(shape), mask, axis=shape.index(-1))
        return gs.add_n([gs.reshape(rows, shape), zeros])

    array = sample(5, 12)
    assert_array_equal(run(build, array, ROWS.mesh.split()), array.reshape(shape))


def test_a_sum_that_an_untaken_branch_saves_is_not_all_reduced():
    x, flag = gs.constant(sample(5, 2)), gs.placeholder(gs.bool, [])

    def gradient(rows):
        other = gs.reduce_sum(rows * rows, 0)
        y = gs.cond(flag, lambda: gs.sin(gs.reduce_sum(rows, 0)), lambda: gs.ones(2, gs.float64))
        [dx] = gs.gradients(y, x)
        return dx + gs.sin(gs.reduce_sum(dx + rows, 0)) + gs.sin(other)

    both = gradient(meshes.split(x + gs.random_uniform([], 0, 0, gs.float64), ROWS)), gradient(x)
    with meshes.session() as session:
        for value in (True, False):
            assert_allclose(*session.run(both, {flag: value}))

"""Embedding lookups, sparse gradients, scatter ops and partitioned variables."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

TABLE = np.arange(26, dtype=np.float32).reshape(13, 2)
IDS = [[12, 0, 5], [5, 8, 9]]


def dense(slices):
    total = np.zeros(slices.dense_shape, slices.values.dtype)
    np.add.at(total, slices.indices, slices.values)
    return total


@pytest.mark.parametrize("strategy", ["mod", "div"])
@pytest.mark.parametrize("count", [1, 5, 13])
def test_a_lookup_finds_rows_in_any_number_of_shards(tf, local, strategy, count):
    parts = [TABLE[i::count] for i in range(count)]
    parts = parts if strategy == "mod" else np.array_split(TABLE, count)
    shards, ids = [tf.Variable(part) for part in parts], tf.placeholder(tf.int64, [None, 3])
    rows = tf.nn.embedding_lookup(shards, ids, strategy)
    assert rows.shape.as_list() == [None, 3, 2]
    local.run(tf.global_variables_initializer())
    assert_array_equal(local.run(rows, {ids: IDS}), TABLE[IDS], strict=True)
    assert local.run(rows, {ids: np.zeros((0, 3))}).shape == (0, 3, 2)
    assert_array_equal(local.run(tf.nn.embedding_lookup(shards, 7, strategy)), TABLE[7])


def test_max_norm_shortens_only_the_long_rows(tf, local):
    rows = tf.nn.embedding_lookup(tf.constant([[3.0, 4.0], [0.3, 0.4]]), [[1, 0]], max_norm=1.0)
    assert_allclose(local.run(rows), [[[0.3, 0.4], [0.6, 0.8]]], rtol=1e-6)


def test_an_id_out_of_range_fails_the_step(tf, local):
    ids = tf.placeholder(tf.int32)
    rows = tf.nn.embedding_lookup([tf.constant(TABLE[::2]), tf.constant(TABLE[1::2])], ids)
    with pytest.raises(tf.errors.InvalidArgumentError):
        local.run(rows, {ids: [13]})


def test_the_gradient_of_a_lookup_is_its_rows(tf, local):
    table = tf.Variable(TABLE)
    [gradient] = tf.gradients(tf.nn.embedding_lookup(table, IDS) * 2, table)
    assert isinstance(gradient, tf.IndexedSlices)
    local.run(table.initializer)
    value = local.run({"g": [gradient]})["g"][0]
    assert type(value).__name__ == "IndexedSlicesValue"
    assert_array_equal(value.indices, np.ravel(IDS))
    assert_array_equal(value.values, np.full((6, 2), 2))
    assert_array_equal(value.dense_shape, [13, 2])
    assert_array_equal(local.run(tf.convert_to_tensor(gradient)), dense(value))


def test_sparse_gradients_add_up_sparsely_unless_one_is_dense(tf, local):
    table = tf.constant(TABLE)
    rows = tf.gather(table, [1, 2]) + tf.gather(tf.identity(table), tf.constant([2, 3], tf.int64))
    [sparse], [mixed] = tf.gradients(rows, table), tf.gradients([rows, table], table)
    assert isinstance(sparse, tf.IndexedSlices) and isinstance(mixed, tf.Tensor)
    sparse, mixed = local.run([sparse, mixed])
    assert sorted(sparse.indices) == [1, 2, 2, 3]
    assert_array_equal(mixed, dense(sparse) + 1)


def test_a_sparse_gradient_passes_through_add_n_and_cond(tf, local):
    table, take = tf.constant(TABLE), tf.placeholder(tf.bool, [])
    both = tf.add_n([table, tf.ones_like(table)])
    rows = tf.cond(take, lambda: tf.gather(both, [4]), lambda: 3 * tf.gather(both, [6]))
    [gradient] = tf.gradients(rows, table)
    for choice, row, slope in ((True, 4, 1), (False, 6, 3)):
        value = local.run(gradient, {take: choice})
        assert_array_equal(dense(value)[:, 0], np.eye(13)[row] * slope)


def test_slices_stay_sparse_or_become_dense_as_in_tensorflow(tf, local):
    slices = tf.IndexedSlices(tf.constant([[3.0], [4.0]]), tf.constant([2, 2]), tf.constant([3, 1]))
    kept = [
        -slices,
        tf.identity(slices),
        tf.scalar_mul(2.0, slices),
        tf.clip_by_value(slices, 0.0, 3.5),
        tf.clip_by_norm(slices, 2.5),
        tf.clip_by_global_norm([slices], 10.0)[0][0],
        tf.cond(tf.constant(True), lambda: slices, lambda: -slices),
    ]
    values = [value.values.ravel() for value in local.run(kept)]
    assert_allclose(values, [[-3, -4], [3, 4], [6, 8], [3, 3.5], [1.5, 2], [3, 4], [3, 4]], 1e-6)
    assert_array_equal(local.run(tf.add_n([slices, slices])), [[0], [0], [14]])


def test_slices_can_be_fed(tf, local):
    slices = tf.IndexedSlices(tf.placeholder(tf.float32), tf.placeholder(tf.int32))
    fed = local.run(tf.IndexedSlices(tf.constant([[1.0]]), tf.constant([7])))
    value = local.run(-slices, {slices: fed})
    assert (value.values.tolist(), value.indices.tolist(), value.dense_shape) == ([[-1]], [7], None)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("update", [2, 20, 3]),
        ("add", [14, 20, -17]),
        ("sub", [10, 20, -31]),
        ("mul", [24, 20, -288]),
        ("div", [6, 20, -2]),
        ("min", [2, 20, -24]),
        ("max", [12, 20, 4]),
    ],
)
def test_scatter_ops_apply_every_update(tf, local, name, expected, dtype):
    variable = tf.Variable(np.array([[12], [20], [-24]], dtype))
    result = getattr(tf, f"scatter_{name}")(variable, [2, 0, 2], np.array([[4], [2], [3]], dtype))
    local.run(variable.initializer)
    assert_array_equal(local.run(result), np.array(expected, dtype)[:, None], strict=True)
    assert_array_equal(local.run(variable)[:, 0], expected)


def test_scatter_takes_a_scalar_and_indices_of_any_rank(tf, local):
    variable = tf.Variable(np.array([[-7, 7], [1, 1], [9, 9]], np.int32))
    local.run(variable.initializer)
    assert_array_equal(
        local.run(tf.scatter_div(variable, [[0], [2]], 2)), [[-3, 3], [1, 1], [4, 4]]
    )
    assert_array_equal(local.run(tf.scatter_update(variable, 1, [5, 6]))[1], [5, 6])
    slices = tf.IndexedSlices(tf.constant([[1, 1]]), tf.constant([1]))
    assert_array_equal(local.run(variable.scatter_sub(slices))[1], [4, 5])
    with pytest.raises(tf.errors.InvalidArgumentError):
        local.run(tf.scatter_add(variable, [3], 1))


def test_scatter_nd_ops_address_elements_and_rows(tf, local):
    variable = tf.Variable(tf.zeros([2, 2]))
    local.run(variable.initializer)
    local.run(tf.scatter_nd_update(variable, [[1]], [[1.0, 2.0]]))
    local.run(tf.scatter_nd_add(variable, [[0, 1], [0, 1]], [3.0, 4.0]))
    assert_array_equal(local.run(tf.scatter_nd_sub(variable, [[1, 0]], [5.0])), [[0, 7], [-4, 2]])


def test_a_partitioner_makes_named_shards_that_go_to_the_ps_tasks_in_turn(tf):
    with (
        tf.device(tf.train.replica_device_setter(ps_tasks=2)),
        tf.variable_scope("model", partitioner=tf.fixed_size_partitioner(3)),
    ):
        table, scalar = tf.get_variable("table", [13, 2]), tf.get_variable("scalar", [])
    assert (table.name, table.shape.as_list(), len(table)) == ("model/table", [13, 2], 3)
    assert [part.op.name for part in table] == [f"model/table/part_{i}" for i in range(3)]
    assert [part.shape.as_list() for part in table] == [[5, 2], [4, 2], [4, 2]]
    assert [part.device for part in table] == [f"/job:ps/task:{i}" for i in (0, 1, 0)]
    assert tf.trainable_variables() == [*table, scalar]
    with tf.variable_scope("model", reuse=True, partitioner=tf.fixed_size_partitioner(3)):
        assert list(tf.get_variable("table", [13, 2])) == list(table)


def test_a_partitioned_variable_reads_and_assigns_as_a_whole(tf, local):
    table = tf.get_variable(
        "t", [13, 2], initializer=tf.constant(TABLE), partitioner=tf.fixed_size_partitioner(3)
    )
    local.run(tf.global_variables_initializer())
    assert_array_equal(local.run(tf.nn.embedding_lookup(table, IDS, "div")), TABLE[IDS])
    local.run(table.assign_add(tf.ones([13, 2])))
    assert_array_equal(local.run(tf.convert_to_tensor(table)), TABLE + 1)


def test_partitioners_count_shards(tf):
    def counts(partitioner):
        return partitioner(shape=tf.TensorShape([100, 8]), dtype=tf.float32)

    assert counts(tf.fixed_size_partitioner(3, axis=1)) == [1, 3]
    assert counts(tf.fixed_size_partitioner(30, axis=1)) == [1, 8]
    assert counts(tf.min_max_variable_partitioner(9, min_slice_size=1000)) == [4, 1]
    assert counts(tf.min_max_variable_partitioner(2, min_slice_size=1000)) == [2, 1]
    assert counts(tf.variable_axis_size_partitioner(1000)) == [4, 1]
    assert counts(tf.variable_axis_size_partitioner(1, max_shards=7)) == [7, 1]

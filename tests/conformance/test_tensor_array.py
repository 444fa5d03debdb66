"""TensorArray, and the loops over rows that are built on it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

ROWS = np.array([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]], np.float32)


def test_an_array_is_written_read_and_stacked(tf, local):
    array = tf.TensorArray(tf.float32, 3, clear_after_read=False)
    array = array.write(2, ROWS[2]).scatter([1, 0], ROWS[1::-1])
    assert array.stack().shape.as_list() == [3, 2] and array.read(0).shape.as_list() == [2]
    fetches = [array.stack(), array.read(1), array.gather([2, 0]), array.concat(), array.size()]
    expected = [ROWS, ROWS[1], ROWS[[2, 0]], ROWS.ravel(), 3]
    for actual, wanted in zip(local.run(fetches), expected, strict=True):
        assert_array_equal(actual, wanted)


def test_an_array_that_no_iteration_wrote_gathers_rows_of_the_right_shape(tf, local):
    x = tf.placeholder(tf.float32, [None, 2])
    count = tf.shape(x)[0]
    first = 0, tf.TensorArray(tf.float32, count)
    _, array = tf.while_loop(
        lambda at, _: at < count, lambda at, own: (at + 1, own.write(at, x[at] * x[at])), first
    )
    y = array.gather(tf.range(count)[::-1])
    assert local.run(y, {x: ROWS[:0]}).shape == (0, 2)
    assert_array_equal(local.run([y, *tf.gradients(y, x)], {x: ROWS}), [ROWS[::-1] ** 2, 2 * ROWS])


def test_bad_writes_and_reads_fail_the_step(tf, local):
    value, array = tf.placeholder(tf.float32), tf.TensorArray(tf.float32, 2)
    for bad in (
        array.read(0),
        array.write(2, value).stack(),
        array.write(0, value).write(1, value[0]).stack(),
    ):
        with pytest.raises(tf.errors.InvalidArgumentError):
            local.run(bad, {value: [1]})


def test_an_array_grows_in_a_loop_and_has_a_gradient(tf, local):
    x = tf.placeholder(tf.float32, [])

    def body(i, power, array):
        grown = tf.cond(i < 9, lambda: array.write(i, power), lambda: array)
        return i + 1, power * x, grown

    start = 0, x, tf.TensorArray(tf.float32, 0, dynamic_size=True)
    powers = tf.while_loop(lambda i, power, _: power < 10, body, start)[2].stack()
    values, [slope] = local.run([powers, tf.gradients(powers, x)], {x: 2})
    assert (values.tolist(), slope) == ([2, 4, 8], 1 + 4 + 12)


def test_a_loop_reads_an_unstacked_tensor(tf, local):
    x = tf.constant(ROWS)
    array = tf.TensorArray(tf.float32, 3).unstack(x)
    _, y = tf.while_loop(
        lambda i, _: i < 3, lambda i, y: (i + 1, y * array.read(i)), (0, tf.ones([2]))
    )
    assert_array_equal(local.run(tf.gradients(y, x)[0]), [[15, 24], [5, 12], [3, 8]])


def test_map_fn_maps_rows_of_any_number_and_structure(tf, local):
    x, w = tf.placeholder(tf.float32, [None, 2]), tf.constant(2.0)
    y = tf.map_fn(lambda row: row * row * w, x)
    assert y.shape.as_list() == [None, 2]
    value, dx, dw = local.run([y, *tf.gradients(y, [x, w])], {x: ROWS})
    assert_array_equal([value, dx], [2 * ROWS**2, 4 * ROWS])
    assert dw == 91 and local.run(y, {x: ROWS[:0]}).shape == (0, 2)
    picked = tf.map_fn(lambda pair: pair[0][pair[1]], (x, tf.constant([1, 0, 1])), dtype=tf.float32)
    assert_array_equal(local.run(picked, {x: ROWS}), [2, 3, 6])


def test_scan_and_the_folds_accumulate_in_both_directions(tf, local):
    x = tf.constant([1.0, 2.0, 3.0])

    def digits(total, digit):
        return 10 * total + digit

    forward = tf.scan(digits, x)
    assert_array_equal(local.run(forward), [1, 12, 123])
    assert_array_equal(local.run(tf.scan(digits, x, 7.0, reverse=True)), [7321, 732, 73])
    assert_allclose(local.run(tf.gradients(forward, x)[0]), [111, 11, 1])
    assert local.run([tf.foldl(digits, x), tf.foldr(digits, x, 7.0)]) == [123, 7321]
    pairs = tf.scan(lambda pair, _: (pair[1], pair[0] + pair[1]), x, (1, 1))
    assert_array_equal(local.run(pairs), [[1, 2, 3], [2, 3, 5]])

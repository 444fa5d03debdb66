"""Savers, and the files that name a folder's checkpoints."""

import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal


def names(paths):
    return [os.path.basename(path) for path in paths]


def test_only_the_latest_checkpoints_are_kept(tf, local, tmp_path):
    step = tf.train.get_or_create_global_step()
    saver = tf.train.Saver(max_to_keep=2)
    assert tf.train.latest_checkpoint(str(tmp_path)) is None
    assert tf.train.get_checkpoint_state(str(tmp_path)) is None
    for value in (1, 2, 3, 2, 4):
        step.load(value, local)
        saver.save(local, str(tmp_path / "model"), global_step=step)
    state = tf.train.get_checkpoint_state(str(tmp_path))
    assert state.model_checkpoint_path == str(tmp_path / "model-4")
    assert names(state.all_model_checkpoint_paths) == ["model-2", "model-4"]
    assert names(saver.last_checkpoints) == ["model-2", "model-4"]
    assert sorted(names(tmp_path.glob("*.index"))) == ["model-2.index", "model-4.index"]
    assert tf.train.checkpoint_exists(str(tmp_path / "model-2"))
    assert not tf.train.checkpoint_exists(str(tmp_path / "model-3"))


def test_a_checkpoint_can_be_read_without_a_session(tf, local, tmp_path):
    weights, count = tf.Variable(np.eye(2, dtype=np.float32)), tf.Variable(7)
    local.run(tf.global_variables_initializer())
    saver = tf.train.Saver({"w": weights, "count": count}, pad_step_number=True)
    path = saver.save(local, str(tmp_path / "new" / "model"), global_step=3)
    assert names([path]) == ["model-00000003"]
    assert tf.train.list_variables(str(tmp_path / "new")) == [("count", []), ("w", [2, 2])]
    assert_array_equal(tf.train.load_variable(path, "w"), np.eye(2))
    reader = tf.train.NewCheckpointReader(path)
    assert reader.get_variable_to_dtype_map() == {"count": tf.int32, "w": tf.float32}
    assert (reader.get_tensor("count"), reader.has_tensor("absent")) == (7, False)
    with pytest.raises(tf.errors.NotFoundError):
        reader.get_tensor("absent")


def test_bad_savers_and_restores_are_refused(tf, local, tmp_path):
    with pytest.raises(ValueError):
        tf.train.Saver()
    v = tf.Variable([1.0, 2.0], name="v")
    saver = tf.train.Saver()
    with pytest.raises(tf.errors.FailedPreconditionError):
        saver.save(local, str(tmp_path / "early"))
    local.run(v.initializer)
    path = saver.save(local, str(tmp_path / "model"))
    for bad in (None, str(tmp_path / "absent")):
        with pytest.raises(ValueError):
            saver.restore(local, bad)
    for other in (tf.Variable([0.0] * 3), tf.Variable([0, 0])):
        with pytest.raises(tf.errors.InvalidArgumentError):
            tf.train.Saver({"v": other}).restore(local, path)
    column = tf.Variable([[0.0], [0.0]])
    tf.train.Saver({"v": column}, reshape=True).restore(local, path)
    assert_array_equal(local.run(column), [[1], [2]])


def test_a_partitioned_variable_is_saved_as_one(tf, local, tmp_path):
    def table(name, initial, parts, axis):
        partitioner = tf.fixed_size_partitioner(parts, axis)
        return tf.get_variable(name, [5, 4], initializer=initial, partitioner=partitioner)

    rows = table("table", tf.random_uniform_initializer(), 3, 0)
    local.run(tf.global_variables_initializer())
    path = tf.train.Saver().save(local, str(tmp_path / "model"))
    value = local.run(tf.convert_to_tensor(rows))
    assert tf.train.list_variables(path) == [("table", [5, 4])]
    with tf.Graph().as_default(), tf.Session() as sess:
        columns = table("table", tf.zeros_initializer(), 2, 1)
        tf.train.Saver().restore(sess, path)
        assert_array_equal(sess.run(tf.convert_to_tensor(columns)), value)

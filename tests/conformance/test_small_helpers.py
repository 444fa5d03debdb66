"""Small helpers that programs use in passing."""

import numpy as np
import pytest


@pytest.mark.parametrize("indexing", ["xy", "ij"])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_meshgrid(tf, local, indexing, count):
    vectors = [np.arange(n, dtype=np.float32) for n in (2, 3, 4)[:count]]
    grids = tf.meshgrid(*vectors, indexing=indexing)
    expected = np.meshgrid(*vectors, indexing=indexing)
    assert [grid.shape.as_list() for grid in grids] == [list(own.shape) for own in expected]
    np.testing.assert_array_equal(local.run(grids), expected)


def test_nest(tf):
    structure = {"b": (1, [2]), "a": 3}
    assert tf.nest.flatten(structure) == [3, 1, 2]
    assert tf.nest.pack_sequence_as(structure, [4, 5, 6]) == {"a": 4, "b": (5, [6])}
    assert tf.nest.map_structure(max, [1, (5,)], [2, (3,)]) == [2, (5,)]
    with pytest.raises(ValueError, match="tructure"):
        tf.nest.pack_sequence_as(structure, [1])
    with pytest.raises(ValueError, match="tructure"):
        tf.nest.map_structure(max, [1], [1, 2])


def test_other_names_of_dtypes_and_the_version(tf):
    assert (tf.dtypes.int32, tf.double, tf.half) == (tf.int32, tf.float64, tf.float16)
    assert tf.__version__ == tf.VERSION


def test_verify_tensor_all_finite(tf, local):
    with pytest.raises(tf.errors.InvalidArgumentError, match="weights"):
        local.run(tf.verify_tensor_all_finite(tf.constant(np.nan), "weights"))


def test_a_session_manager_recovers_only_from_a_checkpoint(tf, tmp_path):
    variable, folder = tf.Variable(3), str(tmp_path)
    saver, manager = tf.train.Saver(), tf.train.SessionManager()
    session, ready = manager.recover_session("", saver, folder)
    with session:
        assert not ready
        session.run(variable.initializer)
        saver.save(session, f"{folder}/model")
    session, ready = manager.recover_session("", saver, folder)
    with session:
        assert ready and session.run(variable) == 3


def test_the_oldest_spellings_of_a_supervisor(tf):
    variable = tf.Variable(3)
    supervisor = tf.train.Supervisor()
    with supervisor.PrepareSession("") as session:
        assert session.run(variable) == 3 and not supervisor.ShouldStop()
        supervisor.Stop()
    assert supervisor.ShouldStop()


def test_a_scope_can_be_given_a_getter(tf):
    with tf.variable_scope("scope") as scope:
        scope.set_caching_device(None)
        scope.set_custom_getter(lambda getter, name, *args, **kwargs: name)
        assert tf.get_variable("v", []) == "scope/v"

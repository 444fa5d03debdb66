"""Finding and making the global step."""

import pytest

import graphspan as gs


def test_the_global_step_is_made_once(sess):
    assert gs.train.get_global_step() is None
    with gs.name_scope("tower"):
        step = gs.train.get_or_create_global_step()
    assert (step.name, step.dtype, step.trainable) == ("global_step:0", gs.int64, False)
    assert gs.train.get_or_create_global_step() is step
    with pytest.raises(ValueError, match="already has"):
        gs.train.create_global_step()
    sess.run(gs.global_variables_initializer())
    assert gs.train.global_step(sess, step) == 0


def test_it_can_be_made_in_a_graph_that_is_not_the_default(sess):
    other = gs.Graph()
    assert gs.train.create_global_step(other) is gs.train.get_global_step(other)
    assert gs.train.get_global_step() is None


def test_a_variable_of_that_name_counts(sess):
    step = gs.Variable(0, trainable=False, name="global_step")
    assert gs.train.get_or_create_global_step() is step


def test_it_must_be_an_integer_scalar(sess):
    gs.Variable(0.0, name="global_step")
    with pytest.raises(TypeError, match="integer scalar"):
        gs.train.get_global_step()

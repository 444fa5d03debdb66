"""Naming and sharing variables with `get_variable`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import graphspan as gs


def test_variable_names_ignore_name_scopes_but_other_nodes_do_not(sess):
    with gs.name_scope("tower"), gs.variable_scope("a"), gs.variable_scope("b"):
        w = gs.get_variable("w", [1])
        assert (w.name, (w + 1).name) == ("a/b/w:0", "tower/a/b/add:0")
    with gs.variable_scope("c", auxiliary_name_scope=False):
        assert (gs.get_variable("w", []).name, gs.no_op().name) == ("c/w:0", "NoOp")


def test_reuse_is_inherited_and_ends_with_its_scope(sess):
    with gs.variable_scope("a") as scope:
        with gs.variable_scope("b"):
            w = gs.get_variable("w", [1])
        scope.reuse_variables()
        with gs.variable_scope("b", reuse=False):
            assert gs.get_variable("w") is w
            with pytest.raises(ValueError, match="'a/b/other' does not exist"):
                gs.get_variable("other", [1])
    assert gs.get_variable_scope().reuse is False
    with pytest.raises(ValueError, match=r"already exists, made at .*test_variable_scope\.py"):
        gs.get_variable("a/b/w", [1])


def test_auto_reuse_makes_a_variable_once(sess):
    def layer():
        with gs.variable_scope("layer", reuse=gs.AUTO_REUSE):
            return gs.get_variable("w", [2])

    assert layer() is layer()
    assert len(gs.global_variables()) == 1


def test_a_scope_object_is_entered_from_anywhere(sess):
    with gs.variable_scope("a") as a:
        w = gs.get_variable("w", [1])
    with gs.variable_scope("elsewhere"), gs.variable_scope(a, reuse=True):
        assert gs.get_variable("w") is w
    assert (a.reuse, a.original_name_scope, a.trainable_variables()) == (False, "a/", [w])


def test_default_names_are_unique_and_repeat_when_the_parent_is_entered_again(sess):
    def two_layers():
        made = []
        for _ in range(2):
            with gs.variable_scope(None, "dense"):
                made.append(gs.get_variable("w", [1]))
        return made

    with gs.variable_scope("model") as model:
        first = two_layers()
    assert [v.name for v in first] == ["model/dense/w:0", "model/dense_1/w:0"]
    for again in ("model", model, model):
        with gs.variable_scope(again, reuse=True):
            assert two_layers() == first


def test_scopes_pass_on_their_defaults(sess):
    outer = gs.variable_scope("a", initializer=gs.ones_initializer, dtype=gs.float64)
    with outer, gs.variable_scope("b"):
        inherited = gs.get_variable("inherited", [2])
        own = gs.get_variable("own", initializer=[5, 6])
    count = gs.get_variable("count", [], gs.int64)
    sess.run(gs.global_variables_initializer())
    assert_array_equal(inherited.eval(), np.ones(2), strict=True)
    assert_array_equal(own.eval(), np.array([5, 6], np.int32), strict=True)
    assert count.eval() == 0


def test_a_regularizer_adds_one_loss_however_often_the_variable_is_shared(sess):
    with gs.variable_scope("a", regularizer=gs.reduce_sum, reuse=gs.AUTO_REUSE):
        for _ in range(2):
            gs.get_variable("w", initializer=[1.0, 2.0])
        gs.get_variable("free", [1], regularizer=lambda _: None)
    sess.run(gs.global_variables_initializer())
    assert sess.run(gs.get_collection(gs.GraphKeys.REGULARIZATION_LOSSES)) == [3]


def test_custom_getters_nest(sess):
    def doubled(getter, name, **options):
        return getter(name, **options) * 2

    def plus_one(getter, name, **options):
        return getter(name, **options) + 1

    with gs.variable_scope("a", custom_getter=doubled):  # noqa: SIM117
        with gs.variable_scope("b", custom_getter=plus_one):
            w = gs.get_variable("w", initializer=10)
    sess.run(gs.global_variables_initializer())
    assert sess.run(w) == 21


def test_each_graph_and_thread_has_its_own_current_scope(sess):
    def name_in_this_graph():
        with sess.graph.as_default():
            return gs.get_variable("w", []).name

    with gs.variable_scope("a"), ThreadPoolExecutor(1) as pool:
        assert pool.submit(name_in_this_graph).result() == "w:0"
        with gs.Graph().as_default():
            assert gs.get_variable("w", []).name == "w:0"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "w", "shape": [3]}, r"shape \[3\]"),
        ({"name": "w", "dtype": gs.int32}, "dtype int32"),
        ({"name": "new"}, "fully known shape"),
        ({"name": "new", "shape": [None]}, "fully known shape"),
        ({"name": "new", "shape": [1], "initializer": [1.0]}, "leave out the shape"),
        ({"name": ""}, "needs a name"),
    ],
)
def test_bad_requests_are_rejected(sess, options, message):
    gs.get_variable("w", [2])
    with gs.variable_scope("", reuse=gs.AUTO_REUSE), pytest.raises(ValueError, match=message):
        gs.get_variable(**options)


def test_a_scope_needs_a_name(sess):
    with pytest.raises(TypeError, match="default_name"), gs.variable_scope(None):
        pass
    with pytest.raises(ValueError, match="reuse"), gs.variable_scope(None, "a", reuse=True):
        pass

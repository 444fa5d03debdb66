"""Scope objects that are entered again, local variables by name, and templates."""

import pytest

import graphspan as gs

pytestmark = pytest.mark.usefixtures("fresh_graph")


def test_one_scope_object_can_be_entered_again():
    scope, names = gs.variable_scope("a"), []
    for name in "xy":
        with scope:
            names += [gs.get_variable(name, []).name, gs.constant(1).name]
    assert names == ["a/x:0", "a/Const:0", "a/y:0", "a_1/Const:0"]
    with pytest.raises(ValueError, match="already exists"), scope:
        gs.get_variable("x", [])
    assert gs.get_variable_scope().name == ""


def test_a_local_variable_is_shared_by_name_and_never_trainable():
    with pytest.warns(UserWarning, match="trainable has no effect"):
        v = gs.get_local_variable("v", [2], trainable=True, collections=["mine"])
    assert gs.local_variables() == gs.get_collection("mine") == [v]
    assert gs.global_variables() == gs.trainable_variables() == []
    with gs.variable_scope(gs.get_variable_scope(), reuse=True):
        assert gs.get_local_variable("v") is v


def layer(size=1):
    return gs.get_variable("w", [size]), gs.constant(1)


@pytest.mark.parametrize(
    ("options", "prefix", "label"),
    [
        ({}, "a/t/", "t"),
        ({"create_scope_now_": True}, "t/", "t"),
        ({"unique_name_": "u"}, "a/u/", "u"),
    ],
)
def test_all_calls_of_a_template_share_the_variables_of_the_first(options, prefix, label):
    template = gs.make_template("t", layer, size=3, **options)
    assert template.variables == []
    for outer in "ab":
        with gs.variable_scope(outer):
            w, node = template()
        assert (w.name, w.shape, node.name) == (f"{prefix}w:0", [3], f"{outer}/{label}/Const:0")
    assert template.variables == template.trainable_variables == gs.global_variables() == [w]
    assert template.variable_scope_name == prefix


def test_two_templates_of_one_name_share_nothing():
    assert [gs.make_template("t", layer)()[0].name for _ in range(2)] == ["t/w:0", "t_1/w:0"]


def test_a_template_uses_its_custom_getter_once_in_each_call():
    def getter(get, name, **options):
        names.append(name)
        return get(name, **options)

    names, template = [], gs.make_template("t", layer, custom_getter_=getter)
    assert template()[0] is template()[0]
    assert names == ["t/w", "t/w"]


def test_a_template_refuses_a_trainable_variable_that_it_cannot_share():
    template = gs.make_template("t", lambda: gs.Variable(1.0))
    template()
    with pytest.raises(ValueError, match="make it with get_variable"):
        template()
    with pytest.raises(ValueError, match="needs a name"):
        gs.make_template(None, layer)


def test_a_function_without_arguments_decides_the_dtype_unless_one_is_given():
    assert gs.get_variable("a", initializer=lambda: gs.constant(1)).dtype is gs.int32
    assert gs.get_variable("b", dtype=gs.float64, initializer=lambda: 1).dtype is gs.float64

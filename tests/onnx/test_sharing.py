"""Imports in a variable scope that reuses share their variables."""

import numpy as np
import pytest
from support.onnx_models import feeds_for

import graphspan as gs

SCALED = "g (float[2] x) => (y) { y = Mul(x, w) }"
W = np.float32([1, 2])


def imported(path, reuse=None, scope="net", **options):
    with gs.variable_scope(scope, reuse=reuse):
        return gs.import_onnx(path, trainable=True, **options)


@pytest.mark.parametrize("reuses", [(None, True), (gs.AUTO_REUSE, gs.AUTO_REUSE)])
@pytest.mark.parametrize("names", [(None, None), ("left", "right")])
def test_two_imports_train_one_set_of_variables(write, reuses, names):
    path = write(SCALED, w=W)
    first, second = (imported(path, r, name=n) for r, n in zip(reuses, names, strict=True))
    assert gs.global_variables() == [first.variables["w"]] == [second.variables["w"]]
    step = gs.train.GradientDescentOptimizer(1).minimize(first.outputs["y"] + second.outputs["y"])
    with gs.Session() as session:
        session.run(gs.global_variables_initializer())
        feeds = feeds_for(first, {"x": [1, 1]}) | feeds_for(second, {"x": [2, 2]})
        session.run(step, feeds)
        assert session.run(second.outputs["y"], feeds).tolist() == [-4, -2]


def test_without_reuse_or_in_another_scope_each_import_has_its_own(write):
    path = write(SCALED, w=W)
    models = [imported(path), imported(path), imported(path, gs.AUTO_REUSE, "other")]
    assert gs.global_variables() == [model.variables["w"] for model in models]


@pytest.mark.parametrize("reuses", [(None, True), (gs.AUTO_REUSE, gs.AUTO_REUSE)])
@pytest.mark.parametrize("names", [(None, None), ("encoder", "decoder")])
def test_two_models_with_the_same_names_for_weights_are_shared_apart(write, reuses, names):
    pairs = list(zip([write(SCALED, w=W), write(SCALED, w=-W)], names, strict=True))
    made, found = (
        [imported(path, reuse, name=name).variables["w"] for path, name in pairs]
        for reuse in reuses
    )
    assert gs.global_variables() == made == found


def test_weights_of_one_name_in_two_branches_are_shared_apart(write):
    path = write("""g (float[2] x, bool c) => (y) {
        y = If(c) <then_branch = t () => (a) <float[2] w = {1, 2}> { a = Mul(x, w) },
                   else_branch = e () => (b) <float[2] w = {3, 4}> { b = Mul(x, w) }>
    }""")
    first, second = imported(path), imported(path, True)
    assert gs.global_variables() == list(first.variables.values()) == [*second.variables.values()]
    with gs.Session() as session:
        session.run(gs.global_variables_initializer())
        feeds = [feeds_for(second, {"x": [1, 1], "c": c}) for c in (True, False)]
        assert [session.run(second.outputs["y"], f).tolist() for f in feeds] == [[1, 2], [3, 4]]


def test_get_variable_finds_an_imported_weight(write):
    model = imported(write(SCALED, w=W))
    with gs.variable_scope("net", reuse=True):
        assert gs.get_variable("w") is model.variables["w"]


def test_reuse_refuses_a_weight_that_is_missing_or_has_another_shape(write):
    path = write(SCALED, w=W)
    with pytest.raises(ValueError, match="'net/w' does not exist"):
        imported(path, True)
    imported(path)
    with pytest.raises(ValueError, match=r"the weight 'w'.*shape"):
        imported(write(SCALED, w=W[:1]), True)

"""Shapes, conversions, scopes and control flow while a graph is built."""

import threading

import numpy as np
import pytest

import graphspan as gs

pytestmark = pytest.mark.usefixtures("fresh_graph")


def test_tensor_shapes_behave_as_in_tensorflow_1():
    shape = gs.TensorShape([None, 3, 4])
    assert (shape[0].value, int(shape[1]), shape[1:].num_elements()) == (None, 3, 12)
    assert (shape[1] * shape[2] == 12, (shape[0] + 1).value, shape[0] == 1) == (True, None, None)
    assert shape.merge_with([2, None, 4]) == [2, 3, 4]
    assert str(shape) == "(?, 3, 4)"
    assert not shape.is_compatible_with([3, 4])
    assert gs.zeros(shape[1:]).shape == [3, 4]
    with pytest.raises(ValueError):
        gs.TensorShape(None).as_list()
    with pytest.raises(ValueError):
        gs.placeholder(gs.float32, [-2])


def test_a_constant_is_a_copy_and_fills_its_shape():
    source = np.ones(2)
    copied, filled = gs.constant(source), gs.constant([1, 2], shape=[2, 2])
    source[:] = 0
    with gs.Session() as session:
        assert session.run(copied).tolist() == [1, 1]
        assert session.run(filled).tolist() == [[1, 2], [2, 2]]
        assert session.run(gs.constant("é\0")) == "é\0".encode()


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ((None,), ValueError),
        (([[1], [2, 3]],), ValueError),
        (([1, 2, 3], None, [2]), ValueError),
        (([1, "a"],), TypeError),
        ((1.5, gs.int32), TypeError),
        ((300, gs.uint8), TypeError),
        ((1, gs.string), TypeError),
        ((1j, gs.float32), TypeError),
    ],
)
def test_bad_constants_are_refused(arguments, error):
    with pytest.raises(error):
        gs.constant(*arguments)


def test_scopes_belong_to_their_thread(fresh_graph):
    made = []

    def build():
        with fresh_graph.as_default():
            made.append(gs.no_op(name="other"))

    with gs.device("/job:ps"), gs.name_scope("mine"):
        thread = threading.Thread(target=build)
        thread.start()
        thread.join()
    assert (made[0].name, made[0].device) == ("other", "")


def test_inner_tensors_cannot_escape_their_branch():
    inner = []
    x = gs.placeholder(gs.float32, [])
    gs.cond(x > 0, lambda: inner.append(x + 1) or inner[0], lambda: x)
    with pytest.raises(ValueError, match="inside another cond"):
        inner[0] * 2
    with gs.Session() as session, pytest.raises(ValueError, match="inside a cond"):
        session.run(inner[0], {x: 1})


@pytest.mark.parametrize(
    "build",
    [
        lambda p: gs.cond(p, lambda: 1, lambda: 1.0),
        lambda p: gs.cond(p, lambda: (1, 2), lambda: 1),
        lambda p: gs.cond(p, lambda: None, lambda: None),
        lambda p: gs.while_loop(lambda i: p, lambda i: gs.cast(i, gs.float32), [0]),
        lambda p: gs.while_loop(lambda i: p, lambda i: (i, i), [0]),
        lambda p: gs.while_loop(lambda v: p, lambda v: gs.concat([v, v], 0), [gs.ones([1])]),
    ],
)
def test_mismatched_branches_and_bodies_are_refused_and_spoil_nothing(build):
    with pytest.raises(ValueError):
        build(gs.placeholder(gs.bool, []))
    with gs.Session() as session:
        assert session.run(gs.constant(1) + 1) == 2


def test_loop_variables_nest_and_grow_under_invariants():
    _, state = gs.while_loop(
        lambda i, state: i < 3,
        lambda i, state: (i + 1, {"v": gs.concat([state["v"], [i]], 0)}),
        (0, {"v": gs.constant([9])}),
        shape_invariants=(gs.TensorShape([]), {"v": gs.TensorShape([None])}),
    )
    with gs.Session() as session:
        assert session.run(state)["v"].tolist() == [9, 0, 1, 2]


def test_collection_keys_are_only_the_programs_strings():
    with gs.Graph().as_default() as graph:
        gs.get_variable("v", [1])
        graph.add_to_collection(("private",), 1)
    assert sorted(graph.get_all_collection_keys()) == ["trainable_variables", "variables"]


def test_a_slice_from_the_front_of_an_unknown_shape_has_a_rank():
    unknown = gs.TensorShape(None)
    keys = slice(2), slice(1, 2), slice(3, 1), slice(1, None), slice(-1), slice(-3, 2)
    assert [unknown[key].rank for key in keys] == [2, 1, 0, None, None, None]


def test_a_dimension_can_be_a_modulus():
    assert (7 % gs.Dimension(4)).value == 3


def test_a_short_device_name_can_have_any_case():
    assert gs.DeviceSpec.from_string("/Gpu:1").to_string() == "/device:GPU:1"


@pytest.mark.parametrize("name", ["float8_e4m3fn", "clongdouble", "f4,,(", "(2,f4"])
def test_an_unknown_dtype_is_refused_with_the_known_ones(name):
    with pytest.raises(TypeError, match=r"is not a graphspan dtype; use one of .*float32"):
        gs.as_dtype(name)

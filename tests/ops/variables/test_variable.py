"""Making, reading and updating one variable."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.training import CPU0, CPU1

import graphspan as gs


def test_nodes_have_tensorflows_names(sess):
    with gs.name_scope("layer"):
        v = gs.Variable(1.0)
    assert (v.name, v.op.type) == ("layer/Variable:0", "VariableV2")
    assert v.initializer.name == "layer/Variable/Assign"
    assert v.initial_value.name == "layer/Variable/initial_value:0"
    assert [gs.Variable(0, name="w").name for _ in range(2)] == ["w:0", "w_1:0"]


@pytest.mark.parametrize(
    ("value", "dtype", "expected"),
    [
        ([1, 2], None, np.array([1, 2], np.int32)),
        ([1, 2], gs.float64, np.array([1.0, 2.0])),
        (np.zeros((0, 2), np.float16), None, np.zeros((0, 2), np.float16)),
        ([True], None, np.array([True])),
        (["a", "bc"], None, np.array([b"a", b"bc"], object)),
        (lambda: gs.ones([2]) * 3, None, np.array([3, 3], np.float32)),
    ],
)
def test_the_initial_value_gives_the_dtype_and_shape(sess, value, dtype, expected):
    v = gs.Variable(value, dtype=dtype)
    assert (v.dtype, v.shape) == (expected.dtype, expected.shape)
    v.initializer.run()
    assert_array_equal(v.eval(), expected, strict=True)


def test_collections_and_their_initializers(sess):
    weight = gs.Variable(1.0, name="weight")
    count = gs.Variable(0, trainable=False, name="count")
    metric = gs.Variable(0, False, [gs.GraphKeys.LOCAL_VARIABLES], name="metric")
    assert gs.global_variables() == [weight, count]
    assert gs.global_variables("cou") == [count]
    assert (gs.trainable_variables(), gs.local_variables()) == ([weight], [metric])
    missing = gs.report_uninitialized_variables()
    assert list(sess.run(missing)) == [b"weight", b"count", b"metric"]
    sess.run(gs.variables_initializer([count]))
    assert list(sess.run(missing)) == [b"weight", b"metric"]
    sess.run(gs.local_variables_initializer())
    assert list(sess.run(missing)) == [b"weight"]
    sess.run(gs.global_variables_initializer())
    assert sess.run(missing).shape == (0,)


def test_a_graph_without_variables_can_be_initialised(sess):
    assert sess.run(gs.global_variables_initializer()) is None
    assert sess.run(gs.report_uninitialized_variables()).shape == (0,)


def test_each_use_sees_the_updates_before_it_and_read_value_pins_one(sess):
    v = gs.Variable(1)
    before = v.read_value()
    with gs.control_dependencies([before]):
        bump = v.assign_add(10, read_value=False)
    with gs.control_dependencies([bump]):
        seen = [before + 0, v + 0, v.value() + 0]
    assert isinstance(bump, gs.Operation)
    v.initializer.run()
    assert sess.run(seen) == [1, 11, 11]


def test_load_adds_no_nodes(sess):
    v = gs.Variable([1.0, 2.0])
    sess.graph.finalize()
    v.load([3, 4])
    assert_array_equal(v.eval(), [3, 4])


def test_updates_never_broadcast(sess):
    v, delta = gs.Variable([1.0, 2.0]), gs.placeholder(gs.float32)
    v.initializer.run()
    for update in (v.assign, v.assign_add, v.assign_sub):
        with pytest.raises(ValueError, match=r"shape \[2\]"):
            update(1.0)
        with pytest.raises(gs.errors.InvalidArgumentError, match=r"shape \[2\]"):
            sess.run(update(delta), {delta: 1})
    assert_array_equal(v.eval(), [1, 2])


def test_a_looser_shape_lets_the_value_change_shape(sess):
    rows = gs.Variable([[1, 2]], shape=[None, 2])
    free = gs.Variable(0, validate_shape=False)
    sess.run(gs.global_variables_initializer())
    sess.run([rows.assign(gs.concat([rows, rows], 0)), free.assign([1, 2, 3])])
    assert (rows.eval().shape, free.eval().shape) == ((2, 2), (3,))
    with pytest.raises(ValueError):
        rows.assign([[1, 2, 3]])
    sess.run(gs.assign(rows, [7], validate_shape=False))
    assert_array_equal(rows.eval(), [7])


def test_adding_to_an_uninitialised_variable_fails(sess):
    with pytest.raises(gs.errors.FailedPreconditionError, match="total"):
        sess.run(gs.Variable(0, name="total").assign_add(1))


def test_concurrent_steps_lose_no_update(sess):
    v = gs.Variable(gs.zeros([100_000]))
    bump = v.assign_add(gs.ones([100_000]), read_value=False)
    v.initializer.run()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(sess.run, [bump] * 40))
    assert_array_equal(v.eval(), 40)


def test_creation_escapes_control_dependencies_and_branches(sess):
    never_fed = gs.placeholder(gs.bool, [])
    with gs.control_dependencies([gs.identity(never_fed)]):
        outer = gs.Variable(1.0)
    gs.cond(never_fed, lambda: gs.Variable(lambda: gs.ones([]) * 2) + 0, lambda: outer + 0)
    sess.run(gs.global_variables_initializer())
    assert sess.run(gs.global_variables()) == [1, 2]
    with pytest.raises(ValueError, match="pass a function"):
        gs.cond(never_fed, lambda: gs.Variable(gs.ones([])), lambda: outer)


def test_an_initializer_is_built_on_the_variables_device(sess):
    with gs.device(lambda op: CPU1 if op.type == "VariableV2" else CPU0):
        gs.Variable(np.ones(3))
        gs.Variable(lambda: gs.random_normal([2000], stddev=0.1))
        gs.get_variable("w", [50, 50])
    assert {node.device for node in sess.graph.get_operations()} == {CPU1}


def test_a_scalar_initializer_keeps_the_large_value_out_of_the_graph(sess):
    for index, initializer in enumerate([gs.zeros_initializer(), gs.constant_initializer(2)]):
        gs.get_variable(f"v{index}", [4000, 4000], initializer=initializer)
    constants = [node for node in sess.graph.get_operations() if node.type == "Const"]
    assert [node.get_attr("value").size for node in constants] == [1, 1]


def test_the_container_scope_is_recorded(sess):
    with gs.container("scratch"):
        assert gs.Variable(1).op.get_attr("container") == "scratch"


def test_an_option_without_effect_warns_once_at_the_users_line(sess):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", ResourceWarning)  # The collector's, about earlier tests.
        for _ in range(2):
            gs.Variable(1, caching_device=CPU0)
    assert [(w.filename, str(w.message).split()[0]) for w in caught] == [
        (__file__, "caching_device")
    ]


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: gs.Variable(), ValueError, "initial_value"),
        (lambda: gs.Variable(gs.placeholder(gs.int32, [None])), ValueError, "known shape"),
        (lambda: gs.Variable([1, 2], shape=[3]), ValueError, "does not fit"),
        (lambda: gs.Variable(1, collections="mine"), ValueError, "must be a list"),
        (lambda: gs.Variable(1, constraint=3), ValueError, "constraint"),
        (lambda: gs.assign(gs.constant(1), 2), TypeError, "expected a variable"),
        (lambda: gs.Variable(1).assign(gs.constant(2.0)), TypeError, "cast"),
        (lambda: gs.Variable("a").assign_add("b"), TypeError, "numbers"),
        (lambda: gs.variables_initializer(gs.Variable([1])), TypeError, "list of variables"),
    ],
)
def test_bad_arguments_are_rejected(sess, build, error, message):
    with pytest.raises(error, match=message):
        build()

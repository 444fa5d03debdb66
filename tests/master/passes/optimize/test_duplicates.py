"""Equal nodes run once, and nodes that only look equal do not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphspan as gs

VALUE = np.array([0.5, -1.5], np.float32)


@pytest.fixture
def x(fresh_graph):
    return gs.placeholder(gs.float32, [2], name="x")


def test_equal_subgraphs_and_their_constants_run_once(run, x):
    y = gs.exp(x * 3.0) + gs.exp(x * 3.0)
    for passes, copies in (([], 2), (["merge"], 1)):
        step = run(y, {x: VALUE}, passes=passes)
        assert [step.count(op) for op in ("Const", "Mul", "Exp")] == [copies] * 3
        assert_allclose(step.result, 2 * np.exp(3 * VALUE), rtol=1e-6)


def test_each_output_of_a_merged_node_reaches_its_own_users(run, x):
    step = run(gs.unstack(x)[0] - gs.unstack(x)[1], {x: VALUE})
    assert (step.result, step.count("Unpack")) == (2, 1)


def test_constants_that_compare_equal_but_differ_stay_apart(run, x):
    values = [0.0, -0.0, np.zeros(1, np.float32), np.zeros((1, 1), np.float32)]
    products = run([-(x * value) for value in values], {x: VALUE}).result
    for product, value in zip(products, values, strict=True):
        expected = -(VALUE * value)
        assert (product.shape, product.tobytes()) == (expected.shape, expected.tobytes())


def test_equal_strings_merge_and_others_do_not(run):
    s = gs.placeholder(gs.string, [])
    step = run(gs.stack([s + "ab", s + "ab", s + "ba"]), {s: "-"})
    assert (step.result.tolist(), step.count("Add")) == ([b"-ab", b"-ab", b"-ba"], 2)


def test_attributes_tell_nodes_apart(run, x):
    slopes = [0.5, 0.25, 0.0, -0.0, 0.5]
    assert (
        run(gs.stack([gs.nn.leaky_relu(x, a) for a in slopes]), {x: VALUE}).count("LeakyRelu") == 4
    )


def test_device_controls_and_exactness_tell_nodes_apart(run, x):
    copies = [gs.exp(x)]
    for scope in (gs.device("/cpu:1"), gs.control_dependencies([gs.sin(x)]), gs.exact_transfers()):
        with scope:
            copies += [gs.exp(x), gs.exp(x)]
    assert run(gs.add_n(copies), {x: VALUE}).count("Exp") == 4


def test_a_node_in_a_branch_does_not_serve_the_other_branch_or_the_outside(run, x):
    taken = gs.placeholder(gs.bool, [])
    y = gs.cond(taken, lambda: gs.exp(x) * 2, lambda: gs.exp(x) * 3) + gs.exp(x)
    step = run(y, {x: VALUE, taken: False})
    assert step.count("Exp") == 3
    assert_allclose(step.result, 4 * np.exp(VALUE), rtol=1e-6)


def test_equal_loops_and_loop_variables_stay_apart(run):
    def count_up():
        return gs.while_loop(lambda i, j: i < 3, lambda i, j: (i + 1, j + 2), [0, 0])

    assert run([*count_up(), *count_up()]).result == [3, 6, 3, 6]


def test_random_draws_and_updates_never_merge(run):
    counter = gs.Variable(0)
    difference = gs.random_normal([8]) - gs.random_normal([8])
    with gs.control_dependencies([counter.assign_add(1), counter.assign_add(1)]):
        total = gs.identity(counter)
    difference, total = run([difference, total]).result
    assert difference.all()
    assert total == 2


def test_uses_of_a_variable_before_and_after_an_update_stay_apart(run):
    v = gs.Variable(3.0)
    before = gs.square(v)
    with gs.control_dependencies([before]):
        update = v.assign(4.0)
    with gs.control_dependencies([update]):
        assert run([before, gs.square(v)]).result == [9, 16]


def test_a_fed_node_does_not_stand_in_for_its_duplicate(run, x):
    fed, computed = -x, -x
    assert_array_equal(run(fed * computed, {x: VALUE, fed: [2, 2]}).result, -2 * VALUE)


def test_fetched_duplicates_keep_their_names_and_give_separate_arrays(run, x):
    with gs.device("/cpu:1"):
        step = run([gs.exp(x, name="a"), gs.exp(x, name="b")], {x: VALUE})
    assert step.count("Exp") == 1
    assert step.named("a").device == step.named("b").device
    assert step.named("b").device.endswith("CPU:1")
    assert_array_equal(*step.result)
    assert not np.shares_memory(*step.result)


def test_a_control_edge_on_a_merged_node_moves_to_the_one_that_stays(run, x):
    first, second = gs.exp(x, name="first"), gs.exp(x)
    with gs.control_dependencies([first, second]):
        y = gs.sin(x, name="y")
    assert run(y, {x: VALUE}, passes=["merge"]).controls("y") == ["first"]

"""Variables whose initial values use other variables."""

from numpy.testing import assert_array_equal
from support.training import CPU1

import graphspan as gs


def test_a_chain_initialises_in_one_step_from_one_random_draw(sess):
    source = gs.Variable(gs.random_normal([4]))
    with gs.device(CPU1):
        copy = gs.Variable(source)
    doubled = gs.Variable(copy * 2)
    total = gs.Variable(lambda: doubled + source.initialized_value())
    sess.run(gs.global_variables_initializer())
    value = source.eval()
    assert_array_equal(sess.run([copy, doubled, total]), [value, 2 * value, 2 * value + value])


def test_an_initialised_source_gives_its_current_value(sess):
    source = gs.Variable(1.0)
    dependent = gs.Variable(source + 1)
    source.load(10)
    dependent.initializer.run()
    assert sess.run([source, dependent]) == [10, 11]


def test_an_uninitialised_source_gives_its_initial_value_and_stays_so(sess):
    source = gs.Variable(1.0)
    dependent = gs.Variable(source + 1)
    dependent.initializer.run()
    assert sess.run([dependent, gs.is_variable_initialized(source)]) == [2, False]


def test_the_source_can_be_used_in_branches_and_loops(sess):
    base, count = gs.Variable(2.0), gs.Variable(3)

    def body(i, power):
        return i + 1, gs.cond(i > 0, lambda: power * base, lambda: power + 1)

    looped = gs.Variable(gs.while_loop(lambda i, _: i < count, body, [0, 1.0])[1])
    branched = gs.Variable(gs.cond(gs.constant(True), lambda: looped + base, lambda: -base))
    sess.run(gs.global_variables_initializer())
    assert sess.run([looped, branched]) == [8, 10]


def test_the_original_tensor_still_reads_the_variable(sess):
    source = gs.Variable(1.0)
    tripled = source * 3
    assert gs.Variable(tripled).initial_value is tripled
    source.load(5)
    assert sess.run(tripled) == 15


def test_the_graph_grows_linearly_along_a_chain(sess):
    variable = gs.Variable(0)
    for _ in range(200):
        variable = gs.Variable(variable + 1)
    assert sess.graph.version < 200 * 15
    sess.run(gs.global_variables_initializer())
    assert variable.eval() == 200

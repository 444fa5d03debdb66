"""Ops of the user's own. The tests of the clusters ship one to real tasks."""

import pytest
from support.user_ops import import_user_ops

import graphspan as gs
from graphspan.graph.op import OPS


@pytest.fixture
def ops(tmp_path, request, fresh_graph):
    return import_user_ops(tmp_path, request)


def test_an_op_runs_and_has_a_gradient_in_this_process(ops):
    x = gs.placeholder(gs.float32, [2])
    y = gs.apply_op(ops.Power(3), x, name="cube")
    assert (y.name, y.op.type, y.shape) == ("cube:0", "UsersPower", [2])
    with gs.Session() as session:
        value, [slope] = session.run([y, gs.gradients(y, x)], {x: [2, 3]})
    assert (value.tolist(), slope.tolist()) == ([8, 27], [12, 27])


def test_several_outputs_come_as_a_list(fresh_graph, request):
    @gs.register_op("UsersDivMod")
    class DivMod(gs.Op):
        def infer(self, a, b):
            return [gs.Spec(a.dtype, a.shape)] * 2

        def kernel(self, xp, a, b):
            return xp.divmod(a, b)

    request.addfinalizer(lambda: OPS.pop("UsersDivMod"))
    with gs.Session() as session:
        assert session.run(gs.apply_op(DivMod(), 7, gs.constant(2))) == [3, 1]


def test_a_cluster_without_the_module_says_what_to_do(ops, cluster):
    with (
        gs.Session(cluster.target) as session,
        pytest.raises(gs.errors.InvalidArgumentError, match=r"UsersPower.*op_modules"),
    ):
        session.run(gs.apply_op(ops.Power(2), 1.0))


def test_what_is_not_a_registered_op_is_refused(ops):
    class Unregistered(ops.Power):
        pass

    for op, words in [(ops.Power, "an instance"), (abs, "subclass"), (Unregistered(2), "register")]:
        with pytest.raises(TypeError, match=words):
            gs.apply_op(op, 1.0)

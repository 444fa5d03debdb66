"""What is refused, and the rules that a user's op can declare."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import meshes
from support.op_checks import sample
from support.user_ops import define_op

import graphspan as gs

MESH = meshes.mesh_of(a=2)


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda: gs.Mesh({}), "a size for each axis"),
        (lambda: gs.Mesh({"a": 0}), "at least one device"),
        (lambda: gs.Mesh({"a": 1.5}), "integer size"),
        (lambda: gs.Mesh({"a": 2}, "/cpu:0"), "list of device names"),
        (lambda: gs.Mesh({"a": 2}, ["/cpu:0"]), "needs 2 devices"),
        (lambda: gs.Mesh({"a": 2}, ["/cpu:0", "/device:CPU:0"]), "twice"),
        (lambda: gs.Mesh({"a": 1}, ["/nonsense"]), "nonsense"),
        (lambda: MESH.split("b"), "no axis 'b'"),
        (lambda: MESH.split("a", "a"), "only one axis"),
        (lambda: gs.shard([1, 2], MESH), "expected a sharding"),
        (lambda: gs.shard([1, 2], MESH.split(None, "a")), "names 2 axes"),
        (lambda: gs.Variable(1.0, sharding=MESH.split("a")), "names 1 axes"),
        (lambda: gs.Variable([1.0], validate_shape=False, sharding=MESH.split()), "known shape"),
        (
            lambda: gs.get_variable(
                "v", [2], partitioner=gs.fixed_size_partitioner(2), sharding=MESH.split()
            ),
            "not both",
        ),
    ],
)
def test_it_is_refused_as_it_is_built(make, problem):
    with pytest.raises((TypeError, ValueError), match=problem):
        make()


@pytest.mark.parametrize(
    ("sharding", "problem"),
    [
        (gs.Mesh({"a": 2}).split("a"), "no device /job:worker/task:0"),
        (gs.Mesh({"a": 2}, ["/cpu:0", "/job:localhost"]).split("a"), "are both"),
        (MESH.split(None, "a"), "names 2 axes"),
    ],
)
def test_what_only_a_step_shows_is_blamed_on_the_annotation(sharding, problem):
    x = gs.placeholder(gs.float32)
    y = gs.shard(x, sharding)
    with (
        meshes.session() as session,
        pytest.raises(gs.errors.InvalidArgumentError, match=problem) as caught,
    ):
        session.run(y + 1, {x: [1, 2]})
    assert "y = gs.shard(x, sharding)" in str(caught.value)


def test_shardings_are_equal_if_they_split_alike():
    assert len({MESH.split("a"), MESH.split("a", None), meshes.mesh_of(a=2).split("a")}) == 1
    assert MESH.split("a") not in (
        MESH.split(),
        MESH.split(None, "a"),
        gs.Mesh({"a": 2}).split("a"),
    )


def test_a_step_without_an_annotation_is_not_sharded():
    x = gs.placeholder(gs.float32, [None])
    gs.shard(x, MESH.split("a"))
    with meshes.session() as session:
        plan = session.explain(x + 1)
    assert (plan.shardings, plan.transfers) == ({}, [])


@pytest.mark.parametrize(
    ("rule", "axis", "kinds"),
    [
        (None, 0, {"all-gather"}),
        ("... d -> ...", 0, set()),
        ("... d -> ...", 1, {"all-gather"}),
        ("i d -> i; d whole; max", 1, {"all-gather"}),
        ("i _ -> i", 0, set()),
        ("... d -> ...; max", 1, {"all-reduce"}),
    ],
)
def test_a_users_op_is_split_as_far_as_its_rule_says(request, rule, axis, kinds):
    peak = define_op(
        request,
        lambda x: x.max(-1, initial=-np.inf),
        infer=lambda op, x: gs.Spec(x.dtype, x.shape[:-1]),
        sharding_rule=lambda op, inputs, outputs: rule,
    )
    y = peak(meshes.split(sample(5, 3), MESH.split(*[None] * axis, "a")))
    with meshes.session() as session:
        assert_allclose(session.run(y), sample(5, 3).max(-1))
        plan = session.explain(y)
    assert meshes.kinds(plan) == kinds
    assert all(c.cause == y.op.name and "test_bad_input.py" in c.origin for c in plan.collectives)


@pytest.mark.parametrize("rule", ["i j", "i -> i j", "i j, k -> i j", "i j -> i j; mean", 3])
def test_a_faulty_rule_is_an_error_that_names_the_node(request, rule):
    op = define_op(request, np.negative, sharding_rule=lambda op, inputs, outputs: rule)
    y = op(gs.shard(sample(4, 2), MESH.split("a")))
    with (
        meshes.session() as session,
        pytest.raises(gs.errors.InvalidArgumentError, match="sharding rule") as caught,
    ):
        session.run(y)
    assert caught.value.op is y.op

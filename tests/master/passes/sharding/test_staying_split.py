"""The ops that must stay split move no more than their halos, sums or candidates."""

import pytest
from support import meshes
from support.op_checks import as_list, assert_same
from support.split_cases import CASES

import graphspan as gs


@pytest.mark.parametrize("is_known", [True, False], ids=["static", "fed"])
@pytest.mark.parametrize(
    ("name", "axis"), [(name, a) for name, case in CASES.items() for a in case[2]]
)
def test_it_moves_a_small_share_of_its_input(name, axis, is_known):
    build, array, _ = CASES[name]
    x = gs.placeholder(array.dtype, array.shape if is_known else [None] * array.ndim)
    sharding = meshes.mesh_of(a=3).split(*[None] * axis, "a")
    sharded, plain = (as_list(build(given)) for given in (meshes.split(x, sharding), x))
    with meshes.session() as session:
        moved = sum(t.wire_bytes for t in session.explain(sharded, {x: array}).transfers)
        for actual, expected in zip(*session.run([sharded, plain], {x: array}), strict=True):
            assert_same(actual, expected)
    # Gathering it on even one device would move two thirds.
    assert moved < 0.5 * array.nbytes


@pytest.mark.parametrize("name", ["stencil", "strides", "convolution", "pooling"])
def test_an_annotation_of_the_result_splits_what_comes_before_a_halo(name):
    build, array, _ = CASES[name]
    x = gs.placeholder(array.dtype, array.shape)
    y = gs.shard(build(gs.sin(x))[0], meshes.mesh_of(a=3).split(None, "a"))
    with meshes.session() as session:
        assert sum(t.wire_bytes for t in session.explain(y).transfers) < 0.2 * array.nbytes

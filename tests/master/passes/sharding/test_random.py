"""A sharded draw is the unsharded one, step after step."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import meshes

import graphspan as gs

MESH = meshes.mesh_of(a=3, b=2)
SHARDINGS = [MESH.split("a"), MESH.split(None, "b"), MESH.split("b", "a")]
DRAWS = {
    "uniform": lambda shape, **seed: gs.random_uniform(shape, **seed),
    "half": lambda shape, **seed: gs.random_uniform(shape, dtype=gs.float16, **seed),
    "double": lambda shape, **seed: gs.random_uniform(shape, -1, 2, gs.float64, **seed),
    "integers": lambda shape, **seed: gs.random_uniform(shape, 5, 1 << 30, gs.int32, **seed),
    "normal": lambda shape, **seed: gs.random_normal(shape, 1, 2, **seed),
    "truncated": lambda shape, **seed: gs.truncated_normal(shape, **seed),
}
STATELESS = [
    gs.random.stateless_uniform,
    gs.random.stateless_normal,
    gs.random.stateless_truncated_normal,
]


@pytest.mark.parametrize("shape", [(2, 3), (601, 499)])
@pytest.mark.parametrize("sharding", SHARDINGS, ids=str)
@pytest.mark.parametrize("name", DRAWS)
def test_a_seeded_draw_follows_the_unsharded_stream(name, sharding, shape):
    plain, drawn = (DRAWS[name](shape, seed=7) for _ in range(2))
    sharded = gs.shard(drawn, sharding)
    with meshes.session() as session:
        assert session.explain(sharded).shardings[drawn.op.name] == sharding
        # The node has one stream, whether or not a step shards it.
        for fetch in sharded, sharded, drawn, sharded:
            assert_array_equal(*session.run([fetch, plain]), strict=True)


@pytest.mark.parametrize("name", DRAWS)
def test_shards_draw_different_numbers_and_copies_the_same(name):
    x = gs.Variable(DRAWS[name]([6, 50]), sharding=MESH.split("a"))
    other_copies = gs.identity(gs.shard(x, MESH.split("a", "b")))
    with meshes.session() as session:
        session.run(x.initializer)
        first, copies = session.run([x, other_copies])
        session.run(x.initializer)
        rows = {row.tobytes() for row in (*first, *session.run(x))}
    assert len(rows) == 12
    assert_array_equal(first, copies)


@pytest.mark.parametrize("rows", [50, 2, 0])
def test_classes_are_drawn_where_their_rows_of_logits_are(rows):
    count = gs.placeholder(gs.int32, [])
    logits = gs.constant(np.random.default_rng(0).normal(size=(50, 9)))[:count]
    given = meshes.split(logits, MESH.split("a")), logits
    draws = [[gs.random.categorical(x, n, seed=7) for n in (1, count)] for x in given]
    with meshes.session() as session:
        assert not session.explain(draws[0], {count: rows}).collectives
        for _ in range(2):
            for actual, expected in zip(*session.run(draws, {count: rows}), strict=True):
                assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("draw", STATELESS)
def test_a_stateless_draw_follows_from_its_seed_alone(draw):
    seed = gs.placeholder(gs.int64, [2])
    whole, parts = draw([301, 199], seed), [gs.shard(draw([301, 199], seed), s) for s in SHARDINGS]
    with meshes.session() as session:
        first, *others = session.run([whole, *parts], {seed: [1, -2]})
        for other in (*others, session.run(whole, {seed: [1, -2]})):
            assert_array_equal(other, first)
        assert np.mean(session.run(whole, {seed: [-2, 1]}) == first) < 0.001
    assert len(np.unique(first)) > 0.99 * first.size


def test_stateless_draws_have_their_distributions_and_keep_their_values():
    uniform, normal, truncated = (draw([100_000], [1, 2], 3, 5) for draw in STATELESS)
    dice = gs.random.stateless_uniform([1000], [1, 2], 1, 7, gs.int32)
    with gs.Session() as session:
        uniform, normal, truncated, dice = session.run([uniform, normal, truncated, dice])
    assert 3 <= uniform.min() < 3.01 < 4.99 < uniform.max() <= 5
    assert [normal.mean(), normal.std()] == pytest.approx([3, 5], abs=0.1)
    assert -7 < truncated.min() < -6.9 < 12.9 < truncated.max() < 13
    assert set(dice) == {1, 2, 3, 4, 5, 6}
    assert_array_equal(dice[:9], np.random.default_rng([1, 0, 2, 0, 0]).integers(1, 7, 9, np.int32))


@pytest.mark.parametrize("seed", [(1, 2), (0, 0), (2**31 + 5, 2**32 - 1)])
def test_stateless_uniform_floats_are_numpys(seed):
    blocks = [np.random.default_rng([seed[0], 0, seed[1], 0, index]) for index in range(3)]
    expected = np.concatenate([own.random(1 << 14, np.float32) for own in blocks])[:40_000]
    with gs.Session() as session:
        drawn = session.run(gs.random.stateless_uniform([40_000], np.array(seed, np.int64)))
    assert_array_equal(drawn, expected, strict=True)


@pytest.mark.parametrize("seed", [1, [1, 2, 3], [1.5, 2]])
def test_a_stateless_seed_is_two_integers(seed):
    with pytest.raises((TypeError, ValueError), match="seed"):
        gs.random.stateless_normal([2], seed)

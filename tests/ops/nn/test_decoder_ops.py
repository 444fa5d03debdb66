"""RMS norm, rotary embeddings and the key-value cache."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import meshes
from support.op_checks import FLOATS, check, check_rejected, sample

import graphspan as gs

HEADS, GROUP, DEPTH = 3, 2, 8


@pytest.mark.parametrize("dtype", FLOATS)
def test_rms_norm(dtype):
    x, scale = sample(3, 2, 5, dtype=dtype), sample(5, dtype=dtype)
    wide = x.astype(np.float64)
    expected = wide / np.sqrt((wide**2).mean(-1, keepdims=True) + 0.1) * scale
    check(lambda *given: gs.nn.rms_norm(*given, 0.1), expected.astype(dtype), x, scale)


def test_rms_norm_of_float16_does_not_overflow():
    check(lambda x: gs.nn.rms_norm(x, 1), np.ones(4, np.float16), np.full(4, 6e4, np.float16))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("depth", [6, 9])
@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_embedding_multiplies_pairs_as_complex_numbers(dtype, depth, interleaved):
    x, angles = sample(2, 4, depth, dtype=dtype), sample(2, 1, 3)
    real, imaginary = ([0, 2, 4], [1, 3, 5]) if interleaved else ([0, 1, 2], [3, 4, 5])
    turned, expected = (x[..., real] + 1j * x[..., imaginary]) * np.exp(1j * angles), x.copy()
    expected[..., real], expected[..., imaginary] = turned.real, turned.imag
    tables = np.cos(angles).astype(dtype), np.sin(angles).astype(dtype)
    check(lambda *given: gs.nn.rotary_embedding(*given, interleaved), expected, x, *tables)


@pytest.mark.parametrize(
    ("cos", "sin", "match"),
    [((4,), (4,), "half as long"), ((3, 3), (3, 3), "must broadcast"), ((3,), (2,), "but sin")],
)
def test_rotary_embedding_refuses_angles_that_do_not_fit(cos, sin, match):
    check_rejected(gs.nn.rotary_embedding, sample(2, 6), sample(*cos), sample(*sin), match=match)


def attention(query, key, value, window=None):
    """For one whole sequence, in float64."""
    behind = np.arange(len(key))[:, None] - np.arange(len(key))
    scores = np.einsum("qhgd,khd->hgqk", query, key, dtype=np.float64) / np.sqrt(key.shape[-1])
    weights = np.exp(scores) * ((behind >= 0) & (behind < (window or len(key))))
    return np.einsum("hgqk,khd->qhgd", weights / weights.sum(-1, keepdims=True), value)


def tokens(count, seed=0, depth=DEPTH, group=GROUP):
    rng = np.random.default_rng(seed)
    shapes = (count, HEADS, group, depth), (count, HEADS, depth), (count, HEADS, depth)
    return [rng.normal(size=shape).astype(np.float32) for shape in shapes]


class Cached:
    def __init__(self, session, depth=DEPTH, **options):
        self.session, self.cache = session, gs.nn.KeyValueCache(HEADS, depth, **options)
        self.inputs = [gs.placeholder(gs.float32, [None] * rank) for rank in (4, 3, 3)]
        self.inputs += [gs.placeholder(gs.int32, [None]) for _ in range(2)]
        self.result = self.cache.attend(*self.inputs)
        session.run(self.cache.initializer)

    def reserve(self, sequences, lengths):
        self.session.run(self.cache.reserve(sequences, lengths))

    def __call__(self, *values):
        return self.session.run(self.result, dict(zip(self.inputs, values, strict=True)))

    @property
    def nbytes(self):
        return sum(own.nbytes for own in self.session.list_variables()) - HEADS


@pytest.mark.parametrize("devices", [None, 2, 5])
@pytest.mark.parametrize("window", [None, 1, 5, 290])
def test_a_sequence_gives_the_same_in_any_chunks(fresh_graph, devices, window):
    given, sharding = tokens(700), devices and meshes.mesh_of(a=devices).split("a")
    with meshes.session() as session:
        attend = Cached(session, window=window, sharding=sharding)
        attend.reserve([7], [700])
        parts = []
        for at in np.split(np.arange(700), [1, 3, 3, 20, 21, 699]):
            parts.append(attend(*(x[at] for x in given), np.full(len(at), 7), at))
        assert_allclose(np.concatenate(parts), attention(*given, window), atol=1e-5)
        if devices:
            feeds = dict(zip(attend.inputs, [*given, [7] * 700, range(700)], strict=True))
            assert not session.explain(attend.result, feeds).collectives


@pytest.mark.parametrize(("depth", "group"), [(1, 1), (8, 2), (22, 5), (64, 3), (128, 9)])
def test_sequences_that_share_steps_do_not_see_each_other(fresh_graph, depth, group):
    both = [tokens(21, seed, depth, group) for seed in (1, 2)]
    with gs.Session() as session:
        attend = Cached(session, depth)
        attend.reserve([4, -9], [21, 30])
        results = [
            attend(*([a[at], b[at]] for a, b in zip(*both, strict=True)), [4, -9], [at, at])
            for at in range(21)
        ]
    for row, given in enumerate(both):
        assert_allclose(np.array(results)[:, row], attention(*given), atol=1e-5)


def test_the_cache_is_listed_and_freed(fresh_graph):
    with gs.Session() as session:
        attend, each = Cached(session), 2 * HEADS * DEPTH * 4
        attend.reserve([1, 2], [10, 5])
        assert attend.nbytes == 15 * each
        attend.reserve([1, 3], [0, 0])
        assert attend.nbytes == 5 * each
        session.free_variables([attend.cache.variable])
        session.run(attend.cache.initializer)
        assert attend.nbytes == 0


def test_a_token_needs_room(fresh_graph):
    with gs.Session() as session:
        attend = Cached(session)
        with pytest.raises(gs.errors.FailedPreconditionError, match="no room for the sequence 1"):
            attend(*tokens(1), [1], [0])
        attend.reserve([1], [2])
        for positions, named in ([1, 2], 2), ([-1, 0], -1):
            with pytest.raises(gs.errors.OutOfRangeError, match=f"none at position {named}"):
                attend(*tokens(2), [1, 1], positions)
        with pytest.raises(gs.errors.InvalidArgumentError, match="key must have the shape"):
            attend(tokens(2)[0], *tokens(2, depth=4)[1:], [1, 1], [0, 1])
        with pytest.raises(gs.errors.InvalidArgumentError, match="cannot be negative"):
            attend.reserve([1], [-1])
    with pytest.raises(ValueError, match="window must be at least 1"):
        gs.nn.KeyValueCache(1, 1, window=0)


def test_the_cache_counts_against_the_memory_limit(fresh_graph):
    job = gs.JobSpec(tasks=1, memory_limit=10_000_000)
    with gs.LocalCluster({"worker": job}) as cluster, gs.Session(cluster.target) as session:
        attend = Cached(session)
        attend.reserve([1], [30_000])
        with pytest.raises(gs.errors.ResourceExhaustedError, match="memory_limit"):
            attend.reserve([2], [30_000])
        attend.reserve([1, 2], [0, 30_000])
        assert attend.nbytes == 30_000 * 2 * HEADS * DEPTH * 4

import copy
import pickle

import numpy as np
import pytest
from support.arrays import assert_same, mesh_of, normal, shardings, transfers_of

import graphspan as gs
import graphspan.numpy as gnp
from graphspan.ops.numpy import draws
from graphspan.ops.random.generators import BIT_GENERATORS, METHODS

SIZE = 7, 9
VALID = {"p": 0.3, "n": 20, "low": 2, "high": 9, "left": 0, "right": 5, "nsample": 3}
VALID |= {"ngood": 30, "nbad": 20}
SPECIAL = "choice", "permutation"
COV = np.array([[2.0, 0.5], [0.5, 1.0]])


@pytest.fixture(autouse=True)
def _short_chunks(monkeypatch):
    monkeypatch.setattr(draws, "_CHUNK", 5)


def pair(is_legacy=False):
    name = "RandomState" if is_legacy else "default_rng"
    return getattr(gnp.random, name)(3), getattr(np.random, name)(3)


def assert_exact(actual, expected):
    assert type(actual) is (gs.Array if type(expected) is np.ndarray else type(expected))
    np.testing.assert_array_equal(np.asarray(actual), expected, strict=True)


def check_draws(function, is_legacy=False):
    """Twice, and then a draw that shows the state."""
    ours, theirs = pair(is_legacy)
    for _ in range(2):
        assert_exact(function(ours, gnp), function(theirs, np))
    assert ours.bytes(12) == theirs.bytes(12)


@pytest.mark.parametrize("is_legacy", [False, True])
def test_every_distribution_gives_numpys_values(is_legacy):
    ours, theirs = pair(is_legacy)
    for method, names in METHODS.items():
        if hasattr(theirs, method) and method not in SPECIAL:
            args = [*[VALID.get(name, 2.5) for name in names[: names.index("size")]], SIZE]
            assert_exact(getattr(ours, method)(*args), getattr(theirs, method)(*args))


@pytest.mark.parametrize("sharding", [*shardings(2), mesh_of(a=2, b=2).split("b")], ids=str)
def test_the_sharding_does_not_change_the_values(sharding):
    ours, theirs = pair()
    for method, args in [
        ("random", (SIZE, "f4")),
        ("uniform", (normal(7, 1), 30, SIZE)),
        ("random", (SIZE, "f4")),
        ("random", ((2, 1), "f4")),
        ("standard_normal", (SIZE, "f4")),
        ("integers", (np.arange(9), 50, SIZE, np.int32, True)),
        ("integers", (0, 7, SIZE, np.uint8)),
        ("poisson", (abs(normal(*SIZE)) * 5,)),
    ]:
        result = getattr(ours, method)(*args, device=sharding)
        assert_exact(result, getattr(theirs, method)(*args))
        assert result.sharding == sharding
        assert ours.bit_generator.state == theirs.bit_generator.state


@pytest.mark.parametrize("name", BIT_GENERATORS)
def test_each_bit_generator(name):
    ours, theirs = (xp.random.Generator(getattr(xp.random, name)(5)) for xp in (gnp, np))
    for method, args in ("random", (33, "f4")), ("random", (33,)), ("normal", (1, 2, 33)):
        assert_exact(getattr(ours, method)(*args), getattr(theirs, method)(*args))


def shuffled(rng, array, **options):
    rng.shuffle(array, **options)
    return array


CALLS = {
    "scalar": lambda rng, xp: rng.normal(),
    "rank 0": lambda rng, xp: rng.random(()),
    "empty": lambda rng, xp: rng.normal(size=(0, 3)),
    "scalar of an Array": lambda rng, xp: rng.poisson(xp.asarray(4.0)),
    "broadcast": lambda rng, xp: rng.gamma(xp.arange(1, 6)[:, None], xp.ones(3) * 2),
    "binomial": lambda rng, xp: rng.binomial(xp.arange(8) * 30, [[0.2], [0.7]], (3, 2, 8)),
    "choice": lambda rng, xp: rng.choice(50, SIZE),
    "weighted choice": lambda rng, xp: rng.choice(xp.arange(4) * 1.5, 30, p=xp.arange(4) / 6),
    "distinct choice": lambda rng, xp: rng.choice(xp.arange(40), 11, replace=False),
    "choice of words": lambda rng, xp: str(rng.choice(["a", "b", "c"], 9)),
    "permutation": lambda rng, xp: rng.permutation(17),
    "permuted rows": lambda rng, xp: rng.permutation(xp.asarray(normal(*SIZE))),
    "shuffle": lambda rng, xp: shuffled(rng, xp.asarray(normal(*SIZE))[1:]),
    "shuffled list": lambda rng, xp: shuffled(rng, [*range(9)]),
    "dirichlet": lambda rng, xp: rng.dirichlet([1, 2, 3], 4),
    "multinomial": lambda rng, xp: rng.multinomial(9, [0.5, 0.5], 4),
}
NEW_CALLS = {
    "widest": lambda rng, xp: rng.integers(2**64, size=9, dtype=np.uint64),
    "wide": lambda rng, xp: rng.integers(-(2**62), 2**62, size=19),
    "bools": lambda rng, xp: rng.integers(2, size=40, dtype=bool),
    "integer of an Array": lambda rng, xp: rng.integers(xp.asarray(40)),
    "inverse": lambda rng, xp: rng.standard_exponential(20, "f4", "inv"),
    "out": lambda rng, xp: rng.standard_normal(out=xp.zeros((8, 3))[1:]),
    "columns": lambda rng, xp: rng.choice(xp.asarray(normal(*SIZE)), (2, 3), axis=-1),
    "one row": lambda rng, xp: rng.choice(xp.asarray(normal(*SIZE))),
    "shuffled columns": lambda rng, xp: shuffled(rng, xp.asarray(normal(*SIZE)), axis=1),
    "spawn": lambda rng, xp: rng.spawn(2)[1].random(9),
}


@pytest.mark.parametrize("is_legacy", [False, True])
@pytest.mark.parametrize("name", CALLS)
def test_calls(name, is_legacy):
    check_draws(CALLS[name], is_legacy)


@pytest.mark.parametrize("name", NEW_CALLS)
def test_calls_that_only_a_generator_has(name):
    check_draws(NEW_CALLS[name])


@pytest.mark.parametrize("method", ["svd", "eigh", "cholesky"])
def test_multivariate_normal(method):
    ours, theirs = pair()
    for mean, cov, size in ([1, 2], COV, SIZE), (gnp.asarray([1, 2]), gnp.asarray(COV), None):
        expected = theirs.multivariate_normal([1, 2], COV, size, method=method)
        assert_same(ours.multivariate_normal(mean, cov, size, method=method), expected)


def test_another_method_fetches_its_arguments_with_a_warning():
    with pytest.warns(gnp.TransferWarning, match="Generator.permuted"):
        check_draws(lambda rng, xp: rng.permuted(xp.asarray(normal(*SIZE)), axis=1))


@pytest.mark.parametrize(
    ("call", "kind"),
    [
        (lambda rng: rng.normal(0, -1, 9), ValueError),
        (lambda rng: rng.normal(0, gnp.arange(9) - 1), ValueError),
        (lambda rng: rng.normal(np.zeros((2, 3)), size=3), ValueError),
        (lambda rng: rng.random(-1), ValueError),
        (lambda rng: rng.random(2.5), TypeError),
        (lambda rng: rng.random(3, int), TypeError),
        (lambda rng: rng.random(3, colour=1), TypeError),
        (lambda rng: rng.beta(1, size=3), TypeError),
        (lambda rng: rng.integers(5, 5, 3), ValueError),
        (lambda rng: rng.choice(3, 9, replace=False), ValueError),
        (lambda rng: rng.choice(2, 9, p=[0.5, 0.6]), ValueError),
        (lambda rng: rng.multivariate_normal([0, 0, 0], COV, 4), ValueError),
    ],
)
def test_a_bad_call_raises_at_once_and_draws_nothing(call, kind):
    ours, theirs = pair()
    with pytest.raises(kind):
        call(ours)
    assert_exact(ours.random(9), theirs.random(9))


def test_only_states_pass_between_devices():
    def draw(rates):
        rng = gnp.random.default_rng(0)
        columns = mesh_of(rows=4).split(None, "rows")
        return rng.poisson(rates), rng.random((40, 30)), rng.normal(size=(40, 30), device=columns)

    assert max(transfers_of(draw, np.ones((40, 30)))) < 100


def test_a_small_draw_takes_no_step(monkeypatch):
    monkeypatch.setattr(gnp.options, "split_bytes", 1 << 20)
    monkeypatch.delattr(draws.Draw, "kernel")
    check_draws(lambda rng, xp: rng.normal(size=SIZE))


def test_the_functions_share_numpys_state(monkeypatch):
    def program(xp):
        xp.random.seed(4)
        drawn = [xp.random.rand(5, 3), xp.random.randn(7), float(np.random.randn())]
        return [*drawn, xp.random.randint(9, size=9), xp.random.sample(4), xp.random.randn()]

    for actual, expected in zip(program(gnp), program(np), strict=True):
        assert_exact(actual, expected)


def test_a_generator_outlives_a_session_and_can_be_copied():
    ours, theirs = pair()
    with gs.Session():
        gs.jit(lambda: ours.normal(size=9))()
    theirs.normal(size=9)
    expected = theirs.random(9)
    for rng in copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)), gnp.random.default_rng(ours):
        assert_exact(rng.random(9), expected)


@pytest.mark.parametrize("is_legacy", [False, True])
def test_a_jitted_function_draws_anew_from_one_trace(is_legacy):
    (ours, theirs), traces = pair(is_legacy), []

    def step(rng, x, scale):
        traces.append(rng)
        picks = x[rng.permutation(len(x))] + rng.choice(x)
        return picks * rng.uniform() + rng.normal(0, scale, x.shape).astype(x.dtype)

    fast, x = gs.jit(step), normal(9, dtype="f4")
    for scale in 1.0, 2.0, 3.0:
        assert_same(fast(ours, x, scale), step(theirs, x, scale))
        assert ours.random() == theirs.random()
    assert traces.count(ours) == 1


def test_a_generator_made_in_a_jitted_function_begins_anew():
    def draw(xp, seed):
        rng = xp.random.default_rng(seed)
        return rng.random() + rng.normal(size=9) + rng.random()

    fixed, given = gs.jit(lambda: draw(gnp, 1)), gs.jit(lambda seed: draw(gnp, seed))
    unseeded = gs.jit(lambda: draw(gnp, None))
    for seed in 1, 2:
        assert_same([fixed(), given(seed)], [draw(np, 1), draw(np, seed)])
    assert not np.array_equal(np.asarray(unseeded()), np.asarray(unseeded()))


def test_a_jitted_function_with_another_method_runs_untraced():
    ours, theirs = pair()
    fast = gs.jit(lambda: ours.random(3) + ours.dirichlet([1, 2, 3]))
    for _ in range(2):
        assert_same(fast(), theirs.random(3) + theirs.dirichlet([1, 2, 3]))


def test_a_loop_on_the_workers_draws_anew():
    (ours, theirs), traces = pair(), []

    def body(count, x):
        traces.append(count)
        return count + 1, x + ours.normal(size=SIZE) * ours.random()

    _, walk = gs.while_loop(lambda count, x: count < 5, body, (0, gnp.zeros(SIZE)))
    assert_same(walk, sum(theirs.normal(size=SIZE) * theirs.random() for _ in range(5)))
    assert len(traces) < 5
    assert ours.random() == theirs.random()


def test_grad_passes_through_location_and_scale():
    ours, theirs = pair()
    slopes = gs.grad(lambda x: ours.normal(x, x[0], SIZE).sum())(gnp.ones(9))
    assert_same(slopes, 7 + np.eye(9)[0] * theirs.standard_normal(SIZE).sum())
    assert ours.random() == theirs.random()
    with pytest.raises(LookupError, match="gamma has no gradient"):
        gs.grad(lambda x: ours.gamma(x).sum())(gnp.ones(9))

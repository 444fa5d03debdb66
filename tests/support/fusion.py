"""Sessions at each `global_jit_level`, and random graphs of the ops that can be fused."""

import numpy as np

import graphspan as gs

OFF, ON_1, ON_2 = gs.OptimizerOptions.OFF, gs.OptimizerOptions.ON_1, gs.OptimizerOptions.ON_2
DEFAULT = gs.OptimizerOptions.DEFAULT


def config_at(level, **graph_options):
    optimizer = gs.OptimizerOptions(global_jit_level=level)
    return gs.ConfigProto(
        graph_options=gs.GraphOptions(optimizer_options=optimizer, **graph_options)
    )


def run_at(level, fetches, feeds=None):
    with gs.Session(config=config_at(level)) as session:
        session.run(gs.global_variables_initializer())
        return session.run(fetches, feeds)


def assert_same_bits(actual, expected, where=""):
    """For two lists of arrays. One NaN counts as any other."""
    for index, pair in enumerate(zip(actual, expected, strict=True)):
        one, other = (np.where(np.isnan(x), np.nan, x).view(f"u{x.itemsize}") for x in pair)
        np.testing.assert_array_equal(one, other, f"result {index} {where}", strict=True)


def awkward(shape, dtype, seed=0):
    """Numbers of many sizes. The first third also has NaN, infinities, zeros and denormals."""
    rng, limits = np.random.default_rng(seed), np.finfo(dtype)
    values = (rng.normal(size=shape) * 3.0 ** rng.integers(-5, 4, shape)).astype(dtype)
    edges = np.array([np.nan, np.inf, 0, 0, limits.smallest_subnormal, limits.tiny / 3, limits.max])
    count = values.size // 8
    places = rng.integers(values.size // 3 + 1, size=count)
    values.flat[places] = rng.choice(np.concatenate([edges, -edges]), count)
    return values


def layer_norm(x):
    centred = x - gs.reduce_mean(x, -1, keepdims=True)
    return centred / gs.sqrt(gs.reduce_mean(gs.square(centred), -1, keepdims=True) + 0.1)


def gelu(x):
    return x * (gs.erf(x / 2**0.5) + 1) * 0.5


# All are continuous and grow slowly, so that rounding errors stay small.
_UNARY = [
    *(gs.tanh, gs.sin, gs.cos, gs.negative, gs.abs, gs.sigmoid, gs.erf, gs.nn.relu, gs.nn.relu6),
    *(gs.nn.softmax, gs.nn.log_softmax, layer_norm, gelu),
    lambda x: gs.exp(-gs.square(x)),
    lambda x: gs.log(gs.abs(x) + 1),
    lambda x: gs.rsqrt(x * x + 1),
    lambda x: gs.reciprocal(gs.abs(x) + 1),
    lambda x: gs.reduce_max(x, -1, keepdims=True),
    lambda x: gs.reduce_sum(x, -1, keepdims=True) / 30,
]
_ONLY_TILED = [
    gs.nn.elu,
    lambda x: gs.where_v2(x > 0, x, x * 0.1),
    lambda x: gs.cast(gs.cast(x, gs.float64) * 2, x.dtype),
    lambda x: gs.reduce_min(x, -1, keepdims=True),
    lambda x: gs.reduce_mean(x, 0, keepdims=True),
    lambda x: gs.nn.softmax(x, x.shape.rank // 2),
]
_BINARY = [
    *(gs.add, gs.subtract, gs.maximum, gs.minimum),
    lambda x, y: gs.tanh(x) * y,
    lambda x, y: x / (gs.abs(y) + 1),
    lambda x, y: gs.tanh(gs.squared_difference(x, y)),
    lambda x, y: gs.add_n([x + y, y - x, x * 0.5 + y]),
]
_LAST = [gs.reduce_sum, gs.reduce_mean, gs.reduce_max, lambda x: gs.reduce_sum(x, -1)]


def random_fusable(seed, dtype):
    """Return fetches, and feeds that broadcast together and hold some NaN and infinities."""
    rng = np.random.default_rng(seed)
    full = [(1500,), (41, 37), (3, 25, 19), (2, 3, 7, 33), (5, 300)][seed % 5]
    values, feeds = [], {}
    for index in range(4):
        shape = [n if index < 2 or rng.random() < 0.5 else 1 for n in full]
        array = rng.normal(size=shape[rng.integers(len(shape)) * (index == 3) :]).astype(dtype)
        if index == 0 and seed % 3 == 0:
            array.flat[rng.integers(array.size, size=3)] = np.nan, np.inf, -np.inf
        values.append(gs.placeholder(dtype, array.shape if seed % 2 else [None] * array.ndim))
        feeds[values[-1]] = np.asfortranarray(array) if index == 1 and seed % 4 == 1 else array
    unary = _UNARY + _ONLY_TILED * (seed % 4 == 0)
    for _ in range(rng.integers(2, 12)):
        x, y = values[-1 if rng.random() < 0.7 else 0], values[rng.integers(len(values))]
        is_unary = rng.random() < 0.5
        build = rng.choice(unary if is_unary else _BINARY)
        values.append(build(x) if is_unary else build(x, y))
    return [values[-1], values[rng.integers(4, len(values))], rng.choice(_LAST)(values[-1])], feeds

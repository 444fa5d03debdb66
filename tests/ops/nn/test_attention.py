"""Attention's kernel against its decomposition, and both against the formula."""

import numpy as np
import pytest

import graphspan as gs
from graphspan.ops.nn import attention
from graphspan.ops.nn.attention import Attention


def formula(op, query, key, value, offset, mask=None):
    """One query at a time, in float64."""
    out = np.zeros((*query.shape[:3], value.shape[3]))
    keys, share = key.shape[2], query.shape[1] // key.shape[1]
    mask = np.broadcast_to(True if mask is None else mask, (*query.shape[:3], keys))
    for b, h, i in np.ndindex(query.shape[:3]):
        scores = np.float64(key[b, h // share]) @ query[b, h, i]
        scores *= op.scale or query.shape[3] ** -0.5
        scores = np.tanh(scores / op.softcap) * op.softcap if op.softcap else scores
        own, at = mask[b, h, i], i + np.broadcast_to(offset, len(query))[b]
        scores += np.where(own, 0, -np.inf) if own.dtype == bool else own
        for j in range(keys):
            early = op.before is not None and j < at - op.before
            if early or (op.after is not None and j > at + op.after):
                scores[j] = -np.inf
        if np.isfinite(scores).any():
            out[b, h, i] = np.exp(scores) / np.exp(scores).sum() @ value[b, h // share]
    return out


def random_case(rng):
    def pick(*options):
        return options[rng.integers(len(options))]

    batch, groups, share, depth = rng.integers(1, 4, 4)
    queries, keys, dtype = pick(0, 1, 5, 7, 9), pick(0, 1, 6, 8, 11), pick(*"efd")
    full = batch, groups * share, queries, keys
    shapes = (*full[:3], depth), (batch, groups, keys, depth), (batch, groups, keys, 2)
    arrays = [rng.normal(size=shape).astype(dtype) for shape in shapes]
    arrays.append(rng.integers(-2, 5, pick((), (batch,))))
    seen = rng.random([pick(1, length, length) for length in full][pick(0, 1, 2, 3) :]) < 0.7
    added = np.where(seen, rng.normal(size=seen.shape), -np.inf).astype(dtype)
    op = Attention(pick(None, 0.3), pick(0.0, 1.5), pick(None, 0, 2), pick(None, 0, 3))
    return op, arrays + pick([], [seen], [added])


@pytest.mark.parametrize("seed", range(60))
def test_the_kernel_and_the_decomposition_follow_the_formula(fresh_graph, monkeypatch, seed):
    monkeypatch.setattr(attention, "_TILE_SCORES", [20, 150, 5000][seed % 3])
    monkeypatch.setattr(attention, "_TILE_QUERIES", 4)
    op, arrays = random_case(np.random.default_rng(seed))
    inputs = [gs.placeholder(x.dtype, x.shape if seed % 2 else None) for x in arrays]
    with gs.Session() as session:
        fetches = [gs.apply_op(op, *inputs), op.decompose(*inputs)]
        results = session.run(fetches, dict(zip(inputs, arrays, strict=True)))
    expected, dtype = formula(op, *arrays).astype(arrays[0].dtype), arrays[0].dtype
    for result in results:
        np.testing.assert_allclose(result, expected, 0, 8 * np.finfo(dtype).eps, strict=True)


@pytest.mark.parametrize(
    ("changed", "shape", "message"),
    [
        (0, (2, 3, 5, 4), "3 query heads cannot share 2"),
        (0, (2, 5, 4), "query must have rank 4"),
        (1, (2, 2, 6, 3), "do not fit"),
        (2, (2, 2, 7, 4), "do not fit"),
        (3, (3,), "offset of shape"),
        (4, (5, 5), "mask of shape"),
    ],
)
def test_shapes_that_do_not_fit_are_refused_when_built_or_run(fresh_graph, changed, shape, message):
    shapes = [(2, 4, 5, 4), (2, 2, 6, 4), (2, 2, 6, 4), (), (5, 6)]
    shapes[changed] = shape
    arrays = [np.zeros(s, int if index == 3 else float) for index, s in enumerate(shapes)]
    with pytest.raises(ValueError, match=message):
        gs.apply_op(Attention(), *arrays)
    inputs = [gs.placeholder(x.dtype) for x in arrays]
    with gs.Session() as session, pytest.raises(gs.errors.InvalidArgumentError, match=message):
        session.run(gs.apply_op(Attention(), *inputs), dict(zip(inputs, arrays, strict=True)))

"""Subscripts read and write what NumPy's do. `test_random_programs.py` mixes them."""

import numpy as np
import pytest
from numpy import s_
from support.arrays import assert_same, check, normal, transfers_of

import graphspan.numpy as gnp

ROWS = np.array([True, False, True, True, False])
KEYS = [
    *[s_[2], s_[-1, 2, 0], s_[1:4, ::-2], s_[..., None, 1], s_[()], s_[4:1], s_[np.int8(1)]],
    *[s_[[3, 0, 3]], s_[:, [[0], [-1]], [1, 2]], s_[[0, 1], :, [2, 0]], s_[0, :, [1, 1]], s_[[]]],
    *[s_[:, [0], ..., [1]], s_[ROWS], s_[ROWS, 1:, 0], s_[ROWS, [0, 1, 3]], s_[True], s_[False, 1]],
    *[s_[:, normal(4, 3) > 0], s_[normal(5, 4, 3) > 0], s_[None, ROWS, None], s_[1, :, ROWS[:3]]],
]


def on_workers(key):
    if isinstance(key, tuple):
        return tuple(map(on_workers, key))
    return gnp.asarray(key) if isinstance(key, np.ndarray | list) and len(key) else key


@pytest.mark.parametrize("key", KEYS, ids=lambda key: " ".join(repr(key).split())[:40])
@pytest.mark.parametrize("convert", [lambda key: key, on_workers], ids=["numpy", "array"])
def test_a_subscript_reads_and_writes_numpys_elements(key, convert):
    def program(x, y):
        own = key if isinstance(x, np.ndarray) else convert(key)
        picked = x[own]
        y[own] = 7
        x[own] += 2 * y[own] + picked
        return picked

    check(program, normal(5, 4, 3), normal(5, 4, 3, dtype=np.float32))


@pytest.mark.parametrize(
    "key",
    [
        5,
        s_[0, -5],
        s_[0, 0, 0],
        s_[..., ...],
        1.5,
        "a",
        [0, 5],
        [0.5],
        ROWS[:4],
        s_[[0, 1], [0] * 3],
    ],
    ids=repr,
)
def test_a_bad_subscript_is_an_index_error_at_once(key):
    for x in normal(5, 4), gnp.asarray(normal(5, 4)):
        with pytest.raises(IndexError):
            x[key]
        with pytest.raises(IndexError):
            x[key] = 0


def test_a_write_by_a_bad_index_array_fails_at_once_and_changes_nothing():
    x = gnp.asarray(np.arange(5.0))
    with pytest.raises(IndexError, match="index 9 is out of bounds for axis 0 with size 5"):
        x[gnp.asarray([1, 8]) + 1] = 0
    assert_same(x, np.arange(5.0))


@pytest.mark.parametrize(
    ("error", "key", "value"),
    [
        (ValueError, s_[1:], np.ones(3)),
        (ValueError, ROWS, np.ones(2)),
        (ValueError, 0, np.ones(2)),
        (OverflowError, 0, 300),
        (ValueError, 0, float("nan")),
        (TypeError, 0, 1j),
    ],
)
def test_a_value_that_does_not_fit_is_refused(error, key, value):
    for x in np.ones(5, np.int8), gnp.ones(5, np.int8):
        with pytest.raises(error):
            x[key] = value


def test_views_of_components_and_bits_write_through():
    def program(z, x):
        z.real[1:] = z.imag[:-1]
        z[::2].imag = 3
        x.view(np.int64)[0] ^= 1 << 62
        x.shape = 2, 3
        x.T.flat[1:4] = [1, 2]
        return x.shape

    check(program, normal(5, dtype=np.complex64), normal(6))


def test_a_broadcast_view_follows_its_base_and_is_read_only():
    x = gnp.zeros(3)
    wide = np.broadcast_to(x, (2, 3))
    x += 1
    assert_same(wide, np.ones((2, 3)))
    with pytest.raises(ValueError, match="read-only"):
        wide[0] = 2


def test_a_numpy_operand_is_read_when_it_is_used():
    for length in 3, 100_000:
        operand = np.ones(length)
        result = gnp.zeros(length) + operand
        operand[:] = 5
        assert_same(result, np.ones(length))


def stencil(u):
    u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])


def masked(u):
    mask = u > 0
    u[mask] += u[mask] * 2
    u[u > 5] = 5
    return u[u[:, 0] > 0].sum(0), np.nonzero(mask)[1].max()


def rows(u):
    u[[3, 399, 200]] = u[[7, 8, 390]]
    u[17] = u[300]


@pytest.mark.parametrize("program", [stencil, masked, rows])
def test_only_halos_counts_and_picked_rows_move(program):
    assert max(transfers_of(program, normal(400, 50))) <= 3 * 50 * 8 + 100

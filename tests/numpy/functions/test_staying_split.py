"""What moves between the devices, and what has a gradient."""

import numpy as np
import pytest
from support.array_cases import cases
from support.arrays import normal, transfers_of

import graphspan as gs
import graphspan.numpy as gnp

ROWS, COLUMNS = 400, 300
WINDOWS = np.lib.stride_tricks.sliding_window_view


def function_of(text, module=gnp):
    return lambda a: eval(text, {"np": module, "windows": WINDOWS, "a": a})


@cases("""
np.roll(a, 1, 0) | np.roll(a, (-2, 5), (0, 1)) | np.roll(a, 7) | np.roll(a, np.asarray(2), 0)
np.pad(a, 2) | np.pad(a, 2, "edge") | np.pad(a, 1, "wrap") | np.pad(a, 2, "reflect")
np.pad(a, 2, "symmetric") | np.hstack([a, a]) | np.stack([a, a]) | np.vstack([a, a[:1]])
np.tile(a, (1, 20)) | np.repeat(a, 2, 0)
np.repeat(a, np.arange(400) % 2, 0) | np.delete(a, 5, 0)
np.delete(a, [5, 9], 1) | np.insert(a, 5, 0, 0) | np.tril(a) | np.diagonal(a).copy()
np.diag(a[:, 0]) | np.fill_diagonal(a, 0) | np.zeros_like(a) | np.take_along_axis(a, (a > 0) * 3, 1)
np.put_along_axis(a, (a > 0) * 3, a, 1) | np.take(a, [1, 5], 1) | np.where(a > 0, a, 0)
np.argwhere(a > 0) | np.extract(a > 0, a) | np.putmask(a, a > 0, -a) | np.choose(a > 0, [a, 1])
np.clip(a, 0, 1) | np.allclose(a, a) | np.i0(a) | np.unwrap(a, axis=0)
windows(a, (3, 3)).sum((2, 3)) | np.meshgrid(a[0], a[:, 0], indexing="xy")
""")
def test_only_a_few_rows_move(text):
    a = normal(ROWS, COLUMNS)
    assert max(transfers_of(function_of(text), a), default=0) <= 4 * a[0].nbytes


@cases("""
np.concatenate([a, a * 2], 1) | np.roll(a, 1, 0) | np.roll(a, np.asarray(2), 1) | np.tile(a, (2, 9))
np.pad(a, 1) | np.pad(a, 1, constant_values=a[0, 0]) | np.pad(a, 2, "reflect")
np.pad(a, 7, "wrap") | np.repeat(a, [1, 0, 3, 2], 0) | np.repeat(a, 2) | np.diagonal(a, 1)
np.diag(a[0], 1) | np.triu(a) | np.take_along_axis(a, np.asarray([[0, 0, 2, 1]]), 1)
np.take(a, [1, 1, 7]) | windows(a, 2, 0)
(c := a * 1, np.put_along_axis(c, np.asarray([[0, 0, 2]]), a * a, 1))[0] | np.delete(a, [0, 2], 0)
np.linspace(a[0], a[1, 0], 5) | np.full((2, 2), a[0, 0]) | np.full_like(a, a[1, 1])
np.insert(a, 1, a[0], 0) | np.clip(a, -1, a[0, 0]) | np.select([a > 0], [a * a], a) | np.sinc(a)
np.polyval(a[0], a) | np.nan_to_num(a)
np.polyval([a[0, 0], 2], a) | np.mgrid[a[0, 0] : 9 : 4j] | np.r_[a[0, 0] : 9 : 4j, a[0]]
np.arange(a[0, 0], 30, 4 + a[1, 1] / 9)
""")
def test_the_gradient_is_that_of_numpys_function(session, text):
    a, direction, step = normal(4, 3), normal(4, 3, seed=1), 1e-6
    weights = normal(*function_of(text, np)(a).shape, seed=2)
    ahead, behind = (function_of(text, np)(a + sign * step * direction) for sign in (1, -1))
    gradient = gs.grad(lambda x: (function_of(text)(x) * weights).sum())(session.put(a))
    slope = ((ahead - behind) * weights).sum() / (2 * step)
    assert float((gradient * direction).sum()) == pytest.approx(slope, rel=1e-5)


def test_rolling_again_and_again_keeps_the_parts_even(session):
    a = session.put(normal(40, 3))
    cuts = a._stored.place.cuts
    for _ in range(3):
        a = np.roll(a, -1, 0).block_until_ready()
    assert a._stored.place.cuts == cuts

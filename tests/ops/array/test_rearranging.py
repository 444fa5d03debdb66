"""`einsum`, padding, scans and sorting against NumPy."""

import numpy as np
import pytest
from support.op_checks import check, check_rejected, ints, sample, texts

import graphspan as gs
from graphspan.ops.array.padding import pad, pad_or_crop
from graphspan.ops.array.rearranging import roll
from graphspan.ops.math.sorting import argsort, extremes, sort

einsum = gs.linalg.einsum


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk", [(2, 3), (3, 4)]),
        ("bij, bkj -> bki", [(2, 3, 4), (2, 5, 4)]),
        ("...ij,...jk->...ik", [(5, 1, 2, 3), (4, 3, 2)]),
        ("i...j,j->...i", [(2, 3, 4, 5), (5,)]),
        ("ii", [(3, 3)]),
        ("iji->ji", [(3, 2, 3)]),
        ("Ba", [(2, 3)]),
        ("i,j", [(2,), (3,)]),
        ("ij,ij->i", [(2, 3), (2, 1)]),
        (",ij->", [(), (2, 3)]),
        ("ab,cd,bc,d->a", [(2, 3), (4, 5), (3, 4), (5,)]),
        ("ab,ab,ab->b", [(2, 3)] * 3),
        ("ij,jk", [(2, 0), (0, 4)]),
        ("ij,jk", [(0, 3), (3, 1)]),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_einsum(equation, shapes, dtype):
    arrays = [sample(*shape, dtype=dtype, seed=i, high=4) for i, shape in enumerate(shapes)]
    check(lambda *x: einsum(equation, *x), np.einsum(equation, *arrays), *arrays)


@pytest.mark.parametrize(
    "equation", ["ij,jk", "i.j", "ij->ii", "ij->k", "i->j->k", "ijk", "...i->i"]
)
def test_einsum_rejects_a_wrong_equation(equation):
    with gs.Graph().as_default(), pytest.raises(ValueError, match=equation[:2]):
        einsum(equation, sample(2, 2))


@pytest.mark.parametrize("mode", ["constant", "reflect", "symmetric", "edge", "wrap"])
def test_pad(mode):
    x, amounts = sample(3, 4, 2), [[2, 1], [0, 3], [1, 1]]
    check(lambda x: pad(x, amounts, mode), np.pad(x, amounts, mode), x)
    check(lambda x, p: pad(x, p, mode), np.pad(x, amounts, mode), x, ints(amounts), inferred=False)
    cropped = np.pad(x[1:, :-2], [[0, 7], [5, 0], [0, 0]], mode)
    check(lambda x: pad_or_crop(x, [[-1, 7], [5, -2], [0, 0]], mode, 0), cropped, x)


def test_pad_takes_any_dtype_and_value():
    check(lambda x: pad(x, [[1, 0]]), texts([b"", b"a"]), texts([b"a"]))
    check(lambda x: pad(x, [[1, 0]]), np.array([False, True]), np.array([True]))
    check(lambda x, v: pad(x, [[1, 1]], constant_values=v), ints([7, 1, 7]), ints([1]), ints(7))
    check(lambda x: pad(x, []), ints(3), ints(3))


def test_roll():
    x = sample(3, 4)
    check(lambda x: roll(x, [1, -6, 1], [0, -1, 0]), np.roll(x, (2, -6), (0, 1)), x)
    check(lambda x, shift: roll(x, shift, 1), np.roll(x, 5, 1), x, ints(5))


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int8])
def test_scans(dtype):
    x = np.array([[1, 2, 3], [4, 5, 6]], dtype)
    check(gs.math.cumsum, x.cumsum(0, dtype), x)
    check(gs.math.cumprod, x.cumprod(1, dtype), x, ints(-1))
    check(lambda x: gs.math.cumsum(x, 1, True, True), np.array([[5, 3, 0], [11, 6, 0]], dtype), x)
    check(lambda x: gs.math.cumprod(x, 1, True), np.array([[1, 1, 2], [1, 4, 20]], dtype), x)
    check(lambda x: gs.math.cumsum(x, 1, True), x[:, :0], x[:, :0])


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
@pytest.mark.parametrize("largest", [False, True])
def test_sorting_keeps_equal_elements_in_order(dtype, largest):
    x = sample(40, 3, low=0, high=9).round().astype(dtype)
    order = np.argsort(-x.astype(int) if largest else x, 0, kind="stable").astype(np.int32)
    values, direction = np.take_along_axis(x, order, 0), "DESCENDING" if largest else "ASCENDING"
    check(lambda x: [sort(x, 0, direction), argsort(x, -2, direction)], [values, order], x)
    for k in (0, 1, 5, 40):
        check(lambda x, k=k: extremes(x, k, 0, largest, gs.int32), [values[:k], order[:k]], x)


def test_top_k_counts_nan_as_largest():
    x = np.float32([1, np.nan, 3] + [0] * 20)
    check(gs.nn.top_k, [x[1:3], ints([1, 2])], x, ints(2), inferred=False)


@pytest.mark.parametrize(
    ("build", "match"),
    [
        (lambda x: einsum("ij,ij", x, gs.transpose(x)), "disagree on the length of 'i'"),
        (lambda x: einsum("ii", x), "disagree"),
        (lambda x: pad(x, [[1, 1]]), "one for each axis"),
        (lambda x: pad(x, [[2, 0], [0, 0]], "REFLECT"), "cannot pad an axis of length 2"),
        (lambda x: roll(x, 1, 2), "out of range"),
        (lambda x: gs.math.cumsum(x, 2), "out of range"),
        (lambda x: sort(x, 2), "out of range"),
        (lambda x: gs.nn.top_k(x, 4), "cannot take 4"),
    ],
)
def test_wrong_shapes_are_rejected(build, match):
    check_rejected(build, sample(2, 3), match=match)

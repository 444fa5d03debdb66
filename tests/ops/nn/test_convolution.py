"""Convolution and pooling against their definitions, over random geometries."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.memory import traced_memory
from support.op_checks import check, check_rejected, evaluate, sample

import graphspan as gs
from graphspan.native import windows
from graphspan.ops.nn.windows import patches
from graphspan.ops.nn.windows.convolution import convolve, convolve_transposed
from graphspan.ops.nn.windows.pooling import pool_average, pool_max, pool_max_indices


def draw(rng):
    rank = rng.integers(1, 4)
    window, strides, dilations = (rng.integers(1, high, rank).tolist() for high in (4, 4, 3))
    lengths = [(k - 1) * d + rng.integers(1, 5) for k, d in zip(window, dilations, strict=True)]
    return lengths, window, strides, dilations, [rng.integers(0, k, 2).tolist() for k in window]


def windows_of(x, window, strides, dilations, pads, fill=0.0):
    """`[batch, channels, *steps, window elements]` of a channels-first array."""
    x = np.pad(x, [(0, 0), (0, 0), *pads], constant_values=fill)
    spans = [(k - 1) * d + 1 for k, d in zip(window, dilations, strict=True)]
    view = np.lib.stride_tricks.sliding_window_view(x, spans, range(2, x.ndim))
    view = view[(..., *(slice(None, None, step) for step in (*strides, *dilations)))]
    return view.reshape(*view.shape[: x.ndim], -1)


def by_definition(x, w, groups, *geometry):
    columns = windows_of(x, w.shape[2:], *geometry)
    columns = columns.reshape(len(x), groups, -1, *columns.shape[2:])
    y = np.einsum(
        "ngc...k,gock->ngo...", columns, w.reshape(groups, len(w) // groups, w.shape[1], -1)
    )
    return y.reshape(len(x), len(w), *y.shape[3:])


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("seed", range(40))
def test_convolution_and_its_gradients_match_the_definition(seed, last, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(patches, "_CPU_BLOCK", 1)
    monkeypatch.setattr(patches, "_MIN_PIXELS", int(rng.choice([1, 5, 20, 10**6])))
    lengths, window, *geometry = draw(rng)
    window = [1] * len(window) if seed % 5 == 0 else window
    groups, depth, count = (int(rng.choice(n)) for n in ([1, 1, 3], [1, 2, 8], [1, 4]))
    x = rng.normal(size=(rng.integers(1, 4), groups * depth, *lengths))
    w = rng.normal(size=(groups * count, depth, *window))
    y = by_definition(x, w, groups, *geometry)
    dy, other_x, other_w = (rng.normal(size=a.shape) for a in (y, x, w))
    images = (lambda a: np.moveaxis(a, 1, -1).copy()) if last else np.asarray
    filters = (lambda a: np.moveaxis(a, (0, 1), (-1, -2)).copy()) if last else np.asarray

    def build(x, w, dy):
        y = convolve(x, w, *geometry, groups, last)
        back = convolve_transposed(dy, w, gs.shape(x), *geometry, groups, last)
        return y, back, *gs.gradients(y, [x, w], dy)

    actual, back, dx, dw = evaluate(build, images(x), filters(w), images(dy))
    assert_allclose(actual, images(y), atol=1e-11, strict=True)
    assert_allclose(back, dx, strict=True)
    # A linear map's gradient is its adjoint.
    assert_allclose(
        np.vdot(dx, images(other_x)), np.vdot(dy, by_definition(other_x, w, groups, *geometry))
    )
    assert_allclose(
        np.vdot(dw, filters(other_w)), np.vdot(dy, by_definition(x, other_w, groups, *geometry))
    )


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("seed", range(24))
def test_the_native_copies_of_patches_give_numpys_bits(seed, last, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(patches, "_CPU_BLOCK", 1)
    monkeypatch.setattr(patches, "_MIN_PIXELS", int(rng.choice([20, 10**6])))
    lengths, window, strides, dilations, pads = draw(rng)
    if seed % 2:  # Rows of 2, 4, 8 and 16 steps, which are copied in runs.
        window[-1], strides[-1], dilations[-1], pads[-1] = 3, 1, 1, [1, 1]
        lengths[-1] = 2 << seed // 2 % 4
    groups = 1 + seed % 3
    x = rng.normal(size=(3, 2 * groups, *lengths)).astype(np.float32)
    w = rng.normal(size=(3 * groups, 2, *window)).astype(np.float32)
    if last:
        x, w = np.moveaxis(x, 1, -1).copy(), np.moveaxis(w, (0, 1), (-1, -2)).copy()

    def build(x, w):
        y = convolve(x, w, strides, dilations, pads, groups, last)
        return y, *gs.gradients(y, [x, w], y)

    monkeypatch.setattr(windows, "_MIN_SIZE", 1 << 60)
    expected = evaluate(build, x, w)
    monkeypatch.setattr(windows, "_MIN_SIZE", 1)
    for actual, wanted in zip(evaluate(build, x, w), expected, strict=True):
        assert_array_equal(actual, wanted, strict=True)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("seed", range(25))
def test_pooling_matches_the_definition(seed, last):
    rng = np.random.default_rng(seed)
    lengths, window, strides, dilations, pads = draw(rng)
    ceil_mode, x = bool(seed % 2), rng.normal(size=(2, 3, *lengths))
    overhang = []
    for n, k, s, d, (before, after) in zip(lengths, window, strides, dilations, pads, strict=True):
        room = before + n + after - (k - 1) * d - 1
        starts_inside = room + -room % s < before + n
        overhang.append((0, -room % s if ceil_mode and starts_inside else 0))

    def windows(fill):
        padded = np.pad(x, [(0, 0), (0, 0), *pads], constant_values=fill)
        return np.ma.masked_invalid(
            windows_of(padded, window, strides, dilations, overhang, np.nan)
        )

    images = (lambda a: np.moveaxis(a, 1, -1)) if last else np.asarray
    arguments = window, strides, dilations, pads, ceil_mode

    def build(x):
        largest = pool_max(x, *arguments, last)
        means = [pool_average(x, *arguments, count, last) for count in (False, True)]
        return largest, *means, pool_max_indices(largest)

    *results, indices = evaluate(build, images(x))
    expected = [windows(np.nan).max(-1).filled(-np.inf)]
    expected += [windows(fill).mean(-1).filled(0) for fill in (np.nan, 0)]
    for actual, wanted in zip(results, expected, strict=True):
        assert_allclose(actual, images(wanted), atol=1e-12, strict=True)
    found = np.isfinite(results[0])
    assert_allclose(images(x).ravel()[indices][found], results[0][found])


def test_ceil_mode_drops_a_window_that_would_start_in_the_padding():
    x = np.arange(4, dtype=np.int8).reshape(1, 1, 4) - 9
    check(lambda x: pool_max(x, [2], [2], None, [(0, 1)], True), x[..., 1::2], x)
    check(lambda x: pool_max(x, [3], [2], None, "VALID", True), x[..., 2:], x)
    check(lambda x: pool_max(x, [2], [1], None, "SAME_LOWER"), x, x)
    check(lambda x: pool_max(x, [2], [1], None, "SAME"), x[..., [1, 2, 3, 3]], x)


def test_an_empty_batch_gives_empty_results_and_zero_gradients():
    def build(x, w):
        y = gs.nn.avg_pool(
            gs.nn.max_pool(gs.nn.conv2d(x, w, 1, "SAME"), 2, 2, "SAME"), 2, 1, "VALID"
        )
        return y, *gs.gradients(y, [x, w])

    x, w = np.zeros((0, 4, 4, 2)), sample(3, 3, 2, 5)
    check(build, [np.zeros((0, 1, 1, 5)), x, w * 0], x, w)


def test_scratch_memory_stays_far_below_that_of_all_patches():
    x, w = np.ones((4, 8, 128, 128), np.float32), np.ones((8, 8, 7, 7), np.float32)
    with gs.Graph().as_default():
        op = convolve(gs.placeholder(gs.float32), w, [1, 1], padding="SAME").op._op
    with traced_memory() as traced:
        op.kernel(np, x, w)
    assert traced.peak < 49 * x.nbytes / 10


@pytest.mark.parametrize(
    ("build", "shapes", "match"),
    [
        (lambda x, w: gs.nn.conv2d(x, w, 1, "SAME"), [(1, 4, 4, 3), (2, 2, 2, 4)], "3 channels"),
        (lambda x, w: gs.nn.conv2d(x, w, 1, "SAME"), [(1, 4, 4, 4), (2, 2, 2, 3)], "2 groups"),
        (lambda x, w: gs.nn.conv2d(x, w, 1, "VALID"), [(1, 2, 4, 1), (3, 3, 1, 1)], "does not fit"),
        (lambda x, w: gs.nn.conv2d(x, w, 1, "SAME"), [(4, 4, 1), (3, 3, 1, 1)], "rank 4"),
        (lambda x: gs.nn.max_pool(x, 5, 1, "VALID"), [(1, 4, 4, 1)], "does not fit"),
        (lambda x: gs.nn.avg_pool(x, 2, 1, "VALID"), [(4, 4)], "rank 4"),
        (
            lambda y, w: gs.nn.conv2d_transpose(y, w, [1, 9, 9, 1], 2),
            [(1, 4, 4, 1), (3, 3, 1, 1)],
            "not the transpose",
        ),
    ],
)
def test_wrong_shapes_are_rejected(build, shapes, match):
    check_rejected(build, *(sample(*shape) for shape in shapes), match=match)


@pytest.mark.parametrize(
    ("options", "match"),
    [
        ({"strides": [2, 1, 1, 1]}, "batch and the channels"),
        ({"strides": [1, 1, 1]}, "length 1, 2 or 4"),
        ({"strides": 0}, "positive"),
        ({"padding": "same"}, "'SAME', 'VALID'"),
        ({"padding": [[0, 0], [-1, 0], [0, 0], [0, 0]]}, "negative"),
        ({"data_format": "HWCN"}, "'NHWC' or 'NCHW'"),
    ],
)
def test_wrong_options_are_rejected(options, match):
    with gs.Graph().as_default(), pytest.raises(ValueError, match=match):
        gs.nn.conv2d(sample(1, 4, 4, 1), sample(2, 2, 1, 1), **{"padding": "SAME", **options})

import numpy as np
import pytest
from support.arrays import assert_same, check, normal, transfers_of

import graphspan as gs

KNOTS, HEIGHTS = np.array([-4, -1, 0, 0, 2, 5.0]), np.array([3, 1, 4, -1, 5, 9.0])

CASES = {
    "bincount": lambda x, w: [
        np.bincount(abs(x).astype(np.uint8), minlength=30),
        np.bincount(abs(x).astype(int), w),
        np.bincount(x[:0].astype(int), minlength=2),
    ],
    "histogram": lambda x, w: [np.histogram(x), np.histogram(x, 5, (-2, 3), density=True)],
    "histogram by edges": lambda x, w: [
        np.histogram(np.where(w > 3, np.nan, x), KNOTS, weights=own) for own in (None, w)
    ],
    "histogram's weights": lambda x, w: [
        np.histogram(x, 4, weights=own) for own in (w.astype(np.int16), w * (1 + 2j))
    ],
    "histogram of few": lambda x, w: [np.histogram(x[:0], 2), np.histogram_bin_edges(x[:1], 3)],
    "histogram2d": lambda x, w: [
        np.histogram2d(x, w, (3, 4)),
        np.histogram2d(x, w, [-4, 0, 1, 3], density=True, weights=w * w),
    ],
    "histogramdd": lambda x, w: [
        np.histogramdd(x.reshape(10, 3), 2, [(-3, 3), None, (0, 5)]),
        np.histogramdd(x, [KNOTS]),
    ],
    "diff": lambda x, w: [
        np.diff(x, 2),
        np.diff(x > 0),
        np.diff(x.reshape(6, 5), 1, 0, 0, w[None, :5]),
    ],
    "ediff1d": lambda x, w: [np.ediff1d(x.reshape(6, 5)), np.ediff1d(x, 1, w[:2])],
    "gradient": lambda x, w: [
        np.gradient(x.astype(int)),
        np.gradient(x[:2], 0.5),
        np.gradient(x.reshape(6, 5).astype(np.float32), 0.5, 2, edge_order=2),
    ],
    "gradient by coordinates": lambda x, w: [
        np.gradient(x.reshape(6, 5), abs(w[:6]).cumsum(), np.arange(5) ** 2, edge_order=order)
        for order in (1, 2)
    ],
    "gradient at a NaN": lambda x, w: np.gradient(np.where(w > 3, np.nan, x), np.arange(30)),
    "polyfit": lambda x, w: [
        np.polyfit(x.astype(np.float32), w, 2),
        np.polyfit(x[:10], w.reshape(10, 3), 1, w=w[:10]),
    ],
    "trapezoid": lambda x, w: [
        np.trapezoid(x, dx=0.1),
        np.trapezoid(x.reshape(6, 5), w[:6], axis=0),
        np.trapezoid(x.reshape(6, 5), w.reshape(6, 5)),
    ],
    "interp": lambda x, w: [
        np.interp(x, KNOTS, HEIGHTS),
        np.interp(np.where(w > 3, np.nan, x), KNOTS, HEIGHTS * 1j, -7, 7),
        np.interp(x, w, w * w, period=3),
        np.interp(x, [0], [2], left=1),
        np.interp(0.3, np.sort(w), x + 1j * w),
    ],
    "interp to infinity": lambda x, w: np.interp(x, KNOTS, [np.inf, 1, 2, np.inf, np.inf, 0]),
    "an infinite kernel": lambda x, w: np.convolve(abs(x) + 1, [np.inf, 1, 2]),
    "dtypes of kernels": lambda x, w: [
        np.convolve(x > 0, [True, True]),
        np.convolve(x.astype(np.int8), 3),
        np.correlate(x + 1j, w * 1j),
    ],
}


@pytest.mark.parametrize("name", CASES)
def test_functions_of_samples(name):
    check(CASES[name], np.round(normal(30)), normal(30, seed=1))


@pytest.mark.parametrize("dtype", [np.int32, np.float32, np.float64])
def test_samples_on_the_edges_are_counted_as_numpy_counts_them(dtype):
    x = (np.arange(700) * (1 if dtype is np.int32 else 0.01)).astype(dtype)
    check(lambda x: [np.histogram(x, 233), np.histogram(x, 60, (0.1, 6.1))], x)


@pytest.mark.parametrize("lengths", [(12, 3), (12, 4), (4, 12), (3, 12), (6, 6), (2, 1), (9, 7)])
def test_every_mode_of_convolution(lengths):
    def slid(a, v):
        return [
            f(a, v, mode) for f in (np.convolve, np.correlate) for mode in ("full", "same", "valid")
        ]

    check(slid, normal(lengths[0], dtype=complex), normal(lengths[1], dtype=complex, seed=1))


def test_interp_has_gradients_for_the_points_and_the_heights(session):
    slopes = gs.grad(lambda x, f: np.interp(x, KNOTS, f).sum(), (0, 1))
    found = slopes(session.put(np.array([-9, -0.5, 1])), session.put(HEIGHTS))
    assert_same(found, (np.array([0, 3.0, 3]), np.array([1, 0.5, 0.5, 0.5, 0.5, 0])))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: [np.histogram(x), np.histogram(x, weights=x), np.histogram2d(x, x * x, 4)],
        lambda x: np.bincount(abs(x).astype(int), x),
        lambda x: [np.diff(x, prepend=0), np.gradient(x), np.gradient(x, x), np.trapezoid(x, x)],
        lambda x: np.interp(x, KNOTS, HEIGHTS),
        lambda x: [np.convolve(x, HEIGHTS), np.correlate(x, HEIGHTS), np.correlate(x, x[3:])],
        gs.grad(lambda x: (np.convolve(x, x[:5], "same") ** 2).sum()),
    ],
)
def test_only_counts_and_halos_travel(function):
    assert max(transfers_of(function, normal(8000)), default=0) < 1000


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (TypeError, lambda x: np.bincount(x)),
        (ValueError, lambda x: np.bincount(x.astype(int) - 99)),
        (ValueError, lambda x: np.histogram(x * np.inf)),
        (ValueError, lambda x: np.histogram(x, [1, 0])),
        (ValueError, lambda x: np.diff(x, -1)),
        (ValueError, lambda x: np.gradient(x[:2], edge_order=2)),
        (TypeError, lambda x: np.gradient(x, 1, 2)),
        (ValueError, lambda x: np.interp(0, x, x[1:])),
        (ValueError, lambda x: np.convolve(x, [])),
    ],
)
def test_errors_are_numpys(session, error, call):
    for x in (normal(4), session.put(normal(4))):
        with pytest.raises(error):
            call(x)

import numpy as np
import pytest
from support.arrays import DEVICES, assert_same, check, mesh_of, normal, transfers_of

import graphspan as gs
import graphspan.numpy as gnp
from graphspan.numpy.statistics import quantiles, sorting


def tied(*shape, dtype=np.float64):
    x = np.round(normal(*shape, dtype=np.result_type(dtype, float))).astype(dtype)
    if x.dtype.kind in "fc":
        x.flat[3::11], x.flat[5::13] = np.nan, -np.inf
    return x


def both(axis):
    return lambda x: [np.sort(x, axis), np.argsort(x, axis, stable=True)]


@pytest.mark.parametrize("dtype", [bool, np.int8, np.int64, np.float16, np.float32, np.complex128])
def test_every_dtype_sorts_stably(dtype):
    check(both(0), tied(1000, dtype=dtype))


@pytest.mark.parametrize(
    "shape", [(0,), (1,), (2,), (4, 1), (50, 3), (3, 50), (0, 3), (40, 2, 3), (300, 130)]
)
def test_any_axis_of_any_shape_sorts(shape):
    check(lambda x: [both(0)(x), np.sort(x), np.sort(x, None)], tied(*shape))


@pytest.mark.parametrize("devices", [2, DEVICES])
@pytest.mark.parametrize("span", [slice(None), slice(700), slice(740, 2300), slice(None, None, -1)])
def test_parts_may_be_uneven_empty_or_far_from_their_place(session, devices, span):
    ramp = np.arange(3000.0)
    x = np.stack([ramp, -ramp, ramp * 0, ramp % 750, normal(3000)], 1)
    split = session.put(x, mesh_of(rows=devices).split("rows"))
    assert_same(both(0)(split[span]), both(0)(x[span]))


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float64])
def test_descending_keeps_ties_in_order_and_nan_last(session, dtype):
    x = abs(normal(30)).round().astype(dtype) if dtype is np.uint8 else tied(30, dtype=dtype)
    order, split = np.argsort(-x.astype(float), stable=True), session.put(x)
    assert_same(
        [gnp.argsort(split, descending=True), gnp.sort(split, descending=True)], [order, x[order]]
    )


def test_a_stable_sort_keeps_the_order_of_signed_zeros():
    check(lambda x: np.signbit(np.sort(x, kind="stable")), normal(200) * 0)


def test_a_partition_is_sorted(session):
    x = normal(20)
    split = session.put(x)
    assert_same([np.partition(split, [3, -1]), split.argpartition(4)], both(0)(x))


@pytest.mark.parametrize("shape", [(40000,), (20000, 2), (400, 200)])
@pytest.mark.parametrize("name", ["sort", "median", "nanmedian"])
def test_no_device_gets_the_whole(shape, name):
    x = normal(*shape)
    sizes = transfers_of(lambda x: getattr(np, name)(x, 0), x)
    assert max(sizes) < x.nbytes / DEVICES / 2
    assert sum(sizes) < x.nbytes


def test_sorting_is_traced_once_and_has_a_gradient(session):
    traces, weights = [], np.arange(40.0)

    @gs.jit
    @gs.grad
    def slope(x, q):
        traces.append(q)
        return (np.sort(x) * weights).sum() + np.quantile(x, q, method="lower") + np.median(x)

    for seed, q in enumerate([0.25, 0.9]):
        x = normal(40, seed=seed)
        ranks = x.argsort().argsort()
        expected = ranks + (ranks == int(39 * q)) + np.isin(ranks, [19, 20]) / 2
        assert_same(slope(session.put(x), q), expected)
    assert len(traces) == 1


def test_a_traced_quantile_is_checked_when_it_runs(session):
    with pytest.raises(ValueError, match="range"):
        float(gs.jit(lambda x, q: np.percentile(x, q))(session.put(normal(5)), 101.0))


@pytest.mark.parametrize("method", [*quantiles._PICKING, *quantiles._INTERPOLATING])
def test_every_method_of_quantile(method):
    x, q = normal(10, 3), [0, 0.05, 0.1, 0.15, 0.25, 0.3, 0.5, 0.77, 1]
    x[::3, 1] = x[:, 2] = np.nan
    check(
        lambda x: [f(x, q, 0, method=method) for f in (np.quantile, np.nanquantile)], x, layouts=1
    )


@pytest.mark.parametrize("dtype", [np.int16, np.float32])
def test_quantiles_have_numpys_dtypes_and_shapes(dtype):
    def found(x):
        return [
            [np.median(x), np.median(x, (2, 0), keepdims=True), np.nanmedian(x, 1)],
            [np.percentile(x, 30), np.quantile(x, 1, -1), np.nanpercentile(x, [[10], [60]], 0)],
        ]

    check(found, normal(5, 2, 3, dtype=dtype), layouts=1)


def test_medians_of_nan_and_infinity():
    check(lambda x: [f(x, axis) for f in (np.median, np.nanmedian) for axis in (0, 1)], tied(6, 5))


CASES = {
    "in place": lambda a, b: a.sort(),
    "lexsort": lambda a, b: np.lexsort((a, a % 2, a > 0)),
    "sort_complex": lambda a, b: np.sort_complex(b),
    "searchsorted": lambda a, b: [
        np.searchsorted(np.sort(a), b.reshape(3, 5), "right"),
        a.searchsorted(1, sorter=a.argsort()),
    ],
    "digitize": lambda a, b: [np.digitize(a, [-2, 0, 3]), np.digitize(a, [3, 0, -2], right=True)],
    "unique": lambda a, b: [np.unique(a), np.unique(a.reshape(8, 5), True, True, True)],
    "unique of few": lambda a, b: [np.unique(x, True, True, True) for x in (a[:0], a[0, ...])],
    "unique_all": lambda a, b: [*np.unique_all(a), *np.unique_counts(b), *np.unique_inverse(b)],
    "isin": lambda a, b: [np.isin(a, b), np.isin(b, [1, 2], invert=True), np.isin(a, [])],
    "sets": lambda a, b: [f(a, b) for f in (np.union1d, np.intersect1d, np.setxor1d, np.setdiff1d)],
    "places in both": lambda a, b: np.intersect1d(a, b, return_indices=True),
}


@pytest.mark.parametrize("name", CASES)
def test_searches_and_sets(name):
    check(CASES[name], tied(40), tied(15))


def test_two_large_arrays_are_searched_by_sorting_them_together(monkeypatch):
    monkeypatch.setattr(sorting, "_MAX_COPIED_BYTES", 0)
    check(
        lambda a, b: [a.searchsorted(b), a.searchsorted(b, "right")], np.sort(tied(40)), tied(5, 3)
    )


def test_isin_does_not_round_large_integers():
    check(np.isin, np.array([2**62 + 1, 2**62, -1]), np.array([2**62, 2**64 - 1], np.uint64))


def test_split_queries_stay_where_they_are():
    def search(x):
        return np.searchsorted(np.arange(9.0), x), np.isin(x, [1, 2]), np.digitize(x, [0, 1])

    assert max(transfers_of(search, normal(4000)), default=0) < 1000


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (np.exceptions.AxisError, lambda x: np.sort(x, 1)),
        (ValueError, lambda x: np.sort(x, kind="bubble")),
        (ValueError, lambda x: np.partition(x, 4)),
        (TypeError, lambda x: np.partition(x, 1.5)),
        (ValueError, lambda x: np.searchsorted(x, 0, "middle")),
        (ValueError, lambda x: np.digitize(x, [0, 2, 1])),
        (ValueError, lambda x: np.percentile(x, 101)),
        (ValueError, lambda x: np.quantile(x, 0.5, method="guess")),
        (TypeError, lambda x: np.quantile(x * 1j, 0.5)),
    ],
)
def test_errors_are_numpys(session, error, call):
    for x in (normal(4), session.put(normal(4))):
        with pytest.raises(error):
            call(x)

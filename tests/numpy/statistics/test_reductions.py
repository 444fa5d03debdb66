import numpy as np
import pytest
from support.arrays import check, normal, transfers_of

import graphspan as gs

DTYPES = [bool, np.int8, np.uint16, np.float16, np.float32, np.complex128]
REDUCTIONS = [
    "sum",
    "prod",
    "max",
    "min",
    "any",
    "all",
    "mean",
    "var",
    "std",
    "argmax",
    "argmin",
    "count_nonzero",
]
SKIPPING = [
    "nansum",
    "nanprod",
    "nanmax",
    "nanmin",
    "nanmean",
    "nanvar",
    "nanstd",
    "nancumsum",
    "nancumprod",
]


def holed(*shape, dtype=np.float64):
    """With a few NaNs, and a column of nothing else."""
    x = normal(*shape, dtype=dtype)
    x.flat[::4] = x[:, 1] = np.nan
    return x


def each(names, **options):
    return lambda x: [getattr(np, name)(x, **options) for name in names]


@pytest.mark.parametrize("dtype", DTYPES)
def test_reductions_have_numpys_dtypes(dtype):
    check(each([*REDUCTIONS, "cumsum", "cumprod"], axis=0), normal(5, 2, dtype=dtype), layouts=1)


@pytest.mark.parametrize("axis", [None, 0, -1])
@pytest.mark.parametrize("keepdims", [False, True])
def test_reductions_keep_nan_and_ties(axis, keepdims):
    x = np.round(normal(7, 3) / 4)
    x[[2, 5], 1] = np.nan
    check(each([*REDUCTIONS, "ptp"], axis=axis, keepdims=keepdims), x)


@pytest.mark.parametrize("shape", [(), (1,), (2, 1)])
def test_reductions_of_fewer_elements_than_devices(shape):
    check(each([*REDUCTIONS, "cumsum", "median"]), normal(*shape))


@pytest.mark.filterwarnings("ignore:Mean of empty", "ignore:Degrees of freedom")
def test_reductions_of_no_elements():
    check(
        each(["sum", "prod", "any", "all", "mean", "var", "cumsum", "nansum", "nanmean"], axis=0),
        normal(0, 3),
    )
    check(each(["max", "argmax", "nanmin", "nanargmin"], axis=1), normal(0, 3))


def test_complex_extremes_go_by_real_parts_first():
    x = np.array([[1 + 2j, 1j], [3 - 1j, complex(0, np.nan)], [3, np.nan], [1 + 1j, -5]])
    check(each(["argmax", "argmin"], axis=0), x)


@pytest.mark.parametrize("dtype", [np.int16, np.float32, np.complex64])
def test_the_nan_family(dtype):
    x = normal(6, 3, dtype=dtype) if dtype is np.int16 else holed(6, 3, dtype=dtype)
    names = [name for name in SKIPPING if dtype is not np.complex64 or name[3:] not in "maxmin"]
    check(each(names, axis=0), x, layouts=1)
    check(each([*names, "nanargmax", "nanargmin"]), x, layouts=1)


CASES = {
    "masks": lambda x: [
        f(x, 0, where=x > -1) for f in (np.sum, np.mean, np.var, np.any, np.all, np.nanstd)
    ],
    "initial": lambda x: [f(x, 1, initial=2, where=x < 3) for f in (np.max, np.nanmin, np.prod)],
    "freedom": lambda x: [x.var(ddof=1), np.std(x, 0, correction=1.5), np.nanvar(x, 1, ddof=3)],
    "given mean": lambda x: np.var(x, 0, mean=x.mean(0, keepdims=True) + 1),
    "dtype": lambda x: [f(x, dtype=np.float32) for f in (np.sum, np.mean, np.std, np.cumsum)],
    "out": lambda x: [x.mean(0, out=x[0]), np.cumsum(x[1], out=x[2]), np.std(x, 1, None, x[:, 0])],
    "cumulative": lambda x: [
        np.cumulative_sum(x, axis=0, include_initial=True),
        np.cumulative_prod(x[0], include_initial=True),
    ],
    "average": lambda x: [
        np.average(x, 0, returned=True),
        np.average(x, 1, [1, 2, 3], True, keepdims=True),
        np.average(x, (1, 0), x.T**2),
    ],
    "cov": lambda x: [np.cov(x), np.cov(x[:, 0]), np.cov(x, x[:, 0] ** 2, False, bias=True)],
    "weighted cov": lambda x: [
        np.cov(x.T, fweights=np.arange(7)),
        np.cov(x.T, ddof=2, fweights=np.arange(7), aweights=abs(x[:, 0])),
    ],
    "corrcoef": lambda x: [np.corrcoef(x.T), np.corrcoef(x[:, 0] + 1j * x[:, 2], x[:, 1])],
}


@pytest.mark.parametrize("name", CASES)
def test_options(name):
    check(CASES[name], normal(7, 3), layouts=2)


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (np.exceptions.AxisError, lambda x: x.mean(2)),
        (np.exceptions.AxisError, lambda x: x.argmax(-3)),
        (ValueError, lambda x: x[:0].max()),
        (ValueError, lambda x: x[:0].argmin(0)),
        (ValueError, lambda x: np.var(x, ddof=1, correction=1)),
        (ValueError, lambda x: np.cumulative_sum(x)),
        (ValueError, lambda x: np.nanargmax(x, 0)),
        (TypeError, lambda x: np.nanmean(x, dtype=int)),
        (TypeError, lambda x: np.average(x, weights=[1, 2, 3])),
        (ZeroDivisionError, lambda x: np.average(x, 1, [1, -1, 0])),
        (ValueError, lambda x: np.cov(x, aweights=[1, -1, 1])),
    ],
)
def test_errors_are_numpys(session, error, call):
    for x in (holed(4, 3), session.put(holed(4, 3))):
        with pytest.raises(error):
            call(x)


def test_skipped_nans_stay_out_of_the_gradient(session):
    x = np.array([1.0, np.nan, 2.0, 6.0])
    slope = gs.grad(lambda x: np.nanvar(x) + np.nanmax(x) + np.nansum(x))(session.put(x))
    np.testing.assert_allclose(np.asarray(slope), [1 - 4 / 3, 0, 1 - 2 / 3, 4])


def test_a_traced_slice_of_nans_is_refused_when_it_runs(session):
    find = gs.jit(lambda x: np.nanargmax(x))
    assert int(find(session.put(np.array([np.nan, 1, 0])))) == 1
    with pytest.raises(ValueError, match="All-NaN"):
        int(find(session.put(np.full(3, np.nan))))


def test_only_small_results_travel():
    def summary(x):
        return [*each([*REDUCTIONS, *SKIPPING], axis=0)(x), x.argmax(), np.cov(x, rowvar=False)]

    assert max(transfers_of(summary, normal(4000, 3))) < 1000

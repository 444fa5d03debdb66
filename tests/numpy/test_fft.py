"""Fourier transforms are NumPy's, and never need the whole array on one device."""

import numpy as np
import pytest
from numpy import fft
from support.arrays import assert_same, check, normal, transfers_of

import graphspan as gs
import graphspan.numpy as gnp


@pytest.mark.parametrize("dtype", "dfeFb")
def test_transforms_along_one_axis_are_numpys(dtype):
    def transforms(a):
        return (
            [fft.fft(a, axis=0), fft.ifft(a, 7, norm="ortho"), fft.rfft(a.real, 4, 0, "forward")],
            [fft.irfft(a), fft.irfft(a, 5, 0), fft.hfft(a, 3), fft.ihfft(a.real, norm="forward")],
        )

    check(transforms, normal(6, 5, dtype=dtype), layouts=2, rtol=1e-2 if dtype == "e" else 1e-5)


def test_transforms_along_many_axes_are_numpys():
    def transforms(a):
        return (
            [fft.fftn(a), fft.ifft2(a, (3, 8)), fft.rfftn(a, (-1, 3), (2, 0), "ortho")],
            [fft.irfftn(a), fft.irfft2(a, (4, 7), (1, 0)), fft.rfft2(a), fft.fft2(a[:0])],
            [fft.fftshift(a), fft.ifftshift(a, 1), fft.ifftshift(a, (0, -1))],
        )

    check(transforms, normal(5, 3, 4))


@pytest.mark.parametrize(
    ("shape", "norm"),
    [((17 * 19,), None), ((257,), None), ((2, 320), "forward"), ((262, 2), "ortho")],
)
@pytest.mark.parametrize("dtype", "df")
def test_a_long_axis_that_is_split_gives_the_same(shape, norm, dtype):
    def transforms(a):
        options = {"n": max(shape), "axis": int(np.argmax(shape)), "norm": norm}
        return [f(a + 1j, **options) for f in (fft.ifft, fft.irfft)], fft.rfft(a, **options)

    check(transforms, normal(*shape, dtype=dtype), layouts=2)


@pytest.mark.parametrize("n", [1, 6, 7])
def test_frequencies_are_numpys(n):
    assert_same(gnp.fft.fftfreq(n, 0.3), fft.fftfreq(n, 0.3))
    assert_same(gnp.fft.rfftfreq(n, dtype=np.float32), fft.rfftfreq(n).astype(np.float32))


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda a: fft.rfft(a * 1j), TypeError),
        (lambda a: fft.fft(a, 0), ValueError),
        (lambda a: fft.irfft(a[:1]), ValueError),
        (lambda a: fft.fft(a, norm="unit"), ValueError),
        (fft.fft2, IndexError),
    ],
)
def test_bad_arguments_raise_numpys_errors(session, function, error):
    for array in normal(4), session.put(normal(4)):
        with pytest.raises(error):
            function(array)


def test_along_a_whole_axis_nothing_moves():
    assert max(transfers_of(lambda a: fft.irfft(fft.rfft(a)), normal(64, 300)), default=0) < 100


def test_a_round_trip_in_two_dimensions_changes_the_split_twice():
    a = normal(128, 128, dtype=complex)
    sizes = transfers_of(lambda a: fft.ifft2(fft.fft2(a)), a)
    assert [size for size in sizes if size > 100] == [a.nbytes // 16] * 24


@pytest.mark.parametrize(("length", "share"), [(1 << 15, 1 / 16), (16411, 1 / 4)])
def test_a_long_vector_is_never_gathered(length, share):
    a = normal(length, dtype=complex)
    sizes = transfers_of(lambda a: (fft.fft(a), fft.irfft(fft.rfft(a.real), length)), a)
    assert max(sizes) <= share * a.nbytes


@pytest.mark.parametrize("length", [6, 7, 256])
def test_gradients_match_finite_differences(session, length):
    weights = normal(length // 2 + 1, dtype=complex)

    def loss(x):
        smooth = fft.irfft(fft.rfft(x, norm="ortho") * weights, length)
        return (fft.ifft(fft.fft(smooth, length + 2) ** 2, length - 1).imag + smooth[1:] ** 2).sum()

    x, step = normal(length), normal(length, seed=1) * 1e-6
    change = np.asarray(gs.grad(loss)(session.put(x))) @ step
    assert_same(change, (loss(x + step) - loss(x - step)) / 2, 1e-6)

import numpy as np
from support.array_cases import cases, check_case, check_refusal
from support.arrays import assert_same

import graphspan as gs


@cases("""
np.clip(m, -1, 2) | np.clip(odd, None, 1) | np.clip(w, min=0.1) | np.clip(n, -(10**9), 2)
np.clip(m) | np.clip(n, 0.5, m) | np.clip(m, a_min=3, a_max=1) | m.T.clip(0)
np.clip(v, numpy.nan, 1) | np.clip(m, 0, 1, m) | np.round(odd) | np.round(odd, 2)
np.around(w * 99, -1) | np.round(z, 1) | n.round(2) | np.round(n * 5, -1) | np.round(v[0], 3)
np.round(v * 1e-20, 25) | np.round(b) | np.fix(m) | np.fix(n) | np.nan_to_num(odd)
np.nan_to_num(odd, False, 1, 2, 3) | np.nan_to_num(odd.astype("c16")) | np.nan_to_num(n)
np.nan_to_num(s) | np.isposinf(odd) | np.isneginf(odd) | np.isposinf(n) | np.isreal(z * b)
np.iscomplex(m) | np.isclose(odd, odd[:, None]) | np.isclose(odd, odd, equal_nan=True)
np.isclose(n, 2, atol=1) | np.isclose(1, w, 0.5) | np.isclose(b, n) | np.isclose(z, m, atol=abs(m))
np.isclose(v[0], v[0]) | np.allclose(m, m + 1e-9) | np.allclose(m, n) | np.array_equal(odd, odd)
np.array_equal(odd, odd, True) | np.array_equal(m, v) | np.array_equal(n, n * 1.0)
np.array_equiv(m[:1], m[0]) | np.array_equiv(m, v) | np.real_if_close(z) | np.real_if_close(z, 1e17)
np.real_if_close(m)
""")
def test_it_has_numpys_bits(text):
    check_case(text)


@cases("""
np.pad(m, (2, 3), "linear_ramp", end_values=(1, -4)) | np.angle(z) | np.angle(w, True) | np.angle(n)
np.sinc(odd[:7]) | np.sinc(w) | np.sinc(n) | np.i0(m) | np.i0(i) | np.unwrap(v)
np.unwrap(m * 3, axis=0) | np.unwrap(n, period=4) | np.unwrap(n, period=5) | np.unwrap(w, 5)
np.polyval([1, -2, 3], w) | np.polyval(v, 0.5) | np.polyval(i, n) | np.polyval([], v)
np.polyval(m.T, v[:5])
""")
def test_it_is_close_to_numpy(text):
    check_case(text, to_the_bit=False)


@cases("""
np.clip(m, a_min=0, a_max=1, min=0) | np.clip(m, v, 1) | np.clip(m, 0, 1, n) | np.round(m, 0.5)
np.isposinf(z) | np.i0(z)
""")
def test_it_refuses_what_numpy_refuses(text):
    check_refusal(text)


def test_allclose_can_end_a_traced_loop(session):
    halved = gs.while_loop(
        lambda x: ~np.allclose(x, 0, atol=1), lambda x: x / 2, [session.put([8.0])]
    )
    assert_same(np.ravel(halved), np.array([1.0]))

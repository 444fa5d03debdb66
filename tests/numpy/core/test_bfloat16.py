"""Arrays of bfloat16 are floats, though NumPy takes the dtype for raw bytes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.bfloat16 import BFLOAT16, assert_close, numbers

import graphspan as gs
import graphspan.numpy as gnp


@pytest.mark.parametrize(
    "text",
    [
        "x * 2.5 + np.tanh(x)",
        "x.sum(0)",
        "x.mean(0)",
        "x.std(0)",
        "np.cumsum(x, 0)",
        "np.nanmax(np.where(x > 0, np.nan, x), 0)",
        "np.nansum(np.where(x > 0, np.nan, x), 0)",
        "np.nan_to_num(np.where(x > 0, np.nan, x))",
        "np.sort(x, 0)",
        "np.einsum('ij,ik->jk', x, x)",
        "np.linalg.norm(x, axis=0)",
    ],
)
def test_a_result_is_bfloat16_and_is_summed_in_float32(text):
    x = numbers(3000, 3) - 1
    with gs.Session() as session:
        found = np.asarray(eval(text, {"np": gnp, "x": session.put(x)}))
    assert_close(found, eval(text, {"np": np, "x": x.astype(np.float64)}))


def test_it_has_gradients_and_limits():
    with gs.Session():
        x = gnp.asarray(numbers(3), gs.bfloat16)
        slope = np.asarray(gs.grad(lambda x: (x * x).sum())(x))
        assert gnp.finfo(x).eps == 2**-7
    assert gnp.isdtype(x.dtype, "real floating") and not gnp.isdtype(
        x.dtype, ("integral", np.float16)
    )
    assert_array_equal(slope, numbers(3) * 2, strict=True)


def test_it_is_not_saved_as_bytes_without_a_type(tmp_path):
    with gs.Session() as session, pytest.raises(TypeError, match=r"astype\(float32\)"):
        np.save(tmp_path / "x.npy", session.put(np.ones(3, BFLOAT16)))
    assert not list(tmp_path.iterdir())

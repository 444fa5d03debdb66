"""Calls of TensorFlow 1's names, and what TensorFlow gives for them."""

import functools
import pathlib

import numpy as np
from support.tensorflow_names import cases

import graphspan.compat.v1 as tf

FOLDER = pathlib.Path(__file__).parent


@functools.cache
def recorded(folder=FOLDER):
    with np.load(folder / "results.npz") as file:
        return dict(file)


def assert_as_in_tensorflow(name, folder=FOLDER, device=""):
    """The same variables by name, and the same values and dtypes."""
    actual = cases.results(tf, name, device)
    expected = {key: value for key, value in recorded(folder).items() if key.startswith(f"{name}|")}
    assert sorted(actual) == sorted(expected)
    for key, want in expected.items():
        if key.endswith("|known"):
            assert (actual[key] >= want).all(), "TensorFlow knows more of the static shapes"
        elif want.dtype.kind == "f":
            scale = max(np.abs(want).max(initial=0), 1)
            np.testing.assert_allclose(actual[key], want, 0, 2e-5 * scale, err_msg=key, strict=True)
        else:
            np.testing.assert_array_equal(actual[key], want, key, strict=True)

"""`MatMulNBits` and `GatherBlockQuantized` give what they give on onnxruntime."""

import ml_dtypes
import numpy as np
import pytest
from support.onnx_contrib import Weight
from support.onnx_models import normal


def random_bytes(*shape):
    return np.random.default_rng(shape).integers(256, size=shape, dtype=np.uint8)


def product(bits=4, size=32, depth=96, dtype="f4"):
    """The first inputs of a node with 5 columns, and its attributes."""
    blocks = -(-depth // size)
    codes, scales = random_bytes(5, blocks, size * bits // 8), normal(5, blocks).astype(dtype) / 99
    inputs = [normal(2, 3, depth).astype(dtype), Weight(codes), Weight(scales)]
    return inputs, {"K": depth, "N": 5, "bits": bits, "block_size": size}


@pytest.mark.parametrize("zeros", ["none", "stored", "flat", "fed"])
@pytest.mark.parametrize(
    ("bits", "size", "depth"), [(4, 32, 96), (4, 16, 50), (4, 128, 64), (8, 32, 96), (8, 64, 70)]
)
def test_a_product_of_codes(agrees, bits, size, depth, zeros):
    inputs, attributes = product(bits, size, depth)
    packed = random_bytes(5, -(-inputs[2].array.shape[1] * bits // 8))
    if zeros == "flat":
        inputs[2] = Weight(inputs[2].array.ravel())
    given = {"none": None, "stored": Weight(packed), "flat": Weight(packed.ravel()), "fed": packed}
    agrees("MatMulNBits", *inputs, given[zeros], None, Weight(normal(5)), **attributes)


def test_a_product_with_zero_points_that_are_floats(agrees):
    inputs, attributes = product()
    agrees("MatMulNBits", *inputs, Weight(normal(5, 3) + 8), **attributes)


def test_a_product_in_float16(agrees):
    inputs, attributes = product(dtype="f2")
    agrees("MatMulNBits", *inputs, tolerance=2e-3, **attributes)


def test_the_input_is_rounded_only_at_the_level_that_allows_it(agrees):
    inputs, attributes = product()
    agrees("MatMulNBits", *inputs, accuracy_level=1, **attributes)
    agrees("MatMulNBits", *inputs, accuracy_level=4, tolerance=2e-2, **attributes)


@pytest.mark.parametrize(
    ("problem", "more", "changed"),
    [
        ("with the input g_idx", [None, np.zeros(96, "i4")], {}),
        ("with weight_prepacked=1", [], {"weight_prepacked": 1}),
        ("bits must be 4 or 8; got 2", [], {"bits": 2}),
        ("block_size must be one of.*got 512", [], {"block_size": 512}),
        (r"B must have the shape \[6, 3, 16\]", [], {"N": 6}),
        (r"zero_points must have the shape \[5, 2\]", [Weight(random_bytes(5, 3))], {}),
        ("96.*90", [], {"K": 90}),
    ],
)
def test_a_product_that_is_not_implemented_or_is_wrong_is_refused(refused, problem, more, changed):
    inputs, attributes = product()
    refused(problem, "MatMulNBits", *inputs, *more, **attributes | changed)


IDS = np.int64([[0, 4, -1], [2, 2, -5]])


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("kind", ["int4", "uint4"])
@pytest.mark.parametrize(
    ("shape", "axis"), [((5, 64), 0), ((5, 40), 0), ((5, 2, 48), 0), ((2, 5, 48), -2)]
)
def test_rows_of_4_bit_integers(agrees, shape, axis, kind, has_zeros):
    def integers(*shape):
        values = (random_bytes(*shape) % 16).astype("i1") - 8 * (kind == "int4")
        return Weight(values.astype(getattr(ml_dtypes, kind)))

    grid = *shape[:-1], -(-shape[-1] // 16)
    inputs = integers(*shape), IDS, Weight(normal(*grid)), integers(*grid) if has_zeros else None
    agrees("GatherBlockQuantized", *inputs, block_size=16, gather_axis=axis, quantize_axis=-1)


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(("bits", "dtype"), [(4, "f4"), (8, "f4"), (4, "f2")])
def test_rows_of_bytes(agrees, bits, dtype, has_zeros):
    data, scales = Weight(random_bytes(5, 12 * bits)), Weight(normal(5, 3).astype(dtype))
    zeros = Weight(random_bytes(5, -(-3 * bits // 8))) if has_zeros else None
    options = {"bits": bits, "block_size": 32, "tolerance": 1e-3 if dtype == "f2" else 1e-6}
    agrees("GatherBlockQuantized", data, IDS.astype("i4"), scales, zeros, **options)


def test_a_row_that_is_out_of_range_is_zeros(agrees):
    data, scales = Weight(random_bytes(5, 16)), Weight(normal(5, 1))
    agrees("GatherBlockQuantized", data, np.int64([5, 1, -6]), scales, block_size=32)


def test_a_table_that_is_not_implemented_is_refused(refused):
    data, scales = Weight(random_bytes(32, 16)), Weight(normal(1, 32))
    refused(
        "quantize_axis must be the last", "GatherBlockQuantized", data, IDS, scales, quantize_axis=0
    )
    floats = Weight(normal(5, 128).astype(ml_dtypes.float8_e4m3fn))
    refused("got float8e4m3fn", "GatherBlockQuantized", floats, IDS, Weight(normal(5, 1)))

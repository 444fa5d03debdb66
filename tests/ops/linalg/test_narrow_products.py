"""Products with weights that are stored as 16-bit floats, or as blocks of codes."""

import tracemalloc

import numpy as np
import pytest
from support import meshes

import graphspan as gs
from graphspan.native import library
from graphspan.native.narrow import calls
from graphspan.ops.linalg import blas, blocks

linalg = gs.linalg


@pytest.fixture(params=["native", "portable", "numpy"])
def each_install(request, monkeypatch):
    if request.param != "native":
        own = calls.Kernels(library.core(), calls.PORTABLE) if request.param == "portable" else None
        for module in (blas, blocks):
            monkeypatch.setattr(module, "kernels", lambda: own)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def run(fetches, feeds=None):
    with gs.Session() as session:
        return session.run(fetches, feeds)


def relative_error(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(np.float64(actual) - expected) / np.linalg.norm(expected)


def ops_run_for(session, fetch, feeds):
    metadata = gs.RunMetadata()
    result = session.run(fetch, feeds, gs.RunOptions(output_partition_graphs=True), metadata)
    return result, {node.op for graph in metadata.partition_graphs for node in graph.node}


def test_codes_have_the_layout_of_matmul_nbits():
    codes = np.zeros((1, 8), np.uint8)
    codes[0, :2] = 0xF1, 0x08
    values = run(linalg.dequantize_blocks(codes, np.float16([2]), bits=4))
    assert values[:4].tolist() == [-14, 14, 0, -16]
    values = run(linalg.dequantize_blocks(codes, np.float32([2]), np.uint8([1]), bits=4))
    assert values[:4].tolist() == [0, 28, 14, -2]


@pytest.mark.usefixtures("each_install")
@pytest.mark.parametrize("magnitude", [1e-3, 1, 1e4])
def test_8_bit_codes_are_within_half_a_step(magnitude):
    weights = normal(2, 3, 70) * np.float32(magnitude)
    codes, scales = linalg.quantize_blocks(weights, 8)
    assert (codes.shape, scales.shape, scales.dtype) == ([2, 3, 3, 32], [2, 3, 3], gs.float16)
    values = run(linalg.dequantize_blocks(codes, scales, bits=8))
    assert abs(values[..., :70] - weights).max() <= abs(weights).max() / 253
    assert not values[..., 70:].any()


@pytest.mark.usefixtures("each_install")
def test_4_bit_scales_are_better_than_those_from_the_extreme():
    weights = normal(500, 32)
    steps = np.take_along_axis(weights, abs(weights).argmax(1)[:, None], 1) / -8
    plain = np.rint(weights / steps).clip(-8, 7) * steps
    values = run(linalg.dequantize_blocks(*linalg.quantize_blocks(weights, 4), bits=4))
    assert relative_error(values, weights) < 0.97 * relative_error(plain, weights)


@pytest.mark.usefixtures("each_install")
@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e7, 1e30, 1e300])
def test_weights_that_no_scale_fits_are_refused(bits, value):
    with pytest.raises(gs.errors.InvalidArgumentError, match="small enough for float16 scales"):
        run(linalg.quantize_blocks(np.float64([1, value]), bits))


@pytest.mark.usefixtures("each_install")
@pytest.mark.parametrize(
    ("bits", "round_x", "error"), [(8, True, 1e-4), (4, True, 1e-2), (4, False, 1e-6)]
)
@pytest.mark.parametrize("rows", [(), (1,), (3, 4)])
def test_a_quantized_product_is_that_with_the_dequantized_weights(bits, round_x, error, rows):
    x, given = normal(*rows, 100), linalg.quantize_blocks(normal(700, 100), bits, 64)
    y = linalg.quantized_matmul(x, *given, bits=bits, round_x=round_x)
    actual, weights = run([y, linalg.dequantize_blocks(*given, bits=bits)])
    assert y.shape == actual.shape
    assert relative_error(actual, np.float64(x) @ weights[:, :100].T) < error


@pytest.mark.parametrize("dtype", [gs.float16, gs.bfloat16])
def test_a_quantized_product_has_the_dtype_of_x(dtype):
    x, weights = normal(2, 32), normal(5, 32)
    y = run(linalg.quantized_matmul(gs.cast(x, dtype), *linalg.quantize_blocks(weights, 8), bits=8))
    assert y.dtype == dtype.numpy
    assert relative_error(y, x @ weights.T) < 0.02


CODES, SCALES = np.zeros((5, 2, 16), np.uint8), np.ones((5, 2), np.float32)
MISFITS = {
    "65 values make 3 blocks": (normal(3, 65), CODES, SCALES),
    "32 values make 1 blocks": (normal(3, 32), CODES, SCALES),
    "scales and the blocks": (normal(3, 64), CODES, SCALES[:4]),
    "zero_points and the blocks": (normal(3, 64), CODES, SCALES, CODES[:, :1, 0]),
    "a block has one of": (normal(3, 48), CODES[..., :12], SCALES),
    "codes must have rank 3": (normal(3, 64), CODES[0], SCALES[0]),
    "x must have": (np.float32(1), CODES, SCALES),
}


@pytest.mark.parametrize(("message", "arrays"), MISFITS.items(), ids=MISFITS)
def test_shapes_that_do_not_fit_are_refused_when_they_are_known(message, arrays):
    with pytest.raises(ValueError, match=message):
        linalg.quantized_matmul(*arrays, bits=4)
    inputs = [gs.placeholder(array.dtype) for array in arrays]
    with pytest.raises(gs.errors.InvalidArgumentError, match=message):
        run(linalg.quantized_matmul(*inputs, bits=4), dict(zip(inputs, arrays, strict=True)))


def test_other_dtypes_bits_and_block_sizes_are_refused():
    x = normal(3, 64)
    for message, arrays in {
        "x must be": (np.float64(x), CODES, SCALES),
        "codes must be": (x, np.int8(CODES), SCALES),
        "scales must be": (x, CODES, np.float64(SCALES)),
        "zero_points must be": (x, CODES, SCALES, np.int32(SCALES)),
    }.items():
        with pytest.raises(TypeError, match=message):
            linalg.quantized_matmul(*arrays, bits=4)
    for bits in (2, 4.0):
        with pytest.raises(ValueError, match="bits must be 8 or 4"):
            linalg.quantize_blocks(x, bits)
    for size in (48, 32.0):
        with pytest.raises(ValueError, match="block_size must be"):
            linalg.quantize_blocks(x, 4, size)


@pytest.mark.usefixtures("each_install")
@pytest.mark.parametrize("dtype", [gs.float16, gs.bfloat16])
@pytest.mark.parametrize("holder", [gs.constant, gs.Variable])
@pytest.mark.parametrize("rows", [(1,), (2, 5)])
def test_a_product_reads_16_bit_weights_without_their_cast(dtype, holder, rows):
    weights, value = normal(700, 100).astype(dtype.numpy), normal(*rows, 100)
    x = gs.placeholder(gs.float32, value.shape)
    ys = [
        gs.matmul(x, gs.cast(holder(weights), gs.float32), transpose_b=True),
        gs.matmul(x, gs.cast(holder(weights.T.copy()), gs.float32)),
    ]
    with gs.Session() as session:
        session.run(gs.global_variables_initializer())
        results, ops = ops_run_for(session, ys, {x: value})
    assert "gs.WideningMatMul" in ops
    assert not ops & {"Cast", "MatMul", "BatchMatMulV2"}
    for actual in results:
        assert relative_error(actual, np.float64(value) @ np.float64(weights).T) < 1e-6


def test_a_cast_that_is_fetched_fed_or_behind_a_transpose_still_counts():
    x, w = gs.placeholder(gs.float32, [4, 3]), gs.placeholder(gs.float16, [5, 4])
    wide = gs.cast(w, gs.float32)
    y = gs.matmul(x, gs.transpose(wide), transpose_a=True)
    feeds = {x: normal(4, 3), w: np.float16(normal(5, 4))}
    with gs.Session() as session:
        (actual, widened), ops = ops_run_for(session, [y, wide], feeds)
        assert ops >= {"gs.WideningMatMul", "Cast"}
        np.testing.assert_allclose(actual, feeds[x].T @ widened.T, atol=1e-6)
        assert not session.run(y, {**feeds, wide: np.zeros((5, 4))}).any()


@pytest.mark.usefixtures("each_install")
def test_weights_are_never_widened_whole():
    x, weights = gs.placeholder(gs.float32, [1, 1024]), gs.ones([1024, 1024], gs.float16)
    stored = [gs.Variable(own) for own in (weights, *linalg.quantize_blocks(weights, 8))]
    ys = [
        gs.matmul(x, gs.cast(stored[0], gs.float32), transpose_b=True),
        linalg.quantized_matmul(x, *stored[1:], bits=8),
    ]
    with gs.Session() as session:
        session.run(gs.global_variables_initializer())
        session.run(ys, {x: normal(1, 1024)})
        tracemalloc.start()
        try:
            session.run(ys, {x: normal(1, 1024)})
            assert tracemalloc.get_traced_memory()[1] < 1 << 20
        finally:
            tracemalloc.stop()


@pytest.mark.parametrize("bits", [16, 8, 4])
@pytest.mark.parametrize("devices", [2, 3, 6])
def test_products_with_weights_that_are_split_by_heads_move_only_their_sum(
    bits, devices, fresh_graph
):
    """Five heads make uneven parts, and on six devices an empty one."""
    mesh = meshes.mesh_of(heads=devices)

    def layer(x, weights, axis, shape):
        sharding = mesh.split(*[None] * axis, "heads")
        weights = gs.shard(weights, sharding)
        if bits == 16:
            stored = gs.Variable(gs.cast(weights, gs.bfloat16), sharding=sharding)
            return gs.matmul(x, gs.cast(gs.reshape(stored, shape), gs.float32), transpose_b=True)
        codes, scales = (
            gs.Variable(own, sharding=sharding) for own in linalg.quantize_blocks(weights, bits)
        )
        grid = [shape[0], shape[1] // 32]
        given = gs.reshape(codes, [*grid, 4 * bits]), gs.reshape(scales, grid)
        return linalg.quantized_matmul(x, *given, bits=bits)

    x, up, down = gs.placeholder(gs.float32, [None, 96]), normal(5, 64, 96), normal(96, 5, 64)
    heads = gs.reshape(layer(x, up, 0, [320, 96]), [-1, 5, 64])
    y = layer(gs.reshape(gs.nn.relu(heads), [-1, 320]), down, 1, [96, 320])
    feeds, initialize = {x: normal(3, 96)}, gs.global_variables_initializer()
    with meshes.session() as session:
        assert not session.explain(initialize).collectives
        session.run(initialize)
        assert meshes.kinds(session.explain(y, feeds)) == {"all-reduce"}
        actual, ops = ops_run_for(session, y, feeds)
    assert "Cast" not in ops
    expected = np.maximum(feeds[x] @ up.reshape(320, 96).T, 0) @ down.reshape(96, 320).T
    assert relative_error(actual, expected) < (0.15 if bits == 4 else 0.01)


@pytest.mark.parametrize("seed", range(12))
def test_any_layout_gives_the_same_codes_and_products(seed):
    scatterer, bits = meshes.Scatterer(seed), (8, 4)[seed % 2]

    def build(place):
        codes, scales = linalg.quantize_blocks(place(gs.constant(normal(7, 140))), bits)
        given = [*map(place, (codes, scales, gs.constant(np.uint8(abs(normal(7, 5)) * 4))))]
        y = linalg.quantized_matmul(place(gs.constant(normal(4, 140))), *given, bits=bits)
        return codes, scales, linalg.dequantize_blocks(*given, bits=bits), y

    split = build(lambda x: meshes.split(x, scatterer.sharding(x.shape.rank)))
    with meshes.session() as session:
        actual, expected = session.run([split, build(gs.identity)])
    np.testing.assert_equal(actual[:3], expected[:3])
    assert relative_error(actual[3], expected[3]) < 1e-6


@pytest.mark.parametrize("shape", [[3, 20], [None, None]])
def test_gradients_reach_x_and_the_scales(shape):
    value, codes = normal(3, 20), np.uint8(abs(normal(5, 2, 8)) * 60)
    x, scales = gs.placeholder(gs.float32, shape), gs.constant(normal(5, 2))
    y = linalg.quantized_matmul(x, codes, scales, bits=4)
    dx, dscales = run(gs.gradients(y, [x, scales]), {x: value})
    weights, steps = run([linalg.dequantize_blocks(codes, s, bits=4) for s in (scales, scales**0)])
    np.testing.assert_allclose(dx, [weights.sum(0)[:20]] * 3, atol=1e-4)
    terms = steps * np.pad(value.sum(0), (0, 12))
    np.testing.assert_allclose(dscales, terms.reshape(5, 2, 16).sum(-1), atol=1e-4)

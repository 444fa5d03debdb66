"""What ONNX's node tests leave out: open dimensions, older opsets and exact integers."""

import numpy as np
import pytest
from support.onnx_models import assert_agrees, normal, run

import graphspan as gs

WEIGHTS = {
    **{name: np.int64([value]) for name, value in [("zero", 0), ("one", 1), ("two", 2)]},
    "back": np.int64([-1]),
    "minus_nine": np.int64([-9]),
    "far_back": np.int64([-(2**63) + 1]),
    "picks": np.int64([[-1, 0], [1, -2]]),
    "pads": np.int64([0, 0, 1, -1, 0, 0, 2, 1]),
    "side": np.int64([7, 9]),
    "scales": np.float32([1, 1, 1.7, 0.6]),
    "doubling": np.float32([1, 1, 2, 2]),
    "none": np.float32([]),
    "filters": normal(4, 2, 3, 3),
    "gains": normal(4, seed=1),
    "variances": abs(normal(4, seed=2)),
    "pair": np.int64([1, 2]),
    "square": normal(2, 2),
    "four": np.int64([4]),
    "cell": normal(1, 4, 4),
}
SIZES = "front = Shape<end = 2>(x) sizes = Concat<axis = 0>(front, side)"


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (9, "y = Softmax<axis = 1>(x)"),
        (9, "y = Slice<starts = [1], ends = [-1], axes = [2]>(x)"),
        (9, "y = Clip<min = 0.0>(x)"),
        (9, "y = Pad<pads = [0, 0, 1, 0, 0, 0, 2, 1], value = 2.0>(x)"),
        (9, "a, y = Split<axis = 1, split = [1, 3]>(x)"),
        (9, "y, i = TopK<k = 2>(x)"),
        (9, "a = Unsqueeze<axes = [0, 3]>(x) y = Squeeze<axes = [3]>(a)"),
        (9, "y = Upsample(x, doubling)"),
        (9, 'y = Upsample<mode = "linear">(x, doubling)'),
        (9, "y = LRN<size = 3, alpha = 0.5>(x)"),
        (10, "y = Resize(x, scales)"),
        (11, 'y = Resize<mode = "linear">(x, none, scales)'),
        (11, "y = ReduceL2<axes = [-1, 1]>(x)"),
        (11, "y = Hardmax<axis = 2>(x)"),
        (18, f'{SIZES} y = Resize<mode = "cubic">(x, "", "", sizes)'),
        (18, f'{SIZES} y = Resize<nearest_mode = "floor">(x, "", "", sizes)'),
        (18, "y = Slice(x, back, far_back, two, back)"),
        (18, "y = Slice(x, minus_nine, far_back, two, back)"),
        (18, "y = Gather<axis = -1>(x, picks)"),
        (18, "y = GatherND(x, picks)"),
        (18, "s = Shape(x) a = ReduceMax(x, one) y = Expand(a, s)"),
        (18, "s = Shape<start = -1>(x) y = Expand(x, s)"),
        (18, "y = Flatten<axis = -1>(x)"),
        (18, "k = Cast<to = 9>(side) n = Compress(side, k) p = Tile(n, four) y = Pad(x, p)"),
        (18, 'y = Pad<mode = "reflect">(x, pads)'),
        (18, "a, y = Split<axis = 2, num_outputs = 2>(x)"),
        (18, "y = Trilu(x, one)"),
        (18, "y = DepthToSpace<blocksize = 2>(x)"),
        (18, 'y = Conv<group = 2, auto_pad = "SAME_LOWER", strides = [2, 2]>(x, filters, gains)'),
        (
            18,
            "y = ConvTranspose<strides = [2, 3], pads = [1, 0, 0, 2], "
            "output_padding = [1, 1]>(x, filters)",
        ),
        (18, 'y = ConvTranspose<group = 2, strides = [2, 2], auto_pad = "SAME_LOWER">(x, filters)'),
        (18, "y = LpPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(x)"),
        (18, "y = InstanceNormalization(x, gains, gains)"),
        (21, "y = GroupNormalization<num_groups = 2>(x, gains, gains)"),
        (18, "y = MeanVarianceNormalization(x)"),
        (18, "a = Transpose<perm = [0, 2, 3, 1]>(x) y = LayerNormalization(a, gains)"),
        (23, "y = Attention<is_causal = 1>(x, x, x)"),
    ],
)
def test_ops_on_open_dimensions(write, opset, body):
    weights = {name: value for name, value in WEIGHTS.items() if name in body}
    path = write(f"g (float[N, 4, H, W] x) => (y) {{ {body} }}", opset, **weights)
    assert_agrees(path, {"x": normal(2, 4, 5, 6)}, {"x": normal(3, 4, 8, 3)})


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (11, "y = Softmax<axis = 2>(x)"),
        (18, "y = Flatten<axis = 2>(x)"),
        (18, "y = Flatten<axis = -1>(x)"),
        (18, "y = BatchNormalization(x, gains, gains, gains, variances)"),
        (18, "y = InstanceNormalization(x, gains, gains)"),
        (18, "y = LayerNormalization<axis = 2>(x, gains)"),
        (18, "y = GlobalAveragePool(x)"),
        (18, "a = ReduceSum<keepdims = 0>(x, pair) y = GatherElements(a, picks)"),
        (18, "a = ReduceSum<keepdims = 0>(x, pair) y = ScatterElements(a, picks, square)"),
        (18, "s = Shape<start = -1>(x) y = Slice(x, one, s, back)"),
        (18, "y = ConvTranspose(x, filters)"),
        (18, 'y = Resize(x, "", scales)'),
        (18, "y = DepthToSpace<blocksize = 2>(x)"),
        (18, "y = SpaceToDepth<blocksize = 2>(x)"),
        (18, "q = QuantizeLinear(x, variances) y = DequantizeLinear(q, variances)"),
        (18, "a = ReduceMax<keepdims = 0>(x, one) y = RNN<hidden_size = 4>(a, cell, cell)"),
    ],
)
def test_ops_on_an_open_rank_as_after_an_exporters_branch(write, opset, body):
    weights = {name: value for name, value in WEIGHTS.items() if name in body}
    path = write(f"g (float[] x) => (y) {{ {body} }}", opset, **weights)
    assert_agrees(path, {"x": normal(2, 4, 6, 4)})


@pytest.mark.parametrize("extreme", [False, True])
def test_a_quantized_product_is_exact_in_every_step(write, extreme):
    rng, zero = np.random.default_rng(0), np.int8([-128, -128, 5])
    weight = rng.integers(126 if extreme else -20, 128 if extreme else 20, (3001, 3), np.int8)
    zero = zero if extreme else zero // 64
    text = "g (uint8[N, T, 3001] x, uint8 z) => (y) { y = MatMulInteger(x, w, z, zero) }"
    inputs = [{"x": rng.integers(200, 256, (2, n, 3001), np.uint8), "z": n} for n in (1, 4)]
    for [y], given in zip(run(write(text, w=weight, zero=zero), *inputs), inputs, strict=True):
        expected = (given["x"].astype(np.int32) - given["z"]) @ (weight.astype(np.int32) - zero)
        np.testing.assert_array_equal(y, expected, strict=True)


def test_dynamic_quantization_gives_onnxruntimes_very_bits(write):
    path = write("g (float[N] x) => (y, s, z) { y, s, z = DynamicQuantizeLinear(x) }")
    values = normal(200_000)
    assert_agrees(path, {"x": values}, {"x": abs(values)}, {"x": values * 30 - 7}, tolerance=0)


def test_a_quantized_convolution_is_exact(write):
    x = np.random.default_rng(0).integers(250, 256, (1, 301, 3, 3), np.uint8)
    text = "g (uint8[N, 301, H, W] x) => (y) { y = ConvInteger(x, w) }"
    [[y]] = run(write(text, w=x), {"x": x})
    np.testing.assert_array_equal(y, np.int32([[[[(x.astype(int) ** 2).sum()]]]]), strict=True)


@pytest.mark.parametrize(
    "body",
    [
        "y = Gather(x, i)",
        "y = GatherElements(x, i)",
        "y = ScatterElements(x, i, u)",
        "j = Unsqueeze(i, one) y = ScatterND(x, j, u)",
    ],
)
@pytest.mark.parametrize("index", [3, -4])
def test_an_index_out_of_range_fails_the_step(write, body, index):
    path = write(f"g (float[N] x, int64[1] i) => (y) {{ {body} }}", one=[1], u=normal(1))
    with pytest.raises(gs.errors.InvalidArgumentError, match=r"is not in \[0, 3\)"):
        run(path, {"x": normal(3), "i": [index]})


def test_training_dropout_drops_its_share_and_scales_the_rest(write):
    text = "g (float[N] x, bool on) => (y, kept) { y, kept = Dropout<seed = 1>(x, ratio, on) }"
    x = normal(10_000)
    (y, kept), (same, _) = run(
        write(text, ratio=np.float32(0.75)), {"x": x, "on": True}, {"x": x, "on": False}
    )
    assert kept.mean() == pytest.approx(0.25, abs=0.02)
    np.testing.assert_array_equal(y, x * kept * 4)
    np.testing.assert_array_equal(same, x)


@pytest.mark.parametrize(
    ("body", "mean"),
    [
        ("y = Bernoulli<seed = 1.0>(x)", 0.25),
        ("y = RandomUniformLike<low = 2.0, high = 3.0, seed = 1.0>(x)", 2.5),
        ("y = RandomNormal<shape = [9000], mean = 4.0, scale = 0.5, seed = 1.0>()", 4),
        ("l = Log(p) y = Multinomial<sample_size = 9000, seed = 1.0>(l)", 0.8),
    ],
)
def test_random_ops_have_their_means(write, body, mean):
    path = write(f"g (float[N] x) => (y) {{ {body} }}", p=np.float32([[0.2, 0.8]]))
    assert run(path, {"x": np.full(9000, 0.25, np.float32)})[0][0].mean() == pytest.approx(
        mean, abs=0.02
    )


def test_resize_takes_sizes_of_undeclared_length(write):
    path = write('g (float[H, W] x, int64[K] sizes) => (y) { y = Resize(x, "", "", sizes) }')
    assert run(path, {"x": [[1, 2]], "sizes": [2, 4]})[0][0].tolist() == [[1, 1, 2, 2]] * 2
    with pytest.raises(gs.errors.InvalidArgumentError, match="Resize"):
        run(path, {"x": [[1, 2]], "sizes": [2, 4, 1]})

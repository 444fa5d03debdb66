"""Windows over images and signals, recurrent layers and attention."""

import math

import numpy as np
from support.onnx_cases.drawing import case, element_type, int64
from support.onnx_cases.elementwise import scales


def windows(d, count=None):
    """Spatial lengths, and the attributes of a window that fits them."""
    count = count or d.pick(1, 2, 2, 3)
    window = d.ints(count, 1, 3)
    dilations = d.maybe(d.ints(count, 1, 2)) if d.has("dilations") else None
    automatic = d.pick(None, None, None, "VALID", "SAME_UPPER", "SAME_LOWER")
    automatic = automatic if d.has("auto_pad") else None
    pads = None if automatic else d.maybe([d.int(0, n - 1) for n in window * 2])
    spans = [(n - 1) * step + 1 for n, step in zip(window, dilations or [1] * count, strict=True)]
    return [span + d.int(0, 4) for span in spans], {
        **{"kernel_shape": window, "strides": d.maybe(d.ints(count, 1, 3))},
        **{"dilations": dilations, "auto_pad": automatic, "pads": pads},
    }


def steps_of(lengths, options):
    count = len(lengths)
    pads = np.reshape(options["pads"] or [0] * 2 * count, (2, count)).sum(0)
    spans = (int64(options["kernel_shape"]) - 1) * (options["dilations"] or 1) + 1
    return ((lengths + pads - spans) // (options["strides"] or 1) + 1).tolist()


@case("MaxPool AveragePool LpPool")
def pool(d):
    lengths, options = windows(d)
    x = d.plain([d.batch(), d.int(1, 2), *lengths])
    options |= {key: d.flag() for key in ("ceil_mode", "count_include_pad", "storage_order")}
    return d.node(x, outputs=d.int(1, len(d.schema.outputs)), p=d.pick(None, 1, 3), **options)


@case("GlobalAveragePool GlobalMaxPool GlobalLpPool")
def global_pool(d):
    return d.node(d.plain([d.batch(), *d.shape(2, 4, empty=0)]), p=d.pick(None, 1, 3))


@case("MaxUnpool")
def unpool(d):
    count = d.int(1, 3)
    shape, window, strides = d.ints(count + 2, 1, 3), d.ints(count, 2, 3), d.ints(count, 1, 3)
    whole = [*shape[:2], *((int64(shape[2:]) - 1) * strides + window)]
    indices = d.rng.permutation(math.prod(whole))[: math.prod(shape)].reshape(shape)
    wanted = d.maybe([*whole[:2], *(n + d.int(0, 1) for n in whole[2:])])
    return d.node(d.wild(shape), indices, int64(wanted), kernel_shape=window, strides=strides)


@case("Conv ConvInteger QLinearConv")
def convolution(d):
    lengths, options = windows(d)
    groups, depth = d.ints(2, 1, 2)
    count, window = groups * d.int(1, 2), options["kernel_shape"]
    options |= {"group": groups, "kernel_shape": d.maybe(window)}
    x, filters = d.plain([d.batch(), groups * depth, *lengths]), [count, depth, *window]
    if d.op_type == "Conv":
        return d.node(x, d.plain(filters), d.maybe(d.plain([count])), **options)
    if d.op_type == "ConvInteger":
        return d.node(x, d.wild(filters, 1), d.maybe(d.wild([])), d.maybe(d.wild([], 1)), **options)
    each = d.pick([], [1], [count])
    return d.node(
        *(x, scales(d, [], "f"), d.plain([])),
        *(d.plain(filters, 3), scales(d, each, "f"), np.full(each, d.plain([], 3))),
        *(np.float32(0.37), d.wild([], x.dtype), d.maybe(d.plain([count], "i"))),
        **options,
    )


@case("ConvTranspose")
def transposed_convolution(d):
    lengths, options = windows(d)
    groups, depth, count = d.ints(3, 1, 2)
    strides = options["strides"] or [1] * len(lengths)
    options["output_padding"] = d.maybe([d.int(0, n - 1) for n in strides])
    if not options["pads"] and d.chance(0.3):
        spans = (int64(options["kernel_shape"]) - 1) * (options["dilations"] or 1) + 1
        whole = ((int64(lengths) - 1) * strides + spans).tolist()
        options["output_shape"] = [max(1, n - d.int(0, 3)) for n in whole]
    x = d.plain([d.batch(), groups * depth, *lengths])
    filters = d.plain([groups * depth, count, *options["kernel_shape"]])
    return d.node(x, filters, d.maybe(d.plain([groups * count])), group=groups, **options)


@case("DeformConv")
def deformable_convolution(d):
    lengths, options = windows(d, 2)
    (groups, parts, batch), steps = d.ints(3, 1, 2), steps_of(lengths, options)
    taps = parts * math.prod(options["kernel_shape"])
    return d.node(
        d.plain([batch, 2 * groups, *lengths]),
        d.plain([groups, 2, *options["kernel_shape"]]),
        d.plain([batch, 2 * taps, *steps]),
        d.maybe(d.plain([groups])),
        d.maybe(d.plain([batch, taps, *steps])),
        **{"group": groups, "offset_group": parts, **options},
    )


@case("Col2Im")
def columns_to_image(d):
    lengths, options = windows(d, d.int(2, 3))
    window = options["kernel_shape"]
    shape = [d.int(1, 2), d.int(1, 2) * math.prod(window), math.prod(steps_of(lengths, options))]
    return d.node(d.plain(shape, d.pick("f", "f", "d")), int64(lengths), int64(window), **options)


@case("CausalConvWithState")
def causal_convolution(d):
    batch, channels, length, size = d.ints(4, 1, 3)
    dilation = d.int(1, 2) if d.has("dilation") else 1
    made = d.node(
        d.plain([batch, channels, length]),
        d.plain([channels, 1, size]),
        d.maybe(d.plain([channels])),
        d.maybe(d.plain([batch, channels, (size - 1) * dilation])),
        **{"outputs": 2, "dilation": dilation, "activation": d.pick(None, "silu")},
    )
    made.shaped = ("x1",)
    return made


@case("Resize Upsample")
def resize(d):
    mode = d.pick("nearest", "linear", *["cubic"] * (d.opset >= 11))
    mode = mode if d.dtype().kind == "f" or (d.dtype().kind in "iu" and mode != "cubic") else None
    slack = int(mode == "linear")  # onnxruntime truncates integers, where ONNX rounds them.
    lead = d.pick([], [d.int(1, 2), d.int(1, 2)])
    x = d.plain([*lead, *d.ints(2, 1, 6)])
    factors = [1, 1.5, 2, 3, 1.7] + [0.5, 0.6, 0.75] * (d.op_type == "Resize")
    factors = [max(d.pick(*factors), 1 / n) for n in x.shape[-2:]]
    if d.opset < 11:
        return d.node(x, np.float32([1] * len(lead) + factors), mode=mode, slack=slack)
    axes = d.pick(None, [-2, -1], [len(lead) + 1, len(lead)]) if d.has("axes") else None
    lead = [] if axes else lead
    transform = d.pick(
        *[None, "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"],
        *["half_pixel_symmetric"] * (d.opset >= 19) + ["tf_half_pixel_for_nn"] * (d.opset < 13),
    )
    roi = absent = np.float32([]) if d.opset < 13 else None
    if transform == "tf_crop_and_resize":
        starts, ends = d.rng.uniform(-0.2, 0.4, 2), d.rng.uniform(0.6, 1.2, 2)
        roi = np.float32([*[0] * len(lead), *starts, *[1] * len(lead), *ends])
    by_size, smooth = d.chance(), mode in ("linear", "cubic")
    factors = [max(factor, 1) for factor in factors] if axes and axes[0] > axes[1] else factors
    target = (absent, int64(lead + d.ints(2, 1, 8)))
    antialias = d.flag() if smooth else None
    return d.node(
        *(x, roi, *(target if by_size else [np.float32([1] * len(lead) + factors)])),
        **{"mode": mode, "axes": axes, "coordinate_transformation_mode": transform},
        nearest_mode=d.pick(None, "round_prefer_ceil", "floor", "ceil"),
        cubic_coeff_a=d.maybe(-0.5),
        exclude_outside=d.flag() if mode == "cubic" else None,
        extrapolation_value=d.maybe(3.0),
        antialias=antialias,
        slack=slack,
        keep_aspect_ratio_policy=d.pick(None, "not_smaller") if by_size and not lead else None,
    )


@case("GridSample")
def grid_sample(d):
    count = d.pick(2, 2, 3) if d.opset >= 20 else 2
    modes = ["linear", "cubic"] if d.opset >= 20 else ["bilinear", "bicubic"]
    batch, dtype = d.batch(), d.pick("f", "f", "d", "e")
    return d.node(
        d.plain([batch, d.int(1, 2), *d.ints(count, 1, 4)], dtype),
        d.plain([batch, *d.ints(count, 1, 3), count], dtype),
        mode=d.pick("nearest", *modes[: 4 - count]),
        padding_mode=d.pick(None, "border", "reflection"),
        align_corners=d.flag(),
    )


@case("AffineGrid")
def affine_grid(d):
    count, batch = d.int(2, 3), d.int(1, 2)
    size = int64([batch, 1, *d.ints(count, 2, 4)])
    return d.node(d.plain([batch, count, count + 1]), size, align_corners=d.flag())


@case("RoiAlign")
def roi_align(d):
    count, x = d.batch(), d.plain([2, d.int(1, 2), *d.ints(2, 1, 6)])
    corners = d.rng.uniform(-2, 5, [count, 2])
    regions = np.hstack([corners, corners + d.rng.uniform(0, 5, [count, 2])]).astype(x.dtype)
    return d.node(
        *(x, regions, int64(d.ints(count, 0, 1))),
        **{"output_height": d.int(1, 3), "output_width": d.int(1, 3)},
        mode=d.pick(None, "max"),
        sampling_ratio=d.pick(None, 1, 2),
        spatial_scale=d.maybe(0.5),
        coordinate_transformation_mode=d.pick(None, "half_pixel", "output_half_pixel"),
    )


@case("NonMaxSuppression")
def suppress(d):
    batch, classes, count, centred = *d.ints(2, 1, 2), d.int(0, 8), d.flag()
    boxes = d.plain([batch, count, 4])
    limits = int64([d.pick(0, 2, 2**62)]), np.float32([d.pick(0, 0.1, 0.5)]), np.float32([-0.5])
    return d.node(
        abs(boxes) if centred else boxes,
        d.plain([batch, classes, count]).round(),
        *limits[: d.pick(0, 1, 2, 2, 3, 3)],
        center_point_box=centred,
    )


@case("DFT")
def fourier(d):
    shape, inverse, parts = d.ints(d.int(2, 4), 2, 5), d.flag(), d.int(1, 2)
    axis = d.int(1, len(shape) - 1) - d.pick(0, len(shape) + 1)
    onesided = d.flag() if parts == (2 if inverse else 1) else None
    length = d.maybe(np.array(d.int(2, 7), d.dtype(1)))
    x, given = d.plain([*shape, parts]), None if d.has("axis") else d.maybe(int64(axis))
    return d.node(x, length, given, axis=d.maybe(axis), inverse=inverse, onesided=onesided)


@case("STFT")
def short_time(d):
    parts, size = d.int(1, 2), d.int(2, 6)
    x, window = d.plain([d.int(1, 2), d.int(6, 12), parts]), d.maybe(d.plain([size]))
    step, length = (np.array(n, d.dtype(1)) for n in (d.int(1, 3), size))
    length = length if window is None else d.maybe(length)
    return d.node(x, step, window, length, onesided=d.flag() if parts == 1 else 0)


@case("HannWindow HammingWindow BlackmanWindow")
def taper(d):
    dtype = d.maybe(element_type(np.dtype(d.pick("f", "d"))))
    return d.node(np.array(d.int(2, 9), d.dtype()), periodic=d.flag(), output_datatype=dtype)


@case("MelWeightMatrix")
def mel_weights(d):
    counts = (np.array(n, d.dtype()) for n in (d.int(1, 8), d.pick(16, 33, 64), 8192))
    edges = (np.array(n, d.dtype(3)) for n in (d.pick(0, 130), d.pick(2100, 4000)))
    return d.node(*counts, *edges, output_datatype=d.maybe(element_type(np.dtype("d"))))


@case("RNN GRU LSTM")
def recurrent(d):
    gates, functions = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[d.op_type]
    direction = d.pick(None, "reverse", "bidirectional")
    ways, (time, batch, depth, size) = 1 + (direction == "bidirectional"), d.ints(4, 1, 3)
    dtype = d.pick("f", "f", d.dtype())
    layout = d.pick(None, None, 1) if d.has("layout") else None
    state = [batch, ways, size] if layout else [ways, batch, size]
    shapes = [[ways, 2 * gates * size], state] + [state, [ways, 3 * size]] * (gates == 4)
    bias, *rest = (d.maybe(d.plain(shape, dtype)) for shape in shapes)
    names = d.maybe(
        [d.pick("Tanh", "Sigmoid", "Softsign", "Relu") for _ in range(functions * ways)]
    )
    return d.node(
        d.plain([batch, time, depth] if layout else [time, batch, depth], dtype),
        *(d.plain([ways, gates * size, n], dtype) / 2 for n in (depth, size)),
        *(bias, d.maybe(np.int32(d.ints(batch, 0, time))), *rest),
        outputs=d.int(1, len(d.schema.outputs)),
        **{"hidden_size": size, "direction": direction, "layout": layout, "activations": names},
        **{"clip": d.maybe(0.7), "linear_before_reset": d.flag(), "input_forget": d.flag()},
    )


@case("Attention")
def attention(d):
    batch, pairs, share = d.ints(3, 1, 2)
    queries, keys, depth, width = d.ints(4, 1, 4)
    heads, joined, dtype = pairs * share, d.chance(), d.dtype()
    shapes = [(heads, queries, depth), (pairs, keys, depth), (pairs, keys, width)]
    shapes = [[batch, n, h * size] if joined else [batch, h, n, size] for h, n, size in shapes]
    past, lengths, total = [None, None], None, keys
    if d.chance(0.4):
        total += (earlier := d.int(0, 3))
        past = [d.plain([batch, pairs, earlier, size], dtype) for size in (depth, width)]
    elif d.opset >= 24 and d.chance():
        lengths = int64(d.ints(batch, 0, keys))
    covered = d.pick(total, total, d.int(1, total)) if d.opset >= 24 else total
    mask = d.plain([*d.broadcasting_to([batch, heads]), queries, covered], d.pick(dtype, "?"))
    if mask.dtype.kind == "f":
        mask[mask < -1.5] = -np.inf
    outputs = d.pick(3, 3, 4) if past[0] is not None else 1
    return d.node(
        *(d.plain(shape, dtype) for shape in shapes),
        *(d.maybe(mask), *past, lengths),
        **({"q_num_heads": heads, "kv_num_heads": pairs} if joined else {}),
        **{"is_causal": d.flag(), "scale": d.maybe(0.3), "softcap": d.maybe(1.5)},
        **{f"{side}_window_size": d.pick(None, None, 0, 1) for side in ("left", "right")},
        outputs=outputs,
        qk_matmul_output_mode=d.int(0, 3) if outputs == 4 else None,
        softmax_precision=d.pick(None, None, 1, 11),
    )


@case("RotaryEmbedding")
def rotary(d):
    (batch, heads, length), size = d.ints(3, 1, 3), 2 * d.int(1, 3)
    turned, joined = d.maybe(2 * d.int(1, size // 2)), d.chance()
    positions = d.maybe(int64(d.rng.integers(0, 5, [batch, length])))
    table = [*([batch, length] if positions is None else [5]), (turned or size) // 2]
    return d.node(
        d.plain([batch, length, heads * size] if joined else [batch, heads, length, size]),
        *(d.plain(table), d.plain(table), positions),
        **{"num_heads": heads if joined else None, "rotary_embedding_dim": turned},
        interleaved=d.flag(),
    )


@case("LinearAttention")
def linear_attention(d):
    (batch, pairs, share), (length, depth, width) = d.ints(3, 1, 2), d.ints(3, 1, 3)
    rule = d.pick("linear", "gated", "delta", "gated_delta")
    sizes = pairs * share * depth, pairs * depth, pairs * width
    return d.node(
        *(d.plain([batch, length, size]) / 2 for size in sizes),
        d.maybe(d.plain([batch, pairs, depth, width])),
        -abs(d.plain([batch, length, d.pick(pairs, pairs * depth)])) if "gated" in rule else None,
        d.plain([batch, length, d.pick(pairs, 1)]) / 4 if "delta" in rule else None,
        **{"q_num_heads": pairs * share, "kv_num_heads": pairs, "update_rule": rule},
        **{"scale": d.maybe(0.3), "outputs": 2},
    )

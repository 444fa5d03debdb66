"""Run by TensorFlow: `op_cases.py FOLDER SEED` writes ops.json.xz: graphs, and their results.

A case is a function of placeholders. Their first dimension is left open, and with `gradient` the
graph also has TensorFlow's gradient of the result.
"""

import functools
import inspect
import json
import lzma
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

v1, raw = tf.compat.v1, tf.raw_ops
rng = np.random.default_rng(int(sys.argv[2]))
cases = {}


def real(*shape, low=-2.0, high=2.0):
    return rng.uniform(low, high, shape).astype(np.float32)


def positive(*shape):
    return real(*shape, low=0.2, high=0.9)


def whole(*shape, low=-9, high=9):
    return rng.integers(low, high, shape).astype(np.int32)


def case(name, function, *inputs, gradient=False):
    with tf.Graph().as_default() as graph, v1.Session() as session:
        shapes = [[None, *x.shape[1:]] if x.ndim else [] for x in inputs]
        xs = [v1.placeholder(x.dtype, shapes[at], f"in{at}") for at, x in enumerate(inputs)]
        ys = tf.nest.flatten(function(*xs))
        if gradient:
            slopes = tf.gradients(tf.sin(ys[0]), [x for x in xs if x.dtype.is_floating])
            ys += [tf.convert_to_tensor(slope) for slope in slopes if slope is not None]
        ys = [tf.identity(y, f"out{at}") for at, y in enumerate(ys)]
        results = session.run(ys, dict(zip(xs, inputs, strict=True)))
        # As a SavedModel does, leave out the attributes that have their default.
        graph_def = v1.train.export_meta_graph(graph=graph, strip_default_attrs=True).graph_def
    assert name not in cases
    cases[name] = {
        "graph": graph_def.SerializeToString().hex(),
        "inputs": list(map(plain, inputs)),
        "outputs": list(map(plain, results)),
    }


def plain(x):
    x = np.asarray(x)
    x = x.astype(bytes) if x.dtype == object else x
    return [x.dtype.str, x.shape, x.tobytes().hex()]


def each(ops, *inputs, gradient=False):
    """These raw ops, in one graph."""

    def function(*xs):
        found = [(getattr(raw, op), inspect.signature(getattr(raw, op))) for op in ops.split()]
        ys = [op(**dict(zip(own.parameters, xs, strict=False))) for op, own in found]
        return tf.stack(ys) if gradient else ys

    case(f"{ops.split()[0]}...{inputs[0].dtype}", function, *inputs, gradient=gradient)


def elementwise():
    each(
        "Abs Neg Square Exp Expm1 Sin Cos Tanh Sinh Cosh Atan Asinh Erf Erfc",
        real(5),
        gradient=True,
    )
    each("Relu Relu6 Elu Selu Sigmoid Softplus Softsign LeakyRelu", real(8) * 4, gradient=True)
    each("Sqrt Rsqrt Log Log1p Reciprocal Inv Asin Acos Atanh Tan", positive(4), gradient=True)
    each("Acosh", positive(3) + 1)
    special = np.float32([0.5, 1.5, -2.5, 2.2, np.inf, np.nan, 0])
    each("Floor Ceil Round Rint IsNan IsInf IsFinite ZerosLike OnesLike", special)
    pair = positive(3, 4), positive(1, 4)
    each(
        "Add AddV2 Sub Mul RealDiv Pow Maximum Minimum SquaredDifference Atan2",
        *pair,
        gradient=True,
    )
    each("Div FloorDiv FloorMod Mod TruncateMod Less Greater", real(6), real(6))
    each("DivNoNan MulNoNan", real(3), np.float32([0, 1, -2]))
    each("Xdivy Xlogy Xlog1py", np.float32([0, 1, 2]), np.float32([0, 2, 3]))
    divisors = np.int32([3, -2, 4, -5, 2, 1])
    each("Div FloorDiv FloorMod Mod TruncateDiv TruncateMod Equal NotEqual", whole(6), divisors)
    each("BitwiseAnd BitwiseOr BitwiseXor LessEqual GreaterEqual", whole(6), whole(6))
    each("LeftShift RightShift", whole(6), whole(6, low=0))
    each("Invert Sign Abs", whole(6))
    each("LogicalAnd LogicalOr", whole(6) > 0, whole(6) > 0)
    each("ClipByValue", real(6), np.float32(-1), np.float32(0.5))
    each("Select SelectV2", whole(3) > 0, real(3, 3), real(3, 3))
    each("ApproximateEqual", np.float32([1, 2]), np.float32([1, 2.1]))
    each("Real Imag Conj Angle ComplexAbs", real(3) + 1j * real(3))
    kinds = tf.int32, tf.bool, tf.float16, tf.float64, tf.complex64
    case("Cast", lambda x: [*(tf.cast(x, own) for own in kinds), tf.bitcast(x, tf.int32)], real(6))
    case("AddN", lambda x: [tf.add_n([x, x * x, x]), tf.nn.gelu(x), tf.nn.silu(x)], real(4))
    case("Bucketize", lambda x: raw.Bucketize(input=x, boundaries=[-1, 0, 1.5]), real(9))
    quantize = tf.quantization
    case("FakeQuant", lambda x: quantize.fake_quant_with_min_max_args(x, -1.1, 1.5, 4), real(9))
    case("Strings", lambda x: tf.strings.length(tf.strings.join([tf.as_string(x), "ab"])), whole(4))


def constants():
    kinds = "float16 bfloat16 float64 int8 uint8 int16 uint16 uint32 uint64 int64 bool complex64"

    def of_each_kind():
        made = [
            tf.constant(np.array(v).astype(tf.as_dtype(own).as_numpy_dtype))
            for own in kinds.split()
            for v in (3, [1, 0, 2])
        ]
        return [tf.cast(x, tf.float32) if x.dtype == tf.bfloat16 else x for x in made]

    case("Const", of_each_kind)
    case("Const strings", lambda: tf.constant([["a", ""], ["cd", "e"]]))
    case("Const filled", lambda: [tf.reduce_sum(tf.constant(2, shape=[n, 3])) for n in (2, 9000)])
    case(
        "Range",
        lambda n: [tf.range(1, n, 2), tf.fill([n, 2], 3.0), tf.linspace(0.0, 1.0, 5)],
        np.int32(6),
    )
    case("OneHot", lambda x: tf.one_hot(x, 4, 2.0, -1.0, axis=0), whole(5, low=-1, high=5))


def reductions():
    x = real(2, 3, 4)
    for op in ("sum", "mean", "max", "min", "prod"):
        reduce = getattr(tf, f"reduce_{op}")
        case(op, lambda x, f=reduce: [f(x, [0, -1]), f(x), f(x, 1, True)], x, gradient=True)
    case("All", lambda x: [tf.reduce_all(x > -1.5, 1), tf.reduce_any(x > 1.5, [0, 2])], x)
    case("integer mean", lambda x: tf.reduce_mean(x, 1), whole(4, 3))
    case("ArgMax", lambda x: [tf.argmax(x, 1), tf.argmin(x, -1, tf.int32)], x)
    case(
        "Cumsum", lambda x: [tf.cumsum(x, 1, True, True), tf.math.cumprod(x, -1)], x, gradient=True
    )
    case("TopK", lambda x: [*tf.math.top_k(x, 2), tf.sort(x), tf.argsort(x)], x, gradient=True)
    case("InTopK", lambda x, y: tf.math.in_top_k(y, x, 2), real(5, 4), whole(5, low=0, high=4))
    case("norms", lambda x: [tf.nn.l2_loss(x), tf.math.reduce_euclidean_norm(x, 1)], x)


def layouts():
    x, images = real(2, 3, 4), real(2, 4, 4, 4)
    graded = {
        "Reshape": lambda x: tf.reshape(tf.transpose(x, [2, 0, 1]), [-1, tf.shape(x)[0]]),
        "Squeeze": lambda x: tf.squeeze(tf.expand_dims(x, -1)[:, :1], [1]),
        "Concat": lambda x: tf.concat([x, x[..., :2] * 2], -1),
        "Pack": lambda x: tf.stack(tf.unstack(x, axis=1)[::-1], 2),
        "Split": lambda x: [*tf.split(x, 2, 2), *tf.split(x, [1, -1], 1)],
        "StridedSlice": lambda x: [x[::-1, None, ..., 1::2], x[-1, 1], x[: tf.shape(x)[0] - 1]],
        "Slice": lambda x: tf.slice(x, [0, 1, 1], [-1, 2, 2]),
        "Tile": lambda x: tf.tile(x, [2, 1, 2]),
        "Pad": lambda x: [tf.pad(x, [[0, 1]] * 3), tf.pad(x, [[1, 0]] * 3, constant_values=2)],
        "MirrorPad": lambda x: [tf.pad(x, [[1, 1]] * 3, mode) for mode in ("REFLECT", "SYMMETRIC")],
        "Reverse": lambda x: tf.roll(tf.reverse(x, [0, 2]), 1, 1),
        "BroadcastTo": lambda x: tf.broadcast_to(x, [2, 2, 3, 4]),
        "ReverseSequence": lambda x: tf.reverse_sequence(x, [1, 3, 4], 2, 1),
    }
    for name, function in graded.items():
        case(name, function, x, gradient=True)
    case(
        "Shape",
        lambda x: [tf.shape(x, tf.int64), tf.size(x), raw.Rank(input=x), *tf.shape_n([x, x])],
        x,
    )
    case("BroadcastArgs", lambda x: tf.broadcast_dynamic_shape(tf.shape(x), [5, 1, 3, 1]), x)
    case("Depth", lambda x: [tf.nn.space_to_depth(x, 2), tf.nn.depth_to_space(x, 2)], images)
    case(
        "SpaceToBatch",
        lambda x: tf.space_to_batch(x, [2, 3], [[1, 1], [0, 2]]),
        images,
        gradient=True,
    )


def indexing():
    x, ids, rows = real(5, 3), np.int32([0, 0, 2, 2, 3]), np.int32([[3], [0]])
    case(
        "Gather",
        lambda x: [tf.gather(x, [[1, 1], [4, 0]]), tf.gather(x, 2, axis=1)],
        x,
        gradient=True,
    )
    case("batch Gather", lambda x, i: tf.gather(x, i, batch_dims=1), x, whole(5, 2, low=0, high=3))
    case("GatherNd", lambda x: tf.gather_nd(x, [[0, 1], [4, 2]]), x, gradient=True)
    case("Where", lambda x: [tf.boolean_mask(x, x > 0), tf.where(x)], x, gradient=True)
    each(
        "TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorScatterMax",
        x,
        rows,
        real(2, 3),
    )
    each("SegmentSum SegmentMean SegmentMax SegmentMin SegmentProd", x, ids)
    unsorted = "UnsortedSegmentSum UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd"
    each(unsorted, x, np.int32([3, 0, -1, 0, 1]), np.int32(4))
    each("SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN", x, ids[::-1], ids)
    each("Unique UniqueWithCounts", whole(9, low=0, high=4))
    each("ListDiff", whole(9), whole(5))
    each("LowerBound UpperBound", np.sort(whole(2, 6)), whole(2, 4))
    each("SparseToDense", np.int32([[0, 1], [2, 0]]), np.int32([3, 2]), real(2), np.float32(7))
    case("Partition", lambda x: tf.dynamic_partition(x, [1, 0, 1, 2, 0], 3), x, gradient=True)
    case("Bincount", lambda x: v1.bincount(x), ids)
    bounds = {"begin": [1, 0], "end": [4, 3], "strides": [2, 2]}
    case(
        "SliceUpdate", lambda x: raw.TensorStridedSliceUpdate(input=x, value=x[:2, :2], **bounds), x
    )


def products():
    a, square = real(2, 3, 4), real(2, 3, 3) + 4 * np.eye(3, dtype=np.float32)
    la = tf.linalg
    case("MatMul", lambda a, b: tf.matmul(a, b, True, True), real(3, 2), real(4, 3), gradient=True)
    case(
        "BatchMatMul", lambda a, b: tf.matmul(a, b, adjoint_b=True), a, real(1, 2, 4), gradient=True
    )
    case("Einsum", lambda a, b: tf.einsum("...ij,kj->...ki", a, b), a, real(2, 4), gradient=True)
    case("tensordot", lambda a, b: tf.tensordot(a, b, [[2], [0]]), a, real(4, 2), gradient=True)
    case(
        "solvers",
        lambda x: [
            la.inv(x),
            la.det(x),
            la.solve(x, x * x),
            la.triangular_solve(x, x),
            *la.slogdet(x),
        ],
        square,
    )
    case(
        "factors",
        lambda x: [
            la.cholesky(tf.matmul(x, x, True)),
            la.svd(x)[0],
            abs(la.qr(x)[1]),
            la.eigh(x)[0],
        ],
        square,
    )
    case(
        "diagonals",
        lambda x: [la.diag(x), la.diag_part(x), la.band_part(x, 1, 0), la.set_diag(x, x[..., 0])],
        a,
    )
    signal = tf.signal
    case(
        "FFT",
        lambda x: [
            signal.rfft(x, [6]),
            signal.irfft2d(signal.rfft2d(x)),
            signal.ifft(tf.complex(x, x)),
        ],
        a,
    )


def layers():
    nn, x, volumes = tf.nn, real(2, 5, 6, 2), real(1, 3, 4, 4, 2)
    kernel, edges = real(3, 2, 2, 3), [[0, 0], [1, 2], [0, 1], [0, 0]]
    for name, function in {
        "Conv2D": lambda x, w: nn.conv2d(x, w, [2, 1], "SAME"),
        "Conv2D explicit": lambda x, w: nn.conv2d(x, w, 1, edges),
        "atrous": lambda x, w: nn.atrous_conv2d(x, tf.ensure_shape(w, kernel.shape), 2, "SAME"),
        "Depthwise": lambda x, w: nn.depthwise_conv2d(x, w, [1, 2, 2, 1], "SAME"),
        "conv1d": lambda x, w: nn.conv1d(x[:, 0], w[0], 2, "VALID"),
        "transposed": lambda x, w: nn.conv2d_transpose(x[:, :2, :2], w[..., :2], [2, 4, 4, 2], 2),
    }.items():
        case(name, function, x / 2, kernel / 2, gradient=True)
    case("Conv2D dilated", lambda x, w: nn.conv2d(x, w, 1, "VALID", dilations=2), x, kernel)
    case(
        "Conv3D",
        lambda x, w: nn.conv3d(x, w, [1, 1, 2, 2, 1], "SAME"),
        volumes,
        real(2, 2, 2, 2, 2),
        gradient=True,
    )
    for pool in (nn.max_pool, nn.avg_pool):
        case(pool.__name__, lambda x, f=pool: f(x, [3, 2], 2, "SAME"), x, gradient=True)
        case(f"{pool.__name__} 3D", lambda x, f=pool: f(x, 2, 1, "VALID"), volumes, gradient=True)
    case("LRN", lambda x: nn.lrn(x, 1, 2.0, 0.5, 0.75), real(1, 2, 2, 5), gradient=True)
    case("BiasAdd", nn.bias_add, x[:, :2, :2], real(2), gradient=True)
    for training in (False, True):

        def normalized(x, scale, offset, training=training):
            moments = [0.5, -1.0], [2.0, 0.5]
            results = v1.nn.fused_batch_norm(
                x, scale, offset, *moments, is_training=training, exponential_avg_factor=0.25
            )
            return results[: 3 if training else 1]

        case(
            f"FusedBatchNorm {training}", normalized, x[:, :2, :3], real(2), real(2), gradient=True
        )
    logits = real(3, 4)
    each("Softmax LogSoftmax", logits, gradient=True)
    case(
        "cross entropy",
        lambda y, x: nn.softmax_cross_entropy_with_logits(nn.softmax(y), x),
        real(3, 4),
        logits,
        gradient=True,
    )
    case(
        "sparse cross entropy",
        nn.sparse_softmax_cross_entropy_with_logits,
        np.int32([0, 3, 1]),
        logits,
        gradient=True,
    )
    state = real(2, 3), real(2, 2), real(2, 2)
    peepholes = {"wci": real(2), "wcf": real(2), "wco": real(2), "use_peephole": True}
    case(
        "LSTMBlockCell",
        lambda x, c, h: raw.LSTMBlockCell(
            x=x, cs_prev=c, h_prev=h, w=real(5, 8), b=real(8), **peepholes
        ),
        *state,
    )
    each("GRUBlockCell", *state[:2], real(5, 4), real(5, 2), real(4), real(2))


def images():
    x = real(1, 3, 5, 2)
    for op in ("ResizeNearestNeighbor", "ResizeBilinear", "ResizeBicubic"):
        for mode in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
            resize = functools.partial(getattr(raw, op), size=[7, 3], **mode)
            case(" ".join([op, *mode]), lambda x, f=resize: f(images=x), x, gradient=bool(mode))
    each("ResizeArea", x, np.int32([2, 3]))
    each("RGBToHSV HSVToRGB", positive(2, 3))
    each("AdjustContrastv2 AdjustHue AdjustSaturation", positive(1, 2, 2, 3), np.float32(0.3))
    boxes = np.float32([[0.1, 0.2, 0.8, 0.9], [0.9, -0.2, 0.3, 0.7]])
    case(
        "CropAndResize",
        lambda x, b: [
            tf.image.crop_and_resize(x, b, [0, 0], [3, 2], m, 5.0) for m in ("bilinear", "nearest")
        ],
        x,
        boxes,
    )
    window = [1, 2, 3, 1], [1, 1, 2, 1], [1, 2, 1, 1]
    case(
        "patches",
        lambda x: [tf.image.extract_patches(x, *window, own) for own in ("SAME", "VALID")],
        x,
    )
    corners = positive(12, 2)
    case(
        "suppression",
        lambda b, s: tf.image.non_max_suppression(b, s, 6, 0.3, 0.25),
        np.hstack([corners, corners + 0.4]),
        positive(12),
    )


def raw_inputs():
    png = tf.io.encode_png(whole(3, 2, 3, low=0, high=256).astype(np.uint8)).numpy()
    case("DecodePng", lambda: [tf.io.decode_png(png), tf.io.decode_image(png, 3)])
    case("DecodeRaw", lambda x: tf.io.decode_raw(x, tf.int16), np.array([b"abcd", b"efgh"]))
    example = tf.train.Example()
    example.features.feature["x"].float_list.value.extend([1, 2])
    features = {
        "x": tf.io.FixedLenFeature([2], tf.float32),
        "absent": tf.io.FixedLenFeature([], tf.int64, 7),
        "any": tf.io.FixedLenSequenceFeature([], tf.float32, True),
    }
    text = example.SerializeToString()
    case("ParseExample", lambda: tf.io.parse_example([text, text], features))
    case("ParseSingleExample", lambda: tf.io.parse_single_example(text, features))


def rnn(x, w):
    steps = tf.TensorArray(tf.float32, tf.shape(x)[0]).unstack(x)

    def step(at, state, outputs):
        state = tf.tanh(tf.matmul(state, w) + steps.read(at))
        return at + 1, state, outputs.write(at, state)

    first = 0, tf.zeros_like(x[0]), tf.TensorArray(tf.float32, tf.shape(x)[0])
    _, last, outputs = tf.while_loop(lambda at, *_: at < tf.shape(x)[0], step, first)
    return outputs.stack() + last


def nested_loops(x):
    def outer(at, y):
        inner = tf.while_loop(lambda n, _: n <= at, lambda n, z: (n + 1, tf.sin(z) + x), (0, y))
        return at + 1, tf.cond(at % 2 > 0, lambda: inner[1] * 2, lambda: inner[1] - x)

    return tf.while_loop(lambda at, _: at < 3, outer, (0, x))[1]


def nested_branches(x):
    big, first = tf.reduce_sum(x) > 0, x[0] > 0

    def same_again():
        return tf.cond(big, lambda: tf.cond(first, lambda: x * x, lambda: tf.exp(x)), lambda: -x)

    def loop():
        return tf.while_loop(lambda y: tf.reduce_sum(y) < 9, lambda y: y * y + 1, [x])[0]

    return tf.cond(big, lambda: tf.cond(big, same_again, loop) * x, loop)


def growing(x):
    def step(at, y, kept):
        return at + 1, tf.concat([y, x], 0), kept.write(at, tf.reduce_sum(y))

    first = (
        0,
        tf.ones([1]),
        tf.TensorArray(tf.float32, 0, dynamic_size=True, clear_after_read=False),
    )
    shapes = tf.TensorShape([]), tf.TensorShape([None]), tf.TensorShape(None)
    _, y, kept = tf.while_loop(lambda at, *_: at < 3, step, first, shapes)
    return y, kept.stack(), kept.size(), kept.gather([2, 0])


def frozen_case(index, x):
    """Freezing turns a Case into a Switch and a Merge with many sides."""
    choose = tf.function(
        lambda at, x: tf.switch_case(at, [lambda: x + 1, lambda: x * x, lambda: -x])
    )
    frozen = convert_variables_to_constants_v2(choose.get_concrete_function(index, x))
    graph_def = frozen.graph.as_graph_def()
    assert "_SwitchN" in {node.op for node in graph_def.node}
    return tf.import_graph_def(graph_def, {"at": index, "x": x}, ["Identity:0"])


def frozen(function, x, lowered):
    concrete = tf.function(function, autograph=False).get_concrete_function(x)
    graph_def = convert_variables_to_constants_v2(concrete, lowered).graph.as_graph_def()
    return tf.import_graph_def(graph_def, {"x": x}, ["Identity:0"])


def checked_branch(x):
    """Freezing gives a Merge control inputs from both sides, which come after its result's use."""

    def checked():
        with tf.control_dependencies([tf.Assert(x[0] > 0, [x])]):
            return tf.exp(x)

    return tf.sin(tf.cond(x[0] > 0, checked, lambda: -x))


def inner_case(x):
    """Freezing leaves the many-sided Switch inside the branch's function."""
    sides = [lambda: x + 1, lambda: x * x, lambda: -x]
    index = tf.argmax(x, output_type=tf.int32)
    return tf.cond(x[0] > 0, lambda: tf.switch_case(index, sides), lambda: x)


def unlike_branches(x):
    """For the gradient, the sides leave values of different dtypes and ranks in one optional."""
    sides = [
        lambda: tf.where(x > 0, x * x, x),
        lambda: tf.gather(x, tf.argsort(x)) * tf.reduce_sum(x),
        lambda: tf.map_fn(tf.sin, x),
    ]
    index = tf.argmax(x, output_type=tf.int32)
    return tf.switch_case(index, sides) * tf.cond(x[0] > 0, *sides[:2])


def sparse_features():
    example = tf.train.Example()
    example.features.feature["a"].float_list.value.extend([1, 2])
    example.features.feature["b"].int64_list.value.extend([3, 4, 5])
    texts = [b"", example.SerializeToString()]
    features = {
        "a": tf.io.VarLenFeature(tf.float32),
        "b": tf.io.VarLenFeature(tf.int64),
        "c": tf.io.FixedLenFeature([], tf.int64, 7),
        "d": tf.io.FixedLenFeature([], tf.float32, 8),
    }

    def parse(serialized):
        a, b, c, d = map(tf.io.parse_example(serialized, features).get, "abcd")
        return tf.sparse.to_dense(a), b.indices, b.values, b.dense_shape, c, d

    case("VarLenFeature", lambda: parse(texts))
    case("VarLenFeature of one", lambda: parse(texts[1]))
    case("VarLenFeature in a call", lambda: tf.function(parse)(tf.constant(texts)))
    keys = {"sparse_keys": ["a", "b"], "sparse_types": [tf.float32, tf.int64], "dense_keys": ["c"]}
    keys |= {"dense_defaults": [np.int64(7)], "dense_shapes": [[]]}
    case("first ParseExample", lambda: raw.ParseExample(serialized=texts, names=[], **keys))
    case(
        "first ParseSingleExample",
        lambda: raw.ParseSingleExample(serialized=texts[1], num_sparse=2, **keys),
    )


def control_flow(form):
    x = positive(3)
    case(f"rnn {form}", rnn, real(3, 2, 2), real(2, 2), gradient=True)
    case(f"nested loops {form}", nested_loops, x, gradient=form == "v1")
    for sign, y in {"+": x, "-": -x, "+-": x * np.float32([-0.1, 1, 1])}.items():
        case(f"nested branches {sign} {form}", nested_branches, y, gradient=form == "v1")
        case(
            f"cond {sign} {form}",
            lambda x: tf.cond(x[0] > 0, lambda: tf.exp(x) * x, lambda: x[::-1]),
            y,
            gradient=True,
        )
    case(f"growing {form}", growing, x)
    case(
        f"map {form}",
        lambda x: [tf.map_fn(tf.cumsum, x), tf.scan(tf.multiply, x)],
        real(3, 2),
        gradient=True,
    )
    case(f"no iteration {form}", lambda x: tf.map_fn(tf.exp, x), real(0, 2))
    case(
        f"split {form}",
        lambda x: tf.TensorArray(tf.float32, 2).split(x, [2, 2]).concat(),
        real(4, 2),
    )
    for index in (-1, 0, 2):
        branches = [lambda n=n: tf.constant(n * 2.0) for n in range(4)]
        case(
            f"case {index} {form}",
            lambda at, own=branches: tf.switch_case(at, own),
            np.int32(index),
        )


for write in (elementwise, constants, reductions, layouts, indexing, products, layers, images):
    write()
raw_inputs()
control_flow("v2")
case("call", tf.function(lambda x: [*tf.math.top_k(x, 2), *tf.split(x, 3)]), real(3))
for index in (-1, 0, 1, 2):
    case(f"frozen case {index}", frozen_case, np.int32(index), real(2))
for at, x in enumerate(np.float32([[3, 1, -2], [1, 2, -1], [-1, 0.5, 2]])):
    case(f"checked branch {at}", lambda x: frozen(checked_branch, x, True), x)
    case(f"inner case {at}", lambda x: frozen(inner_case, x, False), x)
    case(f"unlike branches {at}", unlike_branches, x, gradient=True)
sparse_features()
v1.disable_control_flow_v2()
control_flow("v1")
Path(sys.argv[1], "ops.json.xz").write_bytes(lzma.compress(json.dumps(cases).encode()))

"""Arithmetic, comparisons, casts, activations and quantisation."""

import numpy as np
from support.onnx_cases.drawing import case, element_type


@case("""Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Cos Cosh Erf Exp Expm1 Floor HardSwish
    Identity IsNaN Log Log1p Mish Neg Not Reciprocal Relu Round Sigmoid Sign Sin Sinh Softplus
    Softsign Sqrt Tan Tanh Celu Elu HardSigmoid LeakyRelu ThresholdedRelu Selu Gelu IsInf Shrink
    Swish""")
def unary(d):
    # Some kernels take integers as float32, which has too few digits for the largest.
    make = d.wild if d.dtype().kind == "f" or d.op_type != "Shrink" else d.plain
    return d.node(
        make(d.shape()),
        **{key: d.pick(None, 0.25, 1.5, -1.0, 3.0) for key in ("alpha", "beta", "gamma", "bias")},
        lambd=d.pick(None, 0.0, 1.5, 2.0, -1.5),
        approximate=d.pick(None, "none", "tanh"),
        detect_negative=d.flag(),
        detect_positive=d.flag(),
    )


def operands(d, count):
    shape = d.shape()
    return [d.wild(d.pick(shape, d.broadcasting_to(shape)), index) for index in range(count)]


@case("""Add And BitwiseAnd BitwiseOr BitwiseXor Equal Greater GreaterOrEqual Less LessOrEqual Mul
    Or Sub Xor""")
def binary(d):
    return d.node(*operands(d, 2))


@case("Max Min Sum Mean")
def variadic(d):
    return d.node(*operands(d, d.int(1, 4)))


@case("Where")
def where(d):
    return d.node(*operands(d, 3))


@case("SwiGLU GeGLU")
def gated(d):
    shape = d.shape()
    options = {"alpha": d.pick(None, 0.5), "approximate": d.pick(None, "tanh")}
    return d.node(d.wild(shape), d.wild(shape), **options)


@case("Div Mod")
def divide(d):
    x, y = operands(d, 2)
    if x.dtype.kind != "f":  # The processor traps these, which would end the test's process.
        y = np.where((y == 0) | ((y == -1) & (x == np.iinfo(x.dtype).min).any()), 3, y)
    return d.node(x, y, fmod=1 if x.dtype.kind == "f" and d.opset < 28 else d.flag())


@case("Pow")
def power(d):
    x, y = operands(d, 2)
    if d.chance(0.3):
        y = np.array(d.pick(0, 1, 2, 3), y.dtype)
    if x.dtype.kind != "f":  # A result that is no integer of the dtype is undefined.
        x, y = d.plain(x.shape), d.plain(y.shape, 1)
        x = np.where(x == 0, 1, abs(x) if y.dtype.kind == "f" else x)
    return d.node(x, y)


@case("BitShift")
def shift(d):
    x, y = operands(d, 2)
    return d.node(x, y, direction=d.pick("LEFT", "RIGHT"))


@case("PRelu")
def parametric_relu(d):
    shape = d.shape()
    return d.node(d.wild(shape), d.wild(d.broadcasting_to(shape)))


@case("Clip")
def clip(d):
    x = d.wild(d.shape())
    if d.has("min"):
        return d.node(x, min=d.pick(None, -1.0, 2.0), max=d.pick(None, 0.5, 1e9))
    low, high = (d.maybe(np.nan_to_num(d.wild([]))) for _ in range(2))
    return d.node(x, low, high)


@case("Cast CastLike")
def cast(d):
    x = d.wild(d.shape(), d.pick(0, 0, 0, "O"))
    to = d.dtype(1) if d.op_type == "CastLike" else d.dtype(output=True)
    to = np.dtype("O") if d.chance(0.25) else to
    if x.dtype.kind == "O" and to.kind != "O":
        texts = ["0", "1", "7", "+12", "100"]
        texts += {"f": ["-1e-5", "1E8", "3.25", "INF", "-inf", "NaN"], "i": ["-3", "100.5"]}.get(
            to.kind, [str(np.iinfo(to).max)] if to.kind == "u" else []
        )
        x = np.array(d.rng.choice(texts, x.shape), object)
    elif x.dtype.kind == "f" and to.kind in "iu":  # Undefined out of range.
        x = np.where(abs(x) <= 100, abs(x) if to.kind == "u" else x, 0)
    return (
        d.node(x, d.plain([1], to)) if d.op_type == "CastLike" else d.node(x, to=element_type(to))
    )


@case("BitCast")
def reinterpret(d):
    size = d.pick(1, 2, 4, 8)
    kinds = "iu" if size == 1 else "iuf"
    source, to = (np.dtype(f"{d.pick(*kinds)}{size}") for _ in range(2))
    return d.node(d.wild(d.shape(), source), to=element_type(to))


def scales(d, shape, dtype):
    return np.asarray(d.rng.choice([0.5, 0.03, 2, 0.11], shape), dtype)


@case("QuantizeLinear DequantizeLinear")
def quantize(d):
    shape = d.shape()
    axis, block, each = None, None, d.pick([], [], [1])
    if shape and d.has("axis") and d.chance():
        axis = d.axis(len(shape))
        each = [shape[axis]]
        if d.has("block_size") and shape[axis] > 1 and d.chance():
            block, each = 2, list(shape)
            each[axis] = (shape[axis] + 1) // 2
    x, zero = d.wild(shape), d.maybe(d.wild(each, 2))
    if x.dtype.kind == "f":  # NaN has no integer.
        x = np.where(np.isnan(x), 0, x)
    elif x.dtype == np.int32 and d.op_type == "DequantizeLinear":
        zero = None
    dtype = x.dtype if x.dtype.kind == "f" else d.dtype(1)
    scale = scales(d, each, dtype) if dtype.kind == "f" else np.full(each, 2, dtype)
    return d.node(x, scale, zero, axis=axis, block_size=block)


@case("DynamicQuantizeLinear")
def quantize_by_range(d):
    x = d.plain(d.shape())
    return d.node(d.pick(x, x, abs(x), -abs(x), x * 0), outputs=3)


@case("Pack Unpack")
def pack(d):
    shape, bits = d.shape(1), d.int(1, 8)
    axis = d.axis(len(shape))
    if d.op_type == "Pack":
        return d.node(d.rng.integers(0, 2**bits, shape, np.uint8), bits=bits, axis=axis)
    count = shape[axis]
    shape[axis] = -(-count * bits // (8 * d.dtype().itemsize))
    return d.node(d.wild(shape), np.int64(count), bits=bits, axis=axis)

"""Ops that combine or rank elements: reductions, normalisation, losses and products."""

import numpy as np
from support.onnx_cases.drawing import case, int64
from support.onnx_cases.elementwise import scales


@case("""ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare""")
def reduce(d):
    shape = d.shape()
    x, axes = d.plain(shape), d.maybe(d.axes(len(shape), 0))
    if d.op_type in ("ReduceMax", "ReduceMin"):
        x = d.wild(shape)
    elif x.dtype.kind == "f":  # Whether a sum overflows depends on its order.
        x = d.wild(shape)
        x = np.where((abs(x) >= 100) & np.isfinite(x), 2, x)
    elif d.op_type == "ReduceProd":
        x = np.where(d.rng.random(shape) < 8 / max(x.size, 1), x, 1).astype(x.dtype)
    elif "Log" in d.op_type:  # The logarithm of 0 is no integer.
        x = abs(d.plain([n or 1 for n in shape])) + 1
    if d.has("axes"):
        return d.node(x, axes=axes, keepdims=d.flag())
    return d.node(x, int64(axes), keepdims=d.flag(), noop_with_empty_axes=d.flag())


def along_an_axis(d, make):
    """A tensor, and an axis of it that is not empty."""
    shape = d.shape(1)
    axis = d.axis(len(shape))
    shape[axis] = shape[axis] or 2
    return make(shape), axis


@case("ArgMax ArgMin")
def position(d):
    x, axis = along_an_axis(d, d.wild)
    return d.node(x, axis=axis, keepdims=d.flag(), select_last_index=d.flag())


@case("TopK")
def top_k(d):
    x, axis = along_an_axis(d, d.wild)
    k = d.int(d.has("k"), x.shape[axis])
    return d.node(
        x, None if d.has("k") else int64([k]), outputs=2, k=k, axis=axis, largest=d.flag()
    )


@case("Hardmax")
def hardmax(d):
    shape = d.shape(1, empty=0)
    shape[0] = d.batch() if len(shape) > 1 else shape[0]
    return d.node(d.wild(shape), axis=d.pick(-1, d.int(len(shape) > 1, len(shape) - 1)))


@case("Softmax LogSoftmax LogCumSumExp")
def distribution(d):
    shape = d.shape(1)
    return d.node(d.wild(shape), axis=d.axis(len(shape)))


@case("CumSum CumProd")
def accumulate(d):
    shape = d.shape(1)
    axis = np.array(d.axis(len(shape)), d.dtype(1))
    x = d.wild(shape)
    x = np.where((abs(x) >= 100) & np.isfinite(x), 2, x) if x.dtype.kind == "f" else x
    return d.node(x, axis, exclusive=d.flag(), reverse=d.flag())


def positive(d, shape, dtype=0):
    x = d.plain(shape, dtype)
    return np.asarray(abs(x) + 0.5, x.dtype)


@case("LpNormalization")
def unit_norm(d):
    shape = d.shape(1)
    x = d.plain(shape)
    return d.node(
        d.pick(x, x, x * 0), axis=d.int(-len(shape), len(shape) - 1), p=d.pick(None, 1, 2)
    )


@case("MeanVarianceNormalization")
def standardize(d):
    axes = d.maybe(d.axes(rank := d.int(1, 4)))
    x = d.plain([n * 2 for n in (d.shape(4, 4) if axes is None else d.shape(rank, rank))])
    return d.node(d.pick(x, x, x, x * 0), axes=axes, epsilon=d.pick(None, 0.5))


@case("LayerNormalization RMSNormalization")
def layer_norm(d):
    shape = d.shape(1)
    axis = d.axis(len(shape))
    shape[axis:] = [n or 2 for n in shape[axis:]]
    each = d.pick(shape[axis:], shape[axis:], d.broadcasting_to(shape))
    x, options = d.plain(shape), {"axis": axis, "epsilon": d.pick(None, 0.5)}
    if d.op_type == "RMSNormalization":
        return d.node(x, d.plain(each, x.dtype), **options)
    return d.node(x, d.plain(each), d.maybe(d.plain(each)), outputs=d.pick(1, 1, 3), **options)


@case("InstanceNormalization GroupNormalization")
def group_norm(d):
    groups = d.int(1, 3)
    channels = groups * d.int(1, 2)
    x = d.plain([d.batch(), channels, *d.ints(d.int(1, 3), 2, 4)])
    each = [groups if d.has("num_groups") and d.opset < 21 else channels]
    return d.node(x, d.plain(each), d.plain(each), num_groups=groups, epsilon=d.pick(None, 0.5))


@case("BatchNormalization")
def batch_norm(d):
    training = d.has("training_mode") and d.chance()
    shape = [d.int(2, 3) if training else d.batch(), *d.ints(d.int(1, 4), 1, 3)]
    each = shape[1:2]
    return d.node(
        *(d.plain(shape), d.plain(each, 1), d.plain(each, 2), d.plain(each, 3)),
        positive(d, each, 4),
        outputs=3 if training else 1,
        training_mode=int(training),
        epsilon=d.pick(None, 0.5),
        momentum=d.pick(None, 0.25),
    )


@case("LRN")
def local_response(d):
    options = {key: d.pick(None, 0.5, 2.0) for key in ("alpha", "beta", "bias")}
    return d.node(d.plain([d.batch(), *d.ints(3, 1, 5)]), size=d.pick(1, 3, 5), **options)


@case("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(d):
    batch, classes, *rest = d.shape(2, empty=0)
    labels = np.asarray(d.rng.integers(0, classes, [batch, *rest]), d.dtype(1))
    ignored = d.pick(None, -1, 10, 0)
    if ignored is not None:
        labels = np.where(d.rng.random(labels.shape) < 0.3, ignored, labels)
    return d.node(
        *(d.plain([batch, classes, *rest]), labels, d.maybe(positive(d, [classes]))),
        outputs=d.int(1, len(d.schema.outputs)),
        ignore_index=ignored,
        reduction=d.pick(None, "none", "sum"),
    )


def factor_shapes(d):
    m, k, n = d.shape(3, 3)
    batch = d.shape(0, 2)
    left = d.pick([k], [*batch, m, k], [*d.broadcasting_to(batch), m, k])
    return left, d.pick([k], [k, n], [*d.broadcasting_to(batch), k, n])


@case("MatMul")
def matmul(d):
    left, right = factor_shapes(d)
    make = d.plain if d.dtype().kind == "f" else d.wild
    return d.node(make(left), make(right))


@case("MatMulInteger QLinearMatMul")
def integer_matmul(d):
    left, right = factor_shapes(d)
    each = d.pick([], [1], right[-1:] if len(right) == 2 else [])
    if d.op_type == "MatMulInteger":
        zeros = d.maybe(d.wild(d.pick([], [1]))), d.maybe(d.wild(each, 1))
        return d.node(d.plain(left), d.wild(right, 1), *zeros)
    a = d.plain(left), scales(d, [], d.dtype(1)), d.plain([])
    b = d.plain(right, 3), scales(d, each, d.dtype(1)), d.plain(each, 3)
    return d.node(*a, *b, np.array(0.37, d.dtype(1)), d.wild([], 7))


@case("Gemm")
def gemm(d):
    (m, k, n), flips = d.shape(3, 3), [d.flag(), d.flag()]
    a, b = d.plain([k, m] if flips[0] else [m, k]), d.plain([n, k] if flips[1] else [k, n])
    c = d.plain(d.broadcasting_to([m, n])) if d.opset < 11 or d.chance() else None
    factors = [None, 0.0, 2.0] + [0.5, -1.0] * (a.dtype.kind == "f")
    options = {"alpha": d.pick(*factors), "beta": d.pick(*factors)}
    return d.node(a, b, c, transA=flips[0], transB=flips[1], **options)


@case("GroupedMatMul")
def grouped_matmul(d):
    (m, k, n), groups, flip = d.shape(3, 3), d.int(1, 3), d.flag()
    weights = d.plain([groups, n, k] if flip else [groups, k, n])
    picks = np.asarray(d.rng.integers(0, groups, [m, d.int(1, 2)]), d.dtype(2))
    return d.node(d.plain([m, k]), weights, picks, d.maybe(d.plain([groups, n])), transB=flip)


@case("Einsum")
def einsum(d):
    equation = d.pick(
        *["ij,jk->ik", "ij,jk", "ji", "ii->i", "ii", "i,i", "i,j->ji", "ij->", "bij, bjk -> bik"],
        *["...ij,...jk->...ik", "...i->...", "i...->...i", "ij,jk,kb->ib", "...ii->...i", "iB,Bj"],
        *["jB", "i,->i", "...j,j"],
    )
    lengths = {letter: [n] for letter, n in zip("ijkbB", d.shape(5, 5), strict=True)}
    lengths["."] = d.shape(0, 2)
    terms = equation.replace(" ", "").replace("...", ".").partition("->")[0].split(",")
    shapes = [[n for letter in term for n in lengths[letter]] for term in terms]
    return d.node(*map(d.plain, shapes), equation=equation)


@case("Det")
def determinant(d):
    size = d.int(1, 3)
    x = d.plain([*d.shape(0, 2), size, size])
    return d.node(d.pick(x, x, x * 0))

"""Ops that make, rearrange or index tensors."""

import math

import numpy as np
from onnx import numpy_helper
from support.onnx_cases.drawing import case, element_type, int64


@case("Shape Size NonZero")
def measure(d):
    x = d.wild(d.shape())
    return d.node(x, start=d.maybe(d.int(-6, 6)), end=d.maybe(d.int(-6, 6)))


@case("Constant")
def constant(d):
    options = {"value": numpy_helper.from_array(d.wild(d.shape(), d.dtype(output=True)))}
    options |= {"value_float": 0.1, "value_floats": [1e-9, 2.0], "value_int": -(2**63)}
    options |= {"value_ints": [2**63 - 1, 0], "value_string": "é", "value_strings": ["", "a"]}
    key = d.pick("value", d.pick(*filter(d.has, options)))
    return d.node(**{key: options[key]})


@case("ConstantOfShape")
def constant_of_shape(d):
    value = numpy_helper.from_array(d.wild([1], d.dtype(output=True)))
    return d.node(int64(d.shape()), value=d.pick(None, value, value))


@case("EyeLike")
def eye_like(d):
    dtype = d.maybe(element_type(d.dtype(output=True)))
    return d.node(d.plain(d.shape(2, 2)), k=d.maybe(d.int(-5, 5)), dtype=dtype)


@case("Range")
def numbers(d):
    start, limit, delta = (d.plain([]) for _ in range(3))
    delta = np.where(abs(delta) < 0.2, 1, delta)
    if start.dtype.kind == "i" and d.chance(0.3):
        top = np.iinfo(start.dtype).max
        start, limit = (np.array(top - d.int(0, 9), start.dtype) for _ in range(2))
    return d.node(start, limit, delta)


@case("RandomNormal RandomUniform RandomNormalLike RandomUniformLike Bernoulli Multinomial")
def random(d):
    shape = d.shape(2, 2, empty=0) if d.op_type == "Multinomial" else d.shape(1)
    dtype = element_type(d.dtype(output=True))
    x = None if d.has("shape") else np.full(shape, "" if d.dtype().kind == "O" else 0.5, d.dtype())
    dtype = dtype if x is not None and x.dtype.kind != "f" else d.maybe(dtype)
    return d.node(x, is_random=True, shape=shape, dtype=dtype, seed=d.maybe(1.5), sample_size=3)


@case("Dropout")
def dropout(d):
    x = d.wild(d.shape())
    if d.has("ratio"):
        return d.node(x, ratio=d.maybe(0.25))
    training = d.maybe(np.array(d.chance()))
    ratio = np.array(0, d.dtype(1)) if training else d.maybe(np.array(0.25, d.dtype(1)))
    return d.node(x, ratio, training, outputs=d.int(1, 2), seed=d.maybe(3))


@case("Reshape")
def reshape(d):
    shape, literal = d.shape(), d.has("allowzero") and d.chance()
    cut = d.int(0, len(shape))
    wanted = [*shape[:cut], math.prod(shape[cut:]), *[1] * d.int(0, 2)]
    if not literal:
        wanted = [0 if at < cut and d.chance() else n for at, n in enumerate(wanted)]
    if 0 in shape[cut:] and not literal:
        wanted[cut] = -1
    elif 0 not in shape and d.chance():
        wanted[d.int(0, len(wanted) - 1)] = -1
    wanted = [] if math.prod(shape) == 1 and d.chance() else wanted
    return d.node(d.wild(shape), int64(wanted), allowzero=int(literal))


@case("Flatten")
def flatten(d):
    shape = d.shape()
    return d.node(d.wild(shape), axis=d.int(-len(shape) * (d.opset >= 11), len(shape)))


@case("Transpose")
def transpose(d):
    shape = d.shape()
    return d.node(d.wild(shape), perm=d.maybe(d.rng.permutation(len(shape)).tolist()))


def with_axes(d, x, axes):
    return d.node(x, axes=axes) if d.has("axes") else d.node(x, int64(axes))


@case("Squeeze")
def squeeze(d):
    shape = d.shape()
    axes = d.axes(len(shape), 0)
    for axis in axes:
        shape[axis] = 1
    return with_axes(d, d.wild(shape), d.pick(None, axes, axes))


@case("Unsqueeze")
def unsqueeze(d):
    rank = d.int(1, 5)
    axes = d.axes(rank, int(d.has("axes")))
    return with_axes(d, d.wild(d.shape(rank - len(axes), rank - len(axes))), axes)


def resized(shape, axis, length):
    shape = list(shape)
    shape[axis] = length
    return shape


@case("Concat")
def concat(d):
    shape = d.shape(1)
    axis = d.axis(len(shape))
    parts = [d.wild(resized(shape, axis, n)) for n in d.ints(d.int(1, 3), 0, 3)]
    return d.node(*parts, axis=axis)


@case("Split")
def split(d):
    shape, count = d.shape(1), d.int(1, 3)
    axis, sizes = d.axis(len(shape)), d.maybe(d.ints(count, 0, 3))
    even = count * d.int(2, 3) - (d.has("num_outputs") and d.chance())
    x = d.wild(resized(shape, axis, even if sizes is None else sum(sizes)))
    if d.has("split"):
        return d.node(x, outputs=count, axis=axis, split=sizes)
    return d.node(x, int64(sizes), outputs=count, axis=axis, num_outputs=None if sizes else count)


@case("Slice")
def cut(d):
    shape = d.shape(1)
    axes = d.maybe(d.axes(len(shape)))
    count = d.int(1, len(shape)) if axes is None else len(axes)
    info = np.iinfo(np.int64 if d.has("starts") else d.dtype(1))
    starts, ends = (
        [d.pick(info.min, info.max, *d.ints(5, -6, 6)) for _ in range(count)] for _ in range(2)
    )
    if d.has("starts"):
        return d.node(d.wild(shape), starts=starts, ends=ends, axes=axes)
    steps = d.maybe([d.pick(1, 2, -1, -1, -3, 1000) for _ in range(count)])
    vectors = [v if v is None else np.array(v, info.dtype) for v in (starts, ends, axes, steps)]
    return d.node(d.wild(shape), *vectors)


@case("Expand")
def expand(d):
    shape = d.shape()
    return d.node(d.wild(d.broadcasting_to(shape)), int64(d.broadcasting_to(shape)))


@case("Tile")
def tile(d):
    shape = d.shape()
    return d.node(d.wild(shape), int64([d.pick(0, 1, 1, 2, 2, 3) for _ in shape]))


@case("DepthToSpace SpaceToDepth")
def blocks(d):
    size, (batch, depth, height, width) = d.int(1, 3), d.shape(4, 4)
    shape = [batch, depth * size**2, height, width]
    shape = shape if d.op_type == "DepthToSpace" else [batch, depth, height * size, width * size]
    return d.node(d.wild(shape), blocksize=size, mode=d.pick(None, "DCR", "CRD"))


@case("Pad")
def pad(d):
    mode = d.pick(None, "constant", "edge", "reflect", *["wrap"] * (d.opset >= 19))
    shape = d.shape(1, empty=0.12 * (mode in (None, "constant")))
    axes = d.maybe(d.axes(len(shape))) if d.opset >= 18 else None
    sides = []
    for axis in axes or range(len(shape)):
        crops = [d.pick(0, 0, 0, -1) * (shape[axis] > 2) for _ in range(2)]
        most = shape[axis] + sum(crops) - 1 if mode == "reflect" else 5
        sides.append([crop or d.int(0, most) for crop in crops])
    pads = [side[at] for at in (0, 1) for side in sides]
    if d.has("pads"):
        return d.node(d.wild(shape), pads=pads, mode=mode, value=d.maybe(1.5))
    axes = axes and np.array(axes, d.dtype(3))
    return d.node(d.wild(shape), int64(pads), d.maybe(d.wild([])), axes, mode=mode)


@case("CenterCropPad")
def center(d):
    shape = d.shape(1, empty=0)
    axes = d.maybe(d.axes(len(shape)))
    return d.node(d.wild(shape), np.array(d.ints(len(axes or shape), 1, 6), d.dtype(1)), axes=axes)


@case("Trilu")
def triangle(d):
    k = d.maybe(d.pick(*d.ints(6, -5, 5), 2**40, -(2**40)))
    return d.node(d.wild(d.shape(2)), int64(k), upper=d.flag())


@case("Gather")
def gather(d):
    shape = d.shape(1)
    axis = d.axis(len(shape))
    shape[axis] = shape[axis] or 1
    return d.node(d.wild(shape), d.indices(d.shape(0, 2), shape[axis], d.dtype(1)), axis=axis)


def reduction(d, dtype):
    options = [None] + ["add", "mul"] * (d.opset >= 16) + ["max", "min"] * (d.opset >= 18)
    return None if dtype.kind == "O" else d.pick(*options)


@case("GatherElements Scatter ScatterElements")
def elements(d):
    shape = d.shape(1, empty=0)
    axis = d.axis(len(shape))
    lengths = resized([d.int(1, n) for n in shape], axis, d.int(0, shape[axis]))
    x, indices = d.wild(shape), d.indices(lengths, shape[axis], d.dtype(1))
    if d.op_type == "GatherElements":
        return d.node(x, indices, axis=axis)
    if not (how := reduction(d, x.dtype)):  # Then no place may be written twice.
        distinct = d.rng.random(resized(lengths, axis, shape[axis])).argsort(axis)
        distinct = distinct.take(range(lengths[axis]), axis)
        indices = (distinct - shape[axis] * (indices < 0)).astype(indices.dtype)
    return d.node(d.plain(shape) if how else x, indices, d.wild(lengths), axis=axis, reduction=how)


@case("GatherND")
def gather_nd(d):
    shape = d.shape(1, empty=0)
    batch = d.int(0, len(shape) - 1) if d.has("batch_dims") else 0
    depth = d.int(1, len(shape) - batch)
    indices = d.indices([*shape[:batch], *d.shape(0, 2), depth], shape[batch : batch + depth])
    return d.node(d.wild(shape), indices, batch_dims=batch)


@case("ScatterND")
def scatter_nd(d):
    shape, lead = d.shape(1, empty=0), d.shape(0, 2)
    depth, how = d.int(1, len(shape)), reduction(d, d.dtype())
    indices = d.indices([*lead, depth], shape[:depth])
    if not how:
        lead = [d.int(0, math.prod(shape[:depth]))]
        places = d.rng.permutation(math.prod(shape[:depth]))[: lead[0]]
        indices = np.stack(np.unravel_index(places, shape[:depth]), -1)
        indices -= int64(shape[:depth]) * d.rng.integers(0, 2, indices.shape)
    return d.node(d.plain(shape), indices, d.wild([*lead, *shape[depth:]]), reduction=how)


@case("TensorScatter")
def update_cache(d):
    shape, mode = d.shape(2, empty=0), d.pick(None, "circular")
    axis = d.int(1, len(shape) - 1)
    count = d.int(1, shape[axis])
    starts = d.maybe(d.ints(shape[0], 0, 9 if mode else shape[axis] - count))
    update = d.wild(resized(shape, axis, count))
    return d.node(
        d.wild(shape), update, int64(starts), axis=axis - d.pick(0, len(shape)), mode=mode
    )


@case("Compress")
def compress(d):
    shape = d.shape(1)
    axis = d.maybe(d.axis(len(shape)))
    length = math.prod(shape) if axis is None else shape[axis]
    return d.node(d.wild(shape), d.plain([d.pick(length, d.int(0, length))], bool), axis=axis)


@case("OneHot")
def one_hot(d):
    shape = d.shape()
    indices = d.plain(shape) if d.opset >= 11 else abs(d.plain(shape))
    indices = np.trunc(indices) if indices.dtype.kind == "f" and d.chance() else indices
    depth = np.full(d.pick([], [1]), d.int(1, 4), d.dtype(1))
    return d.node(indices, depth, d.wild([2], 2), axis=d.maybe(d.axis(len(shape) + 1)))


@case("ReverseSequence")
def reverse_sequence(d):
    shape, batch = d.shape(2), d.int(0, 1)
    lengths = int64(d.ints(shape[batch], 0, shape[1 - batch]))
    return d.node(d.wild(shape), lengths, batch_axis=batch, time_axis=1 - batch)


@case("Unique")
def unique(d):
    shape = d.shape(1, 3)
    x = d.wild(shape)
    x = np.where(np.isnan(x), 0, x.round()) if x.dtype.kind == "f" else x  # NaN has no order.
    return d.node(x, outputs=d.int(1, 4), axis=d.maybe(d.axis(len(shape))), sorted=d.flag())

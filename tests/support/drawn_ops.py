"""Ops with generated attributes, for a float64 input of a given shape.

Each takes a `random.Random` and the shape. It returns a function of that input and of any others,
followed by the shapes of those others; or None if it does not apply to the shape.
"""

import math

import numpy as np

import graphspan as gs
from graphspan.ops.base.core import emit
from graphspan.ops.nn.attention import Attention
from graphspan.ops.nn.windows.pooling import AvgPool, MaxPool

OPS = {}
LENGTHS = [0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7, 9, 12]


def drawn(ranks=range(1, 5), filled=False):
    """Register an op for inputs of these ranks, which have elements if `filled`."""

    def register(draw):
        OPS[draw.__name__] = draw, ranks, filled
        return draw

    return register


def shape_for(r, name):
    _, ranks, filled = OPS[name]
    return tuple(max(r.choice(LENGTHS), int(filled)) for _ in range(r.choice(ranks)))


def applies(name, shape):
    _, ranks, filled = OPS[name]
    return len(shape) in ranks and not (filled and 0 in shape)


def an_axis(r, shape):
    return r.randrange(-len(shape), len(shape))


def with_length(shape, axis, *lengths):
    axis %= len(shape)
    return (*shape[:axis], *lengths, *shape[axis + 1 :])


def broadcastable(r, shape):
    return tuple(r.choice([n, n, 1]) for n in shape[r.randint(0, len(shape)) :])


def below(r, limit, shape):
    return np.array([r.randrange(limit) for _ in range(math.prod(shape))], np.int32).reshape(shape)


def late(value):
    """The value, which no pass can know before the step runs."""
    return gs.constant(value) + gs.cast(gs.random_uniform([]), gs.int32)


def a_subscript(r, shape):
    """A function that makes it, since some of its bounds are tensors."""
    entries = []
    for n in shape:
        bounds = [r.choice([None, r.randint(-n - 1, n + 1)]) for _ in range(2)]
        strided = [*bounds, r.choice([1, 1, 1, 2, 3, -1, -2])]
        entries.append(r.choice([strided, strided, [None], r.randrange(-n, n) if n else [None]]))
        entries += [None] * (r.random() < 0.1)
    if r.random() < 0.2:
        entries[: r.randint(0, len(entries))] = [...]
    known = late if r.random() < 0.15 else int

    def made(entry):
        if isinstance(entry, list):
            return slice(*(n if n is None else known(n) for n in entry[:2]), *entry[2:])
        return known(entry) if isinstance(entry, int) else entry

    return lambda: tuple(map(made, entries))


@drawn(range(5))
def unary(r, shape):
    return (r.choice([gs.tanh, gs.sin, gs.nn.relu, gs.negative, gs.identity, lambda x: x + 1]),)


@drawn(range(5))
def binary(r, shape):
    choices = [gs.add, gs.subtract, gs.multiply, lambda x, y: gs.where_v2(y > 0.1, x, y)]
    return r.choice(choices), r.choice([shape, broadcastable(r, shape)])


@drawn(range(5))
def through_dtype(r, shape):
    dtype = r.choice([gs.int32, gs.int64, gs.bool, gs.float16, gs.uint8, gs.string])
    move, *others = OPS[r.choice(["subscript", "transpose", "roll", "tile", "reshape"])][0](
        r, shape or (1,)
    )

    def f(x):
        x = gs.cast(gs.abs(gs.tanh(x)) * 7.3, gs.int32)
        x = x if shape else x[None]
        if dtype is gs.string:
            return gs.string_to_number(move(gs.as_string(x)), gs.float64)
        return gs.cast(move(gs.cast(x, dtype)), gs.float64)

    return f, *others


@drawn()
def reduction(r, shape):
    axes = r.choice([None, r.sample(range(len(shape)), r.randint(0, len(shape)))])
    filled = [gs.reduce_mean, gs.reduce_max, gs.reduce_min, gs.reduce_logsumexp]
    f, keep = r.choice([gs.reduce_sum] * 2 + filled * (0 not in shape)), r.random() < 0.5
    return (lambda x: f(x, axes, keepdims=keep),)


@drawn(filled=True)
def normalized(r, shape):
    axis, f = an_axis(r, shape), r.choice([gs.nn.softmax, gs.nn.log_softmax, gs.nn.l2_normalize])
    return (lambda x: f(x, axis),)


@drawn(filled=True)
def ranking(r, shape):
    axis, k = an_axis(r, shape), r.randint(0, shape[-1])
    choices = [
        lambda x: gs.cast(gs.argmax(gs.floor(x + 0.123), axis), gs.float64),
        lambda x: gs.cast(gs.argmin(gs.floor(x + 0.123), axis), gs.float64),
        lambda x: gs.nn.top_k(x, k)[0],
        lambda x: gs.cast(gs.nn.top_k(gs.floor(x + 0.123), k)[1], gs.float64),
        lambda x: gs.sort(x, axis),
    ]
    return (r.choice(choices),)


@drawn()
def scan(r, shape):
    f, options = r.choice([gs.cumsum, gs.cumprod]), (r.random() < 0.5, r.random() < 0.5)
    axis = an_axis(r, shape)
    return (lambda x: f(gs.cos(x), axis, *options),)


@drawn()
def subscript(r, shape):
    key = a_subscript(r, shape)
    return (lambda x: x[key()],)


@drawn()
def window(r, shape):
    begin = [r.randint(0, n) for n in shape]
    size = [r.choice([-1, r.randint(0, n - b)]) for n, b in zip(shape, begin, strict=True)]
    known = r.choice([list, list, late])
    return (lambda x: gs.slice(x, known(begin), size),)


@drawn(filled=True)
def pad(r, shape):
    mode = r.choice(["CONSTANT", "REFLECT", "SYMMETRIC"])
    most = [{"CONSTANT": 4, "REFLECT": n - 1, "SYMMETRIC": n}[mode] for n in shape]
    widths, fill = [[r.randint(0, min(n, 4)) for _ in "lr"] for n in most], r.choice([0, 1.5])
    known = r.choice([list, list, list, late])
    return (lambda x: gs.pad(x, known(widths), mode, constant_values=fill),)


@drawn()
def concat(r, shape):
    axis, at = an_axis(r, shape), r.randint(0, 2)
    others = [with_length(shape, axis, r.choice(LENGTHS)) for _ in range(r.randint(1, 2))]
    return lambda x, *rest: gs.concat([*rest[:at], x, *rest[at:]], axis), *others


@drawn()
def split(r, shape):
    axis = an_axis(r, shape)
    cuts = [0, *sorted(r.randint(0, shape[axis]) for _ in range(2)), shape[axis]]
    sizes, pick = np.diff(cuts).tolist(), r.randrange(3)
    if shape[axis] and r.random() < 0.4:
        return (lambda x: gs.unstack(x, shape[axis], axis)[pick % shape[axis]],)
    return (lambda x: gs.split(x, sizes, axis)[pick],)


@drawn(range(4))
def stack(r, shape):
    axis = an_axis(r, (*shape, 2))
    return lambda x, y: gs.stack([x, y], axis), shape


@drawn()
def roll(r, shape):
    axes = [an_axis(r, shape) for _ in range(r.randint(1, 3))]
    shifts = [r.randint(-13, 13) for _ in axes]
    return (r.choice([lambda x: gs.roll(x, shifts, axes), lambda x: gs.reverse(x, axes[:1])]),)


@drawn()
def transpose(r, shape):
    order = r.sample(range(len(shape)), len(shape))
    return (lambda x: gs.transpose(x, order),)


@drawn()
def tile(r, shape):
    times = [r.choice([1, 1, 2]) for _ in shape]
    return (lambda x: gs.tile(x, times),)


@drawn(range(4))
def broadcast(r, shape):
    target = [r.choice([1, 3]), *(r.choice([1, 4]) if n == 1 else n for n in shape)]
    return (lambda x: gs.broadcast_to(x, gs.constant(target)),)


@drawn()
def reshape(r, shape):
    left, target = math.prod(shape), []
    for _ in range(r.randint(0, 3)):
        target.append(r.choice([n for n in range(1, 13) if left % n == 0]))
        left //= target[-1]
    target.insert(r.randint(0, len(target)), r.choice([left, -1]))
    return (lambda x: gs.reshape(x, target),)


@drawn(range(2, 5))
def matmul(r, shape):
    first, second, n = r.random() < 0.5, r.random() < 0.5, r.choice(LENGTHS)
    inner = shape[-1 - first]
    other = *broadcastable(r, shape[:-2]), *((n, inner) if second else (inner, n))
    return lambda x, y: gs.matmul(x, y, first, second), other


@drawn()
def einsum(r, shape):
    lengths = dict(zip("abcd", shape, strict=False))
    own = "".join(lengths)
    lengths["z"] = r.choice(LENGTHS)
    other = r.sample([*lengths], r.randint(1, min(len(lengths), 3)))
    other += other[:1] * (r.random() < 0.15)
    labels = sorted({*own, *other})
    result = "".join(r.sample(labels, r.randint(0, min(len(labels), 4))))
    equation = f"{own},{''.join(other)}->{result}"
    return lambda x, y: gs.einsum(equation, x, y), tuple(map(lengths.get, other))


@drawn(range(1, 4), filled=True)
def gather(r, shape):
    axis = an_axis(r, shape)
    batch = r.randint(0, axis % len(shape))
    ids = below(r, shape[axis], (*shape[:batch], *r.choices(range(5), k=r.randint(0, 2))))
    return lambda x, like: gs.gather(x, _laid(ids, like), axis=axis, batch_dims=batch), ids.shape


@drawn(range(1, 4), filled=True)
def gather_nd(r, shape):
    batch = r.randrange(len(shape))
    lead = *shape[:batch], *r.choices(range(5), k=r.randint(0, 2))
    ids = np.stack([below(r, n, lead) for n in shape[batch : r.randint(batch + 1, len(shape))]], -1)
    return lambda x, like: gs.gather_nd(x, _laid(ids, like), batch_dims=batch), ids.shape


@drawn(range(1, 4))
def scatter_nd(r, shape):
    lead, table = r.randint(1, len(shape)), r.choices(range(1, 6), k=r.randint(1, 2))
    ids = np.stack([below(r, n, shape[:lead]) for n in table], -1)
    target = *table, *shape[lead:]
    return lambda x, like: gs.scatter_nd(_laid(ids, like), x, target), ids.shape


@drawn()
def segments(r, shape):
    count = r.randint(1, 6)
    ids = below(r, count + 1, shape[: r.randint(1, len(shape))]) - 1
    f = r.choice([gs.unsorted_segment_sum, gs.unsorted_segment_mean])
    return lambda x, like: gs.tanh(f(x, _laid(ids, like), count)), ids.shape


def _laid(ids, like):
    """The indices, in the layout of a tensor of their shape."""
    return gs.constant(ids) + gs.cast(like * 0, gs.int32)


def _windows(r, shape):
    """The layout, the channels, the places, and how to write a value for each place."""
    layout = r.choice(["NHWC", "NCHW"])
    if layout == "NHWC":
        return layout, shape[3], shape[1:3], lambda own, rest=1: [rest, *own, rest]
    return layout, shape[1], shape[2:], lambda own, rest=1: [rest, rest, *own]


@drawn([4], filled=True)
def convolution(r, shape):
    layout, channels, _, full = _windows(r, shape)
    groups = r.choice([n for n in (1, 1, 2, 3, channels) if channels % n == 0])
    filters = r.randint(1, 4), r.randint(1, 3), channels // groups, groups * r.randint(1, 3)
    strides, dilations = (full(r.choices([1, 1, 2, 3], k=2)) for _ in range(2))
    explicit = full([[r.randint(0, 4), r.randint(0, 4)] for _ in range(2)], [0, 0])
    options = {"padding": r.choice(["SAME", "VALID", explicit]), "data_format": layout}
    return lambda x, w: gs.nn.conv2d(x, w, strides, dilations=dilations, **options), filters


@drawn([4], filled=True)
def transposed_convolution(r, shape):
    layout, channels, places, full = _windows(r, shape)
    strides, made = r.choices([1, 2, 3], k=2), r.randint(1, 3)
    target = full([n * s - r.randrange(s) for n, s in zip(places, strides, strict=True)], made)
    target[0] = shape[0]
    filters = r.randint(1, 4), r.randint(1, 3), made, channels
    return lambda x, w: gs.nn.conv2d_transpose(x, w, target, full(strides), "SAME", layout), filters


@drawn([4], filled=True)
def pooling(r, shape):
    layout, _, _, full = _windows(r, shape)
    f, padding = r.choice([gs.nn.max_pool, gs.nn.avg_pool]), r.choice(["SAME", "VALID"])
    size, strides = (full(r.choices([1, 2, 3, 4], k=2)) for _ in range(2))
    return (lambda x: f(x, size, strides, padding, layout),)


@drawn([3, 4], filled=True)
def padded_pooling(r, shape):
    size, strides, dilations = (tuple(r.choices([1, 2, 3], k=len(shape) - 2)) for _ in range(3))
    pads = tuple((r.randrange(n), r.randrange(n)) for n in size)
    padding = r.choice([pads, pads, "SAME_LOWER"])
    fields = strides, dilations, padding, r.random() < 0.5, size, r.random() < 0.6
    op = r.choice([MaxPool(*fields), AvgPool(*fields, False), AvgPool(*fields, True)])
    return (lambda x: gs.tanh(emit(op, x)),)


@drawn([4], filled=True)
def attention(r, shape):
    batch, heads, queries, depth = shape
    groups, keys = r.choice([n for n in range(1, 13) if heads % n == 0]), r.randint(1, 7)
    op = Attention(None, r.choice([0.0, 2.0]), r.choice([None, 2]), r.choice([None, 0, 1]))
    offset = below(r, 4, r.choice([(), (batch,)]))
    masks = [broadcastable(r, (batch, heads, queries, keys))] * r.randint(0, 1)
    as_mask = r.choice([gs.identity, lambda mask: mask > -0.5])

    def f(query, key, value, *mask):
        return emit(op, query, key, value, gs.constant(offset), *map(as_mask, mask))

    return f, (batch, groups, keys, depth), (batch, groups, keys, r.randint(1, 3)), *masks


@drawn(range(1, 4))
def masked(r, shape):
    axis = r.randrange(len(shape))
    mask = below(r, 3, shape[axis : axis + r.randint(1, 2)])
    return lambda x, like: gs.boolean_mask(x, _laid(mask, like), axis=axis), mask.shape


@drawn(range(4))
def one_hot(r, shape):
    depth, axis = r.choice(LENGTHS), r.randint(-1, len(shape))
    return (lambda x: gs.one_hot(gs.cast(x * 3.1, gs.int32), depth, axis=axis, dtype=x.dtype),)


@drawn(range(2, 5), filled=True)
def solve(r, shape):
    side = shape[-2]
    matrices = *broadcastable(r, shape[:-2]), side, side
    return lambda x, a: gs.linalg.solve(gs.tanh(a) + 13 * gs.eye(side, dtype=a.dtype), x), matrices


@drawn(range(2, 5))
def matrices(r, shape):
    below_and_above = r.randint(-1, 1), r.randint(-1, 1)
    choices = [gs.linalg.diag_part, gs.trace, lambda x: gs.linalg.band_part(x, *below_and_above)]
    return (r.choice([*choices, gs.linalg.diag]),)

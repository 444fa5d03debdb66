"""Generated loops for the native executor, and some that people write."""

import numpy as np

import graphspan as gs
from graphspan.graph.tensor import Tensor
from graphspan.ops.base.core import emit
from graphspan.ops.numpy.slices import Moving, SetSlice, bounds_of, span_of

_SHAPES = [(1, 5), (4, 4), (7, 3), (9, 21), (37, 45), (400, 3), (2, 1100), (5, 6, 7), (12, 11, 18)]


def _box(rng, shape):
    starts = [int(rng.integers(min(n, 3))) for n in shape]
    return [
        (a, int(rng.integers(max(a + 1, n - 2), n + 1))) for a, n in zip(starts, shape, strict=True)
    ]


def _shifted(rng, x, y):
    padded = gs.pad(x, [[1, 2]] * x.shape.rank, constant_values=float(rng.integers(2)))
    starts = [rng.integers(4, size=x.shape.rank).tolist() for _ in range(2)]
    first, second = (gs.slice(padded, start, x.shape.as_list()) for start in starts)
    return (first + second) * 0.5


def _rolled(rng, x, y):
    return gs.roll(x, int(rng.integers(-3, 4)), int(rng.integers(x.shape.rank)))


def _joined(rng, x, y):
    axis = int(rng.integers(x.shape.rank))
    lead, cut = [slice(None)] * axis, int(rng.integers(x.shape[axis] + 1))
    return gs.concat([x[(*lead, slice(cut, None))] * 0.9, y[(*lead, slice(cut))]], axis)


def _updated(rng, x, y):
    box = _box(rng, x.shape.as_list())
    if rng.random() < 0.5:
        box[0] = box[0][0], box[0][0] + 1
    part = y[tuple(slice(*span) for span in box)] * 0.5 + 0.25
    return emit(SetSlice(tuple((*span, 1) for span in box)), x, part)


def _strided(rng, x, y):
    doubled = gs.concat([x, y], -1)
    return doubled[..., ::2] if rng.random() < 0.5 else doubled[..., ::-2]


def _transposed(rng, x, y):
    turned = gs.transpose(x) * 0.9
    return gs.transpose(turned) if rng.random() < 0.5 else gs.reshape(turned, x.shape)


def _reshaped(rng, x, y):
    return gs.reshape(gs.reshape(x, [-1]) * 0.5 - gs.reshape(y, [-1])[::-1] * 0.5, x.shape)


def _centred(rng, x, y):
    reduce = rng.choice([gs.reduce_mean, gs.reduce_max, gs.reduce_min])
    axis = None if rng.random() < 0.5 else int(rng.integers(x.shape.rank))
    return (x - reduce(y, axis, keepdims=True)) * 0.5


def _scaled_by_a_dot(rng, x, y):
    dot = gs.matmul(gs.reshape(y, [1, -1]), gs.reshape(y, [-1, 1]))[0, 0]
    return x * ((dot + 1) / (gs.reduce_sum(y * y) + gs.reduce_sum(gs.abs(x)) + 1))


def _multiplied(rng, x, y):
    if max(x.shape) > 50:
        return y
    return gs.matmul(x, gs.matmul(y, y, transpose_a=True)) / (x.shape[-1] * x.shape[-2] * 4)


def _branched(rng, x, y, count):
    inner = rng.choice(_STEPS)
    test = gs.equal(count % int(rng.integers(2, 4)), 0)
    return gs.cond(test, lambda: gs.ensure_shape(inner(rng, x, y), x.shape), lambda: y)


def _called(rng, x, y):
    return gs.cumsum(x, int(rng.integers(x.shape.rank))) / max(x.shape)


def _chosen(rng, x, y):
    wide = gs.cast(x, gs.float64)
    return gs.where_v2(gs.tanh(x) > 2 + y * y, y, gs.cast(wide * wide, x.dtype) * 0.25)


# All are continuous and keep numbers small, so that rounding errors stay small too.
_STEPS = [
    *(_shifted, _rolled, _joined, _updated, _strided, _transposed, _reshaped, _centred),
    *(_shifted, _updated, _scaled_by_a_dot, _multiplied, _called, _chosen),
    lambda rng, x, y: (x + y) * 0.5,
    lambda rng, x, y: x * 0.3 - y * 0.6,
    lambda rng, x, y: gs.tanh(x) * gs.cos(y),
    lambda rng, x, y: gs.maximum(x, -y),
    lambda rng, x, y: -x / gs.sqrt(gs.square(y) + 1),
    lambda rng, x, y: gs.reverse(x, [0]),
    lambda rng, x, y: gs.zeros_like(x) + y[:1],
]


def _interleaved(rng, x, y):
    """Some of the elements, from others that lie between them."""
    step = int(rng.integers(2, 4))
    to, source = (
        [range(int(rng.integers(min(n, step))), n, step)[: max(n // step, 1)] for n in x.shape]
        for _ in range(2)
    )
    to = [own[::-1] if rng.random() < 0.2 else own for own in to]
    part = (x, y)[rng.integers(2)][tuple(slice(*bounds_of(span_of(own))) for own in source)]
    return emit(SetSlice(tuple(map(span_of, to))), x, gs.sin(part) if step > 2 else part * 0.5)


def _flat_neighbours(rng, x, y):
    size, flat = x.shape.num_elements(), gs.reshape(gs.concat([x, y * 0.9], 0), [-1])
    first, second = (gs.reshape(flat[at : at + size], x.shape) for at in rng.integers(size, size=2))
    return (first - second) * 0.5


def _row_replaced(rng, x, y):
    (rows, *rest), starts = x.shape.as_list(), gs.cast(y[(0,) * y.shape.rank] > 9, gs.int64)
    op = SetSlice(tuple((0, n, 1) for n in (1, *rest)), (Moving(0, 1, rows),))
    return emit(op, x, y[-1:] * 0.5, starts[None])


INDEXING_STEPS = [*_STEPS, *[_interleaved] * 8, *[_flat_neighbours, _row_replaced, _centred] * 3]


def random_loop(seed, devices=("/cpu:0",), shapes=_SHAPES, steps=_STEPS):
    """Return the results of a loop whose steps lie on these devices, and its feeds."""
    rng = np.random.default_rng(seed)
    shape, dtype = shapes[rng.integers(len(shapes))], rng.choice([np.float32, np.float64])
    data = [rng.uniform(-1, 1, shape).astype(dtype) for _ in range(rng.integers(2, 5))]
    fed = [gs.placeholder(dtype, shape) for _ in data]

    def body(count, *carried):
        known: list[Tensor] = [*fed[:1], *carried]
        for _ in range(rng.integers(4, 14)):
            x, y = (known[-1 - int(rng.integers(min(len(known), 5)))] for _ in range(2))
            with gs.device(rng.choice(devices)):
                if rng.random() < 0.08:
                    known.append(_branched(rng, x, y, count))
                else:
                    known.append(rng.choice(steps)(rng, x, y))
        picks = [len(known) - 1, *rng.integers(len(known), size=len(carried) - 1)]
        return count + 1, *[known[pick] for pick in rng.permutation(picks)]

    limit = int(rng.choice([0, 1, 2, 5, 12, 23], p=[0.04, 0.06, 0.1, 0.3, 0.3, 0.2]))
    results = gs.while_loop(lambda count, *_: count < limit, body, (0, *fed[1:]))
    return list(results[1:]), dict(zip(fed, data, strict=True))


def _summed(rng, x, y):
    axes = [axis for axis in range(x.shape.rank) if rng.random() < 0.6]
    reduce, scale = (gs.reduce_sum, 0.1) if rng.random() < 0.5 else (gs.reduce_mean, 1.0)
    return gs.tanh(x + reduce(y + x[:1], axes, keepdims=True) * scale)


def _layer(rng, x, y):
    """A product with a matrix or a vector, each of which may be transposed or a slice."""
    rows = gs.reshape(y, [-1, y.shape[-1]])
    rows = [rows, rows[:1], rows[:, :1], rows[1:, ::2], gs.transpose(rows)][rng.integers(5)]
    flip_a, flip_b = map(bool, rng.integers(2, size=2))
    shape = rows.shape[0 if flip_a else 1], int(rng.choice([1, 2, 7, 19]))
    weights = rng.uniform(-1, 1, shape).astype(x.dtype.as_numpy_dtype)
    product = gs.matmul(rows, weights.T.copy() if flip_b else weights, flip_a, flip_b)
    return x * 0.5 + gs.sin(gs.reduce_sum(product)) * 0.5


SUMMING_STEPS = [*_STEPS, *[_summed, _layer] * 8, *[_transposed, _scaled_by_a_dot, _multiplied] * 2]


def random_steps(seed, devices, shapes=_SHAPES, steps=_STEPS):
    """The same without a loop. The results include sums, which show the order in memory."""
    rng = np.random.default_rng(seed)
    shape, dtype = shapes[rng.integers(len(shapes))], rng.choice([np.float32, np.float64])
    known = [gs.placeholder(dtype, shape) for _ in range(rng.integers(1, 4))]
    feeds = {x: rng.uniform(-1, 1, shape).astype(dtype) for x in known}
    for _ in range(rng.integers(8, 30)):
        x, y = (known[-1 - int(rng.integers(min(len(known), 5)))] for _ in range(2))
        with gs.device(rng.choice(devices)):
            known.append(rng.choice(steps)(rng, x, y))
    picks = [known[-1], *(known[pick] for pick in rng.integers(len(known), size=2))]
    return [*picks, gs.reduce_sum(picks[1], 0), gs.reduce_sum(picks[2], -1)], feeds


def ping_pong(x, devices, hops):
    """Each hop is on the next device, and adds its number."""
    for hop in range(hops):
        with gs.device(devices[hop % len(devices)]):
            x = x + float(hop + 1)
    return x


def assert_close(actual, expected):
    for one, other in zip(actual, expected, strict=True):
        tolerance = 2e-4 if one.dtype == np.float32 else 1e-11
        np.testing.assert_allclose(one, other, tolerance, tolerance, strict=True)


def laplacian(u):
    padded = np.pad(u, 1)
    return 4 * u - padded[:-2, 1:-1] - padded[2:, 1:-1] - padded[1:-1, :-2] - padded[1:-1, 2:]


def cg_step(x, r, p, rr):
    q = laplacian(p)
    alpha = rr / np.vdot(p, q)
    x, r = x + alpha * p, r - alpha * q
    next_rr = np.vdot(r, r)
    return x, r, r + next_rr / rr * p, next_rr


def jacobi_step(u, change):
    v = u.copy()
    v[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return v, np.max(np.abs(v - u))


def red_black_step(u):
    u = u.copy()
    for i, j in (1, 1), (2, 2), (1, 2), (2, 1):
        rows, columns = slice(i, -1, 2), slice(j, -1, 2)
        vertical = u[i - 1 : -2 : 2, columns] + u[i + 1 :: 2, columns]
        u[rows, columns] = 0.25 * (vertical + u[rows, j - 1 : -2 : 2] + u[rows, j + 1 :: 2])
    return (u,)


def water_step(h, u, v):
    u = u - 0.1 * (np.roll(h, -1, 0) - h)
    v = v - 0.1 * (np.roll(h, -1, 1) - h)
    return h - 0.1 * (u - np.roll(u, 1, 0) + v - np.roll(v, 1, 1)), u, v


def power_step(a, v):
    w = a @ v
    return a, w / np.linalg.norm(w)


# For each: its step, and its first state for a square array.
SOLVERS = {
    "cg": (cg_step, lambda b: (np.zeros_like(b), b, b, np.vdot(b, b))),
    "jacobi": (jacobi_step, lambda u: (u, np.max(u))),
    "red-black": (red_black_step, lambda u: (u,)),
    "water": (water_step, lambda h: (h, np.zeros_like(h), np.zeros_like(h))),
    "power": (power_step, lambda a: (a, a[:, 0])),
}


def solve(name, data, count):
    """For an Array, in one loop on the workers; for a NumPy array, here."""
    step, start = SOLVERS[name]
    if isinstance(data, np.ndarray):
        state = start(data)
        for _ in range(count):
            state = step(*state)
        return state

    def loop(data):
        body = lambda i, *state: (i + 1, *step(*state))  # noqa: E731
        return gs.while_loop(lambda i, *_: i < count, body, (0, *start(data)))[1:]

    return [np.asarray(result) for result in gs.jit(loop)(data)]


def relay(devices, size=4):
    """A loop that hands a vector round the devices, each of which adds 1. Feed it a count."""
    count = gs.placeholder(gs.int64, [])

    def body(i, x):
        for device in devices:
            with gs.device(device):
                x = x + 1
        return i + 1, x

    with gs.device(devices[0]):
        start = gs.constant(0, gs.int64), gs.zeros([size], gs.float64)
        return count, gs.while_loop(lambda i, x: i < count, body, start)[1]

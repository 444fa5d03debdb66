"""Expressions that have to stay split: how to build each, its input, and the axes to split."""

import numpy as np
from support.op_checks import as_list, sample

import graphspan as gs
from graphspan.ops.base.core import emit
from graphspan.ops.math.elementwise.bits import Bitcast
from graphspan.ops.math.fourier import fourier
from graphspan.ops.nn.attention import Attention
from graphspan.ops.nn.normalization import BatchNorm, LayerNorm

X, IMAGE, HEADS = sample(100, 70), sample(5, 41, 37, 4), sample(2, 6, 20, 8)
IDS = np.array([3, 99, 0, 50, 3])


def constant(*shape):
    return gs.constant(sample(*shape, seed=1))


def convolved(x):
    return gs.nn.conv2d(x, constant(3, 3, 4, 2), [1, 2, 2, 1], "SAME")


def depthwise(x):
    return gs.nn.depthwise_conv2d(x, constant(3, 3, 4, 2), [1, 1, 1, 1], "VALID")


def pooled(x):
    return [pool(x, 3, 2, "SAME") for pool in (gs.nn.max_pool, gs.nn.avg_pool)]


def with_gradient(build):
    def both(x):
        ys = as_list(build(x))
        return [*ys, gs.convert_to_tensor(gs.gradients([y * y for y in ys], x)[0])]

    return both


CASES = {
    "elementwise": (with_gradient(lambda x: gs.tanh(x) * x + constant(70)), X, [0, 1]),
    "broadcast": (lambda x: gs.broadcast_to(x, [2, 100, 70]) + constant(100, 1), X, [0, 1]),
    "reductions": (
        lambda x: [f(x, 0) for f in (gs.reduce_max, gs.reduce_min, gs.reduce_prod)],
        X,
        [0, 1],
    ),
    "sums": (
        with_gradient(lambda x: [gs.reduce_sum(x, 0), gs.reduce_mean(x, 1), gs.reduce_mean(x)]),
        X,
        [0, 1],
    ),
    "logic": (lambda x: [gs.reduce_all(x > -2, 0), gs.reduce_any(x > 1.9, 1)], X, [0, 1]),
    "arg": (lambda x: [gs.argmax(x, 0), gs.argmin(x, 1)], X, [0, 1]),
    "scans": (with_gradient(lambda x: gs.cumsum(x, 0, exclusive=True, reverse=True)), X, [0, 1]),
    "softmax": (with_gradient(lambda x: [gs.nn.softmax(x), gs.nn.log_softmax(x, 0)]), X, [0, 1]),
    "cross-entropy": (
        with_gradient(
            lambda x: gs.nn.sparse_softmax_cross_entropy_with_logits(
                labels=np.arange(100) % 70, logits=x
            )
        ),
        X,
        [0, 1],
    ),
    "matmul": (with_gradient(lambda x: [x @ constant(70, 2), constant(2, 100) @ x]), X, [0, 1]),
    "einsum": (with_gradient(lambda x: gs.einsum("ij,jk->ki", x, constant(70, 2))), X, [0, 1]),
    "transpose": (with_gradient(gs.transpose), X, [0, 1]),
    "reshape": (with_gradient(lambda x: gs.reshape(x, [50, 2, 35, 2])), X, [0, 1]),
    "flatten": (lambda x: gs.reshape(x, [-1]), X, [0]),
    "stencil": (
        with_gradient(lambda x: x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + x[1:-1, :-2]),
        X,
        [0, 1],
    ),
    "strides": (with_gradient(lambda x: [x[3::2], x[5], gs.slice(x, [1, 2], [90, -1])]), X, [0, 1]),
    "pad": (with_gradient(lambda x: gs.pad(x, [[2, 1], [1, 2]])), X, [0, 1]),
    "mirror": (with_gradient(lambda x: gs.pad(x, [[2, 1], [1, 2]], "REFLECT")), X, [0, 1]),
    "concat": (with_gradient(lambda x: gs.concat([constant(1, 70), x], 0)), X, [0, 1]),
    "roll": (with_gradient(lambda x: x + gs.roll(x, [1, -2], [0, 1])), X, [0, 1]),
    "convolution": (with_gradient(convolved), IMAGE, [0, 1, 2]),
    "channels": (lambda x: gs.nn.conv2d(x, constant(41, 37, 4, 2), [1] * 4, "VALID"), IMAGE, [3]),
    "depthwise": (with_gradient(depthwise), IMAGE, [0, 1, 3]),
    "pooling": (with_gradient(pooled), IMAGE, [0, 1, 2, 3]),
    "gather": (
        with_gradient(lambda x: [gs.gather(x, IDS), gs.gather_nd(x, [[1, 2], [99, 69]])]),
        X,
        [0, 1],
    ),
    "segments": (
        with_gradient(lambda x: gs.unsorted_segment_sum(x, np.arange(100) % 3, 3)),
        X,
        [0, 1],
    ),
    "scatter": (lambda x: x + gs.scatter_nd(IDS[:, None], constant(5, 70), [100, 70]), X, [0, 1]),
    "layer-norm": (
        with_gradient(lambda x: emit(LayerNorm((1,), 1e-5), x, constant(70))),
        X,
        [0, 1],
    ),
    "batch-norm": (
        with_gradient(lambda x: emit(BatchNorm(1, 2, 1e-5), x, constant(70), constant(70))),
        X,
        [0, 1],
    ),
    "rms-norm": (with_gradient(lambda x: gs.nn.rms_norm(x, constant(70))), X, [0, 1]),
    "rotary": (
        with_gradient(lambda x: gs.nn.rotary_embedding(x, constant(20, 4), -constant(20, 4))),
        HEADS,
        [0, 1, 2],
    ),
    "moments": (
        lambda x: gs.nn.batch_normalization(x, *gs.nn.moments(x, [0]), None, None, 0.1),
        X,
        [0, 1],
    ),
    "attention": (
        with_gradient(lambda x: emit(Attention(after=0), x, x, x, gs.constant(0))),
        HEADS,
        [0, 1],
    ),
    "solvers": (
        with_gradient(lambda x: gs.linalg.solve(x[..., :8, :], constant(6, 8, 2))),
        HEADS,
        [0, 1],
    ),
    "decompositions": (lambda x: [*gs.linalg.qr(x), gs.svd(x, compute_uv=False)], HEADS, [0, 1]),
    "fourier": (lambda x: fourier(x[..., :2]), IMAGE, [0, 1]),
    "bits": (lambda x: emit(Bitcast(gs.int64), x), X, [0, 1]),
    "text": (lambda x: gs.strings.length(gs.string_join([gs.as_string(x), "s"])), X, [0, 1]),
    "counts": (lambda x: gs.bincount(gs.cast(x * x, gs.int32), x, 4, 4), X, [0, 1]),
    "mask": (with_gradient(lambda x: gs.boolean_mask(x, np.arange(100) % 3 > 0)), X, [1]),
    "one-hot": (lambda x: x * gs.one_hot(np.arange(100) - 9, 70, dtype=x.dtype), X, [0, 1]),
    "range": (lambda x: gs.reshape(x, [-1]) * gs.range(1, 3501, 0.5, x.dtype), X, [0]),
    "assertion": (
        lambda x: gs.tuple([x], control_inputs=[gs.assert_less(x, np.float64(9))]),
        X,
        [0, 1],
    ),
    "top-k": (lambda x: gs.nn.top_k(x, 2), X, [0, 1]),
    "dropout": (lambda x: gs.nn.dropout(x, rate=0.5, seed=1), X, [0, 1]),
}

"""Each converter gives PyTorch's result and gradient, at other lengths than it was traced with."""

import functools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.torch_checks import (
    DYNAMIC,
    Function,
    assert_close,
    dense_gradients,
    randn,
    weighting,
)
from torch.utils.checkpoint import checkpoint

import graphspan as gs
from graphspan.torch.converting import CONVERTERS

UNARY = """
    abs acos asin asinh atan atanh cos cosh erf exp expm1 log1p neg reciprocal relu sigmoid sign sin
    sinh tan tanh floor ceil round trunc frac isnan isinf isfinite square logical_not
"""
ACTIVATIONS = """
    gelu silu mish elu selu celu leaky_relu relu6 hardtanh hardswish hardsigmoid softplus softsign
    logsigmoid tanhshrink normalize
"""
BINARY = """
    add sub mul div maximum minimum atan2 remainder fmod eq ne lt le gt ge logical_and logical_or
    logical_xor floor_divide hypot
"""
CORNERED = "relu6 hardtanh hardswish hardsigmoid logsigmoid"
REDUCING = "sum mean amax amin prod var std argmax argmin logsumexp norm"
PICKS = torch.tensor([2, 0, 2])


def w(*shape):
    return torch.tensor(np.random.default_rng(shape).normal(size=shape))


def each(module, names, call):
    return {name: functools.partial(call, getattr(module, name)) for name in names.split()}


def ints(x):
    return (x * 5).long()


def assigned(x, key, value):
    y = x.clone()
    y[key] = value
    return y


def places(x):
    return x[..., :2].abs().mul(9).long() % 3


def without_gradient(x):
    with torch.autocast("cpu", enabled=False), torch.no_grad():
        y = x.cos()
    with torch.no_grad():
        z = torch.zeros_like(x).copy_(x) + x.max(1, True).values.mT.sum()
        with torch.enable_grad():
            kept = x.sin()
    return x * y * z * kept * x.data * torch.inference_mode()(torch.exp)(x).clone()


def through_views(x):
    y = x.clone()
    y.diagonal(1, 3, 1).mul_(2)
    y.mT[0].add_(y.mT[1])
    y.narrow(1, 2, 2).relu_()
    return y


def bags(mode, x):
    indices, offsets = torch.tensor([2, 0, 1, 3, 1, 2]), torch.tensor([0, 3, 3, 6])
    options = {"mode": mode, "padding_idx": 1, "include_last_offset": True}
    return F.embedding_bag(indices, x[0, :, 0], offsets, **options)


def whole(x):
    """Whole numbers, at which activations have their corners. The gradient is the identity."""
    return x - x.detach() + (x.detach() * 3).round()


def attention(x, **options):
    return F.scaled_dot_product_attention(x, x.cos(), x.sin(), **options)


# Each takes an x of shape [batch, 4, length, 6].
ELEMENTWISE = {
    **each(torch, UNARY, lambda f, x: f(x.sin() * 0.9)),
    **each(F, ACTIVATIONS, lambda f, x: f(x * 3)),
    **each(torch, BINARY, lambda f, x: f(x, x[:1].cos())),
    **each(torch, "log log2 log10 sqrt rsqrt acosh", lambda f, x: f(x.abs() + 1)),
    "glu": F.glu,
    "gelu-tanh": lambda x: F.gelu(x, approximate="tanh"),
    "numbers": lambda x: (2 - x) / 3 + 2**x + x**3 + 1 / x + torch.add(x, x, alpha=3),
    "promotion": lambda x: ints(x) * x.float() + ints(x) / 2 + (x > 0) + ints(x).sqrt().isnan(),
    "integers": lambda x: (
        ints(x) // 3 + ints(x) % -4 + torch.div(ints(x), 3, rounding_mode="trunc")
    ),
    "bits": lambda x: (ints(x) & 6 | 1) ^ ~ints(x),
    "bools": lambda x: ((x > 0) & ~(x > 1) | (x < -1)) + (x > 2) * (x > 0) != (x > 0.5),
    "small-integers": lambda x: (ints(x).to(torch.int8) < 300) & (ints(x) > 0.5),
    "where": lambda x: torch.where(x > 0, x, 2.0).masked_fill(x > 1, -3),
    "clamp": lambda x: x.clamp(-0.5, 1) + x.clamp(min=x.cos()),
    "detach": lambda x: x * x.detach().exp(),
    "no-grad": lambda x: x * torch.no_grad()(torch.exp)(x),
    "no-grad-nested": without_gradient,
    "checkpoint": lambda x: x + checkpoint(without_gradient, x, use_reentrant=False),
    "checkpoint-reentrant": lambda x: x + checkpoint(without_gradient, x, use_reentrant=True),
    **{f"{key}-corners": f for key, f in each(F, CORNERED, lambda f, x: f(whole(x))).items()},
    "zeroth-power": lambda x: whole(x) ** 0 * x + whole(x) ** (torch.arange(6) % 3),
    "float16": lambda x: whole(x).detach().half() / 2**17 * 2**18,
    "lengths": lambda x: x * x.shape[0] / (x.shape[2] // 2) + x.numel() ** 0.5,
    "item": lambda x: x + ints(x).max().item(),
}
LAYOUT = {
    "view": lambda x: x.flatten(1, 2).unflatten(-1, (2, 3)).transpose(0, -1).reshape(-1),
    "expand": lambda x: x[:, :1, None].expand(2, -1, 3, x.shape[0], -1, -1),
    "repeat": lambda x: x.repeat(2, 1, 1, 2, 1),
    "squeeze": lambda x: x[:, :1].squeeze(1).squeeze(-1),
    "slices": lambda x: x[1:, ::2, :-1, -1],
    "split": lambda x: torch.stack([x.split([1, 3], 1)[0], x.chunk(4, 1)[2]], -2),
    "split-dynamic": lambda x: x.split([1, x.shape[2] - 1], 2)[1],
    "cat": lambda x: torch.cat([x, torch.tensor([]), ints(x)], 2),
    "flip-roll": lambda x: x.flip(0, -1).roll((1, -2), (1, 2)).roll(5),
    "pad": lambda x: F.pad(x, (1, -2, x.shape[0], 0), value=2),
    **{
        f"pad-{mode}": lambda x, mode=mode: F.pad(x, (1, 2, 2, 0), mode)
        for mode in ("reflect", "replicate", "circular")
    },
    "triangles": lambda x: x.tril(-1) + 2 * x.triu(1),
    "unfold": lambda x: x.unfold(2, 3, 2),
    "diagonal": lambda x: x.diagonal(1, 3, 1),
    "sources": lambda x: (
        torch.arange(x.shape[2])[:, None] + torch.arange(0, 3, 0.5) + x.new_ones(6)
    ),
    "fills": lambda x: (
        torch.full_like(x, 2) + torch.zeros(x.shape[0], 1, 1, 1) + x.new_empty(6).fill_(1)
    ),
    "embedding": lambda x: F.embedding(places(x), x[0, :, 0], padding_idx=1),
    "index-select": lambda x: x.index_select(1, PICKS),
    "gather": lambda x: x.gather(3, places(x)),
    "index": lambda x: x[:, PICKS - 1],
    "index-neighbours": lambda x: x[:, PICKS[:, None], -PICKS],
    "index-apart": lambda x: x[:, PICKS, :, PICKS[:, None]],
    "index-mask": lambda x: x[x[..., 0] > 0],
    "nonzero": lambda x: (x > 1).nonzero(),
    "put": lambda x: assigned(x, (slice(None), PICKS[:2], PICKS[1:]), x[:, :2, 0].exp()),
    "put-mask": lambda x: assigned(x, x[..., 0] > 0, 7),
    "put-add": lambda x: x.index_add(1, PICKS, x[:, :3].exp()),
    "set-slice": lambda x: assigned(x, (slice(1, None), 2, slice(None, -1)), x[1:, 0, 1:].exp()),
    "set-strided": lambda x: assigned(x, (..., slice(1, None, 2)), 0),
    "set-last": lambda x: assigned(x, -1, x[0].exp()),
    "scatter": lambda x: x.scatter(3, places(x)[..., :1], x[..., :1].exp()).scatter(
        1, places(x), 2
    ),
    "scatter-add": lambda x: x.scatter_add(3, places(x), x[..., :2].exp()),
    "scatter-mean": lambda x: x.scatter_reduce(
        3, places(x), x[..., :2].exp(), "mean", include_self=False
    ),
    "scatter-min": lambda x: x.scatter_reduce(
        3, places(x), x[..., :2].exp(), "amin", include_self=False
    ),
    "views": through_views,
    "masked-scatter": lambda x: x.masked_scatter(x[:1] > 0, x.exp()),
    "bucketize": lambda x: sum(
        torch.bucketize(ints(x), PICKS.cumsum(0), right=r) for r in (False, True)
    ),
    **{f"bag-{mode}": functools.partial(bags, mode) for mode in ("sum", "mean", "max")},
    "one-hot": lambda x: F.one_hot(places(x), 3),
    "cond": lambda x: torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (x,)),
}
LAYERS = {
    **each(torch, REDUCING, lambda f, x: f(x, dim=2)),
    "whole": lambda x: x.sum() + x.mean() + x.max() + x.min() + x.var() + x.argmax(),
    "any-all": lambda x: (x > 1).any(1) ^ (x > -1).all(1),
    "norms": lambda x: x.norm(1, 1) + x.norm(3, 1) + x.norm(torch.inf, 1) + x.relu().norm(2, 1),
    "max-dim": lambda x: x.max(1).values + x.min(1, keepdim=True).indices[:, 0],
    "ranking": lambda x: x.topk(2, 1).values + x.sort(1, True).indices[:, :2],
    "scans": lambda x: x.cumsum(2) + x.cumprod(1) + (x > 0).cumsum(0),
    "softmax": lambda x: x.softmax(2) + x.log_softmax(-1),
    "cross-entropy": lambda x: F.cross_entropy(
        x,
        places(x[:, 0].repeat(1, 1, 1))[..., :1].expand(-1, -1, 6),
        ignore_index=1,
        label_smoothing=0.1,
    ),
    "moments": lambda x: sum(torch.var_mean(x, 2)) + sum(torch.std_mean(x, 2, correction=0)),
    "std-of-equals": lambda x: (x - x.detach()).std(1) + x[:, 0],
    "zero-logits": lambda x: F.binary_cross_entropy_with_logits(whole(x), (x > 0).double()),
    "saturated": lambda x: F.binary_cross_entropy(
        (x + 1000 * ints(x / 5)).sigmoid(), (x > 0.5).double(), w(6), reduction="none"
    ),
    "bilinear-layer": lambda x: F.bilinear(x, x[..., :2].cos(), w(3, 6, 2), w(3)),
    "distances": lambda x: torch.cdist(x[..., 0, :], x[..., 1, :], 3),
    "adaptive-max": lambda x: (
        F.adaptive_max_pool2d(x, 1) + F.adaptive_max_pool2d(x[:, None, :, 0], 2)
    ),
    "products": lambda x: x @ x.mT @ x @ w(6) + torch.einsum("bhld,d->bhl", x, w(6)),
    "addmm": lambda x: torch.addmm(w(3), x[:, 0, 0], w(6, 3), beta=2, alpha=3).mm(w(3, 2)),
    "linear": lambda x: F.linear(x, x[0, :, 0], w(4)),
    "layer-norm": lambda x: F.layer_norm(x, [6], w(6), w(6)) + F.layer_norm(x, x.shape[-1:]),
    "rms-norm": lambda x: (
        F.rms_norm(x, [6], w(6)) + F.rms_norm(x.transpose(1, 2), [4, 6]).transpose(1, 2)
    ),
    "group-norm": lambda x: F.group_norm(x, 2, w(4), w(4)),
    "instance-norm": F.instance_norm,
    "batch-norm": lambda x: F.batch_norm(x, w(4), w(4).exp(), w(4), w(4)),
    "attention": lambda x: attention(x, is_causal=True, scale=0.3),
    "attention-mask": lambda x: attention(x, attn_mask=x[:, :1] @ x[:, 1:2].mT > 1),
    "attention-3d": lambda x: attention(x[:, 0], attn_mask=x[:, 0] @ x[:, 1].mT > 1),
    "attention-groups": lambda x: F.scaled_dot_product_attention(
        x, x[:, :2], x[:, 2:], enable_gqa=True
    ),
    "conv": lambda x: F.conv2d(x, w(6, 2, 3, 2), w(6), (2, 1), (1, 0), (1, 2), 2),
    "conv-same": lambda x: F.conv1d(x[..., 0], w(3, 4, 3), padding="same"),
    "conv-transposed": lambda x: F.conv_transpose2d(x, w(4, 3, 3, 3), w(3), 2, 1, 1),
    "max-pool": lambda x: sum(F.max_pool2d(x, 3, 2, 1, return_indices=True)),
    "pools": lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False) + F.max_pool2d(x, 1, 2),
    "pool-1d-3d": lambda x: (
        F.max_pool1d(x[:, 0], 2).sum() + F.avg_pool3d(x, 2).sum() + F.max_pool3d(x, 2).sum()
    ),
    "adaptive": lambda x: F.adaptive_avg_pool2d(x, (3, 4)) + F.adaptive_avg_pool2d(x, (1, 4)),
    "channels-last": lambda x: F.adaptive_avg_pool2d(
        x.contiguous(memory_format=torch.channels_last), 1
    ),
    "nearest": lambda x: F.interpolate(x, scale_factor=2),
    **{
        mode: lambda x, mode=mode: F.interpolate(x, (5, 8), mode=mode)
        for mode in ("bilinear", "bicubic")
    },
    "corners": lambda x: F.interpolate(x, scale_factor=1.5, mode="bilinear", align_corners=True),
    "grid-sample": lambda x: F.grid_sample(x, x[..., :2].sin(), align_corners=False),
}
GROUPS = {"elementwise": ELEMENTWISE, "layout": LAYOUT, "layers": LAYERS}


@functools.cache
def imported(group):
    """Tracing is slow, so one module has a whole group."""
    cases = GROUPS[group]
    module = Function(lambda _, x: {name: case(x) for name, case in cases.items()})
    with gs.Graph().as_default():
        return gs.import_torch(module, w(5, 4, 9, 6), ({0: DYNAMIC, 2: DYNAMIC},))


@pytest.mark.slow
@pytest.mark.parametrize(("group", "name"), [(key, own) for key in GROUPS for own in GROUPS[key]])
def test_an_op_matches_pytorch(group, name):
    model, x = imported(group), randn(3, 4, 7, 6, dtype=torch.float64).requires_grad_()
    y, feeds, expected = model.outputs[name], {model.inputs["x"]: x}, GROUPS[group][name](x)
    with gs.Session(graph=y.graph) as session:
        assert_close(session.run(y, feeds), expected, name, 1e-6)
        if expected.requires_grad and name != "floor_divide":
            weights = weighting(expected)
            [found] = session.run(dense_gradients(y * weights.numpy(), [*feeds]), feeds)
            expected.backward(weights)
            assert_close(found, x.grad, name, 1e-6)


def test_every_converter_is_of_an_op_that_pytorch_has():
    for name in CONVERTERS:
        assert functools.reduce(getattr, name.split("."), torch.ops.aten), name

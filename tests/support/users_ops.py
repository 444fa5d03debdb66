"""Ops that can be fused, written as a user would: one class each, with public names alone."""

import numpy as np
import pytest

import graphspan as gs
from graphspan.graph.op import OPS


class Gate(gs.Elementwise):
    """Its kernel is its loop form."""

    slope: float

    def kernel(self, xp, x, y):
        return x**2 / (1 + xp.exp(-self.slope * y)).clip(-np.inf, 50)


class RmsNorm(gs.Op):
    """Its kernel looks at a shape, so it has a loop form apart."""

    def infer(self, x, scale):
        return gs.Spec(x.dtype, x.shape)

    def mixed_axes(self, rank):
        return [-1]

    def kernel(self, xp, x, scale):
        return x / xp.sqrt((x * x).sum(-1, keepdims=True) / x.shape[-1] + 0.1) * scale

    def loop_form(self, xp, x, scale):
        return x / xp.sqrt(xp.mean(x * x, axis=-1, keepdims=True) + 0.1) * scale


class Spread(gs.Op):
    """It drops the last axis."""

    def infer(self, x):
        return gs.Spec(x.dtype, x.shape and x.shape[:-1])

    def mixed_axes(self, rank):
        return [-1]

    def kernel(self, xp, x):
        return x.max(-1) - x.min(-1)


class Mistaken(gs.Elementwise):
    """Its loop form is right only for a factor of 2."""

    factor: float

    def kernel(self, xp, x):
        return x * self.factor

    def loop_form(self, xp, x):
        return x + x


class Oversized(Spread):
    """Its loop form makes more elements than its result has."""

    def loop_form(self, xp, x):
        return x - x.min(-1, keepdims=True)


class Branching(gs.Elementwise):
    """No loop can follow its kernel."""

    def kernel(self, xp, x):
        return xp.where(x > 0, x, x * x)


@pytest.fixture
def users_ops():
    classes = Gate, RmsNorm, Spread, Mistaken, Oversized, Branching
    for cls in classes:
        if "type" not in vars(cls):
            gs.register_op(f"Users{cls.__name__}")(cls)
        OPS[cls.type] = cls
    yield
    for cls in classes:
        del OPS[cls.type]


def with_loop(x, scale):
    normed = gs.apply_op(RmsNorm(), gs.apply_op(Gate(1.5), x + 1, scale), scale)
    return [normed, gs.apply_op(Spread(), normed * 2)]


WITHOUT_LOOP = {
    "mistaken": lambda x: gs.apply_op(Mistaken(3), x + 1),
    "oversized": lambda x: gs.apply_op(Oversized(), x + 1),
    "branching": lambda x: gs.apply_op(Branching(), x + 1),
}

"""Draws from a fixed state, as functions of their parameters."""

import numpy as np
from support.op_checks import sample
from support.op_gradient_cases import case

import graphspan as gs
from graphspan.ops.base.core import add_node
from graphspan.ops.numpy.draws import Draw
from graphspan.ops.random.generators import state_of


def drawing(method, names):
    def build(*parameters):
        op = Draw(("PCG64", False), method, names, (), gs.float64, (2, 3), ((0, 2), (0, 3)))
        state = gs.constant(state_of(np.random.default_rng(0)))
        drawn = add_node(op, [state, *map(gs.square, parameters)]).outputs[0]
        return gs.cast(drawn, parameters[0].dtype)

    given = sample(2, 1, low=1, high=2), sample(3, low=3, high=4)
    case(f"numpy-draw-{method}", build, *given[: len(names)], knowledge=("static",))


for method in "normal", "laplace", "logistic", "gumbel":
    drawing(method, ("loc", "scale"))
drawing("uniform", ("low", "high"))
drawing("exponential", ("scale",))
drawing("rayleigh", ("scale",))

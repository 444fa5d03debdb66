"""The table of `gradient_cases`, and the graph of a case's first and second derivatives."""

import importlib
import pkgutil

import numpy as np
from support import gradient_cases
from support.op_checks import KNOWLEDGE, Case, as_list, evaluate, sample

import graphspan as gs

CASES: dict[str, Case] = {}


def case(name, build, *arrays, knowledge=tuple(KNOWLEDGE)):
    assert name not in CASES
    CASES[name] = Case(build, arrays, knowledge)


def with_weights(example):
    """The case's arrays, and then a weight for each element of each of its outputs."""
    outputs = as_list(evaluate(example.build, *example.arrays))
    weights = [sample(*np.shape(y), seed=10 + index) for index, y in enumerate(outputs)]
    return [*example.arrays, *weights]


def derivatives(example, inputs, feeds):
    """Return the float inputs, two scalar functions of them, and the gradients of each.

    The first is the weighted sum of the case's outputs. The second is a weighted sum of the first
    one's gradients, so its own gradients go through every op that those were built from.
    """
    count = len(example.arrays)
    floats = [x for x in inputs if x.dtype.is_floating]
    first = _weighted_sum(as_list(example.build(*inputs[:count])), inputs[count:])
    slopes = _gradients(first, floats)
    weights = [sample(*feeds[x].shape, seed=20) for x in floats]
    second = _weighted_sum(slopes, weights)
    return floats, [first, second], [slopes, _gradients(second, floats)]


def _weighted_sum(tensors, weights):
    return gs.add_n([gs.reduce_sum(x * w) for x, w in zip(tensors, weights, strict=True)])


def _gradients(y, xs):
    return list(map(gs.convert_to_tensor, gs.gradients(y, xs, unconnected_gradients="zero")))


for module in pkgutil.iter_modules(gradient_cases.__path__, f"{gradient_cases.__name__}."):
    importlib.import_module(module.name)

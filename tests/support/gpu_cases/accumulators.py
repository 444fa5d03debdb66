"""The accumulators of SyncReplicasOptimizer."""

import numpy as np
from support.gpu_cases import case, rejected
from support.op_checks import ints, sample

import graphspan as gs
from graphspan.ops.base.core import add_node
from graphspan.ops.distributed import accumulators


def mean_of(add, take, *gradients):
    inputs = [gs.Variable(np.zeros((4, 2))).value(), gs.constant(5, gs.int64)]
    with gs.control_dependencies([add_node(add, [*inputs, *parts]) for parts in gradients]):
        return list(add_node(take, inputs).outputs)


def dense(a, b):
    return mean_of(accumulators.AddGradient(), accumulators.TakeGradient(), [a], [b])


def rows(a, i, b, j):
    return mean_of(accumulators.AddRows(), accumulators.TakeRows(), [a, i], [b, j])


case("mean_gradient", dense, sample(4, 2), sample(4, 2) * 3)
case("mean_rows", rows, sample(2, 2), ints([3, 0]), sample(2, 2) * 3, ints([1, 3]))
rejected("mean_rows", rows, sample(2, 2), ints([4, 0]), sample(2, 2), ints([1, 3]))

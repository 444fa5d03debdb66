"""The key-value cache."""

import numpy as np
from support.gpu_cases import case
from support.op_checks import sample

import graphspan as gs


def attended(query, key, value):
    cache = gs.nn.KeyValueCache(2, 4, window=2)
    with gs.control_dependencies([cache.reserve([1, 2], [3, 1])]):
        return cache.attend(query, key, value, [1, 1, 1, 2], [0, 1, 2, 0])


SHAPES = (4, 2, 3, 4), (4, 2, 4), (4, 2, 4)
case("cache", attended, *(sample(*own, dtype=np.float32, seed=n) for n, own in enumerate(SHAPES)))

"""Integer kernels, ties and selections of the ops for models."""

import numpy as np
from support.gpu_cases import case, rejected
from support.op_checks import ints, sample

import graphspan as gs
from graphspan.ops.nn.windows.pooling import pool_max, pool_max_indices

IMAGES = sample(2, 4, 4, 8, low=-9, high=9)
TIED = sample(2, 30, low=0, high=5).round()

for dtype in (np.int32, np.float16):
    filters = sample(2, 2, 8, 2, dtype=dtype).round()
    case(
        f"conv2d-{dtype.__name__}",
        lambda x, w: gs.nn.conv2d(x, w, 1, "SAME"),
        IMAGES.round().astype(dtype),
        filters,
    )
case("max_pool-indices", lambda x: pool_max_indices(pool_max(x, [2, 3])), IMAGES.astype(np.int8))
case("argsort", lambda x: gs.argsort(x, direction="DESCENDING"), TIED)
case("top_k-selected", gs.nn.top_k, TIED, ints(3))
case("bincount", gs.math.bincount, TIED.astype(np.int32))
case("bincount-integer-weights", gs.math.bincount, ints([1, 1, 3]), ints([4, 5, 6]))
case("random_shuffle-rows", gs.random_shuffle, TIED, random=True)
rejected("bincount", gs.math.bincount, ints([1, -1]))

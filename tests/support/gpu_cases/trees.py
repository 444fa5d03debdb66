"""The ops of imported tree ensembles and encoders."""

import functools

import numpy as np
from support.gpu_cases import case
from support.op_checks import ints, sample

from graphspan.ops.base.core import emit
from graphspan.ops.indexing.searching import SearchSorted
from graphspan.ops.indexing.trees import WalkTrees

case("SearchSorted", functools.partial(emit, SearchSorted()), ints([-3, 0, 4]), ints([[4, -9, 7]]))

# A chain of three splits from node 0, and a lone leaf.
ROOTS, FEATURES = ints([[0], [7], [7]]), ints([0, 0, 1, 0, 2, 0, 0, 0])
THRESHOLDS = np.float64([-0.5, np.nan, -0.5, np.nan, 0, np.nan, np.nan, np.nan])
CHILDREN = ints([1, 1, 3, 3, 5, 5, 6, 7])
for reduction in "sum", "min", "max":
    build = functools.partial(emit, WalkTrees(3, reduction))
    tables = ROOTS, FEATURES, THRESHOLDS, CHILDREN, sample(8, 2)
    case(f"WalkTrees-{reduction}", build, np.float64(sample(20, 3)), *tables)

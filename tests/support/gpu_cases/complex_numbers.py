"""Complex numbers, in the kernels that treat them apart."""

import numpy as np
from support.gpu_cases import case
from support.op_checks import complex_sample, ints

import graphspan as gs

ROWS = ints([2, 0, 2, 2])


def scattered(scatter):
    return lambda table, rows, values: scatter(
        gs.Variable(table, validate_shape=False), rows, values
    )


for dtype in np.complex64, np.complex128:
    name, z, table = dtype.__name__, *(complex_sample(n, 2, dtype=dtype) for n in (4, 3))
    case(f"{name}-casts", lambda z: [gs.cast(z, to) for to in (gs.bool, gs.int32, gs.half)], z)
    case(f"{name}-tests", lambda z: [gs.is_nan(z), gs.is_finite(z), gs.equal(z, z[0])], z)
    case(f"{name}-segments", lambda z, ids: gs.unsorted_segment_sum(z, ids, 3), z, ROWS)
    for scatter in gs.scatter_update, gs.scatter_sub, gs.scatter_mul, gs.scatter_div:
        case(f"{name}-{scatter.__name__}", scattered(scatter), table, ROWS, z)

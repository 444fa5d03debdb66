"""The ops without gradients that only imported models use."""

import functools

import numpy as np
from support.gpu_cases import case, rejected
from support.op_checks import ints, sample

import graphspan as gs
from graphspan.ops.base.core import add_node, emit
from graphspan.ops.indexing.rows import DistinctRows, put_rows
from graphspan.ops.linalg.integer_matmul import QuantizedMatMul
from graphspan.ops.math.elementwise import bits
from graphspan.ops.math.elementwise.division import truncatediv, truncatemod

M, N = ints([[7, -7, 0], [1, -1, 9]]), ints([2, -3, 40])
BYTES = np.random.default_rng(0).integers(0, 256, (2, 40, 600), np.uint8)

for op in [bits.BitwiseAnd(), bits.BitwiseOr(), bits.BitwiseXor()]:
    case(op.type, functools.partial(emit, op), M, N)
for left in (False, True):
    case(f"Shift-{left}", functools.partial(emit, bits.Shift(left)), M, N)
case("Invert", functools.partial(emit, bits.Invert()), M)
case("Bitcast", functools.partial(emit, bits.Bitcast(gs.uint32)), M)
case("truncatediv", truncatediv, M, N)
case("truncatediv-floats", truncatediv, np.float32(M), np.float32(N))
case("truncatemod-integers", truncatemod, M, N)
for divide in (truncatediv, truncatemod):
    wide = np.int64([[1], [-1], [0]]) * ((1 << 62) + 5), np.int64([7, -7, 3, -(1 << 61) - 1])
    case(f"{divide.__name__}-wide", divide, *wide)
case(
    "matmul-many-integers", gs.matmul, BYTES[0].astype(np.int64) << 40, BYTES[1].T.astype(np.int64)
)
for keep in (False, True):
    build = functools.partial(emit, QuantizedMatMul(keep))
    case(f"QuantizedMatMul-{keep}", build, BYTES, BYTES[0].T, np.uint8(3), BYTES[1, 0, :40])
rejected("put_rows", put_rows, sample(2, 3), ints([2]), sample(1, 3))
for combine in ("maximum", "minimum", "multiply"):
    build = functools.partial(put_rows, combine=combine)
    table, updates = np.float32([np.nan, 2, 3, 4]), np.float32([1, np.nan, 5, 6, -2])
    case(f"put_rows-{combine}", build, table, ints([0, 1, 1, 2, 2]), updates)
    case(f"put_rows-{combine}-none", build, table, ints([]), updates[:0])


def distinct_rows(x):
    return [part for flag in (False, True) for part in add_node(DistinctRows(flag), [x]).outputs]


REPEATS = BYTES[0, :, :3] % 2
for name, rows in {
    "bytes": REPEATS,
    "nans": np.float32([3, np.nan, 1, 3, np.nan]),
    "no-rows": REPEATS[:0],
    "no-columns": REPEATS[:, :0],
}.items():
    case(f"DistinctRows-{name}", distinct_rows, rows)

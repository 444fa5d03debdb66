"""The ops behind Arrays, whose shapes are always known."""

import numpy as np
from support.op_checks import sample
from support.op_gradient_cases import case

import graphspan as gs
from graphspan.ops.base.core import emit
from graphspan.ops.numpy.index_arrays import Put, Take
from graphspan.ops.numpy.masks import PutMasked, TakeMasked
from graphspan.ops.numpy.slices import Moving, SetSlice, SliceAt
from graphspan.ops.numpy.ufuncs import SpecialUfunc, Ufunc

STATIC = {"knowledge": ("static",)}
TABLE, MASK = sample(5, 3), np.array([True, False, True, True, False])
MOVING = (Moving(0, 2, 5),)


def indices(*values):
    return [gs.constant(value, gs.int64) for value in values]


def picking(name, op, *others, values=None):
    def build(x, *given):
        return emit(op, gs.square(x), *map(gs.square, given), *indices(*others))

    case(f"numpy-{name}", build, TABLE, *([] if values is None else [sample(*values)]), **STATIC)


picking("slice-at", SliceAt(MOVING), [-4])
picking("set-slice", SetSlice(((4, -1, -2), (1, 3, 1))), values=(3, 1))
picking("set-most", SetSlice(((1, 5, 1), (0, 3, 1))), values=(4, 3))
picking("set-slice-at", SetSlice(((0, 2, 1), (0, 3, 2)), MOVING), [3], values=(2, 2))
picking("take", Take(0, (5, 3), (0, 0)), [[4], [-5]], [2, 2, 0])
picking("take-columns", Take(1, (3,), (0,)), [2, -1])
picking("put", Put(0, (5,), (0,)), [1, -4, 3], values=(3, 3))
picking("put-add", Put(1, (3,), (0,), function="add"), [2, 2], values=(1, 2))


def masked(x, values):
    blocks, mask = (0, (0, 2, 5), (0, 1, 3)), gs.constant(MASK)
    picked = emit(TakeMasked(*blocks), gs.square(x), mask)
    return emit(PutMasked(*blocks), x, mask, picked * values)


case("numpy-masks", masked, TABLE, sample(3, 3), **STATIC)


def ufuncs(x, y):
    # SciPy has no loop for float16.
    squashed = emit(SpecialUfunc("expit", gs.float64), gs.cast(y, gs.float64))
    return emit(Ufunc("hypot", x.dtype), x, gs.cast(squashed, x.dtype))


case("numpy-ufunc", ufuncs, sample(2, 3, low=1, high=2), sample(3), **STATIC)

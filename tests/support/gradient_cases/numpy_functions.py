"""Cases for the ops behind NumPy's functions that make and rearrange Arrays."""

from support.op_checks import sample
from support.op_gradient_cases import case

import graphspan as gs
from graphspan.ops.base.core import emit
from graphspan.ops.numpy.along_axis import PutAlong, TakeAlong
from graphspan.ops.numpy.formulas import Ramp
from graphspan.ops.numpy.repeats import Repeat, SlidingWindows

PLACES = [[0, 0, 2], [-1, 3, 2]]


def add(name, op, shapes, *indices):
    def build(*given):
        return emit(op, *map(gs.square, given), *[gs.constant(x, gs.int64) for x in indices])

    samples = [sample(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    case(f"numpy-{name}", build, *samples, knowledge=("static",))


add("ramp", Ramp(2, 7), [(3,), (3,)])
add("take-along", TakeAlong(0, 5), [(5, 3)], PLACES)
add("put-along", PutAlong(1, 4), [(2, 4), (2, 3)], PLACES)
add("add-along", PutAlong(1, 4, 0, "add"), [(2, 4), (2, 3)], PLACES)
add("repeat", Repeat(0, (0, 2, 4), (0, 1, 6)), [(4, 3)], [1, 0, 3, 2])
add("sliding-windows", SlidingWindows(0, 3), [(6, 2)])

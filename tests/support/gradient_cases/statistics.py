"""Cases for the ops behind the sorts and convolutions of Arrays."""

import functools

from support.op_checks import sample
from support.op_gradient_cases import case

from graphspan.ops.base.core import add_node, emit
from graphspan.ops.numpy.signals import Correlate
from graphspan.ops.numpy.sorting import SortAlong

ONCE = {"knowledge": ("static",)}


def sorted_squares(keys, others):
    return [y * y for y in add_node(SortAlong(0), [keys, others]).outputs]


case("SortAlong", sorted_squares, sample(4, 2), sample(4, 2, seed=1), **ONCE)
for label, op in [("long", Correlate(-2, 7)), ("short", Correlate(1, 2))]:
    case(f"Correlate-{label}", functools.partial(emit, op), sample(5), sample(3), **ONCE)

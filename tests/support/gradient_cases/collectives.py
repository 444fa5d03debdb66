"""`all_reduce` in pieces."""

from support.op_checks import sample
from support.op_gradient_cases import case

import graphspan as gs

case(
    "all_reduce",
    lambda x, y: gs.all_reduce([x, y, x * y]),
    sample(2, 2),
    sample(2, 2, seed=1),
    knowledge=("nothing",),
)
case("all_reduce_whole", lambda x, y: gs.all_reduce([x, x * y]), sample(2, 2), sample(2, 2, seed=1))
case("shard", lambda x: gs.shard(x, gs.Mesh({"a": 1}, ["/cpu:0"]).split("a")) ** 2, sample(3, 2))

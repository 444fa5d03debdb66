"""The ops that only imported models use."""

from support.op_checks import ints, sample
from support.op_gradient_cases import case

from graphspan.ops.function_boundary import function_boundary
from graphspan.ops.keeping_reshape import keeping_reshape

case("function_boundary", lambda x: function_boundary(x, "argument"), sample(2, 3))
case("keeping_reshape", lambda x: keeping_reshape(x, [0, -1]), sample(2, 3, 2))
case("keeping_reshape-tensor", keeping_reshape, sample(2, 3, 2), ints([-1, 0]))
